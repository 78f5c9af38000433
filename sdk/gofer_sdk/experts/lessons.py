"""For each mode that has an expert: a room, an instruction, and the expert at its start."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.scene import Box
from gofer_sdk.data.world import World
from gofer_sdk.experts.box_handler import Carrier, Picker, Putter
from gofer_sdk.experts.expert import Expert
from gofer_sdk.experts.navigator import Navigator
from gofer_sdk.motion.plan import Plan
from gofer_sdk.scenes.furniture import KINDS, OBSTACLE, low_obstacle
from gofer_sdk.scenes.room import Room, furnished_room, make_item
from gofer_sdk.tasks.modes import TEMPLATES, Mode
from gofer_sdk.tasks.navigation import PHRASES, VLK_TASKS, Episode, Task, draw_episode, free_start, walk_to

TAUGHT = (*map(Mode, VLK_TASKS), Mode.CARRY_TO)
_BODY_RADIUS, _HANDLING_RADIUS = 0.22, 0.05  # m. An episode ends before it comes this near to anything.
_CUT_SHORT = 0.5  # of picks and puts end as the grip changes, since the way there is the harder part to learn
_RESTLESS = 0.47  # of those that walk up to a place
_RESTLESSNESS, _RESTLESS_ROWS = (0.35, 0.9, 0.9), 18
_FROM_A_SURFACE, _FACING_AWAY = 0.2, 0.5  # of carries
_MAX_ATTEMPTS = 200


@dataclass(frozen=True)
class Lesson:
    room: Room
    instruction: str
    expert: Expert
    box: Box | None = None
    has_shown_enough: Callable[[], bool] = bool

    def is_over(self, last_frames: Array) -> bool:
        nearest = _HANDLING_RADIUS if self.box else _BODY_RADIUS
        return self.has_shown_enough() or self.room.clearance(last_frames[:, :2]) < nearest


def draw_lesson(mode: Mode, rng: np.random.Generator, world: World | None = None, turn: int = 0) -> Lesson:
    """Samples a lesson in `world`, by default plain rooms. `turn` counts those of `mode`, and chooses the subject."""
    world = world or World()
    for attempt in range(_MAX_ATTEMPTS):
        lesson = _sample_lesson(mode, rng, world, world.get_subject(mode, turn, attempt))
        if lesson is not None:
            return lesson
    raise GoferError(
        f"{mode} found no start in {_MAX_ATTEMPTS} attempts: check the scene and the camera, or leave it out"
    )


def _sample_lesson(mode: Mode, rng: np.random.Generator, world: World, name: str | None) -> Lesson | None:
    if not mode.has_box:
        episode = _sample_walk(rng, world, name) if mode is Mode.WALK_TO else _sample_turn(rng, world)
        if episode is None:
            return None
        return Lesson(episode.room, episode.instruction, Navigator(episode, world.camera))
    if mode is Mode.CARRY_TO:
        return _sample_carry(rng, world, name)
    room, plan = _sample_room_and_plan(mode, rng, world, name)
    if plan is None:
        return None
    assert plan.load is not None
    expert = (Picker if mode.startswith("pick") else Putter)(plan, 0, rng)
    if mode is Mode.PUT_FLOOR:
        return Lesson(room, plan.instruction, expert, plan.load.box)
    if rng.random() < _RESTLESS:
        expert.restlessness, rows = rng.choice(_RESTLESSNESS), itertools.count()
        return Lesson(room, plan.instruction, expert, plan.load.box, lambda: next(rows) == _RESTLESS_ROWS)
    is_cut, held = rng.random() < _CUT_SHORT, expert.is_holding
    return Lesson(room, plan.instruction, expert, plan.load.box, lambda: is_cut and expert.is_holding != held)


def _sample_room_and_plan(
    mode: Mode, rng: np.random.Generator, world: World, name: str | None
) -> tuple[Room, Plan | None]:
    """A plain room is cheap, so several are tried."""
    for _ in range(_MAX_ATTEMPTS if world.is_plain else 1):
        room = world.sample_room(mode, rng, only_usual=True)
        if plan := world.sample_plan(mode, room, rng, name):
            break
    return room, plan


def _sample_turn(rng: np.random.Generator, world: World) -> Episode:
    return draw_episode(Task.TURN_AROUND, rng, None if world.is_plain else world.sample_room(Mode.TURN_AROUND, rng))


def _sample_walk(rng: np.random.Generator, world: World, name: str | None) -> Episode | None:
    if not world.is_plain:
        return world.sample_straight_walk(world.sample_room(Mode.WALK_TO, rng), rng, name)
    episode = _sample_plain_walk(rng)
    if episode.target and not world.is_view_equivalent(episode.room, episode.start, episode.target):
        return None
    return episode


def _sample_plain_walk(rng: np.random.Generator) -> Episode:
    share, kind = rng.random(), str(rng.choice(KINDS))
    if share < 0.78:
        episode = walk_to(rng, kind, with_obstacle=share < 0.38)
        if obstacle := episode.room.find(OBSTACLE):  # off the line too
            episode.room.items[-1] = replace(
                obstacle, x=obstacle.x + rng.normal(0, 0.15), y=obstacle.y + rng.normal(0, 0.15)
            )
        return episode
    room = furnished_room(rng)  # from anywhere, with the target behind, far off or absent
    x, y, _ = free_start(rng, room)
    room.items.append(make_item(rng, OBSTACLE, low_obstacle(rng), x, y))
    return Episode(Task.WALK_TO, room, free_start(rng, room), str(rng.choice(PHRASES[kind])), kind)


def _sample_carry(rng: np.random.Generator, world: World, name: str | None) -> Lesson | None:
    """From anywhere, or from where a pick ends. In plain rooms, half of the targets are supports."""
    after_pick = rng.random() < _FROM_A_SURFACE and world.is_plain
    room, plan = _sample_room_and_plan(Mode.PICK_SURFACE if after_pick else Mode.CARRY_TO, rng, world, name)
    if plan is None:
        return None
    assert plan.load is not None
    assert plan.subject is not None
    box, target, supports = plan.load.box, plan.subject, Mode.PUT_SURFACE.subjects(room)
    if after_pick:
        others = [item for item in room.named_items if item is not target]
        target = others[rng.integers(len(others))]
    elif rng.random() < _FACING_AWAY:
        plan = replace(plan, path=np.add(plan.path, (0, 0, rng.uniform(0, math.tau))))
        target = supports[0] if supports and world.is_plain else target
    instruction = str(rng.choice(TEMPLATES[Mode.CARRY_TO])).format(target.kind)
    return Lesson(room, instruction, Carrier(plan, -1 if after_pick else 0, rng, room, target, world.camera), box)
