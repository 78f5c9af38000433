"""The stochastic sampler: the flow as an SDE with the same marginals, whose steps have Gaussian likelihoods.

tau = 1 - alpha runs from noise to data. A step is x + (v + sigma^2 / 2 * score) * d_tau + sigma * sqrt(d_tau) * z,
where sigma = eta * sqrt((1 - tau) / tau) and z is standard normal. FetchMan's paper leaves out the term in the score,
which the original Flow-GRPO has and without which the samples spread.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

ANY = 1000  # steps
Predict = Callable[[Tensor, Tensor], Tensor]
"""From x_alpha and alpha (b, 1) to x."""


class Gaussian(NamedTuple):
    mean: Tensor  # (b, ...)
    deviation: Tensor  # (b,)

    def log_likelihood(self, x: Tensor) -> Tensor:
        return -self._squares(x) / 2 - self.mean[0].numel() * (self.deviation.log() + math.log(math.tau) / 2)

    def divergence_from(self, other: Gaussian) -> Tensor:
        """KL, from one with the same deviation."""
        return self._squares(other.mean) / 2

    def _squares(self, x: Tensor) -> Tensor:
        return (x - self.mean).square().flatten(1).sum(1) / self.deviation.square()


class Transition(NamedTuple):
    step: Tensor
    before: Tensor
    after: Tensor
    log_likelihood: Tensor


@dataclass(frozen=True, kw_only=True)
class NoisySampler:
    steps: int
    noise_level: float  # eta
    every_step: bool = False  # is noisy, as in the paper; or else only the one that is scored, as in its code
    scored_steps: int = ANY  # the scored step is drawn from the first so many

    def draw(self, count: int, shape: tuple[int, ...], generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """`z` and `scored`, for `sample`."""
        z = torch.randn(count, self.steps, *shape, generator=generator)
        return z, torch.randint(min(self.scored_steps, self.steps), (count,), generator=generator)

    def sample(self, predict: Predict, epsilon: Tensor, z: Tensor, scored: Tensor) -> tuple[Tensor, Transition]:
        """`z` is (b, steps, ...), and `scored` (b,) picks the transition that is returned beside x."""
        x, rows, path, likelihoods = epsilon, torch.arange(len(scored)), [epsilon], []
        for index in range(self.steps):
            step = torch.full_like(scored, index)
            mean, deviation = gaussian = self.transition(predict, x, step, (step == scored) | self.every_step)
            path.append(x := mean + _like(deviation, mean) * z[:, index])
            likelihoods.append(gaussian.log_likelihood(x))
        states = torch.stack(path)
        return x, Transition(
            scored, states[scored, rows], states[scored + 1, rows], torch.stack(likelihoods)[scored, rows]
        )

    def transition(self, predict: Predict, x: Tensor, step: Tensor, is_noisy: Tensor | bool = True) -> Gaussian:
        alpha = 1 - (tau := step / self.steps)
        # At the first step tau is 0, and the second's stands in for it.
        sigma = is_noisy * self.noise_level * (alpha / tau.clamp(min=1 / self.steps)).sqrt()
        clean, alphas = predict(x, alpha[:, None]), _like(alpha, x)
        velocity, score = (clean - x) / alphas, (_like(tau, x) * clean - x) / alphas.square()
        return Gaussian(
            x + (velocity + _like(sigma, x).square() / 2 * score) / self.steps, sigma / math.sqrt(self.steps)
        )


def _like(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.ndim - 1))
