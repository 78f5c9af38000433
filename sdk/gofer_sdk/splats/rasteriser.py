"""Drawing splats on a CPU: project sixteen at a time, sort by depth, and blend into blocks of 4 x 4 pixels.

A block that has turned opaque is skipped from then on, which is most of the work in a furnished room.
"""

import math

import numpy as np

from gofer_bridge.compiled import Array, kernel
from gofer_sdk.splats.harmonics import add_harmonics
from gofer_sdk.splats.lanes import WIDTH, Lanes, bits, floor, load, maximum, minimum, power_of_two, sqrt, store, where
from gofer_sdk.splats.shading import UNLIT, Shading
from gofer_sdk.splats.splats import BLUR, FAINTEST, FRUSTUM_MARGIN, MOST_OPAQUE, NEAR, Splats, Viewpoint

_BLOCK = 4  # px
_OPAQUE = 1 / 256  # the transmittance below which nothing behind can change a pixel's value
_REACH = 3.33  # standard deviations, beyond which even an opaque splat is fainter than `FAINTEST`
_SLICE = 2**18  # splats prepared at a time, to bound the memory
_HALF_LOG2_E = 0.5 / math.log(2)

# Rows of a group of splats. `_SHAPE` is the upper triangle of the covariance.
_MEAN, _SHAPE, _OPACITY, _EXTENT, _COLOUR, _NORMAL, _HARMONICS = 0, 3, 9, 10, 11, 14, 17
# Values of a footprint: a splat as the camera sees it.
_U, _V, _UU, _UV, _VV, _ALPHA, _DEPTH, _RED, _LEFT, _RIGHT, _TOP, _BOTTOM, _HALF_CHORD = *range(8), *range(10, 15)
# Rows of a block. The first three are its colour.
_CLEAR, _LIMIT, _PLANES = 3, 4, 5
_OFFSETS = np.stack(np.divmod(np.arange(WIDTH), _BLOCK)[::-1]).astype(np.float32) + 0.5


class CpuRasteriser:
    def __init__(self, splats: Splats) -> None:
        visible = np.flatnonzero(splats.opacities >= FAINTEST)
        order = visible[_along_a_curve(splats.means[visible])] if len(visible) else visible
        count, self._frame = -(-len(order) // WIDTH), splats.harmonics_frame
        self._groups = _aligned(count, _HARMONICS + 3 * splats.harmonics.shape[1], WIDTH)
        self._spheres = np.zeros((count, 4), np.float32)
        for first in range(0, len(order), _SLICE):
            rows = slice(first // WIDTH, (first + _SLICE) // WIDTH)
            self._groups[rows], self._spheres[rows] = _grouped(splats[order[first : first + _SLICE]])
        self._footprints, self._keys = _aligned(count * WIDTH, WIDTH), np.zeros(count * WIDTH, np.uint64)
        self._scratch = _aligned(WIDTH, WIDTH)

    def draw(
        self, view: Viewpoint, shading: Shading = UNLIT, behind: Array | None = None, depth: Array | None = None
    ) -> Array:
        """RGB bytes. `behind` is a picture of meshes at this `depth`: they hide what lies beyond them."""
        width, height = view.size
        blocks = _blocks(-(-height // _BLOCK), -(-width // _BLOCK))
        optics, light = (
            [*view.focal, *view.centre, *view.size],
            [*shading.toward_light, shading.direct, shading.ambient],
        )
        frame, pose, camera, lamp = (np.array(part, np.float32) for part in (self._frame, view.pose, optics, light))
        count = _project(
            self._groups, self._spheres, frame, pose, camera, lamp, self._scratch, self._footprints, self._keys
        )
        keys, image = self._keys[:count], np.zeros((height, width, 3), np.uint8) if behind is None else behind.copy()
        keys.sort()
        _begin(blocks, np.full((height, width), np.inf, np.float32) if depth is None else depth)
        _blend(self._footprints, keys, _OFFSETS, blocks, np.ones(blocks.shape[:2], np.bool_))
        _finish(blocks, image)
        return image


def _aligned(*shape: int) -> Array:
    """Zeros that begin on a cache line, so that no row of lanes straddles two."""
    memory = np.zeros(math.prod(shape) + WIDTH, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def _blocks(rows: int, columns: int) -> Array:
    return _aligned(rows, columns, _PLANES, WIDTH)


def _along_a_curve(points: Array) -> Array:
    """Morton order, which makes each group of sixteen small enough to be culled whole."""
    low, high = np.percentile(points[:: len(points) // 10**5 + 1], (0.5, 99.5), axis=0)
    cells = ((points - low) / max((high - low).max(), 1e-9) * 1023).clip(0, 1023).astype(np.uint32)
    spread = sum(((np.arange(1024, dtype=np.uint32) >> bit) & 1) << (3 * bit) for bit in range(10))
    return np.argsort(np.asarray(spread)[cells] @ np.array([1, 2, 4], np.uint32), kind="stable")


def _grouped(splats: Splats) -> tuple[Array, Array]:
    spans = splats.axes() * splats.scales[:, None]
    covariances = (spans @ spans.mT)[:, *np.triu_indices(3)]
    extents = np.sqrt(2 * np.log(splats.opacities / FAINTEST).clip(0))  # in deviations, to where it is too faint
    harmonics = splats.harmonics.reshape(len(splats), -1)
    rows = np.column_stack(
        [splats.means, covariances, splats.opacities, extents, splats.colours, splats.normals(), harmonics]
    )
    rows, radii = (
        np.pad(table, ((0, -len(splats) % WIDTH), (0, 0)), mode="edge").reshape(-1, WIDTH, table.shape[1])
        for table in (rows, _REACH * splats.scales.max(axis=1, keepdims=True))
    )
    rows[-1, len(splats) % WIDTH or WIDTH :, _OPACITY] = 0
    centres = rows[..., :3].mean(axis=1)
    reach = (np.linalg.norm(rows[..., :3] - centres[:, None], axis=2) + radii[..., 0]).max(axis=1)
    return rows.mT, np.column_stack([centres, reach])


@kernel
def _project(
    groups: Array,
    spheres: Array,
    frame: Array,
    pose: Array,
    camera: Array,
    light: Array,
    scratch: Array,
    footprints: Array,
    keys: Array,
) -> int:
    """Fills `footprints`, and `keys` with their depths above their rows. Returns how many are in view."""
    fx, fy, cx, cy, width, height = camera
    count, depths = 0, scratch[_DEPTH].view(np.uint32)
    for group in range(len(groups)):
        if _is_outside(spheres[group], pose, camera):
            continue
        at = group * groups.shape[1]
        ray = load(groups, at) - pose[0, 3], load(groups, at + 1) - pose[1, 3], load(groups, at + 2) - pose[2, 3]
        z = _along(pose, 2, ray)
        nearness = 1 / maximum(z, NEAR)
        x, y = _along(pose, 0, ray) * nearness, _along(pose, 1, ray) * nearness
        u, v = fx * x + cx, fy * y + cy

        # The rows of the projection's Jacobian, in world axes, give the covariance in the image.
        across = _jacobian(pose, 0, x, nearness * fx, cx / fx, width / fx)
        down = _jacobian(pose, 1, y, nearness * fy, cy / fy, height / fy)
        uu = _quadratic(groups, at + _SHAPE, across, across) + BLUR
        uv = _quadratic(groups, at + _SHAPE, across, down)
        vv = _quadratic(groups, at + _SHAPE, down, down) + BLUR
        determinant, opacity, extent = uu * vv - uv * uv, load(groups, at + _OPACITY), load(groups, at + _EXTENT)
        half_width, half_height = extent * sqrt(uu), extent * sqrt(vv)
        left, right = maximum(u - half_width + 0.5, 0), minimum(u + half_width - 0.5, width - 0.5)
        top, bottom = maximum(v - half_height + 0.5, 0), minimum(v + half_height - 0.5, height - 0.5)
        seen = (z > NEAR) & (opacity > 0) & (determinant > 0) & (right > floor(left)) & (bottom > floor(top))
        wanted = bits(seen)
        if wanted == 0:
            continue

        # alpha = opacity * 2 ** (UU du^2 + UV du dv + VV dv^2)
        steepness = -_HALF_LOG2_E / determinant
        for row, value in enumerate((u, v, vv * steepness, -2 * uv * steepness, uu * steepness, opacity, z)):
            store(scratch, row, value)
        for row, value in enumerate((left, right, top, bottom, extent * sqrt(determinant / vv))):
            store(scratch, _LEFT + row, value)
        _colour(groups, at, ray, frame, light, scratch)
        for lane in range(WIDTH):
            if wanted >> lane & 1:
                for row in range(_HALF_CHORD + 1):
                    footprints[count, row] = scratch[row, lane]
                keys[count] = np.uint64(depths[lane]) << np.uint64(32) | np.uint64(count)
                count += 1
    return count


@kernel
def _is_outside(sphere: Array, pose: Array, camera: Array) -> bool:
    ray, radius = (sphere[0] - pose[0, 3], sphere[1] - pose[1, 3], sphere[2] - pose[2, 3]), sphere[3]
    z = _along(pose, 2, ray)
    outside = z + radius < NEAR
    for axis in range(2):
        slope = (max(camera[2 + axis], camera[4 + axis] - camera[2 + axis]) + 2) / camera[axis]
        outside |= abs(_along(pose, axis, ray)) - slope * z > radius * (1 + slope)
    return bool(outside)


@kernel
def _along(axes: Array, column: int, ray: Lanes) -> Lanes:
    return axes[0, column] * ray[0] + axes[1, column] * ray[1] + axes[2, column] * ray[2]


@kernel
def _jacobian(pose: Array, axis: int, slope: Lanes, scale: Lanes, before: float, span: float) -> Lanes:
    slope = minimum(maximum(slope, -before - FRUSTUM_MARGIN * span), span - before + FRUSTUM_MARGIN * span)
    return (
        scale * (pose[0, axis] - slope * pose[0, 2]),
        scale * (pose[1, axis] - slope * pose[1, 2]),
        scale * (pose[2, axis] - slope * pose[2, 2]),
    )


@kernel
def _quadratic(groups: Array, at: int, a: Lanes, b: Lanes) -> Lanes:
    xx, xy, xz = load(groups, at), load(groups, at + 1), load(groups, at + 2)
    yy, yz, zz = load(groups, at + 3), load(groups, at + 4), load(groups, at + 5)
    return (
        a[0] * (xx * b[0] + xy * b[1] + xz * b[2])
        + a[1] * (xy * b[0] + yy * b[1] + yz * b[2])
        + a[2] * (xz * b[0] + yz * b[1] + zz * b[2])
    )


@kernel
def _colour(groups: Array, at: int, ray: Lanes, frame: Array, light: Array, scratch: Array) -> None:
    for channel in range(3):
        store(scratch, _RED + channel, load(groups, at + _COLOUR + channel))
    terms = (groups.shape[1] - _HARMONICS) // 3
    if terms > 0:
        unit = 1 / sqrt(ray[0] * ray[0] + ray[1] * ray[1] + ray[2] * ray[2])
        x, y, z = unit * _along(frame, 0, ray), unit * _along(frame, 1, ray), unit * _along(frame, 2, ray)
        add_harmonics(groups, at + _HARMONICS, terms, x, y, z, scratch, _RED)
    x, y, z = load(groups, at + _NORMAL), load(groups, at + _NORMAL + 1), load(groups, at + _NORMAL + 2)
    facing = x * light[0] + y * light[1] + z * light[2]
    facing = where(x * ray[0] + y * ray[1] + z * ray[2] < 0, facing, 0 - facing)
    shade = light[4] + light[3] * (maximum(facing, 0) + 0.5 * (1 - sqrt(x * x + y * y + z * z)))
    for channel in range(3):
        store(scratch, _RED + channel, shade * maximum(load(scratch, _RED + channel), 0))


@kernel
def _begin(blocks: Array, depth: Array) -> None:
    for y in range(depth.shape[0]):
        for x in range(depth.shape[1]):
            block, lane = blocks[y // _BLOCK, x // _BLOCK], y % _BLOCK * _BLOCK + x % _BLOCK
            block[_CLEAR, lane], block[_LIMIT, lane] = 1, depth[y, x]


@kernel
def _blend(footprints: Array, keys: Array, offsets: Array, blocks: Array, is_open: Array) -> None:
    for key in keys:
        splat = footprints[np.uint32(key)]
        uu, uv, vv, depth = splat[_UU], splat[_UV], splat[_VV], splat[_DEPTH]
        across, down = load(offsets, 0) - splat[_U], load(offsets, 1) - splat[_V]
        lean = np.float32(-0.5) * uv / uu  # of the line through the middle of each row of the ellipse
        half_chord = splat[_HALF_CHORD] + abs(lean) * np.float32((_BLOCK - 1) / 2)
        for row in range(int(splat[_TOP]) // _BLOCK, int(splat[_BOTTOM]) // _BLOCK + 1):
            middle = splat[_U] + lean * (np.float32(row * _BLOCK + _BLOCK // 2) - splat[_V])
            first, last = max(splat[_LEFT], middle - half_chord), min(splat[_RIGHT], middle + half_chord)
            dv = down + row * _BLOCK
            slope, base = uv * dv, vv * dv * dv
            for column in range(int(first) // _BLOCK, int(last) // _BLOCK + 1):
                if not is_open[row, column]:
                    continue
                at, du = (row * blocks.shape[1] + column) * _PLANES, across + column * _BLOCK
                alpha = minimum(splat[_ALPHA] * _exp2((uu * du + slope) * du + base), MOST_OPAQUE)
                clear, in_front = load(blocks, at + _CLEAR), load(blocks, at + _LIMIT) > depth
                weight = where(in_front & (alpha > FAINTEST), alpha * clear, 0)
                for channel in range(3):
                    store(blocks, at + channel, load(blocks, at + channel) + weight * splat[_RED + channel])
                store(blocks, at + _CLEAR, clear - weight)
                is_open[row, column] = bits(in_front & (clear - weight > _OPAQUE)) != 0


@kernel
def _exp2(power: Lanes) -> Lanes:
    """Within 0.01%."""
    power = maximum(power, -30)
    whole = floor(power)
    rest = power - whole
    return power_of_two(whole) * (1 + rest * (0.695117 + rest * (0.227645 + rest * 0.077067)))


@kernel
def _finish(blocks: Array, image: Array) -> None:
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            block, lane = blocks[y // _BLOCK, x // _BLOCK], y % _BLOCK * _BLOCK + x % _BLOCK
            for channel in range(3):
                value = 255 * block[channel, lane] + block[_CLEAR, lane] * image[y, x, channel]
                image[y, x, channel] = min(value + 0.5, 255)
