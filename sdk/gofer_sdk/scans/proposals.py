"""A first annotation, from geometry alone: the free floor, a box around each thing, and which are supports."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy import ndimage

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.scans.annotation import MAX_BOX_COUNT, Annotation, Region
from gofer_sdk.scans.outliers import crop_to_room, remove_floaters
from gofer_sdk.scans.surface import surface_points
from gofer_sdk.splats.splats import Splats

_CELL, _LAYER = 0.05, 0.025  # m
_POINTS = 2_000_000
_MAX_SCALE = 0.5  # m
_FLOOR_BAND, _HEADROOM = 0.1, 1.5  # m: above rugs and the floor's own haze, and above the robot
_SOLID, _FLOORED = 0.5, 0.15  # of a cell's area that must be opaque
_MARGIN = 1.0  # m around the floor
_LEAST_THING, _LEAST_SUPPORT, _LEAST_WALKABLE, _LEAST_HOLE = 0.015, 0.1, 1.0, 0.3  # m^2
_SIDE_AREA = 0.2  # of the largest floor. A smaller one is a glimpse of the next room.
_FILLED, _WASTED = 0.7, 0.08  # a box is split if it is less full than this share, and has more empty m^2 than this
_LEVEL_SHARE, _LEVEL = 0.5, 0.03  # a support has this share of its top within this many m of one height
_HIGHEST_SUPPORT = 1.1  # m
_MAX_CUT_COUNT = 100  # positions tried along each axis when a shape is split


def propose(splats: Splats) -> Annotation:
    """`splats` stand on z = 0, in metres."""
    floor, tops, origin = _survey(splats)
    free = ndimage.binary_opening(floor & (tops == 0), _disc(0.15))
    areas = list(_find_components(np.argwhere(ndimage.binary_fill_holes(free))))
    least = max(_LEAST_WALKABLE / _CELL**2, _SIDE_AREA * max(map(len, areas), default=0))
    areas = [area for area in areas if len(area) >= least]
    inside = _build_mask(areas, free.shape)
    for hole in _find_components(np.argwhere(inside & ~floor & (tops == 0))):  # unseen, and so perhaps a stairwell
        if len(hole) * _CELL**2 > _LEAST_HOLE:
            tops[*hole.T] = _FLOOR_BAND

    # What touches a wall is its skirting or its haze, and a thin link does not make two things one.
    walls = ndimage.binary_closing(tops >= _HEADROOM - _LAYER, _disc(0.1)) & (tops > 0)
    walls = ndimage.binary_dilation(walls, _disc(0.1)) & (tops > 0)
    low = ndimage.binary_fill_holes(ndimage.binary_closing((tops > 0) & ~walls, _disc(0.05))) & ~walls & ~free
    bodies = ndimage.binary_dilation(ndimage.binary_opening(low, _disc(0.1)), _disc(0.05)) & low
    beside = ndimage.binary_dilation(inside, _disc(0.1))
    parts = [part for mask in (bodies, low & ~bodies) for part in _find_components(np.argwhere(mask))]
    parts = [part for part in parts if beside[*part.T].any()]
    boxes = [box for part in parts for box in _boxes(part, tops, origin)]
    boxes.sort(key=lambda box: -box.size[0] * box.size[1])
    near = ndimage.binary_dilation(inside | _build_mask(parts, free.shape), _disc(0.2))
    for wall in _find_components(np.argwhere(walls & near)):
        boxes.extend(_region(piece, _HEADROOM, origin) for piece in _pieces(wall))
    if len(boxes) > MAX_BOX_COUNT:
        raise GoferError(
            f"the scan needs {len(boxes):,} boxes, and the limit is {MAX_BOX_COUNT:,}: check --scale, or crop it"
        )
    return Annotation(boxes=tuple(boxes), walkable=tuple(_outline(area, free.shape, origin) for area in areas))


def _survey(splats: Splats) -> tuple[Array, Array, Array]:
    """For each cell, whether floor was seen there and the height of what stands on it; and the first cell's middle."""
    heights = splats.means[:, 2]
    splats = splats.without_harmonics()[(heights > -2 * _FLOOR_BAND) & (heights < 1.2 * _HEADROOM)]
    splats = remove_floaters(crop_to_room(splats))
    points, rows, area = surface_points(splats, _POINTS, _MAX_SCALE)
    is_floor = np.abs(points[:, 2]) < _FLOOR_BAND
    # The tail of a wide floor splat is not an obstacle.
    is_obstacle = (points[:, 2] >= _FLOOR_BAND) & (points[:, 2] < _HEADROOM) & (splats.means[rows, 2] >= _FLOOR_BAND)

    low, high = np.percentile(points[is_floor, :2], (0.1, 99.9), axis=0) + _MARGIN * np.array([[-1], [1]])
    shape = ((high - low) / _CELL).astype(int)
    cells = np.floor((points[:, :2] - low) / _CELL).astype(int)
    is_in_grid = ((cells >= 0) & (cells < shape)).all(axis=1)
    cell_indices = np.ravel_multi_index(tuple(cells.T), shape, mode="clip")
    point_coverage = area / _CELL**2

    floor_counts = np.bincount(cell_indices[is_floor & is_in_grid], minlength=shape.prod()).reshape(shape)
    floor = ndimage.binary_closing(ndimage.uniform_filter(point_coverage * floor_counts, 3) > _FLOORED, _disc(0.15))
    is_obstacle &= is_in_grid
    tops = _measure_tops(cell_indices[is_obstacle], points[is_obstacle, 2], point_coverage, shape.prod())
    return floor, tops.reshape(shape), low + _CELL / 2


def _measure_tops(cell_indices: Array, heights: Array, point_coverage: float, cell_count: int) -> Array:
    """Returns the height at which each cell turns opaque from above, so that haze over a table does not count.

    `cell_indices` and `heights` have one value for each point, which covers the share `point_coverage` of its cell.
    """
    layers = (heights / _LAYER).astype(int)
    layer_count = round(_HEADROOM / _LAYER) + 1
    sorted_layers = np.sort(cell_indices * layer_count + layers) % layer_count
    counts = np.bincount(cell_indices, minlength=cell_count)
    is_solid = counts * point_coverage > 2 * _SOLID
    opaque_rank = int(_SOLID / point_coverage) + 1
    tops = np.zeros(cell_count)
    tops[is_solid] = _LAYER * (sorted_layers[counts.cumsum()[is_solid] - opaque_rank] + 0.5)
    return tops


def _boxes(cells: Array, tops: Array, origin: Array) -> Iterator[Region]:
    for piece in _pieces(cells):
        piece_tops = tops[*piece.T]
        heights = piece_tops[piece_tops > 0]
        if not len(heights):
            continue
        flat = max((np.abs(heights - level) < _LEVEL for level in np.unique(heights)), key=np.sum)
        top = float(np.median(heights[flat]))
        if (
            flat.mean() < _LEVEL_SHARE
            or flat.sum() * _CELL**2 < _LEAST_SUPPORT
            or not _FLOOR_BAND < top < _HIGHEST_SUPPORT
        ):
            yield _region(piece, float(np.percentile(heights, 95)), origin)
            continue
        yield _region(piece, top, origin, support=True)
        for thing in _find_components(piece[piece_tops > top + 2 * _LEVEL]):
            yield _region(thing, float(tops[*thing.T].max()), origin)


def _pieces(cells: Array) -> Iterator[Array]:
    """Cut a shape, such as the corner of two walls, until each piece nearly fills the box around it."""
    around = _rectangle_area(cells)
    if len(cells) >= _FILLED * around or (around - len(cells)) * _CELL**2 < _WASTED:
        yield cells
        return
    _, axis, position = min(cut for axis in range(2) for cut in _list_cuts(cells, axis))
    for side in _sides(cells, axis, position):
        for component in _find_components(cells[side]):
            yield from _pieces(component)


def _list_cuts(cells: Array, axis: int) -> Iterator[tuple[float, int, int]]:
    """Yields, for cuts of `cells` across `axis`, the two sides' total rectangle area, the axis and the position."""
    cells = cells[np.lexsort((cells[:, 1 - axis], cells[:, axis]))]
    positions, row_starts = np.unique(cells[:, axis], return_index=True)
    row_ends = cells[np.concatenate([row_starts, row_starts - 1])]  # only these can lie on a side's convex hull
    for position in positions[1 :: len(positions) // _MAX_CUT_COUNT + 1]:
        yield sum(_rectangle_area(row_ends[side]) for side in _sides(row_ends, axis, position)), axis, position


def _sides(cells: Array, axis: int, at: int) -> tuple[Array, Array]:
    return cells[:, axis] < at, cells[:, axis] >= at


def _rectangle_area(cells: Array) -> float:
    _, (depth, width), _ = cv2.minAreaRect(cells.astype(np.float32))
    return float((depth + 1) * (width + 1))


def _region(piece: Array, top: float, origin: Array, support: bool = False) -> Region:
    cells = piece.astype(np.float32)
    (centre, sides, degrees), (middle, radius) = cv2.minAreaRect(cells), cv2.minEnclosingCircle(cells)
    if is_round := bool(np.pi * (radius + 0.5) ** 2 < _rectangle_area(cells)):
        centre, sides, degrees = middle, (2 * radius, 2 * radius), 0.0
    x, y, z, depth, width, height = np.round(
        [*(origin + _CELL * np.array(centre)), top / 2, *(_CELL * np.add(sides, 1)), top], 3
    )
    return Region(
        centre=(x, y, z), size=(depth, width, height), yaw_degrees=round(degrees, 1), support=support, round=is_round
    )


def _outline(cells: Array, shape: tuple[int, ...], origin: Array) -> tuple[tuple[float, float], ...]:
    contours, _ = cv2.findContours(
        _build_mask([cells], shape).T.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    corners = cv2.approxPolyDP(max(contours, key=cv2.contourArea), 1.5, closed=True)[:, 0]
    return tuple((x, y) for x, y in np.round(origin + _CELL * corners, 3).tolist())


def _find_components(cells: Array) -> Iterator[Array]:
    """Yields the connected components of `cells`, grid indices (n, 2), that are at least `_LEAST_THING` in area."""
    if not len(cells):
        return
    local_cells = cells - cells.min(axis=0)
    labels, _ = ndimage.label(_build_mask([local_cells], local_cells.max(axis=0) + 1), np.ones((3, 3)))
    for (indices,) in ndimage.value_indices(labels[*local_cells.T]).values():
        if len(indices) * _CELL**2 >= _LEAST_THING:
            yield cells[indices]


def _build_mask(components: list[Array], shape: tuple[int, ...]) -> Array:
    mask = np.zeros(shape, bool)
    for cells in components:
        mask[*cells.T] = True
    return mask


def _disc(radius: float) -> Array:
    reach = round(radius / _CELL)
    return np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) <= reach + 0.3
