"""Rooms, scans and houses that are furnished from an asset library, and how they are drawn."""

import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from scipy import ndimage

from asset_files import write_assets
from gofer_bridge.camera import HEAD_CAMERAS
from gofer_bridge.scene import Box
from gofer_sdk.houses.generated import generated_house
from gofer_sdk.scenes.assets import AssetLibrary
from gofer_sdk.scenes.cluttered import generate_cluttered_room, vary_scan
from gofer_sdk.scenes.furniture import Design, block
from gofer_sdk.scenes.randomisation import Developer, Look
from gofer_sdk.scenes.room import PLAIN, Finish, Item, furnished_room
from gofer_sdk.scenes.surfaces import Material, convert_solid
from gofer_sdk.tasks.navigation import standing_at

STAND = standing_at((0.0, 0.0, 0.0))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return AssetLibrary(write_assets(tmp_path_factory.mktemp("assets")))


@pytest.fixture(scope="module")
def rooms(library):
    return [generate_cluttered_room(np.random.default_rng(seed), library) for seed in range(6)]


def create_green_cube(x, y):
    """Returns a cube with sides of 0.3 m, on the floor, that is drawn as a surface."""
    solid = block(0.15, 0.15, 0, 0.3)
    surface = convert_solid(solid, Material(np.array([0.0, 1.0, 0.0])))
    return Item("cube", Design([solid], [], 0.15, 0.15, 0.3, surfaces=(surface,)), x, y, 0.0, (PLAIN, PLAIN))


def get_green_mask(image):
    return image[..., 1].astype(int) - image[..., (0, 2)].max(axis=-1) > 80


def test_what_is_drawn_below_head_height_lies_within_its_items_footprint_and_the_walls(rooms):
    for room in rooms:
        assert len(room.items) >= 8
        for item in room.items:
            points = np.vstack([each.transform_points(each.geometry.vertices[:, :3]) for each in item.surfaces])
            points = points[points[:, 2] < 2]
            assert item.gap(points[:, :2]).max() < 0.03
            assert (np.abs(points[:, :2]) < np.add(room.half_size, 0.03)).all()


def test_small_objects_rest_on_supports_and_their_solids_are_at_that_height(rooms):
    raised = [(room, item) for room in rooms for item in room.items if item.design.bottom]
    assert raised
    for room, item in raised:
        (solid,) = item.design.main
        below = [other for other in room.items if other.design.is_support and not other.gap(np.array([item.x, item.y]))]
        assert pytest.approx(solid.position[2] - solid.half_size[2]) in [other.design.height for other in below]
        assert item.landmarks[:, 2].min() > item.design.bottom


def test_the_walkable_floor_is_connected_by_passages_of_0_8_m(rooms):
    for room in rooms:
        grid = np.stack(np.meshgrid(*(np.arange(-half, half, 0.05) for half in room.half_size)), axis=-1)
        regions, _ = ndimage.label(room.gaps(grid) > 0.4, np.ones((3, 3)))
        areas = np.bincount(regions.ravel())[1:] * 0.05**2
        assert areas.max() > max(2.5, 0.85 * areas.sum())


def test_excluded_names_do_not_occur(library, rooms):
    assert any(room.find("trash can") for room in rooms)
    for seed in range(3):
        assert generate_cluttered_room(np.random.default_rng(seed), library, ["trash can"]).find("trash can") is None


@pytest.mark.parametrize("camera", HEAD_CAMERAS.values(), ids=HEAD_CAMERAS)
def test_a_surface_is_drawn_where_the_camera_projects_it_and_behind_a_nearer_box(camera, rooms, renderer):
    shell = replace(rooms[0].interior, surfaces=[replace(rooms[0].interior.surfaces[0], material=Material(np.ones(3)))])
    room = replace(rooms[0], items=[create_green_cube(1.3, 0.3)], interior=shell)
    renderer.show(room, None, camera)
    mask = get_green_mask(renderer.render(STAND))
    centre = np.argwhere(mask).mean(axis=0) / mask.shape
    assert centre[::-1] == pytest.approx(camera.project(STAND, np.array([[1.3, 0.3, 0.15]]))[0], abs=0.02)
    for x, expected_count in ((1.0, 0), (1.6, mask.sum())):
        renderer.show(room, (Box((0.02, 0.8, 0.6), (x, 0.0, 0.6), 1.0, 1.0), Finish((1.0, 0.0, 0.0), 0)), camera)
        assert get_green_mask(renderer.render(STAND)).sum() == expected_count


def test_a_room_looks_the_same_whatever_was_shown_before_it(rooms, library, renderer):
    def render_room(room):
        renderer.show(room)
        return renderer.render(STAND)

    plain = furnished_room(np.random.default_rng(0))
    expected_plain = render_room(plain)
    images = [render_room(room) for room in rooms]
    assert len({image.tobytes() for image in images}) == len(rooms)
    assert np.array_equal(render_room(plain), expected_plain)
    assert np.array_equal(render_room(generate_cluttered_room(np.random.default_rng(0), library)), images[0])


def test_a_varied_scan_has_meshes_on_its_free_floor_and_keeps_its_splats_unless_repainted(scene, library, renderer):
    scan = scene.room()
    varied = vary_scan(np.random.default_rng(0), scan, library, repaint_probability=0)
    added = varied.items[len(scan.items) :]
    assert added
    assert varied.splats is scan.splats
    for item in added:
        assert scan.gaps(np.array([item.x, item.y])) > item.design.half_depth
        assert varied.gaps(np.array([item.x, item.y])) == 0
    repainted = vary_scan(np.random.default_rng(0), scan, library, repaint_probability=1)
    is_changed = (repainted.splats.colours != scan.splats.colours).any(axis=1)
    assert is_changed[scan.splats.means[:, 2] < 0.03].all()
    assert not is_changed[scan.splats.means[:, 2] > 0.1].any()


def test_a_mesh_in_a_scan_is_drawn_unless_it_is_behind_a_wall(scene, renderer):
    scan = scene.room()
    wall_x = scan.splats.means[:, 0].max()
    y = max(np.linspace(-2, 2, 9), key=lambda y: scan.clearance(np.array([[wall_x - 0.7, y], [wall_x - 1.5, y]])))
    counts = []
    for x in (wall_x - 0.7, wall_x + 0.7):
        renderer.show(replace(scan, items=[create_green_cube(x, y)]))
        counts.append(get_green_mask(renderer.render(standing_at((wall_x - 1.8, y, 0.0)))).sum())
    assert counts[0] > 300
    assert counts[1] == 0


def test_a_houses_meshes_are_drawn_and_never_collide(library):
    model = generated_house(["bowl"], np.random.default_rng(0), library).spec.compile()
    is_mesh = model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
    assert is_mesh.any()
    assert not model.geom_contype[is_mesh].any()
    assert set(model.geom_bodyid[is_mesh]) <= set(model.geom_bodyid[model.geom_contype > 0])


@pytest.mark.parametrize(("level", "gain", "expected"), [(188, 0.5, 137), (200, 1.5, 239), (137, 2.0, 188)])
def test_the_domes_gain_scales_linear_light(level, gain, expected):
    """sRGB's 188 is half of full intensity, and 137 a quarter."""
    develop = Developer(Look(gain=gain, light_yaw=math.pi), np.random.default_rng(0), (8, 8))
    assert develop(np.full((8, 8, 3), level, np.uint8)).mean() == pytest.approx(expected, abs=1)
