"""Every observation term that a controller's manifest can name, computed once a tick into one vector."""

import itertools

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.robot.description import JOINT_COUNT
from gofer_bridge.spatial import (
    Vector,
    clamp,
    from_euler,
    inverse,
    multiply,
    norm,
    put,
    quaternion_at,
    rotate,
    rotation_between,
    scale,
    subtract,
    to_euler,
    turn,
    vector_at,
    wrap,
    yaw_of,
)
from gofer_runtime.control.reference import (
    BODIES,
    CONTACTS,
    GRIPPERS,
    HEAD,
    JOINTS,
    POSITION,
    ROTATION,
    SOLES,
    TICK,
    complete,
    held,
)

LOOK_AHEAD = (0, 5, 12)  # ticks
_AHEAD_ROOT = 9

JOINT_TERMS = (
    "joints",
    "speeds",
    "last_targets",
    "last_target_error",
    "reference_joints",
    "reference_joint_error",
    *(f"joint_motion_{ticks}" for ticks in LOOK_AHEAD),
)
SIZES = dict.fromkeys(JOINT_TERMS, JOINT_COUNT) | {
    **{f"root_motion_{ticks}": _AHEAD_ROOT for ticks in LOOK_AHEAD},
    "gyro": 3,
    "roll_pitch": 2,
    "gravity": 3,
    "velocity": 3,
    "root_error": 4,
    "body_errors": 6 * BODIES,
    "wrist_contacts": 2,
    "reference_grippers": 2,
    "reference_height": 1,
    "reference_roll_pitch": 2,
    "reference_torso": 3,
    "steered_velocity": 2,
    "steered_yaw_rate": 1,
    "stride_velocity": 3,
}
"""docs/controllers.md says what each one holds."""
STARTS = dict(zip(SIZES, itertools.accumulate(SIZES.values(), initial=0), strict=False))
TERM_VALUES = sum(SIZES.values())

(_JOINTS, _SPEEDS, _LAST_TARGETS, _LAST_TARGET_ERROR, _REFERENCE_JOINTS, _JOINT_ERROR, _JOINT_MOTION) = (
    STARTS[name] for name in JOINT_TERMS[:7]
)
_ROOT_MOTION, _GYRO, _ROLL_PITCH = STARTS["root_motion_0"], STARTS["gyro"], STARTS["roll_pitch"]
_GRAVITY, _VELOCITY, _ROOT_ERROR = STARTS["gravity"], STARTS["velocity"], STARTS["root_error"]
_BODY_ERRORS, _WRIST_CONTACTS, _HEIGHT = STARTS["body_errors"], STARTS["wrist_contacts"], STARTS["reference_height"]
_REFERENCE_TILT, _TORSO, _GRIPPERS = (
    STARTS["reference_roll_pitch"],
    STARTS["reference_torso"],
    STARTS["reference_grippers"],
)
_STEERED, _STEERED_YAW, STRIDE_VELOCITY = (
    STARTS["steered_velocity"],
    STARTS["steered_yaw_rate"],
    STARTS["stride_velocity"],
)

_LARGEST_ERROR, _LARGEST_YAW_ERROR = 0.3, 0.8  # m and rad. Beyond these a controller should hurry no more.
# Controllers that cannot see their position are steered back to the reference through its velocity.
_STEERING_GAIN, _STEERING_SPEED, _STEERING_TURN = 1.5, 0.3, 0.6  # 1/s, m/s, rad/s
_STRIDE = 46  # ticks: two steps, over which the sway cancels
_WALKING = 0.02  # m that a sole moves in the next half second


@kernel
def compute_terms(
    state: Record, estimate: Record, frames: Array, row: int, last_targets: Array, actual: Array, out: Array
) -> None:
    """Fill `out` for the tick at `frames[row]`; the last frame is held. `actual` gets the robot's own frame."""
    reference = frames[held(frames, row)]
    rotation = quaternion_at(estimate.orientation, 0)
    roll, pitch, yaw = to_euler(rotation)
    put(actual, POSITION, estimate.position)
    put(actual, ROTATION, rotation)
    put(actual, JOINTS, state.joints)
    complete(actual)

    for i in range(JOINT_COUNT):
        angle = state.joints[i]
        out[_JOINTS + i], out[_SPEEDS + i] = angle, state.speeds[i]
        out[_LAST_TARGETS + i], out[_LAST_TARGET_ERROR + i] = last_targets[i], last_targets[i] - angle
        out[_REFERENCE_JOINTS + i], out[_JOINT_ERROR + i] = reference[JOINTS + i], reference[JOINTS + i] - angle
    put(out, _GYRO, state.gyro)
    put(out, _ROLL_PITCH, (roll, pitch))
    put(out, _GRAVITY, rotate(inverse(rotation), (0.0, 0.0, -1.0)))
    put(out, _VELOCITY, turn(vector_at(estimate.velocity, 0), -yaw))

    target_roll, target_pitch, target_yaw = to_euler(quaternion_at(reference, ROTATION))
    put(out, _WRIST_CONTACTS, reference[CONTACTS : CONTACTS + 2])
    put(out, _GRIPPERS, reference[GRIPPERS : GRIPPERS + 2])
    out[_HEIGHT] = reference[POSITION + 2]
    put(out, _REFERENCE_TILT, (target_roll, target_pitch))
    put(out, _TORSO, to_euler(multiply(from_euler(0.0, 0.0, -target_yaw), quaternion_at(reference, HEAD + 3))))

    error = turn(subtract(vector_at(reference, POSITION), vector_at(actual, POSITION)), -yaw)
    yaw_error = wrap(target_yaw - yaw)
    put(out, _ROOT_ERROR, scale(error, _LARGEST_ERROR / max(norm(error), _LARGEST_ERROR)))
    out[_ROOT_ERROR + 3] = clamp(yaw_error, -_LARGEST_YAW_ERROR, _LARGEST_YAW_ERROR)
    for body in range(BODIES):
        column = SOLES + 7 * body
        offset = turn(subtract(vector_at(reference, column), vector_at(actual, column)), -yaw)
        twist = rotation_between(quaternion_at(actual, column + 3), quaternion_at(reference, column + 3))
        put(out, _BODY_ERRORS + 6 * body, (offset[0] - error[0], offset[1] - error[1], offset[2]))
        put(out, _BODY_ERRORS + 6 * body + 3, twist)

    for i in range(len(LOOK_AHEAD)):
        _look_ahead(frames, row, LOOK_AHEAD[i], yaw, out[_ROOT_MOTION + i * _AHEAD_ROOT :])
        later = frames[held(frames, row + max(LOOK_AHEAD[i], 1))]
        for joint in range(JOINT_COUNT):
            out[_JOINT_MOTION + i * JOINT_COUNT + joint] = later[JOINTS + joint] - reference[JOINTS + joint]
    _steer(frames, row, (error[0], error[1], yaw_error), out)


@kernel
def _look_ahead(frames: Array, row: int, ticks: int, yaw: float, out: Array) -> None:
    frame, following = frames[held(frames, row + ticks)], frames[held(frames, row + ticks + 1)]
    roll, pitch, heading = to_euler(quaternion_at(frame, ROTATION))
    put(out, 0, turn(_velocity(frame, following, 1), -yaw))
    yaw_rate = wrap(yaw_of(quaternion_at(following, ROTATION)) - heading) / TICK
    put(out, 3, (yaw_rate, frame[POSITION + 2], roll, pitch, frame[SOLES + 2], frame[SOLES + 9]))


@kernel
def _steer(frames: Array, row: int, error: Vector, out: Array) -> None:
    frame, following, soon = (
        frames[held(frames, row)],
        frames[held(frames, row + 1)],
        frames[held(frames, row + _STRIDE // 2)],
    )
    footwork = 0.0
    for sole in (SOLES, SOLES + 7):
        footwork = max(footwork, norm(subtract(vector_at(soon, sole), vector_at(frame, sole))))
    gain = _STEERING_GAIN if footwork > _WALKING else 0.0
    forward = clamp(gain * error[0], -_STEERING_SPEED, _STEERING_SPEED)
    leftward = clamp(gain * error[1], -_STEERING_SPEED, _STEERING_SPEED)
    turning = clamp(gain * error[2], -_STEERING_TURN, _STEERING_TURN)

    rotation = quaternion_at(frame, ROTATION)
    velocity = rotate(inverse(rotation), _velocity(frame, following, 1))
    put(out, _STEERED, (velocity[0] + forward, velocity[1] + leftward))
    out[_STEERED_YAW] = rotation_between(rotation, quaternion_at(following, ROTATION))[2] / TICK + turning

    later = frames[held(frames, row + _STRIDE)]
    turned = wrap(yaw_of(quaternion_at(later, ROTATION)) - yaw_of(rotation))
    mean = turn(_velocity(frame, later, _STRIDE), -yaw_of(rotation) - turned / 2)
    stride = (mean[0] + forward, mean[1] + leftward, turned / (_STRIDE * TICK) + turning)
    put(out, STRIDE_VELOCITY, stride if gain else (0.0, 0.0, 0.0))


@kernel
def _velocity(frame: Array, later: Array, ticks: int) -> Vector:
    return scale(subtract(vector_at(later, POSITION), vector_at(frame, POSITION)), 1 / (ticks * TICK))
