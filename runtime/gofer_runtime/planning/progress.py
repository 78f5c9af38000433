"""How far the robot has come since its instruction began. One image cannot tell a policy that."""

import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_bridge.spatial import Vector, subtract, turn

PROGRESS_NAMES = ("forward", "leftward", "turned")


def progress(start: Vector, now: Vector) -> Array:
    """From two (x, y, heading) poses: the displacement in the present heading frame, and the turn, past ±pi too."""
    return np.array(turn(subtract(now, start), -now[2]), np.float32)


def planar(estimate: Record) -> Vector:
    x, y, _ = estimate["position"].tolist()
    return x, y, float(estimate["heading"])
