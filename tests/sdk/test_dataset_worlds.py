"""What `gofer generate` puts in a dataset for assets, cameras, image sizes and a scene's names."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from asset_files import write_assets
from gofer_bridge.camera import HEAD_CAMERA, STOCK_CAMERA
from gofer_sdk.data.labels import Labeller
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.world import parse_camera
from gofer_sdk.policy.training import list_taught_instructions
from gofer_sdk.scans.annotation import Region
from gofer_sdk.scans.editing import Editor
from gofer_sdk.scans.scene import item_of
from gofer_sdk.tasks.navigation import standing_at
from gofer_sdk.tasks.visibility import sees_only
from support import gofer, refusal

SERIAL = ("--workers", 1)
STAND = standing_at((0.0, 0.0, 0.0))


def test_image_size_alone_changes_only_the_size(tmp_path):
    gofer("generate", "--episodes", 1, *SERIAL, "--out", tmp_path / "default")
    gofer("generate", "--episodes", 1, *SERIAL, "--out", tmp_path / "resized", "--image-size", 64, 48)
    default = Dataset(tmp_path / "default")
    resized = Dataset(tmp_path / "resized")
    assert resized.image(resized.episodes[0], 0).shape == (48, 64, 3)
    assert resized.recipe == default.recipe | {"image_size": [64, 48]}
    assert np.array_equal(resized.column("action"), default.column("action"))


def test_assets_add_their_names_and_a_dataset_is_extended_only_with_the_same_assets(tmp_path):
    assets = write_assets(tmp_path / "assets")
    command = ("generate", "--demonstrate", "walk-to", "--episodes", 1, *SERIAL, "--out", tmp_path / "data")
    gofer(*command, "--assets", assets)
    dataset = Dataset(tmp_path / "data")
    assert "walk to the trash can" in dataset.tasks
    name = dataset.episodes[0]["tasks"][0].partition(" the ")[2]
    assert dataset.column("sightings")[0, dataset.recipe["classes"].index(name), 0] == 1
    assert {text.partition(" the ")[2] for text in list_taught_instructions(dataset)} == {name}
    assert "other settings" in refusal(*command)


def test_a_dataset_is_labelled_through_its_camera_and_records_it(tmp_path):
    options = ("--modes", "walk-to", "--no-rehearsal", "--randomise", "none", "--image-every", 10, "--episodes", 1)
    gofer("generate", *options, *SERIAL, "--camera", "d435i", "--out", tmp_path)
    dataset = Dataset(tmp_path)
    assert parse_camera(dataset.recipe["camera"]) == STOCK_CAMERA
    name = dataset.episodes[0]["tasks"][0].partition(" the ")[2]
    sightings = dataset.column("sightings")[::10, dataset.recipe["classes"].index(name)]
    _, _, image_y, bearing, distance, _ = sightings[sightings[:, 0] == 1][0]
    point = np.array([[distance * np.cos(bearing), distance * np.sin(bearing), 0.0]])
    highest = point + np.array([0, 0, 0.5])  # an item's middle is below this
    assert STOCK_CAMERA.project(STAND, highest)[0, 1] < image_y < STOCK_CAMERA.project(STAND, point)[0, 1]
    assert image_y < HEAD_CAMERA.project(STAND, highest)[0, 1]
    assert "--camera is for VLK" in refusal("generate", "--fetch", "mug", "--camera", "d435i", "--out", tmp_path)


def test_a_scenes_names_take_turns_and_one_with_no_start_is_reported_and_not_listed(scene, tmp_path, capsys):
    directory = shutil.copytree(scene.folder, tmp_path / "scene")
    outside = {"name": "piano", "centre": [20.0, 0.0, 0.5], "size": [1.0, 1.0, 1.0]}
    Editor(directory).edit(lambda fields: fields["boxes"].append(outside))
    names = scene.summary()["names"]
    options = ("--demonstrate", "walk-to", "--episodes", len(names), "--out", tmp_path / "data")
    assert gofer("generate", "--scene", directory, *options, *SERIAL)["skipped_names"] == {"walk-to": ["piano"]}
    assert "no episodes for piano" in capsys.readouterr().err
    dataset = Dataset(tmp_path / "data")
    assert sorted(episode["tasks"][0].partition(" the ")[2] for episode in dataset.episodes) == names
    assert not any("piano" in text for text in dataset.tasks)


@pytest.mark.parametrize("height", [0.6, 2.1])
def test_an_object_behind_a_scans_wall_is_labelled_as_hidden(height, scene):
    """The wall's box is 1.5 m high, as the importer makes it, so the taller object would show above the box."""
    wardrobe = item_of(Region(name="wardrobe", centre=(1.9, 0, height / 2), size=(0.5, 1, height), support=True))
    for wall_y, expected in ((0.0, 0), (3.0, 1)):
        wall = item_of(Region(centre=(1.3, wall_y, 0.75), size=(0.1, 3, 1.5)))
        room = replace(scene.room(), items=[wardrobe, wall])
        labeller = Labeller(room, ["wardrobe"], replace(HEAD_CAMERA, tilt=(0.0, 0.1, 0.0)))
        assert labeller.sightings(STAND)[0, 0] == expected
        assert labeller.approaches(STAND)[0, 0] == expected
        assert sees_only(STAND, wardrobe, room) == expected
