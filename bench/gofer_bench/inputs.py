"""Inputs of any size, made from real ones or from the gait."""

import math
import os
from pathlib import Path

import numpy as np

from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, QPOS
from gofer_sdk.splats.splats import Splats

_THIRD_PARTY = Path(os.environ.get("GOFER_TEST_DATA", "../shared")) / "data"
LIVING_ROOM, KITCHEN = _THIRD_PARTY / "splats/living_room.compressed.ply", _THIRD_PARTY / "scans/kitchen"
_FPS = 30


def crowded(splats: Splats, copies: int, rng: np.random.Generator) -> Splats:
    """The same room, in more and smaller splats."""
    more = splats[np.repeat(np.arange(len(splats)), copies)]
    if copies > 1:
        more.means[:] += more.scales.mean(axis=1, keepdims=True) * rng.normal(0, 0.5, more.means.shape)
        more.scales[:] /= math.sqrt(copies) / 1.5
    return more


def write_walk(path: Path, seconds: int) -> None:
    """In a wide circle, as a CSV."""
    gait, frames = gaits.standing_gait(), np.zeros((seconds * _FPS, FRAME))
    gait["command"] = 0.4, 0.0, 0.15
    for frame in frames:
        gaits.step(gait, 1 / _FPS, frame)
    np.savetxt(path, frames[:, :QPOS], "%.6f", ",")


def link_capture(source: Path, folder: Path, copies: int) -> None:
    """A 7-Scenes folder that goes through its frames so many times."""
    folder.mkdir()
    for file in source.resolve().iterdir():
        names = [f"{copy}-{file.name}" for copy in range(copies)] if file.name.startswith("frame") else [file.name]
        for name in names:
            (folder / name).symlink_to(file)
