"""Proximal policy optimisation of the legs and waist, while the arms keep copying their teacher."""

import numpy as np
import torch
from torch.nn.utils import parametrize

from gofer_sdk.precision import mixed_precision
from gofer_sdk.tracker.environment import TrackingEnvironment
from gofer_sdk.tracker.network import OBSERVATIONS, ActorCritic

_GAMMA, _LAMBDA = 0.98, 0.92
_CLIP, _EPOCHS, _BATCHES = 0.2, 3, 4
_NOISE = (0.24, 0.11)  # at the start and the end
_ARM_NOISE = 0.1
_TARGET_KL = (0.04, 0.012)
_CRITIC_ONLY_ROUNDS = 12
_REWARD_SCALE = (1 - _GAMMA) / 4  # puts values near 1


class Ppo:
    def __init__(self, model: ActorCritic, environment: TrackingEnvironment, ticks: int) -> None:
        self._model, self._environment, self._ticks = model, environment, ticks
        self.rate = 5e-5
        groups = [{"params": part.parameters()} for part in (model.actor.body, model.actor.arms, model.critic)]
        self.optimiser = torch.optim.Adam(groups, 5e-4, fused=True)

    def run_round(self, index: int, progress: float) -> dict[str, float]:
        """Collect a batch and learn from it. `progress` runs from 0 to 1. Returns figures to show."""
        noise, target_kl = (float(np.interp(progress, (0, 1), ends)) for ends in (_NOISE, _TARGET_KL))
        with parametrize.cached():
            batch, figures = self._collect(noise)
        actor, arms, critic = self._model.actor.body, self._model.actor.arms, self._model.critic
        size = len(batch[0])
        for group, rate in zip(
            self.optimiser.param_groups, (self.rate, 4e-4 * (1.03 - progress), 6e-4 * (1.1 - progress)), strict=True
        ):
            group["lr"] = rate
        kl = 0.0
        for epoch in range(_EPOCHS):
            for rows in torch.randperm(size).chunk(_BATCHES):
                inputs, old_means, actions, lessons, advantages, returns = (
                    values.index_select(0, rows) for values in batch
                )
                observations = inputs[:, :OBSERVATIONS]
                with mixed_precision():
                    values = critic(inputs)
                loss = (values[:, 0].float() - returns).square().mean()
                if epoch == 0:
                    loss = loss + torch.nn.functional.smooth_l1_loss(arms(observations), lessons, beta=0.1)
                if index >= _CRITIC_ONLY_ROUNDS:
                    means = actor(observations)
                    ratio = (
                        ((actions - old_means).square() - (actions - means).square()).sum(1) / (2 * noise**2)
                    ).exp()
                    loss = (
                        loss - torch.minimum(ratio * advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages).mean()
                    )
                    kl = float((means.detach() - old_means).square().sum(1).mean()) / (2 * noise**2)
                self.optimiser.zero_grad()
                loss.backward()
                for network in (actor, arms, critic):
                    torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                self.optimiser.step()
        if kl:
            self.rate *= float(np.clip(target_kl / kl, 0.5, 1.5)) ** 0.3
        return figures | {"rate": self.rate}

    @torch.no_grad()
    def _collect(self, noise: float) -> tuple[list[torch.Tensor], dict[str, float]]:
        actor, environment = self._model.actor, self._environment
        steps, errors = [], []
        for _ in range(self._ticks):
            inputs = self._inputs()
            means, arms = actor.body(inputs[:, :OBSERVATIONS]), actor.arms(inputs[:, :OBSERVATIONS])
            actions = means + noise * torch.randn_like(means)
            lesson = environment.arm_lesson()
            outcome = environment.step(torch.cat([actions, arms + _ARM_NOISE * torch.randn_like(arms)], 1).numpy())
            steps.append((inputs, means, actions, *map(torch.from_numpy, (lesson, *outcome))))
            errors.append(np.median(environment.errors, axis=0))
        inputs, means, actions, lessons, rewards, lost, timed_out = map(torch.stack, zip(*steps, strict=True))
        with mixed_precision():
            values = self._model.critic(torch.cat([inputs, self._inputs()[None]]))[..., 0].float()

        # An episode that merely ran out of time is worth what its last state was.
        following = torch.where(timed_out, values[:-1], values[1:]) * ~lost
        surprises = _REWARD_SCALE * rewards + _GAMMA * following - values[:-1]
        advantages, running = torch.zeros_like(rewards), torch.zeros_like(rewards[0])
        for tick in reversed(range(self._ticks)):
            advantages[tick] = running = surprises[tick] + _GAMMA * _LAMBDA * running * ~(lost[tick] | timed_out[tick])
        returns = advantages + values[:-1]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

        root, palm = 100 * np.mean(errors, axis=0)
        figures = {"reward": float(rewards.mean()), "lost": float(lost.sum()), "root_cm": root, "palm_cm": palm}
        return [tensor.flatten(0, 1) for tensor in (inputs, means, actions, lessons, advantages, returns)], figures

    def _inputs(self) -> torch.Tensor:
        observations = self._model.actor.normalise(torch.from_numpy(self._environment.observations))
        return torch.cat([observations, torch.from_numpy(self._environment.privileged)], 1)
