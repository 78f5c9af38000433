"""FetchMan's expert. It walks to a thing, and then reaches, descends, closes and lifts, all through the 15 commands.

It plans a whole chunk from the true state at each decision, so it recovers from a push, a nudged thing or a miss.
"""

import math
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from gofer_bridge.compiled import Array, Record
from gofer_bridge.robot.description import PINCH_IN_WRIST
from gofer_bridge.spatial import (
    Pose,
    Vector,
    about,
    clamp,
    compose,
    from_euler,
    inverse_pose,
    multiply,
    pose_at,
    rotate,
    rotation_between,
    slerp,
    turn,
    wrap,
    yaw_of,
)
from gofer_runtime.control.reference import FRAME, QPOS, SOLES, complete
from gofer_runtime.planning.commands import GRIPPER, HORIZON, POSTURE, RATE, VALUES, VELOCITY
from gofer_sdk.experts.reaching import READY, reacher
from gofer_sdk.houses.grasps import antipodal_grasps
from gofer_sdk.motion.script import top_speeds, walkable
from gofer_sdk.tasks.errands import FOOTPRINT, Errand, frame_for, stances
from gofer_sdk.tasks.routes import find_route

_DISTANCES = (0.4, 0.44, 0.48, 0.52)  # m from the stance to the thing, in order of preference
_KNEE_ROOM = (0.3, 0.6), (0.31, 0.22)  # for a thing's height, the m that the stance keeps from everything
_TO_THE_RIGHT = 0.25  # rad of bearing at which the thing is kept, before the right shoulder
_ROUTE_ROOM, _CORNER = FOOTPRINT + 0.13, 0.25  # m
_STOP, _STAY = (0.03, 0.08), (0.08, 0.22)  # m and rad from the stance
_SETTLING = 0.6  # s that the feet take to catch up

_PITCH = 0.85  # rad. The best grasp comes straight from the robot, this steeply, with the fingers side by side.
_GRASPS_TRIED, _GRASPS_SOLVED, _IK_STEPS = 250, 6, 22
_REACHED = (0.015, 0.3)  # m and rad, for a grasp to be feasible
_BEFORE, _LIFT = 0.09, 0.12  # m
_DEEPER = 0.008  # m past the grasp that it aims, since the arm lags its commands
_SPEEDS = (0.035, 0.015)  # m a step: reaching, and descending or lifting
_IN_LINE, _GRASPED, _CLOSING_STEPS = 0.012, 0.008, 5  # m, m, steps
_POISED = (0.03, 0.03)  # m behind the point before the grasp, and beside its line
_LARGEST_ERROR = 0.08  # m between where the gripper is told to be and where it is


class NoPlan(Exception):
    """Its text is the cause."""


class Fetcher:
    def __init__(self, errand: Errand, rng: np.random.Generator) -> None:
        self._errand, self._probe, self._index = errand, errand.probe, errand.index
        probe, body = errand.probe, errand.probe.data.body(errand.probe.target)
        grasps = errand.house.things[errand.target].grasps
        grasps = antipodal_grasps(probe.model, probe.data, probe.target, rng) if grasps is None else grasps
        self._resting = pose_at(np.r_[body.xpos, body.xquat], 0)
        self._stance, self._route = self._find_way()
        self.grasp = self._choose(grasps)
        self._walking, self._still_from, self._closed_at = False, 0.0, math.inf
        self.is_done = False

    def chunk(self, truth: Record, state: Array) -> Array:
        """The next commands, given the posture and gripper that are commanded now."""
        base, chunk, now = _base_of(truth), np.zeros((HORIZON, VALUES)), float(truth["time"])
        chunk[:, POSTURE], holding = state[:-1], truth["gripped"] == self._index
        if not holding and (self._walking or not self._is_near(base, _STAY)) and state[0] > 0.66:
            steps = self._walk(base, chunk)
            self._walking, self._still_from = steps > 2, now + steps / RATE + _SETTLING
        first = int(clamp(math.ceil((self._still_from - now) * RATE), 0, HORIZON))
        for row in range(first):
            chunk[row:, POSTURE] += (READY - chunk[row, POSTURE]).clip(-0.15, 0.15)
        if first < HORIZON:
            self._reach(truth, state, self._stance if first > 2 else base, chunk[first:], first > 0)
        risen = truth["things"][self._index, 2] - self._resting[0][2]
        self.is_done = bool(holding and risen > 0.7 * _LIFT)
        return chunk

    def situation(self, truth: Record) -> Array:
        """The values of `SITUATION_NAMES`."""
        base, pinch, thing = _base_of(truth), self._true_pinch(truth)[0], pose_at(truth["things"][self._index], 0)
        target, floor = self._probe.poser(truth).xipos[self._probe.target], (base[0], base[1], 0.0)
        pairs = (target, floor), (target, pinch), (compose(thing, self.grasp)[0], pinch)
        places = [turn(tuple(np.subtract(*pair)), -base[2]) for pair in pairs]
        stance, way = (
            turn((x - base[0], y - base[1], 0.0), -base[2])[:2] for x, y, *_ in (self._stance, self._route[0])
        )
        progress = truth["gripped"] == self._index, thing[0][2] - self._resting[0][2]
        return np.r_[*places, stance, wrap(self._stance[2] - base[2]), way / np.maximum(math.hypot(*way), 1), progress]

    def _true_pinch(self, truth: Record) -> Pose:
        wrist = self._probe.poser.stand(truth["qpos"]).body("right_wrist_yaw")
        return compose(pose_at(np.r_[wrist.xpos, wrist.xquat], 0), (PINCH_IN_WRIST, (1.0, 0.0, 0.0, 0.0)))

    def _walk(self, base: Vector, chunk: Array) -> int:
        """Facing the thing all the way. Returns how many steps it takes."""
        while len(self._route) > 1 and self._has_passed(base):
            del self._route[0]
        route, place = list(self._route), self._probe.place
        for row, command in enumerate(chunk):
            if self._is_near(base, _STOP):
                return row
            if len(route) > 1 and math.dist(base[:2], route[0]) < _CORNER:
                del route[0]
            ahead, left, _ = turn((route[0][0] - base[0], route[0][1] - base[1], 0.0), -base[2])
            bearing = wrap(math.atan2(place[1] - base[1], place[0] - base[0]) + _TO_THE_RIGHT - base[2])
            speed = min(top_speeds(False)[0], 0.05 + 1.2 * math.dist(base[:2], self._stance[:2]))
            share = speed / max(math.hypot(ahead, left), 0.03)
            command[VELOCITY] = walkable((share * ahead, share * left, 2 * bearing), False)
            x, y, yaw = np.add(base, turn(tuple(command[VELOCITY] / RATE), base[2]))
            base = x, y, yaw
        return HORIZON

    def _reach(self, truth: Record, state: Array, base: Vector, chunk: Array, is_arriving: bool) -> None:
        arm, to_base, now = reacher(), inverse_pose(_on_floor(base)), float(truth["time"])
        posture, holding = chunk[0, POSTURE].copy(), truth["gripped"] == self._index
        grasp = compose(to_base, compose(pose_at(truth["things"][self._index], 0), self.grasp))
        along, pinch = np.array(rotate(grasp[1], (1.0, 0.0, 0.0))), arm.pose_of(posture)
        goal, aim = grasp[0] + _DEEPER * along, pinch.copy()
        if not is_arriving:  # aim off by as much as the arm is off
            goal += (pinch[:3] - compose(to_base, self._true_pinch(truth))[0]).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        is_closing = state[-1] > 0.1 and np.linalg.norm(goal - pinch[:3]) < 3 * _GRASPED
        self._closed_at = min(self._closed_at, now) if is_closing or holding else math.inf
        closed_for = (now - self._closed_at) * RATE + 2 * state[-1]
        if not holding and closed_for > 2 * _CLOSING_STEPS:  # a miss
            closed_for = -math.inf
        top = pinch[2] + self._resting[0][2] + _LIFT - truth["things"][self._index, 2]
        # The descent is blind until the next chunk, so it is begun only from just before the grasp.
        offset = pinch[:3] - goal
        waits = is_arriving or -offset @ along > _BEFORE + _POISED[0] or _aside(offset, along) > _POISED[1]
        for row, command in enumerate(chunk):
            if closed_for >= 0:
                aim[2] += clamp(top - aim[2], 0.0, _SPEEDS[1] * (closed_for > _CLOSING_STEPS))
            else:
                aim = _approach(pinch, goal, grasp[1], along, waits or (state[-1] > 0.3 and row < 4))
                if np.linalg.norm(goal - pinch[:3]) < _GRASPED and (state[-1] < 0.1 or row >= 4):
                    closed_for, aim = 0.0, np.r_[goal, grasp[1]]
            command[POSTURE] = posture = arm.step(posture, aim)
            command[GRIPPER], closed_for, pinch = closed_for >= 0, closed_for + 1, arm.pose_of(posture)

    def _has_passed(self, base: Vector) -> bool:
        corner, following = self._route[:2]
        is_clear = self._probe.floor.clearance(np.linspace(base[:2], following, 40)) >= _ROUTE_ROOM
        return is_clear or math.dist(base[:2], corner) < _CORNER

    def _is_near(self, base: Vector, within: tuple[float, float]) -> bool:
        return math.dist(base[:2], self._stance[:2]) < within[0] and abs(wrap(base[2] - self._stance[2])) < within[1]

    def _find_way(self) -> tuple[Vector, list[Array]]:
        """To the nearest place from which the thing is within reach, the last of the way being straight toward it."""
        probe, start = self._probe, np.array(self._errand.start[:2])
        room = float(np.interp(probe.place[2], *_KNEE_ROOM))
        for distance in _DISTANCES:
            points = stances(probe, distance, room)
            for point in points[np.linalg.norm(points - start, axis=1).argsort()][::3]:
                toward = (probe.place[:2] - point) / distance
                stance = point[0], point[1], math.atan2(toward[1], toward[0]) + _TO_THE_RIGHT
                direct = np.linspace(start, point, 40)
                if (
                    probe.floor.clearance(direct) >= min(FOOTPRINT, probe.floor.clearance(start))
                    and math.dist(start, point) < 0.7
                ):
                    return stance, [point]
                for inflated in (_ROUTE_ROOM, FOOTPRINT):
                    if route := find_route(probe.floor, start, point - 0.2 * toward, inflated):
                        return stance, [*route, point]
        raise NoPlan("no path")

    def _choose(self, grasps: Array) -> Pose:
        """The most natural grasp that the open gripper fits around, and that the robot can reach without touching."""
        probe, to_base = self._probe, inverse_pose(_on_floor(self._stance))
        shift, rotation = compose(to_base, self._resting)
        turned = Rotation.from_quat(rotation, scalar_first=True)
        points, axes = (
            shift + turned.apply(grasps[:, :3]),
            (turned * Rotation.from_quat(grasps[:, 3:], scalar_first=True)).as_matrix(),
        )
        best, centre = (
            Rotation.from_euler("yz", (_PITCH, -_TO_THE_RIGHT / 2)).as_matrix(),
            compose(to_base, (tuple(probe.place), rotation))[0],
        )
        likeness = 2 * axes[:, :, 0] @ best[:, 0] + np.abs(axes[:, :, 1] @ best[:, 1])
        # A little above the middle; and of a rim, always the right side.
        costs = 6 * np.linalg.norm(points - centre - (0, 0, 0.015), axis=1) + 4 * points[:, 1] - likeness
        solved = 0
        for index in costs.argsort()[:_GRASPS_TRIED]:
            grasp = pose_at(grasps[index], 0)
            if axes[index, :, 1] @ best[:, 1] < 0:  # either finger may be on the left
                grasp = grasp[0], multiply(grasp[1], about((1.0, 0.0, 0.0), math.pi))
            if self._fits(compose(self._resting, grasp)):
                if self._can_reach(compose(to_base, compose(self._resting, grasp))):
                    return grasp
                if (solved := solved + 1) == _GRASPS_SOLVED:
                    break
        raise NoPlan("out of reach" if solved else "no grasp")

    def _fits(self, pinch: Pose) -> bool:
        """The whole robot is moved so that its gripper is there, and only the gripper is checked."""
        probe, qpos = self._probe, self._errand.frame[:QPOS].copy()
        data: Any = probe.poser.stand(qpos)
        wrist, gripper = data.body("right_wrist_yaw"), data.body("right_gripper").id
        root = compose(inverse_pose(pose_at(np.r_[wrist.xpos, wrist.xquat], 0)), pose_at(qpos, 0))
        bodies = probe.model.geom_bodyid
        parts = (bodies == gripper) | (probe.model.body_parentid[bodies] == gripper)
        for deeper in (_DEEPER, -_BEFORE / 2):
            qpos[:7] = np.concatenate(
                compose(compose(pinch, ((deeper - PINCH_IN_WRIST[0], 0.0, 0.0), (1.0, 0.0, 0.0, 0.0))), root)
            )
            if probe.touches(qpos, parts):
                return False
        return True

    def _can_reach(self, pinch: Pose) -> bool:
        arm, posture = reacher(), READY
        for _ in range(_IK_STEPS):
            posture = arm.step(posture, np.concatenate(pinch))
        position, rotation = pose_at(arm.pose_of(posture), 0)
        misses = math.dist(position, pinch[0]), math.hypot(*rotation_between(rotation, pinch[1]))
        return bool(np.less(misses, _REACHED).all()) and not self._probe.touches(
            frame_for(np.r_[posture, 0], self._stance)[:QPOS]
        )


def _approach(pinch: Array, goal: Array, rotation: Any, along: Array, waits: bool) -> Array:
    """The gripper's next pose: it stays back until it is in line with the grasp, and then descends along that line."""
    offset, now = pinch[:3] - goal, pose_at(pinch, 0)[1]
    turned = math.hypot(*rotation_between(now, rotation))
    astray = _aside(offset, along) + 0.05 * max(turned - 0.25, 0)
    back = _BEFORE if waits else clamp(4 * (astray - _IN_LINE), 0.0, _BEFORE)
    way = -offset - back * along + (0, 0, clamp(np.linalg.norm(offset[:2]) - _BEFORE, 0.0, 0.05))
    speed = _SPEEDS[0] if np.linalg.norm(offset) > 1.2 * _BEFORE else _SPEEDS[1]
    return np.r_[
        pinch[:3] + way * speed / max(math.hypot(*way), speed),
        slerp(now, rotation, min(0.25 / max(turned, 1e-9), 1)),
    ]


def _base_of(truth: Record) -> Vector:
    frame = np.zeros(FRAME)
    frame[:QPOS] = truth["qpos"]
    complete(frame)
    x, y = (frame[SOLES : SOLES + 2] + frame[SOLES + 7 : SOLES + 9]) / 2
    return x, y, yaw_of(pose_at(frame, 0)[1])


def _aside(offset: Array, along: Array) -> float:
    return float(np.linalg.norm(offset - (offset @ along) * along))


def _on_floor(base: Vector) -> Pose:
    return (base[0], base[1], 0.0), from_euler(0.0, 0.0, base[2])
