"""What the tracker is paid for. Errors are the twin's truth against the reference."""

import math

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.robot.description import JOINT_COUNT, LEFT_ARM, TORQUE_LIMITS
from gofer_bridge.spatial import norm, quaternion_at, rotation_between, subtract, vector_at
from gofer_runtime.control.reference import HEAD, JOINTS, PALMS, POSITION, ROTATION, SOLES, TICK

_LOST_DISTANCE, _LOST_HEIGHT, _LOST_ANGLE = 1.5, 0.3, 1.2  # m, m, rad
_PLANTED = 0.008  # m


@kernel
def tracking_reward(actual: Array, before: Array, target: Array, target_before: Array) -> float:
    """Each term is weight * exp(-error / scale). `before` and `target_before` are a tick older."""
    root = subtract(vector_at(target, POSITION), vector_at(actual, POSITION))
    root_before = subtract(vector_at(target_before, POSITION), vector_at(before, POSITION))
    reward = 1.5  # for staying up, which must always pay better than a desperate try to keep pace
    reward += (
        0.8 * math.exp(-norm(root) / 0.04) + 1.0 * math.exp(-norm(root) / 0.15) + 0.5 * math.exp(-norm(root) / 0.5)
    )
    reward += 0.5 * math.exp(-norm(subtract(root, root_before)) / TICK / 0.25)
    reward += 0.6 * math.exp(-_angle(actual, target, ROTATION) / 0.15)
    reward += 0.4 * math.exp(-_angle(actual, target, HEAD + 3) / 0.15)
    for side in range(2):
        palm, sole = PALMS + 7 * side, SOLES + 7 * side
        miss = subtract(vector_at(target, palm), vector_at(actual, palm))
        reward += 0.4 * math.exp(-norm(miss) / 0.05)
        reward += 0.3 * math.exp(-norm(subtract(vector_at(target, sole), vector_at(actual, sole))) / 0.07)
        reward += 0.4 * math.exp(-abs(target[sole + 2] - actual[sole + 2]) / 0.02)
        reward += 0.15 * math.exp(-_angle(actual, target, sole + 3) / 0.15)
        if max(actual[sole + 2], before[sole + 2]) < _PLANTED:
            reward -= 0.8 * min(
                math.hypot(actual[sole] - before[sole], actual[sole + 1] - before[sole + 1]) / TICK, 1.0
            )
    squares = 0.0
    for joint in range(JOINTS, JOINTS + JOINT_COUNT):
        squares += (actual[joint] - target[joint]) ** 2
    return reward + 0.5 * math.exp(-math.sqrt(squares / JOINT_COUNT) / 0.1)


@kernel
def effort_cost(actions: Array, torques: Array) -> float:
    """For the legs and waist: torque, and the rate and jerk of the last three actions, newest first."""
    cost = 0.0
    for joint in range(LEFT_ARM):
        rate = actions[0, joint] - actions[1, joint]
        jerk = rate - (actions[1, joint] - actions[2, joint])
        cost += 0.04 * rate**2 + 0.015 * jerk**2 + 0.1 * (torques[joint] / TORQUE_LIMITS[joint]) ** 2
    return min(cost, 2.0)


@kernel
def is_lost(actual: Array, target: Array) -> bool:
    x, y, z = subtract(vector_at(target, POSITION), vector_at(actual, POSITION))
    kept = (
        math.hypot(x, y) < _LOST_DISTANCE and abs(z) < _LOST_HEIGHT and _angle(actual, target, ROTATION) < _LOST_ANGLE
    )
    return not kept


@kernel
def _angle(actual: Array, target: Array, column: int) -> float:
    return norm(rotation_between(quaternion_at(actual, column), quaternion_at(target, column)))
