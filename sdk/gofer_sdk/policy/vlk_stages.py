"""Training VLK's policy. A large network trains end to end. The compact one has two stages: its encoder learns from the
simulator's labels, and then the flow head from the frozen encoder's output, at a thirtieth of the cost a sample.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gofer_runtime.planning.kinematic import HEIGHT, VALUES, WRISTS
from gofer_sdk.data.columns import BOX
from gofer_sdk.data.samples import Window
from gofer_sdk.policy.compact import NOTHING_NAMED, CompactPolicy
from gofer_sdk.policy.course import HEAD_RATE, KEPT_AS, Course
from gofer_sdk.policy.encoder import SIGHTED
from gofer_sdk.policy.flow import FlowPolicy
from gofer_sdk.policy.losses import Objective
from gofer_sdk.policy.trunk import patches
from gofer_sdk.precision import mixed_precision
from gofer_sdk.trainer import Batch

_ROWS_ENCODED = 3  # for each image, where it has that many
_LARGE_RATE = 5e-5

# At run time the state is a blend of the policy's own chunks, never exactly the expert's. That includes the wrist
# contacts, which are its last prediction.
_STATE_NOISE = torch.tensor(
    [0.0012, 0.0012, 0.002, 0.006] + [0.035] * (WRISTS - HEIGHT - 1) + [0.2] * (VALUES - WRISTS)
)
_PROGRESS_NOISE = torch.tensor([0.02, 0.02, 0.01])


@dataclass(frozen=True)
class Teacher:
    """The `parent` of a fine-tuned policy, whose own chunks are the targets for its `instructions`.

    The expert's chunks would undo what the parent has learned by refining.
    """

    parent: CompactPolicy
    instructions: Sequence[str]

    def relabel_batch(self, batch: Batch, images: Tensor, known: Sequence[str]) -> None:
        """Overwrites `chunks` and `done` in `batch`, which indexes into `images` and the instructions `known`."""
        parent_known = self.parent.instructions.known
        parent_indices = torch.tensor([parent_known.index(text) if text in self.instructions else -1 for text in known])
        instructions = parent_indices[batch["instruction"]]
        rows = (instructions >= 0).nonzero()[:, 0]
        generator = torch.Generator().manual_seed(0)  # so that a resumed run has the same targets
        for group in rows.split(64) if len(rows) else ():
            observed = [batch[name][group] for name in ("state", "image_age", "progress")]
            noise = torch.randn(len(group), *self.parent.noise_shape, generator=generator)
            chunks, done = self.parent(images[batch["image"][group]], instructions[group], *observed, noise)
            batch["chunks"][group] = chunks
            batch["done"][group] = done


def train_large(network: FlowPolicy, objective: Objective, course: Course) -> dict[str, float]:
    loss, trained = functools.partial(_end_to_end_loss, network, objective), nn.ModuleList([network, objective])
    trainer, size = course.trainer, course.recipe.head_batch
    check = course.held_out.evenly(size)
    trainer.stage("Policy", trained, course.recipe.head_steps, _LARGE_RATE, course.batches(size), loss, check)
    return trainer.score(trained, loss, check)


def train_compact(
    network: CompactPolicy, objective: Objective, course: Course, teacher: Teacher | None = None
) -> dict[str, float]:
    trainer, recipe = course.trainer, course.recipe
    course.train_encoder(network.encoder, functools.partial(_encoder_loss, network))
    network.eval()
    check, head = _encoded(network, teacher, course.held_out), nn.ModuleList([network.head, objective])
    named = torch.tensor([_named(text, network.classes) for text in network.instructions.known], device=trainer.device)
    loss = functools.partial(_head_loss, network, objective, named)
    batches = functools.partial(course.encoded_batches, functools.partial(_encoded, network, teacher))
    trainer.stage("Flow head", head, recipe.head_steps, course.pace * HEAD_RATE, batches, loss, check, KEPT_AS)
    return _perception(check) | {"head_loss": sum(trainer.score(head, loss, check).values())}


def _end_to_end_loss(network: FlowPolicy, objective: Objective, batch: Batch) -> dict[str, Tensor]:
    state, progress = _blurred(batch)
    with mixed_precision(state.device.type):
        text = network.read(network.tokens[batch["instruction"]])
        context = network.observe(text, batch["images"].float(), state, batch["image_age"], progress)
    terms: dict[str, Tensor] = objective(network, context, batch["chunks"], batch["done"])
    return terms


def _encoder_loss(network: CompactPolicy, batch: Batch) -> dict[str, Tensor]:
    images, sightings = batch["images"][:, 0].clone(), batch["sightings"].clone()
    # The lens is 6 cm off centre, which is small beside a sighting's other errors, but not an approach's.
    mirrored = (torch.rand(len(images)) < 0.5) & (batch["approaches"][..., 0] == 0).all(1)
    images[mirrored] = images[mirrored].flip(2)
    sightings[mirrored, :, 1], sightings[mirrored, :, 3] = 1 - sightings[mirrored, :, 1], -sightings[mirrored, :, 3]
    features = network.encoder.recoloured_features(images)
    return network.encoder.loss(features, batch | {"sightings": sightings, "state": _blurred(batch)[0]})


def _head_loss(network: CompactPolicy, objective: Objective, named: Tensor, batch: Batch) -> dict[str, Tensor]:
    (state, progress), head, tokens = _blurred(batch), network.head, network.tokens[batch["instruction"]]
    with mixed_precision(state.device.type):
        context = head.understand(
            batch["things"], head.read(tokens), network.codec.normalise(state), batch["image_age"], progress
        )
    return {
        **objective(network, context, batch["chunks"], batch["done"]),
        "done": 0.1 * functional.binary_cross_entropy_with_logits(context[1], batch["done"]),
        "naming": 0.1 * functional.cross_entropy(head.name(tokens), named[batch["instruction"]]),
    }


def _blurred(batch: Batch) -> tuple[Tensor, Tensor]:
    state, progress = batch["state"], batch["progress"]
    noise = torch.randn_like(state) * _STATE_NOISE.to(state.device) * torch.rand(len(state), 1)
    return state + noise, progress + torch.randn_like(progress) * _PROGRESS_NOISE.to(state.device)


def _named(instruction: str, classes: Sequence[str]) -> int:
    """A pick is about the box, wherever that stands. Anything else is about what its last words name."""
    if instruction.startswith(("pick", "lift")):
        return classes.index(BOX)
    names = [
        name for name in classes if instruction.endswith(f" the {name}") and not instruction.endswith(f"with the {BOX}")
    ]
    return classes.index(max(names, key=len)) if names else NOTHING_NAMED


@torch.no_grad()
def _encoded(network: CompactPolicy, teacher: Teacher | None, window: Window) -> Batch:
    """A few rows of each image, with what the encoder makes of it in the image's place."""
    first, counts = window.spans.T
    shares = (torch.arange(_ROWS_ENCODED) + (torch.arange(len(first)) * 0.618034 % 1)[:, None]) / _ROWS_ENCODED
    rows, device, things = first[:, None] + (shares * counts[:, None]).long(), network.tokens.device, []
    for images, group in zip(window.images[:, 0].split(64), rows.split(64), strict=True):
        with mixed_precision(device.type):
            features = network.encoder.features(patches(images.to(device)))
        state, age = (window.rows[name][group.flatten()].to(device) for name in ("state", "image_age"))
        which = torch.arange(len(images), device=device).repeat_interleave(_ROWS_ENCODED)
        things.append(network.encoder.describe(features.float(), state, age, which).cpu())
    is_new = rows.flatten().diff(prepend=torch.tensor([-1])) > 0
    batch = window.batch(rows.flatten()[is_new], with_images=False)
    if teacher:
        teacher.relabel_batch(batch, window.images, network.instructions.known)
    return batch | {"things": torch.cat(things)[is_new]}


def _perception(batch: Batch) -> dict[str, float]:
    things, truth, approaches = batch["things"], batch["sightings"], batch["approaches"]
    seen, said = truth[..., 0] > 0.5, things[..., 0] > 0.5
    errors = (things[..., 1:SIGHTED] - truth[..., 3:]).abs()[seen]
    misses = (things[..., SIGHTED:] - approaches[..., 1:]).abs()[approaches[..., 0] > 0.5]
    figures = {
        "items_missed": (seen & ~said).sum() / seen.sum(),
        "items_imagined": (said & ~seen).sum() / (~seen).sum(),
        "median_bearing_error_rad": errors[:, 0].median(),
        "median_gap_error_m": errors[:, 2].median(),
        "median_approach_error_m": misses[:, :2].norm(dim=1).median(),
        "median_height_error_m": misses[:, 3].median(),
    }
    return {name: value.item() for name, value in figures.items() if value.isfinite()}
