"""Fuses the free-space head's predictions into the memory's occupancy grid."""

import cv2
import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_server.base.geometry import CELL_GRID, FREE, OCCUPIED, CameraView
from gofer_server.base.memory import CELL_SIZE, MAP_CELLS

_SENSING_RANGE = 5.0  # m. Beyond it one image cell spans more than half a metre of floor.
_FULL_WEIGHT_RANGE = 1.5  # m. A farther view counts less, by the square of the range.
_FORGETTING = 0.2  # the share of a cell's evidence that a view of full weight replaces
_MIN_EVIDENCE = 0.06  # below which a cell is unknown
_OCCUPIED_SHARE = 0.3  # of a cell's evidence. The head misses more obstacles than it imagines.
_FREE_FLOOR_COLUMNS = 42
_CELL_CENTRES = (np.arange(MAP_CELLS) + 0.5 - MAP_CELLS / 2) * CELL_SIZE


def integrate_view(memory: Record, view: CameraView, class_probabilities: Array) -> None:
    """Adds the `class_probabilities` (3, rows, columns) that were predicted for `view`."""
    window, points = get_window(view.position[:2] - _SENSING_RANGE, view.position[:2] + _SENSING_RANGE)
    image_points = view.project_points(np.dstack([points, np.zeros(points.shape[:2])]))
    ranges = np.linalg.norm(points - view.position[:2], axis=-1)
    is_in_view = (np.abs(image_points - 0.5).max(axis=-1) < 0.5) & (ranges < _SENSING_RANGE)
    weights = np.where(is_in_view, (_FULL_WEIGHT_RANGE / np.maximum(ranges, _FULL_WEIGHT_RANGE)) ** 2, 0)
    cell_coordinates = (image_points * CELL_GRID[::-1] - 0.5).astype(np.float32)
    free, occupied = (
        weights * cv2.remap(plane, cell_coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for plane in (class_probabilities[FREE], class_probabilities[OCCUPIED])
    )
    retention = 1 - _FORGETTING * (free + occupied)
    for name, evidence in (("free_evidence", free), ("occupied_evidence", occupied)):
        memory[name][window] = retention * memory[name][window] + evidence


def add_disc_evidence(evidence: Array, centre: Array, radius: float, amount: float) -> None:
    """Raises a grid of `evidence` to at least `amount` within `radius` m of `centre` (2,)."""
    window, points = get_window(centre - radius, centre + radius)
    is_inside = np.linalg.norm(points - centre, axis=-1) <= radius
    evidence[window] = np.maximum(evidence[window], np.where(is_inside, amount, 0))


def classify_cells(memory: Record, window: tuple[slice, slice]) -> tuple[Array, Array]:
    """Returns the masks of the occupied and of the unknown cells in `window`."""
    occupied = memory["occupied_evidence"][window].astype(np.float32)
    total = occupied + memory["free_evidence"][window]
    is_known = total >= _MIN_EVIDENCE
    return is_known & (occupied > _OCCUPIED_SHARE * total), ~is_known


def get_window(low: Array, high: Array) -> tuple[tuple[slice, slice], Array]:
    """Returns the slices of the cells from corner `low` to corner `high`, never empty, and their centres (m, n, 2)."""
    starts = np.searchsorted(_CELL_CENTRES, low).clip(0, MAP_CELLS - 2)
    stops = np.maximum(np.searchsorted(_CELL_CENTRES, high), starts + 2)
    window = slice(starts[0], stops[0]), slice(starts[1], stops[1])
    return window, np.stack(np.meshgrid(_CELL_CENTRES[window[0]], _CELL_CENTRES[window[1]], indexing="ij"), axis=-1)


def trace_free_floor(class_probabilities: Array) -> list[float]:
    """For each of 42 image columns, the y (0 at the top, 1 at the bottom) where the floor stops being free."""
    probabilities = class_probabilities[FREE].reshape(CELL_GRID[0], _FREE_FLOOR_COLUMNS, -1).mean(axis=-1)
    boundary: list[float] = (1 - count_free_rows(probabilities) / CELL_GRID[0]).tolist()
    return boundary


def count_free_rows(free_probabilities: Array) -> Array:
    """For each column of `free_probabilities` (rows, columns), counts the consecutive free cells from the bottom."""
    return np.asarray(np.logical_and.accumulate(free_probabilities[::-1] > 0.5).sum(axis=0))
