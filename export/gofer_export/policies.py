"""A policy network as a bundle."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import JOINT_NAMES
from gofer_export.bundles import GOLDEN, seal, staging
from gofer_export.graphs import save_with_checkpoint
from gofer_export.precision import to_fp16, to_int8
from gofer_export.unrolling import unrolled
from gofer_runtime.bundle.bundle import cpu_session
from gofer_runtime.bundle.manifest import CameraInput, PolicyManifest
from gofer_runtime.planning.spaces import COMMAND, TOLERANCES, Deviation, Precision
from gofer_runtime.protocol import NETWORK_OUTPUTS
from gofer_sdk.data.world import parse_camera
from gofer_sdk.houses.cameras import CAMERAS
from gofer_sdk.policy.compact import CompactPolicy
from gofer_sdk.policy.flow import FlowPolicy, Sampler
from gofer_sdk.policy.presets import with_noise


def export_policy(
    network: FlowPolicy,
    description: dict[str, Any],
    examples: Mapping[str, torch.Tensor],
    folder: Path,
    precision: Precision = "fp32",
    flow_steps: int | None = None,
) -> Deviation:
    """Returns how far the bundle is from the network as it was trained, over the real observations in `examples`."""
    if description.get("unfinished"):
        raise GoferError("this checkpoint's flow head is not trained yet: run its `gofer train` command again")
    network.flow_steps = flow_steps or network.flow_steps
    try:
        return _export(network, description, examples, folder, precision, True)
    except _TooFarOff:
        if precision != "int8" or not isinstance(network, CompactPolicy):
            raise
    print("in int8 the convolutions would change the answer too much, and stay in fp32", file=sys.stderr)
    return _export(network, description, examples, folder, precision, False)


class _TooFarOff(GoferError):
    pass


def _export(
    network: FlowPolicy,
    description: dict[str, Any],
    examples: Mapping[str, torch.Tensor],
    folder: Path,
    precision: Precision,
    with_convolutions: bool,
) -> Deviation:
    inputs = with_noise(network, dict(examples))
    cases = [{name: values[[row]].numpy() for name, values in inputs.items()} for row in range(len(inputs["state"]))]
    model = unrolled(network, Sampler, "denoise", {name: values[[0, -1]] for name, values in inputs.items()})
    weights = {f"model/{name}": values for name, values in network.state_dict().items()}
    # Ranges come from half of the observations, so that the check also covers some that did not set them.
    if precision == "fp16" and (kept := to_fp16(model, cases[::2])):
        print(f"{kept} products would overflow in fp16, and stay in fp32", file=sys.stderr)
    if precision == "fp16":
        weights = {name: values.half().float() if _is_matrix(values) else values for name, values in weights.items()}
    if precision == "int8":
        to_int8(model, cases[::2], with_convolutions)
        weights = {}

    manifest = _manifest(network, description, precision)
    with staging(folder) as staged:
        tensors = weights | {f"examples/{name}": values for name, values in examples.items()}
        save_with_checkpoint({manifest.graph: model}, staged, tensors, description)
        del model, weights, tensors
        session = cpu_session(staged / manifest.graph, torch.get_num_threads())
        with torch.no_grad():
            expected = [network(**{name: torch.from_numpy(values) for name, values in case.items()}) for case in cases]
        answers = [session.run(NETWORK_OUTPUTS, case) for case in cases]
        outputs, truth = ([np.concatenate(part) for part in zip(*rows, strict=True)] for rows in (answers, expected))
        deviation = network.space.deviation(outputs, truth)
        if not deviation.is_within(TOLERANCES[precision]):
            raise _TooFarOff(
                f"at {precision} the graph is off the checkpoint by {deviation}, and the limit is "
                f"{TOLERANCES[precision]}, so no bundle was written: try a higher --precision"
            )
        golden = {name: values[:1] for name, values in zip(NETWORK_OUTPUTS, truth, strict=True)}
        np.savez_compressed(staged / GOLDEN, allow_pickle=False, **cases[0], **golden)
        seal(staged, manifest)
    return deviation


def _is_matrix(values: torch.Tensor) -> bool:
    return values.ndim == 2 and values.is_floating_point() and bool(values.abs().max() < torch.finfo(torch.half).max)


def _manifest(network: FlowPolicy, description: dict[str, Any], precision: Precision) -> PolicyManifest:
    cameras = [CameraInput.from_model(parse_camera(description.get("camera")), network.image_size)]
    if network.space is COMMAND:
        cameras = [each.as_input(network.image_size).model_copy(update={"position": each.position}) for each in CAMERAS]
    is_random = description.get("random_weights", False)
    origin = "RANDOM WEIGHTS, for timing only" if is_random else "trained in simulation"
    return PolicyManifest(
        description=f"A {description['network']} policy: {origin}.",
        joint_names=list(JOINT_NAMES),
        action_space=network.space.name,
        rate_hz=network.space.rate_hz,
        horizon=network.space.horizon,
        cameras=dict(zip(network.cameras, cameras, strict=True)),
        instructions=description["instructions"],
        precision=precision,
        flow_steps=network.flow_steps,
    )
