"""Giving the floor of a scan another material, by recolouring its splats or by covering them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.spatial import matrix_of
from gofer_sdk.scenes.lightmap import ShadowCaster, bake_lightmap
from gofer_sdk.scenes.randomisation import scale_linear_light
from gofer_sdk.scenes.surfaces import QUAD, Interior, Material, Surface
from gofer_sdk.splats.splats import Splats

_FLOOR_HEIGHT_RANGE = (0.04, 0.08)  # m: splats below the first are floor, and the new colour fades out by the second
_COVERED_DEPTH = 0.3  # m. A splat is sorted by its centre, so a large one must be well below a surface to be hidden.
_MAX_OCCLUDER_SPLATS = 60_000


def repaint_floor(
    rng: np.random.Generator,
    splats: Splats,
    half_size: tuple[float, float],
    material: Material,
    rugs: Sequence[Surface],
    occluders: Array,
) -> Splats:
    """Returns a copy of `splats` whose floor has `material`, the quads `rugs`, and the shadows of `occluders`.

    `half_size` (m) is the room's. The floor keeps a random share of its own shading.
    """
    indices = np.flatnonzero(splats.means[:, 2] < _FLOOR_HEIGHT_RANGE[1])
    if not len(indices):
        return splats
    points = splats.means[indices]
    original = splats.colours[indices]
    albedo = material.sample_albedo(points[:, :2])
    for rug in rugs:
        local = ((points - rug.position) @ matrix_of(rug.rotation) / rug.scale)[:, :2]
        is_covered = np.abs(local).max(axis=1) < 1
        albedo[is_covered] = rug.material.sample_albedo((local[is_covered] + 1) / 2)
    brightness = original.mean(axis=1).clip(0.02)
    illumination = (brightness / np.median(brightness)).clip(0.2, 1.6) ** rng.uniform(0.5, 1.8)
    shadows = ShadowCaster(half_size, occluders)
    illumination *= shadows.sample_illumination(rng)[shadows.get_cells(points[:, :2])]
    weights = np.interp(points[:, 2], _FLOOR_HEIGHT_RANGE, (1, 0))[:, None]
    colours = splats.colours.copy()
    colours[indices] += weights * (scale_linear_light(albedo, illumination[:, None]) - original)
    return replace(splats, colours=colours)


def cover_floor(
    rng: np.random.Generator,
    splats: Splats,
    half_size: tuple[float, float],
    material: Material,
    rugs: Sequence[Surface],
    occluders: Array,
) -> tuple[Splats, Interior]:
    """Returns `splats` with the floor's ones lowered, and a floor surface to draw over them.

    Floor splats are too large to show a fine texture, which a surface can. The parameters are those of `repaint_floor`.
    """
    means = splats.means.copy()
    is_floor = means[:, 2] < _FLOOR_HEIGHT_RANGE[0]
    means[is_floor, 2] -= _COVERED_DEPTH
    indices = np.flatnonzero(~is_floor & (means[:, 2] > _FLOOR_HEIGHT_RANGE[1]) & (means[:, 2] < 1.2))
    stride = len(indices) // _MAX_OCCLUDER_SPLATS + 1
    indices = indices[::stride]
    areas = np.pi * np.sort(splats.scales[indices], axis=1)[:, 1:].prod(axis=1) * splats.opacities[indices]
    occluders = np.vstack([occluders, np.c_[means[indices], stride * areas.clip(max=0.002)]])
    floor = Surface(QUAD, replace(material, reflectance=0.0), (*half_size, 1.0))
    return replace(splats, means=means), Interior([floor, *rugs], bake_lightmap(rng, half_size, occluders))
