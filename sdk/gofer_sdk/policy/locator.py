"""Where exactly a box or a support is, from the encoder's features and the robot's own posture."""

import torch
from torch import Tensor, nn

from gofer_runtime.planning.kinematic import HEIGHT, RATE, SINES
from gofer_sdk.data.columns import APPROACH_NAMES, BOX, CLASSES
from gofer_sdk.policy.trunk import FEATURES, glance_at

_GLANCE, _WIDTH = 96, 160
# For each of `APPROACH_NAMES` but the first: a usual value, its spread, and an error that would begin to matter.
_USUAL = (0.5, 0.0, 0.0, 0.55, 0.15, 0.15, 0.15, 0.3)
_SPREAD = (0.5, 0.25, 0.3, 0.3, 0.03, 0.03, 0.03, 0.3)
_TOLERABLE = (0.025, 0.025, 0.1, 0.025, 0.03, 0.015, 0.02, 0.04)


class Locator(nn.Module):
    usual: Tensor
    spread: Tensor

    def __init__(self, grid: tuple[int, int]) -> None:
        super().__init__()
        # A carried box hides the middle of a table, so the whole image is read as well as each heat map's peak.
        self.glance = glance_at(grid, _GLANCE)
        self.whole, self.peak = nn.Linear(_GLANCE + SINES - HEIGHT, _WIDTH), nn.Linear(FEATURES + 3, _WIDTH)
        self.layers = nn.Sequential(
            *(nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU()),
            nn.Linear(_WIDTH, len(APPROACH_NAMES) - 1),
        )
        for name, values in (("usual", _USUAL), ("spread", _SPREAD)):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, glance: Tensor, peaks: Tensor, state: Tensor, image_age: Tensor) -> Tensor:
        """(b, classes, values), against the robot as it is now, and not as it was when the image was taken.

        Of the state it learns only from the body's height and tilt. Told that the robot stands, it would take the robot
        to have arrived, as it nearly always has in the data.
        """
        whole = self.whole(torch.cat([glance, 2 * state[:, HEIGHT:SINES]], 1))
        is_box = torch.arange(peaks.shape[1], device=peaks.device).eq(CLASSES.index(BOX)).float()
        own = self.peak(torch.cat([peaks, 2 * is_box[:, None].expand(peaks.shape[0], -1, 1)], -1))
        found = self.usual + self.spread * self.layers(whole[:, None] + own)
        ahead, left, turned = (state[:, None, :HEIGHT] * RATE * image_age[:, None]).split(1, 2)
        x, y, yaw, rest = found.split([1, 1, 1, found.shape[2] - 3], 2)
        return torch.cat([x - ahead + turned * y, y - left - turned * x, yaw - turned, rest], 2)


def approach_loss(found: Tensor, labels: Tensor) -> Tensor:
    """More exactly the nearer it is. Of a support only the first four values are told."""
    known, truth = labels[..., :1], labels[..., 1:]
    errors = (found - truth).abs() / torch.tensor(_TOLERABLE) / (1 + truth[..., :1].clamp(min=0))
    counts = known * torch.cat([torch.ones_like(truth[..., :4]), (truth[..., 4:5] > 0).expand_as(truth[..., 4:])], -1)
    return (counts * torch.log1p(errors)).sum() / len(found) / 2
