"""The shipped policy and tracker on a few validation episodes. docs/benchmarks.md has the full figures."""

import json
import subprocess
import sys

import av
import numpy as np
import pytest

from gofer_bridge.twin.twin import Twin
from gofer_runtime.control.reference import QPOS
from gofer_runtime.planning.merger import Merger
from gofer_sdk.evaluation.carrying import CarryTrial
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import from_a_stand, play, tracking_errors
from gofer_sdk.motion.box_carry import carry_reference
from gofer_sdk.motion.generated import everyday_clip
from gofer_sdk.seeds import Stream, generator
from support import gofer


def evaluate(task, episodes, *options):
    return gofer("eval", "carry", "--task", task, "--episodes", episodes, "--validation", "--workers", 1, *options)


@pytest.mark.parametrize("task", ["walk-to", "turn-around"])
def test_the_policy_succeeds_with_clean_steps(task):
    report = evaluate(task, 10)
    assert report["successes"] >= 9
    assert report["falls"] == 0
    assert min(report["foot_lift_m"], report["reference_foot_lift_m"]) > 0.035
    assert max(report["foot_slide_m_per_s"], report["reference_foot_slide_m_per_s"]) < 0.1


@pytest.mark.parametrize("task", ["pick-floor", "put-floor", "pick-surface", "put-surface"])
def test_the_policy_handles_boxes(task):
    report = evaluate(task, 4)
    assert (report["successes"] >= 2, report["falls"]) == (True, 0)


def test_with_the_image_blanked_success_collapses():
    assert evaluate("walk-to", 4, "--control", "blank-image")["successes"] == 0


def test_with_another_object_named_it_goes_to_that_one():
    assert evaluate("walk-to", 8, "--control", "other-object")["successes"] >= 7


def test_a_seed_fixes_the_result_however_many_workers_run():
    options = "turn-around", 2, "--inference-ms", 0
    assert evaluate(*options) == evaluate(*options, "--workers", 2) != evaluate(*options, "--seed", 1)


def test_the_tracker_follows_generated_motion(tracker):
    results = []
    for index in range(4):
        frames = from_a_stand(everyday_clip(rng := generator(Stream.VALIDATION, 0, index)))
        play(lockstep := Lockstep(Twin(frames[0, :QPOS], rng), tracker), frames)
        results.append(tracking_errors(lockstep))
    assert not any(result["fell"] for result in results)
    assert np.mean([(result["root_error_m"], result["palm_error_m"]) for result in results], axis=0).max() < 0.04


def test_the_tracker_carries_a_box_by_friction_and_only_when_the_flags_say_so(tracker):
    def outcome(index, flags):
        trial = CarryTrial.draw(rng := generator(Stream.VALIDATION, 0, index), wide=False)
        lockstep = trial.run(tracker, rng, flags)
        assert lockstep.twin.model.neq == 0
        return trial.failure(lockstep.truths)

    assert [outcome(index, True) for index in range(6)].count(None) >= 5
    assert None not in [outcome(index, False) for index in range(3)]


def test_the_demo_succeeds_without_the_training_libraries_and_writes_both_views(tmp_path):
    for module in ("torch", "pandas", "pyarrow", "onnx", "scipy"):
        (tmp_path / f"{module}.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "gofer_runtime", "demo", "Walk to the TABLE!", "--video", "my clip.mp4", "--json"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert (report["success"], report["fell"]) == (True, False)
    assert report["ticks"] > 100
    assert {"missed_ticks", "cpu_percent"} <= report.keys()
    assert all(0 < report[key]["p50"] <= report[key]["p99"] for key in ("tick_ms", "replan_ms", "inference_ms"))
    with av.open(tmp_path / "my clip.mp4") as video:
        frames = np.array([frame.to_ndarray(format="gray") for frame in video.decode(video=0)], float)
    assert len(frames) == pytest.approx(15 * report["seconds"], abs=2)
    for view in np.split(frames, 2, axis=2):
        assert np.abs(view[0] - view[-1]).max() > 60


def test_a_hold_does_not_drop_a_held_box(tracker):
    trial = CarryTrial.draw(rng := generator(Stream.VALIDATION, 0, 1), wide=False)
    frames, merger = carry_reference(trial.job), Merger()
    walking = np.flatnonzero(np.linalg.norm(frames[:, :2], axis=1) > 1)[0]
    play(lockstep := Lockstep(Twin(frames[0, :QPOS], rng, trial.supports(), box=trial.box), tracker), frames[:walking])
    merger.reference["first_tick"], merger.reference["length"], merger.reference["frames"][:5] = (
        walking,
        5,
        frames[walking:][:5],
    )
    merger.cut_short(lockstep.now + 1e-6)
    for _ in range(400):
        lockstep.follow(merger.reference)
    boxes = lockstep.truths["box"]
    assert boxes[-1, 2] > 0.7
    assert np.linalg.norm(boxes[-1, :3] - boxes[-200, :3]) < 0.03
