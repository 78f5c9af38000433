"""Places a scan upright in the world, and checks that its unit is the metre."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import Quaternion, Vector, quaternion_at, vector_at
from gofer_sdk.scans.floor import find_floor, measure_ceiling_height, measure_room_heights
from gofer_sdk.scans.planes import SurfaceCloud
from gofer_sdk.splats.splats import Splats

_TYPICAL_CEILING_HEIGHT = 2.6  # m


@dataclass(frozen=True)
class Alignment:
    """Takes the file's coordinates to a world with the floor at z = 0, centred, with the walls along x and y."""

    rotation: Quaternion
    scale: float
    shift: Vector
    up: Vector  # in the file's axes
    ceiling: float | None  # m
    warning: str | None = None  # set if the given scale makes the room unusually large or small


@dataclass(frozen=True)
class _SizeLimits:
    """Inclusive ranges, in m."""

    ceiling_height: tuple[float, float]
    top_height: tuple[float, float]  # of a scan with no ceiling
    floor_span: tuple[float, float]


_USUAL_SIZES = _SizeLimits(ceiling_height=(2.0, 5.0), top_height=(0.7, 6.0), floor_span=(1.2, 60.0))
_POSSIBLE_SIZES = _SizeLimits(ceiling_height=(0.5, 15.0), top_height=(0.0, 20.0), floor_span=(0.8, 150.0))


@dataclass(frozen=True)
class _RoomSize:
    """In the file's units."""

    ceiling_height: float | None
    top_height: float
    floor_span: float

    def is_within(self, limits: _SizeLimits, scale: float) -> bool:
        min_height, max_height = limits.ceiling_height if self.ceiling_height else limits.top_height
        min_span, max_span = limits.floor_span
        height = scale * (self.ceiling_height or self.top_height)
        return min_height <= height <= max_height and min_span <= scale * self.floor_span <= max_span

    def describe_mismatch(self, scale: float) -> str:
        problem = f"at --scale {scale:.3g} its floor is {scale * self.floor_span:.3g} m across"
        if self.ceiling_height is None:
            return f"{problem} and its top is {scale * self.top_height:.3g} m high. Set --scale in metres per unit"
        typical_scale = _TYPICAL_CEILING_HEIGHT / self.ceiling_height
        return (
            f"{problem} and its ceiling is {scale * self.ceiling_height:.3g} m high. Set --ceiling to the real "
            f"height, or --scale ({typical_scale:.3g} gives {_TYPICAL_CEILING_HEIGHT} m)"
        )


def align(
    splats: Splats, up: Array | None = None, scale: float | None = None, ceiling: float | None = None
) -> Alignment:
    """Finds the transform that stands `splats` on z = 0, in metres.

    Args:
        splats: The scan, in the file's axes and units.
        up: A vector (3,) within 50 degrees of up, or None to detect the direction.
        scale: Metres per unit of the file. By default the file must be in metres.
        ceiling: The real ceiling's height in m, which sets the scale instead.

    Raises:
        GoferError: If there is no floor, the direction is ambiguous, or the size is not a room's.
    """
    cloud = SurfaceCloud(splats)
    floor = find_floor(cloud, up)
    upright, _ = Rotation.align_vectors([(0, 0, 1)], [floor.normal])
    normal_x, normal_y, _ = upright.apply(cloud.normals).T
    wall_yaw = np.angle(((normal_x + 1j * normal_y) ** 4).sum()) / 4  # the circular mean, modulo 90 degrees
    rotation = Rotation.from_rotvec((0, 0, -wall_yaw)) * upright
    low, high = np.percentile(rotation.apply(cloud.select_inliers(floor))[:, :2], (1, 99), axis=0)
    size = _RoomSize(
        ceiling_height=measure_ceiling_height(cloud, floor),
        top_height=float(np.percentile(measure_room_heights(cloud, floor), 98)),
        floor_span=float((high - low).max()),
    )

    warning = None
    limits = _POSSIBLE_SIZES
    if ceiling is not None:
        if size.ceiling_height is None:
            raise GoferError("the scan has no ceiling to measure by: pass --scale")
        scale = ceiling / size.ceiling_height
    else:
        if scale is None:
            scale = 1.0
            limits = _USUAL_SIZES
        if not size.is_within(limits, scale):
            problem = f"the scan does not look like a room in metres: {size.describe_mismatch(scale)}"
            if size.is_within(_POSSIBLE_SIZES, scale):
                problem += ". If those sizes are right, pass --scale 1"
            raise GoferError(problem)
        if not size.is_within(_USUAL_SIZES, scale):
            warning = f"the room has an unusual size: {size.describe_mismatch(scale)}"

    return Alignment(
        rotation=quaternion_at(rotation.as_quat(scalar_first=True), 0),
        scale=scale,
        shift=vector_at(-scale * np.array([*(low + high) / 2, floor.level]), 0),
        up=vector_at(floor.normal, 0),
        ceiling=None if size.ceiling_height is None else scale * size.ceiling_height,
        warning=warning,
    )
