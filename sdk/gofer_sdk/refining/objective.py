"""Flow-GRPO's loss: each decision is pushed toward or away from its noise, by how its episode did against its group."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gofer_sdk.refining.sampler import Gaussian
from gofer_sdk.trainer import Batch

CLIP, DUAL_CLIP = 0.2, 3.0


class Group(NamedTuple):
    """Episodes from one start."""

    rewards: Tensor
    seconds: Tensor
    decisions: Batch  # `episode` says whose each is

    @property
    def is_mixed(self) -> bool:
        return bool(self.rewards.min() < self.rewards.max())


def experience(groups: Sequence[Group]) -> Batch:
    """The decisions of the mixed groups, with `advantage`, and a `weight` that makes every episode count the same."""
    batches, lengths = [], []
    for group in filter(lambda group: group.is_mixed, groups):
        episode, rewards = group.decisions["episode"], group.rewards
        advantages = (rewards - rewards.mean()) / rewards.std(correction=0)
        lengths.append(episode.bincount().float())
        batches.append(group.decisions | {"advantage": advantages[episode], "weight": 1 / lengths[-1][episode]})
    if not batches:
        return {}
    decisions = joined(batches)
    return decisions | {"weight": decisions["weight"] * torch.cat(lengths).mean()}


def joined(batches: Sequence[Batch]) -> Batch:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def grpo_loss(now: Gaussian, cloned: Gaussian | None, batch: Batch, kl_weight: float) -> tuple[Tensor, Tensor]:
    """The loss, and each decision's importance ratio."""
    ratio, advantage = (
        (now.log_likelihood(batch["after"]) - batch["log_likelihood"]).clamp(max=10).exp(),
        batch["advantage"],
    )
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    gain = torch.where(advantage < 0, gain.maximum(DUAL_CLIP * advantage), gain)
    penalty = 0 if cloned is None else kl_weight * now.divergence_from(cloned)
    return (batch["weight"] * (penalty - gain)).mean(), ratio.detach()
