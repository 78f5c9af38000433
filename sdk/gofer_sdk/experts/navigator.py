"""The expert that walks to things and turns around.

It faces the target, side-steps until the straight line to it is clear, and turns left to look for one out of view.
"""

import math

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.spatial import Vector, clamp, subtract, turn, vector_at
from gofer_runtime.control import gait as gaits
from gofer_runtime.planning.kinematic import RATE
from gofer_sdk.scenes.furniture import OBSTACLE
from gofer_sdk.scenes.room import Item, Room
from gofer_sdk.tasks.navigation import Episode, Task

_SPEED, _SIDE_SPEED, _TURN_SPEED = 0.55, 0.28, 0.9  # m/s, m/s, rad/s
_ARRIVED_GAP, _ARRIVED_BEARING = 0.72, 0.14  # m, rad: well inside what counts as success
_ARRIVED_TURN = 0.1  # rad
_HALF_VIEW = 0.82  # rad. Beyond this bearing the target has left the default camera's image.
_SEARCH_LIMIT = math.tau + 0.8  # rad turned, after which the target is taken to be absent
_LOW_CLEARANCE, _TALL_CLEARANCE = 0.42, 0.45  # m from the line of travel, for the feet and for the arms
_BLIND_ZONE = 0.75  # m. Nearer than this, a low obstacle is about to leave the image.
_STRAYING, _STALLING = 0.3, 0.05  # shares of the intervals between two decisions
_MOST_ITEMS = 8

BRIEF = np.dtype(
    [
        ("turning", "?"),
        ("start", "f8", 3),
        ("found", "?"),  # whether the room holds the target, which is then row 0 of `items`
        ("speed", "f8"),
        ("peering", "f8"),  # the bearing at which the target is kept
        ("half_view", "f8"),  # the bearing beyond which the target has left the image
        ("count", "i8"),
        ("items", "f8", (_MOST_ITEMS, 7)),  # x, y, yaw, half depth, half width, corner radius, clearance
    ]
)


class Navigator:
    def __init__(self, episode: Episode, camera: CameraModel = HEAD_CAMERA) -> None:
        self.gait = gaits.standing_gait(*episode.start)
        self._brief = brief_for(episode.room, episode.start, episode.target, camera)
        self._brief["turning"] = episode.task is Task.TURN_AROUND

    @property
    def is_done(self) -> bool:
        return not any(command(self._brief, self.gait))

    def box_pose(self, frame: Array) -> None:
        return None

    def foresee(self, frames: Array) -> None:
        _demonstrate(self._brief, self.gait.base.copy()[0], frames, (0.0, 0.0, 0.0), 1.0)

    def wander(self, frames: Array, rng: np.random.Generator) -> None:
        luck = rng.random()
        mistake = rng.normal(0, (0.12, 0.1, 0.3)) * (luck < _STRAYING and not self.is_done)
        _demonstrate(self._brief, self.gait, frames, vector_at(mistake, 0), float(luck < 1 - _STALLING))


def brief_for(
    room: Room, start: Vector, target: Item | None, camera: CameraModel, speed: float = _SPEED, peering: float = 0.0
) -> Record:
    """In a crowded room it heeds the items nearest to the middle of its way."""
    middle = np.mean([start[:2], (target.x, target.y) if target else start[:2]], axis=0)
    items = sorted(room.items, key=lambda item: (item is not target, item.gap(middle)))[:_MOST_ITEMS]
    brief = np.zeros(1, BRIEF)[0]
    brief["start"], brief["speed"], brief["peering"] = start, speed, peering
    brief["half_view"] = _HALF_VIEW + (camera.horizontal_fov - HEAD_CAMERA.horizontal_fov) / 2
    brief["found"], brief["count"] = target is not None, len(items)
    for row, item in zip(brief["items"], items, strict=False):
        shape = (0, 0, item.radius) if item.design.is_round else (item.design.half_depth, item.design.half_width, 0)
        row[:] = item.x, item.y, item.yaw, *shape, _LOW_CLEARANCE if item.kind == OBSTACLE else _TALL_CLEARANCE
    return brief


@kernel
def _demonstrate(brief: Record, gait: Record, frames: Array, mistake: Vector, effort: float) -> None:
    """Fill `frames` at the policy's rate, driving `gait` at `effort` times the right command plus `mistake`."""
    for row in range(len(frames)):
        wanted = command(brief, gait)
        for i in range(3):
            gait.command[i] = effort * wanted[i] + mistake[i]
        gaits.step(gait, 1 / RATE, frames[row])


@kernel
def command(brief: Record, gait: Record) -> Vector:
    """Forward, leftward and turning velocity. All zero means that the task is done."""
    base = vector_at(gait.base, 0)
    home = turn(subtract(vector_at(brief.start, 0), base), -base[2])
    if brief.turning:
        left_to_turn = math.pi + home[2]
        if abs(left_to_turn) < _ARRIVED_TURN:
            return 0.0, 0.0, 0.0
        return (
            clamp(home[0], -0.15, 0.15),
            clamp(home[1], -0.15, 0.15),
            clamp(2 * left_to_turn, -_TURN_SPEED, _TURN_SPEED),
        )

    target = brief.items[0]
    x, y, _ = turn(subtract(vector_at(target, 0), base), -base[2])
    bearing, gap = math.atan2(y, x), _gap(target, base)
    if not brief.found or abs(bearing) > brief.half_view:
        return 0.0, 0.0, _TURN_SPEED if -home[2] < _SEARCH_LIMIT else 0.0
    if gap < _ARRIVED_GAP and abs(bearing - brief.peering) < _ARRIVED_BEARING:
        return 0.0, 0.0, 0.0

    ahead, aside = clamp(1.1 * (gap - _ARRIVED_GAP) + 0.15, 0.0, brief.speed), 0.0
    heading = base[2] + bearing
    for index in range(1, brief.count):
        item = brief.items[index]
        along, across, _ = turn(subtract(vector_at(item, 0), base), -heading)
        room = along - _extent(item, heading)
        intrusion = item[6] - (abs(across) - _extent(item, heading + math.pi / 2))
        if along > 0 and room < gap - 0.4 and intrusion > 0:
            aside -= math.copysign(min(2.5 * intrusion, _SIDE_SPEED), across)
            ahead = min(ahead, max(0.7 * (room - _BLIND_ZONE), 0.0) + max(_SPEED - 3 * intrusion, 0.0))
    askew = bearing - brief.peering
    forward, leftward, _ = turn((ahead * math.cos(askew) ** 4, aside, 0.0), bearing)
    return forward, clamp(leftward, -_SIDE_SPEED, _SIDE_SPEED), clamp(2 * askew, -_TURN_SPEED, _TURN_SPEED)


@kernel
def _gap(item: Array, point: Vector) -> float:
    x, y, _ = turn(subtract(point, vector_at(item, 0)), -item[2])
    return math.hypot(max(abs(x) - item[3], 0.0), max(abs(y) - item[4], 0.0)) - item[5]


@kernel
def _extent(item: Array, direction: float) -> float:
    """How far the footprint reaches from its centre, along a direction."""
    return abs(math.cos(direction - item[2])) * item[3] + abs(math.sin(direction - item[2])) * item[4] + item[5]
