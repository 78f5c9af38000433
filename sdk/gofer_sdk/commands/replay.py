"""Feed a log through the control core again, and report how far the result is from what was logged."""

import argparse
import sys
from pathlib import Path

from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import Report, as_lines
from gofer_runtime.commands.options import add_weights, open_controller
from gofer_runtime.logs.format import read_log
from gofer_sdk.evaluation.replay import Replay
from gofer_server.policy import open_policy


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=Path, help="an .mcap file from `gofer run` or `gofer demo`")
    parser.add_argument("--controller", help="try this one, in place of the one that ran")
    parser.add_argument("--policy", metavar="BUNDLE", help="also ask this policy what it would have done")
    add_weights(parser)


def run(arguments: argparse.Namespace) -> Report:
    _, _, about = next(read_log(arguments.log))
    controller = open_controller(arguments.controller or about["controller"], arguments.weights)
    same = controller.manifest.files[controller.manifest.graph].sha256 == about["controller_sha256"]
    if not same and not arguments.controller:
        print(f"{about['controller']} has other weights now than when this was logged", file=sys.stderr)
    policy = open_policy(open_bundle(arguments.policy, PolicyManifest)) if arguments.policy else None
    return as_lines({"same_controller": same} | Replay(controller, policy).run(arguments.log))
