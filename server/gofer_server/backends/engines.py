"""Building TensorRT engines, and keeping them. `trt` is the module: `tensorrt`, or `tensorrt_rtx` in the tests."""

import functools
import re
from pathlib import Path
from typing import Any

from gofer_bridge.errors import GoferError
from gofer_bridge.files import CACHE


def engine_path(digest: str, gpu: str, version: str, largest_batch: int) -> Path:
    """An engine runs only on the kind of GPU and the version of TensorRT that built it."""
    return CACHE / "engines" / re.sub(r"[^\w.]+", "-", f"{digest} {gpu} {version} batch{largest_batch}.plan")


@functools.cache
def logger(trt: Any) -> Any:
    """TensorRT keeps the first that it is given, for the life of the process."""
    return trt.Logger(trt.Logger.WARNING)


def build_engine(trt: Any, graph: Path, largest_batch: int, capability: Any = None) -> bytes:
    """The precision is the graph's. TensorRT-RTX can build for a `capability` with no GPU at hand."""
    builder = trt.Builder(logger(trt))
    network, config = builder.create_network(0), builder.create_builder_config()  # always strongly typed
    parser = trt.OnnxParser(network, logger(trt))
    if not parser.parse_from_file(str(graph)):
        causes = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise GoferError(f"TensorRT cannot read {graph} ({causes[:500]}): pass another --backend")
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        one = (1, *tuple(tensor.shape)[1:])
        profile.set_shape(tensor.name, one, one, (largest_batch, *one[1:]))  # tuned for a lone robot
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)
    if capability is not None:
        config.num_compute_capabilities = 1
        config.set_compute_capability(capability, 0)
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise GoferError(f"TensorRT could not build an engine from {graph}: its messages above say why")
    return bytes(engine)
