"""FetchMan's policy through the server and the daemon, in real time."""

import json
import os
import signal
import subprocess

import av

from gofer_runtime.logs.format import read_log
from running import GOFER
from support import gofer, refusal


def test_the_demo_fetches_the_bowl_without_the_training_libraries(tmp_path):
    for module in ("torch", "pandas", "pyarrow", "onnx"):
        (tmp_path / f"{module}.py").write_text("raise ImportError")
    command = [*GOFER, "demo", "Fetch the bowl", "--video", "clip.mp4", "--json"]
    # No two runs in real time are alike, and the policy does not always succeed.
    runs = (subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(3))
    assert any(json.loads(run.stdout)["success"] for run in runs)
    with av.open(tmp_path / "clip.mp4") as video:
        assert video.streams.video[0].frames > 60


def test_both_cameras_are_logged_and_replayed_and_a_lost_one_is_replaced(start):
    daemon = start("--policy", "fetch", "--instruction", "fetch the bowl")
    wrist = daemon.until(lambda status: status["state"] == "run")["processes"]["camera-wrist"]
    os.kill(wrist, signal.SIGKILL)
    daemon.until(lambda status: status["processes"].get("camera-wrist", wrist) != wrist and status["position"][0] > 0.3)
    daemon.ctl("stop")
    daemon.until_ended()
    (log,) = daemon.logs.iterdir()
    assert {"/chosen_frame", "/chosen_wrist_frame", "/camera/wrist"} <= {topic for topic, _, _ in read_log(log)}
    report = gofer("replay", log, "--policy", "fetch")
    assert report["replans"] > 0
    assert report["largest_reference_difference_rad"] < 1e-6
    assert report["largest_chunk_end_difference_m"] > 0  # the policy ran, with its noise drawn afresh
    assert "a command policy" in refusal("replay", log, "--policy", "carry")
