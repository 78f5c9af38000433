"""Drawing textured surfaces with OpenGL, into the frame buffer that MuJoCo has just drawn the robot in.

MuJoCo compiles meshes and textures into a model, which would take a new model and context for each room.
"""

import ctypes
from dataclasses import dataclass

import cv2
import numpy as np
from OpenGL import GL
from OpenGL.GL import shaders

from gofer_bridge.compiled import Array
from gofer_bridge.spatial import Quaternion, Vector, matrix_of
from gofer_sdk.scenes.room import Room
from gofer_sdk.scenes.surfaces import QUAD, Geometry, Surface

_REFLECTION_DOWNSCALE = 6  # the mirror image is drawn this much smaller
_REFLECTION_BLUR = (1.3, 2.5)  # px of that image; a glossy floor smears reflections mostly toward the viewer
_MIN_REFLECTED_RADIUS = 0.25  # m; a smaller surface would vanish in that blur
_LIGHTMAP_RANGE = 4.0  # the illumination that a byte of 255 stands for
_MIRROR = np.array([1.0, 1.0, -1.0])
_ALBEDO_UNIT, _LIGHTMAP_UNIT, _REFLECTION_UNIT = range(3)

# Colours are decoded with a gamma of 2, which is close to sRGB's and much cheaper on a software rasteriser.
_COMMON_SOURCE = """
uniform mat4 view_projection;
uniform vec4 frame[4];
uniform vec4 surface[7];
#define EYE frame[0].xyz
#define DIRECT frame[0].w
#define TOWARD_LIGHT frame[1].xyz
#define AMBIENT frame[1].w
#define TINT frame[2].rgb
#define INVERSE_ROOM_SIZE frame[3].xy
#define INVERSE_IMAGE_SIZE frame[3].zw
#define SCALE surface[3].xyz
#define IS_PROJECTED (surface[3].w > 0.0)
#define ALBEDO_OFFSET surface[4].rgb
#define EMISSION surface[4].w
#define ALBEDO_GAIN surface[5].rgb
#define REFLECTANCE surface[5].w
#define UV_MATRIX surface[6]
"""
_VERTEX_SOURCE = """
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 2) in vec2 vertex_uv;
out vec2 uv;
out vec4 world_and_shade;
void main() {
    vec3 scaled = position * SCALE;
    mat3 rotation = mat3(surface[0].xyz, surface[1].xyz, surface[2].xyz);
    vec3 world = scaled * rotation + vec3(surface[0].w, surface[1].w, surface[2].w);
    vec3 world_normal = normalize(normal / SCALE + 1e-9) * rotation;
    vec3 toward_eye = normalize(EYE - world);
    float facing = dot(world_normal, toward_eye);
    if (facing < -0.3) world_normal = -world_normal;
    float sky = 0.8 + 0.2 * world_normal.z;
    float shade = AMBIENT * sky + DIRECT * max(dot(world_normal, TOWARD_LIGHT), 0.0);
    vec3 weights = abs(normal);
    vec2 projected = weights.z >= max(weights.x, weights.y) ? scaled.xy : weights.x > weights.y ? scaled.yz : scaled.xz;
    uv = IS_PROJECTED ? projected * mat2(UV_MATRIX) : vertex_uv;
    world_and_shade = vec4(world.xy * INVERSE_ROOM_SIZE + 0.5, world.z, shade);
    gl_Position = view_projection * vec4(world, 1.0);
}
"""
_FRAGMENT_SOURCE = """
uniform sampler2D albedo_map, lightmap, reflection_map;
in vec2 uv;
in vec4 world_and_shade;
out vec4 colour;
void main() {
    vec3 albedo = clamp(ALBEDO_OFFSET + ALBEDO_GAIN * texture(albedo_map, uv, -0.5).rgb, 0.0, 1.0);
    vec2 baked = texture(lightmap, world_and_shade.xy).rg;
    float illumination = mix(baked.r, baked.g, clamp(world_and_shade.z / 0.25, 0.0, 1.0));
    float light = mix(LIGHTMAP_RANGE * illumination * illumination * world_and_shade.w, 1.0, EMISSION);
    vec3 linear = albedo * albedo * light * TINT;
#if IS_REFLECTIVE
    vec3 reflected = texture(reflection_map, gl_FragCoord.xy * INVERSE_IMAGE_SIZE).rgb;
    linear = mix(linear, reflected * reflected, REFLECTANCE);
#endif
    linear *= 1.1 * inversesqrt(1.0 + 0.6 * linear * linear);  // highlights roll off, as a camera's do
    colour = vec4(sqrt(linear), 1.0);
}
"""


@dataclass(frozen=True)
class _DrawCall:
    uniforms: Array  # (7, 4): the shaders' `surface`
    texture: int
    first_index: int
    index_count: int


class _Program:
    def __init__(self, is_reflective: bool) -> None:
        header = f"#version 330\n#define IS_REFLECTIVE {int(is_reflective)}\n#define LIGHTMAP_RANGE {_LIGHTMAP_RANGE}\n"
        self._handle = shaders.compileProgram(
            shaders.compileShader(header + _COMMON_SOURCE + _VERTEX_SOURCE, GL.GL_VERTEX_SHADER),
            shaders.compileShader(header + _COMMON_SOURCE + _FRAGMENT_SOURCE, GL.GL_FRAGMENT_SHADER),
            validate=False,
        )
        GL.glUseProgram(self._handle)
        units = {"albedo_map": _ALBEDO_UNIT, "lightmap": _LIGHTMAP_UNIT, "reflection_map": _REFLECTION_UNIT}
        for name, unit in units.items():
            GL.glUniform1i(GL.glGetUniformLocation(self._handle, name), unit)
        GL.glUseProgram(0)

    def draw_calls(self, calls: list[_DrawCall], view_projection: Array, frame_uniforms: Array) -> None:
        GL.glUseProgram(self._handle)
        GL.glUniformMatrix4fv(GL.glGetUniformLocation(self._handle, "view_projection"), 1, True, view_projection)
        GL.glUniform4fv(GL.glGetUniformLocation(self._handle, "frame"), len(frame_uniforms), frame_uniforms)
        surface_location = GL.glGetUniformLocation(self._handle, "surface")
        for call in calls:
            GL.glUniform4fv(surface_location, len(call.uniforms), call.uniforms)
            GL.glBindTexture(GL.GL_TEXTURE_2D, call.texture)
            GL.glDrawElements(
                GL.GL_TRIANGLES, call.index_count, GL.GL_UNSIGNED_INT, ctypes.c_void_p(4 * call.first_index)
            )
        GL.glUseProgram(0)


class SurfaceRenderer:
    """Holds one room's surfaces in the current GL context, which must be current for every call.

    `size` is the frame buffer's width and height in px. `near` and `far` are MuJoCo's clip distances in m.
    """

    def __init__(self, size: tuple[int, int], near: float, far: float) -> None:
        self._size = size
        self._near = near
        self._far = far
        self._matte_program = _Program(is_reflective=False)
        self._reflective_program = _Program(is_reflective=True)
        self._vertex_array = GL.glGenVertexArrays(1)
        self._vertex_buffer, self._index_buffer = GL.glGenBuffers(2)
        self._surfaces: list[Surface] = []
        self._textures: list[int] = []
        self._reflection_size = (max(size[0] // _REFLECTION_DOWNSCALE, 1), max(size[1] // _REFLECTION_DOWNSCALE, 1))
        self._reflection_texture = _upload_texture(
            np.zeros((*self._reflection_size[::-1], 3), np.uint8), is_tiled=False
        )
        self._reflection_buffer = _create_frame_buffer(self._reflection_texture, self._reflection_size)

    def upload_room(self, room: Room) -> None:
        """Replaces the previous room's surfaces, textures and light with those of `room`."""
        self._room = room
        surfaces = [surface for item in room.items for surface in item.surfaces]
        if room.interior is not None:
            surfaces += room.interior.surfaces
        if surfaces == self._surfaces:
            return
        self._surfaces = surfaces
        if self._textures:
            GL.glDeleteTextures(self._textures)
        lightmap = np.ones((1, 1, 2)) if room.interior is None else room.interior.lightmap
        encoded = np.rint(255 * np.sqrt(lightmap[..., (0, 1, 1)] / _LIGHTMAP_RANGE).clip(0, 1)).astype(np.uint8)
        self._lightmap = _upload_texture(encoded, is_tiled=False)
        textures = dict.fromkeys(surface.material.texture for surface in surfaces)
        handles = {texture: _upload_texture(texture.pixels, is_tiled=True) for texture in textures}
        self._textures = [self._lightmap, *handles.values()]
        first_indices = self._upload_geometries(list(dict.fromkeys(surface.geometry for surface in surfaces)))
        self._calls = [
            _DrawCall(
                _pack_uniforms(surface),
                handles[surface.material.texture],
                first_indices[surface.geometry],
                surface.geometry.faces.size,
            )
            for surface in surfaces
        ]
        corners = np.array([surface.transform_points(surface.geometry.bounds) for surface in surfaces])
        self._centres = corners.mean(axis=1)
        self._radii = np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1) / 2
        self._normals = np.array([call.uniforms[:3, 2] for call in self._calls])
        self._is_quad = np.array([surface.geometry is QUAD for surface in surfaces])
        self._is_reflective = np.array([surface.material.reflectance > 0 for surface in surfaces])

    def draw_room(self, position: Vector, rotation: Quaternion, half_extent: tuple[float, float]) -> None:
        """Draws from the camera at `position` (m) and `rotation` (x ahead, z up).

        `half_extent` is half the view's width and height at a distance of 1 m.
        """
        eye = np.array(position)
        axes = matrix_of(rotation).T
        GL.glPushAttrib(GL.GL_ALL_ATTRIB_BITS)
        for capability in (GL.GL_CULL_FACE, GL.GL_BLEND, GL.GL_SCISSOR_TEST):
            GL.glDisable(capability)
        GL.glEnable(GL.GL_DEPTH_TEST)
        GL.glDepthFunc(GL.GL_GEQUAL)
        GL.glDepthMask(True)
        GL.glBindVertexArray(self._vertex_array)
        _bind_texture(_LIGHTMAP_UNIT, self._lightmap)
        if self._is_reflective.any():
            self._draw_reflection(eye * _MIRROR, axes * _MIRROR, half_extent)
        GL.glViewport(0, 0, *self._size)
        self._draw_pass(self._matte_program, ~self._is_reflective, eye, axes, half_extent)
        _bind_texture(_REFLECTION_UNIT, self._reflection_texture)
        self._draw_pass(self._reflective_program, self._is_reflective, eye, axes, half_extent)
        GL.glBindVertexArray(0)
        GL.glPopAttrib()

    def _draw_reflection(self, eye: Array, axes: Array, half_extent: tuple[float, float]) -> None:
        main_buffer = GL.glGetIntegerv(GL.GL_DRAW_FRAMEBUFFER_BINDING)
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self._reflection_buffer)
        GL.glViewport(0, 0, *self._reflection_size)
        GL.glClearDepth(0)
        GL.glClear(GL.GL_COLOR_BUFFER_BIT | GL.GL_DEPTH_BUFFER_BIT)
        self._draw_pass(self._matte_program, self._radii > _MIN_REFLECTED_RADIUS, eye, axes, half_extent)
        region = (0, 0, *self._reflection_size, GL.GL_RGBA, GL.GL_UNSIGNED_BYTE)
        pixels = np.frombuffer(GL.glReadPixels(*region), np.uint8).reshape(*self._reflection_size[::-1], 4)
        blurred = cv2.GaussianBlur(pixels, (0, 0), _REFLECTION_BLUR[0], sigmaY=_REFLECTION_BLUR[1])
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, int(main_buffer))
        GL.glBindTexture(GL.GL_TEXTURE_2D, self._reflection_texture)
        GL.glTexSubImage2D(GL.GL_TEXTURE_2D, 0, *region, blurred.tobytes())

    def _draw_pass(
        self, program: _Program, is_included: Array, eye: Array, axes: Array, half_extent: tuple[float, float]
    ) -> None:
        offsets = self._centres - eye
        local = offsets @ axes.T
        frustum_distances = (np.abs(local[:, 1:]) - local[:, :1] * half_extent) / np.hypot(1, half_extent)
        is_in_view = frustum_distances.max(axis=1) < self._radii
        is_back_face = self._is_quad & ((offsets * self._normals).sum(axis=1) > 0)
        # Front to back, with the walls and the floor last, so that hidden pixels are not shaded.
        order = np.argsort(np.where(self._is_quad, self._far + self._radii, local[:, 0]), kind="stable")
        calls = [self._calls[index] for index in order[(is_included & is_in_view & ~is_back_face)[order]]]
        light = self._room.lighting
        frame_uniforms = [
            [*eye, light.direct],
            [*-np.divide(light.direction, np.linalg.norm(light.direction)), light.ambient],
            [*light.tint, 0],
            [*np.divide(0.5, self._room.half_size), *np.divide(1, self._size)],
        ]
        GL.glActiveTexture(GL.GL_TEXTURE0 + _ALBEDO_UNIT)
        view_projection = self._compute_view_projection(eye, axes, half_extent)
        program.draw_calls(calls, view_projection, np.array(frame_uniforms, np.float32))

    def _compute_view_projection(self, eye: Array, axes: Array, half_extent: tuple[float, float]) -> Array:
        """MuJoCo's depth buffer is reversed: 1 at the near plane and 0 at the far plane."""
        ahead, left, up = np.c_[axes, -axes @ eye]
        depth = (np.array([0, 0, 0, self._far]) - ahead) * self._near / (self._far - self._near)
        if GL.glGetIntegerv(GL.GL_CLIP_DEPTH_MODE) != GL.GL_ZERO_TO_ONE:
            depth = 2 * depth - ahead
        return np.array([-left / half_extent[0], up / half_extent[1], depth, ahead], np.float32)

    def _upload_geometries(self, geometries: list[Geometry]) -> dict[Geometry, int]:
        """Returns the offset of each geometry in the index buffer."""
        first_vertices = np.cumsum([0] + [len(geometry.vertices) for geometry in geometries])
        first_indices = np.cumsum([0] + [geometry.faces.size for geometry in geometries])
        vertices = np.vstack([geometry.vertices for geometry in geometries])
        faces = np.vstack([geometry.faces + first for geometry, first in zip(geometries, first_vertices, strict=False)])
        GL.glBindVertexArray(self._vertex_array)
        GL.glBindBuffer(GL.GL_ARRAY_BUFFER, self._vertex_buffer)
        GL.glBufferData(GL.GL_ARRAY_BUFFER, vertices, GL.GL_STATIC_DRAW)
        GL.glBindBuffer(GL.GL_ELEMENT_ARRAY_BUFFER, self._index_buffer)
        GL.glBufferData(GL.GL_ELEMENT_ARRAY_BUFFER, faces.astype(np.uint32), GL.GL_STATIC_DRAW)
        for location, (first_column, column_count) in enumerate(((0, 3), (3, 3), (6, 2))):
            offset = ctypes.c_void_p(vertices.itemsize * first_column)
            GL.glEnableVertexAttribArray(location)
            GL.glVertexAttribPointer(location, column_count, GL.GL_FLOAT, False, vertices.strides[0], offset)
        GL.glBindVertexArray(0)
        GL.glBindBuffer(GL.GL_ARRAY_BUFFER, 0)
        return dict(zip(geometries, first_indices.tolist(), strict=False))


def _pack_uniforms(surface: Surface) -> Array:
    material = surface.material
    offset, gain = material.compute_affine_map()
    rows = [
        *np.c_[matrix_of(surface.rotation), surface.position],
        [*surface.scale, material.tile_size or 0.0],
        [*offset, float(material.is_emissive)],
        [*gain, material.reflectance],
        material.compute_uv_matrix().ravel(),
    ]
    return np.array(rows, np.float32)


def _bind_texture(unit: int, texture: int) -> None:
    GL.glActiveTexture(GL.GL_TEXTURE0 + unit)
    GL.glBindTexture(GL.GL_TEXTURE_2D, texture)


def _upload_texture(pixels: Array, is_tiled: bool) -> int:
    """A tiled texture repeats and has mipmaps."""
    texture = int(GL.glGenTextures(1))
    height, width, _ = pixels.shape
    GL.glBindTexture(GL.GL_TEXTURE_2D, texture)
    GL.glPixelStorei(GL.GL_UNPACK_ALIGNMENT, 1)
    GL.glTexImage2D(GL.GL_TEXTURE_2D, 0, GL.GL_RGB8, width, height, 0, GL.GL_RGB, GL.GL_UNSIGNED_BYTE, pixels.tobytes())
    if is_tiled:
        GL.glGenerateMipmap(GL.GL_TEXTURE_2D)
        GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_MIN_FILTER, GL.GL_LINEAR_MIPMAP_NEAREST)
    else:
        GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_MIN_FILTER, GL.GL_LINEAR)
        GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_WRAP_S, GL.GL_CLAMP_TO_EDGE)
        GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_WRAP_T, GL.GL_CLAMP_TO_EDGE)
    GL.glBindTexture(GL.GL_TEXTURE_2D, 0)
    return texture


def _create_frame_buffer(colour_texture: int, size: tuple[int, int]) -> int:
    previous_buffer = GL.glGetIntegerv(GL.GL_DRAW_FRAMEBUFFER_BINDING)
    frame_buffer = int(GL.glGenFramebuffers(1))
    depth_buffer = GL.glGenRenderbuffers(1)
    GL.glBindRenderbuffer(GL.GL_RENDERBUFFER, depth_buffer)
    GL.glRenderbufferStorage(GL.GL_RENDERBUFFER, GL.GL_DEPTH_COMPONENT32F, *size)
    GL.glBindFramebuffer(GL.GL_DRAW_FRAMEBUFFER, frame_buffer)
    GL.glFramebufferTexture2D(GL.GL_DRAW_FRAMEBUFFER, GL.GL_COLOR_ATTACHMENT0, GL.GL_TEXTURE_2D, colour_texture, 0)
    GL.glFramebufferRenderbuffer(GL.GL_DRAW_FRAMEBUFFER, GL.GL_DEPTH_ATTACHMENT, GL.GL_RENDERBUFFER, depth_buffer)
    GL.glBindFramebuffer(GL.GL_DRAW_FRAMEBUFFER, int(previous_buffer))
    return frame_buffer
