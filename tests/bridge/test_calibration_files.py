"""The calibration files that cameras' makers and common tools write, and a device's pixel format."""

from fractions import Fraction
from unittest import mock

import av
import numpy as np
import pytest

from gofer_bridge.cameras.calibration import load_intrinsics, read_calibrated_size
from gofer_bridge.cameras.settings import CameraSettings
from gofer_bridge.cameras.sources import RealCamera
from gofer_bridge.errors import GoferError

MATRIX = "[265.0, 0.0, 335.5, 0.0, 265.0, 187.5, 0.0, 0.0, 1.0]"
YAML_FILES = {
    "opencv": (
        "%YAML:1.0\n---\nimage_width: 672\nimage_height: 376\n"
        f"camera_matrix: !!opencv-matrix\n   rows: 3\n   cols: 3\n   dt: d\n   data: {MATRIX}\n"
        "distortion_coefficients: !!opencv-matrix\n   rows: 5\n   cols: 1\n   dt: d\n"
        "   data: [ -5.e-02, 0., 0., 0., 0. ]\n"
    ),
    "ros2 topic echo": f"height: 376\nwidth: 672\nd: [-0.05, 0, 0, 0, 0]\nk: {MATRIX}\n---\nheight: 376\n",
    "rostopic echo": f"height: 376\nwidth: 672\nD: [-0.05, 0, 0, 0, 0]\nK: {MATRIX}\n---",
}
ZED_LENS = "fx=500\nfy=500\ncx=640\ncy=360\n"
RAY = np.array([[0.8, 0.0, 1.0]])


@pytest.mark.parametrize("name", YAML_FILES)
def test_opencv_files_and_echoed_ros_messages_are_read(name, tmp_path):
    path = tmp_path / "lens.yml"
    path.write_text(YAML_FILES[name])
    intrinsics = load_intrinsics(path, read_calibrated_size(path))
    assert intrinsics.matrix[0].tolist() == [265, 0, 335.5]
    assert intrinsics.distortion.tolist() == [-0.05, 0, 0, 0, 0]


def test_a_zed_mode_with_four_radial_coefficients_is_a_fisheye(tmp_path):
    path = tmp_path / "SN1.conf"
    path.write_text(f"[LEFT_CAM_HD]\n{ZED_LENS}k1=0.1\nk2=0\nk3=0\nk4=0.2\n")
    angle = np.arctan(0.8)
    expected = 640 + 500 * angle * (1 + 0.1 * angle**2 + 0.2 * angle**8)
    assert load_intrinsics(path, (1280, 720)).pixels(RAY)[0, 0] == pytest.approx(expected)


def test_a_zeds_rational_model_replaces_the_modes_own_distortion(tmp_path):
    path = tmp_path / "SN1.conf"
    path.write_text(f"[LEFT_CAM_FHD1200]\n{ZED_LENS}k1=-0.3\n[LEFT_DISTO]\nk1=0.5\nk4=0.6\nk5=0\nk6=0\np1=0\np2=0\n")
    expected = 640 + 500 * 0.8 * (1 + 0.5 * 0.64) / (1 + 0.6 * 0.64)
    assert load_intrinsics(path, (1920, 1200)).pixels(RAY)[0, 0] == pytest.approx(expected)


def test_files_from_real_cameras_and_tools_are_read(shared):
    cases = shared / "data/cases"
    assert load_intrinsics(cases / "zed_mini_k4.conf", (2208, 1242)).pixels(RAY)[0, 0] == pytest.approx(2147.7, abs=0.1)
    assert load_intrinsics(cases / "zed_x_fhd1200.conf", (1920, 1200)).matrix[0, 0] == 734.789
    for name in ("opencv_calibration.yml", "ros2_topic_echo.yaml"):
        intrinsics = load_intrinsics(cases / name, (672, 376))
        assert (intrinsics.matrix[0, 0], intrinsics.distortion[0]) == pytest.approx((265, -0.05))


@pytest.mark.parametrize("text", ["", "[1, 2]", "k: [1, 2", "width: 0\nheight: 0\nd: []\nk: " + MATRIX])
def test_a_file_that_is_no_calibration_is_refused_in_one_line(text, tmp_path):
    path = tmp_path / "lens.yaml"
    path.write_text(text)
    with pytest.raises(GoferError, match=r"\A.*is not a usable.*\Z"):
        load_intrinsics(path, (672, 376))


@pytest.mark.parametrize(("raw_rate", "mjpeg_rate", "expected"), [(30, 30, None), (10, 30, "mjpeg"), (10, 15, None)])
def test_a_device_is_asked_for_mjpeg_when_only_that_gives_the_rate(raw_rate, mjpeg_rate, expected, monkeypatch):
    def open_device(source, mode, container_format, options, timeout):
        container = mock.MagicMock()
        container.streams.video[0].average_rate = Fraction(mjpeg_rate if "input_format" in options else raw_rate)
        container.decode.return_value = [av.VideoFrame(16, 16, "rgb24")]
        return container

    opener = mock.Mock(side_effect=open_device)
    monkeypatch.setattr(av, "open", opener)
    RealCamera(CameraSettings(source="/dev/video-absent", fps=30)).read()
    assert opener.call_args.args[3].get("input_format") == expected
