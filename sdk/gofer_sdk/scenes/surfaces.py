"""Textured triangle meshes: what a furnished room looks like, as opposed to the solids that the robot collides with."""

import functools
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.scene import Shape, Solid
from gofer_bridge.spatial import Quaternion, Vector, add, from_euler, matrix_of, multiply, rotate

_CIRCLE_SEGMENTS = 24


@dataclass(frozen=True, eq=False)
class Texture:
    pixels: Array  # (height, width, 3) sRGB bytes; row 0 is at v = 0

    @functools.cached_property
    def mean(self) -> Array:
        """The mean colour, from 0 to 1 and never zero."""
        return np.maximum(np.array(cv2.mean(self.pixels)[:3]) / 255, 0.02)


WHITE = Texture(np.full((2, 2, 3), 255, np.uint8))


@dataclass(frozen=True, eq=False)
class Material:
    """Its sRGB albedo is `colour * (1 + contrast * (texel / texture.mean - 1))`, so `colour` is the mean albedo."""

    colour: Array
    texture: Texture = WHITE
    contrast: float = 1.0
    tile_size: float | None = None  # m. If set, the texture is box-projected and the geometry's UVs are ignored.
    tile_angle: float = 0.0  # rad
    reflectance: float = 0.0  # the share of the light that is a mirror image; only for surfaces at floor level
    is_emissive: bool = False

    def compute_affine_map(self) -> tuple[Array, Array]:
        """Returns the RGB offset and gain that map a texel, from 0 to 1, to the albedo."""
        return self.colour * (1 - self.contrast), self.colour * self.contrast / self.texture.mean

    def compute_albedo_image(self) -> Array:
        """Returns the albedo of each texel, as sRGB bytes."""
        offset, gain = self.compute_affine_map()
        return cv2.transform(self.texture.pixels, np.c_[np.diag(gain), 255 * offset])

    def compute_uv_matrix(self) -> Array:
        """Returns the (2, 2) matrix from projected coordinates in m to UVs, or the identity without `tile_size`."""
        cos = math.cos(self.tile_angle)
        sin = math.sin(self.tile_angle)
        return np.array([[cos, sin], [-sin, cos]]) / (self.tile_size or 1.0)

    def sample_albedo(self, coordinates: Array) -> Array:
        """Returns the albedo (..., 3) at `coordinates` (..., 2), which are in m with a `tile_size` and UVs without."""
        height, width, _ = self.texture.pixels.shape
        indices = np.floor(coordinates @ self.compute_uv_matrix().T * (width, height)).astype(int)
        texels = self.texture.pixels[indices[..., 1] % height, indices[..., 0] % width]
        offset, gain = self.compute_affine_map()
        return np.clip(offset + gain * texels / 255, 0, 1)


@dataclass(frozen=True, eq=False)
class Geometry:
    vertices: Array  # (n, 8) float32: position, normal, UV
    faces: Array  # (m, 3) uint32

    @functools.cached_property
    def bounds(self) -> Array:
        """The minimum and maximum corner, (2, 3)."""
        return np.array([self.vertices[:, :3].min(axis=0), self.vertices[:, :3].max(axis=0)])


@dataclass(frozen=True, eq=False)
class Surface:
    """A geometry that is scaled along its own axes, then rotated, then translated."""

    geometry: Geometry
    material: Material
    scale: Vector = (1.0, 1.0, 1.0)
    position: Vector = (0.0, 0.0, 0.0)
    rotation: Quaternion = (1.0, 0.0, 0.0, 0.0)

    def transform(self, position: Vector, yaw: float) -> Surface:
        """Returns a copy rotated by `yaw` (rad) about the origin and then translated by `position` (m)."""
        rotation = from_euler(0.0, 0.0, float(yaw))
        x, y, z = map(float, self.position)
        translated = add(position, rotate(rotation, (x, y, z)))
        return replace(self, position=translated, rotation=multiply(rotation, self.rotation))

    def transform_points(self, points: Array) -> Array:
        """Maps `points` (..., 3) from the geometry's frame to the parent frame."""
        return (points * self.scale) @ matrix_of(self.rotation).T + self.position


@dataclass(frozen=True, eq=False)
class Interior:
    """The floor, walls, ceiling and decorations of a room, and the light that is baked for it."""

    surfaces: list[Surface]
    lightmap: Array  # (y, x, 2) over the room's floor: the linear illumination at floor level, and above it


def build_geometry(positions: Array, faces: Array, uvs: Array | None = None) -> Geometry:
    """Adds area-weighted normals to `positions` (n, 3), `faces` (m, 3) and `uvs` (n, 2), which default to zero."""
    face_normals = compute_face_normals(positions[faces])
    normals = np.zeros((len(positions), 3))
    np.add.at(normals, faces, face_normals[:, None])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
    if uvs is None:
        uvs = np.zeros((len(positions), 2))
    return Geometry(np.hstack([positions, normals, uvs]).astype(np.float32), faces.astype(np.uint32))


def compute_face_normals(triangles: Array) -> Array:
    """Returns the normals (m, 3) of `triangles` (m, 3, 3), each as long as its triangle's area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def convert_solid(solid: Solid, material: Material) -> Surface:
    """Returns the surface of `solid`, in the same frame."""
    return Surface(_PRIMITIVES[solid.shape], material, solid.half_size, solid.position, solid.rotation)


def _build_quad() -> Geometry:
    corners = np.array([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    return build_geometry(corners, np.array([[0, 1, 2], [0, 2, 3]]), (corners[:, :2] + 1) / 2)


def _build_cube() -> Geometry:
    top = QUAD.vertices[:, :3] + (0, 0, 1)
    sides = [np.roll(side, shift, axis=1) for side in (top, -top[::-1]) for shift in range(3)]
    faces = [QUAD.faces + 4 * index for index in range(len(sides))]
    return build_geometry(np.vstack(sides), np.vstack(faces))


def _revolve_profile(profile: Array) -> Geometry:
    """Revolves `profile`, rows of radius and z from the bottom up, about z. A repeated row makes a sharp edge."""
    angles = np.arange(_CIRCLE_SEGMENTS) * math.tau / _CIRCLE_SEGMENTS
    rings = [np.c_[radius * np.cos(angles), radius * np.sin(angles), np.full(len(angles), z)] for radius, z in profile]
    indices = np.arange(len(profile) * _CIRCLE_SEGMENTS).reshape(len(profile), -1)
    following = np.roll(indices, -1, axis=1)
    quads = np.stack([indices[:-1], following[:-1], following[1:], indices[1:]], axis=-1)
    return build_geometry(np.vstack(rings), quads[..., QUAD.faces].reshape(-1, 3))


QUAD = _build_quad()
"""From -1 to 1 in x and y, facing +z, with UVs from 0 to 1. It is invisible from behind."""

_LATITUDES = np.linspace(-math.pi / 2, math.pi / 2, 9)
_PRIMITIVES = {
    Shape.BOX: _build_cube(),
    Shape.CYLINDER: _revolve_profile(np.array([[0.0, -1], [1, -1], [1, -1], [1, 1], [1, 1], [0, 1]])),
    Shape.ELLIPSOID: _revolve_profile(np.c_[np.cos(_LATITUDES), np.sin(_LATITUDES)]),
}
