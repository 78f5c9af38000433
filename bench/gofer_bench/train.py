"""The trainer on data that it must stream: how long a step takes, and how much of that is waiting for data."""

import argparse
import tempfile
from pathlib import Path

from gofer_bench.rows import Row
from gofer_runtime.cli import number
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.samples import Samples, classes_of
from gofer_sdk.policy.course import PolicyRecipe
from gofer_sdk.policy.training import train_policy

_WINDOWS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, help="from `gofer generate`; a few hundred episodes are enough")
    parser.add_argument("--steps", type=number(int, 2), default=600)


def run(arguments: argparse.Namespace) -> list[Row]:
    dataset, rows = Dataset(arguments.dataset), []
    images = sum(shard.images for shard in Samples([dataset], dataset.tasks, classes_of(dataset), (1, 1)).training)
    for stage, steps in (("encoder", (arguments.steps, 1)), ("flow head", (0, 4 * arguments.steps))):
        recipe = PolicyRecipe(encoder_steps=steps[0], head_steps=steps[1], window=images // _WINDOWS + 1)
        with tempfile.TemporaryDirectory() as folder:
            figures = train_policy(Path(folder), [dataset], recipe, threads=1)
        rows.append(Row(f"{stage}: a step, on one core", "ms", 1000 * figures["seconds_a_step"]))
        rows.append(Row(f"{stage}: waiting for data", "%", 100 * figures["waiting_for_data"]))
    return rows
