"""A base policy uses the head camera that a cameras file describes. A compact policy needs its own."""

import json
import math
import sys
from types import SimpleNamespace
from unittest import mock

import cv2
import numpy as np
import pytest

from gofer_bridge.camera import HEAD_CAMERA, STOCK_CAMERA
from gofer_bridge.cameras.calibration import Rectifier
from gofer_bridge.cameras.probing import probe_realsense_lens
from gofer_bridge.cameras.settings import load_cameras
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import open_bundle, parse_manifest
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import Parser, main
from gofer_runtime.commands import doctor, run
from gofer_runtime.commands.options import add_camera
from scripted_policy import make_base_manifest
from support import refusal, write_video

CALIBRATION = """image_width: 640
image_height: 400
camera_matrix: {data: [400, 0, 335, 0, 396, 190, 0, 0, 1]}
distortion_coefficients: {data: [-0.12, 0.02, 0, 0, 0]}
"""


class DaemonReachedError(Exception):
    """Ends `gofer run` where it would start the daemon."""


@pytest.fixture
def write_cameras(tmp_path):
    (tmp_path / "lens.yaml").write_text(CALIBRATION)

    def write(*lines):
        path = tmp_path / "cameras.toml"
        path.write_text("\n".join(["[head]", *lines]))
        return path

    return write


@pytest.fixture
def base_bundle(carry, tmp_path):
    directory = tmp_path / "base"
    directory.mkdir()
    (directory / "manifest.json").write_text(make_base_manifest(carry.manifest).model_dump_json())
    return directory


@pytest.fixture
def realsense(monkeypatch):
    """A D435i's colour stream at 640 x 480, whose sides are cropped."""
    library = mock.Mock()
    intrinsics = SimpleNamespace(width=640, height=480, fx=615.0, fy=615.0, ppx=319.5, ppy=239.5, coeffs=[0.0] * 5)
    library.config().resolve().get_stream().as_video_stream_profile().get_intrinsics.return_value = intrinsics
    library.pipeline().wait_for_frames().get_color_frame().get_data.return_value = np.zeros((480, 640, 3), np.uint8)
    monkeypatch.setitem(sys.modules, "pyrealsense2", library)
    yield library
    probe_realsense_lens.cache_clear()


@pytest.fixture
def get_run_settings(monkeypatch):
    monkeypatch.setattr(run, "_ROBOTS", mock.MagicMock(names=["sim", "g1"]))
    daemon_class = mock.Mock(side_effect=DaemonReachedError)
    monkeypatch.setattr(run, "Daemon", daemon_class)

    def get_settings(*arguments):
        with pytest.raises(DaemonReachedError):
            main(["run", *map(str, arguments)])
        return daemon_class.call_args.args[1]

    return get_settings


@pytest.fixture
def run_doctor(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "_LISTENING", 0.1)
    monkeypatch.setattr(doctor, "_permission", str)
    monkeypatch.setattr(doctor, "_jitter", str)

    def get_checks(*arguments):
        main(["doctor", "--json", *map(str, arguments)])
        return {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}

    return get_checks


def parse_camera(value):
    parser = Parser()
    add_camera(parser)
    return parser.parse_args(["--camera", str(value)]).camera


def test_a_manifest_with_only_a_pitch_means_the_zed_bracket(carry):
    fields = carry.manifest.model_dump()
    lens = {"frame_width": 672, "frame_height": 376, "vertical_fov_degrees": 70.0, "pitch_degrees": 35.0}
    fields["cameras"] = {"observation/image": {"width": 224, "height": 128, **lens}}
    assert parse_manifest(fields, PolicyManifest, "test").camera.model == HEAD_CAMERA


def test_a_manifest_stores_the_whole_mounting_and_keeps_its_input_size(carry, write_cameras):
    path = write_cameras('source = "x"', 'model = "d435i"', "tilt_degrees = [1, 40, -2]", "position = [0.1, 0, 0.5]")
    stored = carry.manifest.with_head_camera(parse_camera(path)).model_dump_json()
    camera = parse_manifest(json.loads(stored), PolicyManifest, "test").camera
    assert (camera.width, camera.height, camera.model.position) == (224, 128, (0.1, 0, 0.5))
    assert np.degrees([*camera.model.tilt, camera.model.vertical_fov]) == pytest.approx([1, 40, -2, 42.5])


def test_the_order_of_cameras_in_a_manifest_or_a_cameras_file_does_not_matter(tmp_path):
    fields = open_bundle("fetch", PolicyManifest).manifest.model_dump()
    fields["cameras"] = dict(reversed(fields["cameras"].items()))
    manifest = parse_manifest(fields, PolicyManifest, "test")
    assert list(manifest.cameras) == ["observation/image", "observation/wrist_image"]
    path = tmp_path / "cameras.toml"
    path.write_text("".join(f'[{name}]\nsource = "x"\n' for name in ("rear", "wrist", "chest", "head")))
    assert list(load_cameras(path)) == ["head", "wrist", "chest", "rear"]


def test_the_camera_option_takes_a_name_or_a_file_and_opens_no_device(write_cameras):
    assert parse_camera("d435i") == STOCK_CAMERA
    assert parse_camera(write_cameras('source = "realsense"')).describe() == STOCK_CAMERA.describe()
    calibrated = parse_camera(write_cameras('source = "/dev/absent"', 'calibration = "lens.yaml"', 'model = "zed2i"'))
    assert math.degrees(calibrated.vertical_fov) == pytest.approx(52.5, abs=1)  # 2 atan(190.5 / 396), less the barrel
    with pytest.raises(GoferError, match="zed2i, d435i, or a cameras file"):
        parse_camera("d455")


def test_a_base_policy_runs_with_a_realsenses_own_lens_at_the_stock_mounting(
    base_bundle, write_cameras, realsense, get_run_settings
):
    path = write_cameras('source = "realsense"')
    settings = get_run_settings("--robot", "g1", "--policy", base_bundle, "--cameras", path)
    camera = settings.policy.manifest.camera.model
    assert camera.position == (0.058, 0.018, 0.430)
    angles = np.degrees([*camera.tilt, camera.horizontal_fov, camera.vertical_fov])
    assert angles == pytest.approx([0, 47.6, 0, 55, 42.6], abs=0.1)
    frame = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    assert np.array_equal(Rectifier(settings.cameras["head"], camera)(frame), frame)


def test_a_base_policys_frames_are_undistorted_to_a_centred_pinhole_and_not_rotated(
    base_bundle, write_cameras, get_run_settings, tmp_path
):
    write_video(tmp_path / "head.mp4", [np.zeros((400, 640, 3), np.uint8)], 30)
    path = write_cameras('source = "head.mp4"', 'calibration = "lens.yaml"', "tilt_degrees = [3, 20, 0]")
    settings = get_run_settings("--robot", "g1", "--policy", base_bundle, "--cameras", path)
    camera = settings.policy.manifest.camera.model
    assert np.degrees(camera.tilt) == pytest.approx([3, 20, 0])

    ray = np.array([0.6, -0.35])
    radius_squared = ray @ ray
    pixel = ray * (1 - 0.12 * radius_squared + 0.02 * radius_squared**2) * (400, 396) + (335, 190)
    frame = cv2.circle(np.zeros((400, 640), np.uint8), pixel.round().astype(int), 4, 255, -1)
    rectify = Rectifier(settings.cameras["head"], camera)
    spot = np.argwhere(rectify(frame) > 127).mean(axis=0)[::-1] + 0.5
    half_tangents = np.tan([camera.horizontal_fov / 2, camera.vertical_fov / 2])
    assert spot == pytest.approx((0.5 + ray / half_tangents / 2) * (camera.width, camera.height), abs=1)


def test_the_camera_option_reaches_the_daemon_and_warns_a_compact_policy(base_bundle, get_run_settings, capsys):
    settings = get_run_settings("--robot", "sim", "--policy", base_bundle, "--camera", "d435i")
    assert settings.policy.manifest.camera.model == STOCK_CAMERA
    get_run_settings("--robot", "sim", "--policy", "carry", "--camera", "zed2i")
    assert not capsys.readouterr().err
    get_run_settings("--robot", "sim", "--policy", "carry", "--camera", "d435i")
    assert "trained for another camera" in capsys.readouterr().err


@pytest.mark.parametrize(("option", "value"), [("--camera", "d435i"), ("--scene", "room"), ("--assets", "assets")])
def test_a_real_robot_refuses_the_twins_options(option, value):
    assert f"{option} is only for --robot sim" in refusal("run", "--robot", "g1", option, value)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (('source = "head.mp4"', 'calibration = "lens.yaml"'), "gives no mounting"),
        (('source = "head.mp4"', "tilt_degrees = [0, 30, 0]"), "needs a `calibration` file or a `model`"),
        (('source = "head.mp4"', 'model = "zed2i"'), "gives 64 x 40 frames"),
        (('source = "head.mp4"', 'model = "zed2i"', "matches_bundle = true"), "keep one"),
        (('source = "head.mp4"', 'model = "d435i"', "position = [5.8, 1.8, 43]"), "head.position"),
        (('source = "absent.mp4"', 'model = "d435i"', "size = [848, 480]"), "correct the file"),
        (('source = "broken.py"', 'model = "d435i"', "size = [848, 480]"), "correct the file"),
    ],
)
def test_settings_that_can_never_work_are_one_error_before_the_daemon_starts(
    base_bundle, write_cameras, get_run_settings, tmp_path, lines, cause
):
    write_video(tmp_path / "head.mp4", [np.zeros((40, 64, 3), np.uint8)], 30)
    (tmp_path / "broken.py").write_text("def frames(")
    assert cause in refusal("run", "--robot", "g1", "--policy", base_bundle, "--cameras", write_cameras(*lines))


def test_a_compact_policy_refuses_frames_of_another_shape_before_the_daemon_starts(
    write_cameras, get_run_settings, tmp_path
):
    write_video(tmp_path / "head.mp4", [np.zeros((48, 64, 3), np.uint8)], 30)
    path = write_cameras('source = "head.mp4"', "matches_bundle = true")
    assert "gives 64 x 48 frames" in refusal("run", "--robot", "g1", "--policy", "carry", "--cameras", path)


def test_a_camera_that_is_not_connected_yet_does_not_stop_a_start(base_bundle, write_cameras, get_run_settings):
    path = write_cameras('source = "/dev/video-absent"', 'model = "d435i"', "size = [848, 480]")
    settings = get_run_settings("--robot", "g1", "--policy", base_bundle, "--cameras", path)
    assert settings.policy.manifest.camera.model.describe() == STOCK_CAMERA.describe()


def test_the_doctor_accepts_the_stock_camera_for_a_base_policy_only(base_bundle, write_cameras, realsense, run_doctor):
    path = write_cameras('source = "realsense"')
    for policy in (("--policy", base_bundle), ("--manifest", base_bundle / "manifest.json")):
        checks = run_doctor("--cameras", path, *policy)
        assert checks["policy"]["ok"]
        assert checks["camera head"]["ok"]
        assert "55 x 43 degree lens pitched 47.6 degrees down" in checks["camera head"]["detail"]
    check = run_doctor("--cameras", path, "--policy", "carry")["camera head"]
    assert not check["ok"]
    assert "trained for another camera, a 103 x 70 degree lens pitched 35.0 degrees down" in check["detail"]


def test_the_doctor_compares_the_mounting_and_the_camera_names_with_the_bundle(write_cameras, run_doctor, tmp_path):
    write_video(tmp_path / "head.mp4", [np.zeros((94, 168, 3), np.uint8)] * 30, 100)
    lines = ('source = "head.mp4"', 'model = "zed2i"')
    assert run_doctor("--cameras", write_cameras(*lines), "--policy", "carry")["camera head"]["ok"]
    path = write_cameras(*lines, "position = [0.09, 0.06, 0.3]")
    assert "another mounting" in run_doctor("--cameras", path, "--policy", "carry")["camera head"]["detail"]
    assert "needs a wrist camera" in run_doctor("--cameras", path, "--policy", "fetch")["policy"]["detail"]
