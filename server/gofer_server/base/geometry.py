"""Pinhole geometry between the image and a level floor at z = 0. Training and serving share it."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.compiled import Array
from gofer_bridge.spatial import matrix_of, quaternion_at

CELL_GRID = (48, 84)  # rows and columns of the free-space head's output: one cell for each 8 x 8 pixels
RAY_FEATURE_COUNT = 3
MAX_RANGE = 10.0  # m, horizontally from the camera

FREE, OCCUPIED, HIDDEN = range(3)
"""The classes of a cell. Each describes the point where the cell's ray would meet the floor."""


@dataclass(frozen=True)
class CameraView:
    """A camera at one instant."""

    pose: Array  # (7,): position in m and wxyz quaternion, with x ahead and z up
    field_of_view: Array  # (2,): horizontal and vertical, in rad

    @classmethod
    def from_camera(cls, camera: CameraModel, pose: Array) -> Self:
        """Returns the view through the lens of `camera` from `pose` (7,)."""
        return cls(pose, np.array([camera.horizontal_fov, camera.vertical_fov]))

    @property
    def position(self) -> Array:
        return self.pose[:3]

    @functools.cached_property
    def rays(self) -> Array:
        """The direction (rows, columns, 3) through each cell's centre, scaled to a horizontal length of 1."""
        image_points = (np.moveaxis(np.indices(CELL_GRID)[::-1], 0, -1) + 0.5) / CELL_GRID[::-1]
        offsets = (0.5 - image_points) * self._span
        directions = np.concatenate([np.ones((*CELL_GRID, 1)), offsets], axis=-1) @ self._rotation.T
        return directions / np.maximum(np.linalg.norm(directions[..., :2], axis=-1, keepdims=True), 1e-3)

    @functools.cached_property
    def floor_ranges(self) -> Array:
        """The horizontal distance (rows, columns) in m at which each ray meets the floor, at most `MAX_RANGE`."""
        return self.position[2] / np.maximum(-self.rays[..., 2], self.position[2] / MAX_RANGE)

    def compute_ray_features(self) -> Array:
        """Returns each ray's elevation, log floor range and azimuth from the optical axis, as (3, rows, columns)."""
        optical_axis = self._rotation[:2, 0] / max(np.linalg.norm(self._rotation[:2, 0]), 1e-3)
        azimuths = np.arccos(np.clip(self.rays[..., :2] @ optical_axis, -1, 1))
        return np.stack([2 * np.arctan(self.rays[..., 2]), np.log(self.floor_ranges), azimuths]).astype(np.float32)

    def project_points(self, points: Array) -> Array:
        """Maps `points` (..., 3) to image points (..., 2), from (0, 0) top left to (1, 1), or -1 behind the camera."""
        local = (points - self.position) @ self._rotation
        depths = local[..., :1]
        return np.where(depths > 1e-3, 0.5 - local[..., 1:] / np.maximum(depths, 1e-3) / self._span, -1.0)

    @functools.cached_property
    def _rotation(self) -> Array:
        return matrix_of(quaternion_at(np.asarray(self.pose, float), 3))

    @property
    def _span(self) -> Array:
        return 2 * np.tan(self.field_of_view / 2)
