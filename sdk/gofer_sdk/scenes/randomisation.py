"""VLK's visual randomisation, its Table 1. A look is drawn for each episode; only the noise changes within it."""

import enum
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array
from gofer_bridge.spatial import about, matrix_of, turn
from gofer_sdk.scenes.room import Room

_SHIFT, _TURN, _FOCAL = 0.02, math.radians(3), 0.02  # m, rad, share
_DOME = (400, 1500)  # a dome light's intensity
_DOME_AS_SCANNED = 1000
_DIRECT, _ELEVATION = 0.35, math.radians(45)  # the share of the dome's light that has a direction
_LUMA = np.array([0.299, 0.587, 0.114])
_NOISE_POOL = 4  # frames' worth


class Randomisation(enum.StrEnum):
    ALL = "all"
    CAMERA = "camera"
    LIGHTING = "lighting"  # the dome, and the changes to the image
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class Look:
    camera: CameraModel = HEAD_CAMERA
    gain: float = 1.0
    light_yaw: float | None = None
    brightness: float = 1.0
    contrast: float = 1.0
    saturation: float = 1.0
    hue: float = 0.0  # of a full turn
    noise: float = 0.0  # of the full range
    blur: float = 0.0  # px

    @staticmethod
    def draw(
        rng: np.random.Generator, which: Randomisation = Randomisation.ALL, camera: CameraModel = HEAD_CAMERA
    ) -> Look:
        """Samples a look that randomises the parts named by `which`, around the nominal `camera`."""
        misaligned_camera = misaligned(rng, _SHIFT, _TURN, camera)
        lighting = Look(
            gain=rng.uniform(*_DOME) / _DOME_AS_SCANNED,
            light_yaw=rng.uniform(-math.pi, math.pi),
            brightness=rng.uniform(0.8, 1.2),
            contrast=rng.uniform(0.8, 1.3),
            saturation=rng.uniform(0.7, 1.4),
            hue=rng.uniform(-0.05, 0.05),
            noise=rng.uniform(0, 0.05),
            blur=rng.uniform(0, 1),
        )
        look = lighting if which in (Randomisation.ALL, Randomisation.LIGHTING) else Look()
        return replace(look, camera=misaligned_camera if which in (Randomisation.ALL, Randomisation.CAMERA) else camera)

    def lit(self, room: Room) -> Room:
        """With the dome's direction. A scan's light is baked in, so its floor keeps the brightness that it has."""
        if self.light_yaw is None:
            return room
        direction = turn((-math.cos(_ELEVATION), 0.0, -math.sin(_ELEVATION)), self.light_yaw)
        lighting = replace(room.lighting, direction=direction)
        if room.splats is not None:
            lighting = replace(lighting, direct=_DIRECT, ambient=1 - _DIRECT * math.sin(_ELEVATION))
        return replace(room, lighting=lighting)


class Developer:
    """Gives frames a look. The dome's gain is applied here, in linear light, and so to splats and meshes alike."""

    def __init__(self, look: Look, rng: np.random.Generator, size: tuple[int, int]) -> None:
        self._look, self._rng, self._is_plain = look, rng, look == Look(camera=look.camera)
        hue = matrix_of(about((3**-0.5, 3**-0.5, 3**-0.5), math.tau * look.hue))
        saturation = look.saturation * np.eye(3) + (1 - look.saturation) * _LUMA
        self._gain_table = np.rint(255 * scale_linear_light(np.arange(256) / 255, look.gain)).astype(np.uint8)
        self._colours = look.brightness * look.contrast * hue @ saturation
        noise = rng.standard_normal(_NOISE_POOL * 3 * math.prod(size), np.float32)
        self._noise = np.rint(255 * look.noise * noise).astype(np.int8)

    def __call__(self, image: Array) -> Array:
        look = self._look
        if self._is_plain:
            return image
        image = cv2.LUT(image, self._gain_table)
        grey = look.brightness * (cv2.mean(image)[:3] @ _LUMA)
        image = cv2.transform(image, np.c_[self._colours, np.full(3, (1 - look.contrast) * grey)])
        if look.blur:
            image = cv2.GaussianBlur(image, (5, 5), look.blur)
        start = self._rng.integers(len(self._noise) - image.size)
        return cv2.add(image, self._noise[start : start + image.size].reshape(image.shape), dtype=cv2.CV_8U)


def scale_linear_light(colours: Array, gain: Array | float) -> Array:
    """Returns the sRGB values `colours`, from 0 to 1, with their linear intensity multiplied by `gain` and clipped."""
    colours = colours.clip(0, 1)
    linear = np.where(colours <= 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)
    linear = np.minimum(gain * linear, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def misaligned(rng: np.random.Generator, shift: float, angle: float, camera: CameraModel = HEAD_CAMERA) -> CameraModel:
    """Returns `camera` moved by up to `shift` (m) and `angle` (rad) on each axis, with a focal length error."""
    x, y, z = camera.position + rng.uniform(-shift, shift, 3)
    roll, pitch, yaw = camera.tilt + rng.uniform(-angle, angle, 3)
    fov = 2 * math.atan(math.tan(camera.vertical_fov / 2) / rng.uniform(1 - _FOCAL, 1 + _FOCAL))
    return replace(camera, position=(x, y, z), tilt=(roll, pitch, yaw), vertical_fov=fov)
