"""Sampling episodes of `walk-to`, `find` and `absent` in any room. docs/evaluation.md states the rules."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_sdk.scenes.room import Item, Room
from gofer_sdk.tasks.navigation import Episode, Task, standing_at
from gofer_sdk.tasks.object_names import find_items, list_absent_names, list_wordings
from gofer_sdk.tasks.route_distances import WalkableGrid, get_nearest_gap
from gofer_sdk.tasks.visibility import VIEW_MARGIN, list_occluders, sees

ROUTE_LENGTH_RANGE = (1.5, 6.0)  # m from the start to the nearest footprint of the name
STANDING_CLEARANCE = 0.6  # m around the start
_LOOKOUT_RADIUS = 1.5  # m from the start of a `find`, within which some point has a line of sight to the object
_LOOKOUT_DIRECTION_COUNT = 8
_HEADING_COUNT = 12  # tried at each position
_MAX_POSITION_COUNT = 200  # tried for each name
_OUTLINE_SPACING = 0.3  # m
_LEVEL_VERTICAL_FOV = math.radians(120)

type Start = tuple[float, float, float]


class NoStartError(GoferError):
    """The room has no start that satisfies the task's rules."""


class NavigationSampler:
    """Samples starts and instructions in one room, and caches a distance field for each name.

    Args:
        room: A scan or a generated room.
        policy: Decides the camera, and which names and wordings are used. With None, any name, for the default camera.
    """

    def __init__(self, room: Room, policy: PolicyManifest | None) -> None:
        self.room = room
        self._policy = policy
        self._camera = policy.camera.model if policy else HEAD_CAMERA
        self._level_camera = _make_level_camera(self._camera)
        self._grid = WalkableGrid(room)
        self._distances: dict[str, Array] = {}
        self._has_start: dict[tuple[Task, str], bool] = {}
        self._wordings: dict[tuple[Task, str], list[str]] = {}

    def sample_episode(self, task: Task, rng: np.random.Generator, names: Sequence[str] = ()) -> Episode:
        """Returns an episode of `task` for one of `names`, drawn uniformly among those that have a start.

        By default `names` are the room's own, or for `absent` the ordinary objects that it lacks.
        """
        if not names and task is Task.ABSENT:
            names = list_absent_names(self.room)
        elif not names:
            names = sorted({item.kind for item in self.room.named_items})
        for index in rng.permutation(len(names)):
            name = names[index]
            wordings = self._get_wordings(task, name)
            if wordings and (task is Task.ABSENT or self.has_start(task, name)):
                return self.sample_named_episode(task, name, wordings[rng.integers(len(wordings))], rng)
        if not any(self._get_wordings(task, name) for name in names):
            raise NoStartError(
                f"nothing in the scene has a name that the policy knows (it has: {', '.join(names) or 'no names'}): "
                "use `gofer scene annotate`, or the policy `carry-base`"
            )
        raise self.describe_missing_start(task, names)

    def sample_named_episode(self, task: Task, name: str, instruction: str, rng: np.random.Generator) -> Episode:
        """Returns an episode of `task` for `name`, for which `has_start` must hold unless the task is `absent`."""
        if task is Task.ABSENT:
            return Episode(task, self.room, self.sample_free_start(rng), instruction, name)
        cell, start = next(itertools.chain(self._search_starts(task, name, rng), self._search_starts(task, name)))
        targets = find_items(self.room, name)
        nearest = min(targets, key=lambda target: float(target.gap(self._grid.points[cell])))
        route_length = float(self._get_distances(name)[cell])
        return Episode(task, self.room, start, instruction, name, nearest, targets=targets, route_length=route_length)

    def sample_free_start(self, rng: np.random.Generator) -> Start:
        """Returns x, y and yaw anywhere in the main walkable area that has standing room."""
        cells = np.flatnonzero(self._grid.is_in_main_area & (self._grid.clearances >= STANDING_CLEARANCE))
        if not len(cells):
            raise NoStartError(
                f"the scene has no walkable floor that is {STANDING_CLEARANCE} m clear of everything: "
                "draw more with `gofer scene annotate`"
            )
        x, y = self._grid.points[rng.choice(cells)].tolist()
        return x, y, rng.uniform(-math.pi, math.pi)

    def has_start(self, task: Task, name: str) -> bool:
        """Returns whether `name` has a start for `task`. It uses no episode's stream, so caching changes no episode."""
        if (task, name) not in self._has_start:
            self._has_start[task, name] = bool(find_items(self.room, name)) and any(self._search_starts(task, name))
        return self._has_start[task, name]

    def describe_missing_start(self, task: Task, names: Sequence[str]) -> NoStartError:
        """Returns the error for a room in which none of `names` has a start for `task`."""
        shortest, longest = ROUTE_LENGTH_RANGE
        return NoStartError(
            f"the scene has no start for {task}, {shortest} to {longest:g} m by a walkable route from "
            f"{' or '.join(names)}: check its walkable floor with `gofer scene annotate`"
        )

    def _get_wordings(self, task: Task, name: str) -> list[str]:
        if (task, name) not in self._wordings:
            self._wordings[task, name] = list_wordings(task, name, self._policy)
        return self._wordings[task, name]

    def _get_distances(self, name: str) -> Array:
        if name not in self._distances:
            self._distances[name] = self._grid.compute_distances(find_items(self.room, name))
        return self._distances[name]

    def _search_starts(
        self, task: Task, name: str, rng: np.random.Generator | None = None
    ) -> Iterator[tuple[int, Start]]:
        """Yields valid starts with their cell indices, in random order; without `rng`, always the same ones."""
        rng = rng or np.random.default_rng(0)
        targets = find_items(self.room, name)
        shortest, longest = ROUTE_LENGTH_RANGE
        is_candidate = self._grid.clearances >= STANDING_CLEARANCE
        is_candidate &= get_nearest_gap(targets, self._grid.points) >= shortest
        is_candidate &= self._get_distances(name) <= longest
        for cell in rng.permutation(np.flatnonzero(is_candidate))[:_MAX_POSITION_COUNT]:
            position = self._grid.points[cell]
            lookouts = self._list_lookouts(position) if task is Task.FIND else [position]
            if not any(self._has_line_of_sight(lookout, targets) for lookout in lookouts):
                continue
            for yaw in (rng.permutation(_HEADING_COUNT) + rng.random()) * math.tau / _HEADING_COUNT - math.pi:
                start = float(position[0]), float(position[1]), float(yaw)
                if self._is_out_of_view(start, targets) if task is Task.FIND else self._is_in_view(start, targets):
                    yield int(cell), start
                    break

    def _list_lookouts(self, position: Array) -> list[Array]:
        """Returns `position`, and the points around it that a straight walk from it reaches."""
        lookouts = [position]
        for angle in np.linspace(0, math.tau, _LOOKOUT_DIRECTION_COUNT, endpoint=False):
            ray = np.linspace(position, position + _LOOKOUT_RADIUS * np.array([math.cos(angle), math.sin(angle)]), 11)
            is_reached = np.logical_and.accumulate(self.room.gaps(ray) >= STANDING_CLEARANCE / 2)
            lookouts += list(ray[is_reached][-1:])
        return lookouts

    def _has_line_of_sight(self, position: Array, targets: Sequence[Item]) -> bool:
        x, y = position.tolist()
        return any(
            self._sees((x, y, math.atan2(target.y - y, target.x - x)), target, self._level_camera) for target in targets
        )

    def _is_in_view(self, start: Start, targets: Sequence[Item]) -> bool:
        camera = self._camera if _reaches_longest_route(self._camera) else self._level_camera
        return any(self._sees(start, target, camera) for target in targets)

    def _is_out_of_view(self, start: Start, targets: Sequence[Item]) -> bool:
        """Returns whether not even an edge of a target shows, in the camera or in its horizontal field of view."""
        cameras = self._level_camera, self._camera
        return not any(
            self._sees(start, target, camera, is_edge_enough=True) for target in targets for camera in cameras
        )

    def _sees(self, start: Start, target: Item, camera: CameraModel, is_edge_enough: bool = False) -> bool:
        points = _sample_box_points(target, 1.0 if is_edge_enough else 0.7)
        margin = 0.0 if is_edge_enough else VIEW_MARGIN
        return sees(standing_at(start), points, list_occluders(self.room, target), margin, camera=camera)


def _sample_box_points(item: Item, scale: float) -> Array:
    """Returns (n, 3) points over the footprint of `item` shrunk by `scale`, at its mid-height and near its top."""
    design = item.design
    lowest_solid = min((solid.position[2] - solid.half_size[2] for solid, _ in item.parts), default=0.0)
    bottom = max(design.bottom, lowest_solid)
    heights = bottom + np.array([0.4, 0.95]) * (design.height - bottom)
    along, across = (
        np.linspace(-scale * half_size, scale * half_size, 2 * math.ceil(half_size / _OUTLINE_SPACING) + 1)
        for half_size in (design.half_depth, design.half_width)
    )
    planar = complex(item.x, item.y) + np.add.outer(along, 1j * across).ravel() * np.exp(1j * item.yaw)
    points = np.c_[planar.real, planar.imag]
    points = points[item.gap(points) < 1e-6]
    return np.c_[np.repeat(points, len(heights), axis=0), np.tile(heights, len(points))]


def _make_level_camera(camera: CameraModel) -> CameraModel:
    """Returns a level camera with the position and the horizontal field of view of `camera`, and a tall view."""
    height = round(camera.width * math.tan(_LEVEL_VERTICAL_FOV / 2) / math.tan(camera.horizontal_fov / 2))
    return replace(camera, height=height, vertical_fov=_LEVEL_VERTICAL_FOV, tilt=(0.0, 0.0, camera.tilt[2]))


def _reaches_longest_route(camera: CameraModel) -> bool:
    """Returns whether the top of the view of a standing robot's `camera` is beyond the floor at the longest route."""
    (_, _, camera_height), _ = camera.pose(standing_at((0.0, 0.0, 0.0)))
    return camera.tilt[1] - camera.vertical_fov / 2 < math.atan2(camera_height, ROUTE_LENGTH_RANGE[1])
