"""Finds the large planes of a scan in any orientation and unit, ignoring floaters and sky domes."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.spatial import KDTree

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.scans.surface import surface_points
from gofer_sdk.splats.splats import Splats

_POINT_COUNT = 40_000
_NEIGHBOUR_COUNT = 24
_MIN_SPLAT_COUNT = 100
_ALIGNED_COSINE = math.cos(math.radians(15))
_PARALLEL_COSINE = math.cos(math.radians(30))
_MAX_SCALE_PERCENTILE = 75  # larger splats count as this large
_RANSAC_TRIAL_COUNT = 500
_FIT_TOLERANCE = 0.25  # of the thickness
_MIN_PLANE_SHARE = 0.008  # of all points

# Lengths in units of the scan's radius, the median distance from its centre, which is 2 to 6 m for a room.
_MAX_DISTANCE = 4.0  # splats farther from the centre are background
_MAX_SCALE = 0.015  # the standard deviation up to which a splat's area counts
_ISOLATION_DISTANCE = 0.15  # a splat with under `_ISOLATION_COUNT` others this near is a floater
_ISOLATION_COUNT = 6
_THICKNESS = 0.012  # the spread of a plane's points along its normal


@dataclass(frozen=True)
class Plane:
    """The points x with `normal @ x == level`, in the file's units."""

    normal: Array
    level: float
    share: float  # of the cloud's points


class SurfaceCloud:
    """Points (n, 3) on the surfaces of the room in `splats`, and their unsigned normals (n, 3)."""

    def __init__(self, splats: Splats) -> None:
        splats = splats.without_harmonics()[splats.opacities > 0]
        _check_size(len(splats))
        centre, radius = _estimate_extent(splats)
        is_near = np.linalg.norm(splats.means - centre, axis=1) < _MAX_DISTANCE * radius
        splats = splats[is_near]
        _check_size(len(splats))
        max_scale = min(_MAX_SCALE * radius, float(np.percentile(splats.scales.max(axis=1), _MAX_SCALE_PERCENTILE)))
        points, rows, _ = surface_points(splats, _POINT_COUNT, max_scale)

        sampled_rows, inverse = np.unique(rows, return_inverse=True)
        means = splats.means[sampled_rows]
        spacings = KDTree(means).query(means, [_ISOLATION_COUNT + 1])[0][:, 0]
        is_supported = spacings < max(_ISOLATION_DISTANCE * radius, 2 * float(np.median(spacings)))
        self.points = points[is_supported[inverse]].astype(float)
        _check_size(len(self.points))

        neighbours = self.points[KDTree(self.points).query(self.points, _NEIGHBOUR_COUNT)[1]]
        neighbours -= neighbours.mean(axis=1, keepdims=True)
        self.normals = np.linalg.eigh(neighbours.mT @ neighbours)[1][..., 0]
        self.thickness = _THICKNESS * radius

    def get_heights(self, plane: Plane) -> Array:
        """Returns each point's signed distance (n,) from `plane`."""
        return self.points @ plane.normal - plane.level

    def is_facing(self, axis: Array) -> Array:
        """Returns whether each point's normal (n,) is within 30 degrees of the unit vector `axis` or its opposite."""
        return np.abs(self.normals @ axis) > _PARALLEL_COSINE

    def find_main_axes(self) -> list[Array]:
        """Returns up to four unit vectors that many normals share, at least 30 degrees apart."""
        axes = list[Array]()
        normals = self.normals
        while len(axes) < 4 and len(normals) > max(len(self.normals) / 20, 200):
            candidates = normals[:: len(normals) // 200]
            axis = candidates[(np.abs(normals @ candidates.T) > _ALIGNED_COSINE).sum(axis=0).argmax()]
            for _ in range(5):
                aligned = normals[np.abs(normals @ axis) > _ALIGNED_COSINE]
                axis = np.linalg.eigh(aligned.T @ aligned)[1][:, -1]
            axes.append(axis)
            normals = normals[np.abs(normals @ axis) < _PARALLEL_COSINE]
        return axes

    def find_planes(self, normal: Array) -> list[Plane]:
        """Returns the large planes that have the unit vector `normal`, by ascending level."""
        heights = self.points @ normal
        edges = np.arange(heights.min() - self.thickness, heights.max() + self.thickness, self.thickness / 2)
        heights = heights[self.is_facing(normal)]
        counts, _ = np.histogram(heights, edges)
        shares = 5 * uniform_filter1d(counts / len(self.points), 5, mode="constant")
        planes = list[Plane]()
        for peak in np.flatnonzero((shares == maximum_filter1d(shares, 13)) & (shares > _MIN_PLANE_SHARE)):
            is_near = np.abs(heights - edges[peak : peak + 2].mean()) < 1.5 * self.thickness
            level = float(np.median(heights[is_near]))
            if not planes or level - planes[-1].level > self.thickness:  # a flat peak has several maxima
                planes.append(Plane(normal, level, float(shares[peak])))
        return planes

    def select_inliers(self, plane: Plane) -> Array:
        """Returns the points (m, 3) that lie on `plane` and have its normal."""
        is_near = np.abs(self.get_heights(plane)) < 1.5 * self.thickness
        return self.points[is_near & self.is_facing(plane.normal)]

    def refine_plane(self, plane: Plane) -> Plane:
        """Fits the densest thin plane near `plane` by RANSAC, so that a step, a rug or haze does not tilt it."""
        is_near = np.abs(self.get_heights(plane)) < 3 * self.thickness
        points = self.points[is_near & self.is_facing(plane.normal)]
        tolerance = _FIT_TOLERANCE * self.thickness
        triangles = points[np.random.default_rng(0).integers(len(points), size=(_RANSAC_TRIAL_COUNT, 3))]
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), np.finfo(float).tiny)
        is_valid = np.abs(normals @ plane.normal) > _ALIGNED_COSINE
        normals = np.vstack([plane.normal, normals[is_valid]])
        levels = np.append(plane.level, np.vecdot(normals[1:], triangles[is_valid, 0]))
        sample = points[:: max(len(points) // 3000, 1)]
        best = (np.abs(sample @ normals.T - levels) < tolerance).sum(axis=0).argmax()

        normal = normals[best]
        level = levels[best]
        for _ in range(10):
            weights = np.exp(-0.5 * ((points @ normal - level) / tolerance) ** 2)
            normal = np.linalg.eigh(np.cov(points.T, aweights=weights, ddof=0))[1][:, 0]
            normal *= np.copysign(1, normal @ plane.normal)
            level = np.average(points @ normal, weights=weights)
        return Plane(normal, float(level), plane.share)


def _estimate_extent(splats: Splats) -> tuple[Array, float]:
    """Returns the weighted medians of position and of distance from it.

    The weights grow with a splat's size up to a limit, so that neither a detailed object nor the sky dominates.
    """
    splats = splats[:: max(len(splats) // _POINT_COUNT, 1)]
    sizes = splats.scales.max(axis=1)
    weights = np.minimum(sizes, np.median(sizes), dtype=float)
    centre = np.quantile(splats.means, 0.5, axis=0, weights=weights, method="inverted_cdf")
    distances = np.linalg.norm(splats.means - centre, axis=1)
    return centre, float(np.quantile(distances, 0.5, weights=weights, method="inverted_cdf"))


def _check_size(count: int) -> None:
    if count < _MIN_SPLAT_COUNT:
        raise GoferError(f"no floor was found: the scan has under {_MIN_SPLAT_COUNT} distinct, visible splats")
