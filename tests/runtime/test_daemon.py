"""The daemon on the twin, in real time."""

import json
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from gofer_runtime.operator_socket import ask
from gofer_sdk.evaluation.live import serving_bundle
from running import GOFER, is_alive, wait_for
from support import refusal, write_video


def test_an_operator_can_instruct_hold_and_stop(start, server):
    daemon = start("--server", server)
    status = daemon.until(lambda status: status["cameras"]["head"])
    assert (status["state"], status["gantry"]) == ("stand", False)
    assert {"link", "tracker", "camera", "planner", "logger", "supervisor", "twin"} <= status["processes"].keys()
    assert daemon.socket.stat().st_mode & 0o077 == 0
    assert ": try " in refusal("ctl", "say", "dance", "--socket", daemon.socket)
    assert "already armed" in refusal("ctl", "arm", "--socket", daemon.socket)

    assert daemon.ctl("say", "Turn around!")["state"] == "run"
    assert daemon.until(lambda status: status["done"])["yaw"] == pytest.approx(np.pi, abs=0.4)
    daemon.ctl("say", "turn", "around")
    daemon.until(lambda status: status["yaw"] > 4)
    daemon.ctl("hold")
    status = daemon.until_state("stand")
    assert status["yaw"] < 5.5
    assert (status["done"], status["outcome"]) == (True, "cancelled")

    daemon.ctl("stop")
    assert daemon.until_ended() == 0
    assert "no daemon answers" in refusal("ctl", "status", "--socket", daemon.socket)


def test_the_policys_done_ends_each_step_of_a_chain_and_a_new_planner_keeps_its_place(start):
    daemon = start("--policy", "carry")
    assert "does not know 'dance'" in refusal("ctl", "say", "turn around, dance", "--socket", daemon.socket)
    daemon.ctl("say", "turn around, then turn back")
    second = daemon.until(lambda status: status["step"] == 1)
    assert (second["yaw"], second["done"]) == (pytest.approx(np.pi, abs=0.4), False)
    os.kill(second["processes"]["planner"], signal.SIGKILL)
    last = daemon.until(lambda status: status["done"])
    assert (last["yaw"], last["outcome"]) == (pytest.approx(2 * np.pi, abs=0.6), "succeeded")


def test_an_evaluation_runs_through_the_daemon_too():
    options = "--task", "turn-around", "--episodes", "1", "--validation", "--live", "--json"
    assert json.loads(subprocess.check_output([*GOFER, "eval", "carry", *options]))["successes"] == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_each_process_is_replaced_mid_stride_and_the_task_still_ends(start, how):
    daemon = start("--policy", "carry")
    for victims in (("link", "supervisor", "tracker", "logger"), ("planner", "server", "camera")):
        began = daemon.ctl("say", "turn around")["yaw"]
        for turned, name in enumerate(victims, start=1):
            before = daemon.until(lambda status, yaw=began + 0.4 * turned: status["yaw"] > yaw)
            os.kill(pid := before["processes"][name], how)
            after = daemon.until(lambda status, name=name, pid=pid: status["processes"].get(name, pid) != pid)
            assert not is_alive(pid)  # so no late SIGCONT can bring it back
            assert after["yaw"] > before["yaw"] - 0.15
        assert daemon.until(lambda status: status["done"])["yaw"] - began == pytest.approx(np.pi, abs=0.4)


def test_when_the_server_dies_the_robot_steps_to_a_stand_and_resumes_when_it_is_back(start):
    with serving_bundle("carry") as (url, pid):
        address = url()
        daemon = start("--server", address, "--instruction", "turn around")
        daemon.until(lambda status: status["yaw"] > 0.3)
        os.kill(pid, signal.SIGKILL)
    time.sleep(3)
    stopped = daemon.until(bool)
    time.sleep(1)
    assert daemon.until(bool)["yaw"] == pytest.approx(stopped["yaw"], abs=0.05)
    assert stopped["yaw"] < 2.5
    with serving_bundle("carry", port=address.rpartition(":")[2]):
        assert daemon.until(lambda status: status["done"])["yaw"] == pytest.approx(np.pi, abs=0.4)


def test_the_keyboard_drives_only_while_a_key_repeats_and_has_an_emergency_stop(start):
    keys, terminal = pty.openpty()
    daemon = start("--drive", "keyboard", stdin=terminal)
    daemon.until(lambda status: os.write(keys, b"q") and status["yaw"] > 0.8)
    time.sleep(3)
    stopped = daemon.until(bool)
    os.write(keys, b"ffffff")
    assert daemon.until(lambda status: status["position"][2] < 0.66)["yaw"] == pytest.approx(stopped["yaw"], abs=0.1)
    os.write(keys, b"!")
    assert daemon.until_state("damp", upright=False)["last_stop"] == ["an emergency stop"]
    assert "arm it first" in refusal("ctl", "remote", "--socket", daemon.socket)
    os.killpg(daemon.process.pid, signal.SIGINT)
    assert daemon.until_ended() == 0


def test_fault_21_no_signal_or_closed_terminal_drops_a_robot_that_needs_an_operator(launch):
    keys, terminal = pty.openpty()
    daemon = launch("--robot", "sim", "--gantry", "--policy", "carry", stdin=terminal, stderr=terminal)
    assert daemon.until(lambda status: not status["faults"], upright=False)["gantry"]
    assert "--supported" in refusal("ctl", "arm", "--socket", daemon.socket)
    assert daemon.ctl("arm", "--supported")["state"] == "ramp"
    daemon.ctl("gantry", "down")
    daemon.until_state("stand")
    time.sleep(4)  # the rope goes slack

    group = daemon.process.pid
    for ending in (
        lambda: [os.killpg(group, signal.SIGINT) for _ in range(2)],
        lambda: os.killpg(group, signal.SIGTERM),
        lambda: (os.close(keys), os.killpg(group, signal.SIGHUP)),
        lambda: os.killpg(group, signal.SIGKILL),
    ):
        began = daemon.ctl("say", "turn around")["yaw"]
        daemon.until(lambda status, began=began: status["yaw"] > began + 0.3)
        ending()
        status = daemon.until_state("stand")
        assert status["stopping"]
        assert status["outcome"] == "cancelled"
    time.sleep(1)
    assert daemon.ctl("stop")["state"] == "stand"
    daemon.ctl("gantry", "up")
    time.sleep(3.5)
    assert daemon.ctl("stop", "--supported")["state"] == "passive"
    daemon.until_ended()


def test_fault_22_after_a_reader_and_then_everything_is_killed_nothing_leaks_and_a_restart_works(start):
    segments, daemon = set(Path("/dev/shm").iterdir()), start()
    assert "already running" in refusal("run", "--robot", "sim", "--socket", daemon.socket)
    os.kill(logger := daemon.until(bool)["processes"]["logger"], signal.SIGKILL)
    status = daemon.until(lambda status: status["processes"].get("logger", logger) != logger)
    os.killpg(os.getpgid(status["processes"]["supervisor"]), signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, status["processes"].values())))
    assert daemon.process.wait(20) == 1
    assert set(Path("/dev/shm").iterdir()) == segments
    start(socket=daemon.socket).until_state("stand")


def test_an_outside_pose_corrects_the_estimate(start):
    daemon, began = start(), time.monotonic()

    def slide(status):  # the source says that the robot is being moved sideways
        now = time.monotonic()
        ask({"action": "pose", "time": now - 0.1, "x": 5.0, "y": 0.2 * (now - began > 0.5), "yaw": 0.0}, daemon.socket)
        return status["position"][1] > 0.05

    assert abs(daemon.until(slide)["position"][0]) < 0.1


def test_several_cameras_run_at_once_and_one_that_was_missing_is_picked_up(start, tmp_path, rng):
    frames = list(rng.integers(256, size=(60, 48, 64, 3), dtype=np.uint8))
    write_video(tmp_path / "head.mp4", frames, 30)
    (tmp_path / "cameras.toml").write_text('[head]\nsource = "head.mp4"\n[wrist]\nsource = "wrist.mp4"\n')
    daemon = start("--cameras", tmp_path / "cameras.toml")
    daemon.until(lambda status: status["cameras"] == {"head": True, "wrist": False})
    write_video(tmp_path / "wrist.mp4", frames, 30)
    assert "camera-wrist" in daemon.until(lambda status: all(status["cameras"].values()))["processes"]
