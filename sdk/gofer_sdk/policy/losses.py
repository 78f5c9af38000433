"""VLK's six losses on a predicted chunk (its section 3.4), with its weights."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gofer_runtime.planning.kinematic import COSINES, HEIGHT, RATE, SINES, STEP, TILT, VALUES, WRISTS
from gofer_sdk.policy.flow import FlowPolicy, Tensors, noised
from gofer_sdk.precision import mixed_precision
from gofer_sdk.torch_kinematics import BODIES, SOLES, Kinematics, from_6d

WEIGHTS = {
    "trajectory": 1.0,
    "foot contact": 0.5,
    "accumulated root": 0.2,
    "ankles": 1.0,
    "wrists": 1.0,
    "foot skate": 0.05,
}
_FOCUS = 2  # the focal loss's gamma
_ON_FLOOR = 0.005  # m
_MOST_POSED = 16  # chunks of a batch that go through forward kinematics, which costs far more than the compact network
_ANKLES, _WRISTS = (
    [BODIES.index(f"{side}_{link}") for side in ("left", "right")] for link in ("ankle_roll", "wrist_yaw")
)


class Posed(NamedTuple):
    root: Tensor  # (b, frames, 3), from where the chunk is anchored
    local: Tensor  # (b, frames, bodies, 3), from the floor under the root, without the heading
    world: Tensor  # the same, from the anchor


class Objective(nn.Module):
    """Foot contact is an output for training only, so its small head lives here and reads the predicted frames."""

    def __init__(self) -> None:
        super().__init__()
        self.kinematics = Kinematics()
        self.feet = nn.Sequential(nn.Linear(VALUES, 64), nn.SiLU(), nn.Linear(64, 2))

    def forward(self, network: FlowPolicy, context: Tensors, chunks: Tensor, done: Tensor) -> dict[str, Tensor]:
        x = network.encode_chunk(chunks, done)
        with mixed_precision(x.device.type):
            guess = network.predict(context, *noised(x)).float()
        predicted, true = network.decode(context, guess[:_MOST_POSED])[0], chunks[:_MOST_POSED]
        terms = self.terms(predicted, true, self.feet(4 * predicted))
        return {
            name: WEIGHTS[name] * term for name, term in ({"trajectory": network.distance(guess, x)} | terms).items()
        }

    def terms(self, predicted: Tensor, true: Tensor, foot_logits: Tensor) -> dict[str, Tensor]:
        """The five auxiliary losses, unweighted, in metres and seconds."""
        ours = self.pose(predicted)
        with torch.no_grad():
            theirs = self.pose(true)
        planted = (theirs.local[:, :, SOLES, 2] < _ON_FLOOR).float()
        surprise = functional.binary_cross_entropy_with_logits(foot_logits, planted, reduction="none")
        misses = (ours.local - theirs.local).square().sum(-1)
        speeds = (ours.world[:, :, SOLES, :2].diff(dim=1) * RATE).square().sum(-1)
        return {
            "foot contact": ((1 - (-surprise).exp()) ** _FOCUS * surprise).mean(),
            "accumulated root": (ours.root - theirs.root).square().sum(-1).mean(),
            "ankles": misses[..., _ANKLES].mean(),
            "wrists": misses[..., _WRISTS].mean(),
            "foot skate": (foot_logits[:, 1:].detach().sigmoid() * speeds).mean(),  # or it would learn to deny contact
        }

    def pose(self, chunks: Tensor) -> Posed:
        yaw = chunks[..., STEP + 2].cumsum(1)
        steps = _turned(chunks[..., STEP : STEP + 3] * torch.tensor([1, 1, 0]), yaw - chunks[..., STEP + 2])
        floor, height = steps.cumsum(1), functional.pad(chunks[..., HEIGHT, None], (2, 0))
        angles = torch.atan2(chunks[..., SINES:COSINES], chunks[..., COSINES:WRISTS])
        local, _ = self.kinematics(height, from_6d(chunks[..., TILT:SINES]), angles)
        return Posed(floor + height, local, floor[:, :, None] + _turned(local, yaw[..., None]))


def _turned(points: Tensor, yaw: Tensor) -> Tensor:
    x, y, z = points.unbind(-1)
    return torch.stack([yaw.cos() * x - yaw.sin() * y, yaw.sin() * x + yaw.cos() * y, z], -1)
