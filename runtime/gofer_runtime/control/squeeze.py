"""Holding a box: a palm whose contact flag is on presses toward the other."""

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.robot.description import ARM_JOINTS, LEFT_ARM, PALM_IN_WRIST
from gofer_bridge.robot.kinematics import chain_jacobian, torso_pose
from gofer_bridge.spatial import dot, norm, quaternion_at, scale, subtract, vector_at
from gofer_runtime.control.reference import JOINTS, PALMS, POSITION, ROTATION


@kernel
def add_squeeze(actual: Array, side: int, force: float, jacobian: Array, command: Record) -> None:
    """Move one arm's targets by J^T f / stiffness, which makes its palm push with `force` newtons."""
    first = LEFT_ARM + side * ARM_JOINTS
    torso, rotation = torso_pose(vector_at(actual, POSITION), quaternion_at(actual, ROTATION), actual[JOINTS:])
    palm, _ = chain_jacobian(torso, rotation, actual[JOINTS:], first, PALM_IN_WRIST, jacobian)
    inward = subtract(vector_at(actual, PALMS + 7 * (1 - side)), palm)
    push = scale(inward, force / max(norm(inward), 1e-6))
    for i in range(ARM_JOINTS):
        command.targets[first + i] += dot(vector_at(jacobian[i], 0), push) / command.stiffness[first + i]
