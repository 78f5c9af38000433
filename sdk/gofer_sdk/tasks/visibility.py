"""Whether the head camera sees a thing: inside its field of view, and not behind something else."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array, kernel
from gofer_bridge.scene import Solid
from gofer_bridge.spatial import Vector, add, inverse_pose, pose_at, rotate, vector_at
from gofer_sdk.scenes.furniture import OBSTACLE
from gofer_sdk.scenes.room import Item, Room

VIEW_MARGIN = 0.04  # of the image
_MIN_WALL_HEIGHT = 1.45  # m. The importer ends a wall's box just above the robot, at 1.5 m.
_CEILING_HEIGHT = 3.0  # m


def in_view(image_points: Array, margin: float) -> Array:
    return np.abs(image_points - 0.5).max(axis=-1) <= 0.5 - margin


def sees_only(
    qpos: Array, item: Item, room: Room, held: Sequence[Solid] = (), camera: CameraModel = HEAD_CAMERA
) -> bool:
    """The item is seen, past what is `held` too, and nothing else of its name is."""
    namesakes = (other for other in room.items if other.kind == item.kind and other is not item)
    return sees(qpos, item.landmarks, [*list_occluders(room, item), *held], camera=camera) and not any(
        sees(qpos, other.landmarks, list_occluders(room, other), camera=camera) for other in namesakes
    )


def sees(
    qpos: Array, points: Array, solids: Sequence[Solid], margin: float = VIEW_MARGIN, camera: CameraModel = HEAD_CAMERA
) -> bool:
    """Whether any of the points (n, 3) is seen. Each solid hides all that the box around it would."""
    points = points[in_view(camera.project(qpos, points), margin)]
    if not len(points):
        return False
    eye, _ = camera.pose(qpos)
    return has_line_of_sight(eye, points, pack_boxes(solids))


def has_line_of_sight(eye: Vector, points: Array, boxes: Array) -> bool:
    """Returns whether the line from `eye` to any of `points` (n, 3) misses all `boxes`, which are from `pack_boxes`."""
    return not all(_is_hidden(eye, vector_at(point, 0), boxes) for point in points)


def pack_boxes(solids: Sequence[Solid]) -> Array:
    """Returns a row for the box around each of `solids`: its position, rotation and half size."""
    return np.array([(*solid.position, *solid.rotation, *solid.half_size) for solid in solids]).reshape(-1, 10)


def list_occluders(room: Room, target: Item) -> list[Solid]:
    """Returns the solids of `room` that can hide `target`.

    In a scan a wall's box is extended to the ceiling, and a box around the middle of `target`, such as that of the
    shelf that it stands in, is omitted.
    """
    if room.splats is None:
        return room.solids_without(target)
    solids = []
    for item in room.items:
        is_around_target = item.gap(np.array([target.x, target.y])) == 0
        if item is target or is_around_target:
            continue
        is_wall = item.kind == OBSTACLE and item.design.height >= _MIN_WALL_HEIGHT
        solids += [_extend_to_ceiling(solid) if is_wall else solid for solid, _ in item.parts]
    return solids


def _extend_to_ceiling(solid: Solid) -> Solid:
    x, y, z = solid.position
    half_depth, half_width, half_height = solid.half_size
    growth = max(_CEILING_HEIGHT - z - half_height, 0) / 2
    return replace(solid, position=(x, y, z + growth), half_size=(half_depth, half_width, half_height + growth))


@kernel
def entry(start: Vector, end: Vector, box: Array) -> float:
    """How far along a line it enters a box, from 0 to 1; infinity if it never does. `box` is a pose and a half size."""
    shift, rotation = inverse_pose(pose_at(box, 0))
    start, end = add(shift, rotate(rotation, start)), add(shift, rotate(rotation, end))
    enters, leaves = 0.0, 1.0
    for axis in range(3):
        travel = end[axis] - start[axis]
        half = math.copysign(box[7 + axis], travel)
        enters, leaves = max(enters, (-half - start[axis]) / travel), min(leaves, (half - start[axis]) / travel)
    return enters if enters < leaves else math.inf


@kernel
def _is_hidden(eye: Vector, point: Vector, boxes: Array) -> bool:
    hidden = False
    for row in range(len(boxes)):
        hidden |= entry(eye, point, boxes[row]) < 1
    return hidden
