"""Where Gofer keeps its own files, and how it writes one so that a kill leaves the old or the new."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from gofer_bridge.errors import GoferError

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gofer"


def state_folder() -> Path:
    """For what must outlast a cleared cache."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "gofer"


@contextlib.contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yields the path to write to. It takes the place of `path` when the block ends well.

    A `durable` file is on the disk first, so that a power cut too leaves the old or the new.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb") as file:
                os.fsync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def exclusively(folder: Path, busy: str) -> Iterator[None]:
    """Keeps a second writer out of a folder. The lock ends with the process, however that ends."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise GoferError(f"{folder} is {busy}: end that first") from error
        yield
    finally:
        os.close(handle)
