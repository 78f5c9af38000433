"""The shell of a cluttered room: its floor, rugs, ceiling, and walls with their doors, windows and pictures."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gofer_bridge.scene import Solid
from gofer_bridge.spatial import from_euler
from gofer_sdk.scenes.furnishing import move_item
from gofer_sdk.scenes.furniture import OBSTACLE, Design, block
from gofer_sdk.scenes.materials import MaterialSampler
from gofer_sdk.scenes.room import PLAIN, Item
from gofer_sdk.scenes.surfaces import QUAD, Material, Surface, convert_solid

_WALL_THICKNESS = 0.1  # m
_DOOR_HEIGHT = 2.05  # m
_FRAME_WIDTH = 0.06  # m
_FIXTURE_PITCH = 1.7  # m of wall for each door, window or picture
_UPRIGHT = from_euler(math.pi / 2, 0.0, math.pi / 2)  # makes a quad face +x, with v upward


def list_walls(half_size: tuple[float, float]) -> list[tuple[float, float, float, float]]:
    """Returns x, y, the yaw that faces into the room, and the half length, for each wall of a room of `half_size`."""
    x, y = half_size
    return [(-x, 0.0, 0.0, y), (0.0, -y, math.pi / 2, x), (x, 0.0, math.pi, y), (0.0, y, -math.pi / 2, x)]


class ShellBuilder:
    """Builds the shell of a room of `half_size` (m), in the finishes of `materials`."""

    def __init__(self, rng: np.random.Generator, materials: MaterialSampler, half_size: tuple[float, float]) -> None:
        self._rng = rng
        self._materials = materials
        self._half_size = half_size
        self._height = rng.uniform(2.4, 3.0)
        self._paint = materials.sample_wall()
        self._trim = materials.sample_trim()
        self._skirting_height = rng.uniform(0.05, 0.16) if rng.random() < 0.75 else 0.0

    def build_wall_solids(self) -> list[Solid]:
        half_thickness = _WALL_THICKNESS / 2
        solids = []
        for x, y, yaw, half_length in list_walls(self._half_size):
            solid = block(half_thickness, half_length + _WALL_THICKNESS, 0, self._height, -half_thickness)
            design = Design([solid], [], half_thickness, half_length, self._height)
            solids.append(Item(OBSTACLE, design, x, y, yaw, (PLAIN, PLAIN)).parts[0][0])
        return solids

    def build_surfaces(self) -> list[Surface]:
        """Returns the floor, the ceiling and the four walls."""
        scale = (*self._half_size, 1.0)
        ceiling = Material(np.full(3, self._rng.uniform(0.75, 0.95)), is_emissive=True)
        surfaces = [
            Surface(QUAD, self._materials.floor, scale),
            Surface(QUAD, ceiling, scale, (0.0, 0.0, self._height), from_euler(math.pi, 0.0, 0.0)),
        ]
        for x, y, yaw, half_length in list_walls(self._half_size):
            surfaces += [surface.transform((x, y, 0.0), yaw) for surface in self._build_wall(half_length)]
        return surfaces

    def build_partition(self) -> list[Item]:
        """Returns a wall across the room with a doorway in it, or a stub that projects from one wall."""
        rng = self._rng
        x, y, yaw, half_length = list_walls(self._half_size)[rng.integers(4)]
        room_depth = 2 * math.hypot(x, y)
        offset = rng.uniform(-1, 1) * max(half_length - 2.0, 0)
        doorway_width = rng.uniform(1.0, 1.8)
        doorway_start = rng.uniform(0.4, room_depth - doorway_width - 0.4)
        spans = [(0.0, doorway_start)]
        if half_length > 2.4 and rng.random() < 0.65:
            spans.append((doorway_start + doorway_width, room_depth))
        items = []
        for start, end in spans:
            half_span = (end - start) / 2
            solid = block(half_span, _WALL_THICKNESS / 2, 0, self._height)
            surfaces = [convert_solid(solid, self._paint)]
            if self._skirting_height:
                skirting = block(half_span + 0.01, _WALL_THICKNESS / 2 + 0.01, 0, self._skirting_height)
                surfaces.append(convert_solid(skirting, self._trim))
            if start > 0:  # the lintel, which is too high to hit
                centre = -half_span - doorway_width / 2
                lintel = block(doorway_width / 2, _WALL_THICKNESS / 2, _DOOR_HEIGHT, self._height, centre)
                surfaces.append(convert_solid(lintel, self._paint))
            design = Design([solid], [], half_span, _WALL_THICKNESS / 2, self._height, surfaces=tuple(surfaces))
            items.append(move_item(Item(OBSTACLE, design, start + half_span, offset, 0.0, (PLAIN, PLAIN)), x, y, yaw))
        return items

    def _build_wall(self, half_length: float) -> list[Surface]:
        """In the wall's frame: it lies in the plane x = 0 and faces +x."""
        rng = self._rng
        paint = self._paint if rng.random() < 0.75 else self._materials.sample_wall()
        surfaces = [_build_panel(paint, 0.0, half_length, 0.0, self._height, 0.0)]
        if rng.random() < 0.12:  # wainscot
            surfaces.append(
                _build_panel(self._materials.sample_trim(), 0.0, half_length, 0, rng.uniform(0.7, 1.2), 0.003)
            )
        if self._skirting_height:
            surfaces.append(convert_solid(block(0.012, half_length, 0, self._skirting_height), self._trim))
        slot_count = int(2 * half_length / _FIXTURE_PITCH)
        builders = (self._build_door, self._build_window, self._build_picture, self._build_curtain)
        for slot in range(slot_count):
            centre = half_length * ((2 * slot + 1) / slot_count - 1) + rng.uniform(-0.12, 0.12)
            if rng.random() < 0.65:
                surfaces += builders[rng.choice(len(builders), p=(0.27, 0.3, 0.33, 0.1))](centre)
        return surfaces

    def _build_door(self, centre: float) -> list[Surface]:
        half_width = self._rng.uniform(0.38, 0.48)
        leaf = self._trim if self._rng.random() < 0.5 else self._materials.sample_trim()
        recess = replace(leaf, colour=0.88 * leaf.colour)
        handle = block(0.04, 0.06, 1.0, 1.025, 0, centre + half_width - 0.11)
        surfaces = self._build_framed_panel(leaf, self._trim, centre, half_width, 0.0, _DOOR_HEIGHT)
        surfaces.append(convert_solid(handle, Material(np.full(3, self._rng.uniform(0.1, 0.7)))))
        if self._rng.random() < 0.5:
            for bottom, top in ((0.2, 0.85), (1.1, 1.85)):
                surfaces.append(_build_panel(recess, centre, half_width - 0.13, bottom, top, 0.019))
        return surfaces

    def _build_window(self, centre: float) -> list[Surface]:
        rng = self._rng
        bottom = 0.1 if rng.random() < 0.3 else rng.uniform(0.6, 1.1)
        top = rng.uniform(1.9, 2.3)
        daylight = rng.uniform(0.8, 1.0) * rng.uniform((0.88, 0.95, 0.95), 1.0)
        view = replace(
            self._materials.sample_picture(), colour=daylight, contrast=rng.uniform(0, 0.4), is_emissive=True
        )
        surfaces = self._build_framed_panel(view, self._trim, centre, rng.uniform(0.4, 0.66), bottom, top)
        return [*surfaces, convert_solid(block(0.025, 0.02, bottom, top, 0, centre), self._trim)]

    def _build_picture(self, centre: float) -> list[Surface]:
        rng = self._rng
        bottom = rng.uniform(0.9, 1.4)
        top = bottom + rng.uniform(0.3, 0.8)
        frame = self._materials.sample_furniture()
        return self._build_framed_panel(
            self._materials.sample_picture(), frame, centre, rng.uniform(0.15, 0.55), bottom, top
        )

    def _build_curtain(self, centre: float) -> list[Surface]:
        fabric = self._materials.sample_furniture()
        shaded = replace(fabric, colour=self._rng.uniform(0.7, 0.9) * fabric.colour)
        folds = np.linspace(-1, 1, 9) * self._rng.uniform(0.3, 0.65)
        half_fold = (folds[1] - folds[0]) / 2
        return [
            _build_panel(shaded if index % 2 else fabric, centre + fold, half_fold, 0.03, 2.3, 0.02)
            for index, fold in enumerate(folds)
        ]

    def _build_framed_panel(
        self, panel: Material, frame: Material, centre: float, half_width: float, bottom: float, top: float
    ) -> list[Surface]:
        border = block(0.014, half_width + _FRAME_WIDTH, max(bottom - _FRAME_WIDTH, 0), top + _FRAME_WIDTH, 0, centre)
        return [convert_solid(border, frame), _build_panel(panel, centre, half_width, bottom, top, 0.016)]


def sample_rugs(
    rng: np.random.Generator, materials: MaterialSampler, anchors: Sequence[tuple[float, float, float]]
) -> list[Surface]:
    """Returns up to three rugs, each centred near one of `anchors`: x, y (m) and yaw (rad). Later ones lie on top."""
    rugs = []
    count = rng.choice(4, p=(0.3, 0.35, 0.25, 0.1))
    for layer, index in enumerate(rng.permutation(len(anchors))[:count]):
        x, y, yaw = anchors[index]
        shrinkage = 1.0 if rng.random() < 0.75 else 0.45
        scale = (shrinkage * rng.uniform(0.7, 1.5), shrinkage * rng.uniform(1.0, 1.9), 1.0)
        position = (x + rng.uniform(-0.3, 0.3), y + rng.uniform(-0.3, 0.3), 0.002 * (layer + 1))
        rugs.append(Surface(QUAD, materials.sample_rug(), scale, position, from_euler(0.0, 0.0, float(yaw))))
    return rugs


def _build_panel(
    material: Material, centre: float, half_width: float, bottom: float, top: float, standoff: float
) -> Surface:
    scale = (half_width, (top - bottom) / 2, 1.0)
    return Surface(QUAD, material, scale, (standoff, centre, (top + bottom) / 2), _UPRIGHT)
