"""What an episode is, and how one of walk-to or turn-around is drawn."""

import enum
import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.scene import Box
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import QPOS, move
from gofer_sdk.scenes.furniture import KINDS, OBSTACLE, low_obstacle
from gofer_sdk.scenes.room import Finish, Item, Room, furnished_room, make_item
from gofer_sdk.tasks.visibility import VIEW_MARGIN, in_view, sees_only

START_GAP = (1.5, 4.0)  # m from the robot to the target's footprint
OBSTACLE_SHARE = 0.25
_STANDING_ROOM = 0.65  # m around the start
_PATH_CLEARANCE = 0.5  # m each side of a path, from everything but the target
_OBSTACLE_FROM_START, _OBSTACLE_FROM_TARGET = 1.1, 1.2  # m, at least
_DETOUR = 1.1  # m to either side that must be free, where an obstacle is on the line
_STARTS_PER_ROOM, _STARTS_PER_SCAN = 60, 20_000

WALK_TO_TEMPLATES = ("walk to the {}", "walk toward the {}", "go to the {}", "approach the {}")
PHRASES = {kind: tuple(template.format(kind) for template in WALK_TO_TEMPLATES) for kind in KINDS}
TURN_PHRASES = ("turn around", "turn back", "face the other way")
INSTRUCTIONS = (*(phrase for phrases in PHRASES.values() for phrase in phrases), *TURN_PHRASES)


class Task(enum.StrEnum):
    WALK_TO = "walk-to"
    TURN_AROUND = "turn-around"
    PICK_FLOOR = "pick-floor"
    PUT_FLOOR = "put-floor"
    PICK_SURFACE = "pick-surface"
    PUT_SURFACE = "put-surface"
    CHAIN = "chain"
    FETCH = "fetch"
    PICK = "pick"
    FIND = "find"
    ABSENT = "absent"


VLK_TASKS, ERRANDS = tuple(Task)[:6], (Task.FETCH, Task.PICK)
NAVIGATION_TASKS = (Task.WALK_TO, Task.FIND, Task.ABSENT, Task.TURN_AROUND)
SEARCH_TASKS = (Task.FIND, Task.ABSENT)


@dataclass(frozen=True)
class Episode:
    task: Task
    room: Room
    start: tuple[float, float, float]  # x, y and yaw
    instruction: str
    kind: str | None = None  # of the target
    named: Item | None = None  # the target or the support, where its kind does not say which
    box: tuple[Box, Finish] | None = None
    posture: Array | None = None  # the first frame, if it is not the usual stand
    targets: tuple[Item, ...] = ()  # every item of the name, where any of them counts
    route_length: float | None = None  # m from the start to the nearest footprint in `targets`, by a walkable route
    turn_angle: float | None = math.pi  # rad, to the left, of a turn; a half turn may go either way; None is not scored

    @property
    def qpos(self) -> Array:
        return standing_at(self.start) if self.posture is None else self.posture[:QPOS]

    @property
    def target(self) -> Item | None:
        return self.named or (self.room.find(self.kind) if self.kind else None)


def kind_named_in(instruction: str) -> str | None:
    return next((kind for kind, phrases in PHRASES.items() if instruction in phrases), None)


def draw_episode(task: Task, rng: np.random.Generator, scan: Room | None = None) -> Episode:
    if task is Task.WALK_TO:
        return (
            walk_to_in(scan, KINDS, rng)
            if scan
            else walk_to(rng, str(rng.choice(KINDS)), rng.random() < OBSTACLE_SHARE)
        )
    room = scan or furnished_room(rng)
    return Episode(task, room, free_start(rng, room), str(rng.choice(TURN_PHRASES)))


def walk_to(rng: np.random.Generator, kind: str, with_obstacle: bool, scan: Room | None = None) -> Episode:
    """The target is in view, and only the low obstacle, if there is one, stands between it and the robot."""
    if scan:
        return walk_to_in(scan, (kind,), rng)
    nearest = _OBSTACLE_FROM_START + _OBSTACLE_FROM_TARGET if with_obstacle else START_GAP[0]
    gap = rng.uniform(nearest, START_GAP[1])  # drawn once, so that rejections do not favour short walks
    while True:
        room = furnished_room(rng)
        if (target := room.find(kind)) is None:
            continue
        for _ in range(_STARTS_PER_ROOM):
            start, away = start_facing(target, gap, rng)
            if not can_walk_to(room, start, target, _DETOUR if with_obstacle else 0.0):
                continue
            if with_obstacle:
                x, y = start[:2] - away * rng.uniform(_OBSTACLE_FROM_START, gap - _OBSTACLE_FROM_TARGET)
                room = replace(room, items=[*room.items, make_item(rng, OBSTACLE, low_obstacle(rng), x, y)])
            return Episode(Task.WALK_TO, room, start, str(rng.choice(PHRASES[kind])), kind)


def walk_to_in(scan: Room, kinds: tuple[str, ...], rng: np.random.Generator) -> Episode:
    """Nothing is added to a scan, and no other item of the target's name may be in view."""
    names = " or ".join(kinds)
    if not (targets := [item for item in scan.items if item.kind in kinds]):
        raise GoferError(f"nothing in the scene is named {names}: use `gofer scene annotate`")
    for _ in range(_STARTS_PER_SCAN):
        target = targets[rng.integers(len(targets))]
        start, _ = start_facing(target, rng.uniform(*START_GAP), rng)
        if can_walk_to(scan, start, target) and sees_only(standing_at(start), target, scan):
            instruction = str(rng.choice(WALK_TO_TEMPLATES)).format(target.kind)
            return Episode(Task.WALK_TO, scan, start, instruction, target.kind, target)
    raise GoferError(f"the scene has no clear, straight walk of {START_GAP[0]} m or more to one {names} in view")


def start_facing(target: Item, gap: float, rng: np.random.Generator) -> tuple[tuple[float, float, float], Array]:
    """A start this far from the target, and the direction from the target to it."""
    direction = rng.uniform(0, math.tau)
    away = np.array([math.cos(direction), math.sin(direction)])
    spot = (target.x, target.y) + away * (gap + target.radius)
    spot += away * (gap - target.gap(spot))
    return (spot[0], spot[1], direction + math.pi + rng.uniform(-0.7, 0.7)), away


def two_targets(rng: np.random.Generator) -> tuple[Episode, Episode]:
    """Two episodes that differ only in which item is named."""
    while True:
        first = walk_to(rng, str(rng.choice(KINDS)), with_obstacle=False)
        for item in first.room.items:
            if item is not first.target and can_walk_to(first.room, first.start, item):
                return first, replace(first, kind=item.kind, instruction=str(rng.choice(PHRASES[item.kind])))


def can_walk_to(room: Room, start: tuple[float, float, float], target: Item, detour: float = 0.0) -> bool:
    spot = np.array(start[:2])
    gap = target.gap(spot)
    if not START_GAP[0] <= gap <= START_GAP[1] or room.clearance(spot[None]) < _STANDING_ROOM:
        return False
    toward = (target.x, target.y) - spot
    toward /= np.linalg.norm(toward)
    goal, left = spot + toward * (gap - 0.5), np.array([-toward[1], toward[0]])
    paths = [np.linspace(spot + side * detour * left, goal, 16) for side in np.linspace(-1, 1, 5)]
    clear = room.clearance(np.vstack(paths), ignoring=target) >= _PATH_CLEARANCE
    return clear and bool(in_view(HEAD_CAMERA.project(standing_at(start), np.array([target.middle])), VIEW_MARGIN)[0])


def free_start(rng: np.random.Generator, room: Room) -> tuple[float, float, float]:
    for _ in range(_STARTS_PER_SCAN):
        spot = rng.uniform(-1, 1, 2) * room.half_size
        if room.clearance(spot[None]) >= _STANDING_ROOM:
            return spot[0], spot[1], rng.uniform(-math.pi, math.pi)
    raise GoferError(f"the scene has no walkable floor that is {_STANDING_ROOM} m clear of everything")


def standing_at(start: tuple[float, float, float]) -> Array:
    """The qpos of a robot that stands at x, y and yaw."""
    qpos = _standing().copy()
    move(qpos, (0.0, 0.0, 0.0), (start[0], start[1], 0.0), start[2])
    return qpos


@functools.cache
def _standing() -> Array:
    return gaits.current_frame(gaits.standing_gait())[:QPOS]
