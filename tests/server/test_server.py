import contextlib
import socket

import numpy as np
import pytest
import trustme
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from gofer_bridge.errors import GoferError
from gofer_runtime.client import PolicyClient
from gofer_runtime.planning.frames import FrameIntake
from gofer_runtime.protocol import pack, unpack
from gofer_sdk.data import demonstrations
from gofer_sdk.evaluation.live import server_process
from gofer_sdk.tasks.modes import Mode
from gofer_server.policy import BundlePolicy
from running import GOFER
from serving import OBSERVATION, get
from support import refusal


def test_openpis_own_client_gets_a_chunk_that_turns(server):
    client = WebsocketClientPolicy(server)
    reply = client.infer(OBSERVATION)
    client._ws.close()
    assert server.startswith("ws://127.0.0.1:")
    assert "turn around" in client.get_server_metadata()["manifest"]["instructions"]
    assert reply["actions"].shape == (30, 70)
    assert 0.4 < reply["actions"][:, 2].sum() < 1.0
    assert reply["done"] < 0.5
    assert reply["server_timing"]["infer_ms"] > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": "sing"}, "does not know 'sing': try"),
        ({"prompt": 3}, "must be text"),
        ({"observation/state": np.zeros(69)}, "70 numbers"),
        ({"observation/state": np.full(70, np.nan)}, "not finite"),
        ({"observation/image": np.zeros((3, 376, 672), np.uint8)}, "height x width x 3"),
        ({"observation/image": np.zeros((376, 672, 3), np.float32)}, "uint8"),
        ({"observation/image": np.zeros((224, 224, 3), np.uint8)}, "without padding"),
    ],
)
def test_a_bad_request_gets_its_cause_and_the_client_recovers(server, change, message):
    with contextlib.closing(PolicyClient(server)) as client:
        with pytest.raises(GoferError, match=message):
            client.infer(OBSERVATION | change)
        assert client.infer(OBSERVATION)["actions"].shape == (30, 70)


def test_an_error_is_one_text_frame_and_then_code_1011(server):
    with connect(server, proxy=None) as connection:
        connection.recv()
        connection.send(pack({}))
        assert "has no 'observation/image'" in connection.recv()
        with pytest.raises(ConnectionClosedError) as closed:
            connection.recv()
    assert closed.value.rcvd.code == 1011


def test_a_web_page_cannot_connect(server):
    with pytest.raises(InvalidStatus, match="403"):
        connect(server, origin="http://localhost:9", proxy=None)


def test_a_port_in_use_is_named(server):
    assert "is in use" in refusal("serve", "carry", "--port", server.rpartition(":")[2])


def test_metrics_count_what_was_served_and_refused(server):
    def counts():
        status, body = get(server, "/metrics")
        assert status == 200
        samples = (sample for family in text_string_to_metric_families(body.decode()) for sample in family.samples)
        return {(sample.name, *sample.labels.values()): sample.value for sample in samples}

    before = counts()
    with contextlib.closing(PolicyClient(server)) as client:
        client.infer(OBSERVATION)
        with pytest.raises(GoferError):
            client.infer({})
    after = counts()
    for key in [("gofer_requests_total", "served"), ("gofer_requests_total", "refused"), ("gofer_batch_size_count",)]:
        assert after[key] - before[key] == 1
    assert after["process_resident_memory_bytes",] > 1e7


def test_any_other_address_needs_a_key(monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)  # it must not get as far as binding
    for key in ("", "short"):
        monkeypatch.setenv("GOFER_API_KEY", key)
        assert "needs a key" in refusal("serve", "carry", "--host", "0.0.0.0")


def test_over_tls_with_a_key_both_clients_are_served_and_strangers_are_not(tmp_path, monkeypatch):
    authority, key = trustme.CA(), "correct horse battery staple"
    issued = authority.issue_cert("127.0.0.1")
    for name, pem in (("ca", authority.cert_pem), ("cert", issued.cert_chain_pems[0]), ("key", issued.private_key_pem)):
        pem.write_to_path(tmp_path / name)
    assert "PEM certificate" in refusal("serve", "carry", "--tls", tmp_path / "key", tmp_path / "cert")
    monkeypatch.setenv("GOFER_API_KEY", key)
    with server_process([*GOFER[1:], "serve", "carry", "--port=0", "--tls", tmp_path / "cert", tmp_path / "key"]) as s:
        url = s[0]()
        assert url.startswith("wss://127.0.0.1:")
        with pytest.raises(GoferError, match="SSL_CERT_FILE"):
            PolicyClient(url).connect()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
        theirs, ours = WebsocketClientPolicy(url, api_key=key), PolicyClient(url)
        with contextlib.closing(theirs._ws), contextlib.closing(ours):
            assert {client.infer(OBSERVATION)["actions"].shape for client in (theirs, ours, ours)} == {(30, 70)}
        assert get(url, "/healthz") == (200, b"OK\n")
        assert get(url, "/metrics")[0] == 401
        assert get(url, "/metrics", Authorization=f"Api-Key {key}")[0] == 200
        for wrong in ("", key + "!"):
            monkeypatch.setenv("GOFER_API_KEY", wrong)
            with pytest.raises(GoferError, match="HTTP 401: the key is missing or wrong"):
                PolicyClient(url).connect()


def test_fault_8_the_network_sees_red_and_the_same_tensor_as_in_training(carry, rng, monkeypatch):
    policy, camera = BundlePolicy(carry), carry.manifest.camera
    red = np.tile(np.uint8([255, 0, 0]), (376, 672, 1))
    for frame in (red, rng.integers(256, size=red.shape, dtype=np.uint8)):
        monkeypatch.setattr(demonstrations.TwinCamera, "expose", lambda *_, frame=frame: frame)
        in_training = demonstrations.Demonstrations(modes=(Mode.WALK_TO,)).record(0, rng).images[:1]
        intake = FrameIntake(camera.width, camera.height)
        intake.take(0.0, frame)
        for sent in (frame, intake.frame["pixels"]):  # by any openpi client, and by the daemon
            seen = policy.network_inputs(unpack(pack(OBSERVATION | {"observation/image": sent})))["images"][0]
            np.testing.assert_array_equal(seen, in_training, strict=True)
        assert frame is not red or (seen == (255, 0, 0)).all()
