"""VLK's compact image encoder: a heat map for each class of item, read out as where that item is."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gofer_sdk.data.columns import IMAGE_SIZE
from gofer_sdk.policy.locator import Locator, approach_loss
from gofer_sdk.policy.trunk import FEATURES, Trunk, chance_in_view, patches

SIGHTED = 4  # the values of a class that come before its approach


class Encoder(Trunk):
    def __init__(self, classes: int, locates: bool) -> None:
        super().__init__(classes, IMAGE_SIZE)
        self.locator = Locator(self.grid) if locates else None
        self.geometry = nn.Sequential(
            nn.Linear(FEATURES + 2 + classes, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 3)
        )

    def forward(self, image: Tensor, state: Tensor, image_age: Tensor) -> Tensor:
        """(b, h, w, 3) to a row for each class: the chance that it is in view, its bearing, distance and gap, and then
        its approach, if the encoder locates."""
        return self.describe(self.features(patches(image)), state, image_age)

    def describe(self, features: Tensor, state: Tensor, image_age: Tensor, images: Any = slice(None)) -> Tensor:
        """`images` says which image each state goes with."""
        logits, peaks, geometry = self.read(features)
        parts = [chance_in_view(logits)[images], geometry[images]]
        if self.locator:
            parts.append(self.locator(self.locator.glance(features)[images], peaks[images], state, image_age))
        return torch.cat(parts, -1)

    def read(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Heat-map logits (b, classes, cells); the features and place of each map's peak; and the geometry there."""
        logits, found, where = self.peaks(features)
        classes = torch.eye(logits.shape[1], device=features.device).expand(features.shape[0], -1, -1)
        peaks = torch.cat([found, 6 * where], -1)
        raw = self.geometry(torch.cat([peaks, classes], -1))
        distance = (raw[..., 1] + 0.6 - 2 * where[..., 1]).clamp(max=3).exp()
        bearing, radius = 0.3 * raw[..., 0] - 2 * where[..., 0], 0.3 + 0.2 * raw[..., 2]
        return logits, peaks, torch.stack([bearing, distance, distance - radius], -1)

    def loss(self, features: Tensor, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Against the dataset's labels."""
        assert self.locator is not None
        (logits, peaks, geometry), sightings = self.read(features), batch["sightings"]
        approaches = self.locator(self.locator.glance(features), peaks, batch["state"], batch["image_age"])
        seen, point, truth = sightings[..., 0], sightings[..., 1:3], sightings[..., 3:]
        error = (geometry - truth).abs()
        misplacement = 4 * error[..., 0] + 3 * error[..., 1:].sum(-1) / (truth[..., 1] + 0.5)
        return {
            "heat maps": self.heat_loss(logits, seen, point).mean(),
            "sightings": 2 * (seen * torch.log1p(misplacement)).mean(),
            "approaches": approach_loss(approaches, batch["approaches"]),
        }
