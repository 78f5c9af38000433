"""The experts that pick a box up, carry it to something and put it down.

Unlike a script, they decide anew in every frame. So they step again if they stand in the wrong place, follow a box that
is not where it was, and draw back to try again if it is out of reach.
"""

import abc
import copy
import math
from dataclasses import dataclass

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array, Record
from gofer_bridge.spatial import Vector, clamp, compose, from_euler, pose_at, turn, vector_at, wrap, yaw_of
from gofer_runtime.control.reference import CONTACTS, complete, move
from gofer_runtime.planning.kinematic import RATE
from gofer_sdk.experts import navigator
from gofer_sdk.motion.grip import STAND_OFF, Grip, Move, resting_hands
from gofer_sdk.motion.plan import AHEAD, ENGAGED, HEIGHT, Plan
from gofer_sdk.motion.planner import Body, between_palms
from gofer_sdk.motion.script import BACKING_OFF, HANGING_HANDS, top_speeds, walkable
from gofer_sdk.scenes.room import Item, Room

CORNER_INSET = 0.3  # m from a support's corner to where a box is put
_STILL = 0.0, 0.0, 0.0
_HAND_SPEED, _HAND_CREEP, _HAND_GAIN, _HAND_EASING = 0.4, 0.07, 3.5, 0.35  # m/s, m/s, 1/s, a frame's share
_METRES = np.array([1, 1, 1, 0.2, 1, 0.25, 0])  # for each column of the hands
_PASSED, _ARRIVED, _UNREADY = 0.012, 0.003, 0.08  # m from where the hands are bound
_FURTHEST_REACH = 0.44  # m
# A policy closes its hands before they are quite there, and they ride up as they squeeze. So the expert aims further.
_DEEPER, _LOWER = 0.02, 0.05  # m
_CLEARANCE = 0.12  # m under a box that is carried over a support
_EDGE_AHEAD = 0.19  # m from the base to a support
# m from the base to a box that is put down. Further off on the floor, the forearms would pinch it and tip it over.
_ON_SUPPORT, _ON_FLOOR = 0.27, 0.18
_INSIDE = 0.15  # m beyond an edge, where the robot looks
_PEERING = 0.38  # rad to the left. There the target shows beside the box in hand, and not behind it.

# Mistakes. Each has its share of the intervals between two decisions, and its deviations.
_STRAYING, _STRAY = 0.35, (0.14, 0.1, 0.3)  # m/s, m/s, rad/s
_STALLING = 0.12
_NUDGES = (0.5, (0.012, 0.012, 0.025)), (0.2, (0.05, 0.05, 0.13))  # m, m, rad, as when the feet slide
_FUMBLING, _FUMBLE = 0.35, (0.02, 0.015, 0.03, 0.04, 0.007, 0, 0)  # of the hands
_SCATTER, _SCATTER_ANGLES = ((-0.05, 0.06), (0.0, 0.3), (0.1, 0.5), (0.2, 0.9)), (0.7, 0.55)  # m short; rad
_SLIP = (0.02, 0.004, 0.015, 0.03, 0.07, 0.02)  # m and rad, of the box between the palms


@dataclass(frozen=True)
class _Tolerances:
    """Of the stance: too near and too far in m, aside in m, and turned in rad."""

    stop: tuple[float, float, float, float]
    reach: tuple[float, float, float, float]
    carry_on: tuple[float, float, float, float]


class Handler(abc.ABC):
    """It walks until it is in place, and then makes a list of moves."""

    def __init__(self, plan: Plan, row: int, rng: np.random.Generator) -> None:
        """It starts as the plan stands at this row."""
        assert plan.load is not None
        self._grip, self._resting_pose = Grip(plan.load.box, plan.load.hand_pitch), plan.load.poses[row]
        self._body = Body(vector_at(plan.path[row], 0), plan.hands[row], plan.load.hand_pitch)
        self._contact = self.gait["contacts"] = bool(plan.contact[row])
        slip = rng.normal(0, _SLIP)
        self._slip = vector_at(slip, 0), from_euler(*slip[3:])
        self._hand_velocity, self._walking, self._waited = np.zeros_like(_METRES), False, 0.0
        self._moves: list[Move] = []  # none while it walks
        self._made = 0

    @property
    def gait(self) -> Record:
        return self._body.gait

    @property
    def is_holding(self) -> bool:
        return self._contact

    @property
    def is_done(self) -> bool:
        return 0 < len(self._moves) == self._made

    def box_pose(self, frame: Array) -> Array:
        if not frame[CONTACTS]:
            return self._resting_pose
        between_palms(frame[None], np.zeros(1, int), self._grip.palms, poses := np.zeros((1, 7)))
        return np.concatenate(compose(pose_at(poses[0], 0), self._slip))

    def foresee(self, frames: Array) -> None:
        other = copy.copy(self)
        other._body = self._body.copy()
        other._look()
        for frame in frames:
            other._step(frame)

    def wander(self, frames: Array, rng: np.random.Generator) -> None:
        is_walking = not self._moves and not self.is_done
        self._look()
        for share, size in _NUDGES[: 1 + (self._made < 2)]:  # once the box is touched, only the small one
            _shift(self.gait, rng.normal(0, size) * (rng.random() < share))
        effort = float(not is_walking or rng.random() > _STALLING)
        stray = rng.normal(0, _STRAY) * (is_walking and rng.random() < _STRAYING * effort)
        fumble = rng.normal(0, _FUMBLE) * (rng.random() < _FUMBLING) * self._body.hands[ENGAGED] / len(frames)
        for frame in frames:
            self._step(frame, effort, vector_at(stray, 0), fumble if fumble.any() else None)

    def _step(self, frame: Array, effort: float = 1.0, stray: Vector = _STILL, fumble: Array | None = None) -> None:
        velocity, goal = _STILL, self._body.hands
        if not self._moves:
            goal, velocity = self._walking_hands(), self._walk()
            is_ready = self._distance(goal) < _UNREADY
            if not self._walking and not self.gait["stepping"] and is_ready and not any(stray):
                self._moves = self._plan()
        elif not self.is_done:
            velocity, goal = self._make_move()
        hands = self._toward(goal)
        self.gait["command"] = [effort * wanted + error for wanted, error in zip(velocity, stray, strict=True)]
        self._body.step(hands if fumble is None else hands + fumble, self._contact, self.gait["base"], frame)
        if self._contact:
            self._resting_pose = self._grip.box_pose(self._base, hands)

    def _make_move(self) -> tuple[Vector, Array]:
        hands, self._contact, pause = self._moves[self._made]
        self._waited += 1 / RATE
        if self._waited < pause:
            return _STILL, self._body.hands
        following = self._moves[self._made + 1 : self._made + 2]
        if self._distance(hands) < (_PASSED if following and not following[0].pause else _ARRIVED):
            self._made, self._waited = self._made + 1, 0.0
        return _STILL, hands

    def _toward(self, goal: Array) -> Array:
        hands, distance = self._body.hands, self._distance(goal)
        if distance < _ARRIVED / 2:
            self._hand_velocity = np.zeros_like(hands)
            return hands
        speed = min(_HAND_SPEED, _HAND_CREEP + _HAND_GAIN * distance, distance * RATE / 3)
        wanted = (goal - hands) * speed / distance / RATE
        self._hand_velocity = self._hand_velocity + _HAND_EASING * (wanted - self._hand_velocity)
        return hands + self._hand_velocity

    def _distance(self, goal: Array) -> float:
        return math.hypot(*((goal - self._body.hands) * _METRES).tolist())

    @property
    def _base(self) -> Vector:
        x, y, yaw = self.gait["base"].tolist()
        return x, y, yaw

    @abc.abstractmethod
    def _walk(self) -> Vector:
        """The base's velocity. It also says whether there is still `_walking` to do."""

    @abc.abstractmethod
    def _walking_hands(self) -> Array: ...

    @abc.abstractmethod
    def _plan(self) -> list[Move]: ...

    @abc.abstractmethod
    def _look(self) -> None:
        """Called at each decision."""


class Carrier(Handler):
    """The navigator, with a box in hand."""

    def __init__(
        self,
        plan: Plan,
        row: int,
        rng: np.random.Generator,
        room: Room,
        target: Item,
        camera: CameraModel = HEAD_CAMERA,
    ) -> None:
        super().__init__(plan, row, rng)
        self._supports = [item for item in room.items if item.design.is_support]
        self._brief = navigator.brief_for(room, self._base, target, camera, top_speeds(True)[0], _PEERING)

    @property
    def is_done(self) -> bool:
        return not any(navigator.command(self._brief, self.gait))

    def _look(self) -> None:
        under = [item.design.height for item in self._supports if item.gap(self._resting_pose[:2]) < STAND_OFF]
        self._carrying = self._grip.carrying(max(under, default=0.0), _CLEARANCE)

    def _walk(self) -> Vector:
        self._walking = True
        return walkable(navigator.command(self._brief, self.gait), True)

    def _walking_hands(self) -> Array:
        return self._carrying

    def _plan(self) -> list[Move]:
        return []


class Approacher(Handler):
    """It comes squarely to a place on an edge, facing that all the way.

    On its own way there, its posture and the view's framing would tell how far it has come, and a policy would learn
    those in place of looking. So in a share of the intervals, its `restlessness`, it is put somewhere else.
    """

    restlessness = 0.0
    _tolerances: _Tolerances
    _stand_off: float
    _peering = 0.0

    @abc.abstractmethod
    def _edge(self) -> Vector:
        """The place, and the heading into it."""

    @abc.abstractmethod
    def _can_retry(self) -> bool: ...

    def _look(self) -> None:
        """Aim the moves anew, or give them up."""
        if self._moves and self._can_retry() and not self._is_in_place("carry_on"):
            self._moves, self._made = [], 0
        elif self._moves and self._can_retry():
            self._moves = self._plan()
        elif self.is_done:
            self._made -= self._distance(self._moves[-1].hands) > 2 * _PASSED

    def wander(self, frames: Array, rng: np.random.Generator) -> None:
        super().wander(frames, rng)
        if self._can_retry() and rng.random() < self.restlessness:
            (x, y, yaw), base = self._edge(), self._base
            short = rng.uniform(*_SCATTER[rng.integers(len(_SCATTER))])
            spread = min(0.3 + 4 * abs(short), 1.0)
            around, askew = rng.uniform(-spread, spread, 2) * _SCATTER_ANGLES
            centre = np.add((x, y, 0), turn((_INSIDE, 0.0, 0.0), yaw))
            x, y, _ = centre - turn((_INSIDE + self._stand_off + short, 0.0, 0.0), yaw + around)
            by = x - base[0], y - base[1], wrap(yaw + around + askew - base[2])
            _shift(self.gait, np.array(by))
            for frame in frames:
                move(frame, (base[0], base[1], 0.0), (by[0], by[1], 0.0), by[2])
                complete(frame)

    def _walk(self) -> Vector:
        self._walking = not self._is_in_place("stop" if self._walking else "reach")
        if not self._walking:
            return _STILL
        (x, y, yaw), base = self._edge(), self._base
        short, aside, _ = turn((x - base[0], y - base[1], 0.0), -yaw)
        short -= self._stand_off
        left_to_go = math.hypot(short, aside)
        look = math.atan2(aside, short + self._stand_off + _INSIDE) - self._peering * clamp(
            2.5 * left_to_go - 0.2, 0, 1
        )
        bearing = wrap(yaw + look - base[2])
        ahead, left, _ = turn((short - min(1.3 * max(abs(aside) - 0.03, 0.0), 0.4), aside, 0.0), yaw - base[2])
        speed = min(top_speeds(self._contact)[0], 0.06 + 1.4 * left_to_go) * max(math.cos(bearing), 0.0) ** 2
        if left_to_go < 0.5 and self._distance(self._walking_hands()) > _UNREADY:
            speed = 0.0  # or the hands would rise into the support
        share = speed / max(math.hypot(ahead, left), 0.03)
        return walkable((share * ahead, share * left, 2.2 * bearing), self._contact)

    def _is_in_place(self, which: str) -> bool:
        (x, y, yaw), base = self._edge(), self._base
        ahead, left, _ = turn((x - base[0], y - base[1], 0.0), -base[2])
        near, far, aside, turned = getattr(self._tolerances, which)
        return bool(-near < ahead - self._stand_off < far and abs(left) < aside and abs(wrap(yaw - base[2])) < turned)


class Picker(Approacher):
    _tolerances = _Tolerances((0.025, 0.015, 0.03, 0.1), (0.05, 0.05, 0.06, 0.2), (0.08, 0.11, 0.1, 0.35))
    _stand_off = STAND_OFF - _DEEPER

    def __init__(self, plan: Plan, row: int, rng: np.random.Generator) -> None:
        super().__init__(plan, row, rng)
        box = self._grip.box
        yaw = yaw_of(box.rotation)
        x, y, _ = np.subtract(box.position, turn((box.half_size[0], 0.0, 0.0), yaw)).tolist()
        self._face, self._ready = (x, y, yaw), self._grip.ready(box.position[2])

    def box_pose(self, frame: Array) -> Array:
        box, pose = self._grip.box, super().box_pose(frame)
        return pose if frame[CONTACTS] and pose[2] > box.position[2] else np.array([*box.position, *box.rotation])

    def _edge(self) -> Vector:
        return self._face

    def _walking_hands(self) -> Array:
        return self._ready

    def _can_retry(self) -> bool:
        return not self._contact

    def _plan(self) -> list[Move]:
        """It lifts by more than it must, since the box then hides what it stood on."""
        box = self._grip.box
        lift = float(np.interp(box.position[2] - box.half_size[2], (0.6, 0.8), (0.27, 0.21)))
        moves = self._grip.picking(self._base, lift)
        for hands, *_ in moves[:-1]:
            hands[AHEAD] = min(hands[AHEAD] + _DEEPER, _FURTHEST_REACH)
        for hands, *_ in moves[:2]:
            hands[HEIGHT] -= _LOWER
        return moves


class Putter(Approacher):
    """On the nearest edge of a support, or else on the floor where it stands."""

    _tolerances = _Tolerances((0.05, 0.02, 0.06, 0.16), (0.09, 0.06, 0.12, 0.35), (0.2, 0.12, 0.2, 0.6))
    _stand_off, _peering = _EDGE_AHEAD, _PEERING

    def __init__(self, plan: Plan, row: int, rng: np.random.Generator) -> None:
        super().__init__(plan, row, rng)
        self._support = plan.subject
        self._top = plan.subject.design.height if plan.subject else 0.0
        self._carrying = self._grip.carrying(self._top, _CLEARANCE)

    def _edge(self) -> Vector:
        if self._support:
            return self._support.nearest_edge(self._base, CORNER_INSET)
        x, y, _ = np.add(self._base, turn((_EDGE_AHEAD, 0.0, 0.0), self._base[2]))
        return x, y, self._base[2]

    def _walking_hands(self) -> Array:
        return self._carrying

    def _can_retry(self) -> bool:
        return self._contact

    def _plan(self) -> list[Move]:
        base, (depth, _, height) = self._base, self._grip.box.half_size
        x, y, _ = np.add(base, turn((depth + (_ON_SUPPORT if self._support else _ON_FLOOR), 0.0, 0.0), base[2]))
        moves = self._grip.putting(base, self._carrying[HEIGHT], (x, y, self._top + height), base[2])
        return [*moves, Move(resting_hands(), False)]

    def _make_move(self) -> tuple[Vector, Array]:
        would_hit = self._made + 1 == len(self._moves) and self._resting_pose[2] > HANGING_HANDS
        if would_hit and math.dist(self._edge()[:2], self._base[:2]) < _EDGE_AHEAD + BACKING_OFF - 0.03:
            return (-0.2, 0.0, 0.0), self._body.hands
        return super()._make_move()


def _shift(gait: Record, by: Array) -> None:
    base = gait["base"].copy()
    for pose in (gait["base"], *gait["feet"]):
        pose[:] = base + by + turn(vector_at(pose - base, 0), by[2])
