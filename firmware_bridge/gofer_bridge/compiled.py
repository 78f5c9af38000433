"""How hot paths are compiled, and the types that they pass around."""

import functools
import hashlib
import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from gofer_bridge.files import CACHE

type Array = NDArray[Any]
type Record = Any
"""One element of a structured array. Kernels change it in place."""

_IMPORT_STATEMENT = re.compile(
    r"^[ \t]*(?:from[ \t]+(?P<base>[\w.]+)[ \t]+)?import[ \t]+(?P<names>\([^)]*\)|.+)", re.MULTILINE
)
"""A regular expression, because `ast.parse` of every imported module would add 0.1 s to each process's start-up."""


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with numba, cached on disk. numba's allocator is left out, so a kernel that allocates does not compile.

    numba checks a cached kernel against its own file only, although callees and constants from other files are baked
    into it. The cache directory is therefore named after all the source that the kernel's module imports.
    """
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(CACHE / "kernels" / _hash_sources(function.__module__))
    try:
        return cast(Function, numba.njit(cache=True, error_model="numpy", _nrt=False)(function))
    finally:
        numba.config.CACHE_DIR = previous


def bind(compiled: Any, *arguments: Any, later: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """A kernel with its first arguments fixed. The rest must have exactly the types of those in `later`.

    A plain call spends microseconds on finding its arguments' types, which is longer than most kernels run. So does
    passing a record, where its `base` costs nothing.
    """
    return functools.partial(compiled.compile(tuple(map(numba.typeof, (*arguments, *later)))), *arguments)


def new_record(dtype: np.dtype[Any]) -> Record:
    """A zeroed record. Its `base` is the one-element array that owns the memory."""
    return np.zeros(1, dtype)[0]


@functools.cache
def _hash_sources(module: str) -> str:
    """Hash the source of `module` and of every Gofer module that it imports, directly or transitively."""
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name], imported = _read_module(name)
            pending += imported
    return hashlib.sha256("".join(sources[name] for name in sorted(sources)).encode()).hexdigest()[:16]


@functools.cache
def _read_module(module: str) -> tuple[str, list[str]]:
    """Return the source of `module` and the dotted Gofer names that it imports, or nothing if it is not a module."""
    path = _find_source(module)
    if path is None:
        return "", []
    source = path.read_text(encoding="utf-8")
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    imported = []
    for statement in _IMPORT_STATEMENT.finditer(re.sub(r"#.*|\\\n", "", source)):
        names = [clause.split()[0] for clause in statement["names"].strip("()").split(",") if clause.strip()]
        if statement["base"]:
            base = importlib.util.resolve_name(statement["base"], package)
            names = [base, *(f"{base}.{name}" for name in names)]
        imported += [name for name in names if name.startswith("gofer_")]
    # `import a.b` also binds `a`, so a kernel can read the attributes of every parent package.
    parent = module.rpartition(".")[0]
    if parent:
        imported.append(parent)
    return source, imported


def _find_source(module: str) -> Path | None:
    """Locate the file of `module` without importing it or its parent packages."""
    top_level, *submodules = module.split(".")
    spec = importlib.util.find_spec(top_level)
    if spec is None:
        return None
    if not submodules:
        return Path(spec.origin) if spec.origin else None
    for directory in spec.submodule_search_locations or ():
        stem = Path(directory, *submodules)
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                return path
    return None
