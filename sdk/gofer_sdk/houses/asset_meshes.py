"""Adding an item that was sampled from an asset library to a house's MuJoCo spec."""

from typing import Any

import mujoco
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.twin.model import COLLIDER_GROUP
from gofer_sdk.scenes.surfaces import WHITE, Surface

ASSET_PREFIX = "asset "  # begins the name of each mesh, texture and material that is added here
_MIN_VERTEX_COUNT = 4  # MuJoCo refuses a smaller mesh


def add_surfaces(spec: Any, body: Any, surfaces: tuple[Surface, ...]) -> None:
    """Draws `body` of `spec` as `surfaces`, which have no mass and no contacts. Its present geoms become invisible."""
    for geom in body.geoms:
        geom.group = COLLIDER_GROUP
    for surface in surfaces:
        vertices = surface.geometry.vertices
        if len(vertices) < _MIN_VERTEX_COUNT:
            continue
        name = f"{ASSET_PREFIX}{len(spec.meshes)}"
        positions = surface.transform_points(vertices[:, :3])
        mesh = spec.add_mesh(name=name, uservert=positions.ravel(), userface=surface.geometry.faces.ravel())
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        material = spec.add_material(name=name, specular=0)
        if surface.material.texture is WHITE or surface.material.tile_size is not None:
            material.rgba = (*surface.material.colour.clip(0, 1), 1)
        else:
            mesh.usertexcoord = vertices[:, 6:].ravel()
            _add_texture(spec, name, surface.material.compute_albedo_image())
            material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, material=name, contype=0, conaffinity=0, mass=0)


def _add_texture(spec: Any, name: str, pixels: Array) -> None:
    height, width, _ = pixels.shape
    texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=width, height=height, nchannel=3)
    texture.data = np.ascontiguousarray(pixels).tobytes()
