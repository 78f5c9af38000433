"""What runs a bundle's network. A backend is a function `load(bundle, options)`, found by its entry point.

It returns `prepare`, which is given example inputs and returns a call for inputs of just those shapes. Fixed shapes are
what buffers and CUDA graphs need. A backend raises rather than run anywhere but where its name says.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gofer_bridge.compiled import Array

Inputs = Mapping[str, Array]
Run = Callable[[Inputs], Sequence[Array]]
"""Gives `actions` and `done`, in arrays that no later call changes."""
Prepare = Callable[[Inputs], Run]

CPU = "onnxruntime"


@dataclass(frozen=True, kw_only=True)
class Options:
    backend: str = CPU
    threads: int = 1
    largest_batch: int = 1
    triton_address: str = "127.0.0.1:8001"
