"""Scans import in any orientation and unit, in spite of sky domes, floaters and reflections."""

import dataclasses
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gofer_bridge.errors import GoferError
from gofer_sdk.scans.alignment import align
from gofer_sdk.scans.proposals import propose
from gofer_sdk.scans.scene import Scene
from gofer_sdk.splats.files import load_splats, save_splats
from gofer_sdk.splats.splats import Splats, concatenate_splats
from scanned import splats_of
from support import gofer, refusal

IDENTITY = (1.0, 0.0, 0.0, 0.0)


@pytest.fixture(scope="module")
def room_splats(scanned_room):
    return splats_of(scanned_room, spacing=0.06)


def make_spheres(means, radii):
    count = len(means)
    return Splats(
        means=np.float32(means),
        scales=np.ones((count, 3), np.float32) * np.float32(radii).reshape(-1, 1),
        rotations=np.tile(np.float32(IDENTITY), (count, 1)),
        opacities=np.full(count, 0.95, np.float32),
        colours=np.full((count, 3), 0.5, np.float32),
        harmonics=np.zeros((count, 0, 3), np.float32),
    )


def add_outliers(splats, rng):
    """Appends a sky dome at 200 m, floaters inside and outside the room, and a quarter of its mirror image."""
    directions = Rotation.random(len(splats) // 5, rng).apply((0, 0, 1))
    dome = make_spheres(200 * directions, 3.0)
    floaters = make_spheres(rng.normal(0, 6, (2000, 3)), np.exp(rng.uniform(np.log(0.02), np.log(0.8), 2000)))
    reflected = splats[(splats.means[:, 2] > 0.05) & (rng.random(len(splats)) < 0.25)]
    reflection = dataclasses.replace(reflected, means=reflected.means * np.float32([1, 1, -1]))
    return concatenate_splats([splats, dome, floaters, reflection])


def compute_walkable_area(annotation):
    return sum(cv2.contourArea(np.float32(polygon)) for polygon in annotation.polygons)


@pytest.mark.parametrize("unit", [0.001, 7.0])
def test_outliers_do_not_move_the_floor_or_the_ceiling(room_splats, rng, unit):
    rotation = tuple(Rotation.random(rng=rng).as_quat(scalar_first=True))
    scan = add_outliers(room_splats, rng).moved(rotation, 1 / unit, (5.0, -7.0, 3.0))
    alignment = align(scan, scale=unit)
    aligned = scan[: len(room_splats)].moved(alignment.rotation, alignment.scale, alignment.shift)
    assert np.abs(aligned.means[:, 2] - room_splats.means[:, 2]).max() < 0.02
    assert alignment.ceiling == pytest.approx(2.4, abs=0.04)
    assert alignment.warning is None


def test_outliers_add_no_boxes_and_take_no_floor(room_splats, rng):
    expected = propose(room_splats)
    actual = propose(add_outliers(room_splats, rng))
    assert compute_walkable_area(actual) == pytest.approx(compute_walkable_area(expected), rel=0.03)
    low_boxes = [[box for box in annotation.boxes if box.size[2] < 1.4] for annotation in (expected, actual)]
    assert len(low_boxes[1]) <= len(low_boxes[0]) + 2


def test_a_step_does_not_tilt_the_floor(room_splats):
    means = room_splats.means.copy()
    means[(means[:, 0] > 1) & (means[:, 2] < 0.01), 2] -= 0.08
    alignment = align(dataclasses.replace(room_splats, means=means))
    assert alignment.up == pytest.approx((0, 0, 1), abs=0.002)
    assert alignment.shift[2] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(("hint", "expected"), [((0.4, 0.4, 1), (0, 0, 1)), ((0, 0.5, -1), (0, 0, -1))])
def test_a_rough_up_settles_an_empty_room(scanned_room, hint, expected):
    empty_room = splats_of(dataclasses.replace(scanned_room, items=[]), spacing=0.1)
    assert align(empty_room, up=np.array(hint)).up == pytest.approx(expected, abs=0.01)


def test_a_wrong_scale_is_refused_and_an_unusual_one_is_reported(scanned_room, tmp_path):
    save_splats(tmp_path / "feet.ply", splats_of(scanned_room, spacing=0.08).moved(IDENTITY, 1 / 0.3048))
    command = ("scene", "import", tmp_path / "feet.ply", "--out", tmp_path / "scene")
    assert "--scale (0.33 gives 2.6 m)" in refusal(*command)
    assert "its ceiling is 787 m high" in refusal(*command, "--scale", 100)
    assert not (tmp_path / "scene").exists()
    assert "its ceiling is 1.57 m high" in gofer(*command, "--scale", 0.2)["warning"]


@pytest.mark.parametrize("up", [None, np.array([0.0, 0.0, 1.0])])
@pytest.mark.parametrize(("count", "spread"), [(5, 1.0), (1000, 0.0), (20_000, 1.0)])
def test_splats_without_a_plane_are_refused(rng, count, spread, up):
    with pytest.raises(GoferError, match="no floor was found"):
        align(make_spheres(rng.normal(0, spread, (count, 3)), 0.01), up)


@pytest.mark.parametrize(
    ("name", "scale", "expected_up", "floor_y"),
    [
        ("splats/apartment.sog", None, (0, -1, 0), 0.0),
        ("splats/office_dining.sog", None, (0, -1, 0), 0.0),
        ("splats/farm_kitchen.spz", 0.143, (0, -1, 0), -0.15),
        ("cases/flat_with_strays_under_floor.splat", None, (0, -1, 0), 0.0),
    ],
)
def test_real_scans_need_at_most_their_scale(shared, name, scale, expected_up, floor_y):
    alignment = align(load_splats(shared / "data" / name), scale=scale)
    assert alignment.up == pytest.approx(expected_up, abs=0.02)
    assert alignment.shift[2] == pytest.approx(floor_y, abs=0.1)


def test_a_room_under_a_sky_dome_imports_without_flags(shared, tmp_path):
    report = gofer("scene", "import", shared / "data/cases/room_with_sky_dome.splat", "--out", tmp_path / "scene")
    assert report["up"] == pytest.approx([0, 1, 0], abs=0.01)
    assert report["ceiling_m"] == pytest.approx(2.5, abs=0.03)
    assert report["walkable_m2"] == pytest.approx(15.9, rel=0.05)


@pytest.mark.parametrize(("name", "name_count"), [("apartment", 17), ("office", 10), ("living_room", 15)])
def test_the_committed_annotations_load(name, name_count):
    annotation = Scene(Path(__file__).parents[2] / "scenes" / name).annotation()
    assert len({box.label for box in annotation.boxes if box.label}) == name_count
    assert compute_walkable_area(annotation) > 50
