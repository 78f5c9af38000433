"""Designs of furniture and objects, from a library's meshes and from procedural shapes."""

import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gofer_sdk.scenes.assets import AssetLibrary, MeshEntry
from gofer_sdk.scenes.furniture import DESIGNERS, OBSTACLE, Design, block, drum, low_obstacle, table
from gofer_sdk.scenes.materials import MaterialSampler
from gofer_sdk.scenes.room import PLAIN, Item
from gofer_sdk.scenes.surfaces import Material, convert_solid

_MAX_SMALL_SIDE = 0.45  # m
_MAX_TABLE_LAMP_HEIGHT = 0.85  # m
_MAX_LOW_TABLE_HEIGHT = 0.62  # m
_MAX_TABLE_HEIGHT = 0.82  # m; taller tables are scaled down to it
_MAX_SUPPORT_HEIGHT = 1.25  # m
_PROCEDURAL_PROBABILITY = 0.12
_FLOOR_NAMES = ("trash can", "laundry basket", "stool", "ottoman", "plant", "box", "lamp")


class Role(enum.Enum):
    """Where a layout puts an object."""

    SOFA = enum.auto()
    CHAIR = enum.auto()
    TABLE = enum.auto()
    LOW_TABLE = enum.auto()
    STORAGE = enum.auto()  # and whatever else is large: against a wall
    ACCESSORY = enum.auto()  # anywhere on the floor
    SMALL = enum.auto()  # on a support


class ItemSampler:
    """Samples items at the origin, facing +x, from `library` and in the finishes of `materials`.

    No mesh and no procedural accessory has one of `excluded_names`.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        library: AssetLibrary,
        materials: MaterialSampler,
        excluded_names: Sequence[str] = (),
    ) -> None:
        self._accessory_names = [name for name in ("box", "lamp", "plant") if name not in excluded_names]
        self._rng = rng
        self._materials = materials
        self._entries: dict[Role, dict[str, list[MeshEntry]]] = {role: {} for role in Role}
        for entry in library.meshes:
            if entry.name in excluded_names:
                continue
            for role in _get_roles(entry):
                self._entries[role].setdefault(entry.name, []).append(entry)

    def sample_item(self, role: Role) -> Item:
        """Returns a mesh of `role`, or sometimes, and always if there is none, a procedural item."""
        has_designer = role in (Role.CHAIR, Role.TABLE, Role.LOW_TABLE, Role.ACCESSORY)
        if has_designer and self._rng.random() < _PROCEDURAL_PROBABILITY:
            return self._sample_procedural(role)
        return self.sample_mesh(role) or self._sample_procedural(role)

    def sample_mesh(self, role: Role, name: str | None = None) -> Item | None:
        """Returns a mesh of `role` called `name`, or None if there is none. By default all names are equally likely."""
        rng = self._rng
        groups = [entries for key, entries in self._entries[role].items() if name in (None, key)]
        if not groups:
            return None
        group = groups[rng.integers(len(groups))]
        entry = group[rng.integers(len(group))]
        mesh = entry.load()
        scale = rng.uniform(0.85, 1.12) * rng.uniform(0.93, 1.07, 3)
        if role is Role.TABLE:
            scale *= min(1, _MAX_TABLE_HEIGHT / (scale[2] * mesh.size[2]))
        if mesh.is_round:
            scale[1] = scale[0]
        surfaces = [replace(surface, scale=(scale[0], scale[1], scale[2])) for surface in mesh.surfaces]
        if role is not Role.SMALL and entry.name != "plant":
            materials = self._vary_materials([surface.material for surface in surfaces])
            surfaces = [replace(surface, material=new) for surface, new in zip(surfaces, materials, strict=True)]
        depth, width, height = (mesh.size * scale).tolist()
        if mesh.is_round:
            depth = width = max(depth, width)
        solid = drum(width / 2, 0, height) if mesh.is_round else block(depth / 2, width / 2, 0, height)
        is_support = can_be_support(entry)
        design = Design([solid], [], depth / 2, width / 2, height, mesh.is_round, is_support, surfaces=tuple(surfaces))
        return _create_item(entry.name, design)

    def sample_primitive(self) -> Item:
        """Returns an unnamed block or column, from a crate's size to a kitchen counter's."""
        rng = self._rng
        height = rng.choice((rng.uniform(0.2, 0.6), rng.uniform(0.6, 1.0), rng.uniform(1.0, 2.2)))
        if rng.random() < 0.25:
            radius = rng.uniform(0.08, 0.35)
            return self.finish_design(OBSTACLE, Design([drum(radius, 0, height)], [], radius, radius, height, True))
        depth = rng.uniform(0.12, 0.75 if height < 0.6 else 0.35)
        width = rng.uniform(0.15, 1.1)
        inset = rng.choice((0.0, 0.04))
        body = block(depth - 0.01, width - 0.01, 0.08, height - 0.03)
        trim = [block(depth - inset - 0.01, width - 0.01, 0, 0.08), block(depth, width, height - 0.03, height)]
        return self.finish_design(OBSTACLE, Design([body], trim, depth, width, height, is_support=0.3 < height < 1.0))

    def sample_low_obstacle(self) -> Item:
        return self.finish_design(OBSTACLE, low_obstacle(self._rng))

    def finish_design(self, name: str, design: Design, material: Material | None = None) -> Item:
        """Returns an item called `name` that draws the solids of `design`, the main ones in `material` if given."""
        main = material or self._materials.sample_furniture()
        trim = main if self._rng.random() < 0.5 else self._materials.sample_furniture()
        surfaces = [convert_solid(solid, main) for solid in design.main]
        surfaces += [convert_solid(solid, trim) for solid in design.trim]
        return _create_item(name, replace(design, surfaces=tuple(surfaces)))

    def _sample_procedural(self, role: Role) -> Item:
        rng = self._rng
        match role:
            case Role.CHAIR:
                return self.finish_design("chair", DESIGNERS["chair"](rng))
            case Role.TABLE:
                return self.finish_design("table", table(rng, (0.68, 0.8)))
            case Role.LOW_TABLE:
                return self.finish_design("table", table(rng, (0.32, 0.5)))
            case Role.ACCESSORY:
                name = str(rng.choice(self._accessory_names))
                foliage = Material(rng.uniform((0.1, 0.3, 0.08), (0.3, 0.5, 0.25))) if name == "plant" else None
                return self.finish_design(name, DESIGNERS[name](rng), foliage)
            case Role.SMALL:
                depth, width, height = rng.uniform(0.04, 0.14, 3)
                return self.finish_design(OBSTACLE, Design([block(depth, width, 0, height)], [], depth, width, height))
            case _:
                return self.sample_primitive()

    def _vary_materials(self, materials: list[Material]) -> list[Material]:
        style = self._rng.random()
        if style < 0.45:
            return [replace(material, colour=material.colour * self._rng.uniform(0.9, 1.3)) for material in materials]
        if style < 0.75:
            return [self._materials.recolour_material(material) for material in materials]
        palette = [self._materials.sample_furniture() for _ in range(2)]
        return [palette[self._rng.integers(2)] for _ in materials]


def can_be_support(entry: MeshEntry) -> bool:
    """Returns whether objects are put on the mesh of `entry`."""
    mesh = entry.load()
    is_furniture = _get_roles(entry)[0] in (Role.TABLE, Role.LOW_TABLE, Role.STORAGE)
    return bool(is_furniture and mesh.has_flat_top and mesh.size[2] < _MAX_SUPPORT_HEIGHT)


def raise_item(item: Item, height: float) -> Item:
    """Returns `item`, which stands on the floor, standing on a support of `height` (m)."""
    design = item.design
    solids = [replace(solid, position=(*solid.position[:2], solid.position[2] + height)) for solid in design.main]
    surfaces = tuple(surface.transform((0.0, 0.0, float(height)), 0.0) for surface in design.surfaces)
    raised = replace(design, main=solids, height=design.height + height, bottom=height, surfaces=surfaces)
    return replace(item, design=raised)


def move_item(item: Item, x: float, y: float, yaw: float) -> Item:
    """Returns `item` rotated by `yaw` (rad) about the origin, and then translated by `x` and `y` (m)."""
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    new_x = float(x + cos * item.x - sin * item.y)
    new_y = float(y + sin * item.x + cos * item.y)
    return replace(item, x=new_x, y=new_y, yaw=float(item.yaw + yaw))


def _create_item(name: str, design: Design) -> Item:
    return Item(name, design, 0.0, 0.0, 0.0, (PLAIN, PLAIN))


@functools.cache
def _get_roles(entry: MeshEntry) -> list[Role]:
    size = entry.load().size
    noun = entry.name.split()[-1]
    if noun in ("sofa", "bench", "bed"):
        return [Role.SOFA]
    if noun in ("chair", "armchair"):
        return [Role.CHAIR]
    if noun in ("table", "desk"):
        return [Role.LOW_TABLE if size[2] < _MAX_LOW_TABLE_HEIGHT else Role.TABLE]
    if noun == "lamp":
        return [Role.SMALL if size[2] < _MAX_TABLE_LAMP_HEIGHT else Role.ACCESSORY]
    if entry.name in _FLOOR_NAMES and size.max() > 0.29:
        return [Role.ACCESSORY, Role.SMALL] if noun == "plant" and size[2] < 0.4 else [Role.ACCESSORY]
    if size.max() < _MAX_SMALL_SIDE:
        return [Role.SMALL]
    return [Role.STORAGE]
