"""Locates a pretrained encoder's files, in a local directory or on the model hub, and verifies their checksums."""

import os
from pathlib import Path

import huggingface_hub

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import sha256_of
from gofer_runtime.bundle.manifest import File, PretrainedEncoder

DIRECTORY_VARIABLE = "GOFER_ENCODER"
WEIGHTS_FILE = "model.safetensors"
VOCABULARY_FILE = "vocab.json"
MERGES_FILE = "merges.txt"

OWL_VIT = PretrainedEncoder(
    repository="google/owlvit-base-patch32",
    revision="cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    files={
        WEIGHTS_FILE: File(sha256="4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b"),
        VOCABULARY_FILE: File(sha256="e089ad92ba36837a0d31433e555c8f45fe601ab5c221d4f607ded32d9f7a4349"),
        MERGES_FILE: File(sha256="9fd691f7c8039210e0fced15865466c65820d09b63988b0174bfe25de299051a"),
    },
)


def fetch_encoder_file(encoder: PretrainedEncoder, filename: str) -> Path:
    """Returns the verified path of `filename`, one of `encoder.files`.

    The file is read from the directory in `GOFER_ENCODER` if that is set. Otherwise it is downloaded, with a progress
    bar, into the hub's cache.
    """
    if filename not in encoder.files:
        raise GoferError(f"the manifest gives no SHA-256 for the encoder's {filename}: export the bundle again")
    directory = os.environ.get(DIRECTORY_VARIABLE)
    path = Path(directory, filename) if directory else _download_file(encoder, filename)
    source = f"{encoder.repository} at revision {encoder.revision[:7]}"
    if not path.is_file():
        raise GoferError(f"{path} is missing: copy it from {source}, or unset {DIRECTORY_VARIABLE} to download it")
    if sha256_of(path) != encoder.files[filename].sha256:
        raise GoferError(f"{path} does not match the SHA-256 in the manifest: replace it with the one from {source}")
    return path


def _download_file(encoder: PretrainedEncoder, filename: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(encoder.repository, filename, revision=encoder.revision))
    except Exception as error:  # the hub's HTTP client raises errors that share no base class with its own
        raise GoferError(
            f"cannot download {filename} of {encoder.repository} ({type(error).__name__}): check the network, or set "
            f"{DIRECTORY_VARIABLE} to a directory with {', '.join(encoder.files)}"
        ) from error
