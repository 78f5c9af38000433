"""Finding a bundle, and checking it before anything runs."""

import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pydantic

from gofer_bridge.errors import GoferError, check_version, problems
from gofer_runtime.bundle import SHIPPED
from gofer_runtime.bundle.manifest import FORMAT_VERSION, ControllerManifest, Manifest, PolicyManifest

MANIFEST = "manifest.json"
GOLDEN_TOLERANCE = 2e-3  # in the output's units; far above rounding, far below anything that changes behaviour

_LARGEST_MANIFEST = 4 * 2**20  # bytes


@dataclass(frozen=True)
class Bundle[M: Manifest]:
    manifest: M
    folder: Path
    name: str  # what `open_bundle` takes to find it again

    @property
    def digest(self) -> str:
        """A short name that changes whenever a file does."""
        return hashlib.sha256("".join(file.sha256 for file in self.manifest.files.values()).encode()).hexdigest()[:16]

    def checked(self, name: str) -> Path:
        """One of the bundle's files, checked against its SHA-256."""
        path = self.folder / name
        if name not in self.manifest.files:
            raise GoferError(f"{self.folder / MANIFEST} gives no SHA-256 for {name}: add it under 'files'")
        if not path.is_file():
            raise GoferError(f"{path} is missing: copy or export the bundle again")
        if sha256_of(path) != self.manifest.files[name].sha256:
            raise GoferError(f"{path} does not match the SHA-256 in its manifest: copy or export the bundle again")
        return path

    def session(self, graph: str | None = None, threads: int = 1) -> Any:
        """An ONNX Runtime session on the CPU. The main graph must reproduce the golden output."""
        session = cpu_session(self.checked(graph or self.manifest.graph), threads)
        if graph is None:
            self.check_golden(functools.partial(largest_error, session))
        return session

    def arrays(self, name: str) -> dict[str, Any]:
        with np.load(self.checked(name), allow_pickle=False) as stored:
            return dict(stored)

    def check_golden(self, error_on: Callable[[Mapping[str, Any]], float]) -> None:
        if self.manifest.golden and not (error := error_on(self.arrays(self.manifest.golden))) <= GOLDEN_TOLERANCE:
            raise GoferError(f"{self.folder} is off its golden output by {error:.3g} here: export it again")


def open_bundle[M: Manifest](name: str | Path, kind: type[M]) -> Bundle[M]:
    """`name` is a folder, or the name of a shipped bundle."""
    folder, fields = _find(name)
    return Bundle(
        parse_manifest(fields, kind, str(folder / MANIFEST)),
        folder,
        folder.name if folder.parent == SHIPPED else str(folder.absolute()),
    )


def open_any_bundle(name: str | Path) -> Bundle[Manifest]:
    _, fields = _find(name)
    is_policy = isinstance(fields, dict) and fields.get("kind") == "policy"
    kind: type[Manifest] = PolicyManifest if is_policy else ControllerManifest
    return open_bundle(name, kind)


def _find(name: str | Path) -> tuple[Path, Any]:
    folder = Path(name) if (Path(name) / MANIFEST).is_file() else SHIPPED / name
    path = folder / MANIFEST
    if not path.is_file():
        shipped = ", ".join(sorted(entry.parent.name for entry in SHIPPED.glob(f"*/{MANIFEST}")))
        raise GoferError(f"{name} is not a folder with a {MANIFEST}, nor a shipped bundle ({shipped})")
    return folder, _read_json(path)


def read_manifest[M: Manifest](path: Path, kind: type[M]) -> M:
    return parse_manifest(_read_json(path), kind, str(path))


def _read_json(path: Path) -> Any:
    if path.stat().st_size > _LARGEST_MANIFEST:
        raise GoferError(f"{path} is over {_LARGEST_MANIFEST >> 20} MB, which no manifest is")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise GoferError(f"{path} is not valid JSON: {error}") from error


def parse_manifest[M: Manifest](fields: Any, kind: type[M], source: str) -> M:
    if isinstance(fields, dict):
        check_version(source, fields.get("format_version"), FORMAT_VERSION)
        if fields.get("kind", wanted := kind.model_fields["kind"].default) != wanted:
            raise GoferError(f"{source} describes a {fields['kind']}, but a {wanted} is needed here")
    try:
        return kind.model_validate(fields)
    except pydantic.ValidationError as error:
        raise GoferError(f"{source} is not a valid manifest: {problems(error, kind.model_json_schema())}") from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def session_options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def cpu_session(graph: Path, threads: int = 1) -> Any:
    return onnxruntime.InferenceSession(graph, session_options(threads), providers=["CPUExecutionProvider"])


def largest_error(session: Any, example: Mapping[str, Any]) -> float:
    """How far the graph is from an example that holds its inputs and outputs by name. NaN stays NaN."""
    outputs = session.run(None, {value.name: example[value.name] for value in session.get_inputs()})
    pairs = zip(session.get_outputs(), outputs, strict=True)
    return float(np.max([np.abs(output - example[value.name]).max() for value, output in pairs]))
