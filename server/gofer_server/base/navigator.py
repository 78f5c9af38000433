"""Chooses the flow head's guidance and the step's outcome from the memory. These rules are written, not learned."""

import math
from dataclasses import dataclass

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.compiled import Array, Record
from gofer_bridge.spatial import turn, wrap
from gofer_runtime.planning.outcome import Outcome
from gofer_server.base import occupancy, targets
from gofer_server.base.guidance import MAX_BACKWARD_LEAN, MAX_HEADING_CHANGE, MAX_SPEED, Guidance
from gofer_server.base.memory import MAX_VIEWPOINTS
from gofer_server.base.routes import BLIND_RADIUS, MIN_CLEARANCE, RouteMap
from gofer_server.base.targets import Candidate

CONFIRMED = 0.25  # the confidence from which a candidate is approached at once
ACCEPTED = 0.15  # from which it is the target, once a full turn has shown no better one and it has been seen from near
PLAUSIBLE = 0.07  # and from which it is worth a closer look

_MAX_INSPECTIONS = 2  # of candidates that are only plausible
_STANDOFF = 0.6  # m from the pelvis to the target's surface
_ARRIVED_DISTANCE = 0.72  # m
_REACHABLE_DISTANCE = 1.3  # m. The remembered points of a wide object lie up to 0.3 m inside its edge.
_GOAL_CLEARANCE = 0.44  # m, in which the robot can turn on the spot
_GOAL_TOLERANCE = 0.14  # m
_FACING_TOLERANCE = 0.22  # rad
_TURN_TOLERANCE = 0.1  # rad
_SIDESTEP_DISTANCE = 0.4  # m from the goal, within which the robot faces the target instead of its route
_MAX_WALKING_HEADING_ERROR = 0.8  # rad
_MIN_SPEED = 0.25  # m/s, at `MIN_CLEARANCE`
_FULL_SPEED_CLEARANCE = 0.7  # m
_VIEWPOINT_SPACINGS = (1.3, 2.8)  # m from earlier viewpoints, below which a second and a third are not worth a visit
_VIEWPOINT_RANGE = 3.5  # m
_VIEWPOINT_CLEARANCE = 0.6  # m
_SEARCH_ELEVATION = 0.22  # rad above the horizon for the top of the image, to see lampshades and pictures
_TIGHT_ELEVATION = -0.12  # and in a tight passage, where the near floor matters more
_TIGHT_CLEARANCE = 0.55  # m

# Limits, in replans. There are 1.8 each second.
_LEANING_REPLANS = 3
_ARRIVAL_REPLANS = 3
_BLIND_REPLANS = 5
_STALL_REPLANS = 30
_SEARCH_REPLANS = 130


@dataclass(frozen=True)
class Decision:
    guidance: Guidance
    outcome: Outcome = Outcome.RUNNING


def decide_turn(angle: float, turned: float) -> Decision:
    """Turns on the spot until `turned` reaches `angle`, both in rad to the left."""
    remaining = angle - turned
    if abs(remaining) < _TURN_TOLERANCE:
        return Decision(Guidance(), Outcome.SUCCEEDED)
    return Decision(Guidance(heading_change=_limit_heading_change(remaining)))


class Navigator:
    """One replan of a walk to a named object."""

    def __init__(self, memory: Record, position: Array, heading: float, camera: CameraModel) -> None:
        """`position` (2,) and the unwrapped `heading` are the chunk's anchor, in the frame of `memory`."""
        self._memory = memory
        self._position = position
        self._heading = heading
        self._field_of_view = camera.horizontal_fov
        top_edge_pitch = camera.tilt[1] - camera.vertical_fov / 2
        self._lean = float(np.clip(top_edge_pitch + _SEARCH_ELEVATION, 0, MAX_BACKWARD_LEAN))
        self._tight_lean = float(np.clip(top_edge_pitch + _TIGHT_ELEVATION, 0, MAX_BACKWARD_LEAN))

    def decide(self) -> Decision:
        """Approaches a confirmed target; otherwise scans from the present viewpoint, and then looks elsewhere."""
        memory = self._memory
        if memory["replan_count"] == 0:
            occupancy.add_disc_evidence(memory["free_evidence"], self._position, BLIND_RADIUS, 0.1)
        memory["replan_count"] += 1
        candidate = targets.select_candidate(memory, self._position)
        if candidate and candidate.confidence >= CONFIRMED:
            return self._approach(candidate)
        if memory["replan_count"] > _SEARCH_REPLANS:
            return self._end_search()
        min_confidence = PLAUSIBLE if memory["rejected_count"] < _MAX_INSPECTIONS else ACCEPTED
        if candidate and candidate.confidence >= min_confidence:
            if memory["has_target"] or self._has_scanned():
                return self._approach(candidate)
            if candidate.view_count < targets.SUPPORTING_VIEWS and memory["arrival_count"] < 2 * _ARRIVAL_REPLANS:
                memory["arrival_count"] += 1
                return self._face(candidate.centre)
        memory["has_target"] = False
        memory["arrival_count"] = 0 if candidate is None else memory["arrival_count"]
        return self._search()

    def _approach(self, candidate: Candidate) -> Decision:
        memory = self._memory
        if not memory["has_target"]:
            memory["arrival_count"] = 0
        memory["has_target"] = True
        memory["target"] = candidate.centre
        routes = RouteMap(memory, self._position, candidate.points)
        target_distances = np.linalg.norm(routes.centres[:, None] - candidate.points, axis=-1)
        cell_distances = np.percentile(target_distances, 15, axis=1, method="lower")  # ignores outliers
        goal_costs = (
            0.1 * routes.costs
            + 3 * np.maximum(cell_distances - _STANDOFF, 0)
            + 12 * np.maximum(_GOAL_CLEARANCE - routes.clearances, 0)
        )
        goal_cell = int(goal_costs.argmin())
        point_distances = np.linalg.norm(candidate.points - self._position, axis=1)
        aim = np.average(candidate.points, axis=0, weights=(point_distances + 0.1) ** -2)
        distance = np.percentile(point_distances, 15, method="lower")
        goal_distance = np.linalg.norm(routes.centres[goal_cell] - self._position)
        if distance > _ARRIVED_DISTANCE and goal_distance > _GOAL_TOLERANCE and not self._is_stalled():
            memory["arrival_count"] = 0
            return self._follow_route(routes, goal_cell, aim if goal_distance < _SIDESTEP_DISTANCE else None)

        if abs(self._get_bearing(aim - self._position)) > _FACING_TOLERANCE:
            return self._face(aim)
        is_confirmed = candidate.confidence >= ACCEPTED
        if is_confirmed and distance <= _REACHABLE_DISTANCE:
            return Decision(Guidance(), Outcome.SUCCEEDED)
        memory["arrival_count"] += 1
        if memory["arrival_count"] >= _ARRIVAL_REPLANS:
            memory["is_target_unreachable"] |= is_confirmed
            memory["stall_count"] = 0
            targets.reject_candidate(memory, candidate)
        return Decision(Guidance(backward_lean=self._lean))

    def _search(self) -> Decision:
        memory = self._memory
        if memory["is_travelling"]:
            viewpoint = memory["viewpoints"][memory["viewpoint_count"]]
            routes = RouteMap(memory, self._position, viewpoint[None])
            goal_cell = int((0.1 * routes.costs + np.linalg.norm(routes.centres - viewpoint, axis=1)).argmin())
            goal_distance = np.linalg.norm(routes.centres[goal_cell] - self._position)
            if goal_distance > 2 * _GOAL_TOLERANCE and not self._is_stalled():
                return self._follow_route(routes, goal_cell, None)
            memory["is_travelling"] = False
            memory["stall_count"] = 0
            memory["scan_start_heading"] = self._heading
        if self._lean and 1 < memory["replan_count"] <= _LEANING_REPLANS:  # look ahead once the camera is raised
            return Decision(Guidance(heading_change=_limit_heading_change(-self._heading), backward_lean=self._lean))
        if not self._has_scanned():
            return Decision(Guidance(heading_change=MAX_HEADING_CHANGE, backward_lean=self._lean))
        next_viewpoint = self._choose_viewpoint()
        if next_viewpoint is None:
            return self._end_search()
        memory["viewpoint_count"] += 1
        memory["viewpoints"][memory["viewpoint_count"]] = next_viewpoint
        memory["is_travelling"] = True
        return self._face(next_viewpoint)

    def _has_scanned(self) -> bool:
        turned = self._heading - self._memory["scan_start_heading"]
        return bool(self._memory["is_travelling"] or turned > math.tau - 0.3 * self._field_of_view)

    def _choose_viewpoint(self) -> Array | None:
        """Returns the open, seen position that is farthest from the earlier viewpoints, if it is far enough."""
        visited_count = int(self._memory["viewpoint_count"]) + 1
        if visited_count == MAX_VIEWPOINTS or self._memory["replan_count"] == 1:  # the client returns no memory
            return None
        routes = RouteMap(self._memory, self._position, self._position + np.array([[-1.5, -1.5], [1.5, 1.5]]))
        visited = self._memory["viewpoints"][:visited_count]
        spacings = np.linalg.norm(routes.centres[:, None] - visited, axis=-1).min(axis=1)
        is_open = ~routes.is_unseen & (routes.clearances > _VIEWPOINT_CLEARANCE)
        is_eligible = is_open & (spacings > _VIEWPOINT_SPACINGS[visited_count - 1])
        is_eligible &= routes.costs < 2.5 * _VIEWPOINT_RANGE
        if not is_eligible.any():
            return None
        merits = np.minimum(spacings, _VIEWPOINT_RANGE) + np.minimum(routes.clearances, 1.2) - 0.2 * routes.costs
        return np.asarray(routes.centres[np.where(is_eligible, merits, -np.inf).argmax()])

    def _end_search(self) -> Decision:
        return Decision(Guidance(), Outcome.BLOCKED if self._memory["is_target_unreachable"] else Outcome.NOT_FOUND)

    def _follow_route(self, routes: RouteMap, goal_cell: int, aim: Array | None) -> Decision:
        """Walks the route's next segment, facing the point `aim`, or along the segment if that is None."""
        memory = self._memory
        segment = routes.find_segment(goal_cell)
        bearing = self._get_bearing(segment.direction)
        is_blind = segment.unseen_point is not None
        heading_change = bearing if aim is None or is_blind else self._get_bearing(aim - self._position)
        lean = self._tight_lean if segment.clearance < _TIGHT_CLEARANCE else self._lean
        guidance = Guidance(
            heading_change=_limit_heading_change(heading_change), backward_lean=0.0 if is_blind else lean
        )
        if segment.unseen_point is not None and segment.free_length < 0.2:
            if abs(bearing) < 2 * _FACING_TOLERANCE:
                memory["blind_count"] += 1
            if memory["blind_count"] >= _BLIND_REPLANS:  # something hides that floor, so it is treated as occupied
                hidden_point = segment.unseen_point + 0.2 * segment.direction
                occupancy.add_disc_evidence(memory["occupied_evidence"], hidden_point, 0.12, 1.0)
                memory["blind_count"] = 0
            return Decision(guidance)
        memory["blind_count"] = 0
        if abs(heading_change) > _MAX_WALKING_HEADING_ERROR:
            return Decision(guidance)
        speed = np.interp(segment.clearance, (MIN_CLEARANCE, _FULL_SPEED_CLEARANCE), (_MIN_SPEED, MAX_SPEED))
        waypoint_x, waypoint_y, _ = turn((segment.free_length, 0.0, 0.0), bearing)
        speed_limit = float(speed) * math.cos(heading_change) ** 2
        return Decision(guidance._replace(waypoint_x=waypoint_x, waypoint_y=waypoint_y, speed_limit=speed_limit))

    def _face(self, point: Array) -> Decision:
        heading_change = _limit_heading_change(self._get_bearing(point - self._position))
        return Decision(Guidance(heading_change=heading_change, backward_lean=self._lean))

    def _is_stalled(self) -> bool:
        """Counts this replan, and returns whether the robot has stayed within half a metre for too long."""
        memory = self._memory
        if np.linalg.norm(self._position - memory["stall_position"]) > 0.5:
            memory["stall_position"] = self._position
            memory["stall_count"] = 0
        memory["stall_count"] += 1
        return bool(memory["stall_count"] > _STALL_REPLANS)

    def _get_bearing(self, direction: Array) -> float:
        return wrap(math.atan2(direction[1], direction[0]) - self._heading)


def _limit_heading_change(angle: float) -> float:
    return min(max(angle, -MAX_HEADING_CHANGE), MAX_HEADING_CHANGE)
