"""Removes what is not part of the room from an upright, metric scan: the background, floaters and haze."""

import numpy as np
from scipy import ndimage

from gofer_sdk.splats.splats import Splats

_MAX_COORDINATE = 90.0  # m. An annotation's coordinates are limited to 100 m.
_TILE_SIZE = 0.5  # m
_FLOOR_BAND = 0.1  # m
_MIN_TILE_COVERAGE = 0.1  # opaque area per floor area
_MAX_FLOOR_SCALE = 0.25  # m: the standard deviation up to which a floor splat's area counts
_MARGIN_TILE_COUNT = 3
_MAX_THICKNESS = 0.1  # m: a splat whose smallest standard deviation is larger is haze, not a surface
_VOXEL_SIZE = 0.1  # m
_MIN_NEIGHBOUR_COUNT = 4  # splats within 3 x 3 x 3 voxels, the splat itself included


def crop_to_room(splats: Splats) -> Splats:
    """Returns the `splats` within 1.5 m, horizontally, of the largest connected floor at z = 0, if there is one."""
    splats = splats[(np.abs(splats.means[:, :2]) < _MAX_COORDINATE).all(axis=1)]
    tiles = ((splats.means[:, :2] + _MAX_COORDINATE) / _TILE_SIZE).astype(int)
    is_floor = np.abs(splats.means[:, 2]) < _FLOOR_BAND
    widths = np.sort(splats.scales[is_floor], axis=1)[:, 1:].clip(max=_MAX_FLOOR_SCALE)
    areas = 2 * np.pi * splats.opacities[is_floor] * widths.prod(axis=1)
    coverage = np.zeros((round(2 * _MAX_COORDINATE / _TILE_SIZE) + 1,) * 2)
    np.add.at(coverage, tuple(tiles[is_floor].T), areas / _TILE_SIZE**2)

    has_floor = coverage > min(_MIN_TILE_COVERAGE, coverage.max() / 4)  # lower in a sparse scan
    if not has_floor.any():
        return splats
    labels, _ = ndimage.label(ndimage.maximum_filter(has_floor, 3), np.ones((3, 3)))
    largest_label = np.bincount(labels[has_floor]).argmax()
    is_near = ndimage.maximum_filter(has_floor & (labels == largest_label), 2 * _MARGIN_TILE_COUNT + 1)
    return splats[is_near[tuple(tiles.T)]]


def remove_floaters(splats: Splats) -> Splats:
    """Returns `splats` without the thick and the isolated ones. Those on the floor are all kept."""
    voxels = ((splats.means - splats.means.min(axis=0)) / _VOXEL_SIZE).astype(int)
    counts = np.zeros(voxels.max(axis=0) + 1, np.float32)
    np.add.at(counts, tuple(voxels.T), 1)
    neighbour_counts = 27 * ndimage.uniform_filter(counts, 3, mode="constant")[tuple(voxels.T)]
    min_count = min(_MIN_NEIGHBOUR_COUNT, np.median(neighbour_counts) / 4)  # lower in a sparse scan
    is_surface = (neighbour_counts.round() >= min_count) & (splats.scales.min(axis=1) < _MAX_THICKNESS)
    return splats[is_surface | (np.abs(splats.means[:, 2]) < _FLOOR_BAND)]
