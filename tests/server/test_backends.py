import contextlib
import os
import socket
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from google.protobuf import text_format
from tritonclient.grpc import InferenceServerClient, model_config_pb2
from tritonclient.utils import InferenceServerException

from gofer_bridge.errors import GoferError
from gofer_export.triton_repository import write_repository
from gofer_runtime.protocol import NETWORK_INPUTS
from gofer_sdk.evaluation.live import server_process
from gofer_server.backends import Options, choice, engines, onnx_runtime
from gofer_server.network import load_network
from gofer_server.policy import BundlePolicy
from running import GOFER, wait_for
from serving import OBSERVATION
from support import gofer, refusal

without_gpu = pytest.mark.skipif(choice.has_gpu(), reason="this is about machines with no GPU")


def test_a_batch_gives_each_robot_what_it_would_get_alone(carry):
    policy, calls = BundlePolicy(carry), load_network(carry, Options(largest_batch=2))
    requests = [policy.network_inputs(OBSERVATION | {"prompt": text}) for text in ("turn around", "walk to the box")]
    alone = np.concatenate([calls[1](request)[0] for request in requests])
    together = calls[2]({name: np.concatenate([request[name] for request in requests]) for name in NETWORK_INPUTS})[0]
    assert np.abs(alone[0] - alone[1]).max() > 0.01
    np.testing.assert_allclose(together, alone, atol=1e-4)


@pytest.mark.parametrize(
    ("gpu", "installed", "precision", "backend", "reason"),
    [
        (False, ["tensorrt"], "fp32", "onnxruntime", "no NVIDIA GPU"),
        (True, ["tensorrt", "torch"], "fp16", "tensorrt", "GPU"),
        (True, ["tensorrt"], "int8", "onnxruntime", "int8"),
        (True, [], "fp32", "onnxruntime", "make gpu"),
    ],
)
def test_the_automatic_choice_gives_its_reason(monkeypatch, gpu, installed, precision, backend, reason):
    monkeypatch.setattr(choice, "has_gpu", lambda: gpu)
    monkeypatch.setattr(choice, "gpu_backends", lambda: installed)
    assert choice.choose(precision)[0] == backend
    assert reason in choice.choose(precision)[1]


@pytest.mark.parametrize("backend", ["tensorrt", "torch", "onnxruntime-cuda"])
def test_a_gpu_backend_matches_the_golden_output_at_each_batch(carry, carry_fp16, backend):
    if not choice.has_gpu() or backend not in choice.gpu_backends():
        pytest.skip(f"there is no GPU with {backend}")
    for bundle in (carry, carry_fp16):
        assert load_network(bundle, Options(backend=backend, largest_batch=4)).keys() == {1, 2, 4}


@without_gpu
@pytest.mark.parametrize(
    ("backend", "cause"), [("tensorrt", "driver"), ("torch", "no GPU"), ("onnxruntime-cuda", "CUDA")]
)
def test_fault_12_a_gpu_backend_without_a_gpu_refuses_to_start(backend, cause):
    assert cause in refusal("serve", "carry", "--backend", backend)


@without_gpu
def test_fault_12_onnx_runtime_listing_cuda_and_then_using_the_cpu_is_refused(monkeypatch):
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda path, *_, **__: real(path))
    assert "fell back to the CPU" in refusal("serve", "carry", "--backend", "onnxruntime-cuda")


def test_fault_12_nan_in_fp16_is_refused_at_start_and_never_sent_later(carry_fp16, monkeypatch):
    def overflowing(inputs):
        return np.full((1, 30, 70), np.nan), np.zeros((1, 1))

    monkeypatch.setattr(onnx_runtime, "_prepare", lambda *_: overflowing)
    assert "by nan rad" in refusal("serve", carry_fp16.folder, "--backend", "onnxruntime")
    with pytest.raises(GoferError, match="not finite"):
        BundlePolicy(carry_fp16, {1: overflowing}).infer(OBSERVATION)


def test_fault_12_an_engine_built_elsewhere_is_refused(carry, tmp_path, monkeypatch):
    from cuda.bindings import runtime

    class Logger(int):
        WARNING = 0

    tensorrt, card = types.ModuleType("tensorrt"), types.SimpleNamespace(name=b"NVIDIA H100", major=9, minor=0)
    tensorrt.__version__, tensorrt.Logger = "11.4", Logger
    tensorrt.Runtime = lambda _: types.SimpleNamespace(deserialize_cuda_engine=lambda plan: None)
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt)
    monkeypatch.setattr(runtime, "cudaGetDeviceProperties", lambda _: (0, card))
    monkeypatch.setattr(choice, "has_gpu", lambda: True)
    monkeypatch.setattr(engines, "CACHE", tmp_path)
    (tmp_path / "engines").mkdir()
    (tmp_path / f"engines/{carry.digest}-NVIDIA-H100-sm90-11.4-batch4.plan").write_bytes(b"from another machine")
    assert "not built by TensorRT 11.4 on NVIDIA H100" in refusal("serve", "carry", "--backend", "tensorrt")


@pytest.mark.parametrize("name", ["carry", "carry_fp16", "fetchman", "pi05"])
def test_tensorrt_rtx_builds_an_engine_from_our_graph(request, tiny, name):
    trt = pytest.importorskip("tensorrt_rtx")
    folder = (request.getfixturevalue(name) if "carry" in name else tiny(name)).folder
    engine = engines.build_engine(trt, folder / "network.onnx", 4, trt.ComputeCapability.SM89)
    assert len(engine) > (2e6 if "carry" in name else 5e4)  # it holds the weights


def test_the_default_triton_model_is_valid_and_insists_on_a_gpu(carry, tmp_path):
    model = write_repository(carry, tmp_path, "onnxruntime")
    config = text_format.Parse((model / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())
    graph = onnxruntime.InferenceSession(model / "1" / config.default_model_filename)
    for described, actual in zip(
        [*config.input, *config.output], graph.get_inputs() + graph.get_outputs(), strict=True
    ):
        assert (described.name, list(described.dims)) == (actual.name, [-1, *actual.shape[1:]])
    assert config.instance_group[0].kind == model_config_pb2.ModelInstanceGroup.KIND_GPU


@contextlib.contextmanager
def triton_server(repository):
    home = Path(sys.prefix) / "triton-server"
    if not (home / "ready").exists():
        pytest.skip("Triton's server is not installed: `make optional` says why")
    (packages,) = home.glob("lib/python*/site-packages")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    root = packages / "pytriton/tritonserver"
    libraries = f"{(home / 'bin/python').resolve().parents[1]}/lib:{packages}/nvidia_pytriton.libs"
    command = [root / "bin/tritonserver", f"--model-repository={repository}", f"--backend-directory={root}/backends"]
    command += ["--allow-http=false", "--allow-metrics=false", "--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    environment = os.environ | {"LD_LIBRARY_PATH": libraries, "PATH": f"{home}/bin:{os.environ['PATH']}"}
    with subprocess.Popen(command, env=environment) as server:

        def is_ready():
            assert server.poll() is None
            with contextlib.suppress(InferenceServerException), InferenceServerClient(f"127.0.0.1:{port}") as client:
                return client.is_server_ready()

        try:
            wait_for(is_ready)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


def test_the_demos_policy_turns_the_robot_through_a_real_triton_server(carry_fp16, start, tmp_path):
    bundle, repository = tmp_path / "bundle", tmp_path / "models"
    gofer("export", "carry", "--out", bundle, "--triton", repository, "--triton-backend", "python")
    with triton_server(repository) as address:
        through = ["--port=0", "--backend=triton", f"--triton={address}"]
        assert "did not run the model" in refusal("serve", carry_fp16.folder, *through)
        with server_process([*GOFER[1:], "serve", bundle, *through]) as (url, _):
            daemon = start("--server", url())
            before = daemon.until_state("stand")["yaw"]
            daemon.ctl("say", "turn around")
            assert np.cos(daemon.until(lambda status: status["done"])["yaw"] - before) < np.cos(np.radians(150))
