"""Generated houses: two to four rooms with doorways, furniture, and clutter on the surfaces."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.scene import Solid
from gofer_bridge.spatial import add, from_euler, turn
from gofer_bridge.twin.model import GEOM_TYPES, geom_size
from gofer_sdk.houses.asset_meshes import add_surfaces
from gofer_sdk.houses.house import House, Thing
from gofer_sdk.houses.things import KILOGRAMS, THINGS
from gofer_sdk.scenes.assets import AssetLibrary
from gofer_sdk.scenes.furnishing import ItemSampler, Role
from gofer_sdk.scenes.furniture import DESIGNERS, Design, block, table
from gofer_sdk.scenes.materials import MaterialSampler
from gofer_sdk.scenes.room import Item, make_item

_ROOM_SIDE, _WALL_HEIGHT, _HALF_WALL, _HALF_DOOR = (3.2, 4.6), 2.4, 0.05, 0.6  # m
_SURFACE = 0.9  # m. Each is built at the greatest height, and sunk into the floor to lower it.
_SPACING, _DOORWAY, _ELBOW_ROOM = 0.75, 0.9, 0.26  # m: between furniture, around a door, and between things
_FROM_EDGE = (0.11, 0.17)  # m to a thing's middle
_FURNITURE, _CLUTTER = (2, 5), (1, 4)  # pieces in a room, and things on a surface
_TRIES = 30
_MESH_PROBABILITY = 0.85
_FURNITURE_ROLES = (Role.SOFA, Role.CHAIR, Role.LOW_TABLE, Role.STORAGE, Role.ACCESSORY)
_MAX_FURNITURE_RADIUS = 1.2  # m, which fits the smallest room
_MAX_CLUTTER_RADIUS = _ELBOW_ROOM / 2  # m


def generated_house(kinds: Sequence[str], rng: np.random.Generator, assets: AssetLibrary | None = None) -> House:
    """It holds exactly one thing of one of these kinds, among others.

    Meshes of `assets` replace most of its furniture and of the other things. The target and the surfaces stay
    procedural, since the expert's grasps need their exact shapes.
    """
    sampler = ItemSampler(rng, assets, MaterialSampler(rng, assets)) if assets else None
    spec, things = mujoco.MjSpec(), dict[str, Thing]()
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(6, 6, 12), contype=0, conaffinity=0)
    edges = [np.cumsum([0, *rng.uniform(*_ROOM_SIDE, count)]) for count in (2, rng.integers(1, 3))]
    xs, ys = (edge - edge[-1] / 2 for edge in edges)
    doors = [*_walls(spec, rng, xs, ys, 0.0), *_walls(spec, rng, ys, -xs[::-1], math.pi / 2)]
    wanted = str(rng.choice(kinds))
    others = [kind for kind in THINGS if kind != wanted]
    rooms = list(itertools.product(itertools.pairwise(xs), itertools.pairwise(ys)))
    for number, index in enumerate(rng.permutation(len(rooms))):
        for piece, item in enumerate(_furnish(rng, np.transpose(rooms[index]), doors, sampler)):
            body = _add(spec, [item.design.main, item.design.trim], (item.x, item.y, 0), item.yaw)
            if item.design.surfaces:
                add_surfaces(spec, body, item.design.surfaces)
            clutter = rng.choice(others, rng.integers(*_CLUTTER), replace=False) if piece == 0 else ()
            for kind, (x, y) in zip([wanted] * (number == piece == 0) + list(clutter), _spots(rng, item), strict=False):
                mesh = (
                    None if kind == wanted else _sample_mesh(rng, sampler, Role.SMALL, _MAX_CLUTTER_RADIUS, str(kind))
                )
                solids = mesh.design.main if mesh else THINGS[kind](rng)
                body = _add(spec, [solids], (x, y, _SURFACE), rng.uniform(0, math.tau))
                body.name, things[name] = (name := f"{kind} {len(things)}"), Thing(str(kind))
                body.add_freejoint()
                bulks = np.prod([solid.half_size for solid in solids], axis=1)
                for geom, kilograms in zip(body.geoms, rng.uniform(*KILOGRAMS) * bulks / bulks.sum(), strict=True):
                    geom.mass = kilograms
                if mesh:
                    add_surfaces(spec, body, mesh.design.surfaces)
    return House(spec, things)


def _walls(spec: Any, rng: np.random.Generator, lines: Array, breaks: Array, yaw: float) -> Iterator[Array]:
    """Across each of `lines`, in a frame turned by `yaw`. Yields the middle of each doorway."""
    for (index, x), (start, end) in itertools.product(enumerate(lines), itertools.pairwise(breaks)):
        spans = [(start, end)]
        if 0 < index < len(lines) - 1:
            door = rng.uniform(start + 1, end - 1)
            spans = [(start, door - _HALF_DOOR), (door + _HALF_DOOR, end)]
            yield np.array(turn((x, door, 0.0), yaw)[:2])
        walls = [block(_HALF_WALL, (high - low) / 2, 0, _WALL_HEIGHT, x, (high + low) / 2) for low, high in spans]
        _add(spec, [walls], (0, 0, 0), yaw)


def _furnish(
    rng: np.random.Generator, corners: Array, doors: Sequence[Array], sampler: ItemSampler | None
) -> list[Item]:
    """The first piece is a surface."""
    items: list[Item] = []
    for piece in range(rng.integers(*_FURNITURE)):
        kind = str(rng.choice(list(DESIGNERS)))
        item = make_item(rng, kind, DESIGNERS[kind](rng) if piece else _surface(rng), 0.0, 0.0)
        if piece and sampler:
            role = _FURNITURE_ROLES[rng.integers(len(_FURNITURE_ROLES))]
            mesh = _sample_mesh(rng, sampler, role, _MAX_FURNITURE_RADIUS)
            item = replace(mesh, yaw=item.yaw) if mesh else item
        for _ in range(_TRIES) if piece else itertools.count():
            spot = rng.uniform(corners[0] + item.radius + 0.1, corners[1] - item.radius - 0.1)
            clear = all(math.dist(spot, door) > _DOORWAY + item.radius for door in doors)
            if clear and all(other.gap(spot) > item.radius + _SPACING for other in items):
                items.append(replace(item, x=spot[0], y=spot[1]))
                break
    return items


def _sample_mesh(
    rng: np.random.Generator, sampler: ItemSampler | None, role: Role, max_radius: float, name: str | None = None
) -> Item | None:
    """Returns None where a procedural shape is to be used instead."""
    if sampler is None or rng.random() >= _MESH_PROBABILITY:
        return None
    item = sampler.sample_mesh(role, name)
    return item if item and item.radius <= max_radius else None


def _surface(rng: np.random.Generator) -> Design:
    """A table or a counter."""
    if rng.random() < 0.6:
        return table(rng, (_SURFACE, _SURFACE))
    depth, width, top = rng.uniform(0.22, 0.35), rng.uniform(0.35, 0.7), _SURFACE - 0.04
    return Design(
        [block(depth, width, top, _SURFACE)], [block(depth - 0.03, width - 0.02, 0, top)], depth, width, _SURFACE
    )


def _spots(rng: np.random.Generator, surface: Item) -> Iterator[tuple[float, float]]:
    taken: list[tuple[float, float]] = []
    for _ in range(_TRIES):
        outside = add((surface.x, surface.y, 0.0), turn((1.0, 0.0, 0.0), rng.uniform(0, math.tau)))
        *edge, yaw = surface.nearest_edge(outside, _FROM_EDGE[0] + 0.02)
        x, y, _ = np.add((*edge, 0), turn((rng.uniform(*_FROM_EDGE), 0.0, 0.0), yaw))
        if all(math.dist((x, y), other) > _ELBOW_ROOM for other in taken):
            taken.append((x, y))
            yield x, y


def _add(spec: Any, groups: Sequence[Sequence[Solid]], position: Any, yaw: float) -> Any:
    """Each group gets a shade of its own, by which `restyle` knows its solids for one surface."""
    body = spec.worldbody.add_body(pos=position, quat=from_euler(0.0, 0.0, yaw))
    for shade, group in enumerate(groups):
        for solid in group:
            size, rgba = geom_size(solid), (0.6, 0.6, 0.6 - shade / 10, 1)
            body.add_geom(type=GEOM_TYPES[solid.shape], size=size, pos=solid.position, quat=solid.rotation, rgba=rgba)
    return body
