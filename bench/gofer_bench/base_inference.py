"""The perception of `carry-base` on the CPU, beside the same networks in transformers: eager, compiled and in ONNX."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from gofer_bench.contest import time_in_turn
from gofer_bench.rows import Row
from gofer_export.graphs import to_onnx
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import cpu_session, open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.planning.images import prepare_image
from gofer_sdk import checkpoints
from gofer_sdk.base.batches import encode_with_torch, load_torch_encoder
from gofer_sdk.base.network import BaseNetwork
from gofer_sdk.precision import has_fast_bfloat16, mixed_precision
from gofer_server.backends import Options
from gofer_server.base.encoder_graphs import IMAGE_SIZE
from gofer_server.base.networks import GOLDEN_DESCRIPTION
from gofer_server.base.policy import BasePolicy
from gofer_server.batching import QueueLimits

_OURS = "ours, int8"
_REFERENCE = "transformers eager, fp32"


def measure_base_inference(threads: int, seconds: float, with_compile: bool, scratch_directory: Path) -> Iterator[Row]:
    """Times the encoder and the heads on `threads` cores for about `seconds`, and then a whole request."""
    bundle = open_bundle("carry-base", PolicyManifest)
    policy = BasePolicy(bundle, Options(threads=threads), QueueLimits())
    golden = bundle.arrays(str(bundle.manifest.golden))
    inputs = {
        "image": prepare_image(golden["image"], *IMAGE_SIZE),
        "ray_features": golden["ray_features"],
        "query": golden["query"],
    }
    tensors = {name: torch.from_numpy(values)[None] for name, values in inputs.items()}
    network = _TorchPerception(bundle.folder)
    plain_path = scratch_directory / "base.onnx"
    ir.save(to_onnx(network, tensors, ["class_probabilities"]), plain_path)
    plain_inputs = {name: values[None] for name, values in inputs.items()}
    contenders: dict[str, Callable[[], Any]] = {
        _OURS: functools.partial(policy.networks.perceive, **inputs),
        "plain ONNX export": functools.partial(cpu_session(plain_path, threads).run, None, plain_inputs),
    }
    modules = {"transformers eager": network} | ({"torch.compile": torch.compile(network)} if with_compile else {})
    for label, module in modules.items():
        contenders[f"{label}, fp32"] = functools.partial(module, **tensors)
        if has_fast_bfloat16():
            contenders[f"{label}, bf16"] = mixed_precision()(functools.partial(module, **tensors))

    request = {
        protocol.IMAGE: inputs["image"],
        protocol.STATE: golden["state"][0],
        protocol.PROMPT: f"walk to the {GOLDEN_DESCRIPTION}",
    }
    with torch.no_grad():
        probabilities = {label: np.asarray(run()[0]) for label, run in contenders.items()}
        calls = {label: lambda _, run=run: run() for label, run in contenders.items()}
        milliseconds = time_in_turn(calls | {"request": lambda _: policy.infer(request)}, seconds)
    fastest_peer = min(contenders.keys() - {_OURS}, key=milliseconds.__getitem__)
    for label in contenders:
        error = np.abs(probabilities[label] - probabilities[_REFERENCE]).mean()
        name = f"base: {label}, free space off by {error:.1e}"
        if label == _OURS:
            yield Row(name, "ms", milliseconds[label], milliseconds[fastest_peer], fastest_peer, headline=True)
        else:
            yield Row(name, "ms", milliseconds[label])
    yield Row("base: ours, a whole request, with the map and the flow head", "ms", milliseconds["request"])


class _TorchPerception(nn.Module):
    def __init__(self, checkpoint_directory: Path) -> None:
        super().__init__()
        network = BaseNetwork()
        checkpoints.load(checkpoint_directory, network)
        self.heads = network.perception
        self.encoder = load_torch_encoder(torch.device("cpu"))
        self.eval()

    def forward(self, image: Tensor, ray_features: Tensor, query: Tensor) -> tuple[Tensor, ...]:
        encoding = encode_with_torch(self.encoder, image.permute(0, 3, 1, 2).float())
        outputs: tuple[Tensor, ...] = self.heads(**encoding, ray_features=ray_features, query=query)
        return outputs
