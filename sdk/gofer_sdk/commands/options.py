"""Options that several subcommands share."""

import argparse
from pathlib import Path

from gofer_runtime.cli import number
from gofer_sdk.houses.things import THINGS
from gofer_sdk.motion.files import Hints
from gofer_sdk.parallel import CORES
from gofer_sdk.scans.scene import Scene
from gofer_sdk.seeds import Stream


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=number(int, 0, 2**63 - 1), default=0)


def add_stream(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--validation",
        dest="stream",
        action="store_const",
        const=Stream.VALIDATION,
        default=Stream.EVALUATION,
        help="draw from the validation stream; use this whenever the result guides a choice",
    )


def add_motion_hints(parser: argparse.ArgumentParser) -> None:
    hints = parser.add_argument_group("only for a motion file whose contents leave it open")
    hints.add_argument("--fps", type=number(float, 1, 1000), help="default: the file's own; 30 for a bare CSV")
    hints.add_argument("--quaternion", choices=["wxyz", "xyzw"])
    hints.add_argument("--joint-order", choices=["sdk", "isaac"])


def motion_hints(arguments: argparse.Namespace) -> Hints:
    return Hints(fps=arguments.fps, quaternion=arguments.quaternion, joint_order=arguments.joint_order)


def add_scene(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--scene", type=lambda text: Scene(Path(text)), help="a folder from `gofer scene` (default: generated rooms)"
    )


def add_assets(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--assets", type=Path, metavar="DIR", help="furnish generated worlds with this directory's meshes and textures"
    )


def add_houses(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--fetch", metavar="KINDS", help=f"`all`, or some of {','.join(THINGS)}, or of the houses' own")
    parser.add_argument("--houses", type=Path, metavar="FOLDER", help="MolmoSpaces scenes (default: generated houses)")


def add_ray(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster, and not in local processes")


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=number(int, 1, 1024), default=CORES, help="cores to use (default: all)")
