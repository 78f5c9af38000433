"""The shipped `carry-base` in closed loop, on validation episodes. docs/benchmarks.md has the full figures."""

import pytest

from support import gofer

pytestmark = pytest.mark.usefixtures("frozen_encoder")


def evaluate(task, episode_count, *options):
    return gofer(
        *("eval", "carry-base", "--task", task, "--episodes", episode_count, "--validation", "--workers", 1),
        *("--inference-ms", 400, "--control", "newest-frame", *options),
    )


def test_it_walks_to_named_objects_in_rooms_of_unseen_meshes(shared):
    report = evaluate("walk-to", 3, "--assets", shared / "data/assets", "--seed", 1)
    assert report["successes"] >= 2
    assert report["falls"] == 0
    assert report["foot_lift_m"] > 0.035


def test_it_turns_around_with_the_stock_camera():
    assert evaluate("turn-around", 1, "--camera", "d435i")["successes"] == 1
