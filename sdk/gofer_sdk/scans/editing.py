"""An annotation being edited. Each edit is on disk before it is shown, and can be undone, after a restart too."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydantic

from gofer_bridge.errors import GoferError, problems
from gofer_sdk.scans.annotation import Annotation, read_stored, write_stored
from gofer_sdk.scans.scene import ANNOTATION

_KEPT = 1000  # versions, each way


class Editor:
    """The file is the only state. So a change made in a text editor meanwhile is built on, and not overwritten."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / ANNOTATION, threading.Lock()
        self._earlier, self._later = folder / "history" / "undo", folder / "history" / "redo"

    def read(self) -> Annotation:
        return read_stored(self._path, Annotation)

    def edit(self, change: Callable[[dict[str, Any]], object]) -> None:
        """`change` alters the annotation in place, as plain lists and dictionaries."""
        with self._lock:
            before = self.read()
            change(fields := before.model_dump(mode="json"))
            try:
                after = Annotation.model_validate(fields)
            except pydantic.ValidationError as error:
                raise GoferError(problems(error, Annotation.model_json_schema())) from error
            if after != before:
                _push(self._earlier, before)
                write_stored(self._path, after)
                for version in _versions(self._later):
                    version.unlink()

    def undo(self) -> None:
        self._step(self._earlier, self._later, "undo")

    def redo(self) -> None:
        self._step(self._later, self._earlier, "redo")

    def _step(self, source: Path, target: Path, name: str) -> None:
        with self._lock:
            if not (versions := _versions(source)):
                raise GoferError(f"there is nothing to {name}")
            wanted = read_stored(versions[-1], Annotation)
            _push(target, self.read())
            write_stored(self._path, wanted)
            versions[-1].unlink()


def _versions(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*[0-9].json"))


def _push(folder: Path, annotation: Annotation) -> None:
    versions = _versions(folder)
    write_stored(folder / f"{int(versions[-1].stem) + 1 if versions else 0:08d}.json", annotation)
    for version in versions[:-_KEPT]:
        version.unlink()
