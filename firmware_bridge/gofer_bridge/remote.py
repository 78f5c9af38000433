"""The G1's hand-held remote. Its 40 bytes arrive with every state."""

import numpy as np

from gofer_bridge.compiled import Array, kernel

STICKS = np.dtype(
    {
        "names": ["left_x", "right_x", "right_y", "left_y"],
        "formats": ["<f4"] * 4,
        "offsets": [4, 8, 12, 20],
        "itemsize": 40,
    }
)
"""Each runs from -1 to 1; x is to the right and y is away from the holder."""

L2, B = 1 << 5, 1 << 1  # of bytes 2 and 3
_DEAD_ZONE = 0.1


@kernel
def is_connected(remote: Array) -> bool:
    """The robot relays all zeros while it hears no remote."""
    for byte in remote:  # noqa: SIM110 (numba compiles no generator)
        if byte:
            return True
    return False


@kernel
def asks_to_stop(remote: Array) -> bool:
    """L2 and B together, which also damps a G1 under its own controller."""
    return bool(remote[2] & L2 and remote[3] & B)


def stick_velocity(remote: Array) -> Array:
    """Forward, leftward and turning left, as shares of the top speeds. The left stick walks and the right one turns."""
    sticks = remote.view(STICKS)[0]
    shares = np.nan_to_num([sticks["left_y"], -sticks["left_x"], -sticks["right_x"]], posinf=0, neginf=0).clip(-1, 1)
    return np.sign(shares) * np.maximum(np.abs(shares) - _DEAD_ZONE, 0) / (1 - _DEAD_ZONE)
