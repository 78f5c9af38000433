"""Each cause of failure, and each event that a benchmark reports as zero, is provoked in physics and then counted."""

import argparse
import contextlib
import math
from dataclasses import replace

import numpy as np
import pytest

from gofer_bench import estimator as estimator_bench
from gofer_bench import tracker as tracker_bench
from gofer_bench.conditions import Condition
from gofer_bridge.scene import Box
from gofer_bridge.spatial import from_euler
from gofer_bridge.twin.model import SCENERY
from gofer_bridge.twin.twin import Twin
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.control.reference import PALMS
from gofer_runtime.planning import commands
from gofer_sdk.environments import TaskEnv
from gofer_sdk.evaluation import carrying
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.evaluation.footwork import frames_of
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.play import Turns
from gofer_sdk.evaluation.results import summarise
from gofer_sdk.evaluation.tracking import play, tracking_errors
from gofer_sdk.motion.generated import squatting_clip, steady_clip
from gofer_sdk.scenes.room import PLAIN
from gofer_sdk.seeds import Stream
from gofer_sdk.tasks import scoring
from gofer_sdk.tasks.navigation import Episode, Task, standing_at
from gofer_server.policy import open_policy
from rigged_trials import RiggedTrial, disturb_twin, make_block, make_room, push_between, run_trial
from scripted_policy import ScriptedPolicy

KNOCK_OVER = push_between(0.1, 0.11, 5.0)
STAND = standing_at((0, 0, 0))
RIGHT_PALM = frames_of(np.tile(STAND, (2, 1)))[0, PALMS + 7 : PALMS + 10]


def make_standing_policy(bundle, is_done=True):
    return ScriptedPolicy(bundle.manifest, command=(0, 0, 0), reply_count=1 if is_done else None)


def make_walk(x, y, **options):
    """A walk from the origin to a table at `x` and `y`."""
    episode = Episode(Task.WALK_TO, make_room(make_block("table", x, y)), (0, 0, 0), "walk to the table", "table")
    return RiggedTrial(episode, push=0.0, **options)


def make_turn(**options):
    return RiggedTrial(Episode(Task.TURN_AROUND, make_room(), (0, 0, 0), "turn around"), push=0.0, **options)


def make_handling(task, position, half_size=(0.15, 0.15, 0.15), roll=0.0, support=None, **options):
    """A pick or a put whose box starts at `position`."""
    box = Box(half_size, position, 1.0, 0.8, from_euler(roll, 0.0, 0.0))
    instruction = "pick up the box" if task.startswith("pick") else "put the box on the floor"
    episode = Episode(task, make_room(), (0, 0, 0), instruction, None, support, (box, PLAIN))
    return RiggedTrial(episode, push=0.0, **options)


def slide_box(twin):
    twin.data.joint("box").qpos[0] += 0.0002


def drift(twin):
    twin.data.qpos[1] += 0.0003


@pytest.mark.parametrize(
    ("trial", "expected_cause"),
    [
        (make_walk(1, 0), None),
        (make_walk(1, 0, disturbance=KNOCK_OVER), "fell"),
        (make_walk(0, 0.47), "hit something"),
        (make_walk(1, 0, time_limit=0.3), "never finished"),
        (make_walk(1, 0, disturbance=drift), "not standing still"),
        (make_walk(2, 0), "too far"),
        (make_walk(0, 1), "not facing it"),
        (make_turn(), "wrong angle"),
        (make_handling(Task.PICK_FLOOR, (1, 0, 0.15), time_limit=0.3), "not lifted"),
        (make_handling(Task.PICK_FLOOR, (1, 0, 0.5)), "not held"),
        (make_handling(Task.PUT_FLOOR, (1, 0, 0.15)), None),
        (make_handling(Task.PUT_FLOOR, (1, 0, 0.15), disturbance=KNOCK_OVER), "fell"),
        (make_handling(Task.PUT_FLOOR, (1, 0, 0.6), time_limit=0.5), "dropped"),
        (make_handling(Task.PUT_SURFACE, (1, 0, 0.15), support=make_block("table", 2, 0)), "misplaced"),
        (make_handling(Task.PUT_FLOOR, (1, 0, 0.15), roll=math.pi / 2), "tipped"),
        (make_handling(Task.PUT_FLOOR, (1, 0, 0.15), disturbance=slide_box), "not at rest"),
        (make_handling(Task.PUT_FLOOR, (RIGHT_PALM[0], RIGHT_PALM[1] - 0.23, 0.5), (0.2, 0.2, 0.5)), "not released"),
    ],
    ids=lambda value: value.episode.task if isinstance(value, RiggedTrial) else str(value),
)
def test_a_room_episode_reports_its_cause(trial, expected_cause, carry, tracker):
    report = summarise([run_trial(trial, carry, tracker, make_standing_policy(carry))])
    assert list(report["failures"]) == ([expected_cause] if expected_cause else [])
    assert report["falls"] == (1 if expected_cause == "fell" else 0)
    assert report["collisions"] == (1 if expected_cause == "hit something" else 0)


def test_a_turn_on_a_floor_that_slides_has_wandered(carry, tracker):
    def slide(twin):
        if twin.data.time < 0.5:
            twin.data.qpos[0] += 0.003

    assert run_trial(make_turn(disturbance=slide), carry, tracker, None).failure == "wandered"


def test_a_collision_is_counted_when_a_fall_is_the_cause(carry, tracker):
    report = summarise(
        [run_trial(make_walk(0, 0.6, disturbance=KNOCK_OVER), carry, tracker, make_standing_policy(carry))]
    )
    assert (report["failures"], report["collisions"], report["outcomes"]) == ({"fell": 1}, 1, {"failed": 1})


def test_a_put_that_ends_in_a_squat_is_not_standing(tracker, rng):
    trial = make_handling(Task.PUT_FLOOR, (1.5, 0, 0.15))
    frames = squatting_clip()
    play(lockstep := Lockstep(trial.twin(rng), tracker), frames[: np.argmax(frames[:, 2] < 0.55)])
    assert scoring.failure(trial.episode, lockstep.truths, True) == "not standing"


def test_an_environment_terminates_at_a_fall(carry):
    policy = make_standing_policy(carry, is_done=False)
    with TaskEnv(lambda _: make_walk(1, 0, disturbance=KNOCK_OVER)) as environment:
        observation, info = environment.reset(seed=0)
        while not info:
            observation, *result, info = environment.step(policy.infer(observation))
    assert (result, info) == ([0, True, False], {"failure": "fell"})


@pytest.fixture(scope="module")
def fetch():
    return open_bundle("fetch", PolicyManifest)


def play_errand(trial, rng, fetch, tracker, duration, disturbance=None):
    """The failure of a robot that stands in a house for `duration` s, in the loop that Flow-GRPO uses."""
    with contextlib.ExitStack() as stack:
        turns = Turns(replace(trial, time_limit=duration), rng, tracker, fetch.manifest, stack)
        if disturbance:
            disturb_twin(turns.play.lockstep.twin, disturbance)
        while turns.advance():
            turns.answer(np.tile(commands.STANDING, (fetch.manifest.horizon, 1)), 0.0)
    return turns.play.failure()


def test_a_fetch_reports_its_cause(fetch, tracker):
    trial, rng = Evaluation(policy=fetch, controller=tracker, task=Task.FETCH, seed=0, stream=Stream.VALIDATION).trial(
        0
    )

    def lower_target(twin):
        joint = twin.model.body(SCENERY + trial.errand.target).jntadr[0]
        twin.data.qpos[twin.model.jnt_qposadr[joint] + 2] = 0.05
        twin.data.qvel[twin.model.jnt_dofadr[joint] + 2] = -0.1  # wakes it

    assert play_errand(trial, rng, fetch, tracker, 0.1) == "never came near"
    assert play_errand(trial, rng, fetch, tracker, 0.1, lower_target) == "knocked it off"
    assert play_errand(trial, rng, fetch, tracker, 2.0, push_between(0.0, 0.1, -5.0)) == "fell"


def test_a_pick_reports_its_cause_at_each_stage(fetch, tracker):
    evaluation = Evaluation(policy=fetch, controller=tracker, task=Task.PICK, seed=0, stream=Stream.VALIDATION)
    trial, rng = evaluation.trial(0)
    policy = open_policy(fetch)
    causes = []
    with contextlib.ExitStack() as stack:
        turns = Turns(trial, rng, tracker, fetch.manifest, stack)
        policy.rng = turns.play.policy_rng
        while turns.advance():
            causes.append(turns.play.failure())
            turns.answer(policy.infer(turns.request)["actions"], 0.0)
    assert (causes[0], causes[-1], turns.play.failure()) == ("never gripped it", "did not hold it up", None)
    other_name = next(
        joint.parent.name for joint in trial.errand.house.spec.joints if joint.parent.name != trial.errand.target
    )
    assert replace(trial.errand, target=other_name).failure(turns.play.lockstep.truths) == "lifted another thing"


@pytest.mark.parametrize(
    ("expected_cause", "waypoints"),
    [
        (None, [(0.1, 0, 0.1), (0.3, 1, 0.1), (0.5, 1, 0)]),
        ("not lifted", [(0.1, 0, 0)]),
        ("dropped", [(0.1, 0, 0.2), (0.3, 1, 0.2), (0.34, 1, 0)]),
        ("misplaced", [(0.1, 0, 0.1), (0.3, 0.5, 0.1), (0.5, 0.5, 0)]),
        ("tipped", [(0.1, 0, 0.1), (0.3, 1, 0.1), (0.5, 1, 0)]),
        ("not at rest", [(0.1, 0, 0.1), (0.3, 1, 0.1), (0.9, 1, 0)]),
        ("fell", [(0.1, 0, 0)]),
    ],
)
def test_a_box_carry_reports_its_cause(expected_cause, waypoints, tracker, rng, monkeypatch):
    """The robot stands, and the box is moved through `waypoints`: a time, a fraction of the way, and a height."""
    trial = carrying.CarryTrial.draw(rng, wide=False)
    trial = replace(trial, job=replace(trial.job, from_height=0.0, to_height=0.0, turn=0.0))
    half_depth, _, half_height = trial.box.half_size
    start = np.array([1.0, 0.0])
    goal = carrying._ahead(trial.job.drop_stance, carrying.STAND_OFF + half_depth)
    tick_count = 150 if expected_cause == "fell" else 55
    times, fractions, heights = np.array([(0, 0, 0), *waypoints]).T

    def move_box(twin):
        position = start + np.interp(twin.data.time, times, fractions) * (goal - start)
        rotation = from_euler(math.pi if expected_cause == "tipped" else 0.0, 0.0, 0.0)
        twin.data.joint("box").qpos = *position, half_height + np.interp(twin.data.time, times, heights), *rotation
        twin.data.joint("box").qvel = 0
        if expected_cause == "fell":
            KNOCK_OVER(twin)

    trial = replace(trial, box=replace(trial.box, position=(*start, half_height)))
    monkeypatch.setattr(
        carrying, "carry_reference", lambda _: np.tile(frames_of(np.tile(STAND, (2, 1)))[0], (tick_count, 1))
    )
    monkeypatch.setattr(carrying, "Twin", lambda *args, **kwargs: disturb_twin(Twin(*args, **kwargs), move_box))
    assert trial.failure(trial.run(tracker, rng).truths) == expected_cause


def test_the_tracker_and_estimator_benchmarks_count_a_fall(tracker, rng, monkeypatch):
    monkeypatch.setattr(
        "gofer_bench.conditions.Twin", lambda *args, **kwargs: disturb_twin(Twin(*args, **kwargs), KNOCK_OVER)
    )
    assert tracking_errors(Condition().run(tracker, steady_clip((0.3, 0, 0)), rng))["fell"]
    assert tracker_bench._velocity_error((0.3, 0), tracker, rng) == 0.3
    monkeypatch.setattr(estimator_bench, "_ACTIVITIES", ("turning",))
    monkeypatch.setattr(estimator_bench, "_step_microseconds", float)
    arguments = argparse.Namespace(
        controller="tracker", weights=None, runs=1, stream=Stream.VALIDATION, seed=0, workers=1
    )
    assert [row.ours for row in estimator_bench.run(arguments) if row.unit == "falls"] == [1]
