import contextlib
import http.server
import math
import sys
import threading
import time
from dataclasses import replace
from unittest import mock
from xml.etree import ElementTree

import av
import cv2
import numpy as np
import pytest
import yaml

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.cameras import mounting
from gofer_bridge.cameras.calibration import Rectifier, ideal_intrinsics, load_intrinsics
from gofer_bridge.cameras.settings import CameraSettings, load_cameras
from gofer_bridge.cameras.sources import RealCamera
from gofer_bridge.errors import GoferError
from gofer_sdk.houses.cameras import HEAD_FISHEYE
from gofer_sdk.scenes.renderer import RoomRenderer
from gofer_sdk.scenes.room import furnished_room
from gofer_sdk.tasks.navigation import standing_at
from support import write_video

RED_BESIDE_BLUE = np.hstack([np.full((48, 64, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255))])
ZED = "[LEFT_CAM_HD]\nfx=530\n\n[LEFT_CAM_VGA]\nfx=264,5\nfy=264.25\ncx=330\ncy=190\nk1=-0.05\nk2=0.02\n"


def next_frame(camera):
    for _ in range(40):
        if captured := camera.capture():
            return captured[1]
    pytest.fail("no frame came")


def test_a_video_file_plays_at_its_own_pace_and_a_stereo_frame_gives_its_left_half_in_rgb(tmp_path):
    write_video(tmp_path / "a.mp4", [RED_BESIDE_BLUE] * 10, 30)
    camera = RealCamera(CameraSettings(source=str(tmp_path / "a.mp4"), side_by_side=True, latency=0.1))
    times, images = zip(*(camera.capture() for _ in range(10)), strict=True)
    assert times[-1] - times[0] > 0.25
    assert times[-1] < time.monotonic() - 0.1
    assert images[0].shape == (48, 64, 3)
    assert np.median(images[0], axis=(0, 1)) == pytest.approx((255, 0, 0), abs=4)


@contextlib.contextmanager
def streaming(port):
    jpeg, stopped = cv2.imencode(".jpg", RED_BESIDE_BLUE[..., ::-1])[1].tobytes(), threading.Event()

    class Stream(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=f\r\n\r\n")
            while not stopped.wait(0.01):
                self.wfile.write(
                    b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                )

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Stream) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        stopped.set()
        server.shutdown()


def test_a_stream_that_goes_away_is_reported_once_without_its_password_and_reconnects(caplog):
    with streaming(0) as port:
        camera = RealCamera(CameraSettings(source=f"http://me:secret@127.0.0.1:{port}/head.mjpg"))
        assert next_frame(camera)[0, 0] == pytest.approx((255, 0, 0), abs=4)
    while camera.capture():
        pass
    assert camera.capture() is None
    assert len(caplog.records) == 1
    assert "secret" not in caplog.text
    with streaming(port):
        assert next_frame(camera).shape == RED_BESIDE_BLUE.shape


def test_a_device_is_opened_through_v4l2_and_again_after_it_is_plugged_back_in(tmp_path, monkeypatch):
    assert av.ContainerFormat("v4l2").is_input
    camera = RealCamera(CameraSettings(source="/dev/video-absent", size=(128, 48), fps=15))
    assert camera.capture() is None
    write_video(tmp_path / "a.mp4", [RED_BESIDE_BLUE] * 3, 30)
    monkeypatch.setattr(av, "open", opener := mock.Mock(return_value=av.open(tmp_path / "a.mp4")))
    assert camera.capture()[1].shape == RED_BESIDE_BLUE.shape
    assert opener.call_args.args[2:] == ("v4l2", {"framerate": "15", "video_size": "128x48"})


def test_a_realsense_is_asked_for_rgb_by_serial_and_stopped_when_it_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrealsense2", rs := mock.Mock())
    frames = mock.Mock()
    frames.get_color_frame().get_data.return_value = RED_BESIDE_BLUE
    rs.pipeline().wait_for_frames.side_effect = [frames, RuntimeError("Frame didn't arrive")]
    camera = RealCamera(CameraSettings(source="realsense:123", size=(640, 360)))
    assert (camera.capture()[1] == RED_BESIDE_BLUE).all()
    assert camera.capture() is None
    rs.config().enable_device.assert_called_once_with("123")
    rs.config().enable_stream.assert_called_once_with(rs.stream.color, 640, 360, rs.format.rgb8, 30)
    rs.pipeline().stop.assert_called_once()


def test_a_zed_calibration_reads_the_same_however_it_was_saved(tmp_path):
    (path := tmp_path / "SN1.conf").write_text(ZED, encoding="utf-8-sig", newline="\r\n")
    intrinsics = load_intrinsics(path, (672, 376))
    assert intrinsics.matrix.tolist() == [[264.5, 0, 330], [0, 264.25, 190], [0, 0, 1]]
    assert intrinsics.distortion.tolist() == [-0.05, 0.02, 0, 0, 0]
    with pytest.raises(GoferError, match="1344 x 376"):
        load_intrinsics(path, (1344, 376))


def ros_calibration(path, camera, distortion):
    fields = {
        "image_width": camera.width,
        "image_height": camera.height,
        "distortion_coefficients": {"data": distortion},
    }
    path.write_text(
        yaml.safe_dump(fields | {"camera_matrix": {"data": ideal_intrinsics(camera).matrix.ravel().tolist()}})
    )
    return path


def test_another_lens_and_tilt_are_mapped_to_the_view_that_the_policy_knows(tmp_path, rng):
    real = replace(
        HEAD_CAMERA, width=640, height=480, vertical_fov=math.radians(100), tilt=tuple(np.radians([2, 30, -3]))
    )
    room, stand, distortion, views = furnished_room(rng), standing_at((0.0, 0.0, 0.0)), [0.06, 0.0, 0.002, 0.0, 0.0], []
    for camera in (real, HEAD_CAMERA):
        renderer = RoomRenderer((camera.width, camera.height))
        renderer.show(room, camera=camera)
        views.append(renderer.render(stand))
    matrix, grid = ideal_intrinsics(real).matrix, np.mgrid[:480, :640][::-1].reshape(2, -1).T.astype(np.float32)
    lens = cv2.undistortPoints(grid[:, None], matrix, np.array(distortion), P=matrix).reshape(480, 640, 2)
    frame, calibration = (
        cv2.remap(views[0], lens, None, cv2.INTER_LINEAR),
        ros_calibration(tmp_path / "c.yaml", real, distortion),
    )

    def error(**settings):
        mapped = Rectifier(CameraSettings(source="", calibration=calibration, **settings), HEAD_CAMERA)(frame)
        return np.abs(cv2.blur(mapped, (5, 5)).astype(int) - cv2.blur(views[1], (5, 5))).mean()

    assert error(tilt_degrees=(2, 30, -3)) < min(1.5, error() / 3)


@pytest.mark.parametrize("fisheye", [None, (-0.02, 0.004)])
def test_a_pinhole_or_another_fisheye_is_mapped_to_a_policys_fisheye(tmp_path, fisheye):
    real = replace(HEAD_CAMERA, width=640, height=480, vertical_fov=math.radians(115), fisheye=fisheye)
    lens, ray = ideal_intrinsics(real), np.array([[[0.9, -0.3, 1.0]]])
    path = ros_calibration(tmp_path / "c.yaml", real, lens.distortion.tolist())
    path.write_text(path.read_text() + "distortion_model: equidistant" * bool(fisheye))
    spot = (cv2.fisheye if fisheye else cv2).projectPoints(ray, np.zeros(3), np.zeros(3), lens.matrix, lens.distortion)
    frame = cv2.circle(np.zeros((480, 640), np.uint8), spot[0].ravel().round().astype(int), 4, 255, -1)
    mapped = Rectifier(CameraSettings(source="", calibration=path), HEAD_FISHEYE.as_input((192, 112)).model)(frame)
    at_origin = mock.Mock(**{"body.return_value": mock.Mock(xpos=np.zeros(3), xmat=np.eye(3))})
    eye, axes = HEAD_FISHEYE.pose(at_origin)
    drawn_at = HEAD_FISHEYE.project(at_origin, eye + axes @ (1.0, -0.9, 0.3)) * (384, 224) - 0.5
    assert np.argwhere(mapped > 127).mean(0)[::-1] == pytest.approx(drawn_at, abs=1)


def test_a_head_camera_that_would_mislead_the_policy_is_refused(tmp_path):
    narrow = ros_calibration(tmp_path / "c.yaml", replace(HEAD_CAMERA, vertical_fov=math.radians(42)), [0.0] * 5)
    for settings, message in (
        ({}, "needs a `calibration`"),
        ({"calibration": narrow}, "sees only 30%"),
        ({"matches_bundle": True, "size": (1344, 376)}, "side_by_side"),
    ):
        with pytest.raises(GoferError, match=message):
            Rectifier(CameraSettings(source="", **{"size": (672, 376)} | settings), HEAD_CAMERA).check()


def test_a_cameras_file_names_files_relative_to_itself_and_lists_its_keys_when_one_is_misspelt(tmp_path):
    text = '[head]\nsource = "/dev/video0"\ncalibration = "SN1.conf"\n\n[wrist]\nsource = "clip é.mp4"\n'
    (path := tmp_path / "cameras.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    head, wrist = load_cameras(path).values()
    assert (head.source, head.calibration, wrist.source) == (
        "/dev/video0",
        tmp_path / "SN1.conf",
        str(tmp_path / "clip é.mp4"),
    )
    path.write_text(text + "sidebyside = true\n")
    with pytest.raises(GoferError, match=r"wrist\.sidebyside.*side_by_side"):
        load_cameras(path)


def test_the_printed_target_has_the_squares_that_the_solver_assumes():
    page = ElementTree.fromstring(mounting.target_svg())
    squares = [
        [float(square.get(key)) for key in ("x", "y", "width")]
        for square in page
        if square.get("y") and square.get("width")
    ]
    assert (page.get("width"), len(squares)) == ("420mm", 12)
    assert np.ptp(squares, axis=0).tolist() == [5 * 55, 3 * 55, 0]
    assert np.min(squares, axis=0)[:2].min() > 20
