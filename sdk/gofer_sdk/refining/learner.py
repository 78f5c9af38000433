"""One update of Flow-GRPO, from groups that have been played."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gofer_sdk.policy.flow import FlowPolicy
from gofer_sdk.refining.objective import CLIP, Group, experience, grpo_loss
from gofer_sdk.refining.recipe import GrpoRecipe
from gofer_sdk.refining.rollouts import denoiser
from gofer_sdk.refining.sampler import Gaussian, NoisySampler
from gofer_sdk.trainer import Batch


class Learner:
    def __init__(self, network: FlowPolicy, sampler: NoisySampler, recipe: GrpoRecipe) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.sampler, self.recipe, self._network = sampler, recipe, network.to(self.device)
        self.head, self._cloned = network.head_parts(), copy.deepcopy(network).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.head.parameters(), recipe.rate)
        self.kept: Batch = {}  # decisions in other tasks, on which the policy is held to the cloned one

    def learn(self, groups: Sequence[Group], order: torch.Generator) -> dict[str, float]:
        if not (decisions := experience(groups)):
            return {}
        count, ratios, drifts = len(decisions["step"]), [], []
        for _ in range(self.recipe.passes):
            for rows in torch.randperm(count, generator=order).tensor_split(-(-count // self.recipe.batch)):
                loss, ratio = self.loss(self._rows(decisions, rows))
                if self.kept:
                    drift = self._drift(self._rows(self.kept, _any_rows(self.kept, len(rows) // 2 + 1, order)))
                    loss = loss + self.recipe.keep_weight * drift
                    drifts.append(drift.detach())
                self.optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.head.parameters(), 1.0, error_if_nonfinite=True)
                self.optimiser.step()
                ratios.append(ratio)
        with torch.no_grad():
            moved = self._drift(self._rows(decisions, _any_rows(decisions, self.recipe.batch, order)))
        figures = {"clipped": ((torch.cat(ratios) - 1).abs() > CLIP).float().mean().item(), "kl": moved.item()}
        return figures | ({"kept_kl": torch.stack(drifts).mean().item()} if drifts else {})

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        cloned = self._transition(self._cloned, batch) if self.recipe.kl_weight else None
        return grpo_loss(self._transition(self._network, batch), cloned, batch, self.recipe.kl_weight)

    def _drift(self, batch: Batch) -> Tensor:
        """The mean KL from the cloned policy."""
        return self._transition(self._network, batch).divergence_from(self._transition(self._cloned, batch)).mean()

    def _transition(self, network: FlowPolicy, batch: Batch) -> Gaussian:
        return self.sampler.transition(denoiser(network, batch)[0], batch["before"], batch["step"])

    def _rows(self, decisions: Batch, rows: Tensor) -> Batch:
        return {name: values[rows].to(self.device) for name, values in decisions.items()}


def _any_rows(decisions: Batch, count: int, order: torch.Generator) -> Tensor:
    return torch.randint(len(decisions["step"]), (count,), generator=order)
