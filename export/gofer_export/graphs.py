"""From a torch module to an ONNX graph, and from there to files."""

import hashlib
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from gofer_sdk import checkpoints

_OPSET = 20  # the first with Gelu
_WORTH_HALVING = 4096  # values
_INLINE = 1024  # bytes. Shapes and the like must be in the graph itself.


def to_onnx(network: torch.nn.Module, batch: Mapping[str, Any], outputs: Sequence[str]) -> ir.Model:
    """Inputs with more than one row give a graph that takes any batch."""
    for chatty in ("torch.onnx", "onnxscript"):  # of libraries that these graphs do not use, and folds not made
        logging.getLogger(chatty).setLevel(logging.ERROR)
    size = torch.export.Dim("batch")

    def shape_of(values: Any) -> Any:
        if isinstance(values, tuple):
            return tuple(map(shape_of, values))
        return {0: size} if len(values) > 1 else None

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            network,
            (),
            kwargs=dict(batch),
            output_names=outputs,
            dynamic_shapes={name: shape_of(values) for name, values in batch.items()},
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # A weight that was transposed here could no longer share its bytes with the checkpoint.
    optimizer.optimize_ir(program.model, should_fold=lambda node: False if node.op_type == "Transpose" else None)
    # The exporter notes a stack trace on each node, with the paths of the machine that it ran on.
    graph = program.model.graph
    for part in (graph, *graph, *graph.inputs, *graph.initializers.values(), *(v for n in graph for v in n.outputs)):
        part.metadata_props.clear()
    return program.model


def constant(graph: ir.Graph, name: str, values: Any) -> ir.Value:
    """The initializer of this name, added if it is new."""
    if name not in graph.initializers:
        tensor = ir.tensor(np.asarray(values), name=name)
        graph.register_initializer(ir.Value(name=name, const_value=tensor, type=ir.TensorType(tensor.dtype)))
    return graph.initializers[name]


def array_of(value: ir.Value | None) -> Any:
    """None unless it is a constant."""
    return None if value is None or value.const_value is None else value.const_value.numpy()


def tidy(model: ir.Model) -> None:
    for step in (passes.RemoveUnusedNodesPass(), passes.TopologicalSortPass(), passes.NameFixPass()):
        step(model)


def save_with_checkpoint(
    models: Mapping[str, ir.Model], directory: Path, tensors: Mapping[str, torch.Tensor], description: dict[str, Any]
) -> None:
    """Writes `models` into `directory` by file name, with a checkpoint of `tensors` that is also their external data.

    So weights are stored once for every backend, and a graph may hold more than protobuf's 2 GB.
    """
    for model in models.values():
        _store_halves(model.graph)
    stored = {name: _halved(values) if name.startswith("model/") else values for name, values in tensors.items()}
    by_content = {_fingerprint(values.numpy()): name for name, values in stored.items()}
    places: dict[ir.Value, str] = {}
    for value in (value for model in models.values() for value in model.graph.initializers.values()):
        if (values := array_of(value)).nbytes > _INLINE:
            places[value] = by_content.setdefault(_fingerprint(values), name := f"graph/{len(places)}")
            if places[value] == name:
                stored[name] = torch.tensor(values)
    checkpoints.write(directory, stored, description)

    with (directory / checkpoints.FILE_NAME).open("rb") as file:
        header, start = json.loads(file.read(int.from_bytes(file.read(8), "little"))), file.tell()
    for value, name in places.items():
        (first, end), tensor = header[name]["data_offsets"], value.const_value
        assert tensor is not None
        value.const_value = ir.ExternalTensor(
            checkpoints.FILE_NAME,
            start + first,
            end - first,
            tensor.dtype,
            shape=tensor.shape,  # type: ignore[arg-type]
            name=str(value.name),
            base_dir=directory,
        )
    for filename, model in models.items():
        ir.save(model, directory / filename)


def _store_halves(graph: ir.Graph) -> None:
    """Store as float16 the weights that lose nothing by it. They are cast back once, when the graph is loaded."""
    for value in list(graph.initializers.values()):
        if _can_be_halved(values := array_of(value)):
            half = constant(graph, f"{value.name}.half", values.astype(np.float16))
            cast = ir.node("Cast", [half], {"to": ir.DataType.FLOAT})
            graph.insert_before(graph[0], cast)
            value.replace_all_uses_with(cast.outputs[0])
            del graph.initializers[str(value.name)]


def _halved(values: torch.Tensor) -> torch.Tensor:
    return values.half() if _can_be_halved(values.numpy()) else values


def _can_be_halved(values: Any) -> bool:
    if values.dtype != np.float32 or values.size <= _WORTH_HALVING:
        return False
    with np.errstate(over="ignore"):  # the first few settle it for most weights
        return all((part.astype(np.float16) == part).all() for part in (values.flat[:64], values))


def _fingerprint(values: Any) -> tuple[str, bytes]:
    return values.dtype.str, hashlib.sha256(np.ascontiguousarray(values).data).digest()
