"""Telling apart motion files that have the same shape, by which reading makes physical sense."""

from collections.abc import Mapping

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import LEFT_LEG, RIGHT_LEG, WAIST
from gofer_bridge.robot.kinematics import follow
from gofer_bridge.spatial import quaternion_at, vector_at
from gofer_runtime.control.reference import SOLES
from gofer_sdk.motion.motion import Motion, check

XYZW_TO_WXYZ = [3, 0, 1, 2]
ISAAC_ORDER = [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 22, 4, 10, 16, 23, 5, 11, 17, 24, 18, 25, 19, 26, 20, 27, 21, 28]
"""Column i of an Isaac file holds this SDK joint."""

_CLEARLY_BETTER = 2.0  # times less error


def find_quaternion_order(qpos: Array, fps: float) -> str:
    """The order under which the robot stays upright with a foot on the floor, and that foot does not slide."""
    errors = {}
    for order, columns in (("wxyz", [3, 4, 5, 6]), ("xyzw", np.add(XYZW_TO_WXYZ, 3))):
        motion = check(Motion(np.hstack([qpos[:, :3], qpos[:, columns], qpos[:, 7:]]), fps, ""))
        frames = motion.frames()
        soles = frames[:, SOLES : SOLES + 14].reshape(-1, 2, 7)[:, :, :3]
        steps = np.linalg.norm(np.diff(soles, axis=0, append=soles[-1:]), axis=2)
        errors[order] = np.abs(soles[:, :, 2].min(axis=1)).mean() + 10 * steps.min(axis=1).mean() + 0.005
    return _clear_winner(errors, "its quaternions make as much sense in either order: pass --quaternion wxyz or xyzw")


def find_joint_order(root: Array, joints: Array, bodies: Array) -> str:
    """The order under which forward kinematics puts the ankles where the file has a body."""
    errors = {}
    for order, columns in (("sdk", np.arange(len(ISAAC_ORDER))), ("isaac", np.argsort(ISAAC_ORDER))):
        gaps = []
        for row in np.linspace(0, len(root) - 1, 50).astype(int):
            pelvis = vector_at(root[row], 0), quaternion_at(root[row], 3)
            for chain in ((LEFT_LEG, RIGHT_LEG), (RIGHT_LEG, WAIST)):
                ankle, _ = follow(*pelvis, joints[row, columns], *chain)
                gaps.append(np.linalg.norm(bodies[row] - ankle, axis=1).min())
        errors[order] = np.mean(gaps) + 0.002
    return _clear_winner(errors, "its body positions do not show the joints' order: pass --joint-order sdk or isaac")


def _clear_winner(errors: Mapping[str, float], otherwise: str) -> str:
    best, second = sorted(errors, key=errors.__getitem__)
    if not errors[second] > _CLEARLY_BETTER * errors[best]:
        raise GoferError(otherwise)
    return best
