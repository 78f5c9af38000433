"""Rebuild `meshes.npz` from Unitree's STL files.

Usage: python firmware_bridge/decimate_meshes.py STL_FOLDER   (needs `pip install fast-simplification`)
"""

import sys
from pathlib import Path
from typing import Any

import fast_simplification
import numpy as np

from gofer_bridge.robot.description import LINKS
from gofer_bridge.robot.meshes import PATH

TRIANGLES_PER_METRE = 4000  # of a part's diagonal
STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
STL_HEADER_BYTES = 84

PARTS = [(link.name, f"{link.name}_link", (0.0, 0.0, 0.0)) for link in LINKS if link.name.startswith("left_")] + [
    ("pelvis", "pelvis", (0.0, 0.0, 0.0)),
    ("pelvis", "pelvis_contour_link", (0.0, 0.0, 0.0)),
    ("waist_yaw", "waist_yaw_link_rev_1_0", (0.0, 0.0, 0.0)),
    ("waist_pitch", "torso_link_rev_1_0", (0.0, 0.0, 0.0)),
    ("waist_pitch", "head_link", (0.0039635, 0.0, -0.044)),
    ("left_wrist_yaw", "left_rubber_hand", (0.0415, 0.003, 0.0)),
]


def main(folder: Path) -> None:
    arrays: dict[str, Any] = {}
    for link, stem, offset in PARTS:
        corners = np.fromfile(folder / f"{stem}.STL", STL_TRIANGLE, offset=STL_HEADER_BYTES)["corners"]
        vertices, faces = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
        wanted = min(int(TRIANGLES_PER_METRE * np.linalg.norm(np.ptp(vertices, axis=0))), len(corners) - 1)
        vertices, faces = fast_simplification.simplify(vertices * 1000, faces.reshape(-1, 3), target_count=wanted)
        key = f"{link}/{stem.removeprefix('left_')}"
        arrays[f"{key}/vertices"] = (vertices / 1000 + offset).astype(np.float16)
        arrays[f"{key}/faces"] = faces.astype(np.uint16)
    np.savez_compressed(PATH, **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
