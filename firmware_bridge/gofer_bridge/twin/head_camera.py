"""What a real sensor does to a sharp view: blur from its own motion, and noise."""

import math

import cv2
import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array, Record
from gofer_bridge.robot.description import WAIST
from gofer_bridge.scene import Renderer
from gofer_bridge.spatial import from_euler, inverse, rotate, vector_at

FRAME_PERIOD = 1 / 15  # s
EXPOSURE = 1 / 50  # s, as indoors
_NOISE_LEVELS = 5  # of 255, uniform
_NOISE_POOL = 2**21


class TwinCamera:
    def __init__(
        self,
        renderer: Renderer,
        rng: np.random.Generator,
        exposure: float = EXPOSURE,
        camera: CameraModel = HEAD_CAMERA,
    ) -> None:
        """`exposure` is in s. `camera` is the one that `renderer` draws through; it sets the blur's direction."""
        self._camera = camera
        self._renderer, self._rng, self._exposure = renderer, rng, exposure
        self._noise = rng.integers(_NOISE_LEVELS, size=_NOISE_POOL, dtype=np.uint8)

    def observe(self, truth: Record) -> Array:
        self._renderer.place_box(truth["box"])
        return self.expose(truth["qpos"], truth["qvel"])

    def expose(self, qpos: Array, qvel: Array) -> Array:
        """One RGB frame. Blur comes from the camera's turning; at walking speed its travel adds far less."""
        image = self._renderer.render(qpos)
        waist_yaw, waist_roll, waist_pitch = qvel[6 + WAIST : 9 + WAIST]
        spin = vector_at(np.add(qvel[3:6], (waist_roll, waist_pitch, waist_yaw)), 0)
        _, pitch_rate, yaw_rate = rotate(inverse(from_euler(*self._camera.tilt)), spin)
        turned = self._exposure * np.array([yaw_rate / self._camera.aspect, -pitch_rate])
        image = _smear(image, turned * image.shape[1::-1] / 2 / math.tan(self._camera.vertical_fov / 2))
        if image.size >= len(self._noise):
            self._noise = np.resize(self._noise, 2 * image.size)
        start = self._rng.integers(len(self._noise) - image.size)
        return cv2.add(image, self._noise[start : start + image.size].reshape(image.shape))


def _smear(image: Array, travel: Array) -> Array:
    """Average along a line of `travel` pixels."""
    reach = min(math.ceil(np.abs(travel).max() / 2), 15)
    taps = np.linspace(-0.5, 0.5, 4 * reach + 1)[:, None, None] * travel[:, None]
    columns, rows = np.maximum(1 - np.abs(taps - np.arange(-reach, reach + 1)), 0).transpose(1, 0, 2)
    weights = rows.T @ columns
    return cv2.filter2D(image, -1, (weights / weights.sum()).astype(np.float32))
