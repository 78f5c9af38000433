"""Labels from the simulator, which teach the compact policy's encoder to see. A policy is never given them."""

import math
from collections.abc import Sequence

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.compiled import Array
from gofer_bridge.scene import Box
from gofer_bridge.spatial import Vector, quaternion_at, subtract, turn, vector_at, wrap, yaw_of
from gofer_runtime.control.reference import ROTATION
from gofer_sdk.data.columns import APPROACH_NAMES, BOX, SIGHTING_NAMES
from gofer_sdk.experts.box_handler import CORNER_INSET
from gofer_sdk.scenes.furniture import OBSTACLE
from gofer_sdk.scenes.room import Item, Room, box_as_item
from gofer_sdk.tasks.visibility import has_line_of_sight, in_view, list_occluders, pack_boxes

_SEEN_MARGIN = -0.05  # of the image: an item whose middle is just outside is still partly inside
_WITHIN_REACH = (2.0, 1.0)  # m and rad of bearing, for an approach to be labelled


class Labeller:
    def __init__(self, room: Room, classes: Sequence[str], camera: CameraModel, box: Box | None = None) -> None:
        """Labels the items of `room` by `classes`, as `camera` sees them. A free `box` stands for its class.

        In a scan or a cluttered room, an item with no name has no class.
        """
        self._room = room
        self._classes = list(classes)
        self._camera = camera
        self._box = box
        is_plain = room.splats is None and room.interior is None
        left_out = {None if is_plain else OBSTACLE, BOX if box else None}
        self._items = [item for item in room.items if item.kind not in left_out]
        self._occluders = {id(item): pack_boxes(list_occluders(room, item)) for item in self._items}

    def sightings(self, qpos: Array, box_pose: Array | None = None) -> Array:
        """For each class, `SIGHTING_NAMES` of its nearest item that is in view and not hidden, or zeros."""
        items, points = self._items, [item.middle for item in self._items]
        if box_pose is not None:
            items = [*items, box := self._as_item(box_pose)]
            points.append((box.x, box.y, box.design.height))
        found, yaw = np.zeros((len(self._classes), len(SIGHTING_NAMES))), yaw_of(quaternion_at(qpos, ROTATION))
        pixels = self._camera.project(qpos, np.reshape(points, (-1, 3)))
        for item, pixel, seen in zip(items, pixels, in_view(pixels, _SEEN_MARGIN), strict=True):
            row, (x, y, _) = (
                found[self._classes.index(item.kind)],
                turn((item.x - qpos[0], item.y - qpos[1], 0.0), -yaw),
            )
            if seen and (not row[0] or math.hypot(x, y) < row[4]) and not self._is_hidden(qpos, item):
                row[:] = 1, *pixel, math.atan2(y, x), math.hypot(x, y), item.gap(qpos[:2])
        return found

    def approaches(self, qpos: Array, box_pose: Array | None = None) -> Array:
        """For the box and each class of support that lies ahead, `APPROACH_NAMES`; for the rest, zeros."""
        found, yaw = np.zeros((len(self._classes), len(APPROACH_NAMES))), yaw_of(quaternion_at(qpos, ROTATION))
        supports = [item for item in self._items if item.design.is_support]
        places: list[tuple[Item, Vector, tuple[float, ...]]]
        places = [(item, item.nearest_edge(vector_at(qpos, 0), CORNER_INSET), (0.0,) * 4) for item in supports]
        if box_pose is not None:
            places.append(self._approach_to_box(vector_at(qpos, 0), box_pose, supports))
        for item, (x, y, heading), size in places:
            x, y, _ = turn((x - qpos[0], y - qpos[1], 0.0), -yaw)
            is_within_reach = math.hypot(x, y) < _WITHIN_REACH[0] and abs(math.atan2(y, x + 0.2)) < _WITHIN_REACH[1]
            if is_within_reach and not self._is_hidden(qpos, item):
                found[self._classes.index(item.kind)] = 1, x, y, wrap(heading - yaw), item.design.height, *size
        return found

    def _is_hidden(self, qpos: Array, item: Item) -> bool:
        occluders = self._occluders.get(id(item))
        if occluders is None:  # the free box, which moves
            occluders = pack_boxes(list_occluders(self._room, item))
        eye, _ = self._camera.pose(qpos)
        return not has_line_of_sight(eye, item.landmarks, occluders)

    def _approach_to_box(
        self, robot: Vector, pose: Array, supports: list[Item]
    ) -> tuple[Item, Vector, tuple[float, ...]]:
        """Its nearest face; but on a support, the one that it was put down by, which looks out over the edge."""
        assert self._box is not None
        box, (depth, width, height) = self._as_item(pose), self._box.half_size
        under = [item.design.height for item in supports if item.design.height < pose[2] and not item.gap(pose[:2])]
        behind = subtract(vector_at(pose, 0), turn((1.0, 0.0, 0.0), box.yaw))
        face = box.nearest_edge(behind if under else robot, math.inf)
        size = (depth, width) if abs(math.cos(face[2] - box.yaw)) > 0.5 else (width, depth)
        return box, face, (*size, height, max(under, default=0.0))

    def _as_item(self, pose: Array) -> Item:
        assert self._box is not None
        return box_as_item(self._box, vector_at(pose, 0), yaw_of(quaternion_at(pose, 3)))
