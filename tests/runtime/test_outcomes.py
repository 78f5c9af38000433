"""How an instruction ends, in lock-step. Each outcome is provoked in physics, by a scripted policy."""

import math
import types

import numpy as np
import pytest

from gofer_bridge.twin.model import Hands
from gofer_bridge.twin.twin import Twin
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.control.reference import QPOS, TICK, resample
from gofer_runtime.planning import commands, kinematic, planner
from gofer_sdk.evaluation.carrying import CarryTrial
from gofer_sdk.motion.box_carry import carry_reference
from gofer_sdk.tasks.navigation import standing_at
from scripted_policy import ScriptedPolicy, roll_gait, run_for, run_until_finished, start_run
from support import chunk_of


@pytest.mark.parametrize("outcome", ["not_found", "blocked"])
def test_a_chain_stops_at_the_first_step_that_a_base_policy_fails(carry, tracker, outcome):
    policy = ScriptedPolicy(carry.manifest, reply_count=2, outcome=outcome)
    run = start_run(policy, tracker, ["walk to the sofa", "turn left"])
    run_until_finished(run)
    assert run.outcome == outcome
    assert [request[protocol.PROMPT] for request in policy.requests] == ["walk to the sofa"] * 2


def test_a_fall_after_the_policy_has_reported_success_is_a_failure(carry, tracker):
    run = start_run(ScriptedPolicy(carry.manifest, reply_count=2), tracker)
    run_for(run, 1)
    assert (run.planner.plan["phase"], run.outcome) == (planner.Phase.DONE, "running")
    run.lockstep.twin.push((0.0, 5.0))
    run_until_finished(run)
    assert (run.outcome, run.reason) == ("failed", "the robot fell")


def test_a_step_times_out_and_the_reply_in_flight_is_dropped(carry, tracker, monkeypatch):
    monkeypatch.setattr(planner, "_BASE_STEP_TIMEOUT", 1.3)
    run = start_run(policy := ScriptedPolicy(carry.manifest), tracker)
    run_until_finished(run)
    assert run.outcome == "timed_out"
    assert (len(policy.requests), run.planner.plan["merged"]) == (3, 2)


def test_a_server_that_never_replies_fails_the_instruction(carry, tracker):
    run = start_run(ScriptedPolicy(carry.manifest), tracker, latency=math.inf)
    run_until_finished(run, timeout=31)
    assert (run.outcome, run.lockstep.now) == ("failed", pytest.approx(30, abs=0.1))


@pytest.mark.parametrize(("turn", "expected"), [(math.tau + 0.8, "not_found"), (math.pi, "succeeded")])
def test_done_after_more_than_a_full_turn_is_a_fruitless_search(carry, tracker, turn, expected):
    def infer(request):
        is_done = request[protocol.PROGRESS][2] > turn
        return {"actions": roll_gait(request[protocol.STATE], (0, 0, 0 if is_done else 1)), "done": float(is_done)}

    policy = types.SimpleNamespace(manifest=carry.manifest, infer=infer)
    run = start_run(policy, tracker, ["walk to the lamp", "walk to the box"], latency=0.04)
    while run.outcome == "running" and run.planner.plan["step"] == 0:
        run.tick()
    assert (run.outcome, run.planner.plan["step"]) == (("running", 1) if expected == "succeeded" else (expected, 0))


def play_box_motion(carry, tracker, prompt, fault):
    """Plays a scripted pick, carry and put as a compact policy's chunks, up to the end of the step `prompt`."""
    rng = np.random.default_rng(1)
    trial = CarryTrial.draw(rng, wide=False)
    frames = carry_reference(trial.job)
    actions = chunk_of(resample(frames, 1 / TICK, 1 / kinematic.RATE))
    contact_rows = np.flatnonzero(actions[:, kinematic.WRISTS] > 0.5)
    last_row = len(actions) - 1 if prompt.startswith("put") else int(np.median(contact_rows))
    twin = Twin(frames[0, :QPOS], rng, trial.supports(), box=None if fault == "no box" else trial.box)
    if fault == "no lift":
        last_row = contact_rows[0] + 15
        actions[last_row:] = actions[last_row]

    def infer(_):
        row = round(run.lockstep.now * kinematic.RATE)
        chunk = actions[np.minimum(row + np.arange(kinematic.HORIZON), len(actions) - 1)]
        if fault == "drop" and row > contact_rows[0] + 60:
            twin.data.qpos[-7:-4] = 10, 10, 0.3
        return {"actions": chunk, "done": float(row >= last_row)}

    policy = types.SimpleNamespace(manifest=carry.manifest, infer=infer)
    run = start_run(policy, tracker, [prompt], latency=0.04, twin=twin)
    run_until_finished(run, timeout=60)
    return run.outcome, run.reason


@pytest.mark.parametrize(
    ("prompt", "fault", "expected"),
    [
        ("pick up the box", None, ("succeeded", "")),
        ("pick up the box", "no box", ("failed", "there is no box between the palms")),
        ("pick up the box", "no lift", ("failed", "the object was grasped, but lifted less than 0.15 m")),
        ("carry the box to the table", "drop", ("failed", "the box was lost")),
        ("put the box on the floor", None, ("succeeded", "")),
        ("put the box on the floor", "drop", ("failed", "the box was lost")),
        ("put the box on the floor", "no box", ("failed", "there was no box between the palms")),
    ],
)
def test_a_box_step_succeeds_only_if_the_box_was_between_the_palms(carry, tracker, prompt, fault, expected):
    assert play_box_motion(carry, tracker, prompt, fault) == expected


@pytest.mark.parametrize("closure", [0.0, 1.0])
def test_a_fetch_that_ends_with_an_open_or_fully_closed_gripper_has_failed(tracker, rng, closure):
    fetch = open_bundle("fetch", PolicyManifest)
    actions = np.tile(commands.STANDING, (commands.HORIZON, 1))
    actions[:, commands.GRIPPER] = closure
    policy = types.SimpleNamespace(manifest=fetch.manifest, infer=lambda _: {"actions": actions, "done": 1.0})
    twin = Twin(standing_at((0.0, 0.0, 0.0)), rng, hands=Hands.GRIPPERS)
    run = start_run(policy, tracker, ["fetch the bowl"], latency=0.04, twin=twin)
    run_until_finished(run)
    assert (run.outcome, run.reason) == ("failed", "the gripper is empty")
