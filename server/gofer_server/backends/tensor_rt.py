"""TensorRT 11, with a CUDA graph for each batch size."""

import functools
import sys
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.files import replacing
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.protocol import NETWORK_OUTPUTS
from gofer_server.backends import Inputs, Options, Prepare, choice
from gofer_server.backends.engines import build_engine, engine_path, logger


def load(bundle: Bundle[PolicyManifest], options: Options) -> Prepare:
    if not choice.has_gpu():
        raise GoferError("TensorRT needs an NVIDIA GPU and its driver, and finds none: pass --backend onnxruntime")
    import tensorrt as trt
    from cuda.bindings import runtime as cuda

    card = _checked(cuda.cudaGetDeviceProperties(0))
    gpu = f"{card.name.decode()} sm{card.major}{card.minor}"
    path = engine_path(bundle.digest, gpu, trt.__version__, options.largest_batch)
    if not path.exists():
        print(f"building {path}, which can take minutes", file=sys.stderr)
        with replacing(path) as partial:
            partial.write_bytes(build_engine(trt, bundle.folder / bundle.manifest.graph, options.largest_batch))
    runtime = trt.Runtime(logger(trt))
    if (engine := runtime.deserialize_cuda_engine(path.read_bytes())) is None:
        raise GoferError(f"{path} is damaged, or was not built by TensorRT {trt.__version__} on {gpu}: delete it")
    return functools.partial(_Replay, cuda, (runtime, engine))


class _Replay:
    def __init__(self, cuda: Any, owners: tuple[Any, Any], example: Inputs) -> None:
        self._cuda, self._owners, self._stream = cuda, owners, _checked(cuda.cudaStreamCreate())
        self._context = context = owners[1].create_execution_context()
        if context is None or not all(context.set_input_shape(name, values.shape) for name, values in example.items()):
            raise GoferError(f"TensorRT cannot run a batch of {len(example['state'])} here: pass a smaller --batch")
        self._outputs = {name: np.zeros(tuple(context.get_tensor_shape(name)), np.float32) for name in NETWORK_OUTPUTS}
        arrays = {**example, **self._outputs}
        self._memory = {name: int(_checked(cuda.cudaMalloc(values.nbytes))) for name, values in arrays.items()}
        for name, address in self._memory.items():
            context.set_tensor_address(name, address)

        # The first call after a change of shape does work that a graph cannot hold.
        self._upload(example)
        self._enqueue()
        _checked(cuda.cudaStreamSynchronize(self._stream))
        _checked(cuda.cudaStreamBeginCapture(self._stream, cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal))
        self._enqueue()
        self._graph = _checked(cuda.cudaGraphInstantiate(_checked(cuda.cudaStreamEndCapture(self._stream)), 0))

    def __call__(self, request: Inputs) -> list[Array]:
        cuda, outputs = self._cuda, {name: np.empty_like(values) for name, values in self._outputs.items()}
        self._upload(request)
        _checked(cuda.cudaGraphLaunch(self._graph, self._stream))
        for name, values in outputs.items():
            self._copy(values.ctypes.data, self._memory[name], values.nbytes)
        _checked(cuda.cudaStreamSynchronize(self._stream))
        return list(outputs.values())

    def _upload(self, request: Inputs) -> None:
        for name, values in request.items():
            packed = np.ascontiguousarray(values)  # pageable memory is staged before the call returns
            self._copy(self._memory[name], packed.ctypes.data, packed.nbytes)

    def _copy(self, target: int, source: int, size: int) -> None:
        cuda = self._cuda
        _checked(cuda.cudaMemcpyAsync(target, source, size, cuda.cudaMemcpyKind.cudaMemcpyDefault, self._stream))

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(int(self._stream)):
            raise GoferError("TensorRT could not run the engine: its messages above say why")


def _checked(returned: tuple[Any, ...]) -> Any:
    """Each CUDA call returns its status, and then its result."""
    if int(returned[0]):
        raise GoferError(f"CUDA failed with {returned[0].name}")
    return returned[-1]
