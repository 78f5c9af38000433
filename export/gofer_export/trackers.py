"""A tracker's checkpoint as a controller bundle."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from gofer_bridge.errors import GoferError
from gofer_export.bundles import GOLDEN, seal, staging
from gofer_export.graphs import to_onnx
from gofer_runtime.bundle.bundle import GOLDEN_TOLERANCE, cpu_session, largest_error
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.dense import Dense
from gofer_sdk import checkpoints
from gofer_sdk.tracker.network import Actor, ActorCritic
from gofer_sdk.tracker.symmetry import untie

_DENSE = "dense.npz"


@torch.no_grad()
def export_tracker(checkpoint: Path, folder: Path) -> float:
    """Returns the largest difference in a joint's target, in radians, over the checkpoint's real observations."""
    manifest = ControllerManifest(**checkpoints.describe(checkpoint)["manifest"], dense=_DENSE)
    checkpoints.load(checkpoint, model := ActorCritic())
    untie(model)
    actor, examples = model.actor.eval(), checkpoints.examples(checkpoint)
    cases = [{"observation": row.numpy(), "action": actor(row).numpy()} for row in examples["observation"].split(1)]
    layers = _dense_layers(actor)
    dense = Dense(layers, *(values.size for values in cases[0].values()))
    with staging(folder) as staged:
        ir.save(to_onnx(actor, examples, ["action"]), staged / manifest.graph)  # any batch, so that it can teach
        session = cpu_session(staged / manifest.graph)
        error = np.max([(largest_error(session, case), dense.error_on(case)) for case in cases])
        radians = float(error * np.max(manifest.action.scale))
        if not error <= GOLDEN_TOLERANCE / 2:
            raise GoferError(f"the graph is off the checkpoint by {radians:.3g} rad, so no bundle was written")
        np.savez_compressed(staged / GOLDEN, allow_pickle=False, **cases[0])
        np.savez_compressed(staged / _DENSE, **layers)
        seal(staged, manifest)
    return radians


@torch.no_grad()
def _dense_layers(actor: Actor) -> dict[str, Any]:
    """The same network for the runtime's own kernel, with the normalisation folded into the first layers."""
    layers = {}
    for branch, network in enumerate((actor.body, actor.arms)):
        for index, layer in enumerate(layer for layer in network if isinstance(layer, torch.nn.Linear)):
            weights = layer.weight.T / (actor.deviation[:, None] if index == 0 else 1)
            bias = layer.bias - (actor.mean @ weights if index == 0 else 0)
            layers[f"{branch}/{index}"] = torch.vstack([weights, bias]).numpy()
    return layers
