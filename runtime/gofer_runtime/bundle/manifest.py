"""What `manifest.json` holds. docs/formats.md describes each field."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.cameras.settings import HEAD, WRIST
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import JOINT_COUNT, JOINT_NAMES
from gofer_runtime import protocol
from gofer_runtime.planning.spaces import SPACES, Precision, Space, SpaceName

FORMAT_VERSION = 1
LONGEST_HISTORY = 15  # ticks


def _known_joints(names: list[str]) -> list[str]:
    unknown = sorted(set(names) - set(JOINT_NAMES))
    if unknown:
        raise ValueError(f"the G1 has no {unknown[0]!r}; its joints are {', '.join(JOINT_NAMES)}")
    if len(set(names)) < len(names):
        raise ValueError("a joint is listed twice")
    return names


JointNames = Annotated[list[str], AfterValidator(_known_joints)]
FileName = Annotated[str, Field(pattern=r"^\w[\w.\- ]*$")]
Gains = Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=JOINT_COUNT, max_length=JOINT_COUNT)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class File(_Strict):
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None


class Manifest(_Strict):
    format_version: Literal[1] = 1
    description: str
    joint_names: Annotated[JointNames, Field(min_length=JOINT_COUNT)]
    files: dict[FileName, File] = {}
    graph: FileName = "network.onnx"
    golden: FileName | None = None


class Term(_Strict):
    """A term enters the network as (value - offset) * scale."""

    name: str
    joints: JointNames | None = None
    offset: float | list[float] = 0.0
    scale: float | list[float] = 1.0


class Block(_Strict):
    """`terms` one after another, once for each entry of `ticks_ago`."""

    terms: list[Term]
    ticks_ago: list[Annotated[int, Field(ge=0, le=LONGEST_HISTORY)]] = [0]


class Action(_Strict):
    """target = offset + scale * output. With no offset, and for joints not listed, the reference's angle stands in."""

    joints: JointNames | None = None
    offset: list[float] | None = None
    scale: float | list[float]
    clip: Annotated[float, Field(gt=0)] = 100.0


class StandingGraph(_Strict):
    graph: FileName
    up_to_speed: float


class ControllerManifest(Manifest):
    kind: Literal["controller"] = "controller"
    rate_hz: Literal[50] = 50
    observation: list[Block]
    action: Action
    stiffness: Gains
    damping: Gains
    dense: FileName | None = None
    standing: StandingGraph | None = None
    squeeze_newtons: Annotated[float, Field(ge=0, le=100)] = 0.0


class CameraInput(_Strict):
    """A camera's lens and mounting. Its `frame_width` x `frame_height` frames are resized to `width` x `height`."""

    width: Annotated[int, Field(gt=0, le=1024)]
    height: Annotated[int, Field(gt=0, le=1024)]
    frame_width: Annotated[int, Field(gt=0)]
    frame_height: Annotated[int, Field(gt=0)]
    vertical_fov_degrees: Annotated[float, Field(gt=0, lt=180)]
    pitch_degrees: float
    fisheye: tuple[float, float] | None = None
    roll_degrees: float | None = None  # default 0
    yaw_degrees: float | None = None  # default 0
    position: tuple[float, float, float] | None = None  # m, on the torso or the gripper; default the ZED 2i's

    @classmethod
    def from_model(cls, camera: CameraModel, input_size: tuple[int, int]) -> Self:
        """Describes `camera` for a policy whose input is `input_size` (width, height) pixels."""
        roll, pitch, yaw = map(math.degrees, camera.tilt)
        return cls(
            width=input_size[0],
            height=input_size[1],
            frame_width=camera.width,
            frame_height=camera.height,
            vertical_fov_degrees=math.degrees(camera.vertical_fov),
            pitch_degrees=pitch,
            fisheye=camera.fisheye,
            roll_degrees=roll,
            yaw_degrees=yaw,
            position=camera.position,
        )

    @property
    def model(self) -> CameraModel:
        roll, pitch, yaw = map(math.radians, (self.roll_degrees or 0.0, self.pitch_degrees, self.yaw_degrees or 0.0))
        return CameraModel(
            width=self.frame_width,
            height=self.frame_height,
            vertical_fov=math.radians(self.vertical_fov_degrees),
            position=self.position or HEAD_CAMERA.position,
            tilt=(roll, pitch, yaw),
            fisheye=self.fisheye,
        )


def _sort_cameras(cameras: dict[str, CameraInput]) -> dict[str, CameraInput]:
    """Returns `cameras` in the order of the network's input, whatever the file's: head, wrist, then by key."""
    keys = [key for key in protocol.IMAGES if key in cameras] + sorted(cameras.keys() - protocol.IMAGES)
    return {key: cameras[key] for key in keys}


class PretrainedEncoder(_Strict):
    """A frozen encoder on the model hub, pinned to the commit `revision` and to the checksums in `files`."""

    repository: Annotated[str, Field(pattern=r"^\w[\w.\-]*/\w[\w.\-]*$")]
    revision: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
    files: dict[FileName, File]


class PolicyManifest(Manifest):
    kind: Literal["policy"] = "policy"
    action_space: SpaceName = "kinematic"
    rate_hz: int = 30
    horizon: int = 30
    cameras: Annotated[dict[str, CameraInput], AfterValidator(_sort_cameras)]
    instructions: Annotated[list[Annotated[str, Field(pattern=r"\w")]], Field(min_length=1)]
    precision: Precision = "fp32"
    flow_steps: Annotated[int, Field(gt=0)] | None = None
    keys: dict[str, Annotated[str, Field(min_length=1)] | None] = {}
    encoder: PretrainedEncoder | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        space = self.space
        if protocol.IMAGE not in self.cameras:
            raise ValueError(f"cameras must describe {protocol.IMAGE}")
        if tuple(self.joint_names) != JOINT_NAMES:
            raise ValueError("a policy has its joints in the order of Unitree's SDK")
        if (self.rate_hz, self.horizon) != (space.rate_hz, space.horizon):
            raise ValueError(f"the {space.name} action space has rate_hz {space.rate_hz} and horizon {space.horizon}")
        ours = (*self.cameras, protocol.STATE, protocol.PROMPT, protocol.IMAGE_AGE, protocol.PROGRESS)
        for key in self.keys.keys() - {*ours, *protocol.NETWORK_OUTPUTS}:
            raise ValueError(f"keys has {key!r}, but Gofer's are {', '.join(ours + protocol.NETWORK_OUTPUTS)}")
        return self

    def robot_cameras(self) -> dict[str, CameraInput]:
        """By their names in a cameras file, the head first."""
        names = zip((HEAD, WRIST), protocol.IMAGES, strict=True)
        cameras = {name: self.cameras[key] for name, key in names if key in self.cameras}
        if len(cameras) < len(self.cameras) or len({(each.width, each.height) for each in cameras.values()}) > 1:
            raise GoferError(
                f"this policy can be served, but a robot has only {' and '.join(protocol.IMAGES)}, of one size"
            )
        return cameras

    def with_head_camera(self, camera: CameraModel) -> Self:
        """Returns a copy whose head camera has the lens and the mounting of `camera`, and the same input size."""
        head = CameraInput.from_model(camera, (self.camera.width, self.camera.height))
        return self.model_copy(update={"cameras": self.cameras | {protocol.IMAGE: head}})

    @property
    def is_base(self) -> bool:
        """Whether this is a `base` policy, which accepts free text, any head camera and a memory."""
        return self.encoder is not None

    @property
    def space(self) -> Space:
        return SPACES[self.action_space]

    @property
    def camera(self) -> CameraInput:
        return self.cameras[protocol.IMAGE]
