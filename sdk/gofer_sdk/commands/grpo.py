"""The options of `gofer train grpo`."""

import argparse
import dataclasses
from pathlib import Path

from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import Report, number
from gofer_runtime.commands.options import add_controller, open_controller
from gofer_sdk.commands.options import add_houses, add_ray, add_workers
from gofer_sdk.commands.recipes import add_recipe, amended
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.houses.supply import open_supply
from gofer_sdk.refining.grpo import Refinement
from gofer_sdk.refining.recipe import PRESETS
from gofer_sdk.tasks.navigation import Task


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", help="the cloned policy: a folder, `carry` or `fetch`")
    parser.add_argument("--task", type=Task, choices=Task, nargs="+", required=True, help="several take turns")
    parser.add_argument("--keep", type=Task, choices=Task, nargs="+", default=[], help="tasks to leave as they are")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the checkpoint")
    parser.add_argument("--updates", type=number(int, 1), default=100, help="in all (default: %(default)s)")
    parser.add_argument("--preset", choices=PRESETS, default="compact", help="sets the defaults below")
    for add in (add_houses, add_controller, add_workers, add_ray):
        add(parser)
    add_recipe(parser, PRESETS["compact"])


def run(arguments: argparse.Namespace) -> Report:
    recipe = amended(PRESETS[arguments.preset], arguments)
    evaluation = Evaluation(
        policy=open_bundle(arguments.bundle, PolicyManifest),
        controller=open_controller(arguments.controller, arguments.weights),
        task=arguments.task[0],
        seed=recipe.seed,
        houses=open_supply(arguments.fetch or "bowl", arguments.houses),
    )
    for task in arguments.task + arguments.keep:
        dataclasses.replace(evaluation, task=task).check()
    refinement = Refinement(evaluation=evaluation, recipe=recipe, tasks=arguments.task, kept=arguments.keep)
    history = refinement.run(arguments.out, arguments.updates, arguments.workers, arguments.ray)
    before, (after, kept) = (
        history[0]["validation"],
        max((each.get("validation", 0), n) for n, each in enumerate(history)),
    )
    data = {"path": str(arguments.out), "before": before, "after": after, "kept_update": kept, "history": history}
    return Report(data, f"{arguments.out} holds update {kept}: {after:.0%} on the validation starts, from {before:.0%}")
