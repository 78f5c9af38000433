"""An instruction as a vector: from a frozen text encoder, or from its words alone."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gofer_bridge.errors import GoferError

WORDS = "words"
"""In place of an encoder's name: each word is counted in one of a fixed number of bins. It needs no download."""
CLIP = "openai/clip-vit-base-patch32"
_BINS = 128


@torch.no_grad()
def embed(texts: Sequence[str], encoder: str) -> Tensor:
    """Unit vectors. `encoder` is `WORDS`, or the hub name or folder of a CLIP, a SigLIP or a sentence encoder."""
    if encoder == WORDS:
        bins = [torch.tensor([zlib.crc32(word.encode()) % _BINS for word in text.split()]) for text in texts]
        return functional.normalize(torch.stack([row.bincount(minlength=_BINS) for row in bins]).float())

    from transformers import AutoModel, AutoTokenizer

    try:
        tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    except (OSError, ValueError) as error:
        raise GoferError(f"cannot load the text encoder {encoder}: {error}") from error
    if hasattr(model, "get_text_features"):  # SigLIP was trained on texts that are padded to their full length
        tokens = tokenizer(list(texts), padding="max_length", truncation=True, return_tensors="pt")
        return functional.normalize(model.get_text_features(**tokens).pooler_output.float())
    tokens = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
    return functional.normalize((model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1).float())
