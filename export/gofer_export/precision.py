"""A float32 graph rewritten in fp16 or int8, guided by the range that each value takes on real observations."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from gofer_bridge.compiled import Array
from gofer_export.graphs import array_of, constant, tidy
from gofer_runtime.bundle.bundle import cpu_session

Cases = Iterable[Mapping[str, Array]]

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_PRODUCTS = {"MatMul", "Gemm", "Conv"}
_CAN_GROW = _PRODUCTS | {"Add", "Mul"}
_FOLLOWERS = {  # these stay in fp16 if their inputs are; norms, and so residual streams, are not among them
    *("Add", "Mul", "Gelu", "Relu", "Sigmoid", "Softmax", "Neg"),
    *("Reshape", "Transpose", "Slice", "Split", "Concat", "Gather", "Squeeze", "Unsqueeze"),
}
_LARGEST_HALF = float(np.finfo(np.float16).max) / 8  # leaves room for observations unlike the examples
_HEADROOM = 1.25  # the same, for int8
_LARGEST_WEIGHT = 64  # a CPU without VNNI adds two products in 16 bits, which larger ones would overflow
_WORTH_QUANTISING = 2**16  # weights in a matrix. The small ones are at the ends, where rounding costs most.


def to_fp16(model: ir.Model, cases: Cases) -> int:
    """Returns how many products were kept in fp32 because they would overflow."""
    graph = model.graph
    growing = [node for node in graph if node.op_type in _CAN_GROW and node.outputs[0].dtype == _FLOAT]
    watched = {value for node in growing for value in (*node.inputs, *node.outputs) if value and value.dtype == _FLOAT}
    too_large = {
        value for value, ends in _ranges(model, watched, cases).items() if not max(map(abs, ends)) < _LARGEST_HALF
    }
    overflowing = {node for node in growing if too_large & {*node.inputs, *node.outputs}}
    inner: set[ir.Node] = set()  # those that feed a product. What follows the last one is in raw units.
    for node in reversed(graph):
        if any(user.op_type in _PRODUCTS or user in inner for user in node.successors()):
            inner.add(node)

    halves: dict[ir.Value, ir.Value] = {}
    made_in_half: set[ir.Value] = set()

    def half_of(value: ir.Value, user: ir.Node) -> ir.Value:
        if value not in halves and (values := array_of(value)) is not None:
            halves[value] = constant(graph, f"{value.name}.fp16", values.astype(np.float16))
        elif value not in halves:
            halves[value] = _before(user, "Cast", [value], to=_HALF)
        return halves[value]

    for node in list(graph):
        floats = [value for value in node.inputs if value and value.dtype == _FLOAT]
        varying = [value for value in floats if value.const_value is None]
        follows = node.op_type in _FOLLOWERS and node in inner and made_in_half.issuperset(varying)
        follows = follows and (bool(varying) or node.op_type == "Transpose")  # which is how weights reach a product
        if not floats or node in overflowing or not (node.op_type in _PRODUCTS or follows):
            continue
        inputs = [half_of(value, node) if value and value in floats else value for value in node.inputs]
        twin = ir.Node("", node.op_type, inputs, node.attributes.values(), num_outputs=len(node.outputs))
        graph.insert_before(node, twin)
        for old, half in zip(node.outputs, twin.outputs, strict=True):
            halves[old] = half
            made_in_half.add(old)
    # Until now the old nodes stood, so a weight that only overflowing products use is never rounded.
    for old in (value for node in list(graph) for value in node.outputs if value in made_in_half):
        if (maker := old.producer()) and any(value and value.const_value is None for value in maker.inputs):
            _replace(old, _before(maker, "Cast", [halves[old]], to=_FLOAT))
    tidy(model)
    return sum(node.op_type in _PRODUCTS for node in overflowing)


def to_int8(model: ir.Model, cases: Cases, with_convolutions: bool = True) -> None:
    """Matrix products scale their input as it comes. Convolutions use fixed ranges, so they chain without floats."""
    graph = model.graph
    convolutions = [node for node in graph if node.op_type == "Conv" and array_of(node.inputs[1]) is not None]
    convolutions *= with_convolutions
    # A lone one embeds patches, and one with a handful of channels is a read-out. Both gain little and lose most.
    convolutions = [node for node in convolutions if len(convolutions) > 1 and len(array_of(node.inputs[1])) >= 16]
    edges = list(dict.fromkeys(value for node in convolutions for value in (node.inputs[0], _activated(node)) if value))
    ranges = _ranges(model, edges, cases)
    steps: dict[ir.Value | None, Any] = {}
    for value in edges:
        low, high = (_HEADROOM * end for end in ranges[value])
        steps[value] = step = np.float32(max(max(high, 0) - min(low, 0), 1e-6) / 255)
        zero = constant(graph, f"{value.name}.zero", np.uint8(round(-min(low, 0) / step)))
        grid, users = [constant(graph, f"{value.name}.step", step), zero], list(value.uses())
        rounded = _before(users[0].node, "QuantizeLinear", [value, *grid])
        for user, index in users:
            user.replace_input_with(index, restored := _before(user, "DequantizeLinear", [rounded, *grid]))
            steps[restored] = step
    for node in convolutions:
        weights, scales = _rounded(array_of(node.inputs[1]))
        parts = [(weights, scales)]
        if len(node.inputs) > 2 and (bias := array_of(node.inputs[2])) is not None:
            parts.append((np.rint(bias / (unit := scales * steps[node.inputs[0]])).astype(np.int32), unit))
        for index, (whole, unit) in enumerate(parts, 1):
            stored = {"values": whole, "unit": unit, "zero": np.zeros(len(whole), whole.dtype)}
            inputs = [constant(graph, f"{node.name}.{index}.{name}", values) for name, values in stored.items()]
            node.replace_input_with(index, _before(node, "DequantizeLinear", inputs, axis=0))
    for node in [node for node in graph if node.op_type in ("MatMul", "Gemm")]:
        _quantise_product(node)
    model.opset_imports["com.microsoft"] = 1
    tidy(model)


def _quantise_product(node: ir.Node) -> None:
    source, graph, by_rows = node.inputs[1], node.graph, node.attributes.get_int("transB", 0)
    assert source is not None
    assert graph is not None
    if (producer := source.producer()) and producer.op_type == "Transpose" and producer.inputs[0]:
        source, by_rows = producer.inputs[0], not by_rows
    if (weights := array_of(source)) is None or weights.ndim != 2 or weights.size < _WORTH_QUANTISING:
        return
    if any(user in graph.outputs for later in _nearby(node) for user in later.outputs):
        return  # it makes raw units
    names = f"{source.name}.int8", f"{source.name}.scales"
    if names[0] not in graph.initializers:
        whole, scales = _rounded(weights if by_rows else weights.T)
        for name, values in zip(names, (np.ascontiguousarray(whole.T), scales), strict=True):
            constant(graph, name, values)
    inputs = [node.inputs[0], *(graph.initializers[name] for name in names), None, *node.inputs[2:]]
    _replace(node.outputs[0], _before(node, "DynamicQuantizeMatMul", inputs, "com.microsoft"))


def _nearby(node: ir.Node, depth: int = 3) -> list[ir.Node]:
    return [node, *(later for user in node.successors() for later in _nearby(user, depth - 1))] if depth else [node]


def _rounded(weights: Array) -> tuple[Array, Array]:
    """int8, and a scale for each row."""
    scales = np.maximum(np.abs(weights).reshape(len(weights), -1).max(1), 1e-12) / np.float32(_LARGEST_WEIGHT)
    return np.rint(weights.T / scales).T.astype(np.int8), scales


def _activated(node: ir.Node) -> ir.Value:
    users = node.successors()
    return (users[0] if [user.op_type for user in users] == ["Relu"] else node).outputs[0]


def _ranges(model: ir.Model, values: Iterable[ir.Value], cases: Cases) -> dict[ir.Value, tuple[float, float]]:
    graph, watched = model.graph, list(values)
    if not watched:
        return {}
    probes = [ir.node(end, [value], {"keepdims": 0}) for value in watched for end in ("ReduceMin", "ReduceMax")]
    graph.extend(probes)
    outputs = list(graph.outputs)
    for probe in probes:
        probe.outputs[0].dtype = _FLOAT
    graph.outputs[:] = [probe.outputs[0] for probe in probes]
    with tempfile.TemporaryDirectory() as folder:
        ir.save(model, path := Path(folder) / "probed.onnx", external_data="weights")
        session = cpu_session(path)
        ends = np.array([session.run(None, dict(case)) for case in cases])
    graph.outputs[:] = outputs
    graph.remove(probes, safe=True)
    return dict(
        zip(watched, zip(ends[:, ::2].min(0).tolist(), ends[:, 1::2].max(0).tolist(), strict=True), strict=True)
    )


def _before(node: ir.Node, operator: str, inputs: list[Any], domain: str = "", **attributes: Any) -> ir.Value:
    assert node.graph is not None
    node.graph.insert_before(node, new := ir.node(operator, inputs, attributes, domain=domain))
    return new.outputs[0]


def _replace(old: ir.Value, new: ir.Value) -> None:
    new.type, new.shape = old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    old.name, new.name = f"{old.name}.replaced", old.name
