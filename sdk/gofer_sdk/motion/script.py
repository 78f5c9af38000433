"""Writing a plan a move at a time: where the base goes, and when and where the palms take the box."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.scene import Box
from gofer_bridge.spatial import Vector, clamp, smoothstep, turn, vector_at, wrap
from gofer_runtime.planning.kinematic import RATE
from gofer_sdk.motion.grip import LIFT, Grip, Move, resting_hands
from gofer_sdk.motion.plan import AHEAD, ANCHORED, APART, ENGAGED, HEIGHT, LEFT, Load, Plan

HANGING_HANDS = 0.65  # m. From a box above this, the robot steps back before it lowers its hands.
BACKING_OFF = 0.15  # m
_PICK_LIFT = 0.19  # m above the support, at least, when a pick ends
_HAND_SPEED = 0.35  # m/s, on average

_FREE_SPEEDS, _LADEN_SPEEDS = (0.55, 0.28, 0.9), (0.45, 0.25, 0.7)  # forward m/s, sideways or back m/s, rad/s
_ACCELERATIONS = (0.9, 0.9, 2.2)  # just within the gait's, so that it can keep to the path
_CORNER = 0.3  # m from a corner of the route, at which the robot heads for the next
_SIDLING = 0.4  # m from the goal, within which it takes its final heading
_ARRIVED = (0.008, 0.02)  # m, rad
_LAST_STEPS = 0.7  # s that the feet take to catch up with the base


class Script:
    def __init__(
        self, start: Vector, box: Box | None = None, hand_pitch: float = 0.0, taken_from: float | None = None
    ) -> None:
        """Given the height of a support that the box was `taken_from`, it starts in the hands, as a pick leaves it."""
        self.base, self._velocity = [float(value) for value in start], [0.0, 0.0, 0.0]
        self._box, self._contact = box, taken_from is not None
        if box:
            self._grip = Grip(box, hand_pitch)
        self._hands = resting_hands() if taken_from is None else self._grip.carrying(taken_from, _PICK_LIFT)
        self._coming: list[Array] = []  # the hands, for the next frames
        self._rows: list[tuple[list[float], Array, bool]] = []
        self._add()

    @property
    def pose(self) -> Vector:
        x, y, yaw = self.base
        return x, y, yaw

    def plan(self) -> Plan:
        path, hands, contact = map(np.array, zip(*self._rows, strict=True))
        return Plan(path, hands, contact, self._load(path, hands, contact))

    def wait(self, seconds: float) -> None:
        for _ in range(round(seconds * RATE)):
            self._glide(0.0, 0.0, 0.0)

    def turn(self, angle: float) -> None:
        goal = self.base[2] + angle
        while abs(left := goal - self.base[2]) > _ARRIVED[1]:
            self._glide(0.0, 0.0, 2.5 * left)
        self.wait(_LAST_STEPS)

    def walk(self, route: Sequence[Array], yaw: float, facing: Array | None = None) -> None:
        """Through floor points, to stand on the last at this heading. It looks where it goes, or at `facing`."""
        route, top_speed = list(route), top_speeds(self._contact)[0]
        while True:
            x, y, heading = self.base
            ahead, left, _ = turn((route[0][0] - x, route[0][1] - y, 0.0), -heading)
            distance, is_last = math.hypot(ahead, left), len(route) == 1
            if not is_last and distance < _CORNER:
                del route[0]
                continue
            speed = min(top_speed, 0.04 + 1.5 * distance) if is_last else top_speed
            if is_last and distance < (_SIDLING if facing is None else _SIDLING / 4):
                bearing = wrap(yaw - heading)
                if distance < _ARRIVED[0] and abs(bearing) < _ARRIVED[1]:
                    break
            else:
                look = route[0] if facing is None else facing
                bearing = wrap(math.atan2(look[1] - y, look[0] - x) - heading)
                speed *= max(math.cos(bearing), 0.0) ** 4
            share = speed / max(distance, 0.02)
            self._glide(share * ahead, share * left, 2.5 * bearing)
        self.wait(_LAST_STEPS)

    def open_arms(self) -> None:
        """Over the next frames, whatever the feet do: hands that rose at the box would hit what it stands on."""
        self._begin(self._grip.ready(self._grip.box.position[2]))

    def pick(self) -> None:
        """From open arms."""
        self._make(self._grip.picking(self.pose, _PICK_LIFT))

    def carry_above(self, support: float) -> None:
        """Over the next frames, bring the box as low as it can be carried and still clear a support."""
        self._begin(self._grip.carrying(support, LIFT))

    def put(self, position: Vector, yaw: float) -> None:
        """Leave the box with its centre at this place."""
        self.wait(len(self._coming) / RATE)
        self._make(self._grip.putting(self.pose, self._hands[HEIGHT], position, yaw))
        if position[2] > HANGING_HANDS:
            self.back_off()
        self._make([Move(resting_hands(), False)])

    def back_off(self) -> None:
        x, y, heading = self.base
        self.walk([np.add((x, y), turn((-BACKING_OFF, 0.0, 0.0), heading)[:2])], heading)

    def _make(self, moves: Sequence[Move]) -> None:
        for move in moves:
            self._contact = move.contact
            self.wait(move.pause)
            self._begin(move.hands)
            self.wait(len(self._coming) / RATE)

    def _begin(self, goal: Array) -> None:
        start = self._coming[-1] if self._coming else self._hands
        change = goal - start
        if np.abs(change[:ANCHORED]).max() < 1e-9:
            return
        distance = math.hypot(*change[[AHEAD, LEFT, HEIGHT, APART]])
        count = round(max(distance / _HAND_SPEED, 0.4 + 0.4 * abs(change[ENGAGED])) * RATE)
        self._coming += [start + smoothstep(frame / count) * change for frame in range(1, count + 1)]

    def _glide(self, forward: float, leftward: float, turning: float) -> None:
        wanted = walkable((forward, leftward, turning), self._contact)
        self._velocity = [
            now + clamp(then - now, -limit / RATE, limit / RATE)
            for now, then, limit in zip(self._velocity, wanted, _ACCELERATIONS, strict=True)
        ]
        x, y, yaw = (speed / RATE for speed in self._velocity)
        self.base = [a + b for a, b in zip(self.base, turn((x, y, yaw), self.base[2] + yaw / 2), strict=True)]
        self._add()

    def _add(self) -> None:
        self._hands = self._coming.pop(0) if self._coming else self._hands
        self._rows.append((self.base, self._hands, self._contact))

    def _load(self, path: Array, hands: Array, contact: Array) -> Load | None:
        if self._box is None:
            return None
        poses = np.tile([*self._box.position, *self._box.rotation], (len(path), 1))
        for row in np.flatnonzero(contact):
            poses[row:] = self._grip.box_pose(vector_at(path[row], 0), hands[row])
        box = replace(self._box, position=tuple(poses[0, :3]), rotation=tuple(poses[0, 3:]))
        return Load(box, poses, self._grip.palms, self._grip.pitch)


def top_speeds(laden: bool) -> Vector:
    return _LADEN_SPEEDS if laden else _FREE_SPEEDS


def walkable(velocity: Vector, laden: bool) -> Vector:
    """In the same direction, and no faster to the side, backward or around than the robot should go."""
    (forward, leftward, turning), (_, slow, spin) = velocity, top_speeds(laden)
    excess = max(abs(leftward) / slow, -forward / slow, 1.0)
    return forward / excess, leftward / excess, clamp(turning, -spin, spin)
