"""A real camera's intrinsics, and the warp that makes its frames look like those of the camera that a policy knows."""

import configparser
import contextlib
import difflib
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from gofer_bridge.camera import CameraModel, bent
from gofer_bridge.cameras.probing import probe_realsense_lens
from gofer_bridge.cameras.settings import CameraSettings
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import Vector, from_euler, matrix_of

OPTICAL_AXES = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])
"""Takes a vector from a camera's link frame (ahead, left, up) to OpenCV's (right, down, ahead)."""

_ZED_SECTIONS = {
    (672, 376): "LEFT_CAM_VGA",
    (960, 600): "LEFT_CAM_SVGA",
    (1280, 720): "LEFT_CAM_HD",
    (1920, 1080): "LEFT_CAM_FHD",
    (1920, 1200): "LEFT_CAM_FHD1200",
    (2208, 1242): "LEFT_CAM_2K",
}
_ZED_MATRIX = ("fx", "fy", "cx", "cy")
_RATIONAL_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")  # in OpenCV's order; the plain model has the first 5
_FISHEYE_KEYS = ("k1", "k2", "k3", "k4")
_ROS_KEYS = ("image_width", "image_height", "camera_matrix", "distortion_model", "distortion_coefficients")
_ROS_MESSAGE_KEYS = {
    "width": "image_width",
    "height": "image_height",
    "k": "camera_matrix",
    "d": "distortion_coefficients",
}
_ROS_MODELS = ("plumb_bob", "rational_polynomial", "equidistant")
_OPENCV_YAML_SYNTAX = re.compile(r"^%YAML:.*|!!opencv-matrix", re.MULTILINE)
_ZED_FULL_VIEW_WIDTH = 1280  # pixels; the modes above it crop the sensor
_LEAST_COVERAGE = 0.7
_SAME_SHAPE = 0.02
_LARGEST_FILE = 2**20  # bytes


@dataclass(frozen=True)
class Intrinsics:
    matrix: Array
    distortion: Array
    is_fisheye: bool = False

    def rays(self, pixels: Array) -> Array:
        """For pixels (..., 2), how far right and down each one's ray is, at a metre ahead."""
        lens: Any = cv2.fisheye if self.is_fisheye else cv2
        return np.reshape(
            lens.undistortPoints(pixels.reshape(-1, 1, 2).astype(float), self.matrix, self.distortion), pixels.shape
        )

    def pixels(self, points: Array) -> Array:
        """Where points (..., 3), in OpenCV's axes, land."""
        lens: Any = cv2.fisheye if self.is_fisheye else cv2
        found = lens.projectPoints(points.reshape(-1, 1, 3), np.zeros(3), np.zeros(3), self.matrix, self.distortion)[0]
        return np.reshape(found, (*points.shape[:-1], 2))


def load_intrinsics(path: Path, size: tuple[int, int]) -> Intrinsics:
    """Reads a ZED's factory `.conf`, or a ROS or OpenCV YAML file, for frames of `size` (width, height) pixels."""
    with _open_calibration(path) as text:
        intrinsics = _from_zed(text, size) if _is_zed_file(path) else _from_ros(text, size)
    usable = (
        np.isfinite([*intrinsics.matrix.ravel(), *intrinsics.distortion]).all() and np.diag(intrinsics.matrix).min() > 0
    )
    if not usable or len(intrinsics.distortion) not in ((4,) if intrinsics.is_fisheye else (4, 5, 8)):
        raise GoferError(f"{path} needs positive focal lengths and 4, 5 or 8 distortion values: calibrate again")
    return intrinsics


def read_calibrated_size(path: Path) -> tuple[int, int]:
    """Returns the (width, height) that the calibration at `path` is for; of a ZED's modes, the smallest."""
    with _open_calibration(path) as text:
        if not _is_zed_file(path):
            return _get_ros_size(_parse_ros(text))
        sections = _parse_zed(text)
        sizes = [size for size, section in _ZED_SECTIONS.items() if section in sections]
        if not sizes:
            raise KeyError("LEFT_CAM_VGA")
        return sizes[0]


def ideal_intrinsics(camera: CameraModel) -> Intrinsics:
    edge, fisheye = camera.vertical_fov / 2, camera.fisheye
    focal = camera.height / 2 / (bent(edge, fisheye) if fisheye else math.tan(edge))
    matrix = _matrix(focal, focal, (camera.width - 1) / 2, (camera.height - 1) / 2)
    return Intrinsics(matrix, np.array([*fisheye, 0, 0]), True) if fisheye else Intrinsics(matrix, np.zeros(5))


def get_intrinsics(settings: CameraSettings, size: tuple[int, int], bundle_camera: CameraModel) -> Intrinsics:
    """Returns the lens for frames of `size` (width, height) pixels.

    It comes from the first that applies of: `calibration`, `matches_bundle` (`bundle_camera`), a RealSense's own
    factory intrinsics, and `model`.
    """
    if settings.calibration:
        return load_intrinsics(settings.calibration, size)
    if settings.matches_bundle:
        return _rescaled(ideal_intrinsics(bundle_camera), (bundle_camera.width, bundle_camera.height), size)
    if settings.uses_device_intrinsics:
        lens = probe_realsense_lens(settings)
        matrix = _matrix(*lens.focal_lengths, *lens.principal_point)
        return _rescaled(Intrinsics(matrix, np.array(lens.distortion)), lens.size, size)
    preset = settings.preset
    if preset is None:
        raise GoferError(
            "each of a policy's cameras needs a `calibration` file or a `model`, or else it would misjudge distances"
        )
    if settings.model == "d435i" and size[0] / size[1] < preset.aspect:  # its 4:3 modes crop the sides
        return ideal_intrinsics(replace(preset, width=size[0], height=size[1]))
    intrinsics = _rescaled(ideal_intrinsics(preset), (preset.width, preset.height), size)
    if settings.model == "zed2i" and size[0] > _ZED_FULL_VIEW_WIDTH:
        raise GoferError(
            f"a ZED 2i crops its view at {size[0]} x {size[1]}: add `calibration`, or use a smaller `size`"
        )
    return intrinsics


class Rectifier:
    """Warps frames to the lens and tilt of `target`. A difference in position cannot be undone."""

    def __init__(self, settings: CameraSettings, target: CameraModel) -> None:
        self._settings = settings
        self._target = target
        self._maps: dict[tuple[int, int], tuple[Array, Array]] = {}

    def __call__(self, image: Array) -> Array:
        size = image.shape[1], image.shape[0]
        self.prepare(size)
        return cv2.remap(image, *self._maps[size], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def prepare(self, size: tuple[int, int]) -> None:
        """Computes the warp for frames of `size` (width, height) pixels, or raises `GoferError` if there is none."""
        if size not in self._maps:
            self._maps[size] = self._make_maps(size)

    def check(self) -> None:
        """Refuse now what is sure to be refused once frames come."""
        settings = self._settings
        if settings.frame_size:
            self.prepare(settings.frame_size)
        elif settings.calibration:
            read_calibrated_size(settings.calibration)
        elif settings.uses_device_intrinsics:
            self.prepare(probe_realsense_lens(settings).size)
        else:
            nominal = settings.preset or self._target
            self.prepare((nominal.width, nominal.height))

    def _make_maps(self, size: tuple[int, int]) -> tuple[Array, Array]:
        target = self._target
        real = get_intrinsics(self._settings, size, target)
        tilt = self._settings.tilt or target.tilt
        turn = OPTICAL_AXES @ _axes(target.tilt).T @ _axes(tilt) @ OPTICAL_AXES.T
        rays = ideal_intrinsics(target).rays(np.indices((target.width, target.height)).T)
        points = np.dstack([rays, np.ones(rays.shape[:2])]) @ turn
        x, y = np.moveaxis(real.pixels(points), 2, 0).astype("f4", "C")
        coverage = np.mean((points[..., 2] > 0) & (x > -1) & (x < size[0]) & (y > -1) & (y < size[1]))
        if coverage < _LEAST_COVERAGE:
            raise GoferError(
                f"the policy was trained for another camera, {target.describe()}, and this one sees only "
                f"{coverage:.0%} of that view: use a base policy such as carry-base, or train for this camera"
            )
        return cv2.convertMaps(x, y, cv2.CV_16SC2)


@contextlib.contextmanager
def _open_calibration(path: Path) -> Iterator[str]:
    """Yields the text at `path`, and converts the block's parsing errors to one `GoferError`."""
    if path.stat().st_size > _LARGEST_FILE:
        raise GoferError(f"{path} is too large to be a calibration")
    try:
        yield path.read_text(encoding="utf-8-sig")
    except (
        KeyError,
        ValueError,
        TypeError,
        OverflowError,
        yaml.YAMLError,
        configparser.Error,
        RecursionError,
    ) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise GoferError(f"{path} is not a usable ZED .conf, or ROS or OpenCV calibration: {cause}") from error


def _is_zed_file(path: Path) -> bool:
    return path.suffix.lower() == ".conf"


def _parse_zed(text: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.read_string(text)
    return parser


def _read_zed_section(section: configparser.SectionProxy) -> dict[str, float]:
    # The ZED's tools write decimal commas where the locale has them.
    values = {key: float(value.replace(",", ".")) for key, value in section.items()}
    _check_spelling(values, _ZED_MATRIX + _RATIONAL_KEYS, 0.5)
    return values


def _from_zed(text: str, size: tuple[int, int]) -> Intrinsics:
    sections = _parse_zed(text)
    section_name = _ZED_SECTIONS.get(size, "")
    if section_name not in sections:
        raise ValueError(f"it has no mode for {size[0]} x {size[1]} frames: check `size` and `side_by_side`")
    values = _read_zed_section(sections[section_name])
    matrix = _matrix(*(values[key] for key in _ZED_MATRIX))
    if "LEFT_DISTO" in sections:  # the model that the ZED SDK rectifies with; a mode's own values approximate it
        values = _read_zed_section(sections["LEFT_DISTO"])
    given_keys = values.keys() & _RATIONAL_KEYS
    is_fisheye = "k4" in given_keys and given_keys <= set(_FISHEYE_KEYS)
    keys: Sequence[str] = _FISHEYE_KEYS if is_fisheye else _RATIONAL_KEYS
    if given_keys <= set(_RATIONAL_KEYS[:5]):
        keys = _RATIONAL_KEYS[:5]
    return Intrinsics(matrix, np.array([values.get(key, 0.0) for key in keys]), is_fisheye)


def _parse_ros(text: str) -> dict[str, Any]:
    """Returns the fields of a `camera_info` file, an echoed `CameraInfo` message or an OpenCV file, by `_ROS_KEYS`."""
    document = next(yaml.safe_load_all(_OPENCV_YAML_SYNTAX.sub("", text.expandtabs(2))), None)
    if not isinstance(document, dict):
        raise ValueError("it is not a YAML mapping")
    fields = {str(key): value for key, value in document.items()}
    fields = {_ROS_MESSAGE_KEYS.get(key.lower(), key): value for key, value in fields.items()} | fields
    _check_spelling(fields, _ROS_KEYS, 0.8)
    return fields


def _get_ros_size(fields: dict[str, Any]) -> tuple[int, int]:
    size = int(fields["image_width"]), int(fields["image_height"])
    if min(size) <= 0:
        raise ValueError(f"its image size is {size[0]} x {size[1]}")
    return size


def _get_ros_array(field: Any) -> Array:
    return np.array([float(value) for value in (field["data"] if isinstance(field, dict) else field)])


def _from_ros(text: str, size: tuple[int, int]) -> Intrinsics:
    fields = _parse_ros(text)
    model = fields.get("distortion_model", "equidistant" if fields.get("fisheye_model") else "plumb_bob")
    if model not in _ROS_MODELS:
        raise ValueError(f"the distortion model {model} is not one of {', '.join(_ROS_MODELS)}")
    matrix = _get_ros_array(fields["camera_matrix"]).reshape(3, 3)
    intrinsics = Intrinsics(matrix, _get_ros_array(fields["distortion_coefficients"]), model == "equidistant")
    return _rescaled(intrinsics, _get_ros_size(fields), size)


def _check_spelling(found: Collection[str], wanted: Sequence[str], likeness: float) -> None:
    """These files have many keys that Gofer does not read, so only one that is like a missing key is a mistake."""
    for key in (key for key in found if key not in wanted):
        for meant in difflib.get_close_matches(str(key), [each for each in wanted if each not in found], 1, likeness):
            raise ValueError(f"{key} is not a key; the nearest is `{meant}`")


def _rescaled(intrinsics: Intrinsics, old: tuple[int, int], new: tuple[int, int]) -> Intrinsics:
    x, y = np.divide(new, old)
    if not abs(x / y - 1) <= _SAME_SHAPE:
        raise GoferError(
            f"the camera gives {new[0]} x {new[1]} frames, but its optics are for {old[0]} x {old[1]}: "
            "check `size`, `side_by_side` and `calibration`"
        )
    return replace(intrinsics, matrix=_matrix(x, y, (x - 1) / 2, (y - 1) / 2) @ intrinsics.matrix)


def _matrix(fx: float, fy: float, cx: float, cy: float) -> Array:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def _axes(tilt: Vector) -> Array:
    return matrix_of(from_euler(*map(float, tilt)))
