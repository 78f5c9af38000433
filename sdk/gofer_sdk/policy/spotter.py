"""FetchMan's compact encoder. From each image it makes one token, about the thing that is named."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gofer_sdk.policy.trunk import FEATURES, Trunk, chance_in_view, glance_at, patches

_GLANCE = 64
_TOLERABLE = (0.01, 0.017, 0.08)  # of the image's width and height, and of the distance


class Spotter(Trunk):
    tokens, size = 1, 4 + FEATURES + _GLANCE

    def __init__(self, classes: int, image_size: tuple[int, int]) -> None:
        super().__init__(classes, image_size)
        self.glance = glance_at(self.grid, _GLANCE)
        self.refine = nn.Sequential(nn.Linear(FEATURES + 2, FEATURES), nn.SiLU(), nn.Linear(FEATURES, 3))

    def forward(self, images: Tensor, named: Tensor) -> Tensor:
        """(b, cameras, h, w, 3) and a one-hot class (b, classes) to (b, cameras, size)."""
        return self._read(self.features(patches(images.flatten(0, 1))), named)[0]

    def learn(self, batch: Mapping[str, Tensor], named: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The tokens, and the losses against the dataset's labels of every class."""
        tokens, logits, spots = self._read(self.recoloured_features(batch["images"].flatten(0, 1)), named)
        labels, known = batch["spottings"].flatten(0, 1), batch["labelled"].repeat_interleave(tokens.shape[1], 0)
        seen, point = labels[..., 0], labels[..., 1:3]
        truth = torch.cat([point - 0.5, labels[..., 3:].clamp(min=0.01).log()], -1)
        errors = torch.log1p((spots - truth).abs() / torch.tensor(_TOLERABLE)).sum(-1)
        weights = known * (1 + 2 * named.repeat_interleave(tokens.shape[1], 0))
        heat = self.heat_loss(logits, seen, point.clamp(0, 1))
        return tokens, {"heat maps": (weights * heat).mean(), "spottings": 0.2 * (weights * seen * errors).mean()}

    def _read(self, features: Tensor, named: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens, the heat maps, and each class's place in the image and log distance."""
        logits, peaks, where = self.peaks(features)
        shift, distance = self.refine(torch.cat([peaks, 4 * where], -1)).split([2, 1], -1)
        spots, seen = torch.cat([where + shift / 20, distance], -1), chance_in_view(logits.detach())
        found = torch.cat([seen, seen * 8 * spots[..., :2], seen * 2 * distance, seen * peaks], -1)
        chosen = (found.unflatten(0, (named.shape[0], -1)) * named[:, None, :, None]).sum(2)
        return torch.cat([chosen, self.glance(features).unflatten(0, (named.shape[0], -1))], -1), logits, spots
