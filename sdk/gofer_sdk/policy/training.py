"""Training a policy: VLK's or FetchMan's, whichever the datasets are for."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.errors import GoferError
from gofer_runtime.planning.spaces import COMMAND
from gofer_runtime.protocol import NETWORK_INPUTS
from gofer_sdk import checkpoints
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.samples import Samples, Window, classes_of, space_of, spread_out
from gofer_sdk.data.world import format_instructions, parse_camera
from gofer_sdk.policy.compact import CompactPolicy
from gofer_sdk.policy.course import Course, PolicyRecipe
from gofer_sdk.policy.fetchman import FetchmanPolicy
from gofer_sdk.policy.fetchman_stages import clone
from gofer_sdk.policy.losses import Objective
from gofer_sdk.policy.replay import Replay, plan_replay
from gofer_sdk.policy.starting import Choice, fetchman_start, vlk_start
from gofer_sdk.policy.trunk import Trunk
from gofer_sdk.policy.vlk_stages import Teacher, train_compact, train_large
from gofer_sdk.tasks.modes import Mode
from gofer_sdk.trainer import Batch, training

_EXAMPLES = 16  # real images kept in the checkpoint, for checking an export
_FITTED_ON, _VALIDATED_ON = 6000, 3000  # images
_FINE_TUNING = 0.3  # of the compact rates, for a network that is trained already
_REPLAY_KEY = "replay"  # in the recipe of a run that replays its parent's tasks


def train_policy(
    folder: Path, datasets: Sequence[Dataset], recipe: PolicyRecipe, threads: int, choice: Choice | None = None
) -> dict[str, float]:
    """Train into `folder`, carrying on from its checkpoint if it has one. Returns figures on the held-out episodes."""
    torch.manual_seed(recipe.seed)
    choice = choice or Choice()
    classes = list(dict.fromkeys(name for dataset in datasets for name in classes_of(dataset)))
    instructions = list(dict.fromkeys(text for dataset in datasets for text in list_taught_instructions(dataset)))
    camera = _get_camera(datasets)
    parent, parent_description = choice.parent or (None, {})
    parent_camera = parse_camera(parent_description.get("camera"))
    replay = plan_replay(parent, instructions, camera) if parent and _can_replay(folder) else Replay([], [], [])
    if space_of(datasets) is COMMAND:
        network, description, fitted = fetchman_start(choice, instructions, classes, datasets[0].recipe["image_size"])
    else:
        network, description, fitted = vlk_start(choice, instructions, classes, replay.lost)
    has_trunk = isinstance(getattr(network, "encoder", None), Trunk)
    steps = recipe.head_steps
    if has_trunk:
        steps += recipe.encoder_steps
    data = [dataset.recipe | {"frames": dataset.frames} for dataset in datasets]
    description["recipe"] = dataclasses.asdict(recipe) | choice.settings | {"datasets": data}
    description.pop("camera", None)
    if camera != HEAD_CAMERA:
        description["camera"] = dataclasses.asdict(camera)
    network_classes = getattr(network, "classes", classes)
    samples = Samples(datasets, network.instructions.known, network_classes, network.image_size)
    teacher = None
    if fitted and (replay.replayed or replay.lost):
        description["recipe"][_REPLAY_KEY] = True
        if replay.lost:
            print(
                f"{len(replay.lost)} of the parent's instructions, such as {replay.lost[0]!r}, cannot be replayed and "
                "are not retained: to keep them, also pass the dataset that taught them",
                file=sys.stderr,
            )
        if replay_datasets := replay.generate_datasets(folder, steps, recipe.seed, threads):
            samples.add_replay(replay_datasets)
            if isinstance(parent, CompactPolicy) and parent_camera == camera:
                teacher = Teacher(parent, replay.replayed)
    if not fitted and not (folder / checkpoints.FILE_NAME).exists():
        some = samples.load(spread_out(samples.training, _FITTED_ON))
        batch = some.batch(torch.randint(len(some.rows["done"]), (20000,)), with_images=False)
        network.fit(batch["state"], batch["chunks"])
        del some, batch
    if has_trunk:
        network.to(memory_format=torch.channels_last)
    objective = Objective()
    with training(
        folder, network, description, steps, threads, None if network.space is COMMAND else objective
    ) as trainer:
        held_out = samples.load(spread_out(samples.held_out, _VALIDATED_ON))
        trainer.examples = _examples(held_out)
        course = Course(trainer, samples, held_out, recipe, _FINE_TUNING if fitted else 1.0)
        if isinstance(network, FetchmanPolicy):
            figures = clone(network, course)
        elif isinstance(network, CompactPolicy):
            figures = train_compact(network, objective, course, teacher)
        else:
            figures = train_large(network, objective, course)
        return figures | trainer.timings()


def list_taught_instructions(dataset: Dataset) -> list[str]:
    """In a scan or a cluttered room, a mode's instructions for a name count only if it has an episode of that name."""
    if "modes" not in dataset.recipe or not (dataset.recipe.get("scene") or dataset.recipe.get("assets")):
        return dataset.tasks
    taught = set()
    for mode in map(Mode, dataset.recipe["modes"]):
        texts = {episode["tasks"][0] for episode in dataset.episodes if episode["mode"] == mode}
        naming_texts = texts.difference(format_instructions(mode, []))
        names = [name for name in classes_of(dataset) if naming_texts.intersection(format_instructions(mode, [name]))]
        if texts:
            taught.update(format_instructions(mode, names))
    if omitted := [text for text in dataset.tasks if text not in taught]:
        print(
            f"{dataset.root} has no episodes for {len(omitted)} instructions, such as {omitted[0]!r}", file=sys.stderr
        )
    return [text for text in dataset.tasks if text in taught]


def _get_camera(datasets: Sequence[Dataset]) -> CameraModel:
    camera = parse_camera(datasets[0].recipe.get("camera"))
    for dataset in datasets:
        if parse_camera(dataset.recipe.get("camera")) != camera:
            raise GoferError(
                f"{datasets[0].root} and {dataset.root} have different cameras: generate both with one --camera"
            )
    return camera


def _can_replay(folder: Path) -> bool:
    """A run that was started without replay resumes without it, and nothing is written into a bundle."""
    if not (folder / checkpoints.FILE_NAME).exists():
        return True
    return _REPLAY_KEY in checkpoints.describe(folder).get("recipe", {}) and not (folder / "manifest.json").exists()


def _examples(window: Window) -> Batch:
    batch = window.batch(
        window.spans[torch.linspace(0, len(window.spans) - 1, _EXAMPLES // window.images.shape[1]).long(), 0]
    )
    return {name: batch[name] for name in NETWORK_INPUTS if name in batch}
