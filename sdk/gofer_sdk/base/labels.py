"""Ground truth for one view, from rays cast against the boxes around a room's objects and walls."""

import math
from dataclasses import dataclass

import numpy as np

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.scene import Solid
from gofer_bridge.spatial import yaw_of
from gofer_sdk.scenes.furniture import OBSTACLE
from gofer_sdk.scenes.room import Item, Room
from gofer_server.base.geometry import CELL_GRID, FREE, HIDDEN, MAX_RANGE, OCCUPIED, CameraView

UNLABELLED = 3  # a cell class that the loss ignores

_ROBOT_HEIGHT = 1.35  # m. The robot passes under anything higher.
_SURFACE_DEPTH = 0.35  # m behind any surface that counts as occupied, so that a thin panel covers whole cells
_FOOTPRINT_DEPTH = 1.0  # m behind a surface up to which a footprint is labelled
_MAX_FLOOR_RANGE = 7.0  # m
_SEE_THROUGH_DEPTH = 0.8  # m behind the first box within which an object counts as seen, since boxes are not opaque
_X, _Y, _YAW, _HALF_DEPTH, _HALF_WIDTH, _BOTTOM, _TOP, _IS_ROUND = range(8)  # columns of a prism


@dataclass(frozen=True)
class ViewLabels:
    cell_classes: Array  # (rows, columns) uint8: FREE, OCCUPIED, HIDDEN or UNLABELLED
    ranges: Array  # (rows, columns): horizontal m to the first surface or the floor; 0 where the ray meets neither
    object_names: list[str]
    object_boxes: Array  # (objects, 4): x_min, y_min, x_max, y_max as shares of the image


class RoomLabeller:
    def __init__(self, room: Room) -> None:
        self._room = room
        self._names = [item.kind for item in room.items]
        walls = [_get_wall_prism(solid) for solid, _ in room.walls]
        self._prisms = np.array([*map(_get_prism, room.items), *walls], float).reshape(-1, 8)

    def label_view(self, view: CameraView) -> ViewLabels:
        """Returns the labels of `view`, whose pose is in the room's frame."""
        surface_ranges = np.full(CELL_GRID, np.inf)
        for _ in range(2):  # the bounds are right only once all the occluders are in `surface_ranges`
            cell_bounds = np.tile([np.inf, np.inf, -np.inf, -np.inf], (len(self._prisms), 1))
            _cast_rays(np.asarray(view.position, float), view.rays, self._prisms, surface_ranges, cell_bounds)

        floor_ranges = view.floor_ranges
        floor_points = view.position[:2] + view.rays[..., :2] * floor_ranges[..., None]
        is_walkable = self._room.gaps(floor_points) > 0
        depths = floor_ranges - surface_ranges  # how far behind the first surface the floor point lies
        cell_classes = np.select(
            [
                (depths < 0) & is_walkable & (floor_ranges < _MAX_FLOOR_RANGE),
                depths < 0,
                (floor_ranges < MAX_RANGE) & (depths < np.where(is_walkable, _SURFACE_DEPTH, _FOOTPRINT_DEPTH)),
            ],
            [FREE, UNLABELLED, OCCUPIED],
            HIDDEN,
        )
        ranges = np.where(cell_classes == UNLABELLED, 0, np.minimum(surface_ranges, floor_ranges))

        is_in_view = np.isfinite(cell_bounds[:, 0])
        indices = [index for index, name in enumerate(self._names) if name != OBSTACLE and is_in_view[index]]
        boxes = cell_bounds[indices] / (2 * CELL_GRID[::-1])
        return ViewLabels(cell_classes.astype(np.uint8), ranges, [self._names[index] for index in indices], boxes)


def _get_wall_prism(wall: Solid) -> tuple[float, ...]:
    x, y, z = wall.position
    half_depth, half_width, half_height = wall.half_size
    return x, y, yaw_of(wall.rotation), half_depth, half_width, z - half_height, z + half_height, False


def _get_prism(item: Item) -> tuple[float, ...]:
    design = item.design
    bottom = min(solid.position[2] - solid.half_size[2] for solid, _ in item.parts)
    return item.x, item.y, item.yaw, design.half_depth, design.half_width, bottom, design.height, design.is_round


@kernel
def _cast_rays(eye: Array, rays: Array, prisms: Array, surface_ranges: Array, cell_bounds: Array) -> None:
    """Lowers `surface_ranges` to the first hit of each ray, and widens `cell_bounds` to the cells that see each prism.

    For `surface_ranges` a prism within the robot's height extends down to the floor, since it blocks that floor.
    """
    for index in range(len(prisms)):
        prism = prisms[index]
        cos = math.cos(prism[_YAW])
        sin = math.sin(prism[_YAW])
        x = cos * (eye[0] - prism[_X]) + sin * (eye[1] - prism[_Y])
        y = cos * (eye[1] - prism[_Y]) - sin * (eye[0] - prism[_X])
        blocked_from = 0.0 if prism[_BOTTOM] < _ROBOT_HEIGHT else prism[_BOTTOM]
        for row in range(rays.shape[0]):
            for column in range(rays.shape[1]):
                dx = cos * rays[row, column, 0] + sin * rays[row, column, 1]
                dy = cos * rays[row, column, 1] - sin * rays[row, column, 0]
                near, far = _intersect_footprint(prism, x, y, dx, dy)
                if near >= far:
                    continue
                slope = rays[row, column, 2]
                entry, leaving = _clip_to_slab(near, far, eye[2], slope, blocked_from, prism[_TOP])
                if entry < leaving:
                    surface_ranges[row, column] = min(surface_ranges[row, column], entry)
                entry, leaving = _clip_to_slab(near, far, eye[2], slope, prism[_BOTTOM], prism[_TOP])
                if entry < min(leaving, surface_ranges[row, column] + _SEE_THROUGH_DEPTH):
                    bounds = cell_bounds[index]
                    bounds[0] = min(bounds[0], column)
                    bounds[1] = min(bounds[1], row)
                    bounds[2] = max(bounds[2], column + 1)
                    bounds[3] = max(bounds[3], row + 1)


@kernel
def _intersect_footprint(prism: Array, x: float, y: float, dx: float, dy: float) -> tuple[float, float]:
    """The interval of ranges over which a unit horizontal ray, in the prism's frame, is inside its footprint."""
    if prism[_IS_ROUND]:
        closest = -(x * dx + y * dy)
        half_chord = math.sqrt(max(closest**2 + prism[_HALF_WIDTH] ** 2 - x**2 - y**2, 0.0))
        return max(closest - half_chord, 0.0), closest + half_chord
    near, far = _clip_to_slab(0.0, MAX_RANGE, x, dx, -prism[_HALF_DEPTH], prism[_HALF_DEPTH])
    return _clip_to_slab(near, far, y, dy, -prism[_HALF_WIDTH], prism[_HALF_WIDTH])


@kernel
def _clip_to_slab(near: float, far: float, origin: float, slope: float, low: float, high: float) -> tuple[float, float]:
    first = (low - origin) / slope
    second = (high - origin) / slope
    return max(near, min(first, second)), min(far, max(first, second))
