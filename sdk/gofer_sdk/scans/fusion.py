"""Splats from depth, on a CPU: a small disc for each voxel of surface.

Depth and poses are noisy, so the frames alone give surfaces several voxels thick. A second pass asks every frame about
every point: it moves to where they agree that it is, takes their mean colour, and goes if they see through it.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import cv2
import numpy as np
from tqdm import tqdm

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import Vector, cross, dot, norm, put, scale, subtract
from gofer_sdk.scans.capture import Frame
from gofer_sdk.splats.ply import check_count
from gofer_sdk.splats.splats import Splats, Viewpoint

_AGREEMENT = (0.02, 0.006)  # m, and m for each m^2 of depth: how far two depths of one surface may differ
_STEEPEST = 0.2  # the cosine between a ray and a surface, below which its pixels are smears across an edge
_WIDTH, _THICKNESS, _OPACITY = 0.7, 0.1, 0.8  # a disc's deviations in voxels, and its opacity
_MERGE_EVERY = 16  # frames
_REGISTERED = 0.025  # a zoom this near to 1 is only the search's own error
_ZOOMS, _ZOOM_PAIRS = np.linspace(0.8, 1.2, 41), 12

# What is summed for each point.
_WEIGHT, _POSITION, _NORMAL, _COLOUR, _AGREED, _SEEN_THROUGH, _SUMS = 0, 1, 4, 7, 10, 11, 12


def fuse(frames: Sequence[Frame], voxel: float) -> Splats:
    parts = []
    for frame in tqdm(frames, "Fusing", leave=False, disable=None):
        points, _, view = _surface(frame)
        points = points[points[..., 2] > 0] @ view.pose[:3, :3].T + view.pose[:3, 3]
        parts.append(_by_voxel(np.column_stack([np.ones(len(points)), points]), voxel))
        if len(parts) > _MERGE_EVERY:
            parts = [_by_voxel(np.vstack(parts), voxel)]
            check_count(len(parts[0]))
    merged = _by_voxel(np.vstack(parts), voxel)
    points, sums = merged[:, 1:] / merged[:, :1], np.zeros((len(merged), _SUMS))
    for frame in tqdm(frames, "Refining", leave=False, disable=None):
        (seen, normals, view), (image, colour_view) = _surface(frame), frame.read_colour()
        _vote(points, view.pose, view.matrix, seen, normals, colour_view.matrix, image, sums)
    sums = _by_voxel(sums[sums[:, _AGREED] > 2 * sums[:, _SEEN_THROUGH]], voxel)
    if len(sums) < 1000:
        raise GoferError("the frames hold almost no depth between 0.2 and 5 m that they agree on: check its unit")
    means, normals, colours = (
        (sums[:, at : at + 3] / sums[:, :1]).astype("f4") for at in (_POSITION, _NORMAL, _COLOUR)
    )
    x, y, z = (normals * np.where(normals[:, 2:] < 0, -1, 1)).T
    rotations = np.array([np.linalg.norm(normals, axis=1) + z + 1e-9, -y, x, 0 * z], "f4").T  # from z to the normal
    rotations /= np.linalg.norm(rotations, axis=1, keepdims=True)
    scales = np.tile(np.array([_WIDTH, _WIDTH, _THICKNESS], "f4") * voxel, (len(means), 1))
    opacities, harmonics = np.full(len(means), _OPACITY, np.float32), np.zeros((len(means), 0, 3), np.float32)
    return Splats(means, scales, rotations, opacities, colours / 255, harmonics)


def colour_zoom(frames: Sequence[Frame]) -> float:
    """The colour camera's focal length over the depth camera's, which a raw Kinect leaves unequal and does not state.

    It is the one at which neighbouring frames best agree on the colours of what both see.
    """
    errors = np.zeros(len(_ZOOMS))
    for pair in list(itertools.pairwise(frames))[:: len(frames) // _ZOOM_PAIRS + 1]:
        surfaces, colours = list(map(_surface, pair)), [frame.read_colour() for frame in pair]
        points, _, view = surfaces[0]
        points = points[::8, ::8][points[::8, ::8, 2] > 0] @ view.pose[:3, :3].T + view.pose[:3, 3]
        sums = np.zeros((len(_ZOOMS), 2, len(points), _SUMS))
        for zoom, both in zip(_ZOOMS, sums, strict=True):
            for (seen, normals, view), (image, own), found in zip(surfaces, colours, both, strict=True):
                zoomed = dataclasses.replace(own, focal=(own.focal[0] * zoom, own.focal[1] * zoom))
                _vote(points, view.pose, view.matrix, seen, normals, zoomed.matrix, image, found)
        shared = sums[:, :, (sums[..., _AGREED] > 0).all(axis=(0, 1))]
        errors += np.abs(np.diff(shared[..., _COLOUR:_AGREED] / shared[..., :1], axis=1)).sum(axis=(1, 2, 3))
    best = float(_ZOOMS[errors.argmin()])
    return best if abs(best - 1) > _REGISTERED and errors.min() < 0.95 * errors[len(_ZOOMS) // 2] else 1.0


def _surface(frame: Frame) -> tuple[Array, Array, Viewpoint]:
    """Each pixel's point and normal in the camera's frame. A point that is not to be trusted is zero."""
    depth, view = frame.read_depth()
    points, normals = np.zeros((2, *depth.shape, 3), np.float32)
    _unproject(depth, cv2.bilateralFilter(depth, 7, 0.04, 3), view.matrix, points, normals)
    return points, normals, view


@kernel
def _unproject(depth: Array, smooth: Array, matrix: Array, points: Array, normals: Array) -> None:
    height, width = depth.shape
    for v in range(height):
        for u in range(width):
            point = _point(smooth, matrix, u, v)
            down = subtract(_point(smooth, matrix, u, v + 1), _point(smooth, matrix, u, v - 1))
            normal = cross(down, subtract(_point(smooth, matrix, u + 1, v), _point(smooth, matrix, u - 1, v)))
            if depth[v, u] > 0 and -dot(normal, point) > _STEEPEST * norm(normal) * norm(point):
                put(points[v, u], 0, point)
                put(normals[v, u], 0, scale(normal, 1 / norm(normal)))


@kernel
def _point(depth: Array, matrix: Array, u: int, v: int) -> Vector:
    u, v = min(max(u, 0), depth.shape[1] - 1), min(max(v, 0), depth.shape[0] - 1)
    z = np.float64(depth[v, u])
    return (u + 0.5 - matrix[0, 2]) / matrix[0, 0] * z, (v + 0.5 - matrix[1, 2]) / matrix[1, 1] * z, z


def _by_voxel(sums: Array, voxel: float) -> Array:
    """Rows of a weight, a weighted position and any other sums, added up within each voxel."""
    cells = np.floor(sums[:, _POSITION:_NORMAL] / sums[:, :1] / voxel).astype(np.int64)
    _, voxels = np.unique(cells @ [2**42, 2**21, 1], return_inverse=True)
    return np.column_stack([np.bincount(voxels, column) for column in sums.T])


@kernel
def _vote(
    points: Array,
    pose: Array,
    matrix: Array,
    seen: Array,
    normals: Array,
    colour_matrix: Array,
    image: Array,
    sums: Array,
) -> None:
    for row in range(len(points)):
        ray = points[row, 0] - pose[0, 3], points[row, 1] - pose[1, 3], points[row, 2] - pose[2, 3]
        x = pose[0, 0] * ray[0] + pose[1, 0] * ray[1] + pose[2, 0] * ray[2]
        y = pose[0, 1] * ray[0] + pose[1, 1] * ray[1] + pose[2, 1] * ray[2]
        z = pose[0, 2] * ray[0] + pose[1, 2] * ray[1] + pose[2, 2] * ray[2]
        u, v = _pixel(matrix, x, y, z, seen)
        colour_u, colour_v = _pixel(colour_matrix, x, y, z, image)
        if u < 0 or colour_u < 0 or seen[v, u, 2] == 0:
            continue
        depth, tolerance = seen[v, u, 2], _AGREEMENT[0] + _AGREEMENT[1] * z * z
        sums[row, _SEEN_THROUGH] += depth > z + 2 * tolerance
        if abs(depth - z) < tolerance:
            weight = 1 / z**4  # near frames are sharper, and their depth is better
            sums[row, _WEIGHT] += weight
            sums[row, _AGREED] += 1
            for i in range(3):
                sums[row, _POSITION + i] += weight * (pose[i, 3] + ray[i] * depth / z)
                sums[row, _COLOUR + i] += weight * image[colour_v, colour_u, i]
                for j in range(3):
                    sums[row, _NORMAL + i] += weight * pose[i, j] * normals[v, u, j]


@kernel
def _pixel(matrix: Array, x: float, y: float, z: float, image: Array) -> tuple[int, int]:
    u, v = matrix[0, 0] * x / z + matrix[0, 2], matrix[1, 1] * y / z + matrix[1, 2]
    return (int(u), int(v)) if z > 0 and 0 <= u < image.shape[1] and 0 <= v < image.shape[0] else (-1, -1)
