"""The shipped `fetch` on a few validation episodes. docs/benchmarks.md has the full figures."""

import numpy as np
import pytest

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.planning.planner import Planner
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.houses import generated
from gofer_sdk.seeds import Stream
from gofer_sdk.tasks.navigation import ERRANDS, Task
from support import gofer, refusal


@pytest.fixture(scope="module")
def fetch():
    return open_bundle("fetch", PolicyManifest)


def evaluate(task, episodes, *options):
    return gofer("eval", "fetch", "--task", task, "--episodes", episodes, "--validation", "--workers", 1, *options)


def test_it_fetches_and_picks_bowls():
    report = evaluate("all", 6)
    assert (report["successes"] >= 8, report["falls"]) == (True, 0)


def test_with_the_images_blanked_it_fetches_nothing():
    assert evaluate("fetch", 2, "--control", "blank-image")["successes"] == 0


def test_eight_steps_of_a_chunk_are_executed_and_the_next_fades_in_before_it_ends(fetch, tracker, monkeypatch):
    accept, asked, left = Planner.accept, [], []

    def watching(planner, reply, now):
        reference = planner.merger.reference
        asked.append(float(planner.merger.anchor["time"]))
        left.append(0.02 * (reference["first_tick"] + reference["planned"]) - now)
        return accept(planner, reply, now)

    monkeypatch.setattr(Planner, "accept", watching)
    Evaluation(policy=fetch, controller=tracker, task=Task.FETCH, seed=0, stream=Stream.VALIDATION).run_episode(0)
    assert np.diff(asked) == pytest.approx(0.8, abs=0.021)
    assert min(left[1:]) > 1 / 3


def test_the_benchmarks_starts_are_fixed_and_a_change_in_the_houses_is_refused(fetch, tracker, monkeypatch):
    evaluations = [Evaluation(policy=fetch, controller=tracker, task=task, seed=0) for task in ERRANDS]
    assert all(each.is_benchmark and each.trial(index) for each in evaluations for index in (0, 37, 99))
    monkeypatch.setattr(generated, "_FROM_EDGE", (0.12, 0.18))
    with pytest.raises(GoferError, match="than benchmark 1 has"):
        evaluations[0].trial(0)


def test_each_policy_is_refused_the_others_tasks():
    assert "try `fetch`" in refusal("eval", "carry", "--task", "fetch")
    assert "try `carry`" in refusal("eval", "fetch", "--task", "walk-to")
    assert "try 'fetch the " in refusal("demo", "fetch the piano")
