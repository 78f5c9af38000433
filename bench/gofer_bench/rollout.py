"""Flow-GRPO's rollouts, beside a loop that plays the same starts one episode at a time on the same cores."""

import argparse
import time

import torch

from gofer_bench.rows import Row
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import number
from gofer_runtime.commands.options import open_controller
from gofer_sdk.commands.options import add_workers
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.parallel import crew
from gofer_sdk.policy import presets
from gofer_sdk.refining.recipe import GrpoRecipe
from gofer_sdk.refining.rollouts import Job, Rollouts, packed
from gofer_sdk.seeds import Stream
from gofer_sdk.tasks.navigation import Task

_BASELINE = "one episode at a time, with the same twin, sampler and early ending"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--groups", type=number(int, 1), default=8)
    add_workers(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    policy, size = open_bundle("fetch", PolicyManifest), GrpoRecipe.group_size
    evaluation = Evaluation(policy=policy, controller=open_controller("tracker", None), task=Task.FETCH, seed=0)
    network = presets.load(policy.folder)[0]
    weights = packed(network.head_parts().state_dict())
    job = Job(weights, Stream.TRAINING, [Task.FETCH], range(1), GrpoRecipe().sampler(network.flow_steps), 1)
    starts, costs = [range(start, start + 1) for start in range(arguments.groups)], []
    with crew(Rollouts(evaluation), arguments.workers) as play:
        play([job] * 2 * arguments.workers)  # to warm up
        for together in (size, 1):
            began = time.perf_counter()
            results = play([job._replace(starts=each, group_size=together) for each in starts * (size // together)])
            seconds = torch.cat([groups[0].seconds for groups in results if groups])
            costs.append([(time.perf_counter() - began) / count for count in (len(seconds), seconds.sum().item())])
    (episode, second), (plain_episode, plain_second) = costs
    return [
        Row("an episode", "s", episode, plain_episode, _BASELINE, headline=True),
        Row("a simulated second", "ms", 1000 * second, 1000 * plain_second, _BASELINE),
    ]
