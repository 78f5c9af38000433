"""Plain perceptrons, run by one kernel. For a network this small, ONNX Runtime's overhead exceeds the sums."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.errors import GoferError

_UNROLL = 4
_LEVELS = 2**15 - 1  # weights are held as 16-bit multiples of a step for each row, so that they fit the L2 cache
_LAYER = np.dtype(
    [(name, "i8") for name in ("source", "inputs", "target", "outputs", "weights", "numbers", "activated")]
)


class Dense:
    """Branches that all read the input, with ELU between their layers. Their outputs are laid end to end.

    `arrays["B/L"]` is layer L of branch B: a row of weights for each input, and then a row of biases.
    """

    def __init__(self, arrays: Mapping[str, Array], inputs: int, outputs: int) -> None:
        layers: list[tuple[int, ...]] = []
        weights, numbers = [np.zeros(0)], [np.zeros(0)]
        written, free = 0, inputs + outputs + _UNROLL
        for branch in range(sum(name.endswith("/0") for name in arrays)):
            source, width, depth = 0, inputs, sum(name.startswith(f"{branch}/") for name in arrays)
            for index in range(depth):
                matrix, is_last = arrays[f"{branch}/{index}"], index == depth - 1
                if matrix.ndim != 2 or len(matrix) != width + 1:
                    raise GoferError(f"the controller takes {len(matrix) - 1} values, but its manifest lists {width}")
                rows = np.pad(matrix[:-1].astype(float), ((0, -width % _UNROLL), (0, 0)))
                steps = np.abs(rows).max(axis=1) / _LEVELS
                target, width = inputs + _UNROLL + written if is_last else free, matrix.shape[1]
                layers.append(
                    (source, len(rows), target, width, sum(map(len, weights)), sum(map(len, numbers)), not is_last)
                )
                weights.append(np.rint(rows / np.maximum(steps, 1e-30)[:, None]).ravel())
                numbers += [matrix[-1], steps]
                source, free = target, free + width + _UNROLL
            written += width
        if written != outputs:
            raise GoferError(f"the controller gives {written} values, but its manifest lists {outputs}")
        values = np.zeros(free, np.float32)
        self.input, self.output = values[:inputs], values[inputs + _UNROLL :][:outputs]
        packed = np.concatenate(weights).astype(np.int16), np.concatenate(numbers).astype(np.float32)
        self.run = functools.partial(_run, np.array(layers, _LAYER), *packed, values)

    def error_on(self, example: Mapping[str, Array]) -> float:
        self.input[:] = example["observation"][0]
        self.run()
        return float(np.abs(self.output - example["action"][0]).max())


@kernel
def _run(layers: Array, weights: Array, numbers: Array, values: Array) -> None:
    """`numbers` holds each layer's biases, and then its rows' steps."""
    for layer in layers:
        width, out = layer.outputs, values[layer.target : layer.target + layer.outputs]
        for j in range(len(out)):
            out[j] = numbers[layer.numbers + j]
        for i in range(0, layer.inputs, _UNROLL):
            start, x = layer.weights + i * width, layer.source + i
            a, b, c, d = (
                weights[start:],
                weights[start + width :],
                weights[start + 2 * width :],
                weights[start + 3 * width :],
            )
            steps = numbers[layer.numbers + width + i :]
            xa, xb, xc, xd = (
                values[x] * steps[0],
                values[x + 1] * steps[1],
                values[x + 2] * steps[2],
                values[x + 3] * steps[3],
            )
            for j in range(len(out)):
                out[j] += (xa * np.float32(a[j]) + xb * np.float32(b[j])) + (
                    xc * np.float32(c[j]) + xd * np.float32(d[j])
                )
        if layer.activated:
            for j in range(len(out)):
                if out[j] < 0:
                    out[j] = math.exp(out[j]) - 1
