"""The cameras file: a TOML table for each camera."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from gofer_bridge.camera import HEAD_CAMERAS, CameraModel
from gofer_bridge.errors import GoferError, problems
from gofer_bridge.spatial import Vector

HEAD, WRIST = "head", "wrist"
_MOST_CAMERAS = 8
_Side = Annotated[int, Field(gt=0, le=8192)]
_Metres = Annotated[float, Field(ge=-1, le=1)]  # a larger offset is in the wrong unit


class CameraSettings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    source: str
    size: tuple[_Side, _Side] | None = None  # to ask of a device
    fps: Annotated[int, Field(gt=0, le=100)] = 30  # to ask of a device
    side_by_side: bool = False  # keep the left half
    latency: Annotated[float, Field(ge=0, lt=0.3)] = 0.0  # s from exposure to arrival
    calibration: Path | None = None
    matches_bundle: bool = False  # the frames already have the optics that the policy was trained with
    tilt_degrees: tuple[float, float, float] | None = None  # roll, pitch and yaw against the torso, or the gripper
    position: tuple[_Metres, _Metres, _Metres] | None = None  # of the lens: ahead, left and up in the same frame
    model: Literal["d435i", "zed2i"] | None = None  # gives the lens and the mounting, where no other key does

    @pydantic.model_validator(mode="after")
    def _check_lens_is_unambiguous(self) -> Self:
        if self.model and self.matches_bundle:
            raise ValueError("`model` and `matches_bundle` each give a lens: keep one")
        return self

    @property
    def preset(self) -> CameraModel | None:
        """The nominal lens and mounting of `model`."""
        return HEAD_CAMERAS[self.model] if self.model else None

    @property
    def tilt(self) -> Vector | None:
        """Roll, pitch and yaw in rad, from `tilt_degrees` or else `model`."""
        if self.tilt_degrees is None:
            return self.preset.tilt if self.preset else None
        roll, pitch, yaw = map(math.radians, self.tilt_degrees)
        return roll, pitch, yaw

    @property
    def frame_size(self) -> tuple[int, int] | None:
        """`size` after any `side_by_side` crop."""
        if self.size and self.side_by_side:
            return self.size[0] // 2, self.size[1]
        return self.size

    @property
    def is_realsense(self) -> bool:
        return self.source.partition(":")[0] == "realsense"

    @property
    def uses_device_intrinsics(self) -> bool:
        """Whether the lens is read from a RealSense, because no key overrides it."""
        return self.is_realsense and not self.calibration and not self.matches_bundle

    @property
    def public_source(self) -> str:
        """`source` without the password that a stream's address may hold."""
        return self.source.rpartition("@")[2]


def load_cameras(path: Path) -> dict[str, CameraSettings]:
    """Returns the cameras in the file at `path`: head, wrist, then by name. File names are relative to `path`."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        cameras = pydantic.TypeAdapter(dict[str, CameraSettings]).validate_python(tables)
    except pydantic.ValidationError as error:
        found, keys = problems(error, CameraSettings.model_json_schema()), ", ".join(CameraSettings.model_fields)
        raise GoferError(f"{path}: {found}. Each [camera] takes: {keys}") from error
    except (ValueError, RecursionError) as error:
        raise GoferError(f"{path} is not UTF-8 TOML: {error}") from error
    if HEAD not in cameras or len(cameras) > _MOST_CAMERAS:
        raise GoferError(f"{path} must have a [{HEAD}] camera, and at most {_MOST_CAMERAS} in all")
    names = sorted(cameras, key=lambda name: (name != HEAD, name != WRIST, name))
    return {name: _resolve_defaults(path, name, cameras[name]) for name in names}


def _resolve_defaults(path: Path, name: str, camera: CameraSettings) -> CameraSettings:
    if camera.model and name != HEAD:
        raise GoferError(f"{path}: `model` is a mounting on the head, so [{name}] cannot have it: remove it")
    is_path = "://" not in camera.source and not camera.is_realsense
    source = str((path.parent / camera.source).absolute()) if is_path else camera.source
    calibration = camera.calibration and path.parent / camera.calibration
    model = camera.model
    if model is None and name == HEAD and camera.uses_device_intrinsics:
        model = "d435i"
    return camera.model_copy(update={"source": source, "calibration": calibration, "model": model})
