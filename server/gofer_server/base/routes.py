"""Least-cost routes over the remembered occupancy grid, and the next straight segment of one."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from gofer_bridge.compiled import Array, Record
from gofer_server.base import occupancy
from gofer_server.base.guidance import MAX_WAYPOINT_DISTANCE
from gofer_server.base.memory import CELL_SIZE

MIN_CLEARANCE = 0.36  # m from the pelvis to an occupied cell. The hands swing 0.28 m to each side.
PREFERRED_CLEARANCE = 0.85  # m
BLIND_RADIUS = 0.6  # m around the pelvis that no head camera sees, so the robot stops this far from unseen floor

_CLEARANCE_COST = 10.0  # added to a metre's cost of 1 at `MIN_CLEARANCE`
_UNKNOWN_COST = 2.0  # added in unseen cells, which a route may cross but the robot sees before it enters
_ESCAPE_RADIUS = 0.5  # m within which a route may be as tight as the robot's own position is
_SEARCH_MARGIN = 2.5  # m around the robot and the points of interest
_BODY_CELLS = 7  # across the robot
_MAX_UNKNOWN_SHARE = 0.3  # of the cells under the robot
_NEIGHBOUR_STEPS = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])


@dataclass(frozen=True)
class Segment:
    direction: Array  # (2,), of unit length
    free_length: float  # m that may be walked now
    clearance: float  # m, the least along it
    unseen_point: Array | None  # where it enters unseen floor, if it does


class RouteMap:
    """The cost of walking from one position to every cell around it. Arrays have one row for each cell."""

    def __init__(self, memory: Record, position: Array, points_of_interest: Array) -> None:
        """Covers `position` (2,) and `points_of_interest` (n, 2), with a margin."""
        covered = np.vstack([position, points_of_interest])
        window, centres = occupancy.get_window(covered.min(0) - _SEARCH_MARGIN, covered.max(0) + _SEARCH_MARGIN)
        is_occupied, is_unknown = occupancy.classify_cells(memory, window)
        cell_distances = cv2.distanceTransform((~is_occupied).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        unknown_shares = cv2.blur(is_unknown.astype(np.float32), (_BODY_CELLS, _BODY_CELLS))
        self._shape = is_occupied.shape
        self._position = position
        self.centres = centres.reshape(-1, 2)
        self.clearances = CELL_SIZE * (cell_distances.ravel() - 0.5)
        self.is_unseen = unknown_shares.ravel() > _MAX_UNKNOWN_SHARE

        start = self._find_cells(position)
        is_near = np.linalg.norm(self.centres - position, axis=1) < _ESCAPE_RADIUS
        required = np.where(is_near, min(MIN_CLEARANCE, float(self.clearances[start]) - 0.01), MIN_CLEARANCE)
        tightness = np.maximum(PREFERRED_CLEARANCE - self.clearances, 0) / (PREFERRED_CLEARANCE - MIN_CLEARANCE)
        cell_costs = 1 + _CLEARANCE_COST * tightness**2 + _UNKNOWN_COST * unknown_shares.ravel()
        graph = _build_graph(np.where(self.clearances >= required, cell_costs, np.inf).reshape(self._shape))
        self.costs, self._predecessors = csgraph.dijkstra(graph, indices=start, return_predecessors=True)

    def find_segment(self, goal_cell: int) -> Segment:
        """Returns the longest straight start of the route to `goal_cell` that is about as clear as the route."""
        cells = [goal_cell]
        while self._predecessors[cells[-1]] >= 0:
            cells.append(self._predecessors[cells[-1]])
        route = np.array(cells[::-1])[: math.ceil(MAX_WAYPOINT_DISTANCE / CELL_SIZE)]
        for count in range(len(route), 0, -1):
            stations = np.linspace(self._position, self.centres[route[count - 1]], 2 * count)
            station_cells = self._find_cells(stations)
            route_clearances = np.minimum(self.clearances[route[:count]].repeat(2), PREFERRED_CLEARANCE)
            if (self.clearances[station_cells] > route_clearances - 0.7 * CELL_SIZE).all():
                break
        distances = np.linalg.norm(stations - self._position, axis=1)
        unseen = np.flatnonzero(self.is_unseen[station_cells] & (distances > BLIND_RADIUS + CELL_SIZE))
        free_length = distances[unseen[0]] - BLIND_RADIUS if len(unseen) else distances[-1]
        return Segment(
            direction=(stations[-1] - self._position) / max(distances[-1], 1e-6),
            free_length=float(np.clip(free_length, 0, MAX_WAYPOINT_DISTANCE)),
            clearance=float(self.clearances[station_cells].min()),
            unseen_point=stations[unseen[0]] if len(unseen) else None,
        )

    def _find_cells(self, points: Array) -> Array:
        indices = np.rint((points - self.centres[0]) / CELL_SIZE).astype(int)
        return np.asarray(np.ravel_multi_index(tuple(indices.T), self._shape, mode="clip"))


def _build_graph(cell_costs: Array) -> sparse.csr_array:
    """Joins each cell to its eight neighbours. An edge costs its length times the cost of the cell that it enters."""
    row_count, column_count = cell_costs.shape
    padded = np.pad(cell_costs, 1, constant_values=np.inf)
    entered = [padded[1 + x : 1 + x + row_count, 1 + y : 1 + y + column_count].ravel() for x, y in _NEIGHBOUR_STEPS]
    edge_costs = np.stack(entered, axis=1) * CELL_SIZE * np.linalg.norm(_NEIGHBOUR_STEPS, axis=1)
    neighbours = np.arange(cell_costs.size)[:, None] + _NEIGHBOUR_STEPS @ (column_count, 1)
    is_edge = np.isfinite(edge_costs)
    row_starts = np.r_[0, is_edge.sum(axis=1).cumsum()]
    return sparse.csr_array((edge_costs[is_edge], neighbours[is_edge], row_starts), shape=(cell_costs.size,) * 2)
