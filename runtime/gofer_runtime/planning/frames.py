"""The sharp-frame buffer: of the last 0.3 s, the policy gets the least blurred frame.

A policy with two cameras gets the newest of each, so that both show one moment and its hand is where it sees it.
"""

import collections

import cv2
import numpy as np

from gofer_bridge.compiled import Array, kernel, new_record
from gofer_runtime.planning.images import prepare_image

WINDOW = 0.3  # s
SLOTS = 32  # holds the window at up to 100 frames a second


def frame_type(width: int, height: int) -> np.dtype[np.void]:
    return np.dtype([("time", "f8"), ("score", "f8"), ("pixels", "u1", (height, width, 3))], align=True)


class FrameIntake:
    """Scores and prepares each frame once, as it arrives, so that choosing one later costs almost nothing."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._recent_scores: collections.deque[float] = collections.deque(maxlen=SLOTS)
        self.frame = new_record(frame_type(width, height))

    def take(self, time: float, rgb: Array) -> bool:
        """Fill `frame`, unless the camera has only repeated itself.

        Sensor noise makes every real frame's score differ, so an equal score marks a frame that a stalled driver has
        handed out again. Taking it would make an old view look new.
        """
        score = sharpness(rgb)
        if score in self._recent_scores:
            return False
        self._recent_scores.append(score)
        self.frame["time"], self.frame["score"], self.frame["pixels"] = time, score, prepare_image(rgb, *self._size)
        return True


@kernel
def choose(frames: Array, now: float, newest: bool) -> int:
    """The sharpest or the newest slot in the window, or -1 if there is none. An empty slot has a score of zero."""
    best, most = -1, -np.inf
    for slot in range(len(frames)):
        frame = frames[slot]
        merit = frame.time if newest else frame.score
        if frame.score > 0 and now - frame.time <= WINDOW and merit > most:
            best, most = slot, merit
    return best


def sharpness(rgb: Array) -> float:
    """The variance of the Laplacian of the grey image."""
    return _laplacian_variance(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))


@kernel
def _laplacian_variance(grey: Array) -> float:
    """In one pass, over the pixels that have four neighbours."""
    height, width = grey.shape
    total, squares = 0, 0
    for y in range(1, height - 1):
        above, row, below = grey[y - 1], grey[y], grey[y + 1]
        for x in range(width - 2):
            value = np.int32(above[x + 1]) + below[x + 1] + row[x] + row[x + 2] - 4 * np.int32(row[x + 1])
            total += value
            squares += value * value
    count = (height - 2) * (width - 2)
    return squares / count - (total / count) ** 2
