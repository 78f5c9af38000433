"""Generated furnished rooms."""

import colorsys
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.scene import Box, Shape, Solid
from gofer_bridge.spatial import Vector, add, clamp, from_euler, multiply, turn
from gofer_sdk.scenes.furniture import DESIGNERS, OBSTACLE, Design, Designer
from gofer_sdk.scenes.surfaces import Interior, Surface
from gofer_sdk.splats.splats import Splats

TEXTURES = 24
_ROOM_SIDE = (6.0, 8.0)  # m
_WALL_HEIGHT, _WALL_THICKNESS = 2.4, 0.1
_ITEM_SPACING = 0.5  # m between footprints, at least


@dataclass(frozen=True)
class Finish:
    colour: Vector
    texture: int  # below `TEXTURES`


PLAIN = Finish((0.5, 0.5, 0.5), 0)


@dataclass(frozen=True)
class Item:
    kind: str
    design: Design
    x: float
    y: float
    yaw: float
    finishes: tuple[Finish, Finish]

    @property
    def radius(self) -> float:
        """Of the circle that holds the footprint."""
        design = self.design
        return design.half_width if design.is_round else math.hypot(design.half_depth, design.half_width)

    @property
    def middle(self) -> Vector:
        """The point that must be in view for the item to count as seen."""
        return self.x, self.y, 0.4 * self.design.height + 0.6 * self.design.bottom

    @property
    def landmarks(self) -> Array:
        """Its middle, and points toward the corners of its top. To see any of them is to see it."""
        depth = 0.7 * self.design.half_depth
        width = 0.7 * self.design.half_width
        height = 0.95 * self.design.height + 0.05 * self.design.bottom
        return np.array([self.middle, *(self._place((x, y, height)) for x in (-depth, depth) for y in (-width, width))])

    def gap(self, points: Array) -> Array:
        """Distance from floor points (..., 2) to the footprint; zero inside it."""
        x, y = points[..., 0] - self.x, points[..., 1] - self.y
        if self.design.is_round:
            return np.maximum(np.hypot(x, y) - self.radius, 0)
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        along, across = (
            np.abs(cos * x + sin * y) - self.design.half_depth,
            np.abs(cos * y - sin * x) - self.design.half_width,
        )
        return np.hypot(np.maximum(along, 0), np.maximum(across, 0))

    def nearest_edge(self, point: Vector, inset: float) -> Vector:
        """The point of the footprint's edge that faces `point`, this far from any corner, and the heading into it."""
        x, y, _ = turn((point[0] - self.x, point[1] - self.y, 0.0), -self.yaw)
        depth, width = self.design.half_depth, self.design.half_width
        if self.design.is_round:
            side, width = math.atan2(y, x), 0.0
        elif abs(x) - depth >= abs(y) - width:
            side = math.pi * (x < 0)
        else:
            side, depth, width = math.copysign(math.pi / 2, y), width, depth
        along = clamp(turn((x, y, 0.0), -side)[1], min(inset - width, 0.0), max(width - inset, 0.0))
        x, y, _ = turn((depth, along, 0.0), self.yaw + side)
        return self.x + x, self.y + y, self.yaw + side + math.pi

    @functools.cached_property
    def parts(self) -> list[tuple[Solid, Finish]]:
        spin = from_euler(0.0, 0.0, self.yaw)
        return [
            (replace(solid, position=self._place(solid.position), rotation=multiply(spin, solid.rotation)), finish)
            for group, finish in zip((self.design.main, self.design.trim), self.finishes, strict=True)
            for solid in group
        ]

    @functools.cached_property
    def surfaces(self) -> list[Surface]:
        """In the room's frame."""
        position = (float(self.x), float(self.y), 0.0)
        return [surface.transform(position, self.yaw) for surface in self.design.surfaces]

    def _place(self, point: Vector) -> Vector:
        return add((self.x, self.y, 0.0), turn((float(point[0]), float(point[1]), float(point[2])), self.yaw))


@dataclass(frozen=True)
class Lighting:
    direction: Vector
    direct: float
    ambient: float
    tint: Vector


@dataclass(frozen=True)
class Room:
    """Centred on the origin. Only `furnished_room` guarantees that no kind of item occurs twice."""

    half_size: tuple[float, float]
    floor: Finish
    lighting: Lighting
    walls: list[tuple[Solid, Finish]]
    decorations: list[tuple[Solid, Finish]]  # rugs and pictures: seen, never hit
    items: list[Item]
    splats: Splats | None = None  # of a scan. They replace the floor and the items without surfaces.
    interior: Interior | None = None  # drawn in place of `floor` and `walls`

    @property
    def solids(self) -> list[Solid]:
        return self.solids_without(None)

    @property
    def named_items(self) -> list[Item]:
        return [item for item in self.items if item.kind != OBSTACLE]

    @property
    def furniture(self) -> list[tuple[Solid, Finish]]:
        return [part for item in self.items for part in item.parts]

    def solids_without(self, left_out: Item | None) -> list[Solid]:
        furniture = [part for item in self.items if item is not left_out for part in item.parts]
        return [solid for solid, _ in self.walls + furniture]

    def find(self, kind: str) -> Item | None:
        return next((item for item in self.items if item.kind == kind), None)

    def clearance(self, points: Array, ignoring: Item | None = None) -> float:
        return float(self.gaps(points, ignoring).min())

    def gaps(self, points: Array, ignoring: Item | None = None) -> Array:
        """The distance from each floor point (..., 2) to the nearest wall or footprint."""
        gaps = [item.gap(points) for item in self.items if item is not ignoring]
        return np.min([*gaps, (np.array(self.half_size) - np.abs(points)).min(axis=-1)], axis=0)


def box_as_item(box: Box, position: Vector, yaw: float) -> Item:
    """A free box's footprint and top, with its centre at `position`. It has no solids."""
    (x, y, z), (depth, width, height) = position, box.half_size
    return Item("box", Design([], [], depth, width, z + height, bottom=z - height), x, y, yaw, (PLAIN, PLAIN))


def empty_room(rng: np.random.Generator) -> Room:
    half_x, half_y = rng.uniform(*_ROOM_SIDE, 2) / 2
    walls, decorations, paint = [], [], random_finish(rng)
    for yaw, reach, length in zip(np.arange(4) * math.pi / 2, (half_x, half_y) * 2, (half_y, half_x) * 2, strict=True):
        spin = from_euler(0.0, 0.0, yaw)
        centre = turn((reach + _WALL_THICKNESS / 2, 0.0, _WALL_HEIGHT / 2), yaw)
        wall = Solid(Shape.BOX, (_WALL_THICKNESS / 2, length, _WALL_HEIGHT / 2), centre, spin)
        walls.append((wall, paint if rng.random() < 0.75 else random_finish(rng)))
        if rng.random() < 0.6:  # a door or a picture
            bottom, top = (0.0, 2.0) if rng.random() < 0.4 else (rng.uniform(0.7, 1.2), 1.8)
            centre = turn((reach, rng.uniform(0.6 - length, length - 0.6), (top + bottom) / 2), yaw)
            panel = Solid(Shape.BOX, (0.015, rng.uniform(0.25, 0.55), (top - bottom) / 2), centre, spin)
            decorations.append((panel, random_finish(rng)))
    if rng.random() < 0.4:
        x, y = rng.uniform(-1.5, 1.5, 2)
        size, spin = (
            (rng.uniform(0.6, 1.0), rng.uniform(0.6, 1.2), 0.003),
            from_euler(0.0, 0.0, rng.uniform(0, math.pi)),
        )
        decorations.append((Solid(Shape.BOX, size, (x, y, 0.0), spin), random_finish(rng)))
    red, green, blue = rng.uniform(0.85, 1.0, 3)
    direction = turn((rng.uniform(0.3, 0.9), 0.0, -1.0), rng.uniform(0, math.tau))
    lighting = Lighting(direction, rng.uniform(0.35, 0.7), rng.uniform(0.28, 0.55), (red, green, blue))
    return Room((half_x, half_y), random_finish(rng), lighting, walls, decorations, [])


def furnished_room(rng: np.random.Generator, designers: Mapping[str, Designer] = DESIGNERS) -> Room:
    """With every kind of item, or all but one."""
    room = empty_room(rng)
    for kind in rng.permutation(list(designers))[: rng.integers(len(designers) - 1, len(designers) + 1)]:
        item = make_item(rng, str(kind), designers[kind](rng), 0.0, 0.0)
        while True:
            spot = rng.uniform(-1, 1, 2) * (np.array(room.half_size) - item.radius - 0.1)
            if all(other.gap(spot) > item.radius + _ITEM_SPACING for other in room.items):
                break
        room.items.append(replace(item, x=spot[0], y=spot[1]))
    return room


def make_item(rng: np.random.Generator, kind: str, design: Design, x: float, y: float) -> Item:
    main = random_finish(rng)
    return Item(
        kind, design, x, y, rng.uniform(0, math.tau), (main, main if rng.random() < 0.4 else random_finish(rng))
    )


def random_finish(rng: np.random.Generator) -> Finish:
    colour = colorsys.hsv_to_rgb(rng.random(), 0.85 * rng.random() ** 1.3, rng.uniform(0.3, 1.0))
    return Finish(colour, int(rng.integers(TEXTURES)))
