"""The runtime's control core around the twin, in lock-step: as fast as the CPU allows, and repeatable."""

from collections.abc import Iterator

import numpy as np

from gofer_bridge.compiled import Array, Record, bind, kernel, new_record
from gofer_bridge.messages import COMMAND, LINK_PERIOD
from gofer_bridge.twin.twin import TRUTH, Twin
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.estimator import ESTIMATE, FILTER, update
from gofer_runtime.control.guards import limit
from gofer_runtime.control.reference import CONTACTS, FRAME, TICK, held
from gofer_runtime.control.tracker import Tracker

LATENCY = (0.02, 0.08)  # s, drawn for each reply of a policy
_FIRST_ROOM = 512  # ticks
_STEPS_PER_TICK = round(TICK / LINK_PERIOD)


def latencies(rng: np.random.Generator, inference_seconds: float = 0.0) -> Iterator[float]:
    """Yields the delay of each reply in s: a transport latency drawn from `LATENCY`, plus `inference_seconds`."""
    while True:
        yield rng.uniform(*LATENCY) + inference_seconds


class Lockstep:
    """The twin, the estimator and a tracker.

    Each record gains a row every tick, with the state at the start of the tick. The `fell` and `hit` flags of a row
    also cover the tick itself, so the last row shows the fall that ended a run.
    """

    def __init__(self, twin: Twin, controller: Bundle[ControllerManifest]) -> None:
        self.twin, self.tracker, self.ticks = twin, Tracker(controller), 0
        self._command = new_record(COMMAND)
        self.filter = new_record(FILTER)
        self.estimate = self.filter["estimate"]
        self._limit = bind(_limit, self._command.base, twin.state.base)
        self._estimate = bind(_estimate, self.filter.base, twin.state.base)
        self._estimate()
        self._records = [np.zeros(_FIRST_ROOM, kind) for kind in (TRUTH, ESTIMATE, ("f8", FRAME))]

    @property
    def now(self) -> float:
        return self.ticks * TICK

    def tick(self, frames: Array, row: int) -> None:
        twin = self.twin
        if self.ticks == len(self._records[0]):
            self._records = [np.concatenate([each, each]) for each in self._records]
        for each, value in zip(self._records, (twin.truth, self.estimate, frames[held(frames, row)]), strict=True):
            each[self.ticks] = value
        if not self.ticks:  # a run that begins with a box in hand begins with its squeeze too
            self.tracker.memory["pressing"] = frames[held(frames, row), CONTACTS : CONTACTS + 2] > 0.5
        wanted, command = self.tracker.tick(twin.state, self.pose_for_tracker(), frames, row), self._command
        for _ in range(_STEPS_PER_TICK):
            command.base[0] = wanted
            self._limit()
            twin.send(command)
            twin.step()
            self.on_state()
        for flag in ("fell", "hit"):
            self._records[0][flag][self.ticks] = twin.truth[flag]
        self.ticks += 1

    def follow(self, reference: Record) -> None:
        """One tick of a merger's reference."""
        self.tick(reference["frames"][: reference["length"]], self.ticks - int(reference["first_tick"]))

    def on_state(self) -> None:
        self._estimate()

    def pose_for_tracker(self) -> Record:
        return self.estimate

    @property
    def truths(self) -> Array:
        return self._records[0][: self.ticks]

    @property
    def estimates(self) -> Array:
        return self._records[1][: self.ticks]

    @property
    def references(self) -> Array:
        return self._records[2][: self.ticks]


class GivenTrueRoot(Lockstep):
    """Tells the tracker the true pose, to show how much of its error is the estimator's. It scores no task."""

    def pose_for_tracker(self) -> Record:
        pose, truth = self.estimate.copy(), self.twin.truth
        pose["position"], pose["orientation"], pose["velocity"] = (
            truth["qpos"][:3],
            truth["qpos"][3:7],
            truth["qvel"][:3],
        )
        return pose


@kernel
def _limit(commands: Array, states: Array) -> None:
    limit(commands[0], states[0], 1.0)


@kernel
def _estimate(filters: Array, states: Array) -> None:
    update(filters[0], states[0])
