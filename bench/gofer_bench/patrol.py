"""A robot that walks to and fro under the policy for as long as a benchmark needs."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_runtime.control.reference import SOLES
from gofer_runtime.daemon.daemon import Daemon
from gofer_sdk.evaluation.footwork import frames_of
from gofer_sdk.evaluation.room_trial import RoomTrial
from gofer_sdk.scenes.furniture import DESIGNERS
from gofer_sdk.scenes.room import empty_room, make_item
from gofer_sdk.simulated_robot import SimulatedRobot
from gofer_sdk.tasks.navigation import Episode, Task

_ENDS = {"chair": 2.4, "plant": -2.4}  # m along the room
_LIFTED = 0.02  # m
_PATIENCE = 40.0  # s


def patrolling_robot(rng: np.random.Generator, dds: bool) -> SimulatedRobot:
    items = [make_item(rng, kind, DESIGNERS[kind](rng), x, 0.0) for kind, x in _ENDS.items()]
    episode = Episode(Task.WALK_TO, replace(empty_room(rng), items=items), (0.0, 0.0, 0.0), "")
    return SimulatedRobot(RoomTrial(episode), rng, dds=dds)


class Patrol:
    def __init__(self, daemon: Daemon, robot: SimulatedRobot) -> None:
        self.daemon, self.robot, self._goals = daemon, robot, itertools.cycle(_ENDS)

    @property
    def fell(self) -> bool:
        return bool(self.robot.observed.latest()["truth"]["fell"]) or self.daemon.status()["state"] == "damp"

    def go(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end, seconds + _PATIENCE)

    def until(self, condition: Callable[[], object], patience: float = _PATIENCE) -> None:
        """Or until it falls."""
        deadline = time.monotonic() + patience
        while not condition() and not self.fell:
            status = self.daemon.status()
            if status["state"] == "stand" and not status["faults"]:
                self.daemon.ask("say", instruction=f"walk to the {next(self._goals)}")
            if time.monotonic() > deadline or not self.daemon.is_running:
                raise GoferError("the daemon did not recover: see the messages above")
            self.daemon.wait(0.02)

    def is_mid_stride(self) -> bool:
        frame = frames_of(np.tile(self.robot.observed.latest()["truth"]["qpos"], (2, 1)))[0]
        return self.daemon.status()["state"] == "run" and abs(frame[SOLES + 2] - frame[SOLES + 9]) > _LIFTED
