"""SOG version 3, streamed SOG trees and SPZ without gzip, encoded here as splat-transform 3.13 encodes them."""

import gzip
import json
import shutil
import struct

import numpy as np
import pytest
from imagecodecs import webp_encode

from gofer_sdk.splats import sog
from gofer_sdk.splats.files import holds_splats, load_splats
from gofer_sdk.splats.ply import encode_tables
from support import gofer, refusal

CODEBOOK = np.linspace(-4, 1.1, 256)  # entry i is -4 + i / 50
PALETTE_SIZE = 2**16 + 64


def write_sog(directory, x=1.0, has_harmonics=False, version=3):
    """Writes three splats at (x, 0, 0), rotated by 0, 180 degrees about x, and 90.7 degrees about -z."""
    textures = {
        "means_l": [[0, 0, 0, 255]] * 3,
        "means_u": [[0, 0, 0, 255]] * 3,
        "scales": [[0, 50, 100, 255]] * 3,
        "quats": [[128, 128, 128, 255], [255, 128, 128, 255], [128, 128, 64, 255]],
        "sh0": [[200, 200, 200, 102], [200, 200, 200, 204], [200, 200, 200, 255]],
        "labels": [[0, 0, 0, 255], [1, 0, 0, 255], [1, 0, 1, 255]],
    }
    index = {
        "version": version,
        "count": 3,
        "means": {"mins": [np.log1p(x), 0, 0], "maxs": [9, 9, 9], "files": ["means_l.webp", "means_u.webp"]},
        "scales": {"codebook": CODEBOOK.tolist(), "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": CODEBOOK.tolist(), "files": ["sh0.webp"]},
        "comments": ["new in version 3"],
    }
    images = {name: np.uint8([texels]) for name, texels in textures.items()}
    if has_harmonics:
        palette = np.full((PALETTE_SIZE, 3, 3), 200, np.uint8)
        palette[1] = 150
        palette[2**16 + 1, 2] = (250, 200, 100)
        images["centroids"] = palette.reshape(-1, 64 * 3, 3)
        files = ["centroids.webp", "labels.webp"]
        index["shN"] = {"count": PALETTE_SIZE, "bands": 1, "codebook": CODEBOOK.tolist(), "files": files}
    directory.mkdir(parents=True)
    for name, image in images.items():
        (directory / f"{name}.webp").write_bytes(webp_encode(image, lossless=True))
    (directory / "meta.json").write_text(json.dumps(index))
    return directory


def write_lod_tree(directory, **overrides):
    """Writes level 0 as two chunks at x = 1 and 2, level 1 as one at x = 3, and an environment at x = 4."""
    for x, name in enumerate(("0_0", "0_1", "1_0", "env"), 1):
        write_sog(directory / name, x, has_harmonics=name == "0_0")
    leaves = [
        {"lods": {"0": {"file": 1, "offset": 0, "count": 3}, "1": {"file": 0, "offset": 0, "count": 2}}},
        {"lods": {"0": {"file": 2, "offset": 0, "count": 3}, "1": {"file": 0, "offset": 2, "count": 1}}},
    ]
    filenames = ["1_0/meta.json", "0_0/meta.json", "0_1/meta.json"]
    index = {"lodLevels": 2, "environment": None, "filenames": filenames, "tree": {"children": leaves}}
    (directory / "lod-meta.json").write_text(json.dumps(index | overrides))
    return directory


def test_sog_version_3_decodes_rotations_opacities_and_24_bit_labels(tmp_path):
    splats = load_splats(write_sog(tmp_path / "sog", has_harmonics=True))
    assert splats.means == pytest.approx(np.tile([1, 0, 0], (3, 1)), abs=1e-5)
    assert np.log(splats.scales[0]) == pytest.approx([-4, -3, -2], abs=1e-5)
    assert splats.rotations == pytest.approx(np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0.703, 0, 0, -0.711]]), abs=1e-3)
    assert splats.opacities == pytest.approx([0.25, 1, 1])
    assert splats.harmonics[:, 2] == pytest.approx(np.array([[0, 0, 0], [-1, -1, -1], [1, 0, -2]]), abs=1e-5)


def test_a_newer_sog_version_is_named(tmp_path):
    assert "has version 4, and Gofer reads up to version 3" in refusal("inspect", write_sog(tmp_path / "a", version=4))


def test_a_lod_tree_gives_its_finest_level_and_its_environment(tmp_path):
    directory = write_lod_tree(tmp_path / "tree", environment="env/meta.json")
    archive = shutil.make_archive(tmp_path / "tree", "zip", tmp_path, "tree")
    for path in (directory, directory / "lod-meta.json", tmp_path / archive):
        assert load_splats(path).means[:, 0] == pytest.approx(np.repeat([1, 2, 4], 3), abs=1e-4)
    assert gofer("inspect", directory / "lod-meta.json")["splats"] == 9


def test_a_lod_tree_over_the_limit_gives_a_coarser_level(tmp_path, monkeypatch):
    monkeypatch.setattr(sog, "MOST_SPLATS", 5)
    assert load_splats(write_lod_tree(tmp_path / "tree")).means[:, 0] == pytest.approx([3, 3, 3], abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"environment": "../other/meta.json"}, "outside its directory"),
        ({"environment": "sky/meta.json"}, "has no sky/meta.json"),
        ({"tree": {}}, "holds no splats"),
        ({"tree": [1]}, "damaged"),
        ({"version": 2}, "has version 2"),
    ],
)
def test_a_broken_lod_tree_is_refused(tmp_path, overrides, cause):
    assert cause in refusal("inspect", write_lod_tree(tmp_path / "tree", **overrides))


def test_another_tools_meta_json_is_not_taken_for_sog(tmp_path):
    (tmp_path / "meta.json").write_text('{"fps": 50, "joint_names": []}')
    assert not holds_splats(tmp_path)
    assert holds_splats(write_sog(tmp_path / "sog"))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_spz_version_2_reads_with_or_without_gzip(tmp_path, compress):
    header = struct.pack("<4sIIBBBB", b"NGSP", 2, 1, 0, 8, 0, 0)
    position = b"".join(value.to_bytes(3, "little", signed=True) for value in (256, -512, 128))
    attributes = bytes([51, 128, 128, 128, 160, 160, 160, 128, 128, 128])  # alpha, colour, scale, rotation
    (tmp_path / "a.spz").write_bytes(compress(header + position + attributes))
    splats = load_splats(tmp_path / "a.spz")
    assert splats.means[0] == pytest.approx([1, -2, 0.5])
    assert splats.opacities == pytest.approx([0.2], abs=1e-3)
    assert splats.scales[0] == pytest.approx([1, 1, 1])


def test_a_ply_may_hold_linear_opacities(tmp_path):
    names = ["x", "y", "z", "opacity_linear", "scale_0", "scale_1", "scale_2", "red", "green", "blue"]
    vertex = np.ones(2, [(name, "<f4") for name in (*names, "rot_0", "rot_1", "rot_2", "rot_3")])
    vertex["opacity_linear"] = (0.25, 1.5)
    (tmp_path / "a.ply").write_bytes(encode_tables({"vertex": vertex}))
    assert load_splats(tmp_path / "a.ply").opacities == pytest.approx([0.25, 1])
