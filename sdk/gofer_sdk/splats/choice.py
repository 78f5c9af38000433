"""Which rasteriser draws a scan."""

import importlib.util
import shutil
from typing import Protocol

from gofer_bridge.compiled import Array
from gofer_sdk.splats.rasteriser import CpuRasteriser
from gofer_sdk.splats.shading import Shading
from gofer_sdk.splats.splats import Splats, Viewpoint
from gofer_server.backends.choice import has_gpu


class Rasteriser(Protocol):
    def draw(
        self, view: Viewpoint, shading: Shading = ..., behind: Array | None = ..., depth: Array | None = ...
    ) -> Array: ...


def has_gsplat() -> bool:
    """gsplat builds its kernels on first use, and so needs CUDA's compiler as well as a GPU."""
    if not (has_gpu() and shutil.which("nvcc") and all(map(importlib.util.find_spec, ("gsplat", "torch")))):
        return False
    import torch

    return torch.cuda.is_available()


def open_rasteriser(splats: Splats) -> Rasteriser:
    if has_gsplat():
        from gofer_sdk.splats.cuda_rasteriser import CudaRasteriser

        return CudaRasteriser(splats)
    return CpuRasteriser(splats)
