"""Lengths of the shortest walkable routes to objects, as distance fields over a room's floor."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.scenes.room import Item, Room

ROUTE_CLEARANCE = 0.35  # m on each side of a route; the G1 is 0.5 m wide across its arms
_CELL_SIZE = 0.05  # m
_GOAL_GAP = 0.8  # m from a footprint, at which a route ends: inside the radius of success, with a margin
_NEIGHBOUR_OFFSETS = [
    offset for offset in itertools.product(range(3), range(-2, 3)) if offset > (0, 0) and math.gcd(*offset) == 1
]
"""Half of a 16-neighbourhood, on which a route is at most 3% longer than in the plane."""


class WalkableGrid:
    """The cells of a room's floor that are at least `ROUTE_CLEARANCE` from everything.

    Attributes:
        points: (n, 2) positions of the cells, in m.
        clearances: (n,) distance from each cell to the nearest wall or footprint, in m.
        is_in_main_area: (n,) whether each cell is in the largest connected area.
    """

    def __init__(self, room: Room) -> None:
        from scipy import ndimage

        axes = [np.arange(-half_size, half_size, _CELL_SIZE) for half_size in room.half_size]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        gaps = room.gaps(grid)
        is_walkable = gaps >= ROUTE_CLEARANCE
        self.points: Array = grid[is_walkable]
        self.clearances: Array = gaps[is_walkable]
        area_labels = ndimage.label(is_walkable)[0][is_walkable]
        self.is_in_main_area: Array = area_labels == np.bincount(area_labels, minlength=1).argmax()
        self._graph = _build_graph(is_walkable)

    def compute_distances(self, targets: Sequence[Item]) -> Array:
        """Returns (n,) route lengths in m from each cell to the nearest footprint in `targets`; infinity if no route.

        A route follows walkable cells to within `_GOAL_GAP` of a footprint, and is straight from there.
        """
        from scipy import sparse
        from scipy.sparse import csgraph

        gaps = get_nearest_gap(targets, self.points)
        goals = np.flatnonzero(gaps <= _GOAL_GAP)
        source = len(self.points)
        goal_edges = sparse.coo_array((gaps[goals], (np.full_like(goals, source), goals)), self._graph.shape)
        distances: Array = csgraph.dijkstra(self._graph + goal_edges, directed=False, indices=source)
        return distances[:source]


def get_nearest_gap(targets: Sequence[Item], points: Array) -> Array:
    """Returns the straight distance in m from each of `points` (..., 2) to the nearest footprint in `targets`."""
    return np.min([target.gap(points) for target in targets], axis=0)


def _build_graph(is_walkable: Array) -> Any:
    """Returns the edge lengths between walkable cells. One extra node, the last, is left for the source."""
    from scipy import sparse  # imported late, to keep the start-up of the demo short

    cells = np.argwhere(is_walkable)
    indices = np.full(np.add(is_walkable.shape, 2), -1)  # the padding also catches negative offsets, which wrap
    indices[*cells.T] = np.arange(len(cells))
    neighbours = np.array([indices[*(cells + offset).T] for offset in _NEIGHBOUR_OFFSETS])
    directions, origins = np.nonzero(neighbours >= 0)
    lengths = _CELL_SIZE * np.linalg.norm(_NEIGHBOUR_OFFSETS, axis=1)[directions]
    node_count = len(cells) + 1
    return sparse.csr_array((lengths, (origins, neighbours[directions, origins])), (node_count, node_count))
