"""Validates the values of a request."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime import protocol
from gofer_runtime.bundle.manifest import CameraInput
from gofer_runtime.planning.images import prepare_image

_ASPECT_TOLERANCE = 0.05


def check_keys(observation: dict[str, Any], required: Sequence[str], optional: Sequence[str]) -> None:
    """Checks that `observation` has the `required` keys and a text prompt. The error also lists `optional`."""
    for key in required:
        if key not in observation:
            raise GoferError(f"the request has no {key!r}: the keys are {', '.join([*required, *optional])}")
    if not isinstance(observation[protocol.PROMPT], str):
        raise GoferError(f"{protocol.PROMPT!r} must be text")


def read_image(observation: dict[str, Any], key: str, camera: CameraInput) -> Array:
    """Returns the image under `key` at the input size of `camera`. It must be a whole frame of that camera."""
    image = observation[key]
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise GoferError(f"{key!r} must be a uint8 RGB array of height x width x 3")
    height, width, _ = image.shape
    stretch = width / height / (camera.frame_width / camera.frame_height)
    if (width, height) != (camera.width, camera.height) and abs(stretch - 1) > _ASPECT_TOLERANCE:
        raise GoferError(
            f"the image is {width} x {height}, but the policy expects whole {camera.frame_width} x "
            f"{camera.frame_height} frames: send one of that shape, without padding or cropping"
        )
    return prepare_image(image, camera.width, camera.height)


def read_numbers(observation: dict[str, Any], key: str, count: int) -> Array:
    """Returns the `count` numbers under `key` as float32 (1, count), or zeros if the key is absent."""
    try:
        values = np.asarray(observation.get(key, [0.0] * count), np.float32).reshape(1, count)
    except (ValueError, TypeError) as error:
        raise GoferError(f"{key!r} must hold {count} numbers") from error
    if not np.isfinite(values).all():
        raise GoferError(f"{key!r} holds a value that is not finite")
    return values
