"""The camera model that a cameras file describes: a centred pinhole, and its mounting on the torso."""

import math
from dataclasses import replace

import numpy as np

from gofer_bridge.camera import STOCK_CAMERA, CameraModel
from gofer_bridge.cameras.calibration import Intrinsics, get_intrinsics, read_calibrated_size
from gofer_bridge.cameras.settings import HEAD, CameraSettings
from gofer_bridge.errors import GoferError

_MAX_HALF_FOV = math.radians(60)  # a wider pinhole would spend most of its pixels on the edges
_MAX_WIDTH = 848  # pixels; more than any policy's input, and quick to remap
_EDGE_SAMPLES = 33


def describe_head_camera(settings: CameraSettings, frame_size: tuple[int, int], default: CameraModel) -> CameraModel:
    """Returns the widest centred pinhole inside the camera's frames, at the camera's own mounting.

    Args:
        settings: The `[head]` table of a cameras file.
        frame_size: The (width, height) of its frames, in pixels.
        default: The bundle's camera, for `matches_bundle`, and for a `position` that nothing else gives.
    """
    nominal = settings.preset
    if nominal is None and settings.is_realsense and not settings.matches_bundle:
        nominal = STOCK_CAMERA
    intrinsics = get_intrinsics(settings, frame_size, default)
    if nominal is None and settings.tilt is None and not settings.matches_bundle:
        raise GoferError(
            f"[{HEAD}] gives no mounting: add `model`, or the `tilt_degrees` and `position` that "
            "`gofer calibrate mounting` measures"
        )
    nominal = nominal or default
    camera = replace(nominal, position=settings.position or nominal.position, tilt=settings.tilt or nominal.tilt)
    return camera if settings.matches_bundle else _fit_pinhole(camera, intrinsics, frame_size)


def describe_simulated_camera(settings: CameraSettings, default: CameraModel) -> CameraModel:
    """Like `describe_head_camera`, without opening the camera: a RealSense has its `model`'s nominal lens."""
    nominal = settings.preset or default
    frame_size = settings.frame_size
    if frame_size is None and settings.calibration:
        frame_size = read_calibrated_size(settings.calibration)
    if settings.uses_device_intrinsics:
        settings = settings.model_copy(update={"source": ""})
    return describe_head_camera(settings, frame_size or (nominal.width, nominal.height), default)


def _fit_pinhole(camera: CameraModel, intrinsics: Intrinsics, frame_size: tuple[int, int]) -> CameraModel:
    """Returns `camera` with the widest centred pinhole lens whose every pixel lies inside the real frame."""
    width, height = frame_size
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]]) - 0.5
    edges = np.linspace(corners, np.roll(corners, -1, axis=0), _EDGE_SAMPLES, axis=1)
    top, right, bottom, left = intrinsics.rays(edges)
    max_tangent = math.tan(_MAX_HALF_FOV)
    half_width = min(-left[:, 0].max(), right[:, 0].min(), max_tangent)
    half_height = min(-top[:, 1].max(), bottom[:, 1].min(), max_tangent)
    focal_length = intrinsics.matrix[1, 1]
    if not focal_length * min(half_width, half_height) >= 1:
        raise GoferError(f"the calibration's principal point is outside the {width} x {height} frame: calibrate again")
    focal_length = min(focal_length, _MAX_WIDTH / 2 / half_width)
    pinhole_width = round(2 * half_width * focal_length)
    pinhole_height = round(2 * half_height * focal_length)
    vertical_fov = 2 * math.atan(pinhole_height / 2 / focal_length)
    return replace(camera, width=pinhole_width, height=pinhole_height, vertical_fov=vertical_fov, fisheye=None)
