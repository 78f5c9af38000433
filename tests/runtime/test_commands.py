import struct

import numpy as np
import pytest

from gofer_bridge.errors import GoferError
from gofer_bridge.remote import stick_velocity
from gofer_bridge.twin.model import Hands
from gofer_bridge.twin.twin import Twin
from gofer_runtime.control.reference import JOINTS, PALMS, QPOS
from gofer_runtime.planning import commands
from gofer_runtime.planning.merger import Merger, Verdict
from gofer_sdk.evaluation.footwork import frames_of
from gofer_sdk.evaluation.lockstep import Lockstep
from support import estimate_at, yaws

WAIST, ARM = (0.4, 0.1, 0.15), (-0.9, -0.4, 0.2, 0.4, 0.5, -0.3, 0.3)


@pytest.fixture
def drive(tracker, rng):
    merger = Merger()
    follower = commands.CommandFollower(merger)
    lockstep = Lockstep(Twin(merger.reference["frames"][0, :QPOS], rng, hands=Hands.GRIPPERS), tracker)

    def follow(command, seconds, every=40):
        for tick in range(round(seconds * 50)):
            if tick % every == 0 and command is not None:
                assert follower.follow(np.tile(command, (16, 1)), lockstep.estimate, lockstep.now) == Verdict.MERGED
            lockstep.follow(merger.reference)
        assert not lockstep.twin.truth["fell"]
        return lockstep

    return follow


@pytest.mark.parametrize("every", [5, 40], ids=["by hand", "by a policy"])
@pytest.mark.parametrize("velocity", [(0.5, 0, 0), (0, -0.25, 0), (0.2, 0, 0.7)])
def test_it_walks_side_steps_and_turns_while_the_waist_and_right_arm_move(drive, velocity, every):
    qpos = drive([*velocity, 0.76, *WAIST, *ARM, 0], 6, every).truths["qpos"][-185:]
    local = np.diff(qpos[:, 0] + 1j * qpos[:, 1]) * np.exp(-1j * yaws(qpos)[:-1]) * 50
    assert (local.real.mean(), local.imag.mean(), np.diff(yaws(qpos)).mean() * 50) == pytest.approx(velocity, abs=0.06)
    joints = qpos[:, JOINTS:].mean(axis=0)
    assert joints[[12, 13, 14, *range(22, 29)]] == pytest.approx(WAIST + ARM, abs=0.15)


def test_it_squats_to_reach_closes_the_gripper_and_stands_again(drive):
    drive([0.4, 0, 0, *commands.STANDING[3:]], 2)
    lockstep = drive([0.4, 0, 0, 0.42, 0, 0, 0.1, -0.8, -0.25, 0, 1.1, 0, 0, 0, 1], 4)
    frames = frames_of(lockstep.truths["qpos"][-50:])
    assert frames[:, 2] == pytest.approx(0.42, abs=0.03)
    assert np.ptp(frames[:, :2], axis=0).max() < 0.03  # it does not walk this low
    assert frames[-1, PALMS + 9] < 0.33
    assert lockstep.twin.state["grippers"] == pytest.approx((0, 1), abs=0.03)
    drive(None, 3)  # the grip and the posture outlast the commands
    assert (lockstep.twin.state["grippers"][1], lockstep.twin.truth["qpos"][2]) == pytest.approx((1, 0.42), abs=0.03)
    drive(commands.STANDING, 3)
    assert (lockstep.twin.state["grippers"][1], lockstep.twin.truth["qpos"][2]) == pytest.approx((0, 0.76), abs=0.03)


def test_standing_under_constant_replanning_does_not_creep(drive):
    positions = drive(commands.STANDING, 10, every=5).truths["qpos"][:, :2]
    assert np.abs(positions).max() < 0.03


def test_commands_are_clamped_and_bad_ones_refused():
    merger = Merger()
    follower = commands.CommandFollower(merger)
    assert follower.follow(np.full((1, 15), np.nan), estimate_at(0.0), 0.0) == Verdict.NOT_FINITE
    with pytest.raises(GoferError, match="15 values"):
        follower.follow(np.zeros((16, 14)), estimate_at(0.0), 0.0)
    assert follower.follow(np.array([[50, *commands.STANDING[1:]]]), estimate_at(0.0), 0.0) == Verdict.MERGED
    assert np.diff(merger.reference["frames"][:50, 0]).max() * 50 < 0.85


def test_the_remotes_sticks_are_read_from_unitrees_layout():
    left_x, right_x, right_y, left_y = 0.55, -1.0, 0.7, 0.05
    remote = np.frombuffer(struct.pack("<4xfff4xf16x", left_x, right_x, right_y, left_y), np.uint8)
    assert stick_velocity(remote) == pytest.approx((0, -0.5, 1))
