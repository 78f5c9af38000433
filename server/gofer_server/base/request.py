"""A request to a base policy, with a default for each optional value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import from_euler, turn, vector_at
from gofer_runtime import protocol
from gofer_runtime.bundle.manifest import CameraInput, PolicyManifest
from gofer_runtime.control.reference import FRAME, JOINTS, QPOS, ROTATION
from gofer_runtime.planning import kinematic
from gofer_server.base.geometry import CameraView
from gofer_server.observations import check_keys, read_image, read_numbers

_REQUIRED_KEYS = (protocol.IMAGE, protocol.STATE, protocol.PROMPT)
_OPTIONAL_KEYS = (protocol.PROGRESS, protocol.IMAGE_AGE, protocol.CAMERA, protocol.CAMERA_POSE, protocol.MEMORY)
_FIELD_OF_VIEW_RANGE = (0.3, 2.6)  # rad
_CAMERA_HEIGHT_RANGE = (0.3, 2.0)  # m
_MAX_IMAGE_AGE = 2.0  # s
_MAX_DISPLACEMENT = 100.0  # m


@dataclass(frozen=True)
class BaseRequest:
    """Poses are in the frame of the step's start."""

    prompt: str
    image: Array
    state: Array  # (1, 70)
    position: Array  # (2,), of the chunk's anchor
    heading: float  # rad, unwrapped
    camera: CameraModel
    view: CameraView  # at the image's exposure


def parse_request(observation: dict[str, Any], manifest: PolicyManifest) -> BaseRequest:
    """Validates `observation`. The camera defaults to that of `manifest`, and its pose to the one in the state."""
    check_keys(observation, _REQUIRED_KEYS, _OPTIONAL_KEYS)
    camera = _read_camera(observation) if protocol.CAMERA in observation else manifest.camera.model
    camera_input = CameraInput.from_model(camera, (manifest.camera.width, manifest.camera.height))
    state = read_numbers(observation, protocol.STATE, kinematic.VALUES)
    forward, leftward, heading = read_numbers(observation, protocol.PROGRESS, 3)[0].tolist()
    position = np.array(turn((forward, leftward, 0.0), heading)[:2])
    if protocol.CAMERA_POSE in observation:
        pose = read_numbers(observation, protocol.CAMERA_POSE, 7)[0].astype(float)
        pose_key = protocol.CAMERA_POSE
    else:
        pose = _infer_camera_pose(observation, state, position, heading, camera)
        pose_key = protocol.STATE
    low, high = _CAMERA_HEIGHT_RANGE
    if not (low < pose[2] < high and abs(np.linalg.norm(pose[3:]) - 1) < 0.01):
        raise GoferError(f"{pose_key!r} must put the camera {low} to {high} m above the floor, with a valid rotation")
    if np.abs([*position, *pose[:2]]).max() > _MAX_DISPLACEMENT:
        raise GoferError(f"{protocol.PROGRESS!r} and the camera's pose must be in m from the start of the step")
    return BaseRequest(
        prompt=observation[protocol.PROMPT],
        image=read_image(observation, protocol.IMAGE, camera_input),
        state=state,
        position=position,
        heading=heading,
        camera=camera,
        view=CameraView.from_camera(camera, pose),
    )


def _read_camera(observation: dict[str, Any]) -> CameraModel:
    values = read_numbers(observation, protocol.CAMERA, 8)[0].astype(float)
    low, high = _FIELD_OF_VIEW_RANGE
    if not ((low < values[:2]) & (values[:2] < high)).all():
        raise GoferError(f"{protocol.CAMERA!r} must begin with two fields of view, each from {low} to {high} rad")
    width, height = (round(1000 * math.tan(angle / 2)) for angle in values[:2])  # only their ratio is used
    return CameraModel(
        width=width, height=height, vertical_fov=values[1], position=vector_at(values, 2), tilt=vector_at(values, 5)
    )


def _infer_camera_pose(
    observation: dict[str, Any], state: Array, position: Array, heading: float, camera: CameraModel
) -> Array:
    """The pose that the state's posture gives, moved back along the state's velocity by the image's age."""
    image_age = read_numbers(observation, protocol.IMAGE_AGE, 1).item()
    if not 0 <= image_age <= _MAX_IMAGE_AGE:
        raise GoferError(f"{protocol.IMAGE_AGE!r} must be from 0 to {_MAX_IMAGE_AGE:g} s, not {image_age:g}")
    frame = state.astype(float)
    frame[0, : kinematic.HEIGHT] *= -kinematic.RATE * image_age
    poses = np.zeros((2, FRAME))
    poses[0, :2] = position
    poses[0, ROTATION:JOINTS] = from_euler(0.0, 0.0, heading)
    kinematic.decode(frame, poses)
    return np.concatenate(camera.pose(poses[1, :QPOS]))
