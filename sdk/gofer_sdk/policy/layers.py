"""What the two papers' networks are built from."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from gofer_runtime.planning.kinematic import HEIGHT, VALUES
from gofer_runtime.planning.progress import PROGRESS_NAMES
from gofer_runtime.planning.spaces import Space
from gofer_sdk.policy.flow import Tensors

EPSILON = 1e-6
_PERIODS = (0.004, 4.0)  # of alpha, in its embedding
_KERNEL_ROWS = 128  # above this a product is bound by arithmetic, where cuBLAS is hard to beat
_UNFITTED_DEVIATION = 0.03
_LEAST_DEVIATION, _LEAST_STEP_DEVIATION = 0.06, 0.003  # the second is for a kinematic frame's travel, in 1/30 s


class FusedLinear(nn.Linear):
    """residual + gate * activation(linear(norm(x) * scale + shift)), each part optional. On a GPU it is one kernel.

    The `gated` activation is gelu(first half of the outputs) * second half.
    """

    kernel: Callable[..., Tensor] | None = None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        bias: bool = True,
        norm: Literal["layer", "rms"] | None = None,
        activation: Literal["gelu", "gated"] | None = None,
    ) -> None:
        super().__init__(inputs, 2 * outputs if activation == "gated" else outputs, bias)
        self.norm, self.activation, self.outputs = norm, activation, outputs

    def forward(
        self,
        x: Tensor,
        scale: Tensor | None = None,
        shift: Tensor | None = None,
        residual: Tensor | None = None,
        gate: Tensor | None = None,
    ) -> Tensor:
        if self.kernel and x.numel() <= _KERNEL_ROWS * self.in_features:
            return self.kernel(self, x, scale, shift, residual, gate)
        if self.norm == "layer":
            x = functional.layer_norm(x.float(), x.shape[-1:], eps=EPSILON)
        elif self.norm == "rms":
            x = x.float() * (x.float().square().mean(-1, keepdim=True) + EPSILON).rsqrt()
        x = x if scale is None else x * scale
        y = super().forward(x if shift is None else x + shift)
        if self.activation == "gated":
            y = functional.gelu(y[..., : self.outputs], approximate="tanh") * y[..., self.outputs :]
        elif self.activation == "gelu":
            y = functional.gelu(y, approximate="tanh")
        y = y if gate is None else gate * y
        return y if residual is None else residual + y


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden.float() + self.layers(hidden)


class Modulation(nn.Module):
    """From alpha (b, 1) to (b, norms, 3, 1, width): a scale, a shift and a gate for each of a denoiser's norms."""

    frequencies: Tensor

    def __init__(self, width: int, norms: int, inner: int | None = None) -> None:
        super().__init__()
        self._width, inner = width, inner or width
        periods = _PERIODS[0] * (_PERIODS[1] / _PERIODS[0]) ** torch.linspace(0, 1, inner // 2)
        self.register_buffer("frequencies", math.tau / periods, persistent=False)
        self.embed = nn.Sequential(nn.Linear(inner, inner), nn.SiLU(), nn.Linear(inner, inner), nn.SiLU())
        self.spread = nn.Linear(inner, norms * 3 * width)

    def forward(self, alpha: Tensor) -> Tensor:
        phases = alpha * self.frequencies
        embedded = self.embed(torch.cat([phases.sin(), phases.cos()], 1))
        scale, shift, gate = self.spread(embedded).float().unflatten(1, (-1, 3, 1, self._width)).unbind(2)
        return torch.stack([1 + scale, shift, gate], 2)


class Normaliser(nn.Module):
    """Raw units at both ends of a network, always in float32. x has one value more than a chunk's rows: `done`."""

    state_mean: Tensor
    state_deviation: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.inputs, self.noise_shape = space.state_values + 1 + len(PROGRESS_NAMES), (space.horizon, space.values + 1)
        for prefix, size in (("state_", space.state_values), ("", space.values)):
            self.register_buffer(f"{prefix}mean", torch.zeros(size))
            self.register_buffer(f"{prefix}deviation", torch.full((size,), _UNFITTED_DEVIATION))

    def forward(self, state: Tensor, image_age: Tensor, progress: Tensor) -> Tensor:
        """One token (b, 1, inputs)."""
        return torch.cat([(state - self.state_mean) / self.state_deviation, 5 * image_age, progress / 3], 1)[:, None]

    def fit(self, states: Tensor, chunks: Tensor) -> None:
        for prefix, values in (("state_", states), ("", chunks.flatten(0, 1))):
            self.get_buffer(f"{prefix}mean").copy_(values.mean(0))
            self.get_buffer(f"{prefix}deviation").copy_(deviations(values))

    def encode(self, chunks: Tensor, done: Tensor) -> Tensor:
        return torch.cat([(chunks - self.mean) / self.deviation, done[:, None].expand(-1, chunks.shape[1], 1)], 2)

    def decode(self, x: Tensor) -> Tensors:
        return x[..., :-1].float() * self.deviation + self.mean, x[..., -1].float().mean(1, keepdim=True).clamp(0, 1)


def deviations(values: Tensor) -> Tensor:
    """Of each column, with a floor: one that is constant in the data must not blow up when it is a little off."""
    floors = torch.full_like(values[0], _LEAST_DEVIATION)
    floors[: HEIGHT if len(floors) == VALUES else 0] = _LEAST_STEP_DEVIATION
    return values.std(0).maximum(floors)


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    """Each is (b, heads, tokens, size). The result is (b, tokens, heads * size)."""
    return functional.scaled_dot_product_attention(queries, keys, values, bias).transpose(1, 2).flatten(2)


def split_heads(x: Tensor, parts: int, heads: int) -> Tensors:
    """(b, tokens, parts * heads * size) to `parts` of (b, heads, tokens, size)."""
    return tuple(part.unflatten(2, (heads, -1)).transpose(1, 2) for part in x.chunk(parts, 2))
