"""The planner: the gait follows the plan's path, and inverse kinematics its hands. It needs no data."""

import copy

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.robot.description import LEFT_ARM, WAIST
from gofer_bridge.spatial import (
    Pose,
    Vector,
    compose,
    from_euler,
    inverse_pose,
    pose_at,
    put,
    slerp,
    smoothstep,
    subtract,
    turn,
    vector_at,
)
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, JOINTS, PALMS, QPOS, SOLES, complete
from gofer_runtime.planning.kinematic import RATE
from gofer_sdk.motion.arm_ik import ELBOW_OUT, reach
from gofer_sdk.motion.grip import resting_palm
from gofer_sdk.motion.plan import ENGAGED, HEIGHT, Load, Plan, Trajectory

_PLANTED = 0.002  # m
_STEERING = 2.0  # 1/s, back to the path
_WARM_UP = 40  # frames to take up the first posture

# For a height of the palms: the pelvis's height and pitch. A deeper bow would ask more than the waist's 35 Nm.
_POSTURES = np.array(
    [(0.13, 0.33, 0.75), (0.3, 0.45, 0.75), (0.5, 0.6, 0.65), (0.7, 0.71, 0.42), (0.85, 0.75, 0.2), (0.97, 0.75, 0.0)]
)
_RESTING_ARMS = gaits.RESTING_UPPER_BODY[LEFT_ARM - WAIST :]


def follow_plan(plan: Plan, rng: np.random.Generator | None = None) -> Trajectory:
    body = Body(vector_at(plan.path[0], 0), plan.hands[0], plan.load.hand_pitch if plan.load else 0.0)
    frames = np.zeros((len(plan.path), FRAME))
    for row, frame in enumerate(frames):
        _steer(body.gait, plan.path, row)
        body.step(plan.hands[row], plan.contact[row], plan.path[row], frame)
    planted = frames[:, [SOLES + 2, SOLES + 9]] < _PLANTED
    return Trajectory(frames, planted, _carried(frames, plan.contact, plan.load) if plan.load else None)


def first_frame(plan: Plan) -> Array:
    return follow_plan(plan.opening()).frames[0]


class Body:
    """The gait, with its posture and arms set by where the hands should be."""

    def __init__(self, base: Vector, hands: Array, hand_pitch: float) -> None:
        self.gait, self.hands, self._pitch = gaits.standing_gait(), hands, hand_pitch
        self.gait["base"], self._swing, self._solved = base, float(self.gait["arm_swing"]), np.zeros(FRAME)
        gaits.settle(self.gait, self._solved)
        for _ in range(_WARM_UP * bool(hands[ENGAGED])):
            self._move(hands, np.array(base), np.zeros(FRAME))

    def copy(self) -> Body:
        other = copy.copy(self)
        other.gait, other._solved = self.gait.base.copy()[0], self._solved.copy()
        return other

    def step(self, hands: Array, contact: bool, planned: Array, frame: Array) -> None:
        """Write the next frame, at the gait's command. `hands` are against the `planned` base."""
        self.gait["contacts"] = contact
        if (hands != self.hands).any():
            self._move(hands, planned, frame)
        else:
            gaits.step(self.gait, 1 / RATE, frame)

    def _move(self, hands: Array, planned: Array, frame: Array) -> None:
        gait, solved, engaged, self.hands = self.gait, self._solved, hands[ENGAGED], hands
        pelvis, pitch = (np.interp(hands[HEIGHT], _POSTURES[:, 0], column) for column in _POSTURES.T[1:])
        gait["height"] = gaits.STANDING_HEIGHT + engaged * (pelvis - gaits.STANDING_HEIGHT)
        gait["tilt"][1], gait["arm_swing"] = engaged * pitch, self._swing * (1 - engaged)
        gaits.step(gait, 1 / RATE, frame)
        solved[: JOINTS + LEFT_ARM] = frame[: JOINTS + LEFT_ARM]
        for side in range(2):
            reach(solved, side, _palm(gait, planned, hands, self._pitch, resting_palm(), side), ELBOW_OUT * engaged)
        # Near rest the solution gives way to the resting angles, which the elbow's freedom would not return to.
        wanted = _RESTING_ARMS + smoothstep(4 * engaged) * (solved[JOINTS + LEFT_ARM : QPOS] - _RESTING_ARMS)
        arms = gait["upper_body"][LEFT_ARM - WAIST :]
        frame[JOINTS + LEFT_ARM : QPOS] += wanted - arms
        arms[:] = wanted
        complete(frame)


@kernel
def _steer(gait: Record, path: Array, row: int) -> None:
    before, now = vector_at(path[max(row - 1, 0)], 0), vector_at(path[row], 0)
    travel = turn(subtract(now, before), -(before[2] + now[2]) / 2)
    behind = turn(subtract(before, vector_at(gait.base, 0)), -gait.base[2])
    for i in range(3):
        gait.command[i] = 0.0 if before == now else RATE * travel[i] + _STEERING * behind[i]


@kernel
def _palm(gait: Record, planned: Array, hands: Array, pitch: float, rest: Array, side: int) -> Pose:
    ahead, left, height, yaw, apart, engaged, anchored = hands
    error = subtract(vector_at(planned, 0), vector_at(gait.base, 0))
    x, y, heading = gait.base[0] + anchored * error[0], gait.base[1] + anchored * error[1], gait.base[2]
    base = (x, y, 0.0), from_euler(0.0, 0.0, heading + anchored * error[2])
    between = compose(base, ((ahead, left, height), from_euler(0.0, 0.0, yaw)))
    sign = 1.0 - 2 * side
    rotation = slerp((rest[3], sign * rest[4], rest[5], sign * rest[6]), from_euler(0.0, pitch, 0.0), engaged)
    return compose(between, ((0.0, sign * apart, 0.0), rotation))


def _carried(frames: Array, contact: Array, load: Load) -> Array:
    poses = load.poses.copy()
    between_palms(frames, np.flatnonzero(contact), load.grip, poses)
    return poses


@kernel
def between_palms(frames: Array, rows: Array, grip: Array, poses: Array) -> None:
    for row in rows:
        left = compose(pose_at(frames[row], PALMS), inverse_pose(pose_at(grip[0], 0)))
        right = compose(pose_at(frames[row], PALMS + 7), inverse_pose(pose_at(grip[1], 0)))
        for i in range(3):
            poses[row, i] = (left[0][i] + right[0][i]) / 2
        put(poses[row], 3, slerp(left[1], right[1], 0.5))
