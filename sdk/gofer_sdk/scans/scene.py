"""A scene's folder: the splats as they came, how they stand in the world, and the annotation."""

import dataclasses
import functools
import hashlib
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.scene import Shape, Solid
from gofer_bridge.spatial import Quaternion, Vector
from gofer_sdk.scans.annotation import FORMAT_VERSION, Annotation, Region, Stored, read_stored, write_stored
from gofer_sdk.scenes.furniture import OBSTACLE, Design
from gofer_sdk.scenes.room import PLAIN, Item, Lighting, Room
from gofer_sdk.splats.files import load_splats, save_splats
from gofer_sdk.splats.splats import Splats

PLACEMENT, SPLATS, ANNOTATION = "scene.json", "splats.ply", "annotation.json"
_CELL = 0.025  # m
_BESIDE = 0.15  # m around a named thing, where a polygon's edge is only that thing's outline
_AS_SCANNED = Lighting((0.3, 0.0, -1.0), 0.0, 1.0, (1.0, 1.0, 1.0))


class Placement(Stored):
    """world = scale * rotation(file) + shift"""

    format_version: int = FORMAT_VERSION
    rotation: Quaternion
    scale: float
    shift: Vector
    ceiling_m: float | None = None


def check_free(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise GoferError(f"{folder} is not empty: choose another --out")


def create_scene(folder: Path, splats: Splats, placement: Placement, annotation: Annotation) -> Scene:
    """The folder appears whole, or not at all."""
    (parent := folder.resolve().parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".scene.", dir=parent) as scratch:
        save_splats((staged := Path(scratch) / "scene") / SPLATS, splats)
        write_stored(staged / ANNOTATION, annotation)
        write_stored(staged / PLACEMENT, placement)
        staged.replace(folder.resolve())
    return Scene(folder)


class Scene:
    def __init__(self, folder: Path) -> None:
        if not (folder / PLACEMENT).is_file():
            raise GoferError(
                f"{folder} is not a scene: make one with `gofer scene import` or `gofer scene reconstruct`"
            )
        self.folder, self.placement = folder, read_stored(folder / PLACEMENT, Placement)

    @functools.cached_property
    def splats(self) -> Splats:
        """In the world."""
        placement = self.placement
        return load_splats(self.folder / SPLATS).moved(placement.rotation, placement.scale, placement.shift)

    def annotation(self) -> Annotation:
        return read_stored(self.folder / ANNOTATION, Annotation)

    def summary(self) -> dict[str, Any]:
        annotation = self.annotation()
        return {
            "kind": "scene",
            "splats": len(self.splats),
            "ceiling_m": self.placement.ceiling_m,
            "walkable_m2": sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in annotation.polygons),
            "boxes": len(annotation.boxes),
            "support_heights_m": [round(item_of(box).design.height, 2) for box in annotation.boxes if box.support],
            "names": sorted({box.label for box in annotation.boxes} - {""}),
        }

    def fingerprint(self) -> str:
        """Changes with whatever would change the data made in it."""
        parts = self.placement.model_dump_json(), self.annotation().model_dump_json(), str(len(self.splats))
        return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]

    def room(self) -> Room:
        annotation = self.annotation()
        if not (polygons := annotation.polygons):
            raise GoferError(f"{self.folder} has no walkable floor: draw some with `gofer scene annotate`")
        half_x, half_y = np.abs(np.vstack(polygons)).max(axis=0) + 2 * _BESIDE
        room = Room((half_x, half_y), PLAIN, _AS_SCANNED, [], [], list(map(item_of, annotation.boxes)), self.splats)
        parts = {field.name: getattr(room, field.name) for field in dataclasses.fields(room)}
        return _ScannedRoom(**parts, distances=_distances(room, polygons))


def item_of(region: Region) -> Item:
    (x, y, z), (depth, width, height) = region.centre, (side / 2 for side in region.size)
    width = depth if region.round else width
    solid = Solid(Shape.CYLINDER if region.round else Shape.BOX, (depth, width, height), (0.0, 0.0, z))
    design = Design([solid], [], depth, width, z + height, region.round, region.support)
    return Item(region.label or OBSTACLE, design, x, y, math.radians(region.yaw_degrees), (PLAIN, PLAIN))


@dataclass(frozen=True, kw_only=True)
class _ScannedRoom(Room):
    distances: Array  # for each cell, to the edge of the walkable floor or to a thing with no name

    def gaps(self, points: Array, ignoring: Item | None = None) -> Array:
        cells = ((points + self.half_size) / _CELL).astype(int).clip(0, np.subtract(self.distances.shape, 1))
        named = [item.gap(points) for item in self.named_items if item is not ignoring]
        return np.min([self.distances[cells[..., 0], cells[..., 1]], *named], axis=0)


def _distances(room: Room, polygons: list[Array]) -> Array:
    axes = [np.arange(_CELL / 2 - half, half, _CELL) for half in room.half_size]
    grid, free = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1), np.zeros([len(axis) for axis in axes], np.uint8)
    for polygon in polygons:
        cv2.fillPoly(free, [((polygon + room.half_size) / _CELL).astype(np.int32)[:, ::-1]], 1)
    for item in sorted(room.items, key=lambda item: item.kind == OBSTACLE):
        reach = item.radius + _BESIDE
        near = tuple(
            slice(*np.searchsorted(axis, (at - reach, at + reach)))
            for axis, at in zip(axes, (item.x, item.y), strict=True)
        )
        is_named = item.kind != OBSTACLE
        free[near][item.gap(grid[near]) <= (_BESIDE if is_named else _CELL / 2)] = is_named
    return _CELL * cv2.distanceTransform(np.pad(free, 1), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
