"""For each mode: a start from which its goal is seen, a plan, and an instruction."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.scene import Box, Shape, Solid
from gofer_bridge.spatial import Vector, from_euler, pose_at, turn
from gofer_sdk.motion.grip import STAND_OFF
from gofer_sdk.motion.plan import Plan
from gofer_sdk.motion.script import Script
from gofer_sdk.scenes.room import Item, Room
from gofer_sdk.tasks.modes import SURFACE_HEIGHT, TEMPLATES, TURNS, Mode, generated_room
from gofer_sdk.tasks.navigation import standing_at
from gofer_sdk.tasks.routes import find_route
from gofer_sdk.tasks.visibility import sees, sees_only

BOX_SIDE, BOX_MASS, BOX_FRICTION = (0.25, 0.35), (0.5, 1.5), (0.6, 1.0)  # m, kg
STANDING_AT_END = 1.0  # s
_PUT_INSET = 0.2  # m from a surface's corner to the middle of a box that is put on it
_HIGH_SURFACE = 0.8  # m. A box reaches a higher one only with the flat grip in which it is taken from one.
_REACHING_START = (0.5, 1.5)  # m from the box, or from the surface that it is bound for
_WALKING_START = (1.0, 4.0)  # m from the target
_ARRIVAL_GAP = 0.72  # m from the target
_FREE_ROOM, _LADEN_ROOM, _LADEN_TURNING_ROOM = 0.36, 0.45, 0.65  # m around the robot
_STEP_UP = 0.3  # m: the last of the way to a surface, which is nearer than routes may come
_EDGE_MARGIN = (0.02, 0.08)  # m from a surface's edge to the box
_STANCE_ERROR = (0.015, 0.025, 0.06)  # m, m, rad. A real robot never stands exactly in its place, so the hands adapt.
_ROOMS = 200
_TRIES = 400

_Place = tuple[Vector, float]
"""A box's centre, and the heading from which it is taken or put."""


def room_and_plan(
    mode: Mode, rng: np.random.Generator, scan: Room | None = None, only_usual: bool = False
) -> tuple[Room, Plan]:
    for _ in range(_ROOMS):
        if plan := draw_plan(mode, room := scan or generated_room(mode, rng, only_usual), rng):
            return room, plan
    raise GoferError(f"the scene has no room for {mode}: check the annotation, or leave it out")


def draw_plan(mode: Mode, room: Room, rng: np.random.Generator) -> Plan | None:
    """None if no start could be found in this room."""
    subjects, template = mode.subjects(room), str(rng.choice(TEMPLATES[mode]))
    if mode.has_subject and not subjects:
        return None
    item = subjects[rng.integers(len(subjects))] if subjects else None
    draw = _Draw(rng, room, template, item, random_box(rng) if mode.has_box else None)
    for _ in range(_TRIES):
        if script := _SAMPLERS[mode](draw):
            script.wait(STANDING_AT_END)
            return replace(script.plan(), instruction=template.format(item.kind if item else ""), subject=item)
    return None


@dataclass(frozen=True)
class _Draw:
    """Each sampler makes one try, and returns None if it does not fit the room."""

    rng: np.random.Generator
    room: Room
    words: str
    item: Item | None
    box: Box | None

    def walk_to(self) -> Script | None:
        assert self.item is not None
        item, start = self.item, self._facing(self._anywhere(), self.item, 0.7)
        if not _WALKING_START[0] <= item.gap(np.array(start[:2])) <= _WALKING_START[1] or not self._has_room(start):
            return None
        script, (_, _, yaw) = self._script(start), self._facing(start, item, 0.0)
        if not self._sees_only(start, item, script):
            return None
        line = (item.x, item.y) - np.arange(0, item.radius + 1, 0.01)[:, None] * (math.cos(yaw), math.sin(yaw))
        return self._walk(script, line[np.argmax(item.gap(line) >= _ARRIVAL_GAP)], yaw)

    def wander(self) -> Script | None:
        start, goal = self._anywhere(), np.array(self._anywhere()[:2])
        x, y = goal - start[:2]
        if not _WALKING_START[0] <= math.hypot(x, y) <= _WALKING_START[1] or not self._has_room(start):
            return None
        start = *start[:2], math.atan2(y, x) + self.rng.uniform(-0.7, 0.7)
        if not sees(standing_at(start), np.array([[*goal, 0.01]]), self.room.solids):
            return None
        return self._walk(self._script(start), goal, math.atan2(y, x) + self.rng.uniform(-1, 1))

    def turn(self) -> Script | None:
        if not self._has_room(start := self._anywhere(), _LADEN_TURNING_ROOM if self.box else _FREE_ROOM):
            return None
        script = self._script(start)
        script.turn(next((angle for side, angle in TURNS.items() if side in self.words), math.pi))
        return script

    def find(self) -> Script | None:
        """It always looks to the left, since nothing that it sees says which way is shorter."""
        assert self.item is not None
        item, start = self.item, self._anywhere()
        if not self._has_room(start) or not _ARRIVAL_GAP <= item.gap(np.array(start[:2])) <= _WALKING_START[1]:
            return None
        end = self._facing(start, item, 0.0)
        namesakes = np.vstack([other.landmarks for other in self.room.items if other.kind == item.kind])
        if sees(standing_at(start), namesakes, [], 0.0) or not self._sees_only(end, item):
            return None
        script = self._script(start)
        script.turn((end[2] - start[2]) % math.tau)
        return script

    def pick(self) -> Script | None:
        """From within 45 degrees of the box's side, since any further round another side would face the robot."""
        assert self.box is not None
        if (
            place := self._place_on(self.item, self._anywhere(), True) if self.item else self._place_on_floor()
        ) is None:
            return None
        box = replace(self.box, position=place[0], rotation=from_euler(0.0, 0.0, place[1]))
        bearing = place[1] + self.rng.uniform(-1, 1) * math.pi / 4
        x, y, _ = self._stance(place[0], bearing, self.rng.uniform(*_REACHING_START) - STAND_OFF)
        start = x, y, bearing + self.rng.uniform(-0.6, 0.6)
        if not self._has_room(start, ignoring=self.item):
            return None
        script = Script(start, box, _hand_pitch(box.position[2] - box.half_size[2]))
        script.open_arms()
        top = np.add([box.position], (0, 0, box.half_size[2]))
        if not sees(standing_at(start), top, self.room.solids):
            return None
        if not self._step_up(script, *place):
            return None
        script.pick()
        return script

    def put_on_surface(self) -> Script | None:
        """At the nearest part of its edge."""
        assert self.item is not None
        item, (nearest, furthest) = self.item, _REACHING_START
        start = self._facing(self._anywhere(), item, 0.6)
        gap = item.gap(np.array(start[:2]))
        if not nearest <= gap <= furthest or not self._has_room(start, ignoring=item):
            return None
        script = self._script(start, item.design.height, in_time=bool(gap < _LADEN_TURNING_ROOM))
        if (
            not self._sees_only(script.pose, item, script)
            or (place := self._place_on(item, script.pose, False)) is None
        ):
            return None
        if not self._step_up(script, *place):
            return None
        script.put(*place)
        return script

    def put_on_floor(self) -> Script | None:
        if (place := self._place_on_floor()) is None or not self._has_room(start := self._stance(*place)):
            return None
        script = self._script(start)
        script.put(*place)
        return script

    def _script(self, start: Vector, bound_for: float = 0.0, in_time: bool = False) -> Script:
        """With the box, if there is one, as some pick left it. `in_time` has it high enough for its surface already."""
        if self.box is None:
            return Script(start)
        taken_from = self.rng.uniform(SURFACE_HEIGHT[0], _HIGH_SURFACE) * (self.rng.random() < 0.5)
        pitch = _hand_pitch(bound_for if bound_for > _HIGH_SURFACE else taken_from)
        if in_time or bound_for > _HIGH_SURFACE:
            taken_from = bound_for - self.rng.uniform(0, 0.15)
        script = Script(start, self.box, pitch, taken_from)
        script.carry_above(bound_for)
        return script

    def _anywhere(self) -> Vector:
        x, y, yaw = self.rng.uniform(-1, 1, 3) * (*self.room.half_size, math.pi)
        return x, y, yaw

    def _facing(self, pose: Vector, item: Item, within: float) -> Vector:
        return *pose[:2], math.atan2(item.y - pose[1], item.x - pose[0]) + self.rng.uniform(-within, within)

    def _has_room(self, pose: Vector, radius: float | None = None, ignoring: Item | None = None) -> bool:
        return self.room.clearance(np.array([pose[:2]]), ignoring) >= (radius or self._body_room())

    def _body_room(self) -> float:
        return _LADEN_ROOM if self.box else _FREE_ROOM

    def _sees_only(self, pose: Vector, item: Item, script: Script | None = None) -> bool:
        load = script.plan().load if script else None
        held = [Solid(Shape.BOX, load.box.half_size, *pose_at(load.poses[-1], 0))] if load else []
        return sees_only(standing_at(pose), item, self.room, held)

    def _walk(self, script: Script, goal: Array, yaw: float) -> Script | None:
        if (route := find_route(self.room, np.array(script.pose[:2]), goal, self._body_room())) is None:
            return None
        script.walk(route, yaw)
        return script

    def _place_on_floor(self) -> _Place | None:
        assert self.box is not None
        x, y, yaw = self._anywhere()
        elbow_room = math.hypot(*self.box.half_size[:2]) + 0.15
        return ((x, y, self.box.half_size[2]), yaw) if self._has_room((x, y, yaw), elbow_room) else None

    def _place_on(self, item: Item, near: Vector, careless: bool) -> _Place | None:
        assert self.box is not None
        depth, width, height = self.box.half_size
        *edge, yaw = item.nearest_edge(near, _PUT_INSET)
        margin = self.rng.uniform(*_EDGE_MARGIN) if careless else np.mean(_EDGE_MARGIN)
        inward = min(margin + depth, item.design.half_depth, item.design.half_width)
        x, y, _ = np.add((*edge, 0), turn((inward, 0.0, 0.0), yaw))
        others = [other for other in self.room.items if other is not item and other.design.height > item.design.height]
        if any(other.gap(np.array([x, y])) < math.hypot(depth, width) for other in others):
            return None
        return (x, y, item.design.height + height), yaw + careless * self.rng.normal(0, 0.05)

    def _stance(self, centre: Vector, yaw: float, further: float = 0.0) -> Vector:
        assert self.box is not None
        x, y, _ = np.subtract(centre, turn((STAND_OFF + self.box.half_size[0] + further, 0.0, 0.0), yaw))
        return x, y, yaw

    def _step_up(self, script: Script, centre: Vector, yaw: float) -> bool:
        """It faces the place all the way, and comes to it squarely."""
        stance, before = self._stance(centre, yaw), np.array(self._stance(centre, yaw, _STEP_UP)[:2])
        is_near = math.dist(script.pose[:2], stance[:2]) < _STEP_UP + 0.1
        if (
            route := find_route(self.room, before if is_near else np.array(script.pose[:2]), before, _FREE_ROOM)
        ) is None:
            return False
        ahead, left, turned = self.rng.normal(0, _STANCE_ERROR)
        x, y, _ = np.add(stance, turn((min(ahead, 0.01), left, 0.0), yaw))
        script.walk([*route[is_near:], np.array([x, y])], yaw + turned, np.array(centre))
        return True


def _hand_pitch(support: float) -> float:
    """Steep hands keep the forearms off the box, but cannot reach high."""
    return float(np.interp(support, (0.6, 1.0), (0.55, 0.05)))


def random_box(rng: np.random.Generator) -> Box:
    depth, width, height = rng.uniform(*BOX_SIDE, 3) / 2
    return Box((depth, width, height), (0.0, 0.0, 0.0), rng.uniform(*BOX_MASS), rng.uniform(*BOX_FRICTION))


_SAMPLERS: dict[Mode, Callable[[_Draw], Script | None]] = {
    **dict.fromkeys((Mode.WALK_TO, Mode.CARRY_TO), _Draw.walk_to),
    **dict.fromkeys((Mode.TURN_AROUND, Mode.TURN, Mode.CARRY_TURN), _Draw.turn),
    **dict.fromkeys((Mode.PICK_FLOOR, Mode.PICK_SURFACE), _Draw.pick),
    **dict.fromkeys((Mode.WALK, Mode.CARRY), _Draw.wander),
    Mode.PUT_FLOOR: _Draw.put_on_floor,
    Mode.PUT_SURFACE: _Draw.put_on_surface,
    Mode.FIND: _Draw.find,
}
