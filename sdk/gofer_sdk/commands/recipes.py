"""A recipe's fields as options."""

import argparse
import dataclasses
from typing import Any

from gofer_runtime.cli import number

_COUNT = (1, 2**31)
_RANGES = {
    "seed": (0, 2**31),
    "encoder_steps": (0, 2**31),
    "group_size": (2, 1024),
    "noise_level": (0.01, 2),
    "rate": (1e-9, 0.1),
    "kl_weight": (0, 100),
    "keep_weight": (0, 100),
}


def add_recipe(parser: argparse.ArgumentParser, recipe: Any) -> None:
    for name, usual in dataclasses.asdict(recipe).items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(usual, bool):
            parser.add_argument(flag, action="store_true", default=None)
        else:
            parser.add_argument(flag, type=number(type(usual), *_RANGES.get(name, _COUNT)), help=f"default: {usual}")


def amended(recipe: Any, arguments: argparse.Namespace) -> Any:
    """With the options that were given."""
    given = {name: value for name in dataclasses.asdict(recipe) if (value := getattr(arguments, name)) is not None}
    return dataclasses.replace(recipe, **given)
