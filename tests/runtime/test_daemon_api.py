"""The daemon from Python, with the twin's knobs."""

import time

import numpy as np
import pytest

from gofer_bridge.errors import GoferError
from gofer_bridge.remote import STICKS
from gofer_runtime.commands.options import open_controller
from gofer_runtime.daemon.daemon import Daemon
from gofer_runtime.daemon.settings import Limits, Settings
from gofer_sdk.evaluation.room_trial import RoomTrial
from gofer_sdk.simulated_robot import SimulatedRobot
from gofer_sdk.tasks.navigation import walk_to
from running import wait_for

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture
def robot(rng):
    return SimulatedRobot(RoomTrial(walk_to(rng, "table", False)), rng)


@pytest.mark.parametrize("controller", ["tracker", "twist2", "groot-wbc"])
def test_the_remotes_sticks_drive_the_robot_with_each_controller(controller, robot, request):
    weights = None if controller == "tracker" else request.getfixturevalue("shared") / "models"
    with Daemon(robot, Settings(controller=open_controller(controller, weights))) as daemon:
        daemon.ask("remote")
        robot.knobs["remote"].view(STICKS)["left_y"] = 0.6
        wait_for(lambda: daemon.status()["position"][0] > 0.6)
    assert daemon.status()["position"][0] < 1.3
    assert not robot.observed.latest()["truth"]["fell"]


def test_a_fault_ends_the_instruction_refuses_the_next_and_does_not_resume_by_itself(robot, tracker, carry):
    with Daemon(robot, Settings(controller=tracker, policy=carry)) as daemon:
        daemon.ask("say", instruction="turn around")
        wait_for(lambda: daemon.status()["yaw"] > 0.3)
        robot.knobs["battery"] = 10
        wait_for(lambda: daemon.status()["state"] == "stand")
        with pytest.raises(GoferError, match="the battery is low"):
            daemon.ask("say", instruction="turn around")
        robot.knobs["battery"] = 90
        time.sleep(1)
        status = daemon.status()
    assert (status["state"], status["last_stop"]) == ("stand", ["the battery is low"])
    assert (status["done"], status["outcome"], status["reason"]) == (True, "failed", "the battery is low")
    assert status["yaw"] < 2


def test_the_leash_stops_a_policy_that_leads_too_far(robot, tracker, carry):
    with Daemon(robot, Settings(controller=tracker, policy=carry, limits=Limits(leash=0.2))) as daemon:
        daemon.ask("say", instruction="walk to the table")
        wait_for(lambda: daemon.status()["state"] == "stand")
        status = daemon.status()
    assert status["outcome"] == "failed"
    assert "0.2 m leash" in status["reason"]
    assert 0.2 < np.hypot(*status["position"][:2]) < 0.9
