"""Cloning FetchMan's expert. An encoder of its own first learns from the simulator's labels; a pretrained one does not.
Either is then frozen, and the head learns from its tokens.
"""

import functools

import torch
from torch import Tensor, nn

from gofer_runtime.planning.commands import EXECUTED, HORIZON
from gofer_sdk.data.samples import Window
from gofer_sdk.policy.course import HEAD_RATE, KEPT_AS, Course
from gofer_sdk.policy.fetchman import FetchmanPolicy
from gofer_sdk.policy.flow import Tensors, noised
from gofer_sdk.policy.situation import situation_loss
from gofer_sdk.precision import mixed_precision
from gofer_sdk.trainer import Batch

_PAPER_RATE, _PAPER_WIDTH = 1e-4, 768
_PAPER_TIMES = 1.5  # alpha is drawn from Beta(this, 1)
_MOST_KEPT = 16 * 2**30  # bytes of tokens. With more, each batch is encoded anew.
_STATE_NOISE = torch.tensor([0.003, *[0.015] * 10, 0.05])
_CARRIED_OUT, _NEVER_CARRIED_OUT = EXECUTED + 3, 0.3  # steps, with those that fade out; and the weight of the rest
_SMALL_ERROR = 0.05  # in deviations


def clone(network: FetchmanPolicy, course: Course) -> dict[str, float]:
    trainer, recipe, is_paper = course.trainer, course.recipe, network.patch.out_features >= _PAPER_WIDTH
    if network.has_own_encoder:
        seeing = nn.ModuleList([network.encoder, network.situation])
        course.train_encoder(seeing, functools.partial(_encoder_loss, network))
    network.eval()
    head = network.head_parts()
    size = 4 * len(network.places) * network.encoder.size * sum(shard.images for shard in course.samples.training)
    batches = functools.partial(course.encoded_batches, functools.partial(_encoded, network))
    if size > _MOST_KEPT:
        batches = course.batches(recipe.head_batch)  # type: ignore[assignment]
    check = _with_tokens(network, course.held_out.evenly(min(len(course.held_out.images), 8 * recipe.head_batch)))
    loss, rate = functools.partial(_head_loss, network, is_paper), _PAPER_RATE if is_paper else course.pace * HEAD_RATE
    trainer.stage(
        "Flow head", head, recipe.head_steps, rate, batches, loss, check, torch.float32 if is_paper else KEPT_AS
    )
    return trainer.score(head, loss, check)


def _encoder_loss(network: FetchmanPolicy, batch: Batch) -> dict[str, Tensor]:
    seen, terms = network.encoder.learn(batch, network.named[batch["instruction"]])
    return {**terms, "situation": 3 * situation_loss(_context(network, batch, seen)[2], batch["situation"])}


def _head_loss(network: FetchmanPolicy, is_paper: bool, batch: Batch) -> dict[str, Tensor]:
    context = _context(network, batch, (batch if "seen" in batch else _with_tokens(network, batch))["seen"])
    x = network.encode_chunk(batch["chunks"] - network.anchor(batch["state"]), batch["done"])
    alpha = torch.rand(len(x), 1) ** (1 / _PAPER_TIMES) if is_paper else None
    with mixed_precision(x.device.type):
        errors = (network.predict(context, *noised(x, alpha)).float() - x).square().mean(2)
    if is_paper:
        return {"chunk": errors.mean()}
    # Under a root, so that a small head does not spend itself on long, loose moves at the cost of the last centimetre.
    weighted = errors * torch.where(torch.arange(HORIZON) < _CARRIED_OUT, 1.0, _NEVER_CARRIED_OUT)
    terms = {"chunk": (weighted.mean(1) + _SMALL_ERROR**2).sqrt().mean()}
    if network.has_own_encoder:
        terms["situation"] = 0.15 * situation_loss(context[2], batch["situation"])
    return terms


def _context(network: FetchmanPolicy, batch: Batch, seen: Tensor) -> Tensors:
    state, text = batch["state"], network.read(network.tokens[batch["instruction"]])
    state = state + torch.randn_like(state) * _STATE_NOISE.to(state.device)
    with mixed_precision(state.device.type):
        return network.understand(text, seen, state, batch["image_age"], batch["progress"])


def _encoded(network: FetchmanPolicy, window: Window) -> Batch:
    return {name: part.cpu() for name, part in _with_tokens(network, window.evenly(len(window.images))).items()}


@torch.no_grad()
def _with_tokens(network: FetchmanPolicy, batch: Batch) -> Batch:
    """In the place of its images."""
    device = network.tokens.device
    texts = network.read(network.tokens[batch["instruction"].to(device)])
    with mixed_precision(device.type):
        inputs = (part.split(32) for part in (texts, batch["images"], batch["state"], batch["image_age"]))
        seen = torch.cat(
            [network.encode(*(each.to(device) for each in some)).float() for some in zip(*inputs, strict=True)]
        )
    return {name: part for name, part in batch.items() if name != "images"} | {"seen": seen}
