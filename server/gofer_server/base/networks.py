"""The three networks of a base bundle on ONNX Runtime, checked against the bundle's golden example."""

from typing import NamedTuple

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.planning.images import prepare_image
from gofer_server.base.encoder import FrozenEncoder
from gofer_server.base.encoder_graphs import IMAGE_SIZE
from gofer_server.base.guidance import Guidance

PERCEPTION_GRAPH = "perception.onnx"
GOLDEN_DESCRIPTION = "chair"

# Mean absolute differences. The int8 encoder rounds differently on each CPU, by about a tenth of these.
_PROBABILITY_TOLERANCE = 0.05
_EMBEDDING_TOLERANCE = 1e-3


class Perception(NamedTuple):
    class_probabilities: Array  # (3, rows, columns)
    ranges: Array  # (rows, columns), in m
    boxes: Array  # (k, 4): x_min, y_min, x_max, y_max, with the detector's best first
    probabilities: Array  # (k,), calibrated
    scores: Array  # (k,), the detector's own


class BaseNetworks:
    def __init__(self, bundle: Bundle[PolicyManifest], threads: int) -> None:
        manifest = bundle.manifest
        if manifest.encoder is None or manifest.golden is None:
            raise GoferError(f"{bundle.folder} has no encoder or no golden example: export it again")
        for filename in manifest.files:
            bundle.checked(filename)
        self._flow_session = bundle.session()
        self._perception_session = bundle.session(PERCEPTION_GRAPH, threads)
        self.encoder = FrozenEncoder(manifest.encoder, threads)

        golden = bundle.arrays(manifest.golden)
        self._noise_shape = golden["noise"].shape
        query = self.encoder.encode_text(GOLDEN_DESCRIPTION)
        perception = self.perceive(prepare_image(golden["image"], *IMAGE_SIZE), golden["ray_features"], query)
        probability_error = np.abs(perception.class_probabilities - golden["class_probabilities"]).mean()
        embedding_error = np.abs(query - golden["query"]).mean()
        if not (probability_error <= _PROBABILITY_TOLERANCE and embedding_error <= _EMBEDDING_TOLERANCE):
            raise GoferError(
                f"{bundle.folder} is off its golden perception by {probability_error:.3g}: delete the directory "
                "`encoders` in Gofer's cache, or export the bundle again"
            )

    def perceive(self, image: Array, ray_features: Array, query: Array) -> Perception:
        """Runs the encoder and the heads on `image`, its `ray_features` (3, rows, columns) and a `query` (512,)."""
        inputs = self.encoder.encode_image(image) | {"ray_features": ray_features[None], "query": query[None]}
        return Perception(*self._perception_session.run(None, inputs))

    def sample_chunk(self, state: Array, guidance: Guidance, rng: np.random.Generator) -> Array:
        """Returns the chunk (30, 70) that follows `guidance` from `state` (1, 70), with noise from `rng`."""
        inputs = {
            "state": state,
            "guidance": np.array([guidance], np.float32),
            "noise": rng.standard_normal(self._noise_shape, np.float32),
        }
        (chunks,) = self._flow_session.run(None, inputs)
        chunk: Array = chunks[0]
        return chunk
