"""The policy networks by name and size, and their checkpoints."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gofer_runtime import protocol
from gofer_runtime.bundle import SHIPPED
from gofer_runtime.planning import commands
from gofer_runtime.planning.images import prepare_image
from gofer_runtime.planning.spaces import KINEMATIC
from gofer_sdk import checkpoints
from gofer_sdk.policy.flow import FlowPolicy

# By name, so that only those which need transformers import it.
_NETWORKS = {
    "compact": "gofer_sdk.policy.compact:CompactPolicy",
    "fetchman": "gofer_sdk.policy.fetchman:FetchmanPolicy",
    "pi05": "gofer_sdk.policy.pi05:Pi05Policy",
}
_DINOV3_VIT_B16 = {
    "model_type": "dinov3_vit",
    "patch_size": 16,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "num_register_tokens": 4,
}
_SIGLIP_SO400M = {
    "image_size": 224,
    "patch_size": 14,
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
}
PAPER_SIZES: dict[str, dict[str, Any]] = {
    "fetchman": {"encoder": _DINOV3_VIT_B16, "image_size": (384, 224), "width": 768, "layers": 12, "heads": 12},
    "pi05": {
        "vision": _SIGLIP_SO400M,
        "vocabulary": 257152,
        "language": (2048, 16384),
        "expert": (1024, 4096),
        "layers": 18,
        "heads": 8,
        "head_size": 256,
    },
}
COMPACT_FETCHMAN: dict[str, Any] = {
    "encoder": None,
    "image_size": (192, 112),
    "width": 128,
    "layers": 3,
    "heads": 2,
    "steps_per_token": 4,
    "flow_steps": 4,
    "time_width": 24,
}
_TINY_VIT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY_SIZES: dict[str, dict[str, Any]] = {  # the same code, for checks
    "fetchman": {"encoder": _DINOV3_VIT_B16 | _TINY_VIT, "image_size": (64, 32), "width": 32, "layers": 2, "heads": 2},
    "pi05": {
        "vision": _SIGLIP_SO400M | _TINY_VIT | {"image_size": 28},
        "vocabulary": 64,
        "language": (48, 64),
        "expert": (32, 48),
        "layers": 2,
        "heads": 2,
        "head_size": 16,
    },
}


def describe(network: str, instructions: Sequence[str], sizes: dict[str, Any], **more: Any) -> dict[str, Any]:
    """What a checkpoint must say for `build` to make its network again."""
    return {"kind": "policy", "network": network, "instructions": list(instructions), "sizes": sizes, **more}


def build(description: dict[str, Any]) -> FlowPolicy:
    network: FlowPolicy = pkgutil.resolve_name(_NETWORKS[description["network"]])(
        description["instructions"], **description["sizes"]
    )
    return network.eval()


def load(folder: Path) -> tuple[FlowPolicy, dict[str, Any], dict[str, Tensor]]:
    """A checkpoint's network, description and real observations."""
    description = checkpoints.describe(folder)
    checkpoints.load(folder, network := build(description))
    return network, description, checkpoints.examples(folder)


def untrained(name: str, **sizes: Any) -> tuple[FlowPolicy, dict[str, Any], dict[str, Tensor]]:
    """As `load`, for a paper's network with random weights. Its observations are the shipped policy's, refitted."""
    shipped, examples = checkpoints.describe(SHIPPED / "carry"), checkpoints.examples(SHIPPED / "carry")
    description = describe(name, shipped["instructions"], PAPER_SIZES[name] | sizes, random_weights=True)
    torch.manual_seed(0)
    network = build(description)
    frames = np.array([prepare_image(image, *network.image_size) for image in examples["images"][:, 0].numpy()])
    images = torch.stack([torch.from_numpy(frames).roll(camera, 0) for camera in range(len(network.cameras))], 1)
    mean = examples["state"].mean(0)
    if network.space is not KINEMATIC:
        mean = torch.from_numpy(commands.STANDING).float()
        examples["state"] = mean[commands.HEIGHT :].repeat(len(images), 1)
    normaliser = network.get_submodule("normaliser")
    normaliser.get_buffer("mean").copy_(mean)
    normaliser.get_buffer("state_mean").copy_(mean[-network.space.state_values :])
    return network, description, examples | {"images": images}


def with_noise(network: FlowPolicy, examples: dict[str, Tensor]) -> dict[str, Tensor]:
    """All of a sampler's inputs, in its order."""
    noise = np.random.default_rng(0).standard_normal((len(examples["state"]), *network.noise_shape), np.float32)
    return {name: (examples | {"noise": torch.from_numpy(noise)})[name] for name in protocol.NETWORK_INPUTS}
