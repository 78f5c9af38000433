"""What scoring, the demo and the simulated robot need to know of an episode, whichever paper it is from."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_bridge.twin.twin import Twin
from gofer_runtime.planning.outcome import Outcome
from gofer_sdk.tasks.scoring import FELL, HIT

type Capture = Callable[[Record], Sequence[Array]]
"""From the twin's truth to a picture from each camera."""


class Trial(Protocol):
    @property
    def instruction(self) -> str: ...

    @property
    def posture(self) -> Array | None:
        """The first frame, if it is not the usual stand."""

    @property
    def views(self) -> Mapping[str, tuple[int, int]]:
        """The size of each camera's pictures."""

    @property
    def contents(self) -> list[str]:
        """What an instruction could name."""

    @property
    def time_limit(self) -> float:
        """Seconds for each step."""

    @property
    def watch_time(self) -> float:
        """Seconds that the robot is watched after it has finished."""

    @property
    def push(self) -> float:
        """m/s that a lock-step run is shoved by, once."""

    def twin(self, rng: np.random.Generator) -> Twin: ...

    def cameras(self, rng: np.random.Generator) -> AbstractContextManager[Capture]: ...

    def failure(self, truths: Array, done: bool) -> str | None:
        """`truths` runs from start to end, at 10 Hz or more."""

    def is_decided(self, truths: Array) -> bool:
        """Whether the result is known before the policy has finished."""

    def film(self, truths: Array, pictures: Sequence[Record] = ()) -> bytes:
        """An MP4. With the head camera's own `pictures` it is polished; without, it is quick and small."""


type Draw = Callable[[np.random.Generator], Trial]
"""A task of the user's own."""


def find_failure(trial: Trial, truths: Array, done: bool, outcome: Outcome) -> str | None:
    """Returns why `trial` failed, or None. A trial that has an `expected_outcome` must also end with that `outcome`."""
    cause = trial.failure(truths, done)
    expected_outcome = getattr(trial, "expected_outcome", None)
    if expected_outcome in (None, outcome) or outcome is Outcome.TIMED_OUT or cause in (FELL, HIT):
        return cause
    return f"ended {outcome}"
