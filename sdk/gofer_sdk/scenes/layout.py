"""Adding furniture to a room without overlaps, and without cutting its walkable floor in two."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.scenes.room import Item, Room

PASSAGE_WIDTH = 0.9  # m
_CELL_SIZE = 0.07  # m
_MIN_SPACING = 0.1  # m; just above a cell's diagonal, so that no overlap falls between cells
_MAX_ISOLATED_AREA = 0.25  # m^2 of walkable floor that one addition may disconnect


class Layout:
    """Tracks the free floor of `room` while items are added, and keeps `min_walkable_share` of it walkable."""

    def __init__(self, room: Room, min_walkable_share: float) -> None:
        self._half_size = np.array(room.half_size)
        axes = [np.arange(_CELL_SIZE / 2 - half, half, _CELL_SIZE) for half in room.half_size]
        self._points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        self._gaps = room.gaps(self._points)
        self._item_gaps = np.min(
            [np.full(self._gaps.shape, np.inf), *(item.gap(self._points) for item in room.items)], 0
        )
        connected_area, self._isolated_area = _measure_walkable_areas(self._gaps)
        self._min_connected_area = min_walkable_share * connected_area
        self.items: list[Item] = []

    def sample_free_point(self, rng: np.random.Generator, clearance: float) -> Array | None:
        """Returns a floor point (2,) that is `clearance` (m) from everything, or None if there is none."""
        points = self._points[self._gaps >= clearance]
        if not len(points):
            return None
        return points[rng.integers(len(points))] + rng.uniform(-0.02, 0.02, 2)

    def try_add_items(self, items: Sequence[Item]) -> bool:
        """Adds all of `items`, which may overlap each other, if they fit. Returns whether they did."""
        if any((np.abs((item.x, item.y)) + compute_half_extent(item) > self._half_size).any() for item in items):
            return False
        new_gaps = np.min([item.gap(self._points) for item in items], axis=0)
        if (new_gaps + self._item_gaps).min() < _MIN_SPACING:
            return False
        gaps = np.minimum(self._gaps, new_gaps)
        connected_area, isolated_area = _measure_walkable_areas(gaps)
        if connected_area < self._min_connected_area or isolated_area > self._isolated_area + _MAX_ISOLATED_AREA:
            return False
        self._gaps = gaps
        self._item_gaps = np.minimum(self._item_gaps, new_gaps)
        self.items += items
        return True


def compute_half_extent(item: Item) -> Array:
    """Returns half the size (2,), in m, of the axis-aligned rectangle around the footprint of `item`."""
    if item.design.is_round:
        return np.full(2, item.radius)
    cos = abs(math.cos(item.yaw))
    sin = abs(math.sin(item.yaw))
    return np.array([[cos, sin], [sin, cos]]) @ (item.design.half_depth, item.design.half_width)


def _measure_walkable_areas(gaps: Array) -> tuple[float, float]:
    """Returns the area in m^2 of the largest connected region of walkable floor, and that of all the others."""
    _, _, statistics, _ = cv2.connectedComponentsWithStats((gaps > (PASSAGE_WIDTH - _CELL_SIZE) / 2).astype(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA] * _CELL_SIZE**2
    largest = float(areas.max(initial=0))
    return largest, float(areas.sum()) - largest
