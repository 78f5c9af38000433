"""How two palms take, hold and leave a box. Each pose of the hands is a row of `Plan.hands`."""

import functools
from typing import NamedTuple

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.robot.description import PALM_HALF_SIZE
from gofer_bridge.scene import Box
from gofer_bridge.spatial import Vector, from_euler, turn, wrap, yaw_of
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import PALMS
from gofer_sdk.motion.plan import APART, HEIGHT, YAW

STAND_OFF = 0.23  # m from between the feet to the box's near face, which keeps the knees off it
LIFT = 0.1  # m straight up, before anything else moves
_DEEPEST_GRIP = 0.13  # m behind the near face; the arms are too short for the middle of a large box
_BELOW_TOP = 0.07  # m. Held above its centre of mass, a box hangs upright.
_HAND_CLEARANCE = 0.07  # m, beside the box on the way in and out
_CARRY_HEIGHT, _CARRY_GAP = 0.9, 0.22  # m: of the palms, and from the base to the box, clear of the chest


class Move(NamedTuple):
    """Squeeze or not, wait, and then bring the hands here."""

    hands: Array
    contact: bool
    pause: float = 0.0  # s


class Grip:
    def __init__(self, box: Box, pitch: float) -> None:
        """The hands keep their `pitch` until they let go, so that the box stays level."""
        depth, width, height = box.half_size
        self.box, self.pitch = box, pitch
        self._depth, self._closed = min(depth, _DEEPEST_GRIP), width + PALM_HALF_SIZE[1]
        self._point = ahead, _, up = self._depth - depth, 0.0, height - _BELOW_TOP  # between the palms, in the box
        self.palms = np.array([(ahead, side * self._closed, up, *from_euler(0.0, pitch, 0.0)) for side in (1, -1)])

    def ready(self, centre_height: float) -> Array:
        """Hands apart, short of the box and above whatever it stands on."""
        height = max(centre_height + self._point[2] + 0.03, 0.85)
        return np.array([0.2, 0, height, 0, self._closed + _HAND_CLEARANCE, 1, 0])

    def carrying(self, support: float, above: float) -> Array:
        """With the box as low as it can be carried and still be this far above a support."""
        height = max(support + above + self.box.half_size[2] + self._point[2], _CARRY_HEIGHT)
        return np.array([_CARRY_GAP + self._depth, 0, height, 0, self._closed, 1, 0])

    def picking(self, base: Vector, lift: float) -> list[Move]:
        """From `ready`, until the box is at least `lift` above where it stood."""
        held = self._on_box(base, self.box.position, yaw_of(self.box.rotation))
        carrying = self.carrying(self.box.position[2] - self.box.half_size[2], lift)
        rise = carrying[HEIGHT] - held[HEIGHT]
        return [
            Move(_changed(held, APART, _HAND_CLEARANCE), False),
            Move(held, False),
            Move(_changed(held, HEIGHT, LIFT), True, 0.6),
            *[Move(_changed(held, HEIGHT, rise), True)] * bool(rise > 2 * LIFT),
            Move(carrying, True),
        ]

    def putting(self, base: Vector, carried_at: float, centre: Vector, yaw: float) -> list[Move]:
        """From the palms' height `carried_at`, until the box stands at this place and the hands are `ready`."""
        held = self._on_box(base, centre, yaw)
        return [
            Move(_changed(held, HEIGHT, carried_at - held[HEIGHT]), True),
            Move(_changed(held, HEIGHT, LIFT / 2), True),
            Move(held, True),
            Move(held, True, 0.2),
            Move(_changed(held, APART, _HAND_CLEARANCE), False, 0.3),
            Move(self.ready(centre[2]), False),
        ]

    def box_pose(self, base: Vector, hands: Array) -> Array:
        yaw = base[2] + hands[YAW]
        between_palms = np.add((*base[:2], 0), turn(tuple(hands[:YAW]), base[2]))
        return np.array([*(between_palms - turn(self._point, yaw)), *from_euler(0.0, 0.0, yaw)])

    def _on_box(self, base: Vector, centre: Vector, yaw: float) -> Array:
        x, y, height = np.add(centre, turn(self._point, yaw))
        ahead, left, _ = turn((x - base[0], y - base[1], 0.0), -base[2])
        return np.array([ahead, left, height, wrap(yaw - base[2]), self._closed, 1, 1])


@functools.cache
def resting_palm() -> Array:
    """The left palm's pose against the base."""
    gait = gaits.standing_gait()
    return gaits.current_frame(gait)[PALMS : PALMS + 7] - (gait["base"][0], 0, 0, 0, 0, 0, 0)


def resting_hands() -> Array:
    ahead, apart, height = resting_palm()[:3]
    return np.array([ahead, 0, height, 0, apart, 0, 0])


def _changed(hands: Array, column: int, by: float) -> Array:
    hands = hands.copy()
    hands[column] += by
    return hands
