"""The tasks with a box: how an episode is drawn. A plan is made only to find a start that allows the task."""

import math
from dataclasses import replace

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import from_euler, vector_at
from gofer_sdk.motion.planner import first_frame
from gofer_sdk.scenes.room import Room, box_as_item, random_finish
from gofer_sdk.tasks.modes import CHAIN, Mode, check_possible, generated_room
from gofer_sdk.tasks.navigation import START_GAP, Episode, Task, can_walk_to, start_facing
from gofer_sdk.tasks.plans import random_box, room_and_plan

_TURNING_ROOM, _CARRYING_ROOM = 1.1, 0.8  # m around the box, and to each side of the way from it to the table
_TRIES = 200


def handling_episode(task: Task, rng: np.random.Generator, scan: Room | None = None) -> Episode:
    """A put starts with the box between the palms, as a pick leaves it, and only friction to hold it there."""
    mode = Mode.PUT_SURFACE if task is Task.CHAIN else Mode(task)
    if scan:
        check_possible(mode, scan)
    if task is not Task.CHAIN:
        room, plan = room_and_plan(mode, rng, scan, only_usual=True)
        assert plan.load is not None
        start, box = vector_at(plan.path[0], 0), (plan.load.box, random_finish(rng))
        return Episode(task, room, start, plan.instruction, None, plan.subject, box, first_frame(plan))
    for _ in range(_TRIES):
        if episode := _chain(scan or generated_room(mode, rng, only_usual=True), rng):
            return episode
    raise GoferError(f"the scene has no room for {task}, which needs a support named table")


def _chain(room: Room, rng: np.random.Generator) -> Episode | None:
    """The box is on the floor and in view. The table may be in any direction from it."""
    table, box = next((item for item in Mode.PUT_SURFACE.subjects(room) if item.kind == "table"), None), random_box(rng)
    if table is None:
        return None
    for _ in range(_TRIES):
        spot, yaw = rng.uniform(-1, 1, 2) * room.half_size, rng.uniform(0, math.tau)
        way = np.linspace(spot, (table.x, table.y), 30)
        if not START_GAP[0] <= table.gap(spot) <= START_GAP[1] or room.clearance(spot[None]) < _TURNING_ROOM:
            continue
        position = spot[0], spot[1], box.half_size[2]
        target = box_as_item(box, position, yaw)
        start, _ = start_facing(target, rng.uniform(START_GAP[0], 3.0), rng)
        if room.clearance(way[table.gap(way) > 0.5], ignoring=table) >= _CARRYING_ROOM and can_walk_to(
            room, start, target
        ):
            placed = replace(box, position=position, rotation=from_euler(0.0, 0.0, yaw))
            return Episode(Task.CHAIN, room, start, CHAIN, None, table, (placed, random_finish(rng)))
    return None
