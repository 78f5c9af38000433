"""Importing and reconstructing scenes, and using them in the twin."""

import dataclasses
import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import from_euler
from gofer_bridge.twin.twin import Twin
from gofer_sdk.scans.alignment import align
from gofer_sdk.scans.capture import load_capture
from gofer_sdk.scans.scene import Scene
from gofer_sdk.splats.files import load_splats, save_splats
from gofer_sdk.splats.splats import Viewpoint
from gofer_sdk.tasks.navigation import standing_at
from scanned import splats_of
from support import gofer, refusal


@pytest.mark.parametrize("ceiling", [True, False])
def test_the_floor_is_found_however_the_scan_lies(scanned_room, rng, ceiling):
    splats = splats_of(scanned_room, ceiling, spacing=0.06)
    for turn in Rotation.random(2, rng):
        lying = splats.moved(tuple(turn.as_quat(scalar_first=True)), 1.0, (5, -7, 3))
        found = align(lying)
        assert lying.moved(found.rotation, found.scale, found.shift).means[:, 2] == pytest.approx(
            splats.means[:, 2], abs=0.02
        )
        assert found.ceiling == (pytest.approx(2.4, abs=0.04) if ceiling else None)


def test_a_scan_that_is_not_in_metres_or_has_no_clear_up_asks(scanned_room, tmp_path):
    save_splats(tmp_path / "a.ply", splats_of(scanned_room, spacing=0.06).moved((1.0, 0.0, 0.0, 0.0), 3.0))
    importing = "scene", "import", tmp_path / "a.ply", "--out", tmp_path / "scene"
    assert "does not look like a room in metres" in refusal(*importing)
    gofer(*importing, "--ceiling", 2.4)
    assert Scene(tmp_path / "scene").placement.scale == pytest.approx(1 / 3, rel=0.02)
    assert "is not empty" in refusal(*importing, "--scale", 1)
    with pytest.raises(GoferError, match="cannot tell which way is up"):
        align(bare := splats_of(dataclasses.replace(scanned_room, items=[]), spacing=0.08))
    assert align(bare, up=np.array([0.3, 0, -0.9])).up == pytest.approx((0, 0, -1), abs=0.01)


def test_the_proposals_are_the_rooms_things_and_its_floor(scene, scanned_room):
    room, report = scene.room(), gofer("inspect", scene.folder)
    assert report["walkable_m2"] == pytest.approx(4 * np.prod(scanned_room.half_size), rel=0.12)
    table, true_table = room.find("table").design, scanned_room.find("table").design
    assert table.is_support
    assert table.height == pytest.approx(true_table.height, abs=0.025)
    sides = (sorted((design.half_depth, design.half_width)) for design in (table, true_table))
    assert next(sides) == pytest.approx(next(sides), abs=0.07)
    assert not room.find("lamp").design.is_support


def test_a_real_flat_and_an_object_on_its_ground(shared, tmp_path):
    report = gofer("scene", "import", shared / "data/splats/living_room.compressed.ply", "--out", tmp_path / "flat")
    assert (report["splats"], report["up"]) == (221267, pytest.approx([0, 0, 1], abs=0.02))
    assert report["ceiling_m"] == pytest.approx(2.04 + 0.65, abs=0.08)
    assert report["walkable_m2"] > 50
    assert any(0.72 < height < 0.79 for height in report["support_heights_m"])  # the dining table
    for name, sign in (("playbot.ply", -1), ("playbot.spz", 1)):
        assert align(load_splats(shared / "data/splats" / name)).up == pytest.approx((0, sign, 0), abs=0.02)


def test_the_shipped_policy_runs_in_a_scene_whose_boxes_are_solid(scene, rng):
    assert (
        gofer("eval", "carry", "--task", "turn-around", "--scene", scene.folder, "--episodes", 2, "--validation")[
            "successes"
        ]
        == 2
    )
    assert (
        gofer("eval", "carry", "--task", "walk-to", "--scene", scene.folder, "--episodes", 1, "--validation")["falls"]
        == 0
    )
    room = scene.room()
    assert Twin(standing_at((room.find("table").x, room.find("table").y, 0)), rng, room.solids).truth["hit"]


def test_the_demo_runs_in_a_scene(scene, tmp_path):
    demo = "demo", "turn around", "--scene", scene.folder, "--video", tmp_path / "a.mp4", "--json"
    assert json.loads(subprocess.check_output([sys.executable, "-m", "gofer_runtime", *demo]))["success"]
    assert (tmp_path / "a.mp4").stat().st_size > 20_000


def test_an_annotation_reads_the_same_as_people_save_it(scene, tmp_path):
    copy, clean = Scene(shutil.copytree(scene.folder, tmp_path / "scene")), scene.annotation()
    path, text = copy.folder / "annotation.json", (scene.folder / "annotation.json").read_text()
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode())
    assert (copy.annotation(), copy.fingerprint()) == (clean, scene.fingerprint())
    for broken, cause in (
        (text[:100], "Invalid JSON"),
        (text.replace('"support"', '"suport"', 1), "boxes.0.suport"),
        (text.replace('"format_version": 1', '"format_version": 2, "new": 1'), "format version 2: upgrade"),
    ):
        path.write_text(broken)
        assert cause in refusal("inspect", copy.folder)


def shots():
    """Colour, depth and an OpenGL pose, from inside a room of 4 x 4 m with a table 0.7 m high. Its world has y up."""
    boxes = np.array([[(-2, -2, 0), (2, 2, 2.5)], [(0.8, -0.5, 0), (1.5, 0.5, 0.7)]])
    y_up = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    for yaw in np.linspace(0, 2 * np.pi, 17)[:-1]:
        view = Viewpoint.looking(
            (-0.5 * np.cos(yaw), -0.5 * np.sin(yaw), 1.5), from_euler(0.0, 0.6, yaw), 1.3, 4 / 3, (160, 120)
        )
        rays = (
            np.dstack([*(np.mgrid[:120, :160][::-1] + 0.5), np.ones((120, 160))])
            @ np.linalg.inv(view.matrix).T
            @ view.pose[:3, :3].T
        )
        room, table = np.sort((boxes - view.pose[:3, 3])[:, :, None, None] / rays, axis=1)
        enters = table[0].max(-1)
        depth = np.where((enters > 0) & (enters < table[1].min(-1)), enters, room[1].min(-1))
        colour = 128 + 100 * np.sin(4 * (view.pose[:3, 3] + rays * depth[..., None]))
        yield (
            colour.astype(np.uint8),
            np.rint(1000 * depth).astype(np.uint16),
            y_up @ view.pose @ np.diag([1, -1, -1, 1]),
            view,
        )


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), image[..., ::-1] if image.ndim == 3 else image)


def test_a_polycam_export_becomes_a_metric_scene_and_a_transforms_file_gives_the_same_frames(tmp_path):
    keyframes, listed = (
        tmp_path / "export" / "capture" / "keyframes",
        [{"file_path": "gone", "depth_file_path": "gone"}],
    )
    for stamp, (colour, depth, pose, view) in enumerate(shots(), 100):
        optics = dict(
            zip(("fx", "fy", "cx", "cy", "width", "height"), 2 * np.r_[view.focal, view.centre, view.size], strict=True)
        )
        save(keyframes / f"corrected_images/{stamp}.jpg", cv2.resize(colour, None, fx=2, fy=2))
        save(keyframes / f"depth/{stamp}.png", np.where(np.arange(160) < 10, 700, depth).astype(np.uint16))
        save(keyframes / f"confidence/{stamp}.png", np.where(np.arange(160) < 10, 0, 255 + 0 * depth).astype(np.uint8))
        (keyframes / "corrected_cameras").mkdir(exist_ok=True)
        numbers = {f"t_{row}{column}": pose[row, column] for row in range(3) for column in range(4)}
        (keyframes / f"corrected_cameras/{stamp}.json").write_text(json.dumps(optics | numbers))
        files = {"file_path": f"./corrected_images/{stamp}.jpg", "depth_file_path": f"depth\\{stamp}.png"}
        listed.append(files | {"transform_matrix": pose.tolist()})
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    report = gofer("scene", "reconstruct", archive, "--out", tmp_path / "scene", "--voxel", 0.03, "--steps", 0)
    assert (report["frames"], report["held_out_frames"], report["colour_zoom"]) == (14, 2, 1)
    assert report["psnr_db"] > 25
    assert report["support_heights_m"] == [pytest.approx(0.7, abs=0.025)]
    assert np.abs(Scene(tmp_path / "scene").splats.means[:, :2]).max(axis=0) == pytest.approx((2, 2), abs=0.08)

    whole = {
        "w": 160,
        "h": 120,
        "camera_angle_x": 2 * np.arctan(80 / view.focal[0]),
        "transform_matrix": np.eye(4).tolist(),
    }
    (keyframes / "transforms.json").write_text(json.dumps(whole | {"frames": listed}))
    capture, polycam = load_capture(keyframes / "transforms.json"), load_capture(keyframes.parent)
    assert (len(capture.frames), capture.skipped, capture.up) == (16, 1, pytest.approx([0, 1, 0], abs=0.01))
    (image, ours), (same_image, theirs) = capture.frames[3].read_colour(), polycam.frames[3].read_colour()
    assert (image == same_image).all()
    assert (ours.matrix, ours.pose) == (pytest.approx(theirs.matrix), pytest.approx(theirs.pose))


def test_a_real_kitchen_has_a_table_of_the_usual_height_and_a_scan_without_depth_says_so(shared, tmp_path):
    report = gofer("scene", "reconstruct", shared / "data/scans/kitchen", "--out", tmp_path / "a", "--steps", 0)
    assert report["psnr_db"] > 15
    assert report["colour_zoom"] == pytest.approx(525 / 585, abs=0.02)  # the Kinect's two focal lengths
    assert any(0.7 < height < 0.78 for height in report["support_heights_m"])
    assert "has no depth images" in refusal("scene", "reconstruct", shared / "data/scans/fox", "--out", tmp_path / "b")
