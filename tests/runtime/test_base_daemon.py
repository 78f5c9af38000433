"""A scripted base policy through the daemon, in real time: free text, outcomes, memory and the log."""

import contextlib
import io
import json
import os
import signal
import threading
import time

import pytest

from gofer_bridge.errors import GoferError
from gofer_runtime import cli, protocol
from gofer_runtime.logs.format import read_log
from gofer_runtime.operator_socket import ask
from gofer_sdk.evaluation.replay import Replay
from running import wait_for
from scripted_policy import DETECTION, FREE_FLOOR, ScriptedPolicy
from serving import our_server
from support import refusal


class SlowPolicy(ScriptedPolicy):
    """Replies only while `may_reply` is set, and refuses any prompt that names a piano."""

    def __init__(self, manifest):
        super().__init__(manifest, command=(0, 0, 0.6))
        self.may_reply = threading.Event()
        self.may_reply.set()
        self.blocked_count = 0

    def infer(self, request):
        if "piano" in request[protocol.PROMPT]:
            raise GoferError("no pianos")
        if not self.may_reply.is_set():
            self.blocked_count += 1
            self.may_reply.wait()
        time.sleep(0.2)
        return super().infer(request)

    def block_next_reply(self):
        blocked_count = self.blocked_count
        self.may_reply.clear()
        wait_for(lambda: self.blocked_count > blocked_count)


@pytest.fixture
def policy(carry):
    policy = SlowPolicy(carry.manifest)
    yield policy
    policy.may_reply.set()


@pytest.fixture
def daemon(start, policy, tmp_path):
    (tmp_path / "manifest.json").write_text(policy.manifest.model_dump_json())
    with our_server(policy.infer) as url:
        yield start("--server", url, "--manifest", tmp_path / "manifest.json")


def say_and_wait(daemon, text):
    """The exit status and the JSON report of `gofer ctl say --wait`."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exit_status = cli.main(["ctl", "say", "--wait", text, "--socket", str(daemon.socket), "--json"])
    return exit_status, json.loads(output.getvalue())


def test_free_text_ends_with_an_outcome_that_is_logged_and_the_log_replays(daemon, policy, carry, tracker):
    assert [daemon.ctl("status")[key] for key in ("instruction", "outcome", "done")] == [None, None, False]
    policy.reply_count = 2
    exit_status, status = say_and_wait(daemon, "Please walk over to the café table, then turn left")
    assert (exit_status, status["outcome"], status["state"], status["step"]) == (0, "succeeded", "stand", 1)
    assert status["instruction"] == "walk to the café table, turn left"
    policy.outcome = "not_found"
    exit_status, status = say_and_wait(daemon, "find the sofa, then turn left")
    assert (exit_status, status["outcome"], status["step"]) == (1, "not_found", 0)
    exit_status, status = say_and_wait(daemon, "walk to the piano")
    assert (exit_status, status["outcome"], status["reason"]) == (1, "failed", "the server refused: no pianos")
    earlier = ask({"action": "status", "instruction_id": 1}, daemon.socket)
    assert (earlier["outcome"], earlier["done"]) == ("succeeded", True)
    with pytest.raises(GoferError, match="no instruction 4"):
        ask({"action": "status", "instruction_id": 4}, daemon.socket)
    assert policy.requests[-1][protocol.CAMERA_POSE][2] == pytest.approx(1.26, abs=0.1)
    daemon.ctl("stop")
    daemon.until_ended()

    (log,) = daemon.logs.iterdir()
    perceptions = [message for topic, _, message in read_log(log) if topic == "/perception"]
    assert (perceptions[0]["detection"], perceptions[0]["free_floor"]) == (DETECTION, FREE_FLOOR)
    replayed = ScriptedPolicy(carry.manifest, policy.command, policy.reply_count)
    report = Replay(tracker, replayed).run(log)
    assert [each["outcome"] for each in report["outcomes"]] == ["succeeded", "not_found", "failed"]
    assert report["replans"] > 0
    assert report["largest_reference_difference_rad"] < 1e-6
    assert report["largest_chunk_end_difference_m"] < 1e-6
    for key in (protocol.PROMPT, protocol.MEMORY, protocol.CAMERA, protocol.CAMERA_POSE, protocol.IMAGE):
        original, again = ([request.get(key) for request in each.requests] for each in (policy, replayed))
        assert protocol.pack({key: again}) == protocol.pack({key: original})
    assert "the log is of a base policy" in refusal("replay", log, "--policy", "carry")


def test_a_new_planner_keeps_the_memory_and_stops_are_obeyed_while_a_reply_is_awaited(daemon, policy):
    first_id = daemon.ctl("say", "walk to the red armchair")["instruction_id"]
    wait_for(lambda: policy.requests)
    policy.block_next_reply()
    reply_count = len(policy.requests)
    os.kill(daemon.ctl("status")["processes"]["planner"], signal.SIGKILL)
    policy.block_next_reply()  # the replacement's first request
    policy.may_reply.set()
    wait_for(lambda: len(policy.requests) >= reply_count + 2)
    blocked_requests = policy.requests[reply_count : reply_count + 2]
    assert [int(request[protocol.MEMORY]) for request in blocked_requests] == [reply_count, reply_count]

    for action, expected in ((("say", "stop"), "cancelled"), (("remote",), "cancelled"), (("estop",), "failed")):
        daemon.ctl("say", "turn right")
        policy.block_next_reply()
        blocked_at = time.monotonic()
        daemon.ctl(*action)
        status = daemon.until(lambda status: status["outcome"] != "running", upright=False)
        assert time.monotonic() - blocked_at < 4  # the client would give up on the reply after 5 s
        assert (status["instruction"], status["outcome"]) == ("turn right", expected)
        policy.may_reply.set()
    replaced = ask({"action": "status", "instruction_id": first_id}, daemon.socket)
    assert (replaced["instruction"], replaced["outcome"]) == ("walk to the red armchair", "cancelled")
