"""Options that several subcommands share."""

import argparse
from pathlib import Path

from gofer_bridge.camera import HEAD_CAMERA, HEAD_CAMERAS, CameraModel
from gofer_bridge.cameras.description import describe_simulated_camera
from gofer_bridge.cameras.settings import HEAD, load_cameras
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import Bundle, open_bundle, read_manifest
from gofer_runtime.bundle.manifest import ControllerManifest, PolicyManifest
from gofer_runtime.bundle.weights import with_weights
from gofer_runtime.cli import number
from gofer_runtime.client import served_manifest
from gofer_runtime.planning.planner import REPLAN_RANGE


def add_controller(parser: argparse.ArgumentParser, default: str | None = "tracker") -> None:
    parser.add_argument(
        "--controller", default=default, help="a folder, or tracker (the twin's default), twist2 or groot-wbc"
    )
    add_weights(parser)


def add_weights(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, help="a folder with third parties' ONNX files (default: download them)")


def add_replan_rate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--replan-hz", type=number(float, *REPLAN_RANGE), help="default: 1.8, or 1.25 for commands")


def add_camera(parser: argparse._ActionsContainer) -> None:
    """Adds `--camera`, which sets `arguments.camera` to a `CameraModel`, or to None if it is not given."""
    parser.add_argument(
        "--camera",
        type=_parse_camera,
        help=f"the simulated head camera: {', '.join(HEAD_CAMERAS)}, or a cameras file (default: the policy's own)",
    )


def _parse_camera(name: str) -> CameraModel:
    if name in HEAD_CAMERAS:
        return HEAD_CAMERAS[name]
    if not Path(name).is_file():
        raise GoferError(f"there is no camera {name!r}: pass --camera {', '.join(HEAD_CAMERAS)}, or a cameras file")
    settings = load_cameras(Path(name))[HEAD]
    if settings.matches_bundle and not settings.calibration:
        raise GoferError(f"{name} gives no lens for --camera: replace `matches_bundle` with `model` or `calibration`")
    return describe_simulated_camera(settings, HEAD_CAMERA)


def add_policy_source(parser: argparse.ArgumentParser, policy_help: str) -> None:
    """Adds `--server` or `--policy`, and `--manifest`, which `load_policy_manifest` reads."""
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--server", metavar="URL", help="a policy server, such as ws://127.0.0.1:8000")
    source.add_argument("--policy", metavar="BUNDLE", help=policy_help)
    add_manifest(parser)


def load_policy_manifest(arguments: argparse.Namespace) -> PolicyManifest | None:
    """Returns the manifest of the `--policy` or of the `--server`, which must answer, or None if neither is given."""
    manifest = given_manifest(arguments)
    if arguments.server:
        return served_manifest(arguments.server, manifest)
    return open_bundle(arguments.policy, PolicyManifest).manifest if arguments.policy else None


def add_manifest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--manifest", type=Path, metavar="FILE", help="describes a --server that is plain openpi")


def given_manifest(arguments: argparse.Namespace) -> PolicyManifest | None:
    if arguments.manifest and not arguments.server:
        raise GoferError("--manifest describes a server's policy: pass --server too")
    return read_manifest(arguments.manifest, PolicyManifest) if arguments.manifest else None


def open_controller(name: str, weights: Path | None) -> Bundle[ControllerManifest]:
    return with_weights(open_bundle(name, ControllerManifest), weights)
