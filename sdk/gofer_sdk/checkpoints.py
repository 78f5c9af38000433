"""Checkpoints: one safetensors file with the weights, the optimiser's state and a JSON description."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from gofer_bridge.errors import GoferError, check_version
from gofer_bridge.files import replacing
from gofer_runtime.bundle import SHIPPED

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.safetensors"


def save(
    folder: Path,
    model: torch.nn.Module,
    optimiser: torch.optim.Optimizer | None,
    description: dict[str, Any],
    examples: dict[str, torch.Tensor],
    average: Mapping[str, torch.Tensor] | None = None,
    training: Mapping[str, torch.Tensor] | None = None,
) -> None:
    """`examples` are a few real inputs of the network, by name, against which an export is checked.

    An `average` is stored in place of the weights that it names, and `training` holds what only a resumed run needs.
    """
    tensors = {f"model/{name}": value for name, value in {**model.state_dict(), **(average or {})}.items()}
    tensors |= {f"training/{name}": value.detach() for name, value in (training or {}).items()}
    tensors |= {f"examples/{name}": value for name, value in examples.items()}
    for index, state in optimiser.state_dict()["state"].items() if optimiser else ():
        tensors |= {f"optimiser/{index}/{name}": value for name, value in state.items()}
    write(folder, tensors, description)


def write(folder: Path, tensors: dict[str, torch.Tensor], description: dict[str, Any]) -> None:
    metadata = {"gofer": json.dumps({"format_version": FORMAT_VERSION, **description})}
    with replacing(folder / FILE_NAME, durable=True) as partial:
        partial.touch()
        usual = partial.stat().st_mode  # safetensors would let only the owner read it
        safetensors.torch.save_file({name: value.contiguous() for name, value in tensors.items()}, partial, metadata)
        partial.chmod(usual)


def resolve_directory(path: Path) -> Path:
    """Returns `path`, or the shipped bundle of that name if `path` does not exist."""
    return SHIPPED / path if not path.exists() and (SHIPPED / path).exists() else path


def keep_weights_only(folder: Path, out: Path) -> None:
    tensors = safetensors.torch.load_file(folder / FILE_NAME)
    write(out, {key: value.half() for key, value in tensors.items() if key.startswith("model/")}, describe(folder))


def examples(folder: Path) -> dict[str, torch.Tensor]:
    return owned_by(folder, "examples")


def owned_by(folder: Path, owner: str) -> dict[str, torch.Tensor]:
    with safetensors.safe_open(folder / FILE_NAME, "pt") as file:
        keys = file.keys()
        return {key.removeprefix(f"{owner}/"): file.get_tensor(key) for key in keys if key.startswith(f"{owner}/")}


def describe(folder: Path) -> dict[str, Any]:
    path = folder / FILE_NAME
    try:
        with safetensors.safe_open(path, "pt") as file:
            description: dict[str, Any] = json.loads(file.metadata()["gofer"])
    except (OSError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise GoferError(f"{path} is missing or is not a Gofer checkpoint: name a folder from `gofer train`") from error
    check_version(path, description["format_version"], FORMAT_VERSION)
    return description


def resume_point(folder: Path, recipe: dict[str, Any]) -> dict[str, Any] | None:
    """The description of the checkpoint to carry on from, if there is one. It must come from the same recipe."""
    if not (folder / FILE_NAME).exists():
        return None
    if (folder / "manifest.json").exists():
        raise GoferError(f"{folder} is a bundle, which training would overwrite: choose another --out")
    description = describe(folder)
    if description["recipe"] != recipe:
        raise GoferError(f"{folder} holds a run with other settings ({description['recipe']}): choose another --out")
    return description


def load(folder: Path, model: torch.nn.Module, optimiser: torch.optim.Optimizer | None = None) -> None:
    weights: dict[str, torch.Tensor] = {}
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in safetensors.torch.load_file(folder / FILE_NAME).items():
        owner, *path = key.split("/")
        if owner == "model":
            weights[path[0]] = value
        elif owner == "optimiser":
            state.setdefault(int(path[0]), {})[path[1]] = value
    if not weights:
        raise GoferError(f"{folder} is an int8 bundle, which keeps no checkpoint: name the one that it came from")
    model.load_state_dict(weights)
    if optimiser is not None:
        optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})
        for weight, moments in optimiser.state.items():  # a fused optimiser pairs values by their place in memory
            moments |= {name: torch.empty_like(weight).copy_(value) for name, value in moments.items() if value.ndim}
