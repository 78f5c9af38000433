import os
import resource
import signal
import time

import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

from gofer_runtime.logs.format import read_log
from gofer_runtime.logs.store import LogStore
from gofer_runtime.operator_socket import ask
from running import is_alive, wait_for
from support import gofer, refusal


def test_a_run_is_logged_as_standard_mcap_and_replays_to_the_same_commands(start, request):
    daemon = start("--policy", "carry", "--instruction", "turn around")
    daemon.until(
        lambda status: ask(
            {"action": "pose", "time": time.monotonic() - 0.05, "x": 0, "y": 0, "yaw": status["yaw"]}, daemon.socket
        )["done"]
    )
    daemon.ctl("stop")
    daemon.until_ended()
    (log,) = daemon.logs.iterdir()

    with log.open("rb") as file:  # by another implementation of ROS 2's format, and through the file's index
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        topics = [
            channel.topic for channel in reader.get_summary().channels.values() if channel.message_encoding == "cdr"
        ]
        last = {channel.topic: decoded for _, channel, _, decoded in reader.iter_decoded_messages(topics)}
    assert (last["/state"].battery, last["/state"].variant, len(last["/state"].joints)) == (100, 5, 29)
    assert last["/estimate"].heading == pytest.approx(3.14, abs=0.5)
    assert last["/tick"].command_stiffness[3] == 150

    report = gofer("replay", log, "--policy", "carry")
    assert report["ticks"] > 200
    assert report["replans"] > 5
    assert report["largest_estimate_difference_m"] == report["largest_target_difference_rad"] == 0
    assert report["largest_reference_difference_rad"] < 1e-6
    assert 0 < report["largest_chunk_end_difference_m"] < 0.15  # its noise is drawn afresh
    assert "state: run" in report["events"]

    other = gofer("replay", log, "--controller", "twist2", "--weights", request.getfixturevalue("shared") / "models")
    assert not other["same_controller"]
    assert other["mean_target_difference_rad"] > 0.05


def test_a_log_cut_by_sigkill_loses_under_a_second(start):
    daemon = start()
    time.sleep(2)
    processes = daemon.until(bool)["processes"]
    killed = time.monotonic()
    os.killpg(os.getpgid(processes["logger"]), signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, processes.values())))
    daemon.socket.unlink(missing_ok=True)
    (log,) = daemon.logs.iterdir()
    assert killed - max(state["time"] for topic, _, state in read_log(log) if topic == "/state") < 1
    for size in (log.stat().st_size - 1, log.stat().st_size * 3 // 4):
        os.truncate(log, size)
        assert gofer("replay", log)["largest_target_difference_rad"] == 0
    os.truncate(log, 3)
    assert "is not a log from Gofer" in refusal("replay", log)


def test_fault_23_a_full_disk_or_a_stalled_logger_holds_up_no_tick(start):
    """The tracker shares nothing with the logger that it could wait on, so it must go on ticking through both."""
    daemon = start()
    status = daemon.until(bool)
    logger = status["processes"]["logger"]
    resource.prlimit(logger, resource.RLIMIT_FSIZE, (0, 0))
    time.sleep(1)
    assert daemon.until(bool)["processes"]["logger"] == logger
    os.kill(logger, signal.SIGSTOP)
    after = daemon.until(lambda status: status["processes"].get("logger", logger) != logger)
    assert (after["state"], after["last_stop"]) == ("stand", [])
    assert after["missed_ticks"] - status["missed_ticks"] <= 2  # room for a shared test machine's own stalls


def test_the_cap_deletes_only_the_oldest_of_gofers_own_logs(tmp_path):
    store, written = LogStore(tmp_path, cap=1000), []
    (tmp_path / "kept.mcap").write_bytes(bytes(5000))
    for _ in range(8):
        written.append(store.new_part())
        written[-1].write_bytes(bytes(store.part_size))
    assert set(tmp_path.iterdir()) == {tmp_path / "kept.mcap", *written[-3:]}
