"""An episode for any task, or for an instruction."""

from dataclasses import replace

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_runtime.instructions import Instructions
from gofer_sdk.scenes.room import Room
from gofer_sdk.tasks.modes import CHAIN, TEMPLATES, Mode, instructions
from gofer_sdk.tasks.navigation import OBSTACLE_SHARE, Episode, Task, draw_episode, kind_named_in, walk_to


def episode_of(task: Task, rng: np.random.Generator, scan: Room | None = None) -> Episode:
    if task in (Task.WALK_TO, Task.TURN_AROUND):
        return draw_episode(task, rng, scan)
    from gofer_sdk.tasks.handling import handling_episode  # a walk need not wait for the planner's libraries to load

    return handling_episode(task, rng, scan)


def episode_for(instruction: str | None, rng: np.random.Generator, scan: Room | None = None) -> Episode:
    """An episode in which this can be carried out, from a stand with empty hands; with none, any walk-to."""
    if instruction is None:
        return episode_of(Task.WALK_TO, rng, scan)
    steps = Instructions(instructions(list(Mode), None)).steps(instruction)
    match steps:
        case [step] if kind := kind_named_in(step):
            return replace(walk_to(rng, kind, rng.random() < OBSTACLE_SHARE, scan), instruction=step)
        case [step] if step in TEMPLATES[Mode.TURN_AROUND]:
            task = Task.TURN_AROUND
        case [step] if _is(Mode.PICK_FLOOR, step) or _is(Mode.PICK_SURFACE, step):
            task = Task.PICK_FLOOR if _is(Mode.PICK_FLOOR, step) else Task.PICK_SURFACE
        case [walk, pick, carry, put] if (
            kind_named_in(walk) == "box"
            and _is(Mode.PICK_FLOOR, pick)
            and (_is(Mode.CARRY_TO, carry) or kind_named_in(carry))
            and carry.endswith("table")
            and _is(Mode.PUT_SURFACE, put)
        ):
            task = Task.CHAIN
        case _:
            raise GoferError(
                f"no room can be set up for {instruction!r}: start with a walk, a turn or a pick, or with {CHAIN!r}"
            )
    return replace(episode_of(task, rng, scan), instruction=", ".join(steps))


def _is(mode: Mode, step: str) -> bool:
    return step in instructions([mode], None)
