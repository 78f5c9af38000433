"""FetchMan's two cameras: a fisheye on the head, and one on the right wrist."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, bent
from gofer_bridge.cameras.calibration import Intrinsics
from gofer_bridge.compiled import Array
from gofer_bridge.spatial import Vector, from_euler, matrix_of
from gofer_runtime.bundle.manifest import CameraInput

PAPER_SIZE, COMPACT_SIZE = (384, 224), (192, 112)
_ASPECT = PAPER_SIZE[0] / PAPER_SIZE[1]
_SHIFT, _TURN, _ZOOM, _DISTORTION = 0.01, math.radians(2), math.radians(2), 0.2  # m, rad, rad, share


@dataclass(frozen=True, kw_only=True)
class Fisheye:
    """Its frame is like a link's: x looks ahead, y left, z up. Image points run from (0, 0) top left to (1, 1)."""

    body: str
    position: Vector
    tilt: Vector
    horizontal_fov: float
    distortion: tuple[float, float]

    def jittered(self, rng: np.random.Generator) -> Fisheye:
        k1, k2 = self.distortion * rng.uniform(1 - _DISTORTION, 1 + _DISTORTION, 2)
        x, y, z = self.position + rng.uniform(-_SHIFT, _SHIFT, 3)
        roll, pitch, yaw = self.tilt + rng.uniform(-_TURN, _TURN, 3)
        fov = self.horizontal_fov + rng.uniform(-_ZOOM, _ZOOM)
        return replace(self, position=(x, y, z), tilt=(roll, pitch, yaw), horizontal_fov=fov, distortion=(k1, k2))

    def pose(self, data: Any) -> tuple[Array, Array]:
        """Its place, and its axes as columns, in a posed MuJoCo model."""
        body = data.body(self.body)
        axes = body.xmat.reshape(3, 3)
        return body.xpos + axes @ self.position, axes @ matrix_of(from_euler(*self.tilt))

    def project(self, data: Any, point: Array) -> Array:
        eye, axes = self.pose(data)
        ahead, *aside = (point - eye) @ axes
        off_axis = max(math.hypot(*aside), 1e-9)
        return 0.5 - np.divide(aside, off_axis) * bent(math.atan2(off_axis, ahead), self.distortion) / self._span()

    def rays(self, size: tuple[int, int]) -> Array:
        """For each pixel (h, w), how far right and down its ray is, at a metre ahead."""
        grid = np.stack(np.meshgrid(*((np.arange(side) + 0.5) / side - 0.5 for side in size)), -1) * self._span()
        return self._lens().rays(grid)

    def as_input(self, size: tuple[int, int]) -> CameraInput:
        """For the manifest of a policy that takes its frames at this size."""
        top = self._lens().rays(self._span() * (0, 0.5))[1]
        return CameraInput(
            width=size[0],
            height=size[1],
            frame_width=PAPER_SIZE[0],
            frame_height=PAPER_SIZE[1],
            vertical_fov_degrees=math.degrees(2 * math.atan(top)),
            pitch_degrees=math.degrees(self.tilt[1]),
            fisheye=self.distortion,
        )

    def _lens(self) -> Intrinsics:
        return Intrinsics(np.eye(3), np.array([*self.distortion, 0, 0]), is_fisheye=True)

    def _span(self) -> Array:
        return 2 * bent(self.horizontal_fov / 2, self.distortion) * np.array([1, 1 / _ASPECT])


HEAD_FISHEYE = Fisheye(
    body="waist_pitch",
    position=(HEAD_CAMERA.position[0], 0.0, HEAD_CAMERA.position[2]),
    tilt=(0.0, math.radians(38), 0.0),
    horizontal_fov=math.radians(120),
    distortion=(0.04, 0.008),
)
WRIST_CAMERA = Fisheye(  # nearly a pinhole, whose coefficients are those of the tangent
    body="right_gripper",
    position=(0.02, 0.0, 0.07),
    tilt=(0.0, math.radians(22), 0.0),
    horizontal_fov=math.radians(87),
    distortion=(0.3, 0.12),
)
CAMERAS = (HEAD_FISHEYE, WRIST_CAMERA)
