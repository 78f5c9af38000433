"""The arms' teacher: inverse dynamics and kinematics, with the simulator's true masses and load.

Arms need no trial and error, so the tracker copies this throughout training and explores with its legs and waist only.
"""

import numpy as np

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.robot.description import ARM_JOINTS, LEFT_ARM, PALM_IN_WRIST
from gofer_bridge.robot.kinematics import chain_jacobian, torso_pose
from gofer_bridge.spatial import put, quaternion_at, rotate, rotation_between, subtract, vector_at
from gofer_runtime.control.reference import JOINTS, PALMS, QPOS, ROTATION, TICK
from gofer_sdk.tracker.network import MANIFEST

_ARMS = slice(JOINTS + LEFT_ARM, QPOS)
_STIFFNESS, _DAMPING, _SCALE = (
    np.array(values)[LEFT_ARM:] for values in (MANIFEST.stiffness, MANIFEST.damping, MANIFEST.action.scale)
)
_EXTRA_GAIN = np.tile([1.0, 1.0, 1.0, 1.0, 0.5, 0.5, 0.5], 2)  # on top of the motor's own; more would ring under delay
_LEAD = 0.02  # s, the usual time from a state to its effect
_WEIGHTS = np.array([1, 1, 1, 0.2, 0.2, 0.2])
_REGULARISER = 6e-3 * np.eye(ARM_JOINTS)
_LARGEST_CORRECTION = 0.06  # m. The arms make up for small errors of the body, and do not chase large ones.


def arm_actions(actual: Array, target: Array, following: Array, gravity: Array) -> Array:
    """For n robots: their frames, the reference now and a tick on, and the torques that hold them against gravity."""
    count = len(actual)
    jacobians, errors = np.zeros((count, 2, ARM_JOINTS, 6)), np.zeros((count, 2, 6))
    _linearise(actual, target, jacobians, errors)

    # What the arm's own joint errors do not explain comes from the body, and is taken up by a change of arm pose.
    joint_error = target[:, _ARMS] - actual[:, _ARMS]
    errors = (errors - (joint_error.reshape(count, 2, 1, -1) @ jacobians)[:, :, 0]) * _WEIGHTS
    size = np.linalg.norm(errors, axis=-1, keepdims=True) / _LARGEST_CORRECTION
    jacobians *= _WEIGHTS
    correction = np.linalg.solve(
        jacobians @ jacobians.mT + _REGULARISER, jacobians @ (errors / np.maximum(size, 1))[..., None]
    )
    correction = correction.reshape(count, -1)

    speed = (following[:, _ARMS] - target[:, _ARMS]) / TICK
    offset = (
        correction
        + _EXTRA_GAIN * (joint_error + correction)
        + _LEAD * speed
        + (gravity[:, LEFT_ARM:] + _DAMPING * speed) / _STIFFNESS
    )
    return (offset / _SCALE).clip(-MANIFEST.action.clip, MANIFEST.action.clip).astype(np.float32)


@kernel
def _linearise(actual: Array, target: Array, jacobians: Array, errors: Array) -> None:
    for i in range(len(actual)):
        joints = actual[i, JOINTS:]
        torso, rotation = torso_pose(vector_at(actual[i], 0), quaternion_at(actual[i], ROTATION), joints)
        for side in range(2):
            first, column = LEFT_ARM + side * ARM_JOINTS, PALMS + 7 * side
            palm, hand = chain_jacobian(torso, rotation, joints, first, PALM_IN_WRIST, jacobians[i, side])
            put(errors[i, side], 0, subtract(vector_at(target[i], column), palm))
            put(errors[i, side], 3, rotate(hand, rotation_between(hand, quaternion_at(target[i], column + 3))))
