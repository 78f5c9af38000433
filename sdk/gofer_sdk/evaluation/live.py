"""One episode in real time, with server, daemon and twin each in their own processes."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from gofer_bridge.cameras.settings import HEAD
from gofer_bridge.compiled import Array, Record
from gofer_bridge.errors import GoferError
from gofer_bridge.twin.twin import TRUTH
from gofer_runtime.control.reference import SOLES, TICK
from gofer_runtime.daemon.daemon import Daemon
from gofer_runtime.daemon.settings import Settings
from gofer_runtime.perception_overlay import draw_perception
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.planner import Phase
from gofer_runtime.planning.reply import BaseReplyFields
from gofer_sdk.evaluation.footwork import frames_of
from gofer_sdk.evaluation.trial import Trial, find_failure
from gofer_sdk.parallel import end_with_parent
from gofer_sdk.simulated_robot import SimulatedRobot

_NOT_ROBOT_SIDE = ("twin", "twin-camera", "server")
_FIRST_STEP = 0.02  # m that a foot has lifted
_SETTLING = 0.3  # s of standing before the instruction
_STAND_TIMEOUT = 5.0  # s for the robot to come to a stand after the policy's last chunk
_MAX_OVERLAY_OFFSET = 0.5  # s between a video frame and the frame whose detection is drawn on it
_FALL_TIMEOUT = 3.0  # s for a damped robot to reach the floor


@dataclass(frozen=True)
class LiveRun:
    report: dict[str, Any]
    truths: Array
    pictures: list[Record]


@contextlib.contextmanager
def server_process(arguments: Sequence[str]) -> Iterator[tuple[Callable[[], str], int]]:
    """Runs `python ARGUMENTS`, a server that prints its URL. Yields a function that waits for that, and its pid."""
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, text=True, preexec_fn=end_with_parent
    ) as server:

        def url() -> str:
            assert server.stdout is not None
            if not (line := server.stdout.readline()):
                raise GoferError("the server did not start: see its message above")
            return line.split()[-1]

        try:
            yield url, server.pid
        finally:
            server.terminate()


def serving_bundle(
    policy: str, port: int | str = 0
) -> contextlib.AbstractContextManager[tuple[Callable[[], str], int]]:
    return server_process(["-m", "gofer_runtime", "serve", "--port", str(port), "--", policy])


def run_live(
    trial: Trial, rng: np.random.Generator, settings: Settings, dds: bool = False, keeps_pictures: bool = False
) -> LiveRun:
    """Runs and scores `trial`, over DDS if `dds`. `keeps_pictures` keeps the head camera's frames for a video."""
    truths: list[Record] = []
    pictures: list[Record] = []
    perceptions: dict[float, bytes] = {}
    robot = SimulatedRobot(trial, rng, dds=dds)
    with Daemon(robot, settings) as daemon:

        def watch(seconds: float, until: Callable[[], bool] = bool) -> None:
            end = time.monotonic() + seconds
            while time.monotonic() < end and not until() and daemon.is_running:
                daemon.wait(TICK)
                truths.append(robot.observed.latest()["truth"])
                last_time = pictures[-1]["time"] if pictures else 0.0
                if keeps_pictures and robot.pictures.slots["time"].max() > last_time:
                    pictures.append(robot.pictures.latest())
                    replan = daemon.board.replan.latest()
                    if replan["perception"]:
                        perceptions[float(replan[HEAD]["time"])] = bytes(replan["perception"])

        def has_policy_ended() -> bool:
            return bool(daemon.board.progress.latest()["plan"]["phase"] == Phase.DONE)

        def has_left(step: int) -> bool:
            status = daemon.status()
            return status["state"] not in ("run", "hold") or status["step"] > step

        watch(_SETTLING)
        usage = Usage(daemon.supervisor.pids | {"console": os.getpid()})
        daemon.ask("say", instruction=trial.instruction)
        for step in itertools.count():
            watch(trial.time_limit, functools.partial(has_left, step))
            if daemon.status()["step"] <= step:
                break
        if has_policy_ended():
            watch(_STAND_TIMEOUT, lambda: daemon.status()["done"])
        status = daemon.status()
        done = status["state"] == "stand" and has_policy_ended()
        watch(trial.watch_time)
        if daemon.status()["state"] == "damp":
            watch(_FALL_TIMEOUT, lambda: truths[-1]["fell"])
            status = daemon.status()  # the planner records a fault a moment after the link has damped the robot
        measured = daemon.timings() | usage.report()
    record = np.array(truths, TRUTH)
    outcome = Outcome.TIMED_OUT if status["outcome"] == Outcome.RUNNING else Outcome(status["outcome"])
    cause = find_failure(trial, record, done, outcome)
    result = {
        "instruction": trial.instruction,
        "success": cause is None,
        "failure": cause,
        "outcome": str(outcome),
        "fell": bool(record["fell"][-1]),
        "collided": bool(record["hit"][-1]),
    }
    times = {"seconds": float(np.ptp(record["time"])), "first_step_s": _first_step(record)}
    _draw_perceptions(pictures, perceptions)
    return LiveRun(result | times | measured, record, pictures)


def _draw_perceptions(pictures: Sequence[Record], perceptions: Mapping[float, bytes]) -> None:
    """Draws on each of `pictures` what a base policy perceived in the frame whose exposure time is nearest."""
    if not perceptions:
        return
    exposure_times = np.array(list(perceptions))
    fields = [BaseReplyFields.model_validate_json(perception) for perception in perceptions.values()]
    for picture in pictures:
        time_differences = np.abs(exposure_times - picture["time"])
        if time_differences.min() < _MAX_OVERLAY_OFFSET:
            picture["pixels"] = draw_perception(picture["pixels"], fields[time_differences.argmin()])


class Usage:
    def __init__(self, pids: dict[str, int]) -> None:
        self._processes = {name: psutil.Process(pid) for name, pid in pids.items()}
        for process in self._processes.values():
            process.cpu_percent()

    def report(self) -> dict[str, Any]:
        """The share of one core that each process has used since this was made, and the robot side's memory (PSS)."""
        alive = {name: process for name, process in self._processes.items() if process.is_running()}
        shares = {name: process.cpu_percent() for name, process in alive.items()}
        memory = sum(process.memory_full_info().pss for name, process in alive.items() if name not in _NOT_ROBOT_SIDE)
        return {"cpu_percent": shares, "robot_side_memory_mb": memory / 1e6}


def _first_step(truths: Array) -> float | None:
    """Seconds from this process's start."""
    frames = frames_of(truths["qpos"])
    lifted = np.flatnonzero(np.abs(frames[:, SOLES + 2] - frames[:, SOLES + 9]) > _FIRST_STEP)
    age = time.clock_gettime(time.CLOCK_REALTIME) - psutil.Process().create_time()
    return float(truths["time"][lifted[0]] - (time.monotonic() - age)) if len(lifted) else None
