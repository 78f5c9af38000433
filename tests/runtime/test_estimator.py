import numpy as np
import pytest

from gofer_bridge.compiled import new_record
from gofer_bridge.twin.twin import Twin
from gofer_runtime.control import estimator
from gofer_runtime.control.outside_pose import FIX, FUSION, Outcome, fuse, note_estimate
from gofer_runtime.control.reference import JOINTS, QPOS, TICK, complete
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import play
from gofer_sdk.motion.generated import squatting_clip, steady_clip
from support import yaws


def played(frames, tracker, rng):
    lockstep = Lockstep(Twin(frames[0, :QPOS], rng), tracker)
    play(lockstep, frames)
    return lockstep.truths, lockstep.estimates


@pytest.mark.parametrize("frames", [steady_clip((0.5, 0, 0.3)), squatting_clip()], ids=["walking", "squatting"])
def test_the_estimate_follows_the_truth(frames, tracker, rng):
    truths, estimates = played(frames, tracker, rng)
    errors = estimates["position"] - truths["qpos"][:, :3]
    assert np.linalg.norm(errors[:, :2], axis=1).max() < 0.02 + 0.02 * 0.5 * len(frames) * TICK * (frames[-1, 1] > 1)
    assert np.abs(errors[:, 2]).max() < 0.01
    assert np.sqrt(np.square(estimates["velocity"] - truths["qvel"][:, :3]).sum(axis=1).mean()) < 0.04
    assert estimates["heading"] == pytest.approx(yaws(truths["qpos"]), abs=0.03)


def test_fault_14_turning_the_waist_does_not_move_the_base_estimate(tracker, rng):
    frames = steady_clip((0, 0, 0))[:200]
    frames[:, JOINTS + 12] = 0.6 * np.sin(np.linspace(0, np.pi, 200)) ** 2
    for frame in frames:
        complete(frame)
    truths, estimates = played(frames, tracker, rng)
    assert truths["qpos"][:, JOINTS + 12].max() > 0.5
    assert estimates["heading"] == pytest.approx(yaws(truths["qpos"]), abs=0.02)
    assert estimates["position"] == pytest.approx(truths["qpos"][:, :3], abs=0.01)


class Drifting:
    """A filter on a robot that stands still, with its estimate dragged along x."""

    def __init__(self, rng):
        self.state = Twin(steady_clip((0, 0, 0))[0, :QPOS], rng).state
        self.state["accelerometer"], self.state["gyro"], self.state["speeds"] = (0, 0, 9.81), 0, 0
        self.filter, self.fusion = new_record(estimator.FILTER), new_record(FUSION)

    def run(self, seconds, source, drift=0.0):
        path = []
        for step in range(round(seconds / 0.002)):
            self.state["time"] += 0.002
            estimator.update(self.filter, self.state)
            estimator.relocate(self.filter, (drift * 0.002, 0.0, 0.0), 0.0)
            note_estimate(self.fusion, self.filter["estimate"])
            if step % 25 == 0:
                self.fix(self.state["time"] - 0.3, source)
            path.append(self.filter["estimate"]["position"][:2].copy())
        return np.array(path)

    def fix(self, time, pose):
        fix = new_record(FIX)
        fix["time"], fix["pose"] = time, pose
        return fuse(self.fusion, self.filter, fix) == Outcome.USED


def test_a_late_outside_pose_in_its_own_frame_bounds_the_drift(rng):
    path = Drifting(rng).run(10, source=(7.0, -3.0, 2.0), drift=0.05)
    assert np.linalg.norm(path[-1]) < 0.05  # it would be 0.5 m
    assert np.abs(np.diff(path, axis=0)).max() < 0.01


def test_an_outside_pose_that_jumps_or_is_not_usable_never_moves_the_estimate(rng):
    robot = Drifting(rng)
    robot.run(1, source=(0.0, 0.0, 0.0))
    now = robot.state["time"]
    assert not robot.fix(now - 5, (0, 0, 0))
    assert not robot.fix(now + 1, (0, 0, 0))
    assert not robot.fix(now - 0.1, (np.nan, 0, 0))
    assert np.abs(robot.run(3, source=(4.0, 0.0, 1.0))).max() < 0.005
    assert np.linalg.norm(robot.run(6, source=(4.0, 0.0, 1.0), drift=0.05)[-1]) < 0.05
