"""Runs every kernel once before the daemon forks, so that none is compiled or loaded inside a control loop."""

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.compiled import Record, new_record
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.outside_pose import FIX
from gofer_runtime.control.reference import JOINTS, QPOS
from gofer_runtime.control.tracker import Tracker
from gofer_runtime.daemon.board import Board
from gofer_runtime.daemon.link_loop import LinkLoop
from gofer_runtime.daemon.status import status_of
from gofer_runtime.daemon.tracker_loop import Ticker
from gofer_runtime.planning import commands
from gofer_runtime.planning.camera_pose import get_measured_qpos
from gofer_runtime.planning.frames import FrameIntake
from gofer_runtime.planning.merger import Merger
from gofer_runtime.planning.planner import Planner


def stance_of(tracker: Tracker) -> Record:
    """The `COMMAND` that holds the standing pose with the tracker's gains."""
    stance = new_record(tracker.command.dtype)
    stance["stiffness"], stance["damping"] = tracker.command["stiffness"], tracker.command["damping"]
    stance["targets"] = gaits.current_frame(gaits.standing_gait())[JOINTS:QPOS]
    return stance


def warm_up(tracker: Tracker) -> None:
    board = Board((8, 8))
    board.fix.write(new_record(FIX))
    LinkLoop(board, _Nobody(), stance_of(tracker)).step()
    Ticker(board, tracker).tick(0, 0.0)
    status_of(board)

    sensed = board.sensed.latest()
    estimate = sensed["filter"]["estimate"]
    intake = FrameIntake(8, 8)
    intake.take(0.0, np.zeros((16, 16, 3), np.uint8))
    for camera in (None, HEAD_CAMERA):
        planner = Planner(Merger(), camera=camera)
        planner.begin(estimate)
        planner.request("", estimate, intake.frame, exposure_qpos=get_measured_qpos(estimate, sensed["state"]))
        planner.monitor(1.0, estimate, sensed["state"])
        for _ in range(2):
            planner.follower.follow(commands.STANDING[None], estimate, 1.0)
        planner.hold(1.0)


class _Nobody:
    def receive(self, state: Record, timeout: float) -> bool:
        state["time"], state["orientation"][0] = 1.0, 1.0
        return True

    def send(self, command: Record) -> None:
        pass

    def attend(self, state: Record) -> None:
        pass
