"""Where there is no GPU, Triton's interpreter runs the kernels on the CPU."""

import os
import subprocess
import sys

import pytest
import torch

from gofer_sdk.policy.kernels import use_kernels
from gofer_sdk.policy.layers import FusedLinear

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from gofer_sdk.policy.kernels import _BLOCKS, _fused_linear

for weights, absent in (("*bf16", ()), ("*fp32", ("bias", "scale", "shift", "residual", "gate"))):
    fixed = dict(inputs=1024, outputs=4096, normalised=True, centred=True, activated=True, gated=True, epsilon=1e-6)
    fixed |= _BLOCKS | dict.fromkeys(absent)
    types = dict.fromkeys(_fused_linear.arg_names, "*fp32") | dict(weight=weights, out=weights, rows="i32")
    source = triton.compiler.ASTSource(_fused_linear, types | dict.fromkeys(fixed, "constexpr"), fixed)
    kernel = triton.compile(source, GPUTarget("cuda", 90, 32))
    print(len(kernel.asm["cubin"]) > 0, kernel.metadata.shared < 99 * 1024)
"""


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 2e-2)])
@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({}, ()),
        ({}, ("residual", "gate")),
        ({"norm": "layer", "activation": "gelu"}, ("scale", "shift")),
        ({"norm": "rms", "activation": "gated", "bias": False}, ("scale",)),
        ({"norm": "layer", "activation": "gated"}, ("scale", "shift", "residual", "gate")),
    ],
)
def test_the_kernel_equals_torch_at_sizes_that_fill_no_block(options, parts, dtype, tolerance):
    torch.manual_seed(0)
    with torch.device(DEVICE), torch.no_grad():
        layer, x = FusedLinear(150, 21, **options), torch.randn(3, 13, 150) + 2
        shapes = {"scale": (1, 1, 150), "shift": (1, 1, 150), "residual": (3, 13, 21), "gate": (1, 1, 21)}
        given = {part: torch.randn(shapes[part]) for part in parts}
        expected = layer(x, **given)
        use_kernels(layer.to(dtype))
        torch.testing.assert_close(layer(x, **given).float(), expected, atol=tolerance, rtol=tolerance)


def test_the_kernel_compiles_for_an_h100_within_any_recent_cards_shared_memory(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", COMPILE], env=environment).split() == [b"True"] * 4
