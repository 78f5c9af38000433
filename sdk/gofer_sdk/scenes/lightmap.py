"""Baking a room's light: falloff, contact shadows, cast shadows and sun patches."""

import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.scenes.room import Item
from gofer_sdk.scenes.surfaces import Geometry, Surface, compute_face_normals

_CELL_SIZE = 0.03  # m
_SAMPLES_PER_SQUARE_METRE = 500
_MAX_SAMPLES = 6000  # of one surface


def bake_lightmap(rng: np.random.Generator, half_size: tuple[float, float], occluders: Array) -> Array:
    """Returns `Interior.lightmap` for a floor of `half_size` (m), shadowed by `occluders` from `sample_occluders`."""
    shadows = ShadowCaster(half_size, occluders)
    x, y = np.meshgrid(*(np.linspace(-half, half, count) for half, count in zip(half_size, shadows.size, strict=True)))
    falloff = cv2.resize(rng.standard_normal(rng.integers(2, 6, 2)), shadows.size, interpolation=cv2.INTER_CUBIC)
    ambient = np.exp(rng.uniform(0.05, 0.35) * falloff)
    wall_distances = np.minimum(half_size[0] - np.abs(x), half_size[1] - np.abs(y))
    floor = ambient * (1 - rng.uniform(0, 0.45) * np.exp(-wall_distances / rng.uniform(0.08, 0.4)))
    floor *= shadows.sample_illumination(rng)
    if rng.random() < 0.4:
        sunlit = 1 - shadows.cast_shadow(_sample_slope(rng, 1.4), 0.03)
        floor += rng.uniform(0.4, 2.2) * sunlit * _sample_sun_patches(rng, x, y)
    for _ in range(rng.integers(4)):  # pools of light under lamps
        squared_distances = (x - rng.choice(x[0])) ** 2 + (y - rng.choice(y[:, 0])) ** 2
        floor *= 1 + rng.uniform(0.1, 0.7) * np.exp(-squared_distances / rng.uniform(0.3, 1.0) ** 2)
    return np.dstack([floor, ambient]).astype(np.float32)


def sample_occluders(items: Sequence[Item]) -> Array:
    """Returns points (n, 4) on the surfaces of `items`: x, y and z in m, and the area that each stands for in m^2."""
    return np.vstack([np.zeros((0, 4)), *(_sample_surface(surface) for item in items for surface in item.surfaces)])


class ShadowCaster:
    """Projects `occluders` from `sample_occluders` onto a grid, indexed by y and x, over a floor of `half_size` (m)."""

    def __init__(self, half_size: tuple[float, float], occluders: Array) -> None:
        self._half_size = np.array(half_size)
        self.size = (math.ceil(2 * half_size[0] / _CELL_SIZE), math.ceil(2 * half_size[1] / _CELL_SIZE))
        self._points = occluders[:, :3]
        self._areas = occluders[:, 3]

    def get_cells(self, points: Array) -> tuple[Array, Array]:
        """Returns the row and the column of the cell nearest to each of `points` (n, 2)."""
        cells = ((points / self._half_size + 1) / 2 * self.size).astype(int).clip(0, np.subtract(self.size, 1))
        return cells[:, 1], cells[:, 0]

    def cast_shadow(self, slope: Array, softness: float, reach: float = math.inf) -> Array:
        """Returns the shadow's opacity in each cell, from 0 to 1.

        `slope` (2,) is its displacement for each m of height and `softness` its blur in m. An occluder's effect decays
        exponentially with its height, over `reach` in m.
        """
        heights = self._points[:, 2]
        projected = self._points[:, :2] + heights[:, None] * slope
        is_inside = (np.abs(projected) < self._half_size).all(axis=1)
        weights = np.where(is_inside, self._areas * np.exp(-heights / reach), 0)
        indices = np.ravel_multi_index(self.get_cells(projected), self.size[::-1])
        areas = np.bincount(indices, weights, math.prod(self.size)).reshape(self.size[::-1]).astype(np.float32)
        opacity = 1 - np.exp(-cv2.GaussianBlur(areas, (0, 0), 1.0) / _CELL_SIZE**2)
        return cv2.GaussianBlur(opacity, (0, 0), softness / _CELL_SIZE)

    def sample_illumination(self, rng: np.random.Generator) -> Array:
        """Returns the share of the light that reaches each cell, past contact shadows and up to two cast shadows."""
        illumination = 1 - rng.uniform(0.3, 0.85) * self.cast_shadow(np.zeros(2), rng.uniform(0.03, 0.08), 0.15)
        illumination *= 1 - rng.uniform(0.1, 0.6) * self.cast_shadow(np.zeros(2), rng.uniform(0.1, 0.25), 1.0)
        for _ in range(rng.integers(3)):
            shadow = self.cast_shadow(_sample_slope(rng, 1.2), rng.uniform(0.015, 0.14))
            illumination *= 1 - rng.uniform(0.15, 0.6) * shadow
        return illumination


def _sample_slope(rng: np.random.Generator, max_slope: float) -> Array:
    azimuth = rng.uniform(0, math.tau)
    return rng.uniform(0.25, max_slope) * np.array([math.cos(azimuth), math.sin(azimuth)])


def _sample_sun_patches(rng: np.random.Generator, x: Array, y: Array) -> Array:
    """Returns a mask of parallelograms, divided as a window's panes are."""
    mask = np.zeros(x.shape, np.float32)
    angle = rng.uniform(0, math.tau)
    second_angle = angle + rng.uniform(0.9, 2.2)
    for _ in range(rng.integers(1, 4)):
        offset_x = x - rng.choice(x[0])
        offset_y = y - rng.choice(y[:, 0])
        is_lit = np.ones(x.shape, bool)
        for direction in (angle, second_angle):
            distances = offset_x * math.cos(direction) + offset_y * math.sin(direction)
            is_lit &= (np.abs(distances) < rng.uniform(0.3, 1.1)) & (distances % rng.uniform(0.4, 2) > 0.06)
        mask[is_lit] = 1
    return cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.6, 4))


def _sample_surface(surface: Surface) -> Array:
    points, geometry_area = _sample_geometry(surface.geometry)
    x, y, z = surface.scale
    area = geometry_area * (x * y + y * z + z * x) / 3
    count = int(np.clip(area * _SAMPLES_PER_SQUARE_METRE, 1, len(points)))
    return np.c_[surface.transform_points(points[:count]), np.full(count, area / count)]


@functools.lru_cache(maxsize=1024)
def _sample_geometry(geometry: Geometry) -> tuple[Array, float]:
    """Returns points that are uniform over `geometry`, and its area."""
    rng = np.random.default_rng(0)
    triangles = geometry.vertices[geometry.faces, :3].astype(float)
    areas = np.linalg.norm(compute_face_normals(triangles), axis=1) + 1e-12
    count = int(np.clip(2 * areas.sum() * _SAMPLES_PER_SQUARE_METRE, 1, _MAX_SAMPLES))
    chosen = triangles[rng.choice(len(areas), count, p=areas / areas.sum())]
    points = np.einsum("nc,ncd->nd", rng.dirichlet(np.ones(3), count), chosen)
    return points.astype(np.float32), float(areas.sum())
