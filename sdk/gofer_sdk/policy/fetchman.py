"""FetchMan's policy: a frozen encoder's patch tokens and a state token, read by a DiT through cross-attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gofer_runtime import protocol
from gofer_runtime.instructions import thing_named
from gofer_runtime.planning.commands import POSTURE
from gofer_runtime.planning.spaces import COMMAND
from gofer_sdk.policy.flow import FlowPolicy, Tensors
from gofer_sdk.policy.layers import FusedLinear, Modulation, Normaliser, attend, split_heads
from gofer_sdk.policy.situation import Situation
from gofer_sdk.policy.spotter import Spotter

_NORMS = 3  # in a block


class FetchmanPolicy(FlowPolicy):
    space, cameras = COMMAND, protocol.IMAGES
    named: Tensor

    def __init__(
        self,
        instructions: Sequence[str],
        encoder: dict[str, Any] | None,
        image_size: Sequence[int],
        width: int,
        layers: int,
        heads: int,
        classes: Sequence[str] = (),
        steps_per_token: int = 1,
        flow_steps: int = 10,
        time_width: int | None = None,
        absolute: bool = False,
        name_size: int = 0,
    ) -> None:
        """`encoder` is a configuration in transformers. With none it has its own, which can spot `classes`.

        It learns the posture as a change from the state's, unless it is `absolute`. With a `name_size`, a text
        tower's vector for the thing's name is fused into the patch tokens.
        """
        super().__init__(instructions)
        self.image_size, self.flow_steps = (image_size[0], image_size[1]), flow_steps
        self.classes, self._absolute = list(classes), absolute
        named = [[thing_named(text) == kind for kind in classes] for text in instructions]
        self.register_buffer("named", torch.tensor(named, dtype=torch.float32), persistent=False)
        self.normaliser = Normaliser(COMMAND)
        self.noise_shape, values = self.normaliser.noise_shape, steps_per_token * self.normaliser.noise_shape[1]
        self.encoder: Any
        if encoder is None:
            self.encoder = Spotter(len(classes), self.image_size)
            self.situation = Situation(len(self.cameras) * Spotter.size + self.normaliser.inputs + len(classes), width)
        else:
            from gofer_sdk.policy.frozen import FrozenEncoder  # transformers takes seconds to import

            self.encoder = FrozenEncoder(encoder, self.image_size)

        self.words = nn.Embedding(len(self.instructions.words) + 1, width, padding_idx=0)
        nn.init.zeros_(self.words.weight)
        self.patch, self.state = nn.Linear(self.encoder.size, width), nn.Linear(self.normaliser.inputs, width)
        self.places = nn.Parameter(0.02 * torch.randn(len(self.cameras) * self.encoder.tokens, width))
        self.grounding = _Grounding(len(classes), name_size, width, heads) if name_size else None
        self.context_norm = nn.LayerNorm(width)
        self.noisy = nn.Linear(values, width)
        self.steps = nn.Parameter(0.5 * torch.randn(COMMAND.horizon // steps_per_token, width))
        self.modulate = Modulation(width, _NORMS * layers + 1, time_width)
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(layers))
        self.clean = FusedLinear(width, values, norm="layer")

    @property
    def has_own_encoder(self) -> bool:
        return isinstance(self.encoder, Spotter)

    def read(self, tokens: Tensor) -> Tensor:
        """Which class is named, and then the sum of the words."""
        which = (tokens[:, None] == self.tokens).all(-1).float()
        return torch.cat([(which @ self.named).float(), self.words(tokens).sum(1)], 1)

    def encode(self, text: Tensor, images: Tensor, state: Tensor, image_age: Tensor) -> Tensor:
        return self.encoder(images, text[:, : len(self.classes)])

    def understand(self, text: Tensor, seen: Tensor, state: Tensor, image_age: Tensor, progress: Tensor) -> Tensors:
        """The context's tokens, the chunk's anchor, and the situation if its own encoder saw it."""
        named, words = text[:, None].split([len(self.classes), self.words.embedding_dim], 2)
        sensed = self.normaliser(state, image_age, 0 * progress)  # the paper withholds the base's pose
        token, situation = self.state(sensed) + words, []
        if self.has_own_encoder:
            summary, values = self.situation(torch.cat([seen.flatten(1), sensed[:, 0], named[:, 0]], 1))
            token, situation = token + summary[:, None], [values]
        patches = self.grounding(self.patch(seen), named) if self.grounding else self.patch(seen)
        tokens = self.context_norm(torch.cat([patches + self.places, token], 1))
        return tokens, self.anchor(state), *situation

    def anchor(self, state: Tensor) -> Tensor:
        """What is taken from a chunk (b, steps, values) before it is learned."""
        posture = state[:, None, :-1] * (not self._absolute)
        return functional.pad(posture, (POSTURE.start, COMMAND.values - POSTURE.stop))

    def fit(self, states: Tensor, chunks: Tensor) -> None:
        super().fit(states, chunks - self.anchor(states))

    def remember(self, context: Tensors) -> Tensors:
        return tuple(part for block in self.blocks for part in block.keys_and_values(context[0]))  # type: ignore[operator]

    def modulation(self, alpha: Tensor) -> Tensor:
        return self.modulate(alpha)

    def denoise(self, memory: Tensors, x_alpha: Tensor, modulation: Tensor) -> Tensor:
        hidden = self.noisy(x_alpha.reshape(-1, len(self.steps), self.noisy.in_features)) + self.steps
        for index, block in enumerate(self.blocks):
            hidden = block(hidden, *memory[2 * index : 2 * index + 2], modulation[:, _NORMS * index :])
        return self.clean(hidden, modulation[:, -1, 0], modulation[:, -1, 1]).reshape(-1, *self.noise_shape)

    def decode(self, context: Tensors, x: Tensor) -> Tensors:
        chunks, done = self.normaliser.decode(x)
        return chunks + context[1], done


class _Grounding(nn.Module):
    """Each patch attends to the name and to a blank token. With the name alone, all would take the same from it."""

    names: Tensor

    def __init__(self, classes: int, size: int, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.register_buffer("names", torch.zeros(classes, size))  # unit vectors
        self.queries, self.context = FusedLinear(width, width, norm="layer"), nn.Linear(size, 2 * width)
        self.out = nn.Linear(width, width)

    def forward(self, patches: Tensor, named: Tensor) -> Tensor:
        name_and_blank = functional.pad(named @ self.names * self.names.shape[1] ** 0.5, (0, 0, 0, 1))
        keys_and_values = split_heads(self.context(name_and_blank), 2, self._heads)
        return patches + self.out(attend(*split_heads(self.queries(patches), 1, self._heads), *keys_and_values))


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.own, self.own_out = FusedLinear(width, 3 * width, norm="layer"), FusedLinear(width, width)
        self.cross, self.cross_out = FusedLinear(width, width, norm="layer"), FusedLinear(width, width)
        self.context = nn.Linear(width, 2 * width)
        self.up, self.down = (
            FusedLinear(width, 4 * width, norm="layer", activation="gelu"),
            FusedLinear(4 * width, width),
        )

    def keys_and_values(self, context: Tensor) -> Tensors:
        return tuple(part.contiguous() for part in split_heads(self.context(context), 2, self._heads))

    def forward(self, hidden: Tensor, keys: Tensor, values: Tensor, modulation: Tensor) -> Tensor:
        own, cross, feed = (modulation[:, norm].unbind(1) for norm in range(_NORMS))
        mixed = attend(*split_heads(self.own(hidden, *own[:2]), 3, self._heads))
        hidden = self.own_out(mixed, residual=hidden, gate=own[2])
        (queries,) = split_heads(self.cross(hidden, *cross[:2]), 1, self._heads)
        hidden = self.cross_out(attend(queries, keys, values), residual=hidden, gate=cross[2])
        return self.down(self.up(hidden, *feed[:2]), residual=hidden, gate=feed[2])
