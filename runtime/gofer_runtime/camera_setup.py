"""Matching the cameras of a cameras file to the policy that will use them."""

import math

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.cameras.calibration import Rectifier
from gofer_bridge.cameras.description import describe_head_camera
from gofer_bridge.cameras.settings import HEAD, CameraSettings
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.manifest import CameraInput, PolicyManifest

# Training shifts the lens by up to 1.5 cm on each axis, and `gofer calibrate mounting` is accurate to 2 cm.
_POSITION_TOLERANCE = 0.035  # m
_ANGLE_TOLERANCE = math.radians(2)


def configure_camera(
    manifest: PolicyManifest, name: str, settings: CameraSettings, frame_size: tuple[int, int]
) -> PolicyManifest:
    """Returns the manifest to run with, or raises `GoferError` if the policy cannot use this camera.

    A base policy's head camera becomes the one that `settings` describes. Any other policy keeps its own optics, so
    the frames must be convertible to them.

    Args:
        manifest: The policy's.
        name: The camera's table in the cameras file; one of `manifest.robot_cameras()`.
        settings: That table.
        frame_size: The (width, height) of the camera's frames, in pixels.
    """
    trained = manifest.robot_cameras()[name]
    if manifest.is_base and name == HEAD:
        return manifest.with_head_camera(describe_head_camera(settings, frame_size, trained.model))
    Rectifier(settings, trained.model).prepare(frame_size)
    _check_position(trained, name, settings)
    return manifest


def is_same_camera(first: CameraModel, second: CameraModel) -> bool:
    """Returns whether two cameras' lenses and mountings differ by no more than training varies them."""
    first_angles = (first.horizontal_fov, first.vertical_fov, *first.tilt)
    second_angles = (second.horizontal_fov, second.vertical_fov, *second.tilt)
    return (
        first.fisheye == second.fisheye
        and np.allclose(first_angles, second_angles, rtol=0, atol=_ANGLE_TOLERANCE)
        and np.allclose(first.position, second.position, rtol=0, atol=_POSITION_TOLERANCE)
    )


def _check_position(trained: CameraInput, name: str, settings: CameraSettings) -> None:
    position = settings.position or (settings.preset.position if settings.preset else None)
    # A manifest with a fisheye and no `position` is of a fetching policy, whose cameras are not at the default.
    if position is None or (trained.position is None and trained.fisheye):
        return
    expected = trained.model.position
    if not np.allclose(position, expected, rtol=0, atol=_POSITION_TOLERANCE):
        raise GoferError(
            f"the policy was trained for another mounting: its {name} camera is at {np.round(expected, 3).tolist()} m, "
            f"and this one at {list(position)}. Move the camera, train for it, or use a base policy such as carry-base"
        )
