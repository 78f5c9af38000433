"""Score a policy in closed loop, in physics, in rooms or houses that it has never seen, or in a scene."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from gofer_bridge.errors import GoferError
from gofer_bridge.twin.head_camera import EXPOSURE, FRAME_PERIOD
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import Report, as_lines, number
from gofer_runtime.commands.options import add_camera, add_controller, add_replan_rate, open_controller
from gofer_runtime.planning.spaces import COMMAND
from gofer_sdk.commands.options import add_assets, add_houses, add_ray, add_scene, add_seed, add_stream, add_workers
from gofer_sdk.evaluation.closed_loop import NEGLIGIBLE_INFERENCE_MS, Evaluation
from gofer_sdk.evaluation.policy_run import Control
from gofer_sdk.evaluation.report import format_names, format_tasks, paired_gain, write_report
from gofer_sdk.evaluation.staging import open_policy_bundle
from gofer_sdk.houses.supply import open_supply
from gofer_sdk.scenes.randomisation import Randomisation
from gofer_sdk.tasks import benchmark
from gofer_sdk.tasks.navigation import ERRANDS, NAVIGATION_TASKS, VLK_TASKS, Task
from gofer_sdk.tasks.room_source import open_test_assets

_FILMED = 4  # failures of each task, of as many different causes as there are
_TOTALLED_KEYS = ("episodes", "successes", "falls", "collisions")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", help="a folder, or a shipped policy: `carry`, `carry-base` or `fetch`")
    parser.add_argument(
        "--task", choices=[*map(str, Task), "all"], required=True, help="`all` is every task of the policy but `chain`"
    )
    parser.add_argument("--episodes", type=number(int, 1, 10**6), default=100, help="of each task")
    parser.add_argument("--control", choices=[control.value for control in Control], default=Control.NONE)
    parser.add_argument(
        "--randomise",
        choices=list(map(str, Randomisation)),
        default=Randomisation.NONE,
        help="a look for each episode",
    )
    parser.add_argument(
        "--exposure", type=number(float, 0, FRAME_PERIOD), default=EXPOSURE, help="in s; a longer one blurs more"
    )
    parser.add_argument(
        "--absent",
        type=_parse_names,
        default=(),
        metavar="NAMES",
        help="for --task absent: objects that the room lacks, with commas between (default: ordinary indoor objects)",
    )
    parser.add_argument(
        "--inference-ms",
        type=number(float, 0, 10_000),
        help=f"delay replies by this, if it is over {NEGLIGIBLE_INFERENCE_MS:g} (default: the measured inference time)",
    )
    parser.add_argument("--against", metavar="BUNDLE", help="play this on the same starts, and give the gain over it")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write an HTML page, with videos of failures")
    parser.add_argument("--live", action="store_true", help="through the daemon in real time, and not in lock-step")
    for add in (add_scene, add_assets, add_camera, add_houses, add_seed, add_stream):
        add(parser)
    for add in (add_controller, add_replan_rate, add_workers, add_ray):
        add(parser)


def run(arguments: argparse.Namespace) -> Report:
    policy = open_policy_bundle(arguments.bundle, arguments.camera)
    tasks = _list_tasks(arguments, policy.manifest)
    _check(arguments, tasks, policy.manifest.space is COMMAND)
    template = Evaluation(
        policy=policy,
        controller=open_controller(arguments.controller, arguments.weights),
        task=tasks[0],
        seed=arguments.seed,
        stream=arguments.stream,
        control=Control(arguments.control),
        replan_hz=arguments.replan_hz,
        scan=arguments.scene and arguments.scene.room(),
        assets=open_test_assets(arguments.assets),
        absent_names=arguments.absent,
        inference_ms=arguments.inference_ms,
        randomisation=Randomisation(arguments.randomise),
        exposure=arguments.exposure,
        live=arguments.live,
        houses=open_supply(arguments.fetch or "bowl", arguments.houses),
    )
    rivals = []
    if arguments.against:
        rivals = _prepare_evaluations(template, open_policy_bundle(arguments.against, arguments.camera), tasks)
    evaluations = _prepare_evaluations(template, policy, tasks)
    for evaluation, rival in zip(evaluations, rivals, strict=False):
        if not evaluation.has_same_episodes(rival):
            raise GoferError(
                f"{arguments.against} would get other starts, since its kind, camera or names differ: "
                "leave out --against, and score each alone"
            )

    reports: dict[str, Any] = {}
    videos = []
    for evaluation in evaluations:
        results = evaluation.run_episodes(arguments.episodes, arguments.workers, arguments.ray)
        reports[evaluation.title] = evaluation.summarise(results)
        if evaluation.is_benchmark and arguments.episodes == benchmark.STARTS:
            reports[evaluation.title]["benchmark"] = benchmark.VERSION
        if arguments.report:
            videos += evaluation.film_failures(results, _FILMED, arguments.workers)
    for rival in rivals:
        rival_report = rival.summarise(rival.run_episodes(arguments.episodes, arguments.workers, arguments.ray))
        report = reports[rival.title]
        report |= paired_gain(report["failed_episodes"], rival_report["failed_episodes"], arguments.episodes)
    if arguments.report:
        title = f"{arguments.bundle} on {arguments.controller}, seed {arguments.seed}"
        write_report(arguments.report, title, reports, videos)
    return _combine_reports(reports)


def _parse_names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(" ".join(name.lower().split()) for name in text.split(",")))
    if not all(names):
        raise argparse.ArgumentTypeError("must be names with commas between, such as `piano,washing machine`")
    return names


def _list_tasks(arguments: argparse.Namespace, policy: PolicyManifest) -> list[Task]:
    if arguments.task != "all":
        return [Task(arguments.task)]
    if policy.space is COMMAND:
        return list(ERRANDS)
    if policy.is_base:
        return list(NAVIGATION_TASKS)
    return [task for task in VLK_TASKS if task in NAVIGATION_TASKS or not arguments.assets]


def _prepare_evaluations(template: Evaluation, policy: Bundle[PolicyManifest], tasks: list[Task]) -> list[Evaluation]:
    """Checks every task before any is run, and measures the inference time of `policy` once for all of them."""
    evaluations = [dataclasses.replace(template, policy=policy, task=task) for task in tasks]
    for evaluation in evaluations:
        evaluation.check()
    inference_ms = evaluations[0].with_inference_time().inference_ms
    return [dataclasses.replace(evaluation, inference_ms=inference_ms) for evaluation in evaluations]


def _combine_reports(reports: dict[str, Any]) -> Report:
    first_report = next(iter(reports.values()))
    if len(reports) == 1:
        data = first_report
        summary = as_lines({key: value for key, value in data.items() if key != "names"}).text
    else:
        totals = {key: sum(report[key] for report in reports.values()) for key in _TOTALLED_KEYS}
        data = totals | {"inference_ms": first_report["inference_ms"], "tasks": reports}
        summary = format_tasks(reports)
    return Report(data, f"{summary}\n\n{format_names(reports)}".rstrip())


def _check(arguments: argparse.Namespace, tasks: list[Task], fetches: bool) -> None:
    look = arguments.randomise, arguments.exposure
    if fetches and (arguments.scene or arguments.assets or look != (Randomisation.NONE, EXPOSURE)):
        raise GoferError(
            "a house always has a random look, and no blur: leave out --scene, --assets, --randomise and --exposure"
        )
    if not fetches and (arguments.fetch or arguments.houses):
        raise GoferError("--fetch and --houses are for --task fetch and pick")
    if arguments.absent and Task.ABSENT not in tasks:
        raise GoferError("--absent is for --task absent")
    if arguments.live and Task.PICK in tasks:
        raise GoferError("--live takes no pick, since the daemon starts from its usual stand: try --task fetch")
    is_experiment = (arguments.control, *look) != (Control.NONE, Randomisation.NONE, EXPOSURE)
    if arguments.live and (arguments.ray or is_experiment or arguments.inference_ms is not None):
        raise GoferError("--live takes no --ray, --control, --randomise, --exposure or --inference-ms")
    if arguments.live and any("put" in task for task in tasks):
        raise GoferError("--live takes no put, since the daemon starts with empty hands: try --task chain")
    if arguments.report and (arguments.report.suffix.lower() != ".html" or arguments.report.is_dir()):
        raise GoferError(f"--report must name an .html file, not {arguments.report}")
