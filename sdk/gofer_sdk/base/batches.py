"""Batches of labelled views with the frozen encoder's outputs.

A GPU encodes each batch as it comes, after augmenting it. A CPU encodes three images a second, so there each view is
encoded once and the result is cached beside its shard.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from gofer_bridge.files import replacing
from gofer_sdk.base.view_files import ViewShard
from gofer_sdk.parallel import run_jobs
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.trainer import Batch
from gofer_server.base import encoder_graphs, hub
from gofer_server.base.encoder import FrozenEncoder

# A view's features take 0.8 MB in int8, whose rounding is smaller than the int8 encoder's own error.
_FEATURE_STEP = encoder_graphs.FEATURE_LIMIT / 127


class ViewDataset(Dataset[dict[str, Any]]):
    def __init__(self, shards: Sequence[ViewShard], names: Sequence[str], reads_cache: bool) -> None:
        """`object_names` in a sample index `names`. With `reads_cache` a sample has encodings instead of an image."""
        self._views = [(shard, index) for shard in shards for index in range(shard.view_count)]
        self._name_indices = {name: index for index, name in enumerate(names)}
        self._reads_cache = reads_cache

    def __len__(self) -> int:
        return len(self._views)

    def __getitem__(self, index: int) -> dict[str, Any]:
        shard, view_index = self._views[index]
        sample: dict[str, Any] = shard.read_labels(view_index)
        global_indices = np.array([*(self._name_indices[name] for name in shard.names), -1])
        sample |= {"object_names": global_indices[sample["object_names"]], "is_exhaustive": shard.is_exhaustive}
        if not self._reads_cache:
            return sample | {"images": shard.read_image(view_index)}
        with safetensors.safe_open(_get_cache_path(shard), "np") as file:
            return sample | {name: file.get_tensor(f"{view_index}/{name}") for name in encoder_graphs.IMAGE_OUTPUTS}


class BatchSource:
    def __init__(self, shards: Sequence[ViewShard], names: Sequence[str], device: torch.device, workers: int) -> None:
        """Prepares `shards` for `device`. `workers` is the number of processes that decode or encode views."""
        self._device = device
        self._is_cached = device.type == "cpu"
        self._loader_workers = 0 if self._is_cached else workers
        self._dataset = ViewDataset(shards, names, self._is_cached)
        if self._is_cached:
            missing = [shard for shard in shards if not _get_cache_path(shard).exists()]
            list(run_jobs(cache_encodings, missing, workers, "Encoding views"))

    def sample_batches(self, batch_size: int, seed: int, first_step: int) -> Iterator[Batch]:
        """Yields random batches for ever. A batch depends only on `seed` and its step."""
        indices = (
            generator(Stream.TRAINING, seed, step).integers(len(self._dataset), size=batch_size).tolist()
            for step in itertools.count(first_step)
        )
        loader = DataLoader(
            self._dataset, batch_sampler=indices, num_workers=self._loader_workers, pin_memory=not self._is_cached
        )
        return (self._encode_batch(batch, augment=True) for batch in loader)

    def iterate_batches(self, batch_size: int) -> Iterator[Batch]:
        """Yields every view once, with no augmentation."""
        return (self._encode_batch(batch, augment=False) for batch in DataLoader(self._dataset, batch_size))

    def _encode_batch(self, batch: Batch, augment: bool) -> Batch:
        if self._is_cached:
            features = batch["features"].float().mul_(_FEATURE_STEP)
            return batch | {"features": features, "class_embeddings": batch["class_embeddings"].float()}
        batch = {name: values.to(self._device, non_blocking=True) for name, values in batch.items()}
        images = batch.pop("images").permute(0, 3, 1, 2).float()
        if augment:
            images = _mirror_half(_jitter_colours(images), batch)
        return batch | encode_with_torch(load_torch_encoder(self._device), images)


def cache_encodings(shard: ViewShard) -> None:
    tensors = {}
    for index in range(shard.view_count):
        encoding = _load_cpu_encoder().encode_image(shard.read_image(index))
        tensors[f"{index}/features"] = np.rint(encoding["features"][0] / _FEATURE_STEP).astype(np.int8)
        tensors[f"{index}/class_embeddings"] = encoding["class_embeddings"][0].astype(np.float16)
        tensors[f"{index}/boxes"] = encoding["boxes"][0]
    with replacing(_get_cache_path(shard)) as partial_path:
        safetensors.numpy.save_file(tensors, partial_path)


@functools.cache
def load_torch_encoder(device: torch.device) -> Any:
    """Loads transformers' OWL-ViT, in fp16 on a GPU."""
    from transformers import OwlViTForObjectDetection

    model = OwlViTForObjectDetection(OwlViTForObjectDetection.config_class())
    weights = safetensors.torch.load_file(hub.fetch_encoder_file(hub.OWL_VIT, hub.WEIGHTS_FILE))
    model.load_state_dict({name: values for name, values in weights.items() if not name.endswith("position_ids")})
    return model.to(device, torch.float16 if device.type == "cuda" else torch.float32).eval()


@torch.no_grad()
def encode_with_torch(model: Any, images: Tensor) -> Batch:
    """Computes the outputs of `build_image_graph` with transformers' `model`, from `images` (b, 3, h, w) in 0..255."""
    mean = images.new_tensor(encoder_graphs.PIXEL_MEAN)[:, None, None]
    deviation = images.new_tensor(encoder_graphs.PIXEL_STD)[:, None, None]
    pixels = ((images - mean) / deviation).to(model.dtype)
    tower = model.owlvit.vision_model
    layer_outputs = tower(pixel_values=pixels, interpolate_pos_encoding=True, output_hidden_states=True).hidden_states
    final = tower.post_layernorm(layer_outputs[-1])
    tokens = model.layer_norm(final[:, 1:] * final[:, :1])
    head = model.class_head
    directions = torch.nn.functional.normalize(head.dense0(tokens).float(), dim=-1)
    scales = head.elu(head.logit_scale(tokens)).float() + 1
    grid = tokens.unflatten(1, encoder_graphs.PATCH_GRID)
    layers = torch.stack([layer_outputs[layer][:, 1:] for layer in encoder_graphs.FEATURE_LAYERS], -2)
    features = torch.nn.functional.layer_norm(layers, layers.shape[-1:]).flatten(-2)
    return {
        "features": features.clamp(-encoder_graphs.FEATURE_LIMIT, encoder_graphs.FEATURE_LIMIT),
        "class_embeddings": torch.cat([directions, head.logit_shift(tokens).float()], -1) * scales,
        "boxes": model.box_predictor(tokens, grid, interpolate_pos_encoding=True).float(),
    }


@functools.cache
def _load_cpu_encoder() -> FrozenEncoder:
    return FrozenEncoder()


def _get_cache_path(shard: ViewShard) -> Path:
    return shard.path.with_suffix(".encodings")


def _jitter_colours(images: Tensor) -> Tensor:
    def sample_uniform(low: float, high: float, channel_count: int = 1) -> Tensor:
        return images.new_empty(len(images), channel_count, 1, 1).uniform_(low, high)

    desaturated = images.mean(1, keepdim=True).lerp(images, sample_uniform(0.4, 1.2))
    tinted = (desaturated / 255 * sample_uniform(0.9, 1.1, 3)).clamp(0, 1)
    return 255 * tinted ** sample_uniform(0.7, 1.3)


def _mirror_half(images: Tensor, batch: Batch) -> Tensor:
    """Mirrors the first half of `images`, and of the labels in `batch`, in place."""
    half = len(images) // 2
    for values in (images, batch["ray_features"], batch["cell_classes"], batch["ranges"]):
        values[:half] = values[:half].flip(-1)
    boxes = batch["object_boxes"]
    boxes[:half, :, 0::2] = 1 - boxes[:half, :, 0::2].flip(-1)
    return images
