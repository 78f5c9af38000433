"""The recipe of a base policy: train the flow head on unrendered gait, and the perception heads on rendered views."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gofer_bridge.errors import GoferError
from gofer_sdk import checkpoints
from gofer_sdk.base import losses
from gofer_sdk.base.batches import BatchSource
from gofer_sdk.base.gait_samples import generate_gait_samples
from gofer_sdk.base.network import BASE_POLICY_KIND, BaseNetwork, FlowHead
from gofer_sdk.base.view_files import ViewShard
from gofer_sdk.base.view_rendering import render_views
from gofer_sdk.base.vocabulary import CONTRAST_NAMES
from gofer_sdk.scans.scene import Scene
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.trainer import Batch, Trainer, training
from gofer_server.base.encoder import FrozenEncoder

_FLOW_BATCH_SIZE = 256
_GAIT_BLOCK_SIZE = 10_000  # samples that are generated at a time. The first block fits the codec.
_LEARNING_RATE = 2e-3
_VALIDATION_SHARE = 0.02  # of `views`, rendered in addition from the test split of the assets
_EXAMPLE_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class BaseTrainConfig:
    seed: int = 0
    flow_steps: int = 30_000
    views: int = 24_000
    perception_steps: int = 12_000
    batch_size: int = 16


def train_base_policy(
    output_directory: Path,
    config: BaseTrainConfig,
    assets_directory: Path | None,
    scenes: Sequence[Scene],
    initial_checkpoint: Path | None,
    workers: int,
) -> dict[str, float]:
    """Trains into `output_directory`, or resumes there, and returns the metrics on held-out views.

    Views are rendered from rooms furnished with `assets_directory`, and from `scenes`. A stage with no steps keeps the
    weights of `initial_checkpoint`.
    """
    if config.perception_steps and assets_directory is None:
        raise GoferError("training the perception heads needs meshes and textures: pass --assets DIRECTORY")
    torch.manual_seed(config.seed)
    network = BaseNetwork()
    trained_stages = {stage for stage in ("flow", "perception") if getattr(config, f"{stage}_steps")}
    if initial_checkpoint:
        initial_description = checkpoints.describe(initial_checkpoint)
        if initial_description["kind"] != BASE_POLICY_KIND:
            raise GoferError(f"{initial_checkpoint} is not a base policy: pass --from carry-base, or a run of one")
        checkpoints.load(initial_checkpoint, network)
        trained_stages.update(initial_description["trained_stages"])
    recipe = dataclasses.asdict(config) | {
        "from": initial_checkpoint and initial_checkpoint.name,
        "assets": assets_directory and assets_directory.name,
        "scenes": [scene.fingerprint() for scene in scenes],
    }
    description = {"kind": BASE_POLICY_KIND, "recipe": recipe, "trained_stages": sorted(trained_stages)}
    step_count = config.flow_steps + config.perception_steps
    with training(output_directory, network, description, step_count, workers) as trainer:
        examples = generate_gait_samples(generator(Stream.VALIDATION, config.seed), _EXAMPLE_COUNT)
        trainer.examples = {name: torch.from_numpy(examples[name]).clone() for name in ("state", "guidance")}
        _train_flow_head(trainer, network.flow_head, config)
        if not config.perception_steps or assets_directory is None:
            return {}
        render = functools.partial(render_views, output_directory / "views", assets_directory, config.seed, workers)
        training_shards = render(Stream.GENERATION, config.views, scenes)
        validation_shards = render(Stream.VALIDATION, round(_VALIDATION_SHARE * config.views), [])
        return _train_perception(trainer, network, config, training_shards, validation_shards, workers)


def _train_flow_head(trainer: Trainer, head: FlowHead, config: BaseTrainConfig) -> None:
    steps_per_block = 5 * _GAIT_BLOCK_SIZE // _FLOW_BATCH_SIZE  # each sample is used five times on average

    def sample_batches(first_step: int) -> Iterator[Batch]:
        block: Batch = {}
        for step in itertools.count(first_step):
            if not block or step % steps_per_block == 0:
                rng = generator(Stream.GENERATION, config.seed, trainer.rank, step // steps_per_block)
                samples = generate_gait_samples(rng, _GAIT_BLOCK_SIZE)
                block = {name: torch.from_numpy(values).to(trainer.device) for name, values in samples.items()}
                if not head.codec.basis.any():
                    head.codec.cpu().fit(block["chunk"].cpu())
                block["code"] = head.codec.to(trainer.device).encode(block.pop("chunk"))
            rows = torch.randint(_GAIT_BLOCK_SIZE, (_FLOW_BATCH_SIZE,))
            yield {name: values[rows] for name, values in block.items()}

    loss = functools.partial(losses.compute_flow_loss, head)
    trainer.stage("flow head", head, config.flow_steps, _LEARNING_RATE, sample_batches, loss, kept_as=torch.float16)


def _train_perception(
    trainer: Trainer,
    network: BaseNetwork,
    config: BaseTrainConfig,
    training_shards: Sequence[ViewShard],
    validation_shards: Sequence[ViewShard],
    workers: int,
) -> dict[str, float]:
    heads = network.perception
    names = sorted({name for shard in (*training_shards, *validation_shards) for name in shard.names})
    embeddings = embed_names([*CONTRAST_NAMES, *names]).to(trainer.device)
    heads.calibrator.contrast_embeddings.copy_(embeddings[: len(CONTRAST_NAMES)].half())
    name_embeddings = embeddings[len(CONTRAST_NAMES) :]
    source = BatchSource(trainer.share(training_shards), names, trainer.device, workers)
    trainer.stage(
        "perception",
        heads,
        config.perception_steps,
        _LEARNING_RATE,
        functools.partial(source.sample_batches, config.batch_size, config.seed),
        functools.partial(losses.compute_perception_loss, heads, name_embeddings),
        kept_as=torch.float16,
    )
    validation = BatchSource(validation_shards, names, trainer.device, workers)
    return losses.measure_perception(heads.eval(), name_embeddings, validation.iterate_batches(config.batch_size))


def embed_names(names: Sequence[str]) -> Tensor:
    """Returns the text embeddings (len(names), 512) of object `names`."""
    encoder = FrozenEncoder()
    return torch.from_numpy(np.array([encoder.encode_text(name) for name in names]))
