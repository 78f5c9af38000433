"""The things in a room. Each kind comes in many shapes; nothing about its colour or texture depends on its kind."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gofer_bridge.scene import Shape, Solid
from gofer_bridge.spatial import from_euler
from gofer_sdk.scenes.surfaces import Surface

_CORNERS = ((1, 1), (1, -1), (-1, 1), (-1, -1))


@dataclass(frozen=True)
class Design:
    """Solids about the origin, in two groups that each get one finish. The footprint is a rectangle or a disc."""

    main: list[Solid]
    trim: list[Solid]
    half_depth: float
    half_width: float
    height: float
    is_round: bool = False
    is_support: bool = False  # a box can stand on its top
    bottom: float = 0.0  # m above the floor, for an object on a support. `height` is from the floor too.
    surfaces: tuple[Surface, ...] = ()  # if there are any, they are drawn instead of the solids


type Designer = Callable[[np.random.Generator], Design]


def _box(rng: np.random.Generator) -> Design:
    depth, width, height = rng.uniform(0.13, 0.26, 3)
    lid = block(depth + 0.008, width + 0.008, 2 * height - 0.05, 2 * height + 0.003)
    strap = block(depth + 0.003, 0.025, 0, 2 * height + 0.003)
    trim = [[], [lid], [strap]][rng.integers(3)]
    return Design([block(depth, width, 0, 2 * height)], trim, depth + 0.008, width + 0.008, 2 * height + 0.003)


def _chair(rng: np.random.Generator) -> Design:
    depth, width = rng.uniform(0.19, 0.26, 2)
    seat, top = rng.uniform(0.4, 0.5), rng.uniform(0.78, 1.05)
    main, back = [block(depth, width, seat - rng.uniform(0.03, 0.1), seat)], 0.02 - depth
    trim = _legs(rng, depth, width, seat - 0.02) if rng.random() < 0.75 else _pedestal(min(depth, width), seat - 0.02)
    if rng.random() < 0.5:
        main.append(block(0.02, width, seat, top, back))
    else:
        trim += [block(0.02, 0.02, seat, top - 0.01, back, side * (width - 0.02)) for side in (-1, 1)]
        main.append(block(0.019, width - 0.002, top - rng.uniform(0.12, 0.28), top, back))
    if rng.random() < 0.3:
        trim += [block(depth, 0.02, seat + 0.18, seat + 0.21, 0, side * (width - 0.02)) for side in (-1, 1)]
    return Design(main, trim, depth, width, top)


def table(rng: np.random.Generator, heights: tuple[float, float] = (0.55, 0.8)) -> Design:
    top, thickness, style = rng.uniform(*heights), rng.uniform(0.03, 0.07), rng.random()
    if style < 0.3:
        radius = rng.uniform(0.36, 0.55)
        base = (
            _pedestal(radius / 2, top - 0.02) if style < 0.15 else _legs(rng, radius * 0.66, radius * 0.66, top - 0.02)
        )
        return Design([drum(radius, top - thickness, top)], base, radius, radius, top, is_round=True, is_support=True)
    depth, width = rng.uniform(0.3, 0.45), rng.uniform(0.42, 0.7)
    panels = [block(depth - 0.02, 0.02, 0, top - 0.02, 0, side * (width - 0.06)) for side in (-1, 1)]
    base = panels if style < 0.45 else _legs(rng, depth - 0.02, width - 0.02, top - 0.02)
    return Design([block(depth, width, top - thickness, top)], base, depth, width, top, is_support=True)


def _plant(rng: np.random.Generator) -> Design:
    radius, rim, top = rng.uniform(0.1, 0.16), rng.uniform(0.18, 0.32), rng.uniform(0.65, 1.1)
    spread = rng.uniform(0.24, 0.34)
    pot = drum(radius, 0, rim) if rng.random() < 0.7 else block(radius, radius, 0, rim)
    count, leafy, foliage = rng.integers(5, 8), rng.random() < 0.5, [drum(0.015, rim, (rim + top) / 2)]
    for yaw in (np.arange(count) + rng.random(count) / 2) * math.tau / count:
        if leafy:  # blades that fan out of the pot
            out, rise = rng.uniform(0.4, 0.95) * spread / 2, rng.uniform(0.7, 1) * (top - rim) / 2
            size, centre = (0.02, rng.uniform(0.04, 0.07), math.hypot(out, rise)), rim + rise - 0.02
        else:  # a crown of clumps
            clump = rng.uniform(0.08, 0.14)
            out, rise, size = rng.uniform(0.3, 1) * (spread - clump), 1e3, (clump, clump, clump)
            centre = rng.uniform(rim + 0.18, top - clump)
        position = out * math.cos(yaw), out * math.sin(yaw), centre
        foliage.append(Solid(Shape.ELLIPSOID, size, position, from_euler(0.0, math.atan2(out, rise), yaw)))
    return Design(foliage, [pot], spread, spread, top, is_round=True)


def _lamp(rng: np.random.Generator) -> Design:
    top, radius, drop = rng.uniform(0.95, 1.2), rng.uniform(0.12, 0.2), rng.uniform(0.17, 0.28)
    globe = Solid(Shape.ELLIPSOID, (radius, radius, drop / 2), (0, 0, top - drop / 2))
    shade = [drum(radius, top - drop, top), block(radius * 0.7, radius * 0.7, top - drop, top), globe][rng.integers(3)]
    stand = [drum(radius * rng.uniform(0.8, 1), 0, 0.03), drum(rng.uniform(0.015, 0.028), 0, top - drop / 2)]
    return Design([shade], stand, radius, radius, top, is_round=True)


def low_obstacle(rng: np.random.Generator) -> Design:
    """Something to trip over: a slab, a cushion or a roll. It has no name."""
    depth, width, height, style = (
        rng.uniform(0.1, 0.2),
        rng.uniform(0.15, 0.27),
        rng.uniform(0.08, 0.17),
        rng.integers(3),
    )
    if style == 0:
        return Design([block(depth, width, 0, height)], [], depth, width, height)
    if style == 1:
        cushion = Solid(Shape.ELLIPSOID, (width, width, height / 2), (0, 0, height / 2))
        return Design([cushion], [], width, width, height, is_round=True)
    roll = Solid(Shape.CYLINDER, (height / 2, height / 2, width), (0, 0, height / 2), from_euler(math.pi / 2, 0.0, 0.0))
    return Design([roll], [], height / 2, width, height)


DESIGNERS: dict[str, Designer] = {"box": _box, "chair": _chair, "lamp": _lamp, "plant": _plant, "table": table}
KINDS = tuple(DESIGNERS)
OBSTACLE = "obstacle"


def _legs(rng: np.random.Generator, depth: float, width: float, top: float) -> list[Solid]:
    half = rng.uniform(0.016, 0.03)
    return [block(half, half, 0, top, x * (depth - half), y * (width - half)) for x, y in _CORNERS]


def _pedestal(radius: float, top: float) -> list[Solid]:
    return [drum(radius, 0, 0.035), drum(0.04, 0, top)]


def block(half_depth: float, half_width: float, bottom: float, top: float, x: float = 0, y: float = 0) -> Solid:
    return Solid(Shape.BOX, (half_depth, half_width, (top - bottom) / 2), (x, y, (top + bottom) / 2))


def drum(radius: float, bottom: float, top: float) -> Solid:
    return Solid(Shape.CYLINDER, (radius, radius, (top - bottom) / 2), (0, 0, (top + bottom) / 2))
