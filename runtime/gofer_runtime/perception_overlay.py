"""Draws what a base policy perceives on the frame that it was given."""

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_runtime.planning.reply import BaseReplyFields

DETECTION_COLOUR = (255, 60, 200)
FREE_FLOOR_COLOUR = (40, 255, 90)
_COLUMNS_PER_LINE_PIXEL = 224  # of the image, for each pixel of line thickness
_TEXT_HEIGHT = 8  # pixels, for each pixel of line thickness


def draw_perception(rgb: Array, fields: BaseReplyFields) -> Array:
    """A copy of the image `rgb` (height, width, 3) with the free-floor line and the detection box of `fields`."""
    image = rgb.copy()
    height, width, _ = image.shape
    thickness = max(width // _COLUMNS_PER_LINE_PIXEL, 1)
    if fields.free_floor:
        column_centres = (np.arange(len(fields.free_floor)) + 0.5) / len(fields.free_floor)
        line = _convert_to_pixels(np.c_[column_centres, fields.free_floor], width, height)
        cv2.polylines(image, [line], isClosed=False, color=FREE_FLOOR_COLOUR, thickness=thickness)
    if fields.detection:
        corners = _convert_to_pixels(np.reshape(fields.detection.box, (2, 2)), width, height)
        (left, top), (right, bottom) = corners.tolist()
        cv2.rectangle(image, (left, top), (right, bottom), DETECTION_COLOUR, thickness)
        text_height = _TEXT_HEIGHT * thickness
        font_scale = cv2.getFontScaleFromHeight(cv2.FONT_HERSHEY_SIMPLEX, text_height)
        origin = left + 2 * thickness, top + text_height + thickness
        label = f"{fields.detection.score:.2f}"
        cv2.putText(image, label, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, DETECTION_COLOUR, thickness)
    return image


def _convert_to_pixels(points: Array, width: int, height: int) -> Array:
    """From `points` (n, 2), as fractions of the image, to the nearest pixels inside it."""
    return np.round(np.clip(points, 0, 1) * (width - 1, height - 1)).astype(np.int32)
