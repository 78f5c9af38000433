"""Rooms that look like homes and offices, and variations of scans, furnished from an asset library."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gofer_bridge.spatial import turn
from gofer_sdk.scenes.assets import AssetLibrary
from gofer_sdk.scenes.furnishing import ItemSampler, Role, move_item, raise_item
from gofer_sdk.scenes.interior import ShellBuilder, list_walls, sample_rugs
from gofer_sdk.scenes.layout import Layout, compute_half_extent
from gofer_sdk.scenes.lightmap import bake_lightmap, sample_occluders
from gofer_sdk.scenes.materials import MaterialSampler
from gofer_sdk.scenes.room import PLAIN, Item, Lighting, Room
from gofer_sdk.scenes.scan_floor import cover_floor, repaint_floor
from gofer_sdk.scenes.surfaces import Interior

_ROOM_SIDE_RANGE = (4.0, 9.0)  # m
_FURNITURE_COUNT_RANGE = (8, 25)
_MAX_GROUP_ATTEMPTS = 60
_POSE_ATTEMPTS = 6  # for each group
_WALL_STANDOFF = 0.03  # m, which clears the skirting board


def generate_cluttered_room(
    rng: np.random.Generator, library: AssetLibrary, excluded_names: Sequence[str] = ()
) -> Room:
    """Returns a room, 4 to 9 m a side, furnished from `library` without `excluded_names`. Names may repeat."""
    half_x, half_y = (rng.uniform(*_ROOM_SIDE_RANGE, 2) / 2).tolist()
    half_size = (half_x, half_y)
    materials = MaterialSampler(rng, library)
    shell = ShellBuilder(rng, materials, half_size)
    walls = [(solid, PLAIN) for solid in shell.build_wall_solids()]
    room = Room(half_size, PLAIN, _sample_lighting(rng), walls, [], [])
    furnisher = _Furnisher(rng, ItemSampler(rng, library, materials, excluded_names), room, min_walkable_share=0.3)
    if rng.random() < 0.45:
        furnisher.layout.try_add_items(shell.build_partition())
    furnisher.add_furniture(int(np.clip(4 * half_x * half_y * rng.uniform(0.3, 0.55), *_FURNITURE_COUNT_RANGE)))
    furnisher.add_floor_clutter(int(rng.integers(5)))
    floor_items = furnisher.layout.items
    items = floor_items + [small for support in floor_items for small in furnisher.sample_objects_on(support)]
    anchors = [(item.x, item.y, item.yaw) for item in floor_items if item.kind in ("table", "sofa")]
    for _ in range(2):
        x, y = rng.uniform(-0.6, 0.6, 2) * half_size
        anchors.append((x, y, float(rng.integers(2) * math.pi / 2)))
    surfaces = shell.build_surfaces() + sample_rugs(rng, materials, anchors)
    lightmap = bake_lightmap(rng, half_size, sample_occluders(floor_items))
    return replace(room, items=items, interior=Interior(surfaces, lightmap))


def vary_scan(
    rng: np.random.Generator,
    scan_room: Room,
    library: AssetLibrary,
    repaint_probability: float = 0.7,
    excluded_names: Sequence[str] = (),
) -> Room:
    """Returns `scan_room` with up to five meshes of `library`, but no `excluded_names`, on its walkable floor.

    With `repaint_probability` its floor also gets another material, rugs and the meshes' shadows. That changes the
    splats, so a renderer must prepare them again.
    """
    materials = MaterialSampler(rng, library)
    sampler = ItemSampler(rng, library, materials, excluded_names)
    furnisher = _Furnisher(rng, sampler, scan_room, min_walkable_share=0.6)
    roles = (Role.ACCESSORY, Role.ACCESSORY, Role.CHAIR, Role.CHAIR, Role.LOW_TABLE, Role.TABLE, Role.SOFA, Role.SMALL)
    for _ in range(rng.integers(1, 6)):
        item = sampler.sample_mesh(roles[rng.integers(len(roles))])
        if item is not None:
            furnisher.add_in_open([item], clearance=item.radius)
    added_items = furnisher.layout.items
    room = replace(scan_room, items=scan_room.items + added_items)
    if room.splats is None or rng.random() >= repaint_probability:
        return room
    points = [furnisher.layout.sample_free_point(rng, 0.3) for _ in range(3)]
    anchors = [(point[0], point[1], rng.uniform(0, math.pi)) for point in points if point is not None]
    rugs = sample_rugs(rng, materials, anchors)
    occluders = sample_occluders(added_items)
    splats = repaint_floor(rng, room.splats, room.half_size, materials.floor, rugs, occluders)
    if rng.random() < 0.4:
        return replace(room, splats=splats)
    splats, interior = cover_floor(rng, splats, room.half_size, materials.floor, rugs, occluders)
    return replace(room, splats=splats, interior=interior)


class _Furnisher:
    """Samples groups of items about the origin, with their backs toward -x, and finds each a pose in the room."""

    def __init__(self, rng: np.random.Generator, sampler: ItemSampler, room: Room, min_walkable_share: float) -> None:
        self._rng = rng
        self._sampler = sampler
        self._walls = list_walls(room.half_size)
        self.layout = Layout(room, min_walkable_share)

    def add_furniture(self, count: int) -> None:
        rng = self._rng
        sampler = self._sampler
        groups = [  # the sampler of a group, its weight, and the probability that it stands against a wall
            (self._sample_sofa_group, 1.0, 0.7),
            (self._sample_dining_group, 0.8, 0.15),
            (self._sample_desk_group, 1.0, 0.8),
            (lambda: [sampler.sample_item(Role.STORAGE)], 3.5, 0.92),
            (lambda: [sampler.sample_item(Role.ACCESSORY)], 3.0, 0.65),
            (lambda: [sampler.sample_item(Role.CHAIR)], 1.0, 0.4),
            (lambda: [sampler.sample_item(Role.LOW_TABLE)], 0.5, 0.6),
            (lambda: [sampler.sample_primitive()], 1.5, 0.65),
        ]
        weights = np.array([weight for _, weight, _ in groups])
        target_count = len(self.layout.items) + count
        for attempt in range(_MAX_GROUP_ATTEMPTS):
            remaining_count = target_count - len(self.layout.items)
            if remaining_count <= 0:
                return
            # The large groups come first, while there is space for them.
            index = (
                attempt if attempt < 2 and rng.random() < 0.7 else rng.choice(len(groups), p=weights / weights.sum())
            )
            sample_group, _, wall_probability = groups[index]
            group = sample_group()[:remaining_count]
            if rng.random() < wall_probability:
                self._add_against_wall(group)
            else:
                self.add_in_open(group, clearance=min(group[0].design.half_depth, group[0].design.half_width))

    def add_floor_clutter(self, count: int) -> None:
        for _ in range(count):
            is_low_obstacle = self._rng.random() < 0.5
            item = self._sampler.sample_low_obstacle() if is_low_obstacle else self._sampler.sample_item(Role.SMALL)
            self.add_in_open([move_item(item, 0, 0, self._rng.uniform(0, math.tau))], clearance=item.radius)

    def add_in_open(self, group: list[Item], clearance: float) -> None:
        rng = self._rng
        for _ in range(_POSE_ATTEMPTS):
            point = self.layout.sample_free_point(rng, clearance)
            if point is None:
                return
            yaw = rng.integers(4) * math.pi / 2 if rng.random() < 0.6 else rng.uniform(0, math.tau)
            if self.layout.try_add_items([move_item(item, point[0], point[1], yaw) for item in group]):
                return

    def sample_objects_on(self, support: Item) -> list[Item]:
        rng = self._rng
        design = support.design
        objects: list[Item] = []
        if not design.is_support:
            return objects
        half_top = np.array([design.half_depth, design.half_width]) * (0.7 if design.is_round else 0.92)
        for _ in range(rng.integers(4)):
            item = self._sampler.sample_item(Role.SMALL)
            if item.radius > half_top.min():
                continue
            x, y = rng.uniform(-1, 1, 2) * (half_top - item.radius)
            item = move_item(move_item(item, x, y, rng.uniform(0, math.tau)), support.x, support.y, support.yaw)
            if all(math.hypot(item.x - other.x, item.y - other.y) > item.radius + other.radius for other in objects):
                objects.append(raise_item(item, design.height))
        return objects

    def _add_against_wall(self, group: list[Item]) -> None:
        rng = self._rng
        back = max(compute_half_extent(item)[0] - item.x for item in group)
        half_width = max(compute_half_extent(item)[1] + abs(item.y) for item in group)
        for _ in range(_POSE_ATTEMPTS):
            x, y, yaw, half_length = self._walls[rng.integers(4)]
            limit = max(half_length - half_width - _WALL_STANDOFF, 0)
            along = np.clip(rng.uniform(-1.15, 1.15) * limit, -limit, limit)  # the excess lands in a corner
            standoff = back + _WALL_STANDOFF + 0.15 * rng.random() ** 3
            if self.layout.try_add_items([move_item(move_item(item, standoff, along, 0), x, y, yaw) for item in group]):
                return

    def _sample_sofa_group(self) -> list[Item]:
        rng = self._rng
        sofa = self._sampler.sample_item(Role.SOFA)
        table = self._sampler.sample_item(Role.LOW_TABLE)
        table_x = sofa.design.half_depth + rng.uniform(0.25, 0.5) + table.design.half_depth
        group = [sofa]
        if rng.random() < 0.8:
            group.append(move_item(table, table_x, rng.uniform(-0.15, 0.15), 0))
        side = rng.choice((-1, 1))
        if rng.random() < 0.5:
            accessory = self._sampler.sample_item(Role.ACCESSORY)
            group.append(move_item(accessory, 0, side * (sofa.design.half_width + accessory.radius + 0.05), 0))
        if rng.random() < 0.45:
            chair = self._sampler.sample_item(Role.CHAIR)
            chair_x = max(table_x, sofa.design.half_depth + chair.radius)
            chair_y = -side * (table.design.half_width + chair.radius + rng.uniform(0.15, 0.4))
            group.append(move_item(chair, chair_x, chair_y, side * math.pi / 2 + rng.uniform(-0.4, 0.4)))
        return group

    def _sample_dining_group(self) -> list[Item]:
        table = self._sampler.sample_item(Role.TABLE)
        chair = self._sample_dining_chair()
        depth = table.design.half_depth
        width = table.design.half_width
        is_long = not table.design.is_round and width > 2 * chair.design.half_width + 0.1
        offsets = (-width / 2, width / 2) if is_long else (0.0,)
        seats = [(side, depth, offset) for side in (0, math.pi) for offset in offsets]
        seats += [(side, width, 0.0) for side in (math.pi / 2, -math.pi / 2)]
        return [table, *(self._seat_chair(chair, *seat) for seat in seats if self._rng.random() < 0.75)]

    def _sample_desk_group(self) -> list[Item]:
        desk = self._sampler.sample_item(Role.TABLE)
        return [desk, self._seat_chair(self._sample_dining_chair(), 0, desk.design.half_depth, 0.0)]

    def _sample_dining_chair(self) -> Item:
        """The narrower of two, since armchairs seldom stand at tables."""
        return min((self._sampler.sample_item(Role.CHAIR) for _ in range(2)), key=lambda chair: chair.radius)

    def _seat_chair(self, chair: Item, side: float, edge_distance: float, offset: float) -> Item:
        """Puts `chair` facing a table's edge, which is `edge_distance` (m) away in the direction `side` (rad)."""
        distance = edge_distance + chair.design.half_depth + self._rng.uniform(-0.15, 0.2)
        return move_item(move_item(chair, distance, offset, math.pi + self._rng.normal(0, 0.2)), 0, 0, side)


def _sample_lighting(rng: np.random.Generator) -> Lighting:
    direction = turn((rng.uniform(0.3, 1.3), 0.0, -1.0), rng.uniform(0, math.tau))
    warmth = rng.uniform(-0.08, 0.16)
    return Lighting(direction, rng.uniform(0.2, 0.55), rng.uniform(0.5, 0.85), (1 + warmth, 1.0, 1 - 1.3 * warmth))
