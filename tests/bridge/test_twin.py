import numpy as np
import pytest

from gofer_bridge.compiled import new_record
from gofer_bridge.messages import COMMAND, LINK_PERIOD
from gofer_bridge.scene import Box, Shape, Solid
from gofer_bridge.twin.model import Hands
from gofer_bridge.twin.twin import Twin
from gofer_sdk.tasks.navigation import standing_at

STAND = standing_at((0.0, 0.0, 0.0))


def stiff(targets, grippers=0.0):
    command = new_record(COMMAND)
    command["targets"], command["stiffness"], command["damping"], command["grippers"] = targets, 600, 20, grippers
    return command


def run(twin, seconds):
    states = []
    for _ in range(round(seconds / LINK_PERIOD)):
        twin.step()
        states.append(twin.state.copy())
    return np.array(states, twin.state.dtype)


def test_with_limp_motors_the_robot_falls(rng):
    twin = Twin(STAND, rng)
    assert not twin.truth["fell"]
    run(twin, 2)
    assert twin.truth["fell"]
    assert not twin.truth["hit"]


def test_torques_stop_at_the_weaker_variants_limits(rng):
    twin, strongest = Twin(STAND, rng), np.zeros(29)
    twin.send(stiff(STAND[7:] + 3))
    for _ in range(20):
        twin.step()
        strongest = np.maximum(strongest, np.abs(twin.data.actuator_force))
    assert strongest.tolist() == [88, 139, 88, 139, 35, 35] * 2 + [88, 35, 35] + [25, 25, 25, 25, 25, 5, 5] * 2


def test_a_command_arrives_after_the_delay(rng):
    twin = Twin(STAND, rng)
    twin.delay = 0.008
    twin.send(stiff(STAND[7:] + 1))
    torques = np.abs(run(twin, 0.014)["torques"][:, 3])
    assert (torques > 50).tolist() == [False] * 4 + [True] * 3


def test_sensors_are_noisy_and_each_robot_has_its_own_bias():
    means = []
    for seed in range(6):
        twin = Twin(STAND, np.random.default_rng(seed))
        twin.send(stiff(STAND[7:]))
        states = run(twin, 1.5)[-200:]
        assert np.diff(states["gyro"][:, 2]).std() / np.sqrt(2) == pytest.approx(0.01, rel=0.3)
        assert states["accelerometer"][:, 2].mean() == pytest.approx(9.81, abs=0.25)
        means.append(states["joints"][-20:, 14].mean() - twin.truth["qpos"][21])
    assert 0.001 < np.std(means) < 0.008


def test_the_imu_does_not_give_the_true_heading():
    headings = [Twin(STAND, np.random.default_rng(seed)).state["orientation"][3] for seed in range(8)]
    assert np.std(headings) > 0.2


def test_a_gripper_closes_no_faster_than_the_makers_speed_and_opens_again(rng):
    twin = Twin(STAND, rng, hands=Hands.GRIPPERS)
    twin.send(stiff(STAND[7:]))
    assert run(twin, 0.5)["grippers"][-1] == pytest.approx((0, 0), abs=0.02)
    twin.send(stiff(STAND[7:], grippers=(0, 1)))
    closure = run(twin, 0.6)["grippers"]
    assert closure[-1] == pytest.approx((0, 1), abs=0.02)
    assert np.diff(closure[::10, 1]).max() * 0.0445 / (10 * LINK_PERIOD) < 0.21
    assert twin.state["joints"] == pytest.approx(STAND[7:], abs=0.06)


def test_touching_a_solid_is_a_hit_but_a_box_resting_on_one_is_not(rng):
    table = Solid(Shape.BOX, (0.3, 0.3, 0.3), (0.6, 0.0, 0.3))
    twin = Twin(STAND, rng, [table], box=Box((0.1, 0.1, 0.1), (0.7, 0.0, 0.7), 1.0, 0.8))
    twin.send(stiff(STAND[7:]))
    run(twin, 0.3)
    assert not twin.truth["hit"]
    assert twin.truth["box"][2] == pytest.approx(0.7, abs=0.002)
    twin.push((2.0, 0.0))
    run(twin, 0.5)
    assert twin.truth["hit"]
