"""`gofer train base`: the whole recipe of a base policy, from rendering its views to its checkpoint."""

import argparse
import dataclasses
from pathlib import Path

from gofer_runtime.cli import Report, number
from gofer_sdk import checkpoints
from gofer_sdk.base.training import BaseTrainConfig, train_base_policy
from gofer_sdk.commands.options import add_workers
from gofer_sdk.commands.recipes import amended
from gofer_sdk.scans.scene import Scene

_CONFIG_OPTIONS = {  # the smallest value of each, and its help
    "seed": (0, "of the weights, the views and the batches"),
    "flow_steps": (0, "optimiser steps of the flow head; 0 keeps that of --from"),
    "views": (1, "images to render, a fifth of them in the scenes; a CPU caches 1 MB for each"),
    "perception_steps": (0, "optimiser steps of the perception heads; 0 keeps those of --from"),
    "batch_size": (2, "views in each step of the perception heads"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="the directory for the checkpoint and the views")
    parser.add_argument("--assets", type=Path, metavar="DIR", help="the meshes and textures that furnish the rooms")
    parser.add_argument(
        "--scene", type=Path, action="append", default=[], metavar="DIR", help="an annotated scan; may be repeated"
    )
    parser.add_argument("--from", dest="start", type=Path, help="start from this run or bundle, or from `carry-base`")
    for name, default in dataclasses.asdict(BaseTrainConfig()).items():
        minimum, description = _CONFIG_OPTIONS[name]
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=number(int, minimum, 2**31), help=f"{description} (default: {default})")
    add_workers(parser)


def run(arguments: argparse.Namespace) -> Report:
    initial_checkpoint = checkpoints.resolve_directory(arguments.start) if arguments.start else None
    metrics = train_base_policy(
        arguments.out,
        amended(BaseTrainConfig(), arguments),
        arguments.assets,
        [Scene(directory) for directory in arguments.scene],
        initial_checkpoint,
        arguments.workers,
    )
    lines = [f"{name}: {value:.4f}" for name, value in metrics.items()]
    return Report({"path": str(arguments.out), **metrics}, "\n".join([*lines, f"trained into {arguments.out}"]))
