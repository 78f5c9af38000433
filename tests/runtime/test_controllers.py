"""Controllers are wired by their manifests alone. Expected inputs are built here from the makers' contracts."""

import dataclasses

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gofer_bridge.compiled import new_record
from gofer_bridge.errors import GoferError
from gofer_bridge.messages import COMMAND
from gofer_bridge.twin.twin import Twin
from gofer_bridge.unitree import codec
from gofer_runtime.bundle.manifest import Action, Block, Term
from gofer_runtime.commands.options import open_controller
from gofer_runtime.control.reference import JOINTS, QPOS, TICK
from gofer_runtime.control.tracker import Tracker, act
from gofer_runtime.control.wiring import input_table, output_table
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import play, tracking_errors
from gofer_sdk.motion.generated import steady_clip
from support import estimate_at, walk


def record(bundle, frames, rng):
    """For each tick: the state, the pelvis's rotation, and the network's input and output."""
    lockstep = Lockstep(Twin(frames[0, :QPOS], rng), bundle)
    for row in range(len(frames)):
        state, rotation = (
            lockstep.twin.state.copy(),
            Rotation.from_quat(lockstep.estimate["orientation"], scalar_first=True),
        )
        lockstep.tick(frames, row)
        yield state, rotation, lockstep.tracker


def test_twist2_gets_the_input_that_its_authors_define(shared, rng):
    rest = np.array([-0.2, 0, 0, 0.4, -0.2, 0] * 2 + [0] * 3 + [0, 0.4, 0, 1.2, 0, 0, 0, 0, -0.4, 0, 1.2, 0, 0, 0])
    frames, history, action = walk((0, 0, 0), 15, TICK), [np.zeros(127)] * 10, np.zeros(29)
    for state, rotation, tracker in record(open_controller("twist2", shared / "models"), frames, rng):
        speeds = 0.05 * state["speeds"]
        speeds[[4, 5, 10, 11]] = 0
        reference = [0, 0, 0.76, 0, 0, 0, *frames[0, JOINTS:QPOS]]
        now = np.r_[
            reference, 0.25 * state["gyro"], rotation.as_euler("xyz")[:2], state["joints"] - rest, speeds, action
        ]
        assert tracker.observation == pytest.approx(np.r_[now, np.ravel(history), reference], abs=1e-4)
        history, action = [*history[1:], now], tracker.action.copy()
        assert tracker.command["targets"] == pytest.approx(rest + 0.5 * action, abs=1e-6)


def test_groot_wbc_gets_the_input_that_its_authors_define(shared, rng):
    rest = np.array([-0.1, 0, 0, 0.3, -0.2, 0] * 2 + [0] * 17)
    frames, history, action = walk((0, 0, 0), 15, TICK), [np.zeros(86)] * 6, np.zeros(15)
    for state, rotation, tracker in record(open_controller("groot-wbc", shared / "models/groot-wbc"), frames, rng):
        body = np.r_[
            0.5 * state["gyro"], rotation.inv().apply((0, 0, -1)), state["joints"] - rest, 0.05 * state["speeds"]
        ]
        history = [*history[1:], np.r_[0, 0, 0, 0.76, 0, 0, 0, body, action]]
        assert tracker.observation == pytest.approx(np.ravel(history), abs=1e-4)
        action = tracker.action.copy()
        assert tracker.command["targets"] == pytest.approx(
            np.r_[rest[:15] + 0.25 * action, frames[0, JOINTS + 15 : QPOS]], abs=1e-6
        )


@pytest.mark.parametrize("name", ["twist2", "groot-wbc"])
def test_third_party_controllers_follow_a_walk(name, shared, rng):
    frames = steady_clip((0.4, 0, 0.3))[:300]
    lockstep = Lockstep(Twin(frames[0, :QPOS], rng), open_controller(name, shared / "models"))
    play(lockstep, frames)
    errors = tracking_errors(lockstep)
    assert not errors["fell"]
    assert errors["root_error_m"] < 0.2


def test_a_manifest_with_its_joints_in_another_order_is_mapped_by_name(tracker):
    names = tracker.manifest.joint_names[::-1]
    manifest = tracker.manifest.model_copy(
        update={"joint_names": names, "observation": [Block(terms=[Term(name="joints")])]}
    )
    assert np.diff(input_table(manifest)["column"]).tolist() == [-1] * 28
    assert output_table(manifest)["source"].tolist() == list(range(28, -1, -1))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (Term(name="gyros"), "choose from .*gyro"),
        (Term(name="gyro", scale=[1, 2]), "give one, or 3"),
        (Term(name="gyro"), "takes 274 values, but its manifest lists 3"),
    ],
)
def test_a_manifest_that_does_not_fit_its_network_is_refused(tracker, term, message):
    manifest = tracker.manifest.model_copy(update={"observation": [Block(terms=[term])]})
    with pytest.raises(GoferError, match=message):
        Tracker(dataclasses.replace(tracker, manifest=manifest))


def test_an_output_that_is_not_finite_never_reaches_the_motors(tracker, rng):
    *_, (_, _, running) = record(tracker, walk((0, 0, 0), 3, TICK), rng)
    targets = running.command["targets"].copy()
    running.action[:] = [1.0] * 28 + [np.nan]
    act(running.memory, running.outputs, running.action, running.command)
    assert (running.command["targets"] == targets).all()


def test_fault_13_with_its_joints_in_another_order_each_one_hot_command_moves_the_right_motor(tracker, rng):
    order = rng.permutation(29)
    changes = {"joint_names": [tracker.manifest.joint_names[i] for i in order], "stiffness": (order + 20.0).tolist()}
    manifest = tracker.manifest.model_copy(update=changes | {"action": Action(scale=0.1)})
    frames, running = walk((0, 0, 0), 1, TICK), Tracker(dataclasses.replace(tracker, manifest=manifest))
    twin, message, received = Twin(frames[0, :QPOS], rng), codec.Message(codec.LOW_COMMAND), new_record(COMMAND)
    running.tick(twin.state, estimate_at(0.0), frames, 0)
    for output, name in enumerate(manifest.joint_names):
        act(running.memory, running.outputs, np.eye(29, dtype=np.float32)[output], running.command)
        codec.encode_command(running.command, 5, message.fields, message.words)
        assert codec.decode_command(message.fields, message.words, 5, received)
        twin._commands[0] = received
        twin._apply(0)
        mujoco.mj_forward(twin.model, twin.data)
        assert twin.data.actuator(name).force[0] == pytest.approx(0.1 * manifest.stiffness[output], abs=1e-3)
        assert np.count_nonzero(np.abs(twin.data.actuator_force) > 1e-3) == 1
