"""Loading a GLB file as surfaces that are cheap to draw, in an item's frame."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.scenes.surfaces import WHITE, Geometry, Material, Surface, Texture, build_geometry, compute_face_normals

_MAX_TEXTURE_SIDE = 256  # px
_DECIMATION_THRESHOLD = 600  # triangles in one part
_DECIMATION_CELLS = 70  # along the mesh's diagonal
_DECIMATION_CELL_RANGE = (0.008, 0.02)  # m; a larger cell would collapse a chair's legs
_TOP_TOLERANCE = 0.03  # m
_Y_UP_TO_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
_QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])  # turns a glTF model's front, -y once z is up, to +x


@dataclass(frozen=True, eq=False)
class Mesh:
    """Its origin is the bottom centre, z is up and its front faces +x."""

    surfaces: tuple[Surface, ...]
    size: Array  # (3,) m
    is_round: bool  # it lies within the upright cylinder that its bounding box holds
    has_flat_top: bool


@functools.lru_cache(maxsize=512)
def load_mesh(path: Path, up_axis: str | None = None) -> Mesh:
    """Loads and caches the GLB file at `path`.

    `up_axis` is "y" or "z". By default it is z for a mesh that stands on z = 0 but not on y = 0, and else glTF's y.
    """
    import trimesh  # slow to import, and needed only with --assets

    try:
        geometries = trimesh.load_scene(path, process=False).dump()
    except Exception as error:  # trimesh raises many types for a damaged file
        raise GoferError(f"{path} is not a readable GLB file ({type(error).__name__}): replace or remove it") from error
    parts = [part for part in geometries if isinstance(part, trimesh.Trimesh) and len(part.faces)]
    if not parts:
        raise GoferError(f"{path} contains no triangles: replace or remove it")
    positions = np.vstack([part.vertices for part in parts])
    if not np.isfinite(positions).all() or np.ptp(positions, axis=0).min() <= 0:
        raise GoferError(f"{path} is flat or has vertices that are not finite: replace or remove it")
    rotation = _compute_orientation(positions, up_axis)
    positions = positions @ rotation.T
    size = np.ptp(positions, axis=0)
    origin = positions.min(axis=0) + size * (0.5, 0.5, 0)
    cell_size = float(np.clip(np.linalg.norm(size) / _DECIMATION_CELLS, *_DECIMATION_CELL_RANGE))
    surfaces = []
    top_area = 0.0
    for part in parts:
        part_positions = part.vertices @ rotation.T - origin
        triangles = part_positions[part.faces]
        is_at_top = triangles[..., 2].min(axis=1) > size[2] - _TOP_TOLERANCE
        top_area += compute_face_normals(triangles[is_at_top])[:, 2].clip(0).sum()
        geometry = build_geometry(part_positions, np.asarray(part.faces), getattr(part.visual, "uv", None))
        surfaces.append(Surface(_decimate_geometry(geometry, cell_size), _convert_material(part.visual)))
    radius = np.linalg.norm((positions - origin)[:, :2], axis=1).max()
    is_round = bool(radius < 0.53 * size[:2].min())
    return Mesh(tuple(surfaces), size, is_round, bool(top_area > 0.6 * size[0] * size[1]))


def create_texture(pixels: Array) -> Texture:
    """Returns a texture of the RGB image `pixels`, whose first row is its top, at a size that is cheap to upload."""
    height, width, _ = pixels.shape
    size = (min(width, _MAX_TEXTURE_SIDE), min(height, _MAX_TEXTURE_SIDE))
    return Texture(cv2.flip(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), 0))


def _compute_orientation(positions: Array, up_axis: str | None) -> Array:
    if up_axis is None:
        starts_at_zero = np.abs(positions.min(axis=0)) < 0.02 * np.ptp(positions, axis=0)
        up_axis = "z" if starts_at_zero[2] and not starts_at_zero[1] else "y"
    rotation = _QUARTER_TURN if up_axis == "z" else _QUARTER_TURN @ _Y_UP_TO_Z_UP
    depth, width, _ = np.ptp(positions @ rotation.T, axis=0)
    if depth > 1.6 * width:  # modelled sideways: its long side belongs against the wall
        return _QUARTER_TURN @ rotation
    return rotation


def _decimate_geometry(geometry: Geometry, cell_size: float) -> Geometry:
    """Vertex clustering. Vertices keep their own normals and UVs, so texture seams stay intact."""
    if len(geometry.faces) < _DECIMATION_THRESHOLD:
        return geometry
    positions = geometry.vertices[:, :3]
    cells = ((positions - positions.min(axis=0)) / cell_size).astype(np.int64)
    _, clusters, counts = np.unique(cells @ (1, 2**20, 2**40), return_inverse=True, return_counts=True)
    centroids = np.zeros((len(counts), 3))
    np.add.at(centroids, clusters, positions / counts[clusters, None])
    face_clusters = clusters[geometry.faces]
    faces = geometry.faces[(face_clusters != np.roll(face_clusters, 1, axis=1)).all(axis=1)]
    if not len(faces):
        return geometry
    used_indices, new_indices = np.unique(faces, return_inverse=True)
    vertices = geometry.vertices[used_indices]
    vertices[:, :3] = centroids[clusters[used_indices]]
    return Geometry(vertices, new_indices.reshape(-1, 3).astype(np.uint32))


def _convert_material(visual: Any) -> Material:
    material = getattr(visual, "material", None)
    if material is None:
        return Material(visual.main_color[:3] / 255)
    factor = getattr(material, "baseColorFactor", None)
    image = getattr(material, "baseColorTexture", None)
    texture = WHITE if image is None else create_texture(np.asarray(image.convert("RGB")))
    return Material(texture.mean if factor is None else texture.mean * factor[:3] / 255, texture)
