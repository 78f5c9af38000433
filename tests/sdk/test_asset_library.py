"""Listing and loading a directory of meshes and textures."""

import shutil

import pytest

from asset_files import write_assets, write_box_mesh
from gofer_bridge.errors import GoferError
from gofer_sdk.scenes.assets import AssetLibrary
from support import refusal


def test_without_an_index_a_mesh_is_named_for_its_subdirectory_or_its_file(tmp_path):
    write_box_mesh(tmp_path / "bin/a.glb", (0.3, 0.3, 0.5))
    write_box_mesh(tmp_path / "Floor_Lamp_02.glb", (0.3, 0.3, 1.5))
    assert AssetLibrary(tmp_path, "train").names == ["floor lamp", "trash can"]
    assert AssetLibrary(tmp_path, "test").names == ["floor lamp", "trash can"]


@pytest.mark.parametrize(("up_axis", "size"), [(1, (1.8, 0.7, 0.9)), (2, (1.8, 0.9, 0.7))])
def test_y_up_and_z_up_meshes_stand_upright_with_their_fronts_along_x(up_axis, size, tmp_path):
    write_box_mesh(tmp_path / "sofa.glb", size, up_axis)
    assert AssetLibrary(tmp_path).meshes[0].load().size == pytest.approx([0.9, 1.8, 0.7])


def test_the_splits_share_no_mesh_and_no_texture(tmp_path):
    write_assets(tmp_path, texture_count=100)
    rows = [f"{path.relative_to(tmp_path)},{path.parent.name},train" for path in tmp_path.rglob("*.glb")]
    index = "\n".join(["path,category,split", *rows]).replace("chair,train", "armchair,test")
    (tmp_path / "index.csv").write_text(index)
    train = AssetLibrary(tmp_path, "train")
    test = AssetLibrary(tmp_path, "test")
    assert test.names == ["armchair"]
    assert train.names == ["cabinet", "mug", "sofa", "table", "trash can"]
    assert set(train.textures).isdisjoint(test.textures)
    assert len(train.textures) + len(test.textures) == 100
    assert 4 <= len(test.textures) <= 18


def test_the_fingerprint_depends_on_the_contents_and_not_on_the_location(tmp_path):
    expected = AssetLibrary(write_assets(tmp_path / "first")).fingerprint
    copy = shutil.copytree(tmp_path / "first", tmp_path / "second")
    assert AssetLibrary(copy).fingerprint == expected
    write_box_mesh(copy / "meshes/mug/model.glb", (0.1, 0.1, 0.1))
    assert AssetLibrary(copy).fingerprint != expected


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("notes.txt", "", "has no .glb"),
        ("sofa.glb", "not a mesh", "not a readable GLB"),
        ("wood.jpg", "not an image", "not a readable image"),
        ("index.csv", "path,category\nsofa.glb,sofa", "does not exist"),
        ("index.csv", "file,category\nsofa.glb,sofa", "no `path`"),
    ],
)
def test_bad_assets_are_refused_before_anything_is_written(name, contents, message, tmp_path):
    (tmp_path / name).write_text(contents)
    assert message in refusal("generate", "--assets", tmp_path, "--out", tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_a_mesh_in_centimetres_is_refused(tmp_path):
    write_box_mesh(tmp_path / "sofa.glb", (180, 90, 80))
    with pytest.raises(GoferError, match="rescale it to metres"):
        AssetLibrary(tmp_path).meshes[0].load()
