"""One frame of splats on one core, beside a plain compiled compositor."""

import argparse
import dataclasses
import math
import time
from pathlib import Path

import cv2
import numpy as np

from gofer_bench.inputs import LIVING_ROOM, crowded
from gofer_bench.plain_splats import PlainSplats
from gofer_bench.rows import Row, latency_rows
from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.compiled import Array
from gofer_runtime.cli import number
from gofer_sdk.scans.alignment import align
from gofer_sdk.splats.files import load_splats
from gofer_sdk.splats.rasteriser import CpuRasteriser
from gofer_sdk.splats.splats import Splats, Viewpoint
from gofer_sdk.tasks.navigation import standing_at

_SIZES = ((224, 224), (HEAD_CAMERA.width, HEAD_CAMERA.height))
_COPIES = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, nargs="?", default=LIVING_ROOM, help="a room's splats (default: %(default)s)"
    )
    parser.add_argument("--views", type=number(int, 1), default=40)


def run(arguments: argparse.Namespace) -> list[Row]:
    found = align(splats := load_splats(arguments.path))
    splats, rng = splats.moved(found.rotation, found.scale, found.shift), np.random.default_rng(0)
    splats = dataclasses.replace(splats, harmonics=splats.harmonics[:, :0])  # which the baseline does not draw
    half = np.percentile(np.abs(splats.means[:, :2]), 60, axis=0)
    starts = rng.uniform(-1, 1, (arguments.views, 3)) * (*half, math.pi)
    cases = [(splats, size, starts) for size in _SIZES] + [(crowded(splats, _COPIES, rng), _SIZES[0], starts[::4])]
    return [row for case in cases for row in _race(*case)]


def _race(splats: Splats, size: tuple[int, int], starts: Array) -> list[Row]:
    ours, plain, times, agreement = CpuRasteriser(splats), PlainSplats(splats), [], []
    for start in (starts[0], *starts):
        pose = HEAD_CAMERA.pose(standing_at(tuple(start)))
        view = Viewpoint.looking(*pose, HEAD_CAMERA.vertical_fov, HEAD_CAMERA.aspect, size)
        began, image, between, reference = time.perf_counter(), ours.draw(view), time.perf_counter(), plain.draw(view)
        times.append((between - began, time.perf_counter() - between))
        agreement.append(cv2.PSNR(image / 255, reference, 1))
    name = f"{len(splats):,} splats at {size[0]} x {size[1]}, {min(agreement):.0f} dB or better"
    ours_ms, plain_ms = 1000 * np.array(times[1:]).T
    return latency_rows(name, ours_ms, plain_ms, "numpy and numba, pixel by pixel", headline=True)
