"""FetchMan's tasks: a house, a thing in it, and a start. And their rule of success."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import Vector, turn
from gofer_bridge.twin.model import Hands
from gofer_bridge.twin.twin import MOST_THINGS, Twin
from gofer_runtime.control.reference import FRAME, GRIPPERS, JOINTS, QPOS, complete, move
from gofer_runtime.planning import commands
from gofer_sdk.experts.reaching import READY, stand_at
from gofer_sdk.houses.cameras import HEAD_FISHEYE
from gofer_sdk.houses.house import House, HouseSource, Layout
from gofer_sdk.houses.probe import Probe
from gofer_sdk.tasks.routes import find_route
from gofer_sdk.tasks.visibility import VIEW_MARGIN

TEMPLATES = ("fetch the {}", "pick up the {}", "get the {}")
TIME_LIMIT, LIFTED, HELD_FOR = 40.0, 0.05, 1.0  # s, m, s
FOOTPRINT = 0.2  # m, the radius of the feet and the hips
_FETCHING, _PICKING = (0.45, 2.5), (0.2, 0.5)  # m from the thing
_YAW_OFFSET = 0.5  # rad
_SURFACES, _USUAL_SURFACE, _USUAL_SHARE = (0.1, 0.9), (0.75, 0.07), 0.7  # m; the usual one's mean and deviation
_JITTER, _ARM_NOISE = 0.01, 0.2  # m, rad
_ARMS_LENGTH, _OUT_OF_REACH, _FALLEN = 0.55, 0.7, 0.1  # m
_HOUSES, _STARTS = 50, 200
_UPRIGHT = math.cos(1.0)


@dataclass(frozen=True)
class Errand:
    house: House
    target: str  # its body
    probe: Probe
    start: Vector
    frame: Array  # the robot's first
    instruction: str

    @property
    def index(self) -> int:
        """Of the target, among the `things` of the twin's truth."""
        return [joint.parent.name for joint in self.house.spec.joints].index(self.target)

    def twin(self, rng: np.random.Generator) -> Twin:
        return Twin(self.frame[:QPOS], rng, hands=Hands.GRIPPERS, scenery=self.house.spec)

    def has_succeeded(self, truths: Array) -> bool:
        """`truths` runs from the start to now."""
        return self._has_lifted(truths[truths["time"] <= truths["time"][0] + TIME_LIMIT], self.index)

    def failure(self, truths: Array) -> str | None:
        """Why it failed, if it did. A fall spoils a run even after the lift."""
        if self.has_succeeded(truths) and not truths["fell"][-1]:
            return None
        places, others = truths["things"][:, self.index, :3], set(truths["gripped"]) - {-1, self.index}
        causes = {
            "fell": truths["fell"][-1],
            "lifted another thing": any(self._has_lifted(truths, other) for other in others),
            "knocked it off": self.is_lost(truths[0], truths[-1]),
            "never came near": np.linalg.norm(truths["qpos"][:, :2] - places[:, :2], axis=1).min() > _OUT_OF_REACH,
            "never gripped it": self.index not in truths["gripped"],
        }
        return next((cause for cause, happened in causes.items() if happened), "did not hold it up")

    def is_lost(self, first: Record, now: Record) -> bool:
        return bool(now["things"][self.index, 2] < first["things"][self.index, 2] - _FALLEN)

    @staticmethod
    def _has_lifted(truths: Array, thing: int) -> bool:
        risen = truths["things"][:, thing, 2] - truths["things"][0, thing, 2]
        upright = 1 - 2 * np.square(truths["qpos"][:, 4:6]).sum(axis=1) > _UPRIGHT
        held = (risen >= LIFTED) & (truths["gripped"] == thing) & upright & ~truths["fell"]
        begins, ends = np.flatnonzero(np.diff(held, prepend=False, append=False)).reshape(-1, 2).T
        return bool((truths["time"][ends - 1] - truths["time"][begins] >= HELD_FOR).any())


def draw_errand(source: HouseSource, kinds: Sequence[str], picks_only: bool, rng: np.random.Generator) -> Errand:
    """A fetch starts from the usual stand. A pick starts within reach, with a random arm and gripper."""
    for _ in range(_HOUSES):
        if (target := _set_up(house := source(rng), kinds, rng)) is None:
            continue
        probe = Probe(house, target)
        for _ in range(_STARTS):
            bearing, distance = rng.uniform(0, math.tau), rng.uniform(*(_PICKING if picks_only else _FETCHING))
            x, y, _ = probe.place - turn((distance, 0.0, 0.0), bearing)
            if probe.floor.clearance(np.array([x, y])) < FOOTPRINT * (0.75 if picks_only else 1):
                continue  # the check that counts is the one in 3D, where a hand may be over a table
            start, command = (x, y, bearing + rng.uniform(-_YAW_OFFSET, _YAW_OFFSET)), commands.STANDING.copy()
            if picks_only:
                command[commands.POSTURE], command[commands.GRIPPER] = READY, rng.random()
                command[commands.ARM_ANGLES] += rng.uniform(-_ARM_NOISE, _ARM_NOISE, 7)
            frame = frame_for(command[commands.HEIGHT :], start)
            if probe.touches(frame[:QPOS]) or probe.spot(HEAD_FISHEYE, probe.target, VIEW_MARGIN) is None:
                continue
            if _can_come_near(probe, start):
                instruction = str(rng.choice(TEMPLATES)).format(house.things[target].kind)
                return Errand(house, target, probe, start, frame, instruction)
    raise GoferError(f"no {' or '.join(kinds)} in these houses stands on a surface, in view and within reach")


def frame_for(state: Array, base: Vector) -> Array:
    """The robot standing at `base`, in the posture and with the gripper of a command."""
    frame = np.zeros(FRAME)
    frame[:QPOS], frame[GRIPPERS + 1] = stand_at(state[0]), state[-1]
    frame[JOINTS + commands.POSTURE_JOINTS] = state[1:-1]
    move(frame, (0.0, 0.0, 0.0), (base[0], base[1], 0.0), base[2])
    complete(frame)
    return frame


def stances(probe: Probe, distance: float, room: float) -> Array:
    """The floor points (n, 2) at this distance from the target that are this far from everything."""
    angles = np.linspace(0, math.tau, 72, endpoint=False)
    points = probe.place[:2] + distance * np.c_[np.cos(angles), np.sin(angles)]
    return points[probe.floor.gaps(points) >= room]


def _can_come_near(probe: Probe, start: Vector) -> bool:
    """So that a thing in a corner, or on a table's far side against a wall, is no task."""
    if not len(points := stances(probe, _ARMS_LENGTH, FOOTPRINT + 0.13)):
        return False
    is_near = math.dist(start[:2], probe.place[:2]) <= _PICKING[1]
    return is_near or find_route(probe.floor, np.array(start[:2]), points[len(points) // 2], FOOTPRINT) is not None


def _set_up(house: House, kinds: Sequence[str], rng: np.random.Generator) -> str | None:
    """Choose the target, give its surface a height, and fix all but the things nearest to it."""
    layout = Layout(house)
    supports: dict[str, Any] = {
        name: layout.support_of(name) for name, thing in house.things.items() if thing.kind in kinds
    }
    if not (names := [name for name, support in supports.items() if support]):
        return None
    support, height = supports[target := names[rng.integers(len(names))]]
    wanted = rng.normal(*_USUAL_SURFACE) if rng.random() < _USUAL_SHARE else rng.uniform(*_SURFACES)
    layout.raise_support(support, float(np.clip(wanted, *_SURFACES)) - height)
    layout.move(layout.model.body(target).id, (*rng.normal(0, _JITTER, 2), 0))
    distances = {name: math.dist(layout.data.body(name).xpos, layout.data.body(target).xpos) for name in house.things}
    near = [name for name in sorted(distances, key=distances.__getitem__)[:MOST_THINGS] if distances[name] < 1]
    for joint in list(house.spec.joints):
        if joint.parent.name not in near:
            house.spec.delete(joint)
    return target
