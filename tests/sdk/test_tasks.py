import collections
from dataclasses import replace

import numpy as np
import pytest

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.twin.twin import TRUTH
from gofer_sdk.scenes.furniture import KINDS, OBSTACLE, Design
from gofer_sdk.scenes.room import Item, furnished_room
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.navigation import Episode, Task, draw_episode, standing_at, two_targets
from gofer_sdk.tasks.scoring import failure


def test_rooms_hold_several_kinds_in_varied_shapes_whose_looks_say_nothing_of_the_kind(rng):
    items = collections.defaultdict(list)
    for _ in range(500):
        room = furnished_room(rng)
        assert 4 <= len({item.kind for item in room.items}) == len(room.items)
        for item in room.items:
            items[item.kind].append(item)
    assert set(items) == set(KINDS)
    for same in items.values():
        assert len({tuple(solid.shape for solid in item.design.main + item.design.trim) for item in same}) >= 2
        assert np.std([item.design.height for item in same]) > 0.05
    looks = [
        np.mean([(*item.finishes[0].colour, item.finishes[0].texture / 24) for item in same], 0)
        for same in items.values()
    ]
    assert np.ptp(looks, axis=0).max() < 0.07


def test_walk_to_starts_in_range_with_the_target_in_view_and_a_quarter_have_an_obstacle_on_the_line(rng):
    gaps, obstacles = [], 0
    for _ in range(200):
        episode = draw_episode(Task.WALK_TO, rng)
        target, start = episode.target, np.array(episode.start[:2])
        assert target.kind in episode.instruction
        gaps.append(target.gap(start))
        point = HEAD_CAMERA.project(standing_at(episode.start), np.array([target.middle]))
        assert ((point > 0) & (point < 1)).all()
        if obstacle := episode.room.find(OBSTACLE):
            obstacles += 1
            assert obstacle.gap(np.linspace(start, (target.x, target.y), 200)).min() == 0
    assert 1.5 <= min(gaps) < 1.6
    assert 3.9 < max(gaps) <= 4
    assert 35 <= obstacles <= 65


def test_the_other_object_control_changes_only_the_name(rng):
    first, second = two_targets(rng)
    assert (first.room, first.start) == (second.room, second.start)
    assert first.target is not second.target


def test_no_seed_of_another_stream_draws_an_evaluation_episode():
    draws = [
        generator(stream, seed, index).random() for stream in Stream for seed in (0, 4, 2**32) for index in range(5)
    ]
    assert len(set(draws)) == len(draws)


def run_ending_at(x, y, degrees, creep=0.0, **mishaps):
    truths = np.zeros(100, TRUTH)
    truths["time"] = np.arange(100) / 10
    for row, share in enumerate(np.minimum(np.arange(100) / 80, 1)):
        truths["qpos"][row] = standing_at((share * x + creep * row / 10, share * y, share * np.radians(degrees)))
    for name, value in mishaps.items():
        truths[name] = value
    return truths


@pytest.mark.parametrize(
    ("truths", "done", "expected"),
    [
        (run_ending_at(1.55, 0, 28), True, None),
        (run_ending_at(1.45, 0, 0), True, "too far"),
        (run_ending_at(2, 0, -32), True, "not facing it"),
        (run_ending_at(2, 0, 0), False, "never finished"),
        (run_ending_at(0.5, 0, 0, creep=0.15), True, "not standing still"),
        (run_ending_at(2, 0, 0, hit=True), True, "hit something"),
        (run_ending_at(2, 0, 0, hit=True, fell=True), True, "fell"),
    ],
)
def test_walk_to_is_judged_by_the_footprint(truths, done, expected, rng):
    room = furnished_room(rng)
    table = Item("table", Design([], [], 0.2, 0.5, 0.7), 3.0, 0.0, np.pi / 2, room.items[0].finishes)
    assert (
        failure(Episode(Task.WALK_TO, replace(room, items=[table]), (0, 0, 0), "", "table"), truths, done) == expected
    )


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ((0.4, 0, 155), None),
        ((0, 0, -205), None),
        ((0, 0, 145), "wrong angle"),
        ((0, 0, 540), "wrong angle"),
        ((0.4, 0.4, 180), "wandered"),
    ],
)
def test_turn_around_is_judged_by_the_angle_turned(end, expected, rng):
    assert failure(draw_episode(Task.TURN_AROUND, rng), run_ending_at(*end), True) == expected
