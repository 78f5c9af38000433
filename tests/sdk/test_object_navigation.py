"""Starts, names and scoring of `walk-to`, `find` and `absent`."""

import collections
import math
from dataclasses import replace

import numpy as np
import pytest

from gofer_bridge.camera import STOCK_CAMERA
from gofer_bridge.errors import GoferError
from gofer_runtime import protocol
from gofer_sdk.environments import TaskEnv
from gofer_sdk.evaluation.chase_camera import plan_chase_camera
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.evaluation.report import format_names, write_report
from gofer_sdk.evaluation.room_trial import RoomTrial, create_room_trial
from gofer_sdk.evaluation.staging import trial_for
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.navigation import Episode, Task, draw_episode, standing_at
from gofer_sdk.tasks.object_names import list_absent_names, list_wordings
from gofer_sdk.tasks.object_navigation import NavigationSampler
from gofer_sdk.tasks.room_source import open_test_assets
from gofer_sdk.tasks.route_distances import WalkableGrid
from rigged_trials import RiggedTrial, make_block, make_room, run_trial
from scripted_policy import ScriptedPolicy, make_base_manifest
from support import refusal


@pytest.fixture(scope="module")
def base(carry):
    """The bundle of a base policy, which only a scripted policy can stand in for."""
    manifest = make_base_manifest(carry.manifest)
    camera = manifest.camera.model_copy(update={"width": 672, "height": 384})
    return replace(carry, manifest=manifest.model_copy(update={"cameras": {protocol.IMAGE: camera}}))


@pytest.fixture(scope="module")
def divided_room():
    """A wall along x = 0 runs from the south wall to y = 2. The piano is east of it, and both chairs are west."""
    wall = make_block("obstacle", 0, -1, half_depth=0.05, half_width=3, height=2.4)
    return make_room(wall, make_block("piano", 1, 0), make_block("chair", -3, -3), make_block("chair", -3, 3))


def sample_episodes(room, manifest, task, count, names=()):
    sampler = NavigationSampler(room, manifest)
    return [sampler.sample_episode(task, np.random.default_rng(seed), names) for seed in range(count)]


def get_bearing_error(episode):
    x, y, yaw = episode.start
    return abs(math.remainder(math.atan2(episode.target.y - y, episode.target.x - x) - yaw, math.tau))


def test_a_route_is_straight_in_the_open_and_goes_around_a_wall(divided_room):
    grid = WalkableGrid(divided_room)
    distances = grid.compute_distances([divided_room.find("piano")])
    east, west = (distances[np.linalg.norm(grid.points - point, axis=1).argmin()] for point in ((3.25, 0), (-1, 0)))
    assert east == pytest.approx(2.0, abs=0.03)
    # Two tangents to a circle of 0.35 m around the wall's end, and the arc between them, less the piano's half size.
    assert west == pytest.approx(2.21 + 0.9 + 2.21 - 0.3, abs=0.25)


def test_names_are_drawn_uniformly_whatever_their_number_of_objects(divided_room, base):
    room = replace(divided_room, items=[*divided_room.items, *(make_block("chair", -3, y) for y in (-2, 2))])
    episodes = sample_episodes(room, base.manifest, Task.WALK_TO, 120)
    assert 45 <= collections.Counter(episode.kind for episode in episodes)["piano"] <= 75
    assert all(1.5 <= episode.route_length <= 6 for episode in episodes)
    assert room.clearance(np.array([episode.start[:2] for episode in episodes])) >= 0.6
    assert len({episode.instruction for episode in episodes}) > 12


@pytest.mark.parametrize("camera", [None, STOCK_CAMERA], ids=["zed2i", "d435i"])
def test_walk_to_starts_in_view_and_find_starts_out_of_view_in_the_same_room(camera, base):
    wall = make_block("obstacle", -1.5, -0.5, half_depth=0.05, half_width=3.5, height=2.4)
    room = make_room(wall, make_block("piano", 1, -1))
    manifest = base.manifest.with_head_camera(camera) if camera else base.manifest
    half_fov = manifest.camera.model.horizontal_fov / 2
    walks = sample_episodes(room, manifest, Task.WALK_TO, 40)
    assert max(map(get_bearing_error, walks)) < half_fov + 0.25  # the bottom of a pitched view is wider
    assert all(episode.start[0] > -1.5 or episode.start[1] > 3 for episode in walks)
    assert max(episode.route_length for episode in walks) > 4
    searches = sample_episodes(room, manifest, Task.FIND, 40)
    assert all(get_bearing_error(episode) > half_fov for episode in searches if episode.start[0] > -1.4)
    assert all(episode.start[0] > -1.5 or episode.start[1] > 2 for episode in searches)


def test_an_episode_does_not_depend_on_those_sampled_before_it(divided_room, base):
    last = sample_episodes(divided_room, base.manifest, Task.FIND, 5)[-1]
    alone = NavigationSampler(divided_room, base.manifest).sample_episode(Task.FIND, np.random.default_rng(4))
    assert (alone.start, alone.instruction) == (last.start, last.instruction)


def test_a_closed_vocabulary_policy_gets_only_names_that_it_knows(divided_room, carry):
    episodes = sample_episodes(divided_room, carry.manifest, Task.WALK_TO, 12)
    assert {episode.kind for episode in episodes} == {"chair"}
    with pytest.raises(GoferError, match="it has: piano"):
        sample_episodes(make_room(make_block("piano", 0, 0)), carry.manifest, Task.WALK_TO, 1)


@pytest.mark.parametrize("task", [Task.WALK_TO, Task.FIND, Task.ABSENT])
def test_a_base_policy_accepts_every_wording(task, base):
    assert list_wordings(task, "washing machine", base.manifest) == list_wordings(task, "washing machine", None)


def test_absent_names_leave_out_what_the_room_has_under_any_name():
    room = make_room(*(make_block(name, 0, 0) for name in ("couch", "floor lamp", "tv", "potted plants", "bedside")))
    assert set(list_absent_names(make_room())) - set(list_absent_names(room)) == {"sofa", "lamp", "television", "plant"}


@pytest.mark.parametrize(
    ("instruction", "expected_task", "expected_name"),
    [
        ("please walk over to the black piano", Task.WALK_TO, "piano"),
        ("find the chair by the window", Task.FIND, "chair"),
        ("walk to the piano, then go to the chair", Task.WALK_TO, "chair"),
        ("walk to the bathtub", Task.ABSENT, "bathtub"),
        ("turn left", Task.TURN_AROUND, None),
    ],
)
def test_a_demo_is_staged_for_any_description(instruction, expected_task, expected_name, divided_room, base, rng):
    trial = trial_for(instruction, base.manifest.with_head_camera(STOCK_CAMERA), rng, divided_room)
    assert (trial.episode.task, trial.episode.kind) == (expected_task, expected_name)
    assert (trial.views["head"], trial.time_limit) == ((672, 384), 90)
    assert trial.camera.tilt == pytest.approx(STOCK_CAMERA.tilt)


def test_the_report_scores_any_object_of_the_name_and_the_outcome(base, tracker, tmp_path):
    """The robot walks 0.9 m along x, to the end of a long sofa whose centre is 50 degrees to its left."""
    sofas = make_block("sofa", -3, -3), make_block("sofa", 1.9, 1.3, half_width=1.5)
    room = make_room(*sofas)
    walk = Episode(Task.WALK_TO, room, (0, 0, 0), "go to the sofa", "sofa", targets=sofas, route_length=1.65)
    absent = Episode(Task.ABSENT, room, (0, 0, math.pi), "find the bed", "bed")
    results = []
    for episode, outcome in ((walk, "succeeded"), (walk, "blocked"), (absent, "not_found"), (absent, "succeeded")):
        policy = ScriptedPolicy(base.manifest, reply_count=5 if episode is walk else 1, outcome=outcome)
        results.append(run_trial(RiggedTrial.wrap(create_room_trial(episode, base.manifest)), base, tracker, policy))
    assert [result.failure for result in results] == [None, "ended blocked", None, "ended succeeded"]
    report = Evaluation(policy=base, controller=tracker, task=Task.WALK_TO, seed=0).summarise(results)
    assert report["outcomes"] == {"succeeded": 2, "blocked": 1, "not_found": 1}
    assert 0.9 < report["path_efficiency"] <= 1
    assert [(name, row["successes"], row["episodes"]) for name, row in report["names"].items()] == [
        ("bed", 1, 2),
        ("sofa", 1, 2),
    ]
    assert format_names({"walk-to": report}).splitlines()[2].split()[:5] == ["walk-to", "sofa", "1", "of", "2"]
    write_report(tmp_path / "report.html", "title", {"walk-to": report}, [])
    assert "<td>sofa</td><td>1 of 2</td>" in (tmp_path / "report.html").read_text()


def test_a_detour_lowers_the_path_efficiency(base, tracker):
    """The robot walks 0.9 m sideways, which brings it 0.3 m nearer to the footprint."""
    sofa = make_block("sofa", 1.0, 1.1)
    episode = Episode(Task.WALK_TO, make_room(sofa), (0, 0, 0), "go to the sofa", "sofa", targets=(sofa,))
    episode = replace(episode, route_length=math.hypot(0.75, 0.85))
    policy = ScriptedPolicy(base.manifest, command=(0, 0.25, 0), reply_count=8)
    result = run_trial(RiggedTrial.wrap(create_room_trial(episode, base.manifest)), base, tracker, policy)
    assert result.path_efficiency == pytest.approx(0.4, abs=0.15)


@pytest.mark.parametrize(("inference_ms", "expected_delay"), [(15, 0.06), (300, 0.36)])
def test_replies_are_late_by_an_inference_time_over_20_ms(inference_ms, expected_delay, base, tracker):
    episode = Episode(Task.ABSENT, make_room(), (0, 0, 0), "find the bed", "bed")
    trial = RiggedTrial.wrap(create_room_trial(episode, base.manifest))
    policy = ScriptedPolicy(base.manifest, reply_count=1, outcome="not_found")
    evaluation = Evaluation(policy=base, controller=tracker, task=Task.ABSENT, seed=0, inference_ms=inference_ms)
    play = evaluation.play(trial, np.random.default_rng(0), policy=policy)
    assert play._run.planner.plan["latency"] == pytest.approx(expected_delay, abs=0.045)


def test_the_policy_is_opened_once_and_its_inference_time_is_measured(base, tracker, monkeypatch):
    clock = [0.0]
    opened = []

    class SlowPolicy(ScriptedPolicy):
        def infer(self, request):
            clock[0] += 0.25 if self.requests else 9.0
            return super().infer(request)

    def open_policy(bundle):
        opened.append(bundle)
        return SlowPolicy(bundle.manifest, reply_count=1, outcome="not_found")

    monkeypatch.setattr("gofer_sdk.evaluation.closed_loop.open_policy", open_policy)
    monkeypatch.setattr("gofer_sdk.evaluation.closed_loop._open_policies", {})
    monkeypatch.setattr("gofer_sdk.evaluation.closed_loop.time.perf_counter", lambda: clock[0])
    monkeypatch.setattr(RoomTrial, "cameras", RiggedTrial.cameras)
    report = Evaluation(policy=base, controller=tracker, task=Task.ABSENT, seed=0, absent_names=("harp",)).run(2, 1)
    assert (report["inference_ms"], report["successes"], list(report["names"]), len(opened)) == (250, 2, ["harp"], 1)


def test_an_environment_passes_a_base_policy_its_memory_and_scores_its_outcome(base, monkeypatch):
    monkeypatch.setattr("gofer_sdk.api.open_policy_bundle", lambda *_: base)
    policy = ScriptedPolicy(base.manifest, command=(0, 0, 0), reply_count=2, outcome="not_found")
    episode = Episode(Task.ABSENT, make_room(), (0, 0, 0), "find the bed", "bed")
    trial = RiggedTrial.wrap(create_room_trial(episode, base.manifest))
    with TaskEnv(lambda _: trial, like="carry-base") as environment:
        observation, info = environment.reset(seed=0)
        observation, _, _, _, info = environment.step(policy.infer(observation | info))
        assert observation in environment.observation_space
        assert environment.step(policy.infer(observation | info))[1:] == (1, True, False, {"failure": None})


def test_the_chase_camera_stays_on_the_robots_side_of_a_wall(divided_room):
    path = np.array([standing_at((0.6 + step / 50, -2, 0)) for step in range(40)])
    eyes = np.array([eye for eye, _ in plan_chase_camera(divided_room, path)])
    assert eyes[:, 0].min() > 0.1
    assert np.abs(eyes[:, :2]).max() < 4
    assert np.linalg.norm(eyes[:, :2] - path[:, :2], axis=1).min() > 1.5


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        (("eval", "carry", "--task", "find"), "try `carry-base`"),
        (("eval", "carry", "--task", "walk-to", "--absent", "piano"), "is for --task absent"),
        (("eval", "fetch", "--task", "fetch", "--camera", "d435i"), "leave out --camera"),
        (("demo", "stop"), "nothing to stop"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, expected_cause):
    assert expected_cause in refusal(*arguments)


def test_assets_furnish_the_rooms_from_their_test_split(base, tracker, shared):
    assets = open_test_assets(shared / "data/assets")
    evaluation = Evaluation(policy=base, controller=tracker, task=Task.FIND, seed=0, assets=assets)
    episode = evaluation.trial(0)[0].episode
    assert {mesh.split for mesh in assets.meshes} == {"test"}
    assert episode.room.interior is not None
    assert 1.5 <= episode.route_length <= 6


def test_a_compact_policy_keeps_its_walks_in_plain_rooms(carry, tracker):
    trial, _ = Evaluation(policy=carry, controller=tracker, task=Task.WALK_TO, seed=0).trial(0)
    expected = draw_episode(Task.WALK_TO, generator(Stream.EVALUATION, 0, 0, 0))
    assert (trial.episode.start, trial.instruction, trial.time_limit) == (expected.start, expected.instruction, 30)
