"""Find where the head camera sits on the robot, from a printed target on the floor.

The robot must stand still, with a daemon running that does not hold the camera. A shadow run will do.
"""

import argparse
import dataclasses
import sys
from pathlib import Path

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.cameras import mounting
from gofer_bridge.cameras.calibration import get_intrinsics
from gofer_bridge.cameras.settings import HEAD, load_cameras
from gofer_bridge.cameras.sources import RealCamera
from gofer_bridge.errors import GoferError
from gofer_runtime.cli import Report
from gofer_runtime.operator_socket import DEFAULT_PATH, ask

_FRAMES_SKIPPED, _FRAMES_USED = 10, 5  # the first ones let the exposure settle


def configure(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(dest="step", required=True)
    steps.add_parser("target", help="write the target to print").add_argument(
        "--out", type=Path, default=Path("target.svg")
    )
    measure = steps.add_parser("mounting", help="look at the target in three places")
    measure.add_argument("--cameras", type=Path, metavar="FILE", required=True)
    measure.add_argument("--socket", type=Path, default=DEFAULT_PATH)


def run(arguments: argparse.Namespace) -> Report:
    if arguments.step == "target":
        with arguments.out.open("x", encoding="utf-8") as file:
            file.write(mounting.target_svg())
        return Report({"path": str(arguments.out)}, f"print {arguments.out} on A3 at 100%")

    settings, points, pixels = load_cameras(arguments.cameras)[HEAD], [], []
    for ahead, left in mounting.PLACES:
        aside = f"{abs(left):g} m to the robot's {'left' if left > 0 else 'right'}" if left else "between the feet"
        print(
            f"Lay the target square to the feet, its centre {ahead:g} m ahead of the toes and {aside}. Press Enter.",
            file=sys.stderr,
        )
        if not sys.stdin.readline():
            raise GoferError("this step needs someone to move the target and press Enter")
        camera = RealCamera(settings)  # opened afresh, so that no frame is from before the target moved
        for index in range(_FRAMES_SKIPPED + _FRAMES_USED):
            image = camera.read()
            if index >= _FRAMES_SKIPPED:
                status = ask({"action": "status"}, arguments.socket)
                qpos = np.concatenate([status["position"], status["orientation"], status["joints"]])
                points.append(mounting.corners_in_torso(qpos, (ahead, left)))
                pixels.append(mounting.find_corners(image))
        del camera
    found = mounting.solve_mounting(
        points, pixels, get_intrinsics(settings, (image.shape[1], image.shape[0]), HEAD_CAMERA)
    )
    lines = [
        f"# It fits to {found.error_pixels:.2f} pixels.",
        f"# Add to [{HEAD}] in {arguments.cameras}:",
        f"tilt_degrees = {np.round(found.tilt_degrees, 2).tolist()}",
        f"position = {np.round(found.position, 3).tolist()}",
    ]
    return Report(dataclasses.asdict(found), "\n".join(lines))
