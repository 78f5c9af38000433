"""Whether a step that a compact policy reports as `done` succeeded, from the robot's own sensors.

Such a policy also reports `done` after a fruitless search, and with empty hands. docs/running.md has the measured
agreement of these checks with the twin's ground truth.
"""

import enum
import functools
import math

import numpy as np

from gofer_bridge.compiled import Record, kernel
from gofer_bridge.robot.description import ARM_JOINTS, LEFT_ARM, PALM_IN_WRIST
from gofer_bridge.robot.kinematics import chain_jacobian, palm_pose, torso_pose
from gofer_bridge.spatial import Quaternion, Vector, dot, norm, quaternion_at, scale, subtract, vector_at
from gofer_runtime.control.reference import CONTACTS, GRIPPERS, TICK, held
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.spaces import COMMAND, Space

_FULL_SEARCH_TURN = math.tau + 0.3  # rad. A search gives up at 2 pi + 0.8; a target is centred within 2 pi.
_MIN_PALM_GAP = 0.14  # m. The narrowest box is wider, and empty palms that press on each other are closer.
_MIN_SQUEEZE_FORCE = 6.0  # N. Empty palms measure up to 3; a box held with no added squeeze, 7 or more.
_LOST_BOX_TIME = 0.8  # s of squeezing on nothing; the squeeze itself takes 0.3 s to build up
_EMPTY_CLOSURE = 0.985  # of the gripper's travel. A bowl's rim stops it at 0.93 to 0.97.
_MIN_CLOSURE_COMMAND = 0.5

GRASP = np.dtype(
    [
        ("time", "f8"),  # of the last update
        ("is_holding", "?"),  # a box between the palms, or an object in the right gripper
        ("has_held", "?"),  # at any time in this step
        ("has_lost", "?"),
        ("empty_time", "f8"),  # s for which the palms have squeezed on nothing
        ("grasp_height", "f8"),  # m, of the right palm when the hands last closed
        ("lift", "f8"),  # m that it has risen since then
        ("palm_gap", "f8"),  # m
        ("squeeze_force", "f8"),  # N, the smaller of the two palms'
        ("jacobian", "f8", (ARM_JOINTS, 6)),  # working space
    ]
)
"""What the hands have held during the current step."""


class Goal(enum.IntEnum):
    """What a step must have achieved when it ends."""

    MOVE = 0
    PICK = 1
    CARRY = 2
    PUT = 3
    FETCH = 4


_MIN_LIFTS = {Goal.PICK: 0.15, Goal.FETCH: 0.06}  # m, as in scoring, plus 1 cm for an object that tilts in the gripper
_GOALS_BY_VERB = {
    "pick": Goal.PICK,
    "lift": Goal.PICK,
    "carry": Goal.CARRY,
    "take": Goal.CARRY,
    "put": Goal.PUT,
    "set": Goal.PUT,
}


@functools.lru_cache(maxsize=256)
def classify_prompt(prompt: str, space: Space) -> Goal:
    """The goal of one step's canonical `prompt`, for a compact policy of the action `space`."""
    if space is COMMAND:
        return Goal.FETCH
    return _GOALS_BY_VERB.get(prompt.partition(" ")[0], Goal.MOVE)


def check_step(goal: Goal, grasp: Record, turned: float, is_last_step: bool) -> tuple[Outcome, str]:
    """The outcome of a step and its reason, given the step's `GRASP` record and its net turn `turned` in rad.

    The lift is checked only if `is_last_step`. An earlier step ends while the hands are still rising.
    """
    if goal is Goal.FETCH and not grasp["is_holding"]:
        return Outcome.FAILED, "the gripper is empty"
    if goal is Goal.PICK and not grasp["is_holding"]:
        return Outcome.FAILED, "there is no box between the palms"
    if is_last_step and goal in _MIN_LIFTS and grasp["lift"] < _MIN_LIFTS[goal]:
        return Outcome.FAILED, f"the object was grasped, but lifted less than {_MIN_LIFTS[goal]:g} m"
    if goal in (Goal.CARRY, Goal.PUT) and not grasp["has_held"]:
        return Outcome.FAILED, "there was no box between the palms"
    if goal is Goal.PUT and grasp["is_holding"]:
        return Outcome.FAILED, "the box was not released"
    if goal is Goal.PUT and grasp["has_lost"]:
        return Outcome.FAILED, "the box was lost"
    if goal in (Goal.MOVE, Goal.CARRY) and grasp["has_held"] and not grasp["is_holding"]:
        return Outcome.FAILED, "the box was lost"
    if goal in (Goal.MOVE, Goal.CARRY) and abs(turned) > _FULL_SEARCH_TURN:
        return Outcome.NOT_FOUND, "the target was not seen in a full turn"
    return Outcome.SUCCEEDED, ""


def reset_grasp(grasp: Record, now: float) -> None:
    """Forget what `grasp` recorded before time `now`, at which a step begins."""
    grasp["time"] = now
    grasp["has_held"] = False
    grasp["has_lost"] = False
    grasp["empty_time"] = 0.0


@kernel
def update_grasp(grasp: Record, estimate: Record, state: Record, reference: Record) -> None:
    """Update `grasp` from `estimate`, the sensor `state` and the hands' commands in `reference` at that time."""
    frames = reference.frames[: reference.length]
    frame = frames[held(frames, int(state.time / TICK) - reference.first_tick)]
    elapsed = state.time - grasp.time
    grasp.time = state.time
    torso, rotation = torso_pose(vector_at(estimate.position, 0), quaternion_at(estimate.orientation, 0), state.joints)
    right_palm, _ = palm_pose(torso, rotation, state.joints, 1)
    if min(frame[CONTACTS], frame[CONTACTS + 1]) > 0.5:
        _measure_squeeze(grasp, state, torso, rotation, right_palm)
        grasp.is_holding = grasp.palm_gap > _MIN_PALM_GAP and grasp.squeeze_force > _MIN_SQUEEZE_FORCE
        grasp.empty_time = 0.0 if grasp.is_holding else grasp.empty_time + elapsed
    else:
        is_closing = frame[GRIPPERS + 1] > _MIN_CLOSURE_COMMAND
        grasp.is_holding = is_closing and 0 < state.grippers[1] < _EMPTY_CLOSURE
        grasp.empty_time = 0.0
    if not grasp.is_holding and not 0 < grasp.empty_time < _LOST_BOX_TIME:  # a brief dip in force is the same grasp
        grasp.grasp_height = right_palm[2]
    grasp.lift = right_palm[2] - grasp.grasp_height
    grasp.has_held |= grasp.is_holding
    grasp.has_lost |= grasp.empty_time > _LOST_BOX_TIME


@kernel
def _measure_squeeze(grasp: Record, state: Record, torso: Vector, rotation: Quaternion, right_palm: Vector) -> None:
    """Each palm's force f along the line between the palms, as the least-squares solution of J^T f = torques."""
    left_palm, _ = palm_pose(torso, rotation, state.joints, 0)
    left_to_right = subtract(right_palm, left_palm)
    grasp.palm_gap = norm(left_to_right)
    grasp.squeeze_force = math.inf
    for side in range(2):
        first_joint = LEFT_ARM + side * ARM_JOINTS
        chain_jacobian(torso, rotation, state.joints, first_joint, PALM_IN_WRIST, grasp.jacobian)
        inward = scale(left_to_right, (-1.0 if side else 1.0) / max(grasp.palm_gap, 1e-6))
        projected_torque = 0.0
        squared_lever = 0.0
        for index in range(ARM_JOINTS):
            lever = dot(vector_at(grasp.jacobian[index], 0), inward)
            projected_torque += lever * state.torques[first_joint + index]
            squared_lever += lever * lever
        grasp.squeeze_force = min(grasp.squeeze_force, projected_torque / squared_lever)
