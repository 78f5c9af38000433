"""Networks that treat left and right alike by construction, so that each sample teaches both sides."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from gofer_bridge.robot.description import MIRROR_JOINTS, MIRROR_SIGNS
from gofer_runtime.control.terms import JOINT_TERMS, LOOK_AHEAD


class Mirror(NamedTuple):
    """The mirror image of a vector x is x[order] * signs."""

    order: Tensor
    signs: Tensor

    @staticmethod
    def of(signs: Iterable[float], order: Iterable[int] | None = None) -> Mirror:
        flips = torch.tensor(list(signs), dtype=torch.float32)
        return Mirror(torch.arange(len(flips)) if order is None else torch.tensor(list(order)), flips)

    def __call__(self, values: Tensor) -> Tensor:
        return values[..., self.order] * self.signs


def joined(mirrors: Iterable[Mirror]) -> Mirror:
    parts = list(mirrors)
    starts = itertools.accumulate((len(part.order) for part in parts), initial=0)
    order = torch.cat([part.order + start for part, start in zip(parts, starts, strict=False)])
    return Mirror(order, torch.cat([part.signs for part in parts]))


def paired(signs: list[int]) -> Mirror:
    """The same values for the left side, then for the right."""
    return Mirror.of(signs * 2, np.roll(np.arange(2 * len(signs)), len(signs)))


def joint_mirror(first: int, stop: int) -> Mirror:
    return Mirror.of(MIRROR_SIGNS[first:stop], MIRROR_JOINTS[first:stop] - first)


VECTOR, SPIN = [1, -1, 1], [-1, 1, -1]
TERM_MIRRORS = {
    **dict.fromkeys(JOINT_TERMS, joint_mirror(0, len(MIRROR_JOINTS))),
    **{f"root_motion_{ticks}": joined([Mirror.of([*VECTOR, -1, 1, -1, 1]), paired([1])]) for ticks in LOOK_AHEAD},
    "root_error": Mirror.of([*VECTOR, -1]),
    "body_errors": joined([paired(VECTOR + SPIN), paired(VECTOR + SPIN), Mirror.of(VECTOR + SPIN)]),
    "wrist_contacts": paired([1]),
    "velocity": Mirror.of(VECTOR),
    "gyro": Mirror.of(SPIN),
    "roll_pitch": Mirror.of(SPIN[:2]),
}


def symmetric_perceptron(inputs: Mirror, widths: Iterable[int], outputs: Mirror) -> nn.Sequential:
    """Mirroring its input exchanges the two halves of each hidden layer, and so mirrors its output."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise([inputs, *(paired([1] * (width // 2)) for width in widths), outputs]):
        layer = nn.Linear(len(before.order), len(after.order))
        parametrize.register_parametrization(layer, "weight", _Tied(before, after))
        parametrize.register_parametrization(layer, "bias", _Tied(None, after))
        layers += [layer, nn.ELU()]
    return nn.Sequential(*layers[:-1])


def untie(network: nn.Module) -> None:
    """Replace the tied weights by their plain values, for export."""
    for layer in [module for module in network.modules() if parametrize.is_parametrized(module)]:
        for name in ("weight", "bias"):
            parametrize.remove_parametrizations(layer, name)


class _Tied(nn.Module):
    def __init__(self, inputs: Mirror | None, outputs: Mirror) -> None:
        super().__init__()
        self._inputs, self._outputs = inputs, outputs

    def forward(self, values: Tensor) -> Tensor:
        if self._inputs is None:
            return (values + self._outputs(values)) / 2
        mirrored = values.index_select(0, self._outputs.order).index_select(1, self._inputs.order)
        return (values + mirrored * self._outputs.signs[:, None] * self._inputs.signs) / 2
