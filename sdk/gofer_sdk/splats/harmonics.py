"""Real spherical harmonics up to degree 3, with the signs and order that splat files use."""

import math

from gofer_bridge.compiled import Array, kernel
from gofer_sdk.splats.lanes import Lanes, load, store

_ONE = math.sqrt(3 / 4 / math.pi)
_TWO = tuple(math.sqrt(square / math.pi) for square in (5 / 16, 15 / 4, 15 / 16))  # by order, from 0
_THREE = tuple(math.sqrt(square / math.pi) for square in (7 / 16, 21 / 32, 105 / 16, 35 / 32))


@kernel
def add_harmonics(weights: Array, first: int, terms: int, x: Lanes, y: Lanes, z: Lanes, out: Array, red: int) -> None:
    """Add the sum for the unit direction (x, y, z) to three rows of `out`. Each term has three rows of weights."""
    xx, yy, zz = x * x, y * y, z * z
    basis = (
        -_ONE * y,
        _ONE * z,
        -_ONE * x,
        _TWO[1] * x * y,
        -_TWO[1] * y * z,
        _TWO[0] * (3 * zz - 1),
        -_TWO[1] * x * z,
        _TWO[2] * (xx - yy),
        -_THREE[3] * y * (3 * xx - yy),
        2 * _THREE[2] * x * y * z,
        -_THREE[1] * y * (5 * zz - 1),
        _THREE[0] * z * (5 * zz - 3),
        -_THREE[1] * x * (5 * zz - 1),
        _THREE[2] * z * (xx - yy),
        -_THREE[3] * x * (xx - 3 * yy),
    )
    for channel in range(3):
        total = load(out, red + channel)
        for term in range(terms):
            total = total + basis[term] * load(weights, first + 3 * term + channel)
        store(out, red + channel, total)
