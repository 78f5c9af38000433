"""From a mode to a trajectory that is fit to keep."""

import collections
from dataclasses import dataclass

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_sdk.data.filters import penetration, rehearsal, twin_for
from gofer_sdk.data.world import World
from gofer_sdk.motion.cleanup import clean_up
from gofer_sdk.motion.plan import MotionSource, Plan, Trajectory
from gofer_sdk.scenes.room import Room
from gofer_sdk.tasks.modes import Mode

_TRIES = 60
_NO_START = "no start"


@dataclass(frozen=True)
class Kept:
    room: Room
    plan: Plan
    trajectory: Trajectory
    rejected: list[str]  # why each try before it was dropped


@dataclass(frozen=True)
class Synthesiser:
    scan: Room | None  # without one, each try has a new room
    source: MotionSource
    controller: Bundle[ControllerManifest]
    rehearse: bool = True

    def __call__(self, mode: Mode, rng: np.random.Generator, world: World | None = None, turn: int = 0) -> Kept:
        """`world` gives the rooms, instead of `scan`. `turn` counts the episodes of `mode` and picks the subject."""
        world = world or World(scan=self.scan)
        rejected: list[str] = []
        while len(rejected) < _TRIES:
            room = world.sample_room(mode, rng)
            if (plan := world.sample_plan(mode, room, rng, world.get_subject(mode, turn, len(rejected)))) is None:
                rejected.append(_NO_START)
                continue
            trajectory = clean_up(plan, self.source(plan, rng))
            twin = twin_for(room, plan, trajectory, rng)
            fault = penetration(twin, trajectory) or (self.rehearse and rehearsal(twin, trajectory, self.controller))
            if not fault:
                return Kept(room, plan, trajectory, [cause for cause in rejected if cause != _NO_START])
            rejected.append(fault)
        causes = ", ".join(f"{count} {cause}" for cause, count in collections.Counter(rejected).most_common())
        raise GoferError(f"{mode} failed {_TRIES} times in a row ({causes}): check the annotation, or leave it out")
