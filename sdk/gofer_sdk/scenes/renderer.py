"""Drawing rooms with MuJoCo's OpenGL renderer, through EGL, so that no display is needed.

Textured surfaces are added to the same frame buffer by `SurfaceRenderer`. In a scan, only the robot, the box and
such surfaces are drawn, and the splats are blended with them by depth.
"""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import cv2
import mujoco
import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.scene import Box, Shape, Solid
from gofer_bridge.spatial import Quaternion, Vector, rotate, vector_at
from gofer_bridge.twin.model import GEOM_TYPES, MESH_GROUP, Hands, add_meshes, geom_size, physics_spec
from gofer_sdk.scenes.room import TEXTURES, Finish, Room
from gofer_sdk.splats.choice import Rasteriser, open_rasteriser
from gofer_sdk.splats.shading import Shading
from gofer_sdk.splats.splats import NEAR, Splats, Viewpoint

if TYPE_CHECKING:
    from gofer_sdk.scenes.surface_renderer import SurfaceRenderer

HEAD_VIEW = (HEAD_CAMERA.width // 2, HEAD_CAMERA.height // 2)
"""The twin draws the head camera at half size, which is still more than a policy takes, at a quarter of the cost."""

_SLOTS = 96  # solids in one room
_SHOWN, _HIDDEN = 0, 5  # geom groups
_TEXTURE_SIDE = 64
_HEADLIGHT = 0.25
_FAR = 20.0  # m
_OPTIONS, _FREE_CAMERA = mujoco.MjvOption(), mujoco.MjvCamera()
_KEPT: list[Any] = []  # A context that is collected frees its objects in whichever one is current, so none ever is.


class RoomRenderer:
    """One GL context serves any number of rooms: `show` writes a room into a fixed pool of shapes."""

    def __init__(self, size: tuple[int, int] = HEAD_VIEW, polished: bool = False) -> None:
        """`polished` adds shadows and rounder shapes, for people to look at. It is many times slower."""
        self._gl = _open_gl(size)
        self._model = _render_model(size, polished)
        self._data = mujoco.MjData(self._model)
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_50)
        _KEPT.append((self._gl, self._context))
        self._scene = mujoco.MjvScene(self._model, 2 * _SLOTS)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = polished
        self._scene.flags[mujoco.mjtRndFlag.mjRND_CULL_FACE] = True
        self._pixels = np.zeros((size[1], size[0], 3), np.uint8)
        self._meshes = np.flatnonzero(self._model.geom_group == MESH_GROUP)
        self._slots = np.flatnonzero(self._model.geom_bodyid == 0)[1:]
        self._poses = np.zeros((_SLOTS, 12))
        self._size, self._depths = size, np.zeros(size[::-1], np.float32)
        self._splats: Splats | None = None
        self._rasteriser: Rasteriser | None = None
        self._surface_renderer: SurfaceRenderer | None = None
        self._has_surfaces = False
        self.camera = HEAD_CAMERA
        self.room: Room | None = None

    def show(self, room: Room, box: tuple[Box, Finish] | None = None, camera: CameraModel = HEAD_CAMERA) -> None:
        """`place_box` moves the free box, if there is one."""
        self.camera, self.room = camera, room
        model, floor, self._has_box = self._model, self._model.geom("floor").id, box is not None
        parts = [(Solid(Shape.BOX, box[0].half_size, box[0].position, box[0].rotation), box[1])] if box else []
        if room.splats is None:
            if room.interior is None:
                parts += room.walls
            parts += room.decorations
            parts += [part for item in room.items if not item.design.surfaces for part in item.parts]
        self._upload_surfaces(room)
        if room.splats is not self._splats:
            self._splats, self._rasteriser = room.splats, None if room.splats is None else open_rasteriser(room.splats)
        model.geom_group[floor] = _SHOWN if room.splats is None and room.interior is None else _HIDDEN
        model.geom_group[self._slots] = _HIDDEN
        for slot, pose, (solid, finish) in zip(self._slots[: len(parts)], self._poses, parts, strict=False):
            model.geom_type[slot], model.geom_size[slot] = GEOM_TYPES[solid.shape], geom_size(solid)
            model.geom_rgba[slot, :3], model.geom_matid[slot] = finish.colour, TEXTURES + finish.texture
            model.geom_group[slot], pose[:3] = _SHOWN, solid.position
            mujoco.mju_quat2Mat(pose[3:], np.array(solid.rotation, float))
        model.geom_rgba[floor, :3], model.geom_matid[floor] = room.floor.colour, room.floor.texture
        light = room.lighting
        model.light_dir[0] = np.divide(light.direction, np.linalg.norm(light.direction))
        model.light_pos[0] = -8 * model.light_dir[0]
        model.light_diffuse[0], model.light_ambient[0] = np.outer((light.direct, light.ambient), light.tint)
        self._shading = Shading(vector_at(-model.light_dir[0], 0), light.direct, light.ambient)
        if room.splats is not None:  # a mesh has no light baked in, so the headlight stands for some of it
            model.light_ambient[0] -= _HEADLIGHT

    def _upload_surfaces(self, room: Room) -> None:
        self._has_surfaces = room.interior is not None or any(item.design.surfaces for item in room.items)
        if not self._has_surfaces:
            return
        self._gl.make_current()
        if self._surface_renderer is None:
            from gofer_sdk.scenes import surface_renderer  # PyOpenGL must be imported after `_open_gl` has chosen EGL

            self._surface_renderer = surface_renderer.SurfaceRenderer(self._size, NEAR, _FAR)
        self._surface_renderer.upload_room(room)

    def place_box(self, pose: Array) -> None:
        if self._has_box:
            self._poses[0, :3] = pose[:3]
            mujoco.mju_quat2Mat(self._poses[0, 3:], pose[3:])

    def render(self, qpos: Array) -> Array:
        return self.view(qpos, *self.camera.pose(qpos), self.camera.vertical_fov)

    def view(self, qpos: Array, position: Vector, rotation: Quaternion, vertical_fov: float) -> Array:
        """From any camera pose, with x ahead and z up. The view has the head camera's shape, at any image size."""
        model, data = self._model, self._data
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        data.geom_xpos[self._slots], data.geom_xmat[self._slots] = self._poses[:, :3], self._poses[:, 3:]

        # A software rasteriser pays for every triangle, in view or not, and the head camera sees little of the robot.
        ahead, up, half_height = rotate(rotation, (1.0, 0.0, 0.0)), rotate(rotation, (0.0, 0.0, 1.0)), vertical_fov / 2
        inward = np.multiply(ahead, math.sin(half_height)) + np.multiply(up, math.cos(half_height))
        in_view = (data.geom_xpos[self._meshes] - position) @ inward > -0.6 * model.geom_rbound[self._meshes]
        model.geom_group[self._meshes] = np.where(in_view, MESH_GROUP, _HIDDEN)

        half, depths = math.tan(half_height), self._rasteriser and self._depths
        half_extent = (half * self.camera.aspect, half)
        draw_surfaces = None
        if self._has_surfaces and self._surface_renderer is not None:
            draw_surfaces = functools.partial(self._surface_renderer.draw_room, position, rotation, half_extent)
        self._gl.make_current()
        draw(
            model,
            data,
            self._scene,
            self._context,
            (position, ahead, up),
            half_extent,
            NEAR,
            self._pixels,
            depths,
            draw_surfaces,
        )
        if self._rasteriser is None:
            return cv2.flip(self._pixels, 0)
        depths = NEAR / np.maximum(1 - cv2.flip(self._depths, 0) * (1 - NEAR / _FAR), 1e-9)
        depths[depths > 0.99 * _FAR] = np.inf
        viewpoint = Viewpoint.looking(position, rotation, vertical_fov, self.camera.aspect, self._size)
        return self._rasteriser.draw(viewpoint, self._shading, cv2.flip(self._pixels, 0), depths)


@functools.cache
def shared_renderer(size: tuple[int, int] = HEAD_VIEW, polished: bool = False) -> RoomRenderer:
    """One for each process. It shows one room at a time."""
    return RoomRenderer(size, polished)


def draw(
    model: Any,
    data: Any,
    scene: Any,
    context: Any,
    view: tuple[Any, Any, Any],
    half: tuple[float, float],
    near: float,
    pixels: Array,
    depths: Any = None,
    draw_surfaces: Callable[[], None] | None = None,
) -> None:
    """Into `pixels`, upside down. `view` is the eye, ahead and up, and `half` is half the view's size a metre ahead.

    `draw_surfaces` adds to the frame buffer before it is read.
    """
    mujoco.mjv_updateScene(model, data, _OPTIONS, None, _FREE_CAMERA, mujoco.mjtCatBit.mjCAT_ALL, scene)
    for eye in scene.camera:
        eye.pos, eye.forward, eye.up = view
        eye.frustum_near, eye.frustum_far, eye.frustum_center = near, _FAR, 0.0
        eye.frustum_width, eye.frustum_top, eye.frustum_bottom = near * half[0], near * half[1], -near * half[1]
    scene.lights[0].dir = view[1]  # the headlight, which keeps faces in the shade apart
    viewport = mujoco.MjrRect(0, 0, *pixels.shape[1::-1])
    mujoco.mjr_restoreBuffer(context)  # another may have drawn since
    mujoco.mjr_render(viewport, scene, context)
    if draw_surfaces is not None:
        draw_surfaces()
    mujoco.mjr_readPixels(pixels, depths, viewport, context)


@functools.cache
def gl_context() -> Any:
    """For renderers that come and go."""
    return _open_gl(HEAD_VIEW)


def _open_gl(size: tuple[int, int]) -> Any:
    # At these sizes Mesa's worker threads cost more than they save, and they would compete with the control loops.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    os.environ.setdefault("PYOPENGL_PLATFORM", "egl")
    # Mesa makes its LLVM's symbols global. Triton, which torch imports late, has another LLVM and would crash on them.
    with contextlib.suppress(ImportError):
        import triton  # noqa: F401
    try:
        from mujoco.egl import GLContext

        context = GLContext(*size)
        context.make_current()
    except (ImportError, AttributeError, RuntimeError) as error:
        raise GoferError(
            "cannot open OpenGL: run `sudo apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri`"
        ) from error
    return context


def _render_model(size: tuple[int, int], polished: bool) -> Any:
    spec = physics_spec()
    add_meshes(spec, Hands.PALMS)
    set_quality(spec, size, polished)
    spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, specular=(0, 0, 0), castshadow=polished)
    spec.geom("floor").size = (4.1, 4.1, 8.2)
    add_patterns(spec)
    for _ in range(_SLOTS):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=(1, 1, 1), contype=0, conaffinity=0)
    return spec.compile()


def set_quality(spec: Any, size: tuple[int, int], polished: bool = False) -> None:
    spec.visual.global_.offwidth, spec.visual.global_.offheight = size
    quality, headlight = spec.visual.quality, spec.visual.headlight
    quality.offsamples, quality.shadowsize = 0, 2048 * polished  # multisampling would nearly double the time
    quality.numslices, quality.numstacks, quality.numquads = (24, 12, 1) if polished else (10, 6, 1)
    headlight.ambient, headlight.diffuse, headlight.specular = (0, 0, 0), (_HEADLIGHT,) * 3, (0, 0, 0)
    spec.stat.extent, spec.stat.center = 6.0, (0, 0, 0)


def add_patterns(spec: Any, images: Sequence[Array] = ()) -> None:
    """Adds materials to `spec` for the square RGB `images`, by default `TEXTURES` procedural ones, in two blocks."""
    patterns = images or [_pattern(np.random.default_rng(index), index) for index in range(TEXTURES)]
    for kind in (mujoco.mjtTexture.mjTEXTURE_2D, mujoco.mjtTexture.mjTEXTURE_CUBE):  # for the floor, then for solids
        for index, pattern in enumerate(patterns):
            name = f"{kind.name}{index}"
            texture = spec.add_texture(name=name, type=kind, width=len(pattern), height=len(pattern), nchannel=3)
            texture.data = pattern.tobytes()
            material = spec.add_material(name=name, specular=0, texuniform=kind == mujoco.mjtTexture.mjTEXTURE_2D)
            material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name


def _pattern(rng: np.random.Generator, index: int) -> Array:
    """Grey plain, mottled, grained, striped or checked; a finish's colour multiplies it."""
    cells = int(rng.choice((2, 4, 8)))
    bands = np.arange(_TEXTURE_SIDE) * cells // _TEXTURE_SIDE % 2
    coarse = [
        np.zeros((1, 1)),
        rng.random((2 * cells, 2 * cells)),
        rng.random((2, 24)),
        bands[None],
        bands ^ bands[:, None],
    ]
    shade = cv2.resize(coarse[index % len(coarse)].astype(np.float32), (_TEXTURE_SIDE, _TEXTURE_SIDE))
    return np.repeat(255 * (1 - rng.uniform(0.12, 0.35) * shade)[..., None], 3, axis=2).astype(np.uint8)
