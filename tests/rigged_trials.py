"""Hand-made rooms, and trials in which a test disturbs the physics."""

import contextlib
import dataclasses
from collections.abc import Callable

import cv2
import numpy as np

from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.evaluation.room_trial import RoomTrial
from gofer_sdk.scenes.furniture import Design, block
from gofer_sdk.scenes.room import PLAIN, Item, empty_room
from gofer_sdk.seeds import Stream


def make_block(name, x, y, half_depth=0.25, half_width=0.25, height=0.8):
    design = Design([block(half_depth, half_width, 0, height)], [], half_depth, half_width, height)
    return Item(name, design, x, y, 0.0, (PLAIN, PLAIN))


def make_room(*items):
    """A room of 8 x 8 m, whose walls bound the walkable floor and are not solid."""
    room = empty_room(np.random.default_rng(0))
    return dataclasses.replace(room, half_size=(4.0, 4.0), walls=[], decorations=[], items=list(items))


def disturb_twin(twin, disturbance):
    """Makes `twin` call `disturbance(twin)` before each physics step."""
    step = twin.step

    def disturbed_step():
        disturbance(twin)
        step()

    twin.step = disturbed_step
    return twin


def push_between(start_time, end_time, speed):
    """A disturbance that holds the pelvis's sideways velocity at `speed` m/s between two times of the simulation."""

    def push(twin):
        if start_time <= twin.data.time < end_time:
            twin.data.qvel[1] = speed

    return push


@dataclasses.dataclass(frozen=True)
class RiggedTrial(RoomTrial):
    """Shows noise, since a scripted policy reads no image, and has only its own `disturbance`."""

    disturbance: Callable | None = None

    @classmethod
    def wrap(cls, trial):
        return cls(**vars(trial) | {"push": 0.0})

    def twin(self, rng):
        twin = super().twin(rng)
        return disturb_twin(twin, self.disturbance) if self.disturbance else twin

    def cameras(self, rng):
        return contextlib.nullcontext(
            lambda _: [cv2.resize(rng.integers(256, size=(9, 16, 3), dtype=np.uint8), self.image_size)]
        )


def run_trial(trial, bundle, controller, policy):
    """The `EpisodeResult` of `trial` under `policy`, through the loop of `gofer eval`."""
    evaluation = Evaluation(
        policy=bundle, controller=controller, task=lambda _: trial, seed=0, stream=Stream.VALIDATION
    )
    return evaluation.run_episode(0, policy)
