import contextlib
import pickle
import socket
import threading
import time

import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from gofer_bridge.errors import GoferError
from gofer_runtime.client import PolicyClient
from gofer_runtime.protocol import pack, unpack
from serving import OBSERVATION, get, our_server, plain_server


def test_fault_9_an_inference_longer_than_the_keepalive_leaves_the_connection_and_healthz_alive():
    release = threading.Event()

    def slow(observation):
        release.wait(60)
        return observation

    with our_server(slow) as url, connect(url, proxy=None, ping_interval=0.2, ping_timeout=2) as client:
        client.recv()
        client.send([b"", pack({"request": 1})])  # in two fragments
        for _ in range(3):
            time.sleep(1)
            assert get(url, "/healthz") == (200, b"OK\n")
        release.set()
        assert unpack(client.recv()) == {"request": 1}


@pytest.mark.parametrize("trouble", ["late reply", "restart"])
def test_fault_10_the_client_reconnects_and_no_reply_answers_the_wrong_request(trouble):
    given_up = threading.Event()

    def infer(observation):
        if observation["request"] == 1:
            return None if trouble == "restart" else given_up.wait(60) and observation
        return observation

    with plain_server(infer) as url, contextlib.closing(PolicyClient(url, timeout=1)) as client:
        with pytest.raises(GoferError, match="no answer"):
            client.infer({"request": 1})
        given_up.set()
        assert [client.infer({"request": number}) for number in (2, 3)] == [{"request": 2}, {"request": 3}]


def test_fault_10_a_mute_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(GoferError, match="timed out"):
        PolicyClient(f"ws://127.0.0.1:{mute.getsockname()[1]}", timeout=0.2).infer({})


def array(dtype, shape):
    return msgpack.packb({"a": {b"__ndarray__": True, b"data": bytes(8), b"dtype": dtype, b"shape": shape}})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pickle.dumps(OBSERVATION), "not msgpack"),
        (lambda: array("O", [1]), "must hold numbers"),
        (lambda: array("<f4", [3]), "shape [3] came with 2 values"),
        (lambda: b"\x91" * 100_000, "not msgpack"),
        (lambda: bytes(100 * 2**20), "exceeds limit"),
        (lambda: pack({"image": np.zeros(1)}), "the keys are observation/image"),
    ],
    ids=["pickle", "objects", "wrong shape", "deep", "100 MB", "wrong key"],
)
def test_fault_11_a_bad_message_gets_its_cause_and_others_are_served(server, make, cause):
    with contextlib.closing(PolicyClient(server)) as other, connect(server, proxy=None) as client:
        other.connect()
        client.recv()
        try:
            client.send(make())
            answer = client.recv(30)
        except ConnectionClosed as closed:
            answer = closed.rcvd.reason
        assert cause in answer
        assert "Traceback" not in answer
        assert other.infer(OBSERVATION)["actions"].shape == (30, 70)
