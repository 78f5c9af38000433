"""Third parties' weights, which Gofer does not ship: found in a folder, or fetched from their makers."""

import dataclasses
import hashlib
import http.client
import sys
import urllib.request
from pathlib import Path

from gofer_bridge.errors import GoferError
from gofer_bridge.files import CACHE, replacing
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest, File

_LARGEST_DOWNLOAD = 256 * 2**20  # bytes
_TIMEOUT = 30  # s of silence


def with_weights(bundle: Bundle[ControllerManifest], weights: Path | None) -> Bundle[ControllerManifest]:
    """The bundle, reading from where its files are: its own folder, `weights` or a folder in it, or the cache."""
    files, graph = bundle.manifest.files, bundle.manifest.graph
    if (bundle.folder / graph).exists():
        return bundle
    if weights is not None:
        for folder in (weights, weights / bundle.folder.name):
            if (folder / graph).exists():
                return dataclasses.replace(bundle, folder=folder)
        raise GoferError(f"{weights} has no {graph}: put it there, or leave out --weights to download it")
    if not files or not all(file.url for file in files.values()):
        return bundle
    folder = CACHE / "weights" / bundle.digest
    for name, file in files.items():
        if not (folder / name).exists():
            _download(file, folder / name)
    return dataclasses.replace(bundle, folder=folder)


def _download(file: File, path: Path) -> None:
    print(f"downloading {file.url}", file=sys.stderr)
    try:
        with urllib.request.urlopen(str(file.url), timeout=_TIMEOUT) as response:
            content = response.read(_LARGEST_DOWNLOAD)
    except (OSError, http.client.HTTPException) as error:
        raise GoferError(f"cannot download {file.url} ({error}): fetch it yourself and pass --weights DIR") from error
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise GoferError(
            f"{file.url} does not match the SHA-256 in the manifest: get the right file and pass --weights DIR"
        )
    with replacing(path) as partial:
        partial.write_bytes(content)
