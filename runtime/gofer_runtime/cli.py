"""The `gofer` command. Each package registers its subcommands as entry points, and only the one called is imported.

A subcommand is a module with `configure(parser)` and `run(arguments)`, whose docstring is its help.
"""

import argparse
import ast
import contextlib
import importlib.metadata
import importlib.util
import json
import math
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from gofer_bridge.errors import GoferError

_EXTRAS = {
    "train": (
        *("torch", "transformers", "onnx", "onnx_ir", "onnxscript", "pandas", "pyarrow", "safetensors"),
        *("gsply", "imagecodecs", "tensorboard", "matplotlib"),
    ),
    "triton": ("tritonclient", "grpc"),
    "cluster": ("ray",),
    "viewer": ("viser",),
    "realsense": ("pyrealsense2",),
}
_MADE = {"gpu": ("tensorrt", "cuda", "triton"), "unitree": ("cyclonedds", "unitree_sdk2py")}  # pip alone cannot


@dataclass(frozen=True)
class Report:
    """What a subcommand found: `data` for --json, `text` for people."""

    data: dict[str, Any]
    text: str
    status: int = 0


def as_lines(data: dict[str, Any]) -> Report:
    """A report whose text is a line for each key."""
    return Report(data, "\n".join(f"{key}: {_shown(value)}" for key, value in data.items()))


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple) and value and isinstance(value[0], float):
        return ", ".join(map(_shown, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def main(argv: Sequence[str] | None = None, commands: Mapping[str, str] | None = None) -> int:
    """`commands` names each one's module, where Gofer is run from its source and has no entry points."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the daemon forks, and numpy's pool would only get in its way
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv), commands or _installed())
    except GoferError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ModuleNotFoundError as error:
        message = missing_extra(error)
    except KeyboardInterrupt:
        print("gofer: interrupted", file=sys.stderr)
        return 130
    print("gofer:", *message.split(), file=sys.stderr)
    return 1


def missing_extra(error: ModuleNotFoundError) -> str:
    """How to install it. Any other missing module is a fault, and is raised again."""
    module = (error.name or "").partition(".")[0]
    for extra in (extra for extra, modules in _EXTRAS.items() if module in modules):
        # By this Python's own pip, which finds Gofer installed and so seeks no other package of that name.
        return f"this needs {module}: run `{shlex.quote(sys.executable)} -m pip install 'gofer[{extra}]'`"
    for target in (target for target, modules in _MADE.items() if module in modules):
        return f"this needs {module}: run `make {target}` in a checkout of Gofer"
    raise error


def number(kind: Callable[[str], float], low: float, high: float = math.inf) -> Callable[[str], Any]:
    """An argument type with a range."""

    def parse(text: str) -> float:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(
                f"must be at least {low}" if high == math.inf else f"must be from {low} to {high}"
            )
        return value

    parse.__name__ = "number"
    return parse


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object")

    def error(self, message: str) -> NoReturn:
        raise GoferError(f"{message} (see `{self.prog} --help`)")


def _installed() -> dict[str, str]:
    return {entry.name: entry.module for entry in importlib.metadata.entry_points(group="gofer.commands")}


def _dispatch(argv: list[str], commands: Mapping[str, str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        print("usage: gofer COMMAND [--help]\n")
        print(*(f"  {name:10}{summary(module)}" for name, module in sorted(commands.items())), sep="\n")
        return 0
    if argv[0] not in commands:
        raise GoferError(f"there is no command {argv[0]!r}: choose from {', '.join(sorted(commands))}")
    module = importlib.import_module(commands[argv[0]])
    parser = Parser(prog=f"gofer {argv[0]}", description=module.__doc__)
    module.configure(parser)
    arguments = parser.parse_args(argv[1:])
    as_json = "json" in arguments or "--json" in getattr(arguments, "options", ())
    with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext():
        report = module.run(arguments)
    if report is None:
        return 0
    print(json.dumps(report.data, allow_nan=False) if as_json else report.text)
    return int(report.status)


def summary(module: str) -> str:
    """The first line of its docstring, without importing it."""
    spec = importlib.util.find_spec(module)
    docstring = ast.get_docstring(ast.parse(Path(spec.origin).read_bytes())) if spec and spec.origin else None
    return (docstring or "").partition("\n")[0]
