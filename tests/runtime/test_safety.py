"""The safety machine on the twin, in lock-step, through the link's and the tracker's own loops."""

import time

import numpy as np
import pytest

from gofer_bridge.messages import LINK_PERIOD
from gofer_bridge.remote import L2, B
from gofer_bridge.robot.description import TOP_SPEEDS, TORQUE_LIMITS, UPPER_LIMITS
from gofer_bridge.twin.gantry import Gantry
from gofer_bridge.twin.twin import Twin
from gofer_runtime.control.guards import Fault, explain, limit
from gofer_runtime.control.reference import JOINTS, TICK
from gofer_runtime.control.safety import Mode
from gofer_runtime.control.tracker import Tracker
from gofer_runtime.daemon.board import Board
from gofer_runtime.daemon.link_loop import LinkLoop
from gofer_runtime.daemon.tracker_loop import Ticker
from gofer_runtime.daemon.warm_up import stance_of
from gofer_runtime.logs.format import read_log
from gofer_runtime.logs.recorder import Recorder
from gofer_runtime.logs.store import LogStore
from gofer_sdk.tasks.navigation import standing_at

STAND = standing_at((0.0, 0.0, 0.0))


class Rig:
    """Stands in for the link's robot, and for the clock."""

    def __init__(self, controller, monkeypatch, qpos=STAND, on_gantry=True):
        self.twin, self.board, self.now = Twin(qpos, np.random.default_rng(0)), Board((8, 8)), 100.0
        self.gantry = Gantry(self.twin.data) if on_gantry else None
        self.tracker = Tracker(controller)
        self.link, self.ticker = LinkLoop(self.board, self, stance_of(self.tracker)), Ticker(self.board, self.tracker)
        self.link._safety["self_arming"] = not on_gantry
        self.sent, self.truths, self.silent, self.tracking, self.readings = [], [], False, True, {}
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    def receive(self, state, timeout):
        if not self.silent:
            for name in state.dtype.names:
                state[name] = self.readings.get(name, self.twin.state[name])
            state["time"] = self.now

    def send(self, command):
        self.sent.append(command.copy())
        self.twin.send(command)

    def attend(self, state):
        pass

    def run(self, seconds):
        for _ in range(round(seconds / LINK_PERIOD)):
            self.now = round(self.now + LINK_PERIOD, 6)
            if self.gantry:
                self.gantry.pull()
            if self.gantry or self.sent:
                self.twin.step()
            self.link.step()
            self.truths.append(self.twin.truth.copy())
            if self.tracking and round(self.now / LINK_PERIOD) % 10 == 0:
                self.ticker.tick(round(self.now / TICK), self.now)
        return self.mode

    def ask(self, request):
        self.board.requests[request] = self.now + 1e-4

    @property
    def mode(self):
        return Mode(self.link._safety["mode"])

    @property
    def cause(self):
        return explain(int(self.link._safety["cause"]), 5)

    def reach(self, mode):
        self.run(0.2)
        if mode == Mode.DAMP:
            self.ask("estop")
        elif mode == Mode.RAMP:
            self.ask("arm")
        self.board.requests["planning"], self.board.requests["standing_from"] = (
            mode == Mode.RUN,
            np.inf * (mode == Mode.HOLD or -1),
        )
        assert self.run(0.1) == mode
        return self


@pytest.fixture
def rig(tracker, monkeypatch):
    return lambda mode, **options: Rig(
        tracker, monkeypatch, on_gantry=mode in (Mode.PASSIVE, Mode.RAMP, Mode.DAMP), **options
    ).reach(mode)


def is_damping(command):
    return not command["stiffness"].any() and (command["damping"] > 0).all()


def test_a_robot_on_a_gantry_is_untouched_until_armed_and_balances_only_once_lowered(rig):
    robot = rig(Mode.PASSIVE)
    assert robot.run(2) == Mode.PASSIVE
    assert not robot.sent
    robot.ask("arm")
    assert robot.run(5) == Mode.RAMP
    assert robot.twin.state["joints"] == pytest.approx(STAND[JOINTS:], abs=0.15)
    robot.gantry.hoisting = False
    assert robot.run(7) == Mode.STAND
    assert not robot.twin.data.xfrc_applied.any()
    assert robot.twin.truth["qpos"][2] == pytest.approx(0.76, abs=0.02)

    robot.gantry.hoisting = True
    robot.run(3.6)
    robot.ask("release")
    assert robot.run(0.5) == Mode.DAMP
    assert robot.run(1) == Mode.PASSIVE
    assert not robot.twin.truth["fell"]


@pytest.mark.parametrize("direction", [1, -1])
def test_fault_19_a_pose_2_rad_from_the_stance_is_left_by_a_ramp_inside_the_limits(rig, direction):
    qpos = STAND.copy()
    qpos[JOINTS + np.array([15, 19, 22])] += 1.9 * direction, 1.9 * direction, -2 * direction
    robot = rig(Mode.PASSIVE, qpos=qpos)
    robot.twin.data.qpos[7:], robot.twin.data.qvel[:] = qpos[7:], 0
    robot.run(LINK_PERIOD)
    robot.ask("arm")
    start, torques = len(robot.truths), []
    for _ in range(450):
        robot.run(0.01)
        torques.append(np.abs(robot.twin.data.actuator_force) / TORQUE_LIMITS)
    assert np.max(torques) < 0.6
    assert np.abs(np.array([truth["qvel"][6:] for truth in robot.truths[start + 400 :]])).max() < 1.5
    assert robot.twin.state["joints"] == pytest.approx(STAND[JOINTS:], abs=0.15)


@pytest.mark.parametrize("direction", [1, -1])
def test_fault_19_a_trackers_first_target_2_rad_away_is_approached_slowly(rig, direction):
    robot = rig(Mode.RAMP)
    robot.run(2)
    robot.tracker.outputs["offset"][15], robot.tracker.outputs["scale"][15] = STAND[JOINTS + 15] + 2 * direction, 0
    robot.gantry.hoisting = False
    while robot.run(0.01) == Mode.RAMP:
        robot.sent.clear()
    robot.run(0.5)
    targets = np.array([command["targets"][15] for command in robot.sent])
    assert np.abs(np.diff(targets)).max() / LINK_PERIOD < 2.01
    assert direction * (targets[-1] - targets[0]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize("source", ["request", "remote", "request with no state coming"])
def test_fault_20_an_emergency_stop_damps_at_the_next_step_and_stays_until_arming(rig, mode, source):
    robot = rig(mode)
    robot.sent.clear()
    if source == "remote":
        robot.readings["remote"] = np.array([1, 0, L2, B] + [0] * 36)
    else:
        robot.ask("estop")
    robot.silent = "no state" in source
    robot.run(LINK_PERIOD)
    robot.readings, robot.silent = {}, False
    assert robot.run(0.1) == Mode.DAMP
    assert len(robot.sent) == 51
    assert all(map(is_damping, robot.sent))
    robot.ask("arm")
    assert robot.run(0.01) == Mode.RAMP


def test_an_arming_that_was_asked_for_before_an_emergency_stop_is_void(rig):
    robot = rig(Mode.PASSIVE)
    asked = robot.now + 1e-5
    robot.ask("estop")
    robot.run(0.1)
    robot.board.requests["arm"] = asked
    assert robot.run(0.1) == Mode.DAMP


@pytest.mark.parametrize(("gap", "outcome"), [(0.04, Mode.RUN), (0.1, Mode.HOLD), (0.6, Mode.DAMP)])
def test_fault_18_a_gap_in_the_state_is_ridden_out_held_or_damped_and_is_logged(rig, tracker, tmp_path, gap, outcome):
    robot = rig(Mode.RUN)
    robot.silent = True
    assert robot.run(gap) == outcome
    robot.silent = False
    robot.run(1)
    assert (robot.mode == Mode.DAMP) == (outcome == Mode.DAMP)
    assert outcome == Mode.DAMP or not robot.twin.truth["fell"]

    robot.board.leaving["ending"] = True
    Recorder(robot.board, LogStore(tmp_path), tracker, []).run(type("Life", (), {"beat": lambda: None}))
    events = [event["message"] for topic, _, event in read_log(next(tmp_path.iterdir())) if topic == "/events"]
    assert f"no state from the robot for {1000 * gap + 2:.0f} ms" in events


@pytest.mark.parametrize(
    ("readings", "seconds", "outcome", "cause"),
    [
        ({"heat": (81, 40)}, 0.01, Mode.HOLD, "a motor is hot"),
        ({"heat": (40, 111)}, 0.01, Mode.HOLD, "a motor is hot"),
        ({"battery": 19}, 0.01, Mode.HOLD, "the battery is low"),
        ({"remote": 0}, 1.1, Mode.HOLD, "the remote is off"),
        ({"rivalled": 1}, 0.01, Mode.HOLD, "something else is publishing"),
        ({"joints": STAND[JOINTS:] + 2.2 * (np.arange(29) == 19)}, 0.01, Mode.HOLD, "past its limit"),
        ({"speeds": 1.1 * TOP_SPEEDS * (np.arange(29) == 20)}, 0.03, Mode.HOLD, "top speed"),
        ({"speeds": 1.1 * TOP_SPEEDS * (np.arange(29) == 2)}, 0.03, Mode.DAMP, "top speed"),
        ({"orientation": (np.cos(0.65), np.sin(0.65), 0, 0)}, 0.01, Mode.DAMP, "not upright"),
    ],
)
def test_each_guard_holds_or_damps_and_blocks_arming(rig, readings, seconds, outcome, cause):
    robot = rig(Mode.RUN)
    robot.readings = readings
    assert robot.run(seconds) == outcome
    assert cause in robot.cause[0]

    robot = rig(Mode.PASSIVE)
    robot.readings = readings
    robot.run(seconds)
    robot.ask("arm")
    assert robot.run(0.1) == Mode.PASSIVE


def test_a_motor_that_strains_for_seconds_brings_a_hold(rig):
    robot = rig(Mode.RUN)
    robot.readings["torques"] = TORQUE_LIMITS * (np.arange(29) == 14)
    assert robot.run(2.5) == Mode.RUN
    assert robot.run(1) == Mode.HOLD
    assert "torque limit" in robot.cause[0]


def test_a_silent_tracker_brings_a_hold_and_then_damping(rig):
    robot = rig(Mode.RUN)
    robot.tracking = False
    assert [robot.run(seconds) for seconds in (0.05, 0.1, 0.4)] == [Mode.RUN, Mode.HOLD, Mode.DAMP]


def test_a_jump_in_the_outside_pose_brings_a_hold(rig):
    robot = rig(Mode.RUN)
    for x in (3.0, 3.0, 9.0):
        assert robot.mode == Mode.RUN
        robot.board.fix.write(np.array((robot.now - 0.02, (x, 0, 0)), robot.board.fix.slots.dtype)[()])
        robot.run(0.05)
    assert robot.mode == Mode.HOLD
    assert robot.link._safety["cause"] == 1 << Fault.POSE_JUMP


def test_no_target_asks_for_more_than_a_motors_torque_or_drives_it_on_past_its_limit(tracker, rng):
    command, state = stance_of(Tracker(tracker)), Twin(STAND, rng).state
    for _ in range(50):
        command["targets"], state["speeds"], state["joints"][3] = (
            rng.normal(0, 3, 29),
            rng.normal(0, 0.5, 29),
            UPPER_LIMITS[3] + 0.05,
        )
        limit(command, state, 1.0)
        torques = command["stiffness"] * (command["targets"] - state["joints"]) - command["damping"] * state["speeds"]
        assert (np.abs(torques) <= TORQUE_LIMITS + 1e-9).all()
        assert command["targets"][3] <= UPPER_LIMITS[3]
