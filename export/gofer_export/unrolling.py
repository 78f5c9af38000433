"""A sampler as one flat graph, from one trace of its step. Tracing ten steps of a large denoiser takes many minutes."""

import copy
from collections.abc import Callable, Mapping

import onnx_ir as ir
import torch
from torch import Tensor, nn

from gofer_export.graphs import tidy, to_onnx
from gofer_runtime.protocol import NETWORK_OUTPUTS
from gofer_sdk.policy.flow import FlowPolicy, Tensors

_DOMAIN = "gofer"


def unrolled(
    network: FlowPolicy, sampler_of: Callable[[FlowPolicy], nn.Module], step: str, batch: Mapping[str, Tensor]
) -> ir.Model:
    """`step` names the network's method that the sampler repeats."""
    examples: list[Tensors] = []

    def record(memory: Tensors, x_alpha: Tensor, moment: Tensor) -> Tensor:
        examples.append((*memory, x_alpha, moment))
        return x_alpha

    def stand_in(memory: Tensors, x_alpha: Tensor, moment: Tensor) -> Tensor:
        inputs = (*memory, x_alpha, moment)
        return torch.onnx.ops.symbolic(f"{_DOMAIN}::Step", inputs, dtype=x_alpha.dtype, shape=x_alpha.shape, version=1)

    hollow = copy.copy(network)
    setattr(hollow, step, record)
    with torch.no_grad():
        sampler_of(hollow)(**batch)
    setattr(hollow, step, stand_in)
    model = to_onnx(sampler_of(hollow), batch, NETWORK_OUTPUTS)
    body = to_onnx(_Step(network, step).eval(), {"inputs": tuple(map(torch.clone, examples[0]))}, ["x"]).graph

    graph = model.graph
    for name in list(body.initializers):
        weights = body.initializers.pop(name)
        weights.name = f"step.{name}"
        graph.register_initializer(weights)
    for number, place in enumerate([node for node in graph if node.domain == _DOMAIN]):
        values = dict(zip(body.inputs, place.inputs, strict=True))
        for node in body:
            inputs = [value and values.get(value, value) for value in node.inputs]
            twin = ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), num_outputs=len(node.outputs))
            graph.insert_before(place, twin)
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                values[old], new.name, new.type, new.shape = new, f"step{number}.{old.name}", old.type, old.shape
        place.outputs[0].replace_all_uses_with(values[body.outputs[0]])  # type: ignore[arg-type]
        graph.remove(place, safe=True)
    for node in body:  # so that the weights no longer count these as their users
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
    del model.opset_imports[_DOMAIN]
    tidy(model)
    return model


class _Step(nn.Module):
    def __init__(self, network: FlowPolicy, method: str) -> None:
        super().__init__()
        self.network, self._method = network, method

    def forward(self, inputs: Tensors) -> Tensor:
        return getattr(self.network, self._method)(inputs[:-2], *inputs[-2:])
