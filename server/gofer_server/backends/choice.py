"""Which backends this machine can run, and the one to use when none is named."""

import ctypes
import importlib.util
from collections.abc import Iterator

from gofer_server.backends import CPU


def has_gpu() -> bool:
    """Asks NVIDIA's driver, since some libraries crash without one."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return False
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def gpu_backends() -> Iterator[str]:
    """Those that are installed, in the order of preference."""
    if importlib.util.find_spec("tensorrt"):
        yield "tensorrt"
    if importlib.util.find_spec("torch") and importlib.import_module("torch").version.cuda:
        yield "torch"
    if "CUDAExecutionProvider" in importlib.import_module("onnxruntime").get_available_providers():
        yield "onnxruntime-cuda"


def choose(precision: str) -> tuple[str, str]:
    """A backend, and why."""
    if precision == "int8":
        return CPU, "int8 bundles are for the CPU"
    if not has_gpu():
        return CPU, "there is no NVIDIA GPU"
    for name in gpu_backends():
        return name, "there is an NVIDIA GPU"
    return CPU, "there is an NVIDIA GPU, but no backend for it: run `make gpu`"
