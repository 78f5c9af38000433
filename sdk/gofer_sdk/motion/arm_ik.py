"""Inverse kinematics for the palms, with mink. The right arm is solved as the mirror image of the left."""

import functools
from typing import Any

import mink
import mujoco
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.robot import description as g1
from gofer_bridge.robot.kinematics import torso_pose
from gofer_bridge.spatial import Pose, compose, from_euler, inverse_pose, quaternion_at, rotate, vector_at
from gofer_runtime.control.gait import RESTING_UPPER_BODY
from gofer_runtime.control.reference import JOINTS, POSITION, ROTATION

ELBOW_OUT = 0.07  # m. The forearm is thicker than the hand, and must not take the grip from the palm.
_TURN_COST = 0.25  # a radian of the palm's turn counts as a quarter of a metre
_ELBOW_COST, _REST_COST, _DAMPING = 0.17, 0.007, 2e-3
_SETTLED = 2e-3  # rad, in one iteration

# Inside the joints' limits, and narrow enough that the elbow never flips or enters the torso.
_RANGE = np.array([(-2.6, 1.2), (0.1, 1.3), (-0.9, 0.9), (-0.95, 1.3), (-1.8, 1.8), (-1.5, 1.5), (-1.5, 1.5)])


def reach(frame: Array, side: int, palm: Pose, elbow_out: float = ELBOW_OUT, iterations: int = 2) -> None:
    """Move one arm of `frame` toward a palm pose in the world.

    Six constraints leave the elbow free. It is kept at least `elbow_out` metres further from the body than the palm.
    """
    joints, first = frame[JOINTS:], g1.LEFT_ARM + side * g1.ARM_JOINTS
    torso = torso_pose(vector_at(frame, POSITION), quaternion_at(frame, ROTATION), joints)
    position, rotation = compose(inverse_pose(torso), palm)
    target = np.array([*position, *rotation]) * (g1.MIRROR_POSE if side else 1)
    arm, signs = joints[first : first + g1.ARM_JOINTS], g1.MIRROR_SIGNS[g1.RIGHT_ARM :] if side else 1
    arm[:] = signs * _left_arm().solve(signs * arm, target, elbow_out, iterations)


class _LeftArm:
    """On a torso that stands at the origin."""

    def __init__(self) -> None:
        spec = mujoco.MjSpec()
        spec.compiler.degree, spec.compiler.boundmass, spec.compiler.boundinertia = False, 0.1, 0.001
        body = spec.worldbody
        for link, limits in zip(g1.LINKS[g1.LEFT_ARM : g1.RIGHT_ARM], _RANGE, strict=True):
            body = body.add_body(name=link.name, pos=link.offset, quat=from_euler(*link.tilt))
            body.add_joint(axis=link.axis, range=limits)
        body.add_site(name="palm", pos=g1.PALM_IN_WRIST)
        self._arm = mink.Configuration(spec.compile())
        self._palm, self._elbow = mink.FrameTask("palm", "site", 1.0, _TURN_COST), _ElbowOut(np.array([_ELBOW_COST]))
        self._rest = mink.PostureTask(self._arm.model, _REST_COST)
        self._rest.set_target(RESTING_UPPER_BODY[g1.LEFT_ARM - g1.WAIST : g1.RIGHT_ARM - g1.WAIST])

    def solve(self, angles: Array, palm: Array, elbow_out: float, iterations: int) -> Array:
        self._palm.set_target(mink.SE3(np.concatenate([palm[3:], palm[:3]])))
        outward = self._elbow.outward = np.array(rotate(quaternion_at(palm, 3), g1.Y))
        self._elbow.least = palm[:3] @ outward + elbow_out
        angles = angles.clip(*_RANGE.T)
        for _ in range(iterations):
            self._arm.update(angles)
            tasks: list[Any] = [self._palm, self._rest]
            tasks += [self._elbow] * bool(self._elbow.compute_error(self._arm)[0] < 0)
            step = mink.solve_ik(self._arm, tasks, 1.0, "daqp", _DAMPING)
            angles = (angles + step).clip(*_RANGE.T)
            if np.abs(step).max() < _SETTLED:
                break
        return angles


class _ElbowOut(mink.Task):
    outward: Array
    least: float
    _BODY = 4

    def compute_error(self, configuration: mink.Configuration) -> Array:
        return configuration.data.xpos[self._BODY : self._BODY + 1] @ self.outward - self.least

    def compute_jacobian(self, configuration: mink.Configuration) -> Array:
        jacobian = np.empty((3, g1.ARM_JOINTS))
        mujoco.mj_jacBody(configuration.model, configuration.data, jacobian, None, self._BODY)
        return self.outward[None] @ jacobian


_left_arm = functools.cache(_LeftArm)
