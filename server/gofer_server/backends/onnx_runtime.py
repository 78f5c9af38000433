"""ONNX Runtime with I/O binding: on the CPU, and on CUDA with a CUDA graph for each batch size."""

import functools
from typing import Any

import numpy as np
import onnxruntime

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import Bundle, session_options
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.protocol import NETWORK_OUTPUTS
from gofer_server.backends import Inputs, Options, Prepare, Run

_CUDA = "CUDAExecutionProvider"


def load(bundle: Bundle[PolicyManifest], options: Options) -> Prepare:
    return functools.partial(_prepare, _session(bundle, options, "CPUExecutionProvider"), "cpu")


def load_cuda(bundle: Bundle[PolicyManifest], options: Options) -> Prepare:
    if _CUDA not in onnxruntime.get_available_providers():
        raise GoferError("this onnxruntime has no CUDA: run `make gpu`, or pass --backend onnxruntime")
    onnxruntime.preload_dlls()
    # Capture fails, rather than run slowly, if any node that holds data is left to the CPU.
    session = _session(bundle, options, (_CUDA, {"enable_cuda_graph": "1", "use_tf32": "0"}))
    if session.get_providers()[0] != _CUDA:
        raise GoferError("ONNX Runtime could not start CUDA and fell back to the CPU: its messages above say why")
    return functools.partial(_prepare, session, "cuda")


def _session(bundle: Bundle[PolicyManifest], options: Options, provider: Any) -> Any:
    path = bundle.folder / bundle.manifest.graph
    return onnxruntime.InferenceSession(path, session_options(options.threads), [provider], enable_fallback=False)


def _prepare(session: Any, device: str, example: Inputs) -> Run:
    binding, settings, size = session.io_binding(), onnxruntime.RunOptions(), len(example["state"])
    settings.add_run_config_entry("gpu_graph_id", str(size))
    shapes = {value.name: (size, *value.shape[1:]) for value in session.get_outputs()}

    def buffer(values: Array) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(values, device, 0)

    inputs = {value.name: buffer(example[value.name].copy()) for value in session.get_inputs()}
    outputs = {name: buffer(np.zeros(shapes[name], np.float32)) for name in NETWORK_OUTPUTS}
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for name, value in outputs.items():
        binding.bind_ortvalue_output(name, value)

    def run(request: Inputs) -> list[Array]:
        for name, value in inputs.items():
            value.update_inplace(np.ascontiguousarray(request[name]))
        session.run_with_iobinding(binding, settings)
        return [value.numpy().copy() for value in outputs.values()]

    return run
