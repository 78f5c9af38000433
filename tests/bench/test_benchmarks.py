"""Each benchmark runs, at a tiny size, and reports in the fixed form. No test judges a timing."""

import json
import os
import subprocess
import sys

import pytest
import torch

from running import GOFER
from support import gofer


def rows_of(*arguments):
    rows = gofer("bench", *arguments)["rows"]
    assert all(row.keys() == {"name", "unit", "ours", "baseline", "baseline_name", "headline"} for row in rows)
    assert all(row["baseline"] > 0 and row["baseline_name"] for row in rows if row["headline"])
    return {(row["name"], row["baseline_name"]): row for row in rows}


def test_tick_runs_and_finds_that_the_plain_loop_gives_the_same_targets():
    assert rows_of("tick", "--rounds", 1, "--no-demo")["tick at 50 Hz, p50", "numpy and ONNX Runtime"]["headline"]


def test_replan_gives_every_stage_and_each_process():
    rows = rows_of("replan", "--replans", 1)
    stages = [row["ours"] for (name, _), row in list(rows.items())[:12] if name.endswith("p50")]
    assert sum(stages) == pytest.approx(rows["replan overhead, p50", "openpi-client"]["ours"])
    assert ("CPU in a demo: link", None) in rows


def test_tracker_puts_ours_beside_both_peers(shared):
    options = "--clips", 1, "--boxes", 1, "--validation", "--workers", 1, "--weights", shared / "models"
    rows = rows_of("tracker", "--only", "generated", "carry", *options)
    for peer in ("TWIST2", "GR00T WBC"):
        row = rows["generated, on the estimator: palm error", peer]
        assert row["ours"] < row["baseline"]


def test_estimator_covers_each_activity():
    rows = rows_of("estimator", "--runs", 1, "--validation", "--workers", 1)
    drifts = {name.removesuffix(": drift"): row["ours"] for (name, _), row in rows.items() if name.endswith("drift")}
    assert drifts.keys() == {"walking", "turning", "squatting", "carrying", "pushed", "walking with an outside pose"}
    assert drifts["walking"] < 2


def test_faults_covers_delay_loss_and_partition():
    report = subprocess.check_output([*GOFER, "bench", "faults", "--trials", "1", "--network-trials", "5", "--json"])
    assert [row["ours"] for row in json.loads(report)["rows"] if row["unit"] == "falls"] == [0, 0]


def test_inference_gives_each_rows_error_and_races_the_fastest_peer():
    rows = rows_of("inference", "--only", "compact", "--seconds", 0, "--no-compile").values()
    assert all("rad and" in row["name"] for row in rows)
    (headline,) = (row for row in rows if row["headline"])
    assert headline["baseline"] == min(row["ours"] for row in rows if "ours" not in row["name"])


def test_serve_covers_1_4_and_16_robots_and_memory():
    names = [name for name, _ in rows_of("serve", "--rounds", 2, "--requests", 100)]
    assert {"1 robot, p50", "4 robots, p99", "16 robots, all at once, p99"} < set(names)
    assert names[-1] == "the server's memory after 100 requests"


def test_gpu_runs_from_source_alone_without_mujoco_or_the_servers_libraries(tmp_path):
    absent = ["mujoco", "pydantic", "websockets", "av", "mcap", "pandas", "pyarrow", "onnxscript"]
    program = f"import runpy, sys; sys.modules |= dict.fromkeys({absent}); runpy.run_module('gofer_bench')"
    options = ["gpu", "--rehearse", "--only", "compact", "pi05", "--report", tmp_path / "report", "--json"]
    report = subprocess.check_output(
        [sys.executable, "-c", program, *options], env=os.environ | {"TRITON_INTERPRET": "1"}
    )
    assert sum(row["headline"] for row in json.loads(report)["rows"]) == 2
    assert "rehearsal" in (tmp_path / "report").read_text()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_gpu_checks_every_installed_path(tmp_path):
    assert rows_of("gpu", "--only", "compact", "--report", tmp_path / "report")
    assert "FAILED" not in (tmp_path / "report").read_text()


def test_splats_is_beside_a_compositor_whose_picture_it_matches(scene):
    rows = rows_of("splats", scene.folder / "splats.ply", "--views", 1)
    assert len(rows) == 6
    assert all(int(name.split()[-5]) >= 40 for name, _ in rows)


def test_motion_gives_the_four_measures_for_both_models():
    names = {name for name, _ in rows_of("motion", "--plans", 12, "--validation", "--workers", 1)}
    assert {"navigation: waypoint error, raw", "interaction: wrist error, cleaned", "navigation: not executed"} <= names
    assert "interaction: foot slide, raw" in names


def test_generate_times_each_stage_and_the_command():
    names = {name for name, _ in rows_of("generate", "--episodes", 1, "--growth", 2, "--workers", 1)}
    assert {"rendering", "motion from diffusion, alone", "gofer generate, 2 episodes: largest process"} <= names


def test_train_times_both_stages(tmp_path):
    gofer("generate", "--out", tmp_path, "--episodes", 4, "--workers", 1)
    assert 0 < rows_of("train", tmp_path, "--steps", 2)["encoder: waiting for data", None]["ours"] < 100


def test_all_gives_the_time_and_memory_of_each_command():
    rows = gofer("bench", "all", "--only", "starts")["rows"]
    assert [row["unit"] for row in rows] == ["s", "MB"] * 4
    assert rows[0]["name"] == "--help"
    assert rows[-1]["ours"] > 50  # MB, of a server
