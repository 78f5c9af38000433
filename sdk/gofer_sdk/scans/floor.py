"""Chooses the floor and the ceiling among a scan's planes. No rule here depends on the scan's orientation or unit.

A floor is large, has more just above it than just below it, and bounds the room's shortest dimension. Furniture, and
table tops and seats in particular, lie in the half of the room that is nearer to it.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.scans.planes import Plane, SurfaceCloud

_MAX_HINT_ANGLE = math.radians(50)
_HINT_ANGLE_SPREAD = math.radians(12)  # a score falls by a factor of e at this angle from the hint
_MIN_SCORE_RATIO = 2.0  # of the best candidate to the next, without a hint
_MIN_EXCESS_SHARE = 1e-4  # keeps scores positive, so that a hint always selects a plane
_PRIOR_POINT_COUNT = 30  # added to both halves of the room, so that a few points decide nothing
_MIN_WALL_SHARE = 0.025  # points on smaller planes count as furniture
_MIN_SHARE_UNDER_CEILING = 0.6  # of the points above the floor
_MIN_CEILING_COVERAGE = 0.35  # of the floor

# Lengths in units of the cloud's plane thickness, which is 3 to 7 cm for a room.
_PLANE_MARGIN = 3
_FLOOR_DEPTH = 5  # a floor's own haze, or the underside of a slab, lies within this distance
_FURNITURE_HEIGHT = 25
_FURNITURE_DEPTH = 15  # the distance from the visible floor to a wall behind furniture
_MIN_ROOM_HEIGHT = 45  # a lower height earns no higher score: it is the distance from a table top to the floor


@dataclass(frozen=True)
class _Candidate:
    plane: Plane
    score: float


def find_floor(cloud: SurfaceCloud, up_hint: Array | None) -> Plane:
    """Returns the floor of `cloud`, with its normal pointing up.

    `up_hint` is a vector within 50 degrees of up, in the file's axes. Without it, two similar candidates raise a
    `GoferError` that lists both directions.
    """
    axes = cloud.find_main_axes()
    is_furniture = np.ones(len(cloud.points), bool)
    for axis in axes:
        for plane in cloud.find_planes(axis):
            if plane.share > _MIN_WALL_SHARE:
                is_furniture &= np.abs(cloud.get_heights(plane)) > _PLANE_MARGIN * cloud.thickness

    directions = [sign * axis for axis in axes for sign in (1, -1)]
    if up_hint is not None:
        up_hint = up_hint / np.linalg.norm(up_hint)
        directions = [direction for direction in directions if direction @ up_hint > math.cos(_MAX_HINT_ANGLE)]
    candidates = _list_candidates(cloud, directions, is_furniture)
    if up_hint is not None:
        candidates = candidates or _list_candidates(cloud, [up_hint], is_furniture)
        if not candidates:
            raise GoferError("no floor was found: no large plane faces --up. Check --up, or scan more of the floor")
        return cloud.refine_plane(max(candidates, key=lambda candidate: _apply_hint(candidate, up_hint)).plane)

    if not candidates:
        raise GoferError("no floor was found: the scan has no large plane. Pass --up, or scan more of the floor")
    best, *others = sorted(candidates, key=lambda candidate: -candidate.score)
    if others and best.score < _MIN_SCORE_RATIO * others[0].score:
        first, second = (",".join(f"{value:.2f}" for value in option.plane.normal) for option in (best, others[0]))
        raise GoferError(f"cannot tell which way is up in the scan: pass --up={first} or --up={second}")
    return cloud.refine_plane(best.plane)


def measure_room_heights(cloud: SurfaceCloud, floor: Plane) -> Array:
    """Returns the heights (m,), in the file's units, of the points over or beside `floor`: most sky is elsewhere."""
    heights = cloud.get_heights(floor)
    projections = cloud.points - np.outer(heights, floor.normal)
    reach = _FURNITURE_DEPTH * cloud.thickness
    distances, _ = KDTree(cloud.select_inliers(floor)).query(projections, distance_upper_bound=reach)
    return heights[distances < reach]


def measure_ceiling_height(cloud: SurfaceCloud, floor: Plane) -> float | None:
    """Returns the height above `floor`, in the file's units, of the plane that covers most of it, or None."""
    heights = measure_room_heights(cloud, floor)
    margin = _PLANE_MARGIN * cloud.thickness
    heights = heights[heights > margin]
    floor_points = cloud.select_inliers(floor)
    best_coverage = _MIN_CEILING_COVERAGE
    ceiling_height = None
    for plane in cloud.find_planes(floor.normal):
        height = plane.level - floor.level
        if height < 2 * margin or (heights < height + margin).sum() <= _MIN_SHARE_UNDER_CEILING * len(heights):
            continue
        distances, _ = KDTree(cloud.select_inliers(plane)).query(floor_points + height * floor.normal)
        coverage = float(np.mean(distances < 1.5 * margin))
        if coverage > best_coverage:
            best_coverage = coverage
            ceiling_height = height
    return ceiling_height


def _list_candidates(cloud: SurfaceCloud, directions: list[Array], is_furniture: Array) -> list[_Candidate]:
    """Returns the most probable floor for each of `directions` that has a plane."""
    candidates = []
    for direction in directions:
        if planes := cloud.find_planes(direction):
            floor = max(planes, key=lambda plane: _score_level(cloud, plane))
            candidates.append(_Candidate(floor, _score_direction(cloud, floor, planes, is_furniture)))
    return candidates


def _score_level(cloud: SurfaceCloud, plane: Plane) -> float:
    """Table tops and the ceiling have more below them than above. A reflected ceiling has little just above it."""
    return plane.share * _measure_excess(cloud, plane, math.inf) * _measure_excess(cloud, plane, _FURNITURE_HEIGHT)


def _score_direction(cloud: SurfaceCloud, floor: Plane, planes: list[Plane], is_furniture: Array) -> float:
    heights = cloud.get_heights(floor)
    margin = _PLANE_MARGIN * cloud.thickness
    if not (heights > margin).any():
        return 0.0
    room_height = float(np.percentile(heights[heights > margin], 90))
    if upper_planes := [plane for plane in planes if plane.level - floor.level > 0.6 * room_height]:
        room_height = max(upper_planes, key=lambda plane: plane.share).level - floor.level

    is_inside = (heights > margin) & (heights < room_height - margin)
    lower_half_odds = 1.0
    for is_selected in (is_furniture, cloud.is_facing(floor.normal)):
        is_lower = heights[is_inside & is_selected] < room_height / 2
        lower_half_odds *= (is_lower.sum() + _PRIOR_POINT_COUNT) / ((~is_lower).sum() + _PRIOR_POINT_COUNT)
    relative_height = max(room_height / cloud.thickness, _MIN_ROOM_HEIGHT)
    return lower_half_odds * (floor.share * _measure_excess(cloud, floor, _FURNITURE_HEIGHT) / relative_height) ** 2


def _measure_excess(cloud: SurfaceCloud, plane: Plane, reach: float) -> float:
    """Returns the share of points above `plane` minus the share below it, within `reach` thicknesses."""
    heights = cloud.get_heights(plane) / cloud.thickness
    nearby_heights = heights[(np.abs(heights) > _FLOOR_DEPTH) & (np.abs(heights) < reach)]
    return max(float(np.sign(nearby_heights).sum()) / len(heights), _MIN_EXCESS_SHARE)


def _apply_hint(candidate: _Candidate, up_hint: Array) -> float:
    angle = math.acos(min(float(candidate.plane.normal @ up_hint), 1.0))
    return candidate.score * math.exp(-((angle / _HINT_ANGLE_SPREAD) ** 2))
