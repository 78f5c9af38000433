"""A bundle's graph on Triton's Python backend. It is copied beside the graph as `model.py`, and runs there."""

from pathlib import Path
from typing import Any

import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        (graph,) = Path(__file__).parent.glob("*.onnx")
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def execute(self, requests: list[Any]) -> list[Any]:
        names = [output.name for output in self._session.get_outputs()]
        inputs = ({tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests)
        return [triton.InferenceResponse(list(map(triton.Tensor, names, self._session.run(names, x)))) for x in inputs]
