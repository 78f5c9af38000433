"""Builds OWL-ViT's two towers as ONNX graphs with fused operators, directly from its safetensors file."""

from typing import Any

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from gofer_bridge.compiled import Array

IMAGE_SIZE = (672, 384)  # width, height. At 448 x 256 the detector misses a third of the objects.
PATCH_SIZE = 32
PATCH_GRID = (IMAGE_SIZE[1] // PATCH_SIZE, IMAGE_SIZE[0] // PATCH_SIZE)  # rows, columns
FEATURE_LAYERS = (3, 6, 9, 12)  # the transformer layers whose outputs the learned heads read
FEATURE_LIMIT = 6.0  # standard deviations. A few channels are far larger, and would dominate the others.
ENCODER_WIDTH = 768
PIXEL_MEAN = np.array([122.7709, 116.7460, 104.0937], np.float32)
PIXEL_STD = np.array([68.5005, 66.6322, 70.3232], np.float32)
IMAGE_OUTPUTS = ("features", "class_embeddings", "boxes")

_VISION = "owlvit.vision_model"
_TEXT = "owlvit.text_model"
_LAYER_COUNT = 12
_HEAD_SIZE = 64
_WEIGHT_LEVELS = 63  # 7 bits: without VNNI, the sum of two uint8 x int8 products saturates at 16 bits
_FUSED_DOMAIN = "com.microsoft"


def build_image_graph(weights: dict[str, Array]) -> onnx.ModelProto:
    """Builds the image tower and the detection heads from the checkpoint's `weights`, in int8.

    The input is `image`, (height, width, 3) uint8. With n patches, the outputs are:

    - `features` (1, n, 4 * 768): the patch tokens after each of `FEATURE_LAYERS`, normalised and clipped;
    - `class_embeddings` (1, n, 513): the dot product with a text embedding and a trailing 1 is a detection logit;
    - `boxes` (1, n, 4): centre x, centre y, width and height, as shares of the image.
    """
    graph = _GraphBuilder(weights, quantize=True)
    hidden = graph.add_layer_norm(_add_patch_embedding(graph), f"{_VISION}.pre_layernorm")
    layer_outputs = graph.add_transformer(hidden, _VISION, is_causal=False)
    unit_scale = np.ones(ENCODER_WIDTH, np.float32)
    layers = [graph.add_node("LayerNormalization", layer_outputs[layer - 1], unit_scale) for layer in FEATURE_LAYERS]
    limit = np.array(FEATURE_LIMIT, np.float32)
    features = graph.add_node("Clip", graph.add_node("Concat", *layers, axis=-1), np.array(-limit), limit)
    _, patch_features = graph.split_class_token(features)

    class_token, patches = graph.split_class_token(graph.add_layer_norm(layer_outputs[-1], f"{_VISION}.post_layernorm"))
    tokens = graph.add_layer_norm(graph.add_node("Mul", patches, class_token), "layer_norm")
    outputs = [patch_features, _add_class_head(graph, tokens), _add_box_head(graph, tokens)]
    image = helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, (*IMAGE_SIZE[::-1], 3))
    return graph.build_model(image, dict(zip(IMAGE_OUTPUTS, outputs, strict=True)))


def build_text_graph(weights: dict[str, Array]) -> onnx.ModelProto:
    """Builds the text tower in fp32: `token_ids` (1, up to 16) gives the unit-length `embedding` (1, 512)."""
    graph = _GraphBuilder(weights, quantize=False)
    token_table = weights[f"{_TEXT}.embeddings.token_embedding.weight"].astype(np.float16)  # halves its 100 MB
    tokens = graph.add_node("Cast", graph.add_node("Gather", token_table, "token_ids"), to=onnx.TensorProto.FLOAT)
    token_count = graph.add_node("Shape", "token_ids", start=1)
    position_table = weights[f"{_TEXT}.embeddings.position_embedding.weight"]
    positions = graph.add_node("Slice", position_table, np.array([0]), token_count)
    hidden = graph.add_transformer(graph.add_node("Add", tokens, positions), _TEXT, is_causal=True)[-1]
    last_token = graph.add_node("Gather", hidden, np.array(-1), axis=1)
    normalized = graph.add_layer_norm(last_token, f"{_TEXT}.final_layer_norm")
    projected = graph.add_node("MatMul", normalized, weights["owlvit.text_projection.weight"].T)
    token_ids = helper.make_tensor_value_info("token_ids", onnx.TensorProto.INT64, (1, "token_count"))
    return graph.build_model(token_ids, {"embedding": graph.add_node("LpNormalization", projected)})


class _GraphBuilder:
    def __init__(self, weights: dict[str, Array], quantize: bool) -> None:
        self.weights = weights
        self._quantize = quantize
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Appends a node and returns its output's name. An array in `inputs` becomes an initializer."""
        input_names = [value if isinstance(value, str) else self._add_initializer(value) for value in inputs]
        output_name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def add_product(self, values: str, weight: Array, bias: Array) -> str:
        """Computes `values @ weight.T + bias`. In int8, each output channel has its own scale."""
        if not self._quantize:
            return self.add_node("Add", self.add_node("MatMul", values, weight.T), bias)
        scales = np.abs(weight).max(axis=1) / _WEIGHT_LEVELS
        quantized = np.rint(weight / scales[:, None]).astype(np.int8)
        return self.add_node("DynamicQuantizeMatMul", values, quantized.T, scales, "", bias, domain=_FUSED_DOMAIN)

    def add_linear(self, values: str, name: str) -> str:
        return self.add_product(values, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def add_layer_norm(self, values: str, name: str) -> str:
        return self.add_node("LayerNormalization", values, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def add_transformer(self, hidden: str, tower: str, is_causal: bool) -> list[str]:
        """Appends the pre-norm layers of `tower`, and returns the output of each."""
        outputs = []
        for index in range(_LAYER_COUNT):
            layer = f"{tower}.encoder.layers.{index}"
            attended = self._add_attention(self.add_layer_norm(hidden, f"{layer}.layer_norm1"), layer, is_causal)
            hidden = self.add_node("Add", hidden, attended)
            expanded = self.add_linear(self.add_layer_norm(hidden, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
            activated = self.add_node("QuickGelu", expanded, alpha=1.702, domain=_FUSED_DOMAIN)
            hidden = self.add_node("Add", hidden, self.add_linear(activated, f"{layer}.mlp.fc2"))
            outputs.append(hidden)
        return outputs

    def split_class_token(self, tokens: str) -> tuple[str, str]:
        token_axis = np.array([1])
        class_token = self.add_node("Slice", tokens, np.array([0]), np.array([1]), token_axis)
        return class_token, self.add_node("Slice", tokens, np.array([1]), np.array([2**31]), token_axis)

    def build_model(self, graph_input: onnx.ValueInfoProto, outputs: dict[str, str]) -> onnx.ModelProto:
        nodes = self._nodes + [helper.make_node("Identity", [source], [name]) for name, source in outputs.items()]
        output_types = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(nodes, "owlvit", [graph_input], output_types, self._initializers)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_FUSED_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _add_attention(self, values: str, layer: str, is_causal: bool) -> str:
        projections = [self.add_linear(values, f"{layer}.self_attn.{part}_proj") for part in "qkv"]
        head_count = len(self.weights[f"{layer}.self_attn.q_proj.bias"]) // _HEAD_SIZE
        attended = self.add_node(
            "MultiHeadAttention",
            *projections,
            num_heads=head_count,
            unidirectional=int(is_causal),
            domain=_FUSED_DOMAIN,
        )
        return self.add_linear(attended, f"{layer}.self_attn.out_proj")

    def _add_initializer(self, values: Array) -> str:
        name = f"constant_{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(values, name))
        return name


def _add_patch_embedding(graph: _GraphBuilder) -> str:
    """The pixel normalisation and the position embeddings are folded into one product and one addition."""
    row_count, column_count = PATCH_GRID
    tiles = graph.add_node("Reshape", "image", np.array([row_count, PATCH_SIZE, column_count, 3 * PATCH_SIZE]))
    tiles = graph.add_node("Transpose", tiles, perm=[0, 2, 1, 3])
    patches = graph.add_node("Reshape", tiles, np.array([1, row_count * column_count, -1]))
    patches = graph.add_node("Cast", patches, to=onnx.TensorProto.FLOAT)

    kernel = graph.weights[f"{_VISION}.embeddings.patch_embedding.weight"].transpose(0, 2, 3, 1) / PIXEL_STD
    bias = -(kernel @ PIXEL_MEAN).sum(axis=(1, 2))
    embedded = graph.add_node("MatMul", patches, kernel.reshape(len(kernel), -1).T)

    positions = graph.weights[f"{_VISION}.embeddings.position_embedding.weight"]
    side = round((len(positions) - 1) ** 0.5)
    channels = positions[1:].T.reshape(-1, side, side)
    resized = np.array([cv2.resize(channel, PATCH_GRID[::-1], interpolation=cv2.INTER_CUBIC) for channel in channels])
    embedded = graph.add_node("Add", embedded, resized.reshape(len(channels), -1).T + bias)
    class_token = graph.weights[f"{_VISION}.embeddings.class_embedding"] + positions[0]
    return graph.add_node("Concat", class_token[None, None], embedded, axis=1)


def _add_class_head(graph: _GraphBuilder, tokens: str) -> str:
    def add_float_linear(name: str) -> str:
        product = graph.add_node("MatMul", tokens, graph.weights[f"class_head.{name}.weight"].T)
        return graph.add_node("Add", product, graph.weights[f"class_head.{name}.bias"])

    direction = graph.add_node("LpNormalization", add_float_linear("dense0"))
    scale = graph.add_node("Add", graph.add_node("Elu", add_float_linear("logit_scale")), np.ones(1, np.float32))
    return graph.add_node("Mul", graph.add_node("Concat", direction, add_float_linear("logit_shift"), axis=-1), scale)


def _add_box_head(graph: _GraphBuilder, tokens: str) -> str:
    hidden = tokens
    for name in ("dense0", "dense1"):
        hidden = graph.add_node("Gelu", graph.add_linear(hidden, f"box_head.{name}"))
    # Each box is predicted relative to a prior: one patch in size, at its own patch's lower right corner.
    rows, columns = np.indices(PATCH_GRID).reshape(2, -1)
    prior = np.column_stack([columns + 1, rows + 1, np.ones_like(rows), np.ones_like(rows)]) / (2 * PATCH_GRID[::-1])
    prior_logits = np.log(prior + 1e-4) - np.log1p(1e-4 - prior)
    offsets = graph.add_linear(hidden, "box_head.dense2")
    return graph.add_node("Sigmoid", graph.add_node("Add", offsets, prior_logits.astype(np.float32)))
