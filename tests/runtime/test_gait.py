import numpy as np
import pytest

from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, JOINTS, QPOS, SOLES, TICK
from support import walk, yaws

COMMANDS = [(0.6, 0, 0), (-0.3, 0, 0), (0, 0.3, 0), (0, -0.3, 0), (0, 0, 1.0), (0.4, 0.1, -0.6)]


def soles(frames):
    return frames[:, SOLES : SOLES + 14].reshape(-1, 2, 7)[:, :, :3]


@pytest.mark.parametrize("command", COMMANDS)
def test_it_moves_at_the_commanded_velocity_on_feet_that_do_not_slide(command):
    frames = walk(command, 330, TICK)
    steady = frames[-185:]  # four whole strides
    turned = yaws(steady)
    local = np.diff(steady[:, 0] + 1j * steady[:, 1]) * np.exp(-1j * turned[:-1]) / TICK
    local += 0.03j * command[2]  # the pelvis is 3 cm behind the point that the robot turns about
    assert (local.real.mean(), local.imag.mean(), np.diff(turned).mean() / TICK) == pytest.approx(command, abs=0.02)

    feet = soles(frames)
    planted = np.maximum(feet[1:, :, 2], feet[:-1, :, 2]) < 1e-5
    assert np.abs(feet[:, :, 2].min(axis=1)).max() < 1e-3
    assert np.linalg.norm(np.diff(feet, axis=0), axis=2)[planted].max() < 2e-3
    assert feet[:, :, 2].max(axis=0) == pytest.approx((0.06, 0.06), abs=0.002)
    assert np.linalg.norm(feet[:, 0, :2] - feet[:, 1, :2], axis=1).min() > 0.13


@pytest.mark.parametrize("command", COMMANDS)
def test_from_any_frame_of_a_walk_it_steps_to_a_stand_without_a_jump(command):
    frames = walk(command, 150, TICK)
    for row in range(2, len(frames), 3):
        gait, tail = gaits.standing_gait(), np.vstack([frames[row], np.zeros((110, FRAME))])
        gaits.resume(gait, frames[row - 1], frames[row], TICK, np.zeros(FRAME))
        for frame in tail[1:]:
            gaits.step(gait, TICK, frame)
        assert np.abs(np.diff(tail[:, JOINTS:QPOS], axis=0)).max() < 0.25
        assert np.abs(np.diff(tail[:, :3], axis=0)).max() < 0.025
        feet = soles(tail)[-1]
        assert not gait["stepping"]
        assert feet[:, 2] == pytest.approx(0, abs=1e-3)
        assert np.linalg.norm(feet[0] - feet[1]) == pytest.approx(0.22, abs=0.08)
        assert np.linalg.norm(feet.mean(axis=0)[:2] - tail[-1, :2]) < 0.04
