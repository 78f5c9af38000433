"""The estimator's drift and velocity error against the twin's truth, beside leg odometry on the lower foot.

Drift is the error in position at the end of a run, and is given as a share of the path where the robot travels.
"""

import argparse
import functools
import operator
import time

import numpy as np

from gofer_bench.conditions import Condition
from gofer_bench.rows import Row
from gofer_bridge.compiled import Array, new_record
from gofer_bridge.messages import LINK_PERIOD
from gofer_bridge.robot.kinematics import sole_pose
from gofer_bridge.spatial import quaternion_at, yaw_of
from gofer_bridge.twin.twin import Twin
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.cli import number
from gofer_runtime.commands.options import add_controller, open_controller
from gofer_runtime.control import estimator
from gofer_runtime.control.outside_pose import FIX, FUSION, fuse, note_estimate
from gofer_runtime.control.reference import QPOS, TICK
from gofer_sdk.commands.options import add_seed, add_stream, add_workers
from gofer_sdk.evaluation.carrying import CarryTrial
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.motion.generated import squatting_clip, steady_clip
from gofer_sdk.parallel import run_jobs
from gofer_sdk.seeds import generator

_ACTIVITIES = ("walking", "turning", "squatting", "carrying", "pushed", "walking with an outside pose")
_IN_PLACE = ("turning", "squatting")
_FIX_TICKS, _FIX_DELAY_TICKS, _FIX_NOISE = 5, 8, 0.01  # 10 Hz, 160 ms late, 1 cm and 0.01 rad
_BASELINE = "leg odometry"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=number(int, 1, 10**4), default=12, help="of each activity")
    for add in (add_controller, add_seed, add_stream, add_workers):
        add(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    controller, rows = open_controller(arguments.controller, arguments.weights), []
    fall_count = 0
    for activity in _ACTIVITIES:
        rngs = [generator(arguments.stream, arguments.seed, index) for index in range(arguments.runs)]
        jobs = [functools.partial(_errors, activity, controller, rng) for rng in rngs]
        results = list(run_jobs(operator.call, jobs, arguments.workers, activity))
        drift, velocity, (path, _) = np.mean([errors for errors, _ in results], axis=0)
        fall_count += sum(1 for _, fell in results if fell)
        unit, scale = ("cm", 100) if activity in _IN_PLACE else ("% path", 100 / path)
        rows.append(Row(f"{activity}: drift", unit, scale * drift[0], scale * drift[1], _BASELINE))
        rows.append(Row(f"{activity}: velocity error, RMS", "m/s", velocity[0], velocity[1], _BASELINE))
    rows.append(Row(f"falls in {arguments.runs * len(_ACTIVITIES)} runs", "falls", fall_count))
    return [*rows, Row("one step, p50", "us", _step_microseconds())]


class _WithOdometry(Lockstep):
    """Also dead-reckons the pelvis from whichever sole is lower."""

    def __init__(self, twin: Twin, controller: Bundle[ControllerManifest]) -> None:
        super().__init__(twin, controller)
        self.odometry, self._soles = [np.array(twin.truth["qpos"][:3])], self._sole_offsets()

    def on_state(self) -> None:
        super().on_state()
        before, self._soles = self._soles, self._sole_offsets()
        self.odometry.append(self.odometry[-1] + (before - self._soles)[self._soles[:, 2].argmin()])

    def _sole_offsets(self) -> Array:
        rotation = quaternion_at(self.estimate["orientation"], 0)
        return np.array([sole_pose((0.0, 0.0, 0.0), rotation, self.twin.state["joints"], side)[0] for side in range(2)])


class _WithFixes(_WithOdometry):
    """A stand-in for motion capture: the true pose, late and noisy."""

    def __init__(self, twin: Twin, controller: Bundle[ControllerManifest]) -> None:
        super().__init__(twin, controller)
        self._fusion, self._fix, self._rng = new_record(FUSION), new_record(FIX), np.random.default_rng(0)

    def tick(self, frames: Array, row: int) -> None:
        super().tick(frames, row)
        note_estimate(self._fusion, self.estimate)
        if self.ticks > _FIX_DELAY_TICKS and self.ticks % _FIX_TICKS == 0:
            truth = self.truths[-_FIX_DELAY_TICKS]
            pose = *truth["qpos"][:2], yaw_of(quaternion_at(truth["qpos"], 3))
            self._fix["time"], self._fix["pose"] = truth["time"], self._rng.normal(pose, _FIX_NOISE)
            fuse(self._fusion, self.filter, self._fix)


def _errors(activity: str, controller: Bundle[ControllerManifest], rng: np.random.Generator) -> tuple[Array, bool]:
    """Ours and the baseline's drift, their velocity errors and the length of the path; and whether the robot fell."""
    lockstep: Lockstep
    if activity == "carrying":
        lockstep = CarryTrial.draw(rng, wide=False).run(controller, rng, kind=_WithOdometry)
    else:
        walk = steady_clip((0.0, 0.0, 0.8) if activity == "turning" else (rng.uniform(0.3, 0.7), 0.0, 0.0))
        frames = squatting_clip() if activity == "squatting" else walk
        kind = _WithFixes if "outside" in activity else _WithOdometry
        lockstep = Condition(push=0.4 if activity == "pushed" else 0.0).run(controller, frames, rng, kind)
    assert isinstance(lockstep, _WithOdometry)
    truths, estimates = lockstep.truths, lockstep.estimates
    odometry = np.array(lockstep.odometry)[:: round(TICK / LINK_PERIOD)][: len(truths)]
    positions = estimates["position"][-1], odometry[-1]
    velocities = estimates["velocity"], np.diff(odometry, axis=0, prepend=odometry[:1]) / TICK
    path = np.linalg.norm(
        np.diff(truths["qpos"][:: round(1 / TICK), :2], axis=0), axis=1
    ).sum()  # by the second, without sway
    errors = np.array(
        [
            [np.linalg.norm(position[:2] - truths["qpos"][-1, :2]) for position in positions],
            [np.sqrt(np.square(velocity - truths["qvel"][:, :3]).sum(axis=1).mean()) for velocity in velocities],
            [path, path],
        ]
    )
    return errors, bool(truths["fell"][-1])


def _step_microseconds() -> float:
    """With both feet down, which is the most work."""
    state, filter_, times = (
        Twin(steady_clip((0, 0, 0))[0, :QPOS], np.random.default_rng(0)).state,
        new_record(estimator.FILTER),
        [],
    )
    for _ in range(5000):
        state["time"] += LINK_PERIOD
        started = time.perf_counter()
        estimator.update(filter_, state)
        times.append(time.perf_counter() - started)
    return 1e6 * float(np.median(times))
