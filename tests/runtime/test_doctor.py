import configparser
import ctypes
import json
import os
import resource
import socket
import subprocess
from pathlib import Path

from running import GOFER


def test_the_doctor_names_a_fix_for_each_thing_that_is_wrong(tmp_path, server):
    (tmp_path / "cameras.toml").write_text('[head]\nsource = "/dev/video-absent"\n')
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        arguments = [
            "--interface",
            "absent0",
            "--cameras",
            tmp_path / "cameras.toml",
            "--server",
            f"ws://127.0.0.1:{closed.getsockname()[1]}",
        ]
        result = subprocess.run([*GOFER, "doctor", "--json", *arguments], stdout=subprocess.PIPE)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == 1
    assert list(checks) == ["interface", "DDS", "camera head", "server", "real-time permission", "jitter"]
    for name, fix in (
        ("interface", "choose from"),
        ("camera head", "check that it is connected"),
        ("server", "gofer serve"),
    ):
        assert not checks[name]["ok"]
        assert fix in checks[name]["detail"]
    assert (
        "ok    server: a policy with"
        in subprocess.run([*GOFER, "doctor", "--server", server], stdout=subprocess.PIPE, text=True).stdout
    )


def test_the_daemon_runs_without_real_time_priority(start):
    def drop_it():
        resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
        ctypes.CDLL(None).prctl(24, 23)  # PR_CAPBSET_DROP, CAP_SYS_NICE

    daemon = start("--policy", "carry", "--instruction", "turn around", preexec_fn=drop_it)
    status = daemon.until(lambda status: status["yaw"] > 1)
    assert os.sched_getscheduler(status["processes"]["link"]) == os.SCHED_OTHER


def test_stopping_the_systemd_unit_can_never_kill_the_daemon():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(Path(__file__).parents[2] / "deploy/gofer.service")
    wanted = {"KillMode": "process", "SendSIGKILL": "no", "TimeoutStopSec": "infinity", "OOMPolicy": "continue"}
    assert {key: unit["Service"][key] for key in wanted} == wanted
