"""VLK's flow matching, with x0-prediction, and what every policy network has in common.

x is a clean chunk, epsilon is Gaussian noise, and x_alpha = alpha * epsilon + (1 - alpha) * x. The network predicts x.
"""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gofer_runtime.instructions import Instructions
from gofer_runtime.planning.spaces import Space

Tensors = tuple[Tensor, ...]


class FlowPolicy(nn.Module, abc.ABC):
    """A network in stages, cut where their inputs change: with the instruction, the request, and the flow step."""

    space: Space
    flow_steps: int
    noise_shape: tuple[int, ...]
    image_size: tuple[int, int]  # width, height
    cameras: tuple[str, ...]  # their keys in a request
    tokens: Tensor

    def __init__(self, instructions: Sequence[str]) -> None:
        super().__init__()
        self.instructions = Instructions(instructions)
        tokens = torch.tensor(np.array([self.instructions.tokens(text) for text in instructions]))
        self.register_buffer("tokens", tokens, persistent=False)

    def forward(
        self, images: Tensor, instruction: Tensor, state: Tensor, image_age: Tensor, progress: Tensor, noise: Tensor
    ) -> Tensors:
        """The sampler as it is trained: each step is a whole pass of the denoiser. `Sampler` is the one to serve."""
        context = self.observe(self.read(self.tokens[instruction]), images.float(), state, image_age, progress)
        alphas = schedule(self.flow_steps, noise.device)
        x = sample(lambda x_alpha, step: self.predict(context, x_alpha, alphas[step][None]), noise, self.flow_steps)
        return self.decode(context, x)

    def predict(self, context: Tensors, x_alpha: Tensor, alpha: Tensor) -> Tensor:
        return self.denoise(self.remember(context), x_alpha, self.modulation(alpha))

    @abc.abstractmethod
    def read(self, tokens: Tensor) -> Tensor:
        """All that depends on the instruction alone."""

    def observe(self, text: Tensor, images: Tensor, state: Tensor, image_age: Tensor, progress: Tensor) -> Tensors:
        """The context. `images` is (b, cameras, h, w, 3), from 0 to 255, and the rest is in raw units."""
        return self.understand(text, self.encode(text, images, state, image_age), state, image_age, progress)

    def encode(self, text: Tensor, images: Tensor, state: Tensor, image_age: Tensor) -> Tensor:
        """What its `encoder` sees, if it has one. That is frozen while the rest learns, and so can be kept."""
        return images

    @abc.abstractmethod
    def understand(self, text: Tensor, seen: Tensor, state: Tensor, image_age: Tensor, progress: Tensor) -> Tensors:
        """The context, from what `encode` gave."""

    def head_parts(self) -> nn.Module:
        """All but the encoder."""
        parts = nn.ModuleDict({name: part for name, part in self.named_children() if name != "encoder"})
        for name, weight in self.named_parameters(recurse=False):
            parts.register_parameter(name, weight)
        return parts

    def remember(self, context: Tensors) -> Tensors:
        """What the denoiser derives from the context alone: its keys and values."""
        return context

    def modulation(self, alpha: Tensor) -> Tensor:
        """What the denoiser derives from alpha (b, 1) alone."""
        return alpha

    @abc.abstractmethod
    def denoise(self, memory: Tensors, x_alpha: Tensor, modulation: Tensor) -> Tensor:
        """The predicted x. One row of `modulation` may serve the whole batch."""

    def fit(self, states: Tensor, chunks: Tensor) -> None:
        """Set the normalisation from a sample of the data."""
        self._normaliser().fit(states, chunks)

    def encode_chunk(self, chunks: Tensor, done: Tensor) -> Tensor:
        """The x that `decode` would turn into these."""
        return self._normaliser().encode(chunks, done)

    def distance(self, guess: Tensor, x: Tensor) -> Tensor:
        """The mean square error of a chunk's values, each in its deviations."""
        return (guess - x).square().mean()

    def _normaliser(self) -> Any:
        return self.get_submodule("normaliser")

    @abc.abstractmethod
    def decode(self, context: Tensors, x: Tensor) -> Tensors:
        """The chunk in raw units, and the chance (b, 1) that the task is done."""


class Sampler(nn.Module):
    """The whole sampler in one call, with no work done twice."""

    texts: Tensor
    modulations: Tensor

    def __init__(self, network: FlowPolicy, flow_steps: int | None = None) -> None:
        super().__init__()
        self.network = network.eval()
        with torch.no_grad():
            self.register_buffer("texts", network.read(network.tokens))
            alphas = schedule(flow_steps or network.flow_steps, network.tokens.device)
            self.register_buffer("modulations", network.modulation(alphas))
        self.eval()

    def forward(
        self, images: Tensor, instruction: Tensor, state: Tensor, image_age: Tensor, progress: Tensor, noise: Tensor
    ) -> Tensors:
        # The cast comes first because it is all that TensorRT can do with uint8.
        network, modulations = self.network, self.modulations.split(1)
        context = network.observe(self.texts.index_select(0, instruction), images.float(), state, image_age, progress)
        memory = network.remember(context)
        x = sample(lambda x_alpha, step: network.denoise(memory, x_alpha, modulations[step]), noise, len(modulations))
        return network.decode(context, x)


def noised(x: Tensor, alpha: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """x_alpha, and its alpha (b, 1). By default exactly 1 gets extra weight, since every sample starts there."""
    alpha = (1.15 * torch.rand(len(x), 1)).clamp(max=1) if alpha is None else alpha
    return x.lerp(torch.randn_like(x), alpha.view(-1, *[1] * (x.ndim - 1))), alpha


def schedule(steps: int, device: torch.device | None = None) -> Tensor:
    """alpha (steps, 1) at each Euler step."""
    return torch.arange(steps, 0, -1, device=device)[:, None] / steps


def sample(predict: Callable[[Tensor, int], Tensor], epsilon: Tensor, steps: int) -> Tensor:
    """Euler steps from alpha = 1 to 0. `predict` goes from x_alpha and its place in the `schedule` to x."""
    x_alpha = epsilon
    for step in range(steps - 1):
        x_alpha = x_alpha + (predict(x_alpha, step) - x_alpha) / (steps - step)
    return predict(x_alpha, steps - 1)
