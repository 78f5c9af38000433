"""VLK's policy at the published size: pi0.5, with the kinematic action space.

SigLIP is transformers' own. The two Gemmas compute what transformers' do, in a layout with fewer, larger products.
The state is one token after the image, where pi0.5 spells it out in the prompt. So a prompt is known at export.
"""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from gofer_runtime import protocol
from gofer_runtime.planning.spaces import KINEMATIC
from gofer_sdk.policy.flow import FlowPolicy, Tensors
from gofer_sdk.policy.layers import FusedLinear, Modulation, Normaliser, attend

_ROPE_BASE = 10000.0
_HIDDEN = -1e4  # added to the attention logits of padding; float16 can hold it


class Pi05Policy(FlowPolicy):
    space, flow_steps, cameras = KINEMATIC, 10, (protocol.IMAGE,)
    frequencies: Tensor

    def __init__(
        self,
        instructions: Sequence[str],
        vision: dict[str, Any],
        vocabulary: int,
        language: Sequence[int],
        expert: Sequence[int],
        layers: int,
        heads: int,
        head_size: int,
        tokens: list[list[int]] | None = None,
    ) -> None:
        """`language` and `expert` are each a width and its feed-forward width. `tokens`, padded with 0, are the
        instructions as the checkpoint's tokenizer gives them."""
        super().__init__(instructions)
        if tokens is not None:
            self.tokens = torch.tensor(tokens)
        config = transformers.SiglipVisionConfig(**vision, vision_use_head=False)
        self.vision, self.image_size = transformers.SiglipVisionModel(config), (config.image_size, config.image_size)
        self.normaliser = Normaliser(KINEMATIC)
        self.noise_shape = self.normaliser.noise_shape
        frequencies = _ROPE_BASE ** (-torch.arange(0, head_size, 2) / head_size)
        self.register_buffer("frequencies", frequencies, persistent=False)

        self.words = nn.Embedding(vocabulary, language[0])
        self.patch = nn.Linear(config.hidden_size, language[0])
        self.state = nn.Linear(self.normaliser.inputs, language[0])
        self.language = nn.ModuleList(_Layer(language, heads, head_size) for _ in range(layers))
        self.language_scales = nn.Parameter(torch.ones(layers, 2, language[0]))
        self.noisy = nn.Linear(self.noise_shape[1], expert[0])
        self.modulate = Modulation(expert[0], 2 * layers + 1)
        self.expert = nn.ModuleList(_Layer(expert, heads, head_size) for _ in range(layers))
        self.clean = FusedLinear(expert[0], self.noise_shape[1], norm="rms")

    def read(self, tokens: Tensor) -> Tensor:
        """Each word's embedding, and then whether it is a word. Words attend to the image, so no more is known yet."""
        return torch.cat([self.words(tokens) * self.words.embedding_dim**0.5, tokens.ne(0)[..., None]], 2)

    def understand(self, text: Tensor, seen: Tensor, state: Tensor, image_age: Tensor, progress: Tensor) -> Tensors:
        """The expert's attention bias and rotations, and each layer's keys and values of the prefix."""
        patches = self.vision(pixel_values=(seen.flatten(0, 1) / 127.5 - 1).permute(0, 3, 1, 2)).last_hidden_state
        state_token = self.state(self.normaliser(state, image_age, progress))
        hidden = torch.cat([self.patch(patches).float(), state_token.float(), text[..., :-1]], 1)
        length, horizon = hidden.shape[1], KINEMATIC.horizon
        present = nn.functional.pad(text[..., -1], (length - text.shape[1], horizon), value=1.0)
        bias, places = (1 - present)[:, None, None] * _HIDDEN, torch.arange(length + horizon, device=hidden.device)
        rotation, context = self._rotation(places[None, :length]), []
        for layer, scales in zip(self.language, self.language_scales, strict=True):
            queries, keys, values = layer.project(hidden, rotation, scales[0])  # type: ignore[operator]
            context += [keys, values]
            if layer is not self.language[-1]:  # whose output nothing reads
                hidden = layer(hidden, queries, keys, values, bias[..., :length], None, (scales[1], None, None))
        return bias, *self._rotation(present[:, :length].sum(1, keepdim=True) + places[:horizon]), *context

    def modulation(self, alpha: Tensor) -> Tensor:
        return self.modulate(alpha)

    def denoise(self, memory: Tensors, x_alpha: Tensor, modulation: Tensor) -> Tensor:
        hidden, bias, rotation, prefix = self.noisy(x_alpha).float(), memory[0], memory[1:3], memory[3:]
        for index, layer in enumerate(self.expert):
            (scale, shift, gate), feed = (modulation[:, 2 * index + norm].unbind(1) for norm in range(2))
            queries, *own = layer.project(hidden, rotation, scale, shift)  # type: ignore[operator]
            keys, values = (torch.cat([prefix[2 * index + part], own[part]], 2) for part in range(2))
            hidden = layer(hidden, queries, keys, values, bias, gate, feed)
        return self.clean(hidden, modulation[:, -1, 0], modulation[:, -1, 1])

    def decode(self, context: Tensors, x: Tensor) -> Tensors:
        return self.normaliser.decode(x)

    def _rotation(self, places: Tensor) -> Tensors:
        angles = places[..., None, None] * self.frequencies
        return torch.cat([angles.cos(), angles.cos()], -1), torch.cat([-angles.sin(), angles.sin()], -1)

    @torch.no_grad()
    def take_weights(self, source: Any) -> None:
        """From transformers' `PI05ForConditionalGeneration`. Its action projections are taken only if they fit."""
        vlm, expert, time = source.model.vlm, source.model.dit, source.embed_action_time
        pairs = [
            (self.vision, vlm.vision_tower),
            (self.patch, vlm.multi_modal_projector.linear),
            (self.words, vlm.language_model.embed_tokens),
            (self.modulate.embed[0], time.time_mlp_in),
            (self.modulate.embed[2], time.time_mlp_out),
        ]
        if source.action_out_proj.out_features == self.clean.out_features:
            pairs += [(self.noisy, time.action_in_proj), (self.clean, source.action_out_proj)]
        for ours, theirs in pairs:
            ours.load_state_dict(theirs.state_dict())
        for ours, theirs in zip(
            [*self.language, *self.expert], [*vlm.language_model.layers, *expert.layers], strict=True
        ):
            attention, feed = theirs.self_attn, theirs.mlp
            _stack(ours.attention, attention.q_proj, attention.k_proj, attention.v_proj)
            _stack(ours.out, attention.o_proj)
            _stack(ours.up, feed.gate_proj, feed.up_proj)
            _stack(ours.down, feed.down_proj)
        scales = torch.stack([1 + norm.weight for norm in _norms(vlm.language_model)])
        self.language_scales.copy_(scales.view_as(self.language_scales))
        _stack(self.modulate.spread, *(norm.dense for norm in [*_norms(expert), expert.norm]))


class _Layer(nn.Module):
    """Gemma's, with one head of keys and values."""

    def __init__(self, widths: Sequence[int], heads: int, head_size: int) -> None:
        super().__init__()
        self._heads, (width, feed) = heads, widths
        self.attention = FusedLinear(width, (heads + 2) * head_size, bias=False, norm="rms")
        self.out = FusedLinear(heads * head_size, width, bias=False)
        self.up = FusedLinear(width, feed, bias=False, norm="rms", activation="gated")
        self.down = FusedLinear(feed, width, bias=False)

    def project(self, hidden: Tensor, rotation: Tensors, scale: Tensor, shift: Tensor | None = None) -> Tensors:
        """Queries, keys and values. All heads read the same keys, so their queries are laid out as one head's."""
        heads = self.attention(hidden, scale, shift).unflatten(2, (self._heads + 2, -1))
        turning, values = heads[:, :, :-1], heads[:, None, :, -1]
        turned = (turning * rotation[0] + torch.cat(turning.chunk(2, 3)[::-1], 3) * rotation[1]).to(values.dtype)
        return turned[:, None, :, :-1].flatten(2, 3), turned[:, None, :, -1], values

    def forward(
        self,
        hidden: Tensor,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        bias: Tensor,
        gate: Tensor | None,
        feed: Sequence[Tensor | None],
    ) -> Tensor:
        mixed = attend(queries, keys, values, bias).reshape(-1, hidden.shape[1], self.out.in_features)
        hidden = self.out(mixed, residual=hidden, gate=gate)
        return self.down(self.up(hidden, *feed[:2]), residual=hidden, gate=feed[2])


def _norms(gemma: Any) -> list[Any]:
    return [norm for layer in gemma.layers for norm in (layer.input_layernorm, layer.post_attention_layernorm)]


def _stack(ours: Any, *theirs: nn.Linear) -> None:
    for name, parameter in ours.named_parameters():
        parameter.copy_(torch.cat([getattr(part, name) for part in theirs]))
