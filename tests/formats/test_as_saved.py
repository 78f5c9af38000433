"""Files that people edit give the same result however they are saved, and a misspelt key names the right one."""

from pathlib import Path

import numpy as np
import pytest

from gofer_bridge.cameras.calibration import load_intrinsics
from gofer_bridge.cameras.settings import load_cameras
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import read_manifest
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.reference import QPOS
from gofer_sdk.motion.files import load_motion
from gofer_sdk.scans.annotation import Annotation, read_stored
from support import walk

SAMPLES = Path(__file__).with_name("version_1")
ROS = """image_width: 672
image_height: 376
camera_matrix:
  data: [264.5, 0, 330, 0, 264.25, 190, 0, 0, 1]
distortion_model: equidistant
distortion_coefficients:
  data: [-0.05, 0.02, 0, 0]
rectification_matrix:
  data: [1, 0, 0, 0, 1, 0, 0, 0, 1]
"""
ROWS = "".join(", ".join(map(str, row)) + "\n" for row in walk((0.5, 0, 0), 60, 1 / 30)[:, :QPOS])


def lens(path):
    return repr(load_intrinsics(path, (672, 376)))


FILES = {
    "cameras.toml": ('[head]\nsource = "/dev/video0"\nsize = [1344, 376]\nside_by_side = true\n', load_cameras),
    "zed.conf": ("[LEFT_CAM_VGA]\nfx = 264.5\nfy = 264.25\ncx = 330\ncy = 190\nk1 = -0.05 # radial\n", lens),
    "ros.yaml": (ROS, lens),
    "annotation.json": ((SAMPLES / "scene/annotation.json").read_text(), lambda path: read_stored(path, Annotation)),
    "manifest.json": (
        (SAMPLES / "controller/manifest.json").read_text(),
        lambda path: read_manifest(path, ControllerManifest),
    ),
    "walk.csv": (ROWS, lambda path: np.ravel(load_motion(path).qpos).tolist()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_mark_crlf_blank_lines_and_other_spacing_change_nothing(name, tmp_path):
    (text, read), odd = FILES[name], tmp_path / f'it\'s "é" {name}'
    (tmp_path / name).write_text(text, "utf-8")
    spaced = text.replace(" = ", "=").replace(", ", " ,  ").replace("\n  ", "\n\t").replace("\n", "  \n\n")
    odd.write_text("\n" + spaced.rstrip(), "utf-8-sig", newline="\r\n")
    assert read(odd) == read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "key", "typed"),
    [
        ("cameras.toml", "side_by_side", "side-by-side"),
        ("cameras.toml", "source", "sourse"),
        ("zed.conf", "k1", "kk1"),
        ("ros.yaml", "distortion_model", "distorsion_model"),
        ("annotation.json", "centre", "center"),
        ("manifest.json", "stiffness", "stifness"),
    ],
)
def test_a_misspelt_key_names_the_nearest(name, key, typed, tmp_path):
    text, read = FILES[name]
    (tmp_path / name).write_text(text.replace(key, typed), "utf-8")
    with pytest.raises(GoferError, match=f"{typed} is not a key; the nearest is `{key}`"):
        read(tmp_path / name)
