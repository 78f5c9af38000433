"""Make a scene of a real room, and annotate it."""

import argparse
import contextlib
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.files import exclusively
from gofer_runtime.cli import Report, as_lines, number
from gofer_sdk.scans.alignment import align
from gofer_sdk.scans.capture import load_capture
from gofer_sdk.scans.proposals import propose
from gofer_sdk.scans.reconstruction import reconstruct
from gofer_sdk.scans.scene import Placement, Scene, check_free, create_scene
from gofer_sdk.splats.files import SUFFIXES, load_splats
from gofer_sdk.splats.splats import Splats


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    importing = actions.add_parser("import", help="from Gaussian splats")
    importing.add_argument(
        "path", type=Path, help=f"{', '.join(SUFFIXES)}, or a SOG directory, with meta.json or lod-meta.json"
    )
    unit = importing.add_mutually_exclusive_group()
    unit.add_argument("--scale", type=number(float, 1e-6, 1e6), help="metres for each of the file's units")
    unit.add_argument("--ceiling", type=number(float, 1, 100), help="the real ceiling's height, which sets the scale")
    fusing = actions.add_parser("reconstruct", help="from posed RGB-D frames")
    fusing.add_argument("path", type=Path, help="a Polycam raw export, a transforms.json, or a 7-Scenes folder")
    fusing.add_argument("--voxel", type=number(float, 0.003, 0.1), default=0.012, help="m (default: %(default)s)")
    fusing.add_argument("--steps", type=number(int, 0), default=7000, help="of gsplat, if there is a GPU")
    for action in (importing, fusing):
        action.add_argument("--out", type=Path, required=True, help="the scene's folder")
        action.add_argument("--up", type=_direction, help="roughly, if it cannot be found: --up=-y or --up=0,0.2,1")
    annotating = actions.add_parser("annotate", help="name things and mark the floor, in a browser")
    annotating.add_argument("path", type=Path, help="the scene's folder")
    annotating.add_argument("--port", type=number(int, 0, 65535), default=8080)


def run(arguments: argparse.Namespace) -> Report:
    if arguments.action == "annotate":
        return _annotate(Scene(arguments.path), arguments.port)
    check_free(arguments.out)
    if arguments.action == "import":
        return _create(arguments.out, load_splats(arguments.path), {}, arguments.up, arguments.scale, arguments.ceiling)
    capture = load_capture(arguments.path)
    splats, figures = reconstruct(capture, arguments.voxel, arguments.steps)
    return _create(arguments.out, splats, figures, capture.up if arguments.up is None else arguments.up, 1.0, None)


def _create(
    folder: Path, splats: Splats, figures: dict[str, Any], up: Array | None, scale: float | None, ceiling: float | None
) -> Report:
    found = align(splats, up, scale, ceiling)
    placement = Placement(rotation=found.rotation, scale=found.scale, shift=found.shift, ceiling_m=found.ceiling)
    scene = create_scene(folder, splats, placement, propose(splats.moved(found.rotation, found.scale, found.shift)))
    summary = {"path": str(folder), **scene.summary(), "up": np.round(found.up, 3).tolist(), **figures}
    if found.warning:
        summary["warning"] = found.warning
    report = as_lines(summary)
    return Report(report.data, f"{report.text}\n\nCheck those sizes, then name things with `gofer scene annotate`.")


def _annotate(scene: Scene, port: int) -> Report:
    from gofer_sdk.scans.annotator import Annotator

    with exclusively(scene.folder, "being annotated already"):
        server = Annotator(scene, port).server
        print(
            f"Each edit is saved at once; Ctrl-C ends. http://127.0.0.1:{server.get_port()}",
            file=sys.stderr,
            flush=True,
        )
        for stopping in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stopping, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            server.sleep_forever()
        server.stop()
    return as_lines(scene.summary())


def _direction(text: str) -> Array:
    if (axis := text.lower().lstrip("+-")) in ("x", "y", "z"):
        return np.eye(3)["xyz".index(axis)] * (-1 if text.startswith("-") else 1)
    with contextlib.suppress(ValueError):
        if (vector := np.array(text.split(","), float)).shape == (3,) and 0 < np.linalg.norm(vector) < np.inf:
            return vector / np.linalg.norm(vector)
    raise GoferError(f"--up takes an axis, such as z or -y, or three numbers; not {text!r}")
