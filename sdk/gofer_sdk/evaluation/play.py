"""A trial under way in lock-step. Scoring plays one at a time, and reinforcement learning several side by side."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest, PolicyManifest
from gofer_runtime.control.reference import TICK
from gofer_runtime.instructions import split_steps
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.planner import Phase
from gofer_sdk.evaluation.lockstep import Lockstep, latencies
from gofer_sdk.evaluation.policy_run import Control, PolicyRun
from gofer_sdk.evaluation.trial import Trial, find_failure

_PUSH_TIME = (1.0, 3.5)  # s


class Play:
    def __init__(self, trial: Trial, run: PolicyRun, policy_rng: np.random.Generator, push: tuple[int, float]) -> None:
        self.trial, self.lockstep, self.policy_rng, self._run, self._push = trial, run.lockstep, policy_rng, run, push
        self.is_done = False  # the policy has ended the instruction, and the robot has been watched at its stand
        self._began: dict[int, float] = {}  # each step

    def tick(self) -> bool:
        """False once it is over."""
        trial, now, twin, planner = self.trial, self.lockstep.now, self.lockstep.twin, self._run.planner
        self._began.setdefault(int(planner.plan["step"]), now)
        if twin.truth["fell"] or self._has_exceeded_time_limit():
            return False
        if planner.is_finished(now - trial.watch_time):
            self.is_done = bool(planner.plan["phase"] == Phase.DONE)
            return False
        if self.lockstep.ticks == self._push[0]:
            twin.push((trial.push * math.cos(self._push[1]), trial.push * math.sin(self._push[1])))
        self._run.tick()
        return True

    @property
    def outcome(self) -> Outcome:
        """As the robot reports it. A run that is cut short is `failed` at a fall, or `timed_out` at the time limit."""
        outcome = Outcome(self._run.outcome)
        if outcome is Outcome.RUNNING and self.lockstep.twin.truth["fell"]:
            return Outcome.FAILED
        return Outcome.TIMED_OUT if self._has_exceeded_time_limit() else outcome

    @property
    def is_out_of_time(self) -> bool:
        return self.outcome is Outcome.TIMED_OUT

    def failure(self) -> str | None:
        """Returns why the trial failed, or None if it succeeded."""
        return find_failure(self.trial, self.lockstep.truths, self.is_done, self.outcome)

    def _has_exceeded_time_limit(self) -> bool:
        """The limit is on the policy's work. After that, the robot's last steps to a stand take a bounded time."""
        deadline = max(self._began.values(), default=0.0) + self.trial.time_limit
        return bool(self._run.planner.plan["phase"] == Phase.RUNNING and self.lockstep.now >= deadline)


@contextlib.contextmanager
def playing(
    trial: Trial,
    rng: np.random.Generator,
    controller: Bundle[ControllerManifest],
    manifest: PolicyManifest,
    infer: Callable[[dict[str, Any]], dict[str, Any]],
    replan_hz: float | None = None,
    control: Control = Control.NONE,
    inference_seconds: float = 0.0,
) -> Iterator[Play]:
    """A reply from `infer` is late by a transport latency plus `inference_seconds`, and is read in a later tick."""
    lockstep, policy_rng = Lockstep(twin := trial.twin(rng.spawn(1)[0]), controller), rng.spawn(1)[0]
    push = round(rng.uniform(*_PUSH_TIME) / TICK), rng.uniform(0, math.tau)
    steps = split_steps(manifest, trial.instruction)
    with trial.cameras(rng) as capture:
        delays = latencies(rng, inference_seconds)
        run = PolicyRun(lockstep, steps, infer, lambda: capture(twin.truth), manifest, delays, replan_hz, control)
        run.start_from(trial.posture)
        yield Play(trial, run, policy_rng, push)


class Turns:
    """A play that stops at each request, for a caller who answers it: Flow-GRPO, or a Gymnasium agent."""

    def __init__(
        self,
        trial: Trial,
        rng: np.random.Generator,
        controller: Bundle[ControllerManifest],
        manifest: PolicyManifest,
        stack: contextlib.ExitStack,
        control: Control = Control.NONE,
    ) -> None:
        self.request: dict[str, Any] = {}
        self._replies: list[dict[str, Any]] = []
        self.play = stack.enter_context(playing(trial, rng, controller, manifest, self._ask, control=control))

    def advance(self) -> bool:
        """Play on to the next request. False if the result is known first."""
        while not self._replies:
            if not self.play.tick():
                return False
        return not self.play.trial.is_decided(self.play.lockstep.truths)

    def answer(self, actions: Array, done: float, **base_fields: Any) -> None:
        """Reply to `request`. `base_fields` are the other keys of a base policy's reply, such as `outcome`."""
        self._replies.pop().update(actions=actions, done=done, **base_fields)

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        self.request, self._replies = request, [{}]
        return self._replies[0]
