"""Image preparation. Training, the robot and the server all call this one function."""

import cv2

from gofer_bridge.compiled import Array

cv2.setNumThreads(0)  # its pool would compete with the control loops, and does not survive a fork


def prepare_image(rgb: Array, width: int, height: int) -> Array:
    """The whole frame at the policy's size, as uint8 RGB. A frame that already has that size is left alone."""
    while rgb.shape[1] >= 2 * width and rgb.shape[0] >= 2 * height:
        # Exact halving averages every pixel, and is several times faster than an area filter at any other ratio.
        rgb = cv2.resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    if rgb.shape[:2] == (height, width):
        return rgb
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_LINEAR)
