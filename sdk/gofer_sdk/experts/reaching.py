"""Inverse kinematics for the right gripper, with mink: the arm, the waist and the base's height together."""

import functools
from typing import Any

import mink
import mujoco
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.robot import description as g1
from gofer_bridge.twin.model import Hands, physics_spec
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, JOINTS, QPOS
from gofer_runtime.planning import commands

READY = np.array([gaits.STANDING_HEIGHT, 0, 0, 0, -0.25, -0.35, 0, -0.85, 0, 1.2, 0])
"""A command's `POSTURE`, with the gripper up and ahead, where it clears a surface and its camera looks at it."""

_LOWEST = np.array([commands.LOWEST[commands.HEIGHT], -0.6, -0.05, -0.05, -2.4, -1.4, -1.0, -1.0, -1.7, -1.4, -1.4])
_HIGHEST = np.array([gaits.STANDING_HEIGHT, 0.6, 0.05, 0.4, 1.2, -0.15, 1.0, 1.4, 1.7, 1.4, 1.4])
_COSTS = np.array([0.12, 0.04, 0.1, 0.06, 0.005, 0.015, 0.015, 0.005, 0.008, 0.008, 0.012])  # of leaving `READY`
_STEP = np.array([0.028, 0.08, 0.08, 0.08, *[0.18] * g1.ARM_JOINTS])  # the most in a tenth of a second
_TURN_COST, _HELD_COST, _DAMPING = 0.15, 10.0, 1e-3
_APART, _HEEDED = 0.02, 0.12  # m that the arm keeps from the body, and within which one step could reach it
_EASING_OFF = 0.002  # m a step, away from the body. A step along a curve would otherwise creep into it.
_TRUNK = ("pelvis", "waist_pitch", "right_hip_yaw")
_LEG = ("right_hip_pitch", "right_knee")


class Reacher:
    """Poses are (7,), of the point between the fingertips, against the floor between the feet."""

    def __init__(self) -> None:
        spec = physics_spec(hands=Hands.GRIPPERS)
        moving = [g1.JOINT_NAMES[index] for index in commands.POSTURE_JOINTS]
        for finger in spec.body("right_gripper").bodies:
            finger.pos = finger.joints[0].axis * g1.FINGER_TRAVEL[1]  # open
        for part in (
            *spec.actuators,
            *(joint for joint in spec.joints if joint.name not in moving and not joint.name.startswith(_LEG)),
        ):
            spec.delete(part)
        slide, hinge, pelvis = mujoco.mjtJoint.mjJNT_SLIDE, mujoco.mjtJoint.mjJNT_HINGE, spec.body("pelvis")
        for name, kind, axis in (("height", slide, g1.Z), ("back", slide, g1.X), ("bow", hinge, g1.Y)):
            pelvis.add_joint(name=name, type=kind, axis=axis)
        spec.body("right_wrist_yaw").add_site(name="pinch", pos=g1.PINCH_IN_WRIST)
        model = spec.compile()
        self._own = np.array([model.joint(name).id for name in ("height", *moving)])
        self._following = np.setdiff1d(np.arange(model.nq), self._own)  # back, bow, hip and knee follow the height
        model.jnt_range[self._own], model.jnt_limited[self._own] = np.c_[_LOWEST, _HIGHEST], True
        self._robot, self._pinch = mink.Configuration(model), mink.FrameTask("pinch", "site", 1.0, _TURN_COST)
        costs = np.full(model.nq, _HELD_COST)
        costs[self._own] = _COSTS
        self._rest = mink.PostureTask(model, costs)
        arm = mink.get_subtree_geom_ids(model, model.body("right_elbow").id)
        body = [geom for name in _TRUNK for geom in mink.get_body_geom_ids(model, model.body(name).id)]
        self._limits: list[Any] = [
            mink.ConfigurationLimit(model),
            mink.CollisionAvoidanceLimit(model, [(arm, body)], 0.85, _APART, _HEEDED, -_EASING_OFF),
        ]

    def pose_of(self, posture: Array) -> Array:
        self._update(posture)
        pose = self._robot.get_transform_frame_to_world("pinch", "site").wxyz_xyz
        return np.r_[pose[4:], pose[:4]]

    def step(self, posture: Array, pose: Array) -> Array:
        """The posture a tenth of a second nearer to this pose."""
        self._pinch.set_target(mink.SE3(np.r_[pose[3:], pose[:3]]))
        rest = self._update(posture := posture.clip(_LOWEST, _HIGHEST))
        rest[self._own] = READY
        self._rest.set_target(rest)
        change = mink.solve_ik(self._robot, [self._pinch, self._rest], 1.0, "daqp", _DAMPING, limits=self._limits)[
            self._own
        ]
        return posture + change / max(np.abs(change / _STEP).max(), 1.0)

    def _update(self, posture: Array) -> Array:
        qpos, body = np.zeros(self._robot.nq), stand_at(posture[0])
        hip, knee = (JOINTS + g1.JOINT_NAMES.index(f"{name}_joint") for name in _LEG)
        qpos[self._own], qpos[self._following] = posture, (body[0], 2 * np.arcsin(body[5]), body[hip], body[knee])
        self._robot.update(qpos)
        return qpos


reacher = functools.cache(Reacher)


def stand_at(height: float) -> Array:
    """The qpos that the gait takes at a commanded height, with the floor between its feet at the origin."""
    heights, stands = _stands()
    row = float(np.interp(height, heights, np.arange(len(heights))))
    low = min(int(row), len(heights) - 2)
    return stands[low] + (row - low) * (stands[low + 1] - stands[low])


@functools.cache
def _stands() -> tuple[Array, Array]:
    heights, frames = np.linspace(_LOWEST[0], _HIGHEST[0], 20), np.zeros((20, FRAME))
    for height, frame in zip(heights, frames, strict=True):
        gait = gaits.standing_gait()
        gait["base"], gait["height"], gait["tilt"][1] = 0, height, commands.bow_at(height)
        gaits.settle(gait, frame)
    return heights, frames[:, :QPOS]
