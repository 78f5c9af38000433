"""Watch a simulated G1 carry out an instruction: server, daemon and twin, in real time."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.errors import GoferError
from gofer_bridge.files import replacing
from gofer_runtime.bundle.bundle import Bundle, open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import Report
from gofer_runtime.commands.options import add_camera, add_controller, add_replan_rate, open_controller
from gofer_runtime.daemon.settings import Limits, Settings
from gofer_runtime.instructions import split_steps
from gofer_runtime.planning.spaces import COMMAND
from gofer_sdk.commands.options import add_assets, add_scene, add_seed
from gofer_sdk.evaluation.live import run_live
from gofer_sdk.evaluation.room_trial import RoomTrial
from gofer_sdk.evaluation.staging import open_policy_bundle, trial_for
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.navigation import Task
from gofer_sdk.tasks.room_source import open_test_assets

_COMPACT_POLICIES = ("carry", "fetch")
_BASE_POLICY = "carry-base"
_DEFAULT_INSTRUCTION = "walk to the chair"
_LATENCIES = {
    "tick_ms": "tracker tick",
    "replan_ms": "replan",
    "inference_ms": "  network",
    "overhead_ms": "  overhead",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("instruction", nargs="*", help=f"default: {_DEFAULT_INSTRUCTION}, or any walk in a scene")
    parser.add_argument("--video", type=Path, metavar="FILE", help="write an MP4 of the run")
    parser.add_argument(
        "--policy",
        help=f"a bundle (default: a shipped one that knows the instruction; {_BASE_POLICY} with --scene or --assets)",
    )
    parser.add_argument("--dds", action="store_true", help="talk to the twin over DDS, on loopback")
    for add in (add_scene, add_assets, add_camera, add_seed, add_controller, add_replan_rate):
        add(parser)


def run(arguments: argparse.Namespace) -> Report:
    text = " ".join(arguments.instruction)
    policy = _choose_policy(_list_candidates(arguments), text, arguments.camera)
    if arguments.video and (arguments.video.suffix.lower() != ".mp4" or arguments.video.is_dir()):
        raise GoferError(f"--video must name an .mp4 file, not {arguments.video}")
    controller = open_controller(arguments.controller, arguments.weights)
    rng = generator(Stream.DEMO, arguments.seed)
    scan = arguments.scene and arguments.scene.room()
    assets = open_test_assets(arguments.assets)
    if not text and not scan and not assets and policy.manifest.space is not COMMAND:
        text = _DEFAULT_INSTRUCTION
    trial = trial_for(text or None, policy.manifest, rng, scan, assets=assets)
    print(f'{policy.name}: "{trial.instruction}" (the first run also compiles the control kernels)', file=sys.stderr)
    if isinstance(trial, RoomTrial) and trial.episode.task is Task.ABSENT:
        print(
            f"nothing in the room is named {trial.episode.kind}, so the expected outcome is not_found "
            f"(it has: {', '.join(trial.contents) or 'no names'})",
            file=sys.stderr,
        )
    settings = Settings(controller=controller, policy=policy, limits=Limits(replan_hz=arguments.replan_hz))
    live = run_live(trial, rng, settings, arguments.dds, keeps_pictures=bool(arguments.video))
    description = _describe(live.report)
    if arguments.video:
        with replacing(arguments.video) as partial:
            partial.write_bytes(trial.film(live.truths, live.pictures))
        description += f"\n\nvideo: {arguments.video}"
    return Report(live.report | {"policy": policy.name}, description, status=0 if live.report["success"] else 1)


def _list_candidates(arguments: argparse.Namespace) -> list[str]:
    """Returns the policies to try, in order. The compact ones have seen only plain rooms, through one camera."""
    if arguments.policy:
        return [arguments.policy]
    if arguments.scene or arguments.assets or arguments.camera not in (None, HEAD_CAMERA):
        return [_BASE_POLICY, *_COMPACT_POLICIES]
    return [*_COMPACT_POLICIES, _BASE_POLICY]


def _choose_policy(names: Sequence[str], text: str, camera: CameraModel | None) -> Bundle[PolicyManifest]:
    """Returns the first of the policies `names` that knows the instruction `text`, with the head `camera`."""
    fixes = []
    for name in names:
        manifest = open_bundle(name, PolicyManifest).manifest
        try:
            split_steps(manifest, text or manifest.instructions[0])
        except GoferError as error:
            cause, _, fix = str(error).rpartition(": ")
            fixes.append(fix)
        else:
            return open_policy_bundle(name, camera)
    raise GoferError(f"{cause}: {', or '.join(dict.fromkeys(fixes))}".removeprefix(": "))


def _describe(report: dict[str, Any]) -> str:
    result = "success" if report["success"] else f"failed ({report['failure']})"
    summary = f"{result} after {report['seconds']:.1f} s, with outcome {report['outcome']}"
    lines = [summary, "", f"{'ms':14}{'p50':>8}{'p99':>8}"]
    for key, name in _LATENCIES.items():
        lines.append(
            f"{name:14}" + "".join(f"{'-':>8}" if value is None else f"{value:8.3f}" for value in report[key].values())
        )
    shares = ", ".join(f"{name} {share:.1f}" for name, share in report["cpu_percent"].items())
    return "\n".join(
        [
            *lines,
            "",
            f"missed ticks: {report['missed_ticks']} of {report['ticks']}",
            f"CPU, % of a core: {shares}",
            f"robot-side memory: {report['robot_side_memory_mb']:.0f} MB",
        ]
    )
