"""Unitree's meshes, decimated. They are for drawing only."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gofer_bridge.compiled import Array

PATH = Path(__file__).parent / "meshes.npz"
_DARK_PARTS = {"pelvis", "hip_pitch_link", "ankle_roll_link", "head_link", "rubber_hand"}


@dataclass(frozen=True)
class Mesh:
    link: str
    part: str
    vertices: Array
    faces: Array

    @property
    def shade(self) -> float:
        return 0.2 if self.part in _DARK_PARTS else 0.75


def meshes() -> Iterator[Mesh]:
    with np.load(PATH) as stored:
        for key in (key for key in stored.files if key.endswith("/faces")):
            link, part, _ = key.split("/")
            vertices, faces = stored[f"{link}/{part}/vertices"].astype(np.float32), stored[key].astype(np.int32)
            yield Mesh(link, part, vertices, faces)
            if link.startswith("left_"):
                yield Mesh(
                    link.replace("left_", "right_"), part, vertices * np.array([1, -1, 1], np.float32), faces[:, ::-1]
                )
