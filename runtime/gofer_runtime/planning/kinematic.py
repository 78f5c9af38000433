"""VLK's `kinematic` action space: 30 frames at 30 Hz, each of 70 values and free of the world's heading.

A frame holds the root's step since the frame before (dx, dy, in that frame's heading; dyaw), its height, its tilt as
the first two columns of the rotation that is left without the heading, the sine and cosine of each joint, and the
two wrist contacts. This is the only encoder and the only decoder: training and the runtime both use them.
"""

import math

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.robot.description import JOINT_COUNT, JOINT_NAMES, X, Y, Z
from gofer_bridge.spatial import (
    about,
    add,
    clamp,
    cross,
    from_euler,
    multiply,
    norm,
    put,
    quaternion_at,
    rotate,
    subtract,
    turn,
    vector_at,
    wrap,
    yaw_of,
)
from gofer_runtime.control.reference import CONTACTS, JOINTS, POSITION, ROTATION

RATE, HORIZON = 30, 30
STEP, HEIGHT, TILT, SINES = 0, 3, 4, 10
COSINES = SINES + JOINT_COUNT
WRISTS = COSINES + JOINT_COUNT
VALUES = WRISTS + 2
VALUE_NAMES = (
    *("dx", "dy", "dyaw", "height"),
    *(f"root_{column}_axis_{row}" for column in "xy" for row in "xyz"),
    *(f"{function}_{joint}" for function in ("sin", "cos") for joint in JOINT_NAMES),
    *("left_wrist_contact", "right_wrist_contact"),
)


@kernel
def encode(poses: Array, values: Array) -> None:
    """n + 1 world poses at `RATE` give n rows of values. The first pose only says where the second came from."""
    for row in range(len(values)):
        before, pose, out = poses[row], poses[row + 1], values[row]
        rotation = quaternion_at(pose, ROTATION)
        yaw_before, yaw = yaw_of(quaternion_at(before, ROTATION)), yaw_of(rotation)
        dx, dy, _ = turn(subtract(vector_at(pose, POSITION), vector_at(before, POSITION)), -yaw_before)
        put(out, STEP, (dx, dy, wrap(yaw - yaw_before), pose[POSITION + 2]))
        tilt = multiply(about(Z, -yaw), rotation)
        put(out, TILT, rotate(tilt, X))
        put(out, TILT + 3, rotate(tilt, Y))
        for joint in range(JOINT_COUNT):
            out[SINES + joint], out[COSINES + joint] = math.sin(pose[JOINTS + joint]), math.cos(pose[JOINTS + joint])
        put(out, WRISTS, pose[CONTACTS : CONTACTS + 2])


@kernel
def decode(values: Array, poses: Array) -> None:
    """n rows of values give the n world poses that follow `poses[0]`, the anchor."""
    position, yaw = vector_at(poses[0], POSITION), yaw_of(quaternion_at(poses[0], ROTATION))
    for index in range(len(values)):
        row, pose = values[index], poses[index + 1]
        position = add(position, turn((row[STEP], row[STEP + 1], 0.0), yaw))
        yaw += row[STEP + 2]
        put(pose, POSITION, (position[0], position[1], row[HEIGHT]))
        forward = vector_at(row, TILT)
        up = cross(forward, vector_at(row, TILT + 3))
        roll = math.atan2(cross(up, forward)[2] / norm(forward), up[2])
        put(pose, ROTATION, from_euler(roll, math.atan2(-forward[2], math.hypot(forward[0], forward[1])), yaw))
        for joint in range(JOINT_COUNT):
            pose[JOINTS + joint] = math.atan2(row[SINES + joint], row[COSINES + joint])
        for side in range(2):
            pose[CONTACTS + side] = clamp(row[WRISTS + side], 0.0, 1.0)
