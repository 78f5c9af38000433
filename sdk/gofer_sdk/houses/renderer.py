"""Drawing a house through its cameras. Textures, lights and the robot's tint are drawn for each episode."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import mujoco
import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_bridge.twin.model import COLLIDER_GROUP, MESH_GROUP, SCENERY, Hands, add_meshes, physics_spec
from gofer_bridge.twin.poser import Poser
from gofer_sdk.houses.asset_meshes import ASSET_PREFIX
from gofer_sdk.houses.cameras import Fisheye
from gofer_sdk.scenes.assets import AssetLibrary
from gofer_sdk.scenes.renderer import add_patterns, draw, gl_context, set_quality
from gofer_sdk.scenes.room import TEXTURES, random_finish

_OVERSAMPLING = 1.9  # a pinhole view that holds a fisheye's has few pixels in its middle
_LIGHTS, _SHADOWED = 2, 0.2  # the share of episodes with a shadow, which doubles the cost of a frame
_TINT, _NOISE = 0.15, 5  # share, and levels of 255
_ASSET_TEXTURE_SIDE = 128  # px
_TEXTURE_GAIN = 0.85
_TEXTURE_TINT = 0.3  # of a finish's colour, added to that gain
_HIDDEN = 5  # geom group
_FILM_VIEW = (0.6, 0.35)  # half its size, a metre ahead
_KEPT_CLEAR, _WELL_BEFORE = 0.6, 0.7  # m around a point, and the share of the way to it


class HouseRenderer:
    def __init__(self, model: Any, context: Any, cameras: Sequence[Fisheye], size: tuple[int, int]) -> None:
        self.cameras, self.poser, self._context = cameras, Poser(model), context
        self._scene = mujoco.MjvScene(model, model.ngeom + 1)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_CULL_FACE] = True
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = (
            False
        )
        self._groups, self._pixels = model.geom_group.copy(), np.zeros((*_drawn(size)[::-1], 3), np.uint8)
        self._maps = [_map(camera.rays(size), _drawn(size)) for camera in cameras]

    def pictures(self, truth: Record, rng: np.random.Generator) -> list[Array]:
        """One from each camera, with noise."""
        model, data, pictures = self.poser.model, self.poser(truth), []
        gl_context().make_current()
        mujoco.mj_camlight(model, data)
        for camera, (places, half) in zip(self.cameras, self._maps, strict=True):
            eye, axes = camera.pose(data)
            # A software rasteriser pays for every triangle, in view or not.
            inward = np.array([(half[0], 1, 0), (half[0], -1, 0), (half[1], 0, 1), (half[1], 0, -1)])
            inward = inward / np.linalg.norm(inward, axis=1, keepdims=True) @ axes.T
            outside = ((data.geom_xpos - eye) @ inward.T).min(axis=1) < -model.geom_rbound
            model.geom_group[:] = np.where(outside & (model.geom_rbound > 0), _HIDDEN, self._groups)
            draw(model, data, self._scene, self._context, (eye, axes[:, 0], axes[:, 2]), half, 0.02, self._pixels)
            picture: Any = cv2.remap(self._pixels, places, None, cv2.INTER_LINEAR)
            pictures.append(cv2.add(picture, rng.integers(_NOISE, size=picture.shape, dtype=np.uint8)))
        return pictures

    def view(self, truth: Record, eye: Array, axes: Array, hidden: Array) -> Array:
        """For a film, through a pinhole, without the geoms that are `hidden`."""
        model, data = self.poser.model, self.poser(truth)
        mujoco.mj_camlight(model, data)
        model.geom_group[:] = np.where(hidden, _HIDDEN, self._groups)
        draw(model, data, self._scene, self._context, (eye, axes[:, 0], axes[:, 2]), _FILM_VIEW, 0.1, self._pixels)
        return self._pixels[::-1]

    def hiding(self, eye: Array, points: Array) -> Array:
        """For each geom, whether it is in a fixed body that stands well before these points."""
        model, data, hit, hidden = (
            self.poser.model,
            self.poser.data,
            np.zeros(1, np.int32),
            np.zeros(len(self._groups), bool),
        )
        mujoco.mj_kinematics(model, data)
        for point, aside in itertools.product(points, np.r_[np.eye(3), -np.eye(3)] * _KEPT_CLEAR):
            while True:
                model.geom_group[:] = hidden | (model.body_weldid[model.geom_bodyid] > 0) | (model.geom_rbound == 0)
                share = mujoco.mj_ray(
                    model, data, eye, point + aside - eye, np.eye(6, dtype=np.uint8)[0], True, -1, hit
                )
                if not 0 <= share < _WELL_BEFORE:
                    break
                hidden |= model.geom_bodyid == model.geom_bodyid[hit[0]]
        return hidden


@contextlib.contextmanager
def rendering(
    scenery: Any,
    near: Array,
    cameras: Sequence[Fisheye],
    size: tuple[int, int],
    rng: np.random.Generator,
    assets: AssetLibrary | None = None,
) -> Iterator[HouseRenderer]:
    """The cameras are jittered. Lights hang around the point `near`. Textures are from `assets`, if it has any."""
    spec = physics_spec(hands=Hands.GRIPPERS, scenery=scenery)
    add_meshes(spec, Hands.GRIPPERS)
    set_quality(spec, _drawn(size))
    spec.geom("floor").group, spec.stat.center, spec.visual.quality.shadowsize = _HIDDEN, near, 512
    spec.visual.map.shadowclip = 0.3
    _relight(spec, near, rng)
    first_pattern = len(spec.materials)
    images = _sample_texture_images(assets, rng) if assets else []
    add_patterns(spec, images)
    model = spec.compile()
    _restyle(model, first_pattern, rng, has_coloured_textures=bool(images))
    gl_context().make_current()
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    try:
        yield HouseRenderer(model, context, [camera.jittered(rng) for camera in cameras], size)
    finally:
        gl_context().make_current()
        context.free()


def _relight(spec: Any, near: Array, rng: np.random.Generator) -> None:
    for light in list(spec.lights):
        spec.delete(light)
    for index in range(_LIGHTS):
        aside, colour = rng.uniform(-1.5, 1.5, 2), rng.uniform(0.8, 1, 3)
        light = spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, specular=(0, 0, 0))
        light.pos, light.dir = (*(near[:2] + 3 * aside), 7), (*-aside, -7 / 3)
        light.diffuse, light.ambient = rng.uniform(0.1, 0.45) * colour, rng.uniform(0.08, 0.25) * colour
        light.castshadow = index == 0 and rng.random() < _SHADOWED


def _sample_texture_images(assets: AssetLibrary, rng: np.random.Generator) -> list[Array]:
    textures = [assets.sample_texture(rng) for _ in range(TEXTURES)]
    size = (_ASSET_TEXTURE_SIDE, _ASSET_TEXTURE_SIDE)
    return [cv2.resize(texture.pixels, size, interpolation=cv2.INTER_AREA) for texture in textures if texture]


def _restyle(model: Any, first_pattern: int, rng: np.random.Generator, has_coloured_textures: bool) -> None:
    """Shapes of one body that looked alike still do. A mesh has no place for a pattern, so it is only coloured, and a
    thing with a material of its own keeps it."""
    names = [model.body(body).name for body in range(model.nbody)]
    is_robot = np.array([not name.startswith(SCENERY) for name in names])[model.geom_bodyid] & (model.geom_bodyid > 0)
    is_gripper = np.array(["gripper" in name for name in names])[model.geom_bodyid] & is_robot
    model.geom_rgba[is_robot, :3] *= rng.uniform(1 - _TINT, 1 + _TINT, 3)
    model.geom_group[is_gripper & (model.geom_group == COLLIDER_GROUP)], model.geom_rgba[is_gripper, :3] = (
        MESH_GROUP,
        0.2,
    )
    keeps = is_robot | ((model.geom_matid >= 0) & (model.body_weldid[model.geom_bodyid] > 0))
    asset_materials = [index for index in range(model.nmat) if model.mat(index).name.startswith(SCENERY + ASSET_PREFIX)]
    keeps |= np.isin(model.geom_matid, asset_materials)
    _, surfaces = np.unique(np.c_[model.geom_bodyid, model.geom_matid, model.geom_rgba], axis=0, return_inverse=True)
    finishes = [random_finish(rng) for _ in range(surfaces.max() + 1)]
    for geom in np.flatnonzero(~keeps):
        finish, shape = finishes[surfaces[geom]], model.geom_type[geom]
        model.geom_rgba[geom, :3] = finish.colour
        if shape != mujoco.mjtGeom.mjGEOM_MESH:
            if has_coloured_textures:
                model.geom_rgba[geom, :3] = _TEXTURE_GAIN + _TEXTURE_TINT * np.array(finish.colour)
            model.geom_matid[geom] = first_pattern + TEXTURES * (shape != mujoco.mjtGeom.mjGEOM_PLANE) + finish.texture


def _drawn(size: tuple[int, int]) -> tuple[int, int]:
    return math.ceil(_OVERSAMPLING * size[0]), math.ceil(_OVERSAMPLING * size[1])


def _map(rays: Array, drawn: tuple[int, int]) -> tuple[Array, tuple[float, float]]:
    """Where each pixel is in a pinhole view, which is upside down; and that view's half size, a metre ahead."""
    half = np.abs(rays).max(axis=(0, 1))
    return (((rays / half * (1, -1) + 1) / 2) * np.subtract(drawn, 1)).astype(np.float32), (half[0], half[1])
