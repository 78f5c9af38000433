"""Where the thing, the grasp and the place to stand are, from both cameras' tokens and the robot's posture.

The simulator's labels teach it, which takes far less data than learning the same from actions.
"""

import torch
from torch import Tensor, nn

from gofer_sdk.data.columns import SITUATION_NAMES
from gofer_sdk.policy.layers import Residual

_WIDTH, _BLOCKS = 256, 2
# The length of each vector in `SITUATION_NAMES`, and the size, in m or rad, beyond which its detail matters less.
_VECTORS = ((3, 0.6), (3, 0.1), (3, 0.06), (2, 0.15), (1, 0.3), (2, 0.3), (1, 1.0), (1, 0.08))
_TOLERABLE, _SQUARED = 0.05, (*[2.0] * 14, 30.0, 30.0)


class Situation(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        blocks = (Residual(_WIDTH) for _ in range(_BLOCKS))
        self.layers = nn.Sequential(nn.Linear(inputs, _WIDTH), *blocks, nn.LayerNorm(_WIDTH))
        self.values = nn.Linear(_WIDTH, len(SITUATION_NAMES))
        self.summary = nn.Linear(_WIDTH + len(SITUATION_NAMES), outputs)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """A summary for the action head, and the values, squashed."""
        values = self.values(hidden := self.layers(inputs)).float() / 4
        return self.summary(torch.cat([hidden / 2, 8 * values], -1)), values


def situation_loss(values: Tensor, labels: Tensor) -> Tensor:
    parts = zip(labels.split([length for length, _ in _VECTORS], 1), _VECTORS, strict=True)
    squashed = torch.cat([part / (size + part.norm(dim=1, keepdim=True)) for part, (_, size) in parts], 1)
    errors = values - squashed
    # The logarithm asks for precision where it can be had. Alone, it would give up on values that are mostly zero.
    return (torch.log1p(errors.abs() / _TOLERABLE) + errors.square() * torch.tensor(_SQUARED)).mean()
