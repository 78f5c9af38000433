"""Small things to fetch. Each stands on its origin, and comes in many shapes."""

import math
from collections.abc import Callable

import numpy as np

from gofer_bridge.scene import Shape, Solid
from gofer_bridge.spatial import from_euler, turn
from gofer_sdk.scenes.furniture import block, drum

KILOGRAMS = (0.06, 0.3)
_WALL = 0.003  # m, half of a vessel's thickness
_STAVES = 10


def _bowl(rng: np.random.Generator) -> list[Solid]:
    rim = rng.uniform(0.065, 0.1)
    return _vessel(rim * rng.uniform(0.5, 0.8), rim, rng.uniform(0.05, 0.085))


def _mug(rng: np.random.Generator) -> list[Solid]:
    rim, height, out = rng.uniform(0.036, 0.046), rng.uniform(0.08, 0.11), rng.uniform(0.022, 0.032)
    arms = [block(out / 2, 0.006, z * height - 0.004, z * height + 0.004, rim + out / 2) for z in (0.25, 0.8)]
    grip = block(0.004, 0.006, 0.25 * height, 0.8 * height, rim + out)
    return [*_vessel(rim * rng.uniform(0.9, 1), rim, height), *arms, grip]


def _can(rng: np.random.Generator) -> list[Solid]:
    return [drum(rng.uniform(0.025, 0.033), 0, rng.uniform(0.07, 0.13))]


def _bottle(rng: np.random.Generator) -> list[Solid]:
    radius, shoulder = rng.uniform(0.025, 0.032), rng.uniform(0.1, 0.14)
    neck = drum(rng.uniform(0.01, 0.015), shoulder, shoulder + rng.uniform(0.045, 0.07))
    return [drum(radius, 0, shoulder), Solid(Shape.ELLIPSOID, (radius, radius, 0.03), (0, 0, shoulder)), neck]


def _apple(rng: np.random.Generator) -> list[Solid]:
    """Its flat foot stands for the dimple that keeps a real one from rolling."""
    radius = rng.uniform(0.028, 0.034)
    half = radius * rng.uniform(0.85, 1.05)
    flesh = Solid(Shape.ELLIPSOID, (radius, radius, half), (0, 0, half + 0.001))
    return [flesh, drum(0.55 * radius, 0, 0.008), drum(0.002, 2 * half - 0.002, 2 * half + 0.012)]


def _carton(rng: np.random.Generator) -> list[Solid]:
    return [block(rng.uniform(0.035, 0.06), rng.uniform(0.018, 0.028), 0, rng.uniform(0.09, 0.17))]


def _banana(rng: np.random.Generator) -> list[Solid]:
    half, length, bend = rng.uniform(0.015, 0.019), rng.uniform(0.025, 0.034), rng.uniform(0.3, 0.6)
    ends = [
        Solid(
            Shape.BOX,
            (length, 0.8 * half, half),
            (side * length * (0.85 + math.cos(bend)), length * math.sin(bend), half),
            from_euler(0.0, 0.0, side * bend),
        )
        for side in (-1, 1)
    ]
    return [block(length, half, 0, 2 * half), *ends]


def _sponge(rng: np.random.Generator) -> list[Solid]:
    return [block(rng.uniform(0.04, 0.06), rng.uniform(0.022, 0.03), 0, rng.uniform(0.035, 0.05))]


THINGS: dict[str, Callable[[np.random.Generator], list[Solid]]] = {
    "bowl": _bowl,
    "mug": _mug,
    "can": _can,
    "bottle": _bottle,
    "apple": _apple,
    "carton": _carton,
    "banana": _banana,
    "sponge": _sponge,
}


def _vessel(foot: float, rim: float, height: float) -> list[Solid]:
    """A ring of staves, since a shape that collides must be convex."""
    rise = height - 2 * _WALL
    size = _WALL, (0.7 * rim + 0.3 * foot) * math.tan(math.pi / _STAVES), math.hypot(rim - foot, rise) / 2
    middle, lean = ((foot + rim) / 2, 0.0, 2 * _WALL + rise / 2), math.atan2(rim - foot, rise)
    yaws = np.arange(_STAVES) * math.tau / _STAVES
    staves = [Solid(Shape.BOX, size, turn(middle, yaw), from_euler(0.0, lean, yaw)) for yaw in yaws]
    return [drum(foot + _WALL, 0, 3 * _WALL), *staves]
