import gzip
import shutil
import struct
import zipfile

import gsply
import numpy as np
import pytest
from scipy.spatial import KDTree

from gofer_bridge.spatial import from_euler
from gofer_sdk.splats.files import load_splats, save_splats
from gofer_sdk.splats.ply import encode_tables, read_tables
from support import gofer, refusal

COUNT = 300
RNG = np.random.default_rng(0)
TRUTH = {
    "means": RNG.uniform(-2, 2, (COUNT, 3)),
    "scales": RNG.uniform(-5, -2, (COUNT, 3)),
    "quats": (lambda q: q / np.linalg.norm(q, axis=1, keepdims=True))(RNG.normal(size=(COUNT, 4))),
    "opacities": RNG.uniform(-3, 3, COUNT),
    "sh0": RNG.uniform(-1.5, 1.5, (COUNT, 3)),
    "shN": RNG.uniform(-0.5, 0.5, (COUNT, 3, 3)),
}
COLUMNS = dict(zip("xyz", TRUTH["means"].T, strict=True)) | {"opacity": TRUTH["opacities"]}
for prefix, key in (("scale", "scales"), ("rot", "quats"), ("f_dc", "sh0")):
    COLUMNS |= {f"{prefix}_{i}": column for i, column in enumerate(TRUTH[key].T)}
COLUMNS |= {f"f_rest_{3 * channel + term}": TRUTH["shN"][:, term, channel] for channel in range(3) for term in range(3)}


def ply(path, columns=COLUMNS, encoding="binary_little_endian", kind="float", newline="\n", extra=()):
    header = ["ply", f"format {encoding} 1.0", "comment café", f"element vertex {COUNT}"]
    header += [*(f"property {kind} {name}" for name in columns), *extra, "end_header", ""]
    table = np.column_stack(list(columns.values()))
    if encoding == "ascii":
        body = newline.join(" ".join(map(str, row)) for row in table).encode()
    else:
        body = table.astype((">" if "big" in encoding else "<") + ("f8" if kind == "double" else "f4")).tobytes()
    path.write_bytes(newline.join(header).encode() + body)
    return path


def packed():
    return gsply.GSData.from_arrays(**{key: np.float32(values) for key, values in TRUTH.items()}, format="ply")


def assert_is_truth(splats, tolerance):
    order = np.linalg.norm(splats.means - TRUTH["means"][:, None], axis=2).argmin(axis=1)
    splats = splats[order]
    assert splats.means == pytest.approx(TRUTH["means"], abs=tolerance)
    assert np.log(splats.scales) == pytest.approx(TRUTH["scales"], abs=tolerance)
    assert np.abs((splats.rotations * TRUTH["quats"]).sum(axis=1)) == pytest.approx(1, abs=tolerance)
    assert splats.opacities == pytest.approx(1 / (1 + np.exp(-TRUTH["opacities"])), abs=tolerance)
    assert splats.colours == pytest.approx(0.5 + 0.2820948 * TRUTH["sh0"], abs=tolerance)
    assert splats.harmonics == pytest.approx(TRUTH["shN"], abs=tolerance)


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"columns": {"nx": np.zeros(COUNT)} | dict(sorted(COLUMNS.items(), reverse=True))},
        {"encoding": "binary_big_endian", "kind": "float32"},
        {"kind": "double", "newline": "\r\n"},
        {"encoding": "ascii", "newline": "\r\n"},
        {"extra": ["element face 0", "property list uchar int vertex_indices"]},
    ],
)
def test_a_ply_reads_the_same_however_it_was_written(tmp_path, style):
    assert_is_truth(splats := load_splats(ply(tmp_path / "my room.PLY", **style)), 1e-5)
    save_splats(tmp_path / "again.ply", splats)
    assert_is_truth(load_splats(tmp_path / "again.ply"), 1e-4)


@pytest.mark.parametrize("version", [3, 4])
def test_both_containers_of_spz(tmp_path, version):
    gsply.write_spz(tmp_path / "a.spz", packed(), version=version)
    assert_is_truth(load_splats(tmp_path / "a.spz"), 0.04)


def test_a_compressed_ply_with_or_without_its_range_of_colours(tmp_path):
    (tmp_path / "a.ply").write_bytes(gsply.compress_to_bytes(packed()))
    assert_is_truth(new := load_splats(tmp_path / "a.ply"), 0.04)
    tables = read_tables(tmp_path / "a.ply")
    bounds = list(tables["chunk"].dtype.names[:12])
    tables["chunk"] = tables["chunk"][bounds].astype([(name, "<f4") for name in bounds])
    (tmp_path / "old.ply").write_bytes(encode_tables(tables))
    assert (old := load_splats(tmp_path / "old.ply")).means == pytest.approx(new.means)
    assert old.colours[:, 0] == pytest.approx((tables["vertex"]["packed_color"] >> 24) / 255, abs=1e-5)


def test_flat_gaussians_and_splats_that_training_broke(tmp_path):
    columns = {name: values.copy() for name, values in COLUMNS.items() if name != "scale_2"}
    columns["x"][5], columns["opacity"][6] = np.nan, np.inf
    splats = load_splats(ply(tmp_path / "a.ply", columns))
    assert len(splats) == COUNT - 1
    assert splats.scales[:, 2].max() < 1e-4


def test_one_scene_in_four_formats_from_other_tools(shared, tmp_path):
    folder = shared / "data/splats"
    with zipfile.ZipFile(tmp_path / "zipped.sog", "w") as archive:
        for file in (folder / "playbot_sog").iterdir():
            archive.write(file, f"inner/{file.name}")
    plain, others = load_splats(folder / "playbot.ply"), ("playbot.spz", "playbot.splat", "playbot_sog/meta.json")
    for path in (*(folder / name for name in others), folder / "playbot_sog", tmp_path / "zipped.sog"):
        assert gofer("inspect", path)["splats"] == 8406
        splats = load_splats(path).moved(from_euler(np.pi * (path.suffix == ".spz"), 0.0, 0.0))
        splats = splats[KDTree(splats.means).query(plain.means)[1]]  # a converter may reorder them
        assert splats.means == pytest.approx(plain.means, abs=1e-3)
        assert np.abs((splats.axes() * plain.axes()).sum(axis=1)).mean() > 0.995
        assert np.median(np.abs(splats.colours - plain.colours)) < 0.01
    shutil.copytree(folder / "playbot_sog", tmp_path / "loose", ignore=shutil.ignore_patterns("quats.webp"))
    assert "has no quats.webp" in refusal("inspect", tmp_path / "loose")
    for path in (*folder.glob("*.*"), tmp_path / "zipped.sog"):
        (cut := tmp_path / f"cut{path.suffix}").write_bytes(path.read_bytes()[:100_001])
        assert "cut off" in refusal("scene", "import", cut, "--out", tmp_path / "scene")


def test_what_is_not_splats_is_named(tmp_path):
    def message(path):
        return refusal("scene", "import", path, "--out", tmp_path / "scene")

    points = {name: COLUMNS[name] for name in "xyz"}
    faces = ["element face 9", "property list uchar int vertex_indices"]
    assert "plain point cloud" in message(ply(tmp_path / "a.ply", points))
    assert "plain mesh" in message(ply(tmp_path / "a.ply", points, extra=faces))
    whole = ply(tmp_path / "a.ply").read_bytes()
    for name, content, cause in (
        ("a.glb", b"glTF....", "plain mesh"),
        ("a.ply", b"", "empty"),
        ("a.ply", whole[:60], "cut off inside its header"),
        ("a.ply", whole[:-1], "cut off, after 299 of 300"),
        ("a.ply", whole.replace(b"vertex 300", b"vertex 20000001"), "limit is 20,000,000"),
        ("a.spz", gzip.compress(struct.pack("<4sII", b"NGSP", 3, 10**9)), "limit is 20,000,000"),
        ("a.spz", gzip.compress(struct.pack("<4sII", b"NGSP", 3, 10) + bytes(10**6)), "far too long"),
        ("a.splat", bytes(3200), "not in the .splat layout"),
    ):
        (tmp_path / name).write_bytes(content)
        assert cause in message(tmp_path / name)
    assert not (tmp_path / "scene").exists()
