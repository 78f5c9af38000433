import dataclasses
import inspect
import math

import cv2
import gsplat
import numpy as np
import pytest
import torch
from gsplat.cuda import _torch_impl as oracle

from gofer_bench.plain_splats import PlainSplats
from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.cameras.calibration import Rectifier, ideal_intrinsics, load_intrinsics
from gofer_bridge.cameras.settings import CameraSettings
from gofer_bridge.scene import Box
from gofer_bridge.spatial import from_euler
from gofer_sdk.scans.refinement import refine
from gofer_sdk.scenes.randomisation import Developer, Look, Randomisation
from gofer_sdk.scenes.renderer import RoomRenderer
from gofer_sdk.scenes.room import Finish, empty_room
from gofer_sdk.splats.choice import has_gsplat
from gofer_sdk.splats.cuda_rasteriser import CudaRasteriser
from gofer_sdk.splats.files import load_splats
from gofer_sdk.splats.rasteriser import CpuRasteriser
from gofer_sdk.splats.shading import Shading
from gofer_sdk.splats.splats import Splats, Viewpoint
from gofer_sdk.tasks.navigation import standing_at
from scanned import splats_of

STAND = standing_at((0.0, 0.0, 0.0))
VIEW = Viewpoint.looking((-2.0, 0.1, 0.2), from_euler(0.1, 0.1, 0.1), 1.0, 1.5, (45, 34))


def cloud(rng, count, terms=0):
    rotations = rng.normal(size=(count, 4))
    parts = (
        rng.uniform(-2.5, 2.5, (count, 3)),
        np.exp(rng.uniform(-5, -1, (count, 3))),
        rotations / np.linalg.norm(rotations, axis=1, keepdims=True),
        rng.uniform(0.002, 0.999, count),
        rng.random((count, 3)),
        rng.normal(0, 0.2, (count, terms, 3)),
    )
    return Splats(*map(np.float32, parts))


def dot(position, size=0.01, colour=(1, 1, 1)):
    parts = [position], [(size,) * 3], [(1, 0, 0, 0)], [1], [colour], np.zeros((1, 0, 3))
    return Splats(*map(np.float32, parts))


def project(means, rotations, scales, to_camera, matrix, width, height, near):
    covariances, _ = oracle._quat_scale_to_covar_preci(rotations, scales, compute_preci=False)
    return oracle._fully_fused_projection(means, covariances, to_camera, matrix, width, height, near_plane=near)


@pytest.fixture
def device(monkeypatch):
    """Without a GPU, gsplat's own projection in torch and a dense compositor stand in for its CUDA kernels."""
    if has_gsplat():
        return "cuda"
    signature = inspect.signature(gsplat.rasterization)

    def rasterization(*arguments, **options):
        given = signature.bind(*arguments, **options).arguments
        assert (given["render_mode"], given["eps2d"]) == ("RGB+ED", 0.3)
        names = ("means", "quats", "scales", "viewmats", "Ks", "width", "height", "near_plane")
        radii, centres, depths, conics = (part[0] for part in project(*map(given.get, names))[:4])
        rows = (order := depths.argsort())[radii[order, 0] > 0]
        x = torch.arange(given["width"])[:, None] + 0.5 - centres[rows, 0]
        y = torch.arange(given["height"])[:, None, None] + 0.5 - centres[rows, 1]
        a, b, c = conics[rows].T
        alpha = (given["opacities"][rows] * (-(a * x * x + c * y * y) / 2 - b * x * y).exp()).clamp(max=0.999)
        weights = alpha * (1 - alpha).cumprod(-1) / (1 - alpha)
        cover = weights.sum(-1, keepdim=True)
        depth = weights @ depths[rows, None] / cover.clamp(min=1e-10)
        return torch.cat([weights @ given["colors"][rows], depth], -1)[None], cover[None], {}

    monkeypatch.setattr(gsplat, "rasterization", rasterization)
    monkeypatch.setattr(gsplat, "spherical_harmonics", oracle._spherical_harmonics)
    return "cpu"


def test_the_reference_projects_as_gsplat_does(rng):
    splats = cloud(rng, 500)
    rows, centres, covariances, _ = PlainSplats(splats).project(VIEW)
    cameras = (torch.tensor(matrix)[None] for matrix in (np.linalg.inv(VIEW.pose), VIEW.matrix))
    shapes = (torch.tensor(part).double() for part in (splats.means, splats.rotations, splats.scales))
    _, expected_centres, _, conics, _ = project(*shapes, *cameras, *VIEW.size, 0.08)
    assert centres == pytest.approx(expected_centres[0, rows].numpy(), rel=1e-4, abs=1e-4)
    assert np.linalg.inv(covariances)[:, [0, 0, 1], [0, 1, 1]] == pytest.approx(conics[0, rows].numpy(), abs=1e-4)


@pytest.mark.parametrize("count", [1, 17, 3000])
def test_the_rasteriser_matches_the_reference_to_40_db(rng, count):
    splats = cloud(rng, count) if count > 1 else dot((0, 0, 0), 0.3)
    for view in (VIEW, dataclasses.replace(VIEW.resized((224, 224)), centre=(100.0, 130.0))):
        assert (reference := PlainSplats(splats).draw(view)).max() > 0.05
        assert cv2.PSNR(CpuRasteriser(splats).draw(view) / 255, reference, 1) > 40


def test_and_does_so_in_a_real_room(shared):
    splats = load_splats(shared / "data/splats/living_room.compressed.ply")
    ours, reference = CpuRasteriser(splats), PlainSplats(splats)
    for yaw in range(4):
        view = Viewpoint.looking((0.3, -4.7, 0.6), from_euler(0.0, 0.6, 1.6 * yaw), 1.22, 1.79, (224, 224))
        assert cv2.PSNR(ours.draw(view) / 255, reference.draw(view), 1) > 40


@pytest.mark.parametrize("terms", [3, 15])
def test_both_rasterisers_agree_with_harmonics_light_and_a_turned_scene(rng, device, terms):
    splats, light = cloud(rng, 600, terms), Shading((0.6, 0.0, 0.8), 0.5, 0.6)
    assert cv2.PSNR(CpuRasteriser(splats).draw(VIEW, light), CudaRasteriser(splats, device).draw(VIEW, light)) > 40
    turned, pose = splats.moved(from_euler(0.0, 0.0, 2.0)), np.eye(4)
    pose[:2, :2] = [[math.cos(2), -math.sin(2)], [math.sin(2), math.cos(2)]]
    for rasteriser in (CpuRasteriser(turned), CudaRasteriser(turned, device)):
        image = rasteriser.draw(dataclasses.replace(VIEW, pose=pose @ VIEW.pose))
        assert cv2.PSNR(image, CpuRasteriser(splats).draw(VIEW)) > 40


def test_a_mesh_hides_what_is_beyond_it_and_is_hidden_by_what_is_nearer(device):
    red, depth = np.full((34, 45, 3), (255, 0, 0), np.uint8), np.full((34, 45), 3, np.float32)
    depth[:, :22] = 1
    for rasteriser in (CpuRasteriser(wall := dot((0, 0, 0), 50, (0, 1, 0))), CudaRasteriser(wall, device)):
        image = rasteriser.draw(VIEW, behind=red, depth=depth)
        assert image[:, :22] == pytest.approx(red[:, :22], abs=2)
        assert image[:, 22:] == pytest.approx(np.roll(red[:, 22:], 1, axis=2), abs=2)


def test_optimising_brings_splats_nearer_to_their_frames(rng, device):
    @dataclasses.dataclass
    class Frame:
        image: np.ndarray
        colour_zoom = 1

        def read_colour(self):
            return self.image, VIEW

        def read_depth(self):
            return np.zeros((34, 45), np.float32), VIEW

    truth = cloud(rng, 200)
    frame, start = Frame(CpuRasteriser(truth).draw(VIEW)), dataclasses.replace(truth, colours=0.8 * truth.colours)
    before, after = (
        cv2.PSNR(CpuRasteriser(s).draw(VIEW), frame.image) for s in (start, refine(start, [frame], 60, device))
    )
    assert after > before + 5


@pytest.fixture(scope="module")
def square():
    return RoomRenderer((224, 224))


def centre_of(mask):
    return np.argwhere(mask).mean(axis=0)[::-1] + 0.5


def test_meshes_and_splats_share_one_camera_and_hide_each_other(square, rng):
    spot, room = np.array([1.5, 0.6, 0.3]), empty_room(rng)
    expected, box = 224 * HEAD_CAMERA.project(STAND, spot[None])[0], Box((0.04,) * 3, tuple(spot), 1, 1)
    eye = np.array(HEAD_CAMERA.pose(STAND)[0])
    square.show(dataclasses.replace(room, splats=dot(spot, 0.03, (0, 1, 0))))
    assert centre_of(square.render(STAND)[..., 1] > 100) == pytest.approx(expected, abs=0.7)
    for along, winner in ((0.9, 1), (1.1, 0)):
        green = dot(eye + along * (spot - eye), 0.1, (0, 1, 0))
        square.show(dataclasses.replace(room, splats=green), (box, Finish((1, 0, 0), 0)))
        image = square.render(STAND)
        assert image[int(expected[1]), int(expected[0])].argmax() == winner
    assert centre_of(image[..., 0] > 40) == pytest.approx(expected, abs=0.7)


def test_a_rendered_frame_is_what_a_calibrated_zed_gives_the_policy(tmp_path, rng):
    (tmp_path / "SN1.conf").write_text("[LEFT_CAM_VGA]\nfx=264\nfy=265\ncx=331\ncy=193\nk1=-0.06\nk2=0.03\n")
    real, spot = load_intrinsics(tmp_path / "SN1.conf", (672, 376)), np.array([1.2, -0.9, 0.2])
    pose = Viewpoint.looking(*HEAD_CAMERA.pose(STAND), 1.0, 1.0, (1, 1)).pose
    local = (spot - pose[:3, 3]) @ pose[:3, :3]
    pixel = cv2.projectPoints(local[None], np.zeros(3), np.zeros(3), real.matrix, real.distortion)[0].ravel()
    raw = cv2.circle(np.zeros((376, 672, 3), np.uint8), np.rint(16 * pixel).astype(int), 80, (255,) * 3, -1, shift=4)
    seen = Rectifier(CameraSettings(source="x", calibration=tmp_path / "SN1.conf"), HEAD_CAMERA)(raw)
    renderer = RoomRenderer((672, 376))
    renderer.show(dataclasses.replace(empty_room(rng), splats=dot(spot, 0.02)))
    assert np.abs(real.matrix - ideal_intrinsics(HEAD_CAMERA).matrix).max() > 4
    assert centre_of(renderer.render(STAND)[..., 0] > 100) == pytest.approx(centre_of(seen[..., 0] > 100), abs=1)


def test_looks_span_table_one(rng):
    looks = [Look.draw(rng) for _ in range(2000)]
    ranges = {"gain": (0.4, 1.5), "light_yaw": (-math.pi, math.pi), "brightness": (0.8, 1.2), "contrast": (0.8, 1.3)}
    ranges |= {"saturation": (0.7, 1.4), "hue": (-0.05, 0.05), "noise": (0, 0.05), "blur": (0, 1)}
    found = {name: [getattr(look, name) for look in looks] for name in ranges}
    found["shift"] = [np.subtract(look.camera.position, HEAD_CAMERA.position) for look in looks]
    found["turn"] = [np.degrees(np.subtract(look.camera.tilt, HEAD_CAMERA.tilt)) for look in looks]
    found["focal"] = [math.tan(math.radians(35)) / math.tan(look.camera.vertical_fov / 2) for look in looks]
    for name, (low, high) in (ranges | {"shift": (-0.02, 0.02), "turn": (-3, 3), "focal": (0.98, 1.02)}).items():
        assert (np.min(found[name]), np.max(found[name])) == pytest.approx((low, high), abs=(high - low) / 100)
    assert Look.draw(rng, Randomisation.NONE) == Look()
    assert Look.draw(rng, Randomisation.LIGHTING).camera == HEAD_CAMERA
    assert dataclasses.replace(Look.draw(rng, Randomisation.CAMERA), camera=HEAD_CAMERA) == Look()


def test_each_change_to_the_image_does_what_its_name_says(rng):
    image = np.zeros((64, 64, 3), np.uint8)
    image[:, :32], image[:, 32:] = (120, 60, 60), (40, 40, 40)

    def developed(**look):
        return Developer(Look(**look), rng, (64, 64))(image).astype(float)

    grey = 0.299 * 120 + 0.701 * 60
    assert (developed() == image).all()
    assert developed(brightness=1.2) == pytest.approx(1.2 * image, abs=1)
    assert developed(contrast=1.3) == pytest.approx(1.3 * image - 0.3 * (grey + 40) / 2, abs=1)
    assert developed(saturation=0)[0, 0] == pytest.approx([grey] * 3, abs=1)
    assert developed(hue=1 / 3)[0, 0] == pytest.approx((60, 120, 60), abs=1)
    assert (developed(noise=0.05) - image).std() == pytest.approx(0.05 * 255, rel=0.05)
    assert developed(blur=1)[0, 32, 0] == pytest.approx(40 + 80 * 0.3, abs=2)


def test_the_domes_direction_lights_splats_as_it_does_meshes(square, rng):
    room, box = empty_room(rng), Box((0.1, 0.4, 0.4), (1.5, 0.9, 0.4), 1, 1)
    wall = splats_of(dataclasses.replace(room, walls=[]), ceiling=False, spacing=0.3).moved(
        from_euler(0.0, 1.571, 0.0), 1, (2, 0, 0)
    )
    room = dataclasses.replace(room, splats=dataclasses.replace(wall, colours=0 * wall.colours + 0.5))
    room = dataclasses.replace(room, lighting=dataclasses.replace(room.lighting, tint=(1, 1, 1)))
    pixels = (224 * HEAD_CAMERA.project(STAND, np.array([(1.4, 0.9, 0.4), (2, -0.5, 0.4)]))).astype(int)
    shades = []
    for yaw in (math.pi, 0.0):  # from behind the robot, and from behind the things
        square.show(Look(light_yaw=yaw).lit(room), (box, Finish((0.5, 0.5, 0.5), 0)))
        shades.append(square.render(STAND)[pixels[:, 1], pixels[:, 0], 0])
    assert shades[0] / shades[1] == pytest.approx([1 / (1 - 0.35 * math.sqrt(0.5))] * 2, abs=0.06)
