"""The planner in closed loop: the shipped policy and tracker on the twin, with a faulty server or camera."""

import itertools

import numpy as np
import pytest

from gofer_bridge.twin.head_camera import FRAME_PERIOD, TwinCamera
from gofer_bridge.twin.twin import Twin
from gofer_runtime.control.reference import CONTACTS, JOINTS, QPOS, SOLES, TICK
from gofer_runtime.planning.kinematic import HEIGHT, WRISTS
from gofer_sdk.evaluation.footwork import frames_of
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.policy_run import Control, PolicyRun
from gofer_sdk.tasks.navigation import standing_at, walk_to
from gofer_server.policy import BundlePolicy


@pytest.fixture
def start(carry, tracker, renderer, rng):
    """Starts a long walk to a table. `reply` and `picture` may spoil what passes through them."""
    episode = next(found for found in (walk_to(rng, "table", False) for _ in itertools.count()) if gap(found) > 3.5)
    twin, policy, camera = (
        Twin(standing_at(episode.start), rng, episode.room.solids),
        BundlePolicy(carry),
        TwinCamera(renderer, rng),
    )
    policy.rng = rng
    renderer.show(episode.room)

    def begin(
        latencies=(),
        reply=lambda reply: reply,
        picture=lambda image: image,
        replan_hz=1.8,
        control=Control.NONE,
        asked=None,
    ):
        def infer(observation):
            if asked is not None:
                asked.append(observation)
            return reply(policy.infer(observation))

        return PolicyRun(
            Lockstep(twin, tracker),
            [episode.instruction],
            infer,
            lambda: [picture(camera.expose(twin.truth["qpos"], twin.truth["qvel"]))],
            carry.manifest,
            itertools.chain(latencies, itertools.repeat(0.059)),
            replan_hz,
            control,
        )

    return begin


def gap(episode):
    return episode.target.gap(np.array(episode.start))


def until(run, seconds):
    while run.lockstep.now < seconds:
        run.tick()
    references = run.lockstep.references
    assert not run.lockstep.twin.truth["fell"]
    assert np.abs(np.diff(references[:, JOINTS:QPOS], axis=0)).max() < 0.25
    assert np.abs(np.diff(references[:, :3], axis=0)).max() < 0.04


def speed(run, seconds=0.5):
    positions = run.lockstep.truths["qpos"][-round(seconds / TICK) :, :2]
    return np.linalg.norm(positions[-1] - positions[0]) / seconds


def is_standing(run):
    soles = frames_of(run.lockstep.truths["qpos"][-20:])[:, [SOLES + 2, SOLES + 9]]
    return speed(run) < 0.05 and soles.max() < 0.01


@pytest.mark.parametrize("rate", [1.8, 4.0])
def test_it_replans_at_the_rate_that_is_set(start, rate):
    run = start(replan_hz=rate)
    until(run, 5)
    assert run.planner.plan["merged"] == pytest.approx(5 * rate, abs=1)
    assert speed(run) > 0.3


def setting(column, value):
    def spoil(reply):
        reply["actions"] = reply["actions"].copy()
        reply["actions"][:, column] = value
        return reply

    return spoil


@pytest.mark.parametrize(("control", "tracked"), [(Control.NONE, 1), (Control.NO_CONTACT, 0)])
def test_the_states_wrist_contact_is_the_last_prediction_though_the_hands_are_empty(start, control, tracked):
    until(run := start(reply=setting(WRISTS, 1.0), control=control, asked=(asked := [])), 0.7)
    assert np.round([observation["observation/state"][WRISTS:] for observation in asked]).tolist() == [[0, 0], [1, 0]]
    assert run.lockstep.references[-1, CONTACTS] == tracked


@pytest.mark.parametrize(("control", "largest"), [(Control.NONE, 0.003), (Control.NO_OVERLAP, 0.03)])
def test_without_the_overlap_a_chunk_takes_over_in_one_tick(start, control, largest):
    until(run := start(reply=setting(HEIGHT, 0.73), control=control), 0.5)
    assert np.abs(np.diff(run.lockstep.references[:, 2])).max() == pytest.approx(largest, rel=0.2)


@pytest.mark.parametrize("control", [Control.NONE, Control.NEWEST_FRAME])
def test_an_older_frame_is_sent_when_it_is_sharper_unless_the_newest_is_asked_for(start, control):
    until(start(control=control, asked=(asked := [])), 4)
    oldest = max(observation["observation/image_age"] for observation in asked)
    assert (oldest < FRAME_PERIOD + TICK) == (control is Control.NEWEST_FRAME)


def test_fault_1_after_a_slow_first_reply_it_starts_from_rest_and_the_latency_estimate_recovers(start):
    run = start(latencies=[0.699])
    until(run, 0.73)
    assert is_standing(run)
    assert run.planner.plan["latency"] == pytest.approx(0.7, abs=0.02)
    until(run, 5)
    assert speed(run) > 0.3
    assert run.planner.plan["latency"] == pytest.approx(0.06, abs=0.01)


def test_fault_3_a_reply_later_than_the_overlap_loses_its_past_and_the_walk_goes_on(start):
    run = start(latencies=[0.06] * 3 + [0.55])
    until(run, 5)
    assert run.planner.plan["rejected"] == 0
    assert speed(run) > 0.3


def test_fault_3_a_reply_later_than_its_chunk_is_dropped_and_the_robot_stands_and_resumes(start):
    run = start(latencies=[0.06] * 3 + [3.0])
    until(run, 2)
    assert speed(run) > 0.3
    until(run, 4.6)
    assert is_standing(run)
    until(run, 6.5)
    assert run.planner.plan["rejected"] == 1
    assert speed(run) > 0.3


def test_a_server_that_is_always_slow_is_asked_sooner_and_the_task_still_ends(start):
    run = start(latencies=itertools.repeat(0.3))
    until(run, 14)
    assert run.planner.is_finished(run.lockstep.now)


def test_fault_5_when_the_camera_repeats_a_frame_the_robot_holds(start):
    seen = []

    def frozen_after_two_seconds(image):
        if run.lockstep.now < 2:
            seen.append(image)
        return seen[-1]

    run = start(picture=frozen_after_two_seconds)
    until(run, 2.4)
    assert speed(run) > 0.3
    merged = int(run.planner.plan["merged"])
    until(run, 5.5)
    assert run.planner.plan["merged"] == merged
    assert is_standing(run)


@pytest.mark.parametrize(
    ("columns", "values", "logged"),
    [(20, np.nan, "not finite"), ([25, 54], (np.sin(2.15), np.cos(2.15)), "joint jumps"), (0, 3.0, "root jumps")],
)
def test_fault_7_bad_chunks_are_logged_and_the_robot_stays_up(start, caplog, columns, values, logged):
    def bad_after_two_seconds(reply):
        if run.lockstep.now > 2:
            reply["actions"][10, columns] = values
        return reply

    run = start(reply=bad_after_two_seconds)
    until(run, 5.5)
    assert logged in caplog.text
    assert run.planner.plan["merged"] == 4
    assert is_standing(run)


def test_one_stray_done_does_not_end_the_task(start):
    replies = itertools.count()
    run = start(reply=lambda reply: reply | {"done": float(next(replies) == 3)})
    until(run, 5)
    assert speed(run) > 0.3
