"""Play a motion file on the twin, and report how closely the controller follows it."""

import argparse
from pathlib import Path

from gofer_bridge.twin.twin import Twin
from gofer_runtime.cli import Report, as_lines
from gofer_runtime.commands.options import add_controller, open_controller
from gofer_runtime.control.reference import QPOS
from gofer_sdk.commands.options import add_motion_hints, add_seed, motion_hints
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import from_a_stand, play, tracking_errors
from gofer_sdk.motion.files import load_motion
from gofer_sdk.seeds import Stream, generator


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("motion", type=Path, help="a .csv, .npz or .pkl file")
    for add in (add_motion_hints, add_controller, add_seed):
        add(parser)


def run(arguments: argparse.Namespace) -> Report:
    frames = from_a_stand(load_motion(arguments.motion, motion_hints(arguments)).frames())
    twin = Twin(frames[0, :QPOS], generator(Stream.DEMO, arguments.seed))
    lockstep = Lockstep(twin, open_controller(arguments.controller, arguments.weights))
    play(lockstep, frames)
    return as_lines(tracking_errors(lockstep))
