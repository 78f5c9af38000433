"""`FusedLinear` as one Triton kernel.

A denoiser has a few dozen tokens, so on a GPU its time goes on launching kernels and reading weights, not on sums.
This reads each weight once, and does the norm, modulation, activation, gate and residual on the way.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from gofer_sdk.policy.layers import EPSILON, FusedLinear

# Narrow columns, so that even a 768-wide layer is spread over dozens of multiprocessors.
_BLOCKS = {"rows_each": 32, "columns_each": 16, "depth_each": 128}


def use_kernels(network: nn.Module) -> None:
    """For inference only, and with one modulation for the whole batch, as `Sampler` has."""
    for layer in network.modules():
        if isinstance(layer, FusedLinear):
            layer.kernel = fused_linear


def fused_linear(
    layer: FusedLinear,
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    residual: Tensor | None,
    gate: Tensor | None,
) -> Tensor:
    rows, dtype = x.numel() // layer.in_features, layer.weight.dtype if residual is None else residual.dtype
    out = torch.empty((*x.shape[:-1], layer.outputs), dtype=dtype, device=x.device)
    assert all(vector is None or vector.numel() == vector.shape[-1] for vector in (scale, shift, gate))
    operands = (x, layer.weight, layer.bias, scale, shift, residual, gate)
    grid = triton.cdiv(layer.outputs, _BLOCKS["columns_each"]), triton.cdiv(rows, _BLOCKS["rows_each"])
    _fused_linear[grid](
        *(None if operand is None else operand.contiguous() for operand in operands),
        out,
        rows,
        inputs=layer.in_features,
        outputs=layer.outputs,
        normalised=layer.norm is not None,
        centred=layer.norm == "layer",
        activated=layer.activation is not None,
        gated=layer.activation == "gated",
        epsilon=EPSILON,
        **_BLOCKS,
    )
    return out


@triton.jit
def _fused_linear(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    residual: tl.tensor,
    gate: tl.tensor,
    out: tl.tensor,
    rows: tl.int32,
    inputs: tl.constexpr,
    outputs: tl.constexpr,
    normalised: tl.constexpr,
    centred: tl.constexpr,
    activated: tl.constexpr,
    gated: tl.constexpr,
    epsilon: tl.constexpr,
    rows_each: tl.constexpr,
    columns_each: tl.constexpr,
    depth_each: tl.constexpr,
) -> None:
    column = tl.program_id(0) * columns_each + tl.arange(0, columns_each)[None, :]
    row = tl.program_id(1) * rows_each + tl.arange(0, rows_each)[:, None]
    has_column, has_row, along = column < outputs, row < rows, tl.arange(0, depth_each)

    mean, squares = tl.zeros((rows_each, 1), tl.float32), tl.zeros((rows_each, 1), tl.float32)
    if centred:
        for start in range(0, inputs, depth_each):
            k = start + along[None, :]
            values = tl.load(x + row * inputs + k, has_row & (k < inputs), 0.0).to(tl.float32)
            mean += tl.sum(values, 1, keep_dims=True) / inputs
    if normalised:
        for start in range(0, inputs, depth_each):
            k = start + along[None, :]
            values = tl.load(x + row * inputs + k, has_row & (k < inputs), 0.0).to(tl.float32)
            values = tl.where(k < inputs, values - mean, 0.0)
            squares += tl.sum(values * values, 1, keep_dims=True) / inputs
    inverse_deviation = tl.rsqrt(squares + epsilon)

    y, second_half = tl.zeros((rows_each, columns_each), tl.float32), tl.zeros((rows_each, columns_each), tl.float32)
    for start in range(0, inputs, depth_each):
        k, down = start + along[None, :], start + along[:, None]
        values = tl.load(x + row * inputs + k, has_row & (k < inputs), 0.0).to(tl.float32)
        if normalised:
            values = (values - mean) * inverse_deviation
        if scale is not None:
            values *= tl.load(scale + k, k < inputs, 0.0)
        if shift is not None:
            values += tl.load(shift + k, k < inputs, 0.0)
        weights, has_weight = weight + column * inputs + down, has_column & (down < inputs)
        narrow = values.to(weight.dtype.element_ty)
        y = tl.dot(narrow, tl.load(weights, has_weight, 0.0), y, input_precision="ieee")
        if gated:
            seconds = tl.load(weights + outputs * inputs, has_weight, 0.0)
            second_half = tl.dot(narrow, seconds, second_half, input_precision="ieee")

    if bias is not None:
        y += tl.load(bias + column, has_column, 0.0).to(tl.float32)
        if gated:
            second_half += tl.load(bias + outputs + column, has_column, 0.0).to(tl.float32)
    if activated:
        y *= tl.sigmoid(1.5957691216 * (y + 0.044715 * y * y * y))  # gelu's tanh form, as tanh(z) = 2 sigmoid(2 z) - 1
    if gated:
        y *= second_half
    if gate is not None:
        y *= tl.load(gate + column, has_column, 0.0)
    if residual is not None:
        y += tl.load(residual + row * outputs + column, has_row & has_column, 0.0).to(tl.float32)
    tl.store(out + row * outputs + column, y.to(out.dtype.element_ty), has_row & has_column)
