"""Putting a bundle in place, only once it has been checked."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gofer_runtime.bundle.bundle import MANIFEST, sha256_of
from gofer_runtime.bundle.manifest import File, Manifest

GOLDEN = "golden.npz"


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yields a folder to write to. Its files move to `folder` when the block ends well."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as staged:
        yield Path(staged)
        folder.mkdir(exist_ok=True)
        for path in sorted(Path(staged).iterdir(), key=lambda path: path.name == MANIFEST):
            path.replace(folder / path.name)


def seal(folder: Path, manifest: Manifest) -> None:
    """Write the manifest, with the SHA-256 of each file in the folder."""
    files = {path.name: File(sha256=sha256_of(path)) for path in sorted(folder.iterdir())}
    sealed = manifest.model_copy(update={"files": files, "golden": GOLDEN})
    (folder / MANIFEST).write_text(sealed.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")
