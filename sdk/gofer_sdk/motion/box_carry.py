"""A scripted reference that picks a box up, carries it and sets it down. It is told where everything is."""

from dataclasses import dataclass

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.scene import Box
from gofer_bridge.spatial import turn, vector_at
from gofer_runtime.control import gait as gaits
from gofer_sdk.motion.grip import STAND_OFF
from gofer_sdk.motion.planner import follow_plan
from gofer_sdk.motion.script import Script


@dataclass(frozen=True, kw_only=True)
class CarryJob:
    """The robot starts at the origin, facing along x, with the box squarely ahead."""

    size: tuple[float, float, float]  # m: depth, width and height
    gap: float  # m from the pelvis to the box's near face
    from_height: float  # m, of the support; 0 is the floor
    to_height: float
    turn: float  # rad, made with the box in hand
    distance: float  # m, walked after the turn

    @property
    def drop_stance(self) -> Array:
        """Where the robot stands to set the box down, as x, y and yaw."""
        return np.add((self.gap - STAND_OFF, 0, 0), turn((self.distance, 0.0, self.turn), self.turn))

    def box(self, kilograms: float = 1.0, friction: float = 1.0) -> Box:
        depth, width, height = (side / 2 for side in self.size)
        return Box((depth, width, height), (self.gap + depth, 0.0, self.from_height + height), kilograms, friction)


def carry_reference(job: CarryJob) -> Array:
    box, stance = job.box(), np.array([job.gap - STAND_OFF, 0.0])
    lowest_top = min(job.from_height, job.to_height) + job.size[2]
    hand_pitch = float(np.interp(lowest_top, (0.25, 1.15), (0.85, 0.0)))
    script = Script(vector_at(gaits.standing_gait()["base"], 0), box, hand_pitch)
    script.open_arms()
    script.wait(0.4)
    script.walk([stance], 0.0)
    script.pick()
    script.back_off()  # so that the box clears what it stood on
    script.carry_above(job.to_height)
    script.walk([job.drop_stance], job.turn)
    x, y, _ = job.drop_stance + turn((STAND_OFF + box.half_size[0], 0.0, 0.0), job.turn)
    script.put((x, y, job.to_height + box.half_size[2]), job.turn)
    script.wait(0.6)
    return follow_plan(script.plan()).reference()
