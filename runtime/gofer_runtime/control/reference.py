"""The motion that the tracker follows: rows of numbers, one a tick, in the estimator's world frame."""

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.robot.description import HEAD_IN_TORSO, JOINT_COUNT, Z
from gofer_bridge.robot.kinematics import palm_pose, sole_pose, torso_pose
from gofer_bridge.spatial import (
    Quaternion,
    Vector,
    about,
    add,
    multiply,
    put,
    quaternion_at,
    rotate,
    slerp,
    subtract,
    turn,
    vector_at,
)

TICK = 0.02
"""s. Tick k is due at time k * TICK, on whichever clock drives the core."""

# Columns of a frame. The first `QPOS` are MuJoCo's qpos for the robot; the first `POSE` define the frame.
POSITION, ROTATION, JOINTS = 0, 3, 7
QPOS = CONTACTS = JOINTS + JOINT_COUNT  # left and right wrist contact, from 0 to 1
GRIPPERS = CONTACTS + 2  # left and right, from 0 (open) to 1 (closed)
POSE = GRIPPERS + 2
# The rest follow by forward kinematics: a position and a quaternion for each body.
SOLES, PALMS, HEAD = POSE, POSE + 14, POSE + 28
BODIES = 5
FRAME = POSE + 7 * BODIES

REFERENCE_TICKS = 250
"""Room for one chunk, and for the steps that bring the robot to a stand after it."""

REFERENCE = np.dtype(
    [
        ("first_tick", "i8"),
        ("epoch", "i8"),  # which world frame it is in; the daemon starts a new one each time the robot is armed
        ("planned", "i8"),  # rows that come from a plan; the rest are the steps to a stand
        ("length", "i8"),  # rows in use; the last one is held for ever
        ("frames", "f8", (REFERENCE_TICKS, FRAME)),
    ]
)


@kernel
def complete(frame: Array) -> None:
    """Fill in the poses of the soles, palms and head."""
    pelvis, rotation, joints = vector_at(frame, POSITION), quaternion_at(frame, ROTATION), frame[JOINTS:]
    torso, torso_rotation = torso_pose(pelvis, rotation, joints)
    for side in range(2):
        _put_pose(frame, SOLES + 7 * side, sole_pose(pelvis, rotation, joints, side))
        _put_pose(frame, PALMS + 7 * side, palm_pose(torso, torso_rotation, joints, side))
    _put_pose(frame, HEAD, (add(torso, rotate(torso_rotation, HEAD_IN_TORSO)), torso_rotation))


@kernel
def complete_all(reference: Record) -> None:
    for row in range(reference.length):
        complete(reference.frames[row])


@kernel
def held(frames: Array, row: int) -> int:
    """The row to read, given that the first and last are held beyond the ends."""
    return min(max(row, 0), len(frames) - 1)


@kernel
def move(frame: Array, pivot: Vector, shift: Vector, yaw: float) -> None:
    """Turn a pose about the vertical through `pivot`, then shift it."""
    put(frame, POSITION, add(add(pivot, shift), turn(subtract(vector_at(frame, POSITION), pivot), yaw)))
    put(frame, ROTATION, multiply(about(Z, yaw), quaternion_at(frame, ROTATION)))


@kernel
def blend(a: Array, b: Array, fraction: float, out: Array) -> None:
    """The pose that lies `fraction` of the way from `a` to `b`. `out` may be either of them."""
    rotation = slerp(quaternion_at(a, ROTATION), quaternion_at(b, ROTATION), fraction)
    for i in range(POSE):
        out[i] = a[i] + fraction * (b[i] - a[i])
    put(out, ROTATION, rotation)


@kernel
def sample(poses: Array, row: float, out: Array) -> None:
    """The pose at a fractional row. The first and last are held beyond the ends."""
    row = min(max(row, 0.0), len(poses) - 1.0)
    before = int(row)
    blend(poses[before], poses[min(before + 1, len(poses) - 1)], row - before, out)


def resample(poses: Array, fps: float, period: float = TICK) -> Array:
    """Complete frames, by default at the tracker's rate, from poses at any rate."""
    frames = np.zeros((int((len(poses) - 1) / fps / period + 1e-9) + 1, FRAME))
    _resample(np.ascontiguousarray(poses, float), fps * period, frames)
    return frames


@kernel
def _resample(poses: Array, rows_per_frame: float, frames: Array) -> None:
    for i in range(len(frames)):
        sample(poses, i * rows_per_frame, frames[i])
        complete(frames[i])


@kernel
def _put_pose(frame: Array, column: int, pose: tuple[Vector, Quaternion]) -> None:
    put(frame, column, pose[0])
    put(frame, column + 3, pose[1])
