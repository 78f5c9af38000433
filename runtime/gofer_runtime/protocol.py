"""openpi's wire format: msgpack maps, with numpy arrays as tagged maps."""

import math
import os
from typing import Any

import msgpack
import numpy as np

from gofer_bridge.errors import GoferError

IMAGE, STATE, PROMPT = "observation/image", "observation/state", "prompt"
IMAGE_AGE, PROGRESS = "observation/image_age", "observation/progress"
WRIST_IMAGE = "observation/wrist_image"
IMAGES = (IMAGE, WRIST_IMAGE)
CAMERA, CAMERA_POSE = "observation/camera", "observation/camera_pose"
MEMORY = "memory"
NETWORK_INPUTS = ("images", "instruction", "state", "image_age", "progress", "noise")
NETWORK_OUTPUTS = ("actions", "done")
KEY_VARIABLE, KEY_SCHEME = "GOFER_API_KEY", "Api-Key"  # in the environment, as any user can read a command line
LARGEST_MESSAGE = 32 * 2**20  # bytes: a 4K frame fits
_MOST_ITEMS = 4096  # in one map or list


def api_key() -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise GoferError(f"{KEY_VARIABLE} must be one line of ASCII")
    return key or None


def pack(message: dict[str, Any]) -> bytes:
    packed: bytes = msgpack.packb(message, default=_from_numpy)
    return packed


def unpack(data: bytes | bytearray | memoryview) -> dict[str, Any]:
    """Arrays are read-only views of the message. Only numeric types are ever built."""
    try:
        message = msgpack.unpackb(data, object_hook=_to_numpy, max_array_len=_MOST_ITEMS, max_map_len=_MOST_ITEMS)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise GoferError(
            f"the message is not msgpack in openpi's format: {str(error)[:200] or type(error).__name__}"
        ) from error
    if not isinstance(message, dict):
        raise GoferError(f"the message must be a map, not {type(message).__name__}")
    return message


def _from_numpy(value: Any) -> dict[bytes, Any]:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        data = np.ascontiguousarray(value).data if value.size else b""
        return {b"__ndarray__": True, b"data": data, b"dtype": value.dtype.str, b"shape": value.shape}
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    raise TypeError(f"cannot send a {type(value).__name__}")


def _to_numpy(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" not in fields and b"__npgeneric__" not in fields:
        return fields
    dtype = np.dtype(str(fields[b"dtype"]))
    if dtype.kind not in "biuf":
        raise ValueError(f"arrays must hold numbers, not {dtype}")
    if b"__npgeneric__" in fields:
        return dtype.type(fields[b"data"])
    array, shape = np.frombuffer(fields[b"data"], dtype), [int(size) for size in fields[b"shape"]]
    if math.prod(shape) != array.size:
        raise ValueError(f"an array of shape {shape} came with {array.size} values")
    return array.reshape(shape)
