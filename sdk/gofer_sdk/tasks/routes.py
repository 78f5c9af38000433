"""Shortest routes across a floor: A* on a grid, reduced to the corners that are needed."""

import heapq
import itertools
import math
from typing import Protocol

import numpy as np

from gofer_bridge.compiled import Array

_CELL, _LINE_STEP = 0.1, 0.05  # m
_STEPS = [(i, j, math.hypot(i, j)) for i, j in itertools.product((-1, 0, 1), repeat=2) if i or j]
_Cell = tuple[int, int]
_CORNER_ALLOWANCE = 0.08  # m more at the corners, which the robot rounds on the inside


class Floor(Protocol):
    """Centred on the origin."""

    @property
    def half_size(self) -> tuple[float, float]: ...

    def gaps(self, points: Array) -> Array: ...

    def clearance(self, points: Array) -> float: ...


def find_route(room: Floor, start: Array, goal: Array, clearance: float) -> list[Array] | None:
    """The corners and then the goal, of a route that keeps this far from everything; None if there is none."""
    if _is_clear(room, start, goal, clearance):
        return [goal]
    points = _shortest_on_grid(room, start, goal, clearance + _CORNER_ALLOWANCE)
    route = [start]
    while len(points):
        reachable = (i for i in reversed(range(len(points))) if _is_clear(room, route[-1], points[i], clearance))
        if (furthest := next(reachable, None)) is None:
            return None
        route.append(points[furthest])
        points = points[furthest + 1 :]
    return route[1:] or None


def _is_clear(room: Floor, start: Array, goal: Array, clearance: float) -> bool:
    return room.clearance(np.linspace(start, goal, 2 + int(np.linalg.norm(goal - start) / _LINE_STEP))) >= clearance


def _shortest_on_grid(room: Floor, start: Array, goal: Array, clearance: float) -> Array:
    grid = np.stack(np.meshgrid(*(np.arange(-half, half, _CELL) for half in room.half_size), indexing="ij"), axis=-1)
    free = room.gaps(grid) >= clearance
    if not free.any():
        return np.zeros((0, 2))
    points, cells = grid[free], [(i, j) for i, j in np.argwhere(free).tolist()]
    first, last = (cells[np.linalg.norm(points - end, axis=1).argmin()] for end in (start, goal))
    path = _a_star(set(cells), first, last)
    return np.vstack([*(grid[cell] for cell in path), goal]) if path else np.zeros((0, 2))


def _a_star(free: set[_Cell], first: _Cell, last: _Cell) -> list[_Cell]:
    """It searches from the last cell, so that each points on toward it."""
    costs, onward, frontier = {last: 0.0}, dict[_Cell, _Cell](), [(0.0, last)]
    while frontier and (cell := heapq.heappop(frontier)[1]) != first:
        for down, across, length in _STEPS:
            near, cost = (cell[0] + down, cell[1] + across), costs[cell] + length
            if near in free and cost < costs.get(near, math.inf) - 1e-9:
                costs[near], onward[near] = cost, cell
                heapq.heappush(frontier, (cost + math.dist(near, first), near))
    path = [first] * (first in costs)
    while path and path[-1] != last:
        path.append(onward[path[-1]])
    return path
