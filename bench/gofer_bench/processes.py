"""What the whole daemon costs, so that work which was moved off a timed path still shows."""

import argparse

from gofer_bench.rows import Row
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.commands.options import open_controller
from gofer_runtime.daemon.settings import Settings
from gofer_sdk.evaluation.live import run_live
from gofer_sdk.evaluation.staging import trial_for
from gofer_sdk.seeds import Stream, generator


def shipped() -> Settings:
    return Settings(controller=open_controller("tracker", None), policy=open_bundle("carry", PolicyManifest))


def add_no_demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-demo", action="store_true", help="leave out the demo run that measures each process")


def process_rows(arguments: argparse.Namespace) -> list[Row]:
    if arguments.no_demo:
        return []
    rng = generator(Stream.DEMO, 0)
    report = run_live(trial_for(None, None, rng), rng, shipped()).report
    return [Row(f"CPU in a demo: {name}", "% core", share) for name, share in report["cpu_percent"].items()]
