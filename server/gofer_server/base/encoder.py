"""The frozen image and text encoder, on ONNX Runtime."""

import functools
import hashlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.files import CACHE
from gofer_runtime.bundle.bundle import cpu_session
from gofer_runtime.bundle.manifest import PretrainedEncoder
from gofer_server.base import encoder_graphs, hub

QUERY_TEMPLATE = "a photo of a {}"
MAX_TOKENS = 16  # the text tower's position table, with the template and the start and end tokens

_IMAGE_GRAPH = "image.onnx"
_TEXT_GRAPH = "text.onnx"
_TOKENIZER_FILE = "tokenizer.json"
_START_TOKEN = "<|startoftext|>"
_END_TOKEN = "<|endoftext|>"
_WORD_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_CACHED_DESCRIPTIONS = 1024


class FrozenEncoder:
    def __init__(self, source: PretrainedEncoder = hub.OWL_VIT, threads: int = 1) -> None:
        """Loads `source` for `threads` CPU cores. The first use downloads it and converts it into the cache."""
        directory = convert_encoder(source)
        self._image_session = cpu_session(directory / _IMAGE_GRAPH, threads)
        self._text_session = cpu_session(directory / _TEXT_GRAPH, threads)
        self._tokenizer = Tokenizer.from_file(str(directory / _TOKENIZER_FILE))
        self.encode_text = functools.lru_cache(_CACHED_DESCRIPTIONS)(self._encode_text)

    def encode_image(self, image: Array) -> dict[str, Array]:
        """Returns the outputs of `build_image_graph`, by name, for an RGB `image` of `IMAGE_SIZE`."""
        outputs = self._image_session.run(encoder_graphs.IMAGE_OUTPUTS, {"image": image})
        return dict(zip(encoder_graphs.IMAGE_OUTPUTS, outputs, strict=True))

    def _encode_text(self, description: str) -> Array:
        """Returns the unit-length embedding (512,) of an object's `description`, such as "red armchair"."""
        token_ids = self._tokenizer.encode(QUERY_TEMPLATE.format(description)).ids
        if len(token_ids) > MAX_TOKENS:
            raise GoferError(f"{description[:60]!r} is too long for the text encoder: name the object in fewer words")
        (embeddings,) = self._text_session.run(None, {"token_ids": np.array([token_ids])})
        embedding: Array = embeddings[0]
        return embedding


def convert_encoder(source: PretrainedEncoder) -> Path:
    """Returns the cache directory with the graphs and tokenizer of `source`, which it creates atomically if absent."""
    builder_source = Path(encoder_graphs.__file__).read_bytes()
    digest = hashlib.sha256(source.model_dump_json().encode() + builder_source).hexdigest()
    directory = CACHE / "encoders" / digest[:16]
    if directory.exists():
        return directory
    print(f"preparing the encoder {source.repository}; this is done once", file=sys.stderr)
    tokenizer = _build_tokenizer(source)
    weights = safetensors.numpy.load_file(hub.fetch_encoder_file(source, hub.WEIGHTS_FILE))
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=directory.parent) as temporary_directory:
        staged = Path(temporary_directory, "encoder")
        staged.mkdir()
        tokenizer.save(str(staged / _TOKENIZER_FILE))
        (staged / _IMAGE_GRAPH).write_bytes(encoder_graphs.build_image_graph(weights).SerializeToString())
        (staged / _TEXT_GRAPH).write_bytes(encoder_graphs.build_text_graph(weights).SerializeToString())
        try:
            staged.rename(directory)
        except OSError:
            if not directory.exists():  # otherwise another process finished the same conversion first
                raise
    return directory


def _build_tokenizer(source: PretrainedEncoder) -> Tokenizer:
    """CLIP's byte-level BPE."""
    vocabulary_path = hub.fetch_encoder_file(source, hub.VOCABULARY_FILE)
    merges_path = hub.fetch_encoder_file(source, hub.MERGES_FILE)
    tokenizer = Tokenizer(models.BPE.from_file(str(vocabulary_path), str(merges_path), end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORD_PATTERN), behavior="removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{_START_TOKEN} $A {_END_TOKEN}",
        special_tokens=[(token, tokenizer.token_to_id(token)) for token in (_START_TOKEN, _END_TOKEN)],
    )
    return tokenizer
