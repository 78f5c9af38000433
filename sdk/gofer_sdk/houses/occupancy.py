"""A house's floor as a grid of the distance to the nearest thing that a standing robot would hit."""

import itertools
from typing import Any

import cv2
import mujoco
import numpy as np

from gofer_bridge.compiled import Array

_CELL, _MARGIN = 0.025, 3.0  # m; the second is the floor beyond the outermost shape
_BODY = (0.02, 1.35)  # m, the heights that the robot fills
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_RING = np.array([(np.cos(a), np.sin(a), z) for a in np.arange(16) * np.pi / 8 for z in (-1, 1)])


class Occupancy:
    """Cells at least a footprint's radius from everything are the grid dilated by that footprint."""

    def __init__(self, model: Any, data: Any, geoms: Array) -> None:
        """Each of `geoms` but a cylinder counts as the box around it."""
        outlines = []
        for geom in geoms:
            corners = _RING if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_CYLINDER else _CORNERS
            local = model.geom_aabb[geom, :3] + corners * model.geom_aabb[geom, 3:]
            points = data.geom_xpos[geom] + local @ data.geom_xmat[geom].reshape(3, 3).T
            if points[:, 2].max() > _BODY[0] and points[:, 2].min() < _BODY[1]:
                outlines.append(points[:, :2])
        x, y = np.abs(np.vstack([(0, 0), *outlines])).max(axis=0) + _MARGIN
        self.half_size = float(x), float(y)
        free = np.ones(np.ceil(2 * np.array([y, x]) / _CELL).astype(int) + 1, np.uint8)
        for outline in outlines:
            cv2.fillConvexPoly(free, cv2.convexHull(self._cells(outline)), 0)
        self._gaps = _CELL * cv2.distanceTransform(free, cv2.DIST_L2, 5)

    def gaps(self, points: Array) -> Array:
        """The distance from each floor point (..., 2) to the nearest shape."""
        columns, rows = np.moveaxis(self._cells(points).clip(0, np.array(self._gaps.shape[::-1]) - 1), -1, 0)
        return self._gaps[rows, columns]

    def clearance(self, points: Array) -> float:
        return float(self.gaps(points).min())

    def _cells(self, points: Array) -> Array:
        return np.rint((points + self.half_size) / _CELL).astype(np.int32)
