"""Train, export and run a tracker, at a tiny size."""

import subprocess
import sys

from gofer_runtime.control.reference import TICK
from gofer_sdk import checkpoints
from support import gofer, walk


def test_a_tracker_is_distilled_improved_and_exported(tmp_path):
    sizes = ["--robots=32", "--ticks=8", "--clips=2", "--distil-rounds=6", "--ppo-rounds=14", "--workers=1"]
    gofer("train", "tracker", "--teacher", "tracker", "--out", tmp_path / "run", *sizes)
    assert checkpoints.describe(tmp_path / "run")["round"] == 14
    assert gofer("export", tmp_path / "run", "--out", tmp_path / "bundle")["radians"] < 1e-4
    (tmp_path / "walk.csv").write_text("\n".join(",".join(map(str, row[:36])) for row in walk((0.3, 0, 0), 30, TICK)))
    report = gofer(
        "track", tmp_path / "walk.csv", "--fps", 50, "--quaternion", "wxyz", "--controller", tmp_path / "bundle"
    )
    assert report["joint_error_rad"] < 0.3


def test_a_script_can_draw_first_and_train_later():
    script = "from gofer_sdk.scenes.renderer import RoomRenderer; RoomRenderer(); import torch._dynamo"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
