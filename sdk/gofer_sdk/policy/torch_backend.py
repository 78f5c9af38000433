"""Serving with PyTorch: the whole sampler as one CUDA graph, with the denoiser on Triton kernels."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.policy import presets
from gofer_sdk.policy.flow import FlowPolicy, Sampler, Tensors
from gofer_server.backends import Inputs, Options, Prepare, Run

if TYPE_CHECKING:
    from gofer_runtime.bundle.bundle import Bundle
    from gofer_runtime.bundle.manifest import PolicyManifest

_WARM_UP = 3  # calls before a capture, in which kernels are compiled and chosen
_WORTH_HALVING = 2**17  # weights in a layer


def load(bundle: Bundle[PolicyManifest], options: Options) -> Prepare:
    if not torch.cuda.is_available():
        raise GoferError(f"torch {torch.__version__} finds no GPU: install a CUDA build, or pass --backend onnxruntime")
    manifest = bundle.manifest
    with torch.device("cuda"):
        network, _, _ = presets.load(bundle.folder)
    return functools.partial(prepare, fastest(network, manifest.precision == "fp16", manifest.flow_steps))


def fastest(network: FlowPolicy, half: bool, flow_steps: int | None = None) -> Callable[..., Tensors]:
    """Changes the network in place."""
    from gofer_sdk.policy.kernels import use_kernels

    torch.backends.cudnn.allow_tf32 = False  # an fp32 bundle is held to fp32's tolerance
    sampler = Sampler(network, flow_steps)
    use_kernels(network)
    return halved(sampler) if half else sampler


def halved(network: nn.Module) -> Callable[..., Tensors]:
    """The network in bfloat16, which cannot overflow. Residuals, norms and raw units stay in float32.

    Its large layers are cast in place, so that no call has to cast them.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Linear) and layer.weight.numel() >= _WORTH_HALVING:
            layer.bfloat16()
    return torch.autocast(next(network.parameters()).device.type, torch.bfloat16, cache_enabled=False)(network)


@torch.no_grad()
def prepare(sampler: Callable[..., Tensors], example: Inputs, device: str = "cuda", capture: bool = True) -> Run:
    """A call for inputs of the example's shapes."""
    inputs = {name: torch.tensor(values, device=device) for name, values in example.items()}
    call = functools.partial(sampler, **inputs)
    replay = _captured(call) if capture and device == "cuda" else call

    @torch.no_grad()
    def run(request: Inputs) -> list[Array]:
        for name, values in request.items():
            inputs[name].copy_(torch.tensor(values, device="cpu"), non_blocking=True)
        return [output.float().cpu().numpy() for output in replay()]

    return run


def _captured(call: Callable[[], Tensors]) -> Callable[[], tuple[Tensor, ...]]:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP):
            call()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        outputs = call()

    def replay(weights: object = call) -> Tensors:  # the graph holds only their addresses
        graph.replay()
        return outputs

    return replay
