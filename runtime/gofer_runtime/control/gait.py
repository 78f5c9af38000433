"""The gait generator: from a commanded velocity and a posture to a kinematic walk, one frame at a time.

A base point glides at the commanded velocity, and the centre of mass sways around it. The feet take turns to step to
where the base will be. Every part of this state can be read back from two frames, so `resume` can take over any motion.
"""

import math

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel, new_record
from gofer_bridge.robot.description import ARM_JOINTS, JOINT_COUNT, LEFT_ARM, WAIST
from gofer_bridge.robot.kinematics import centre_of_mass
from gofer_bridge.robot.leg_ik import solve_leg
from gofer_bridge.spatial import (
    Vector,
    add,
    clamp,
    from_euler,
    put,
    quaternion_at,
    scale,
    smoothstep,
    subtract,
    to_euler,
    turn,
    vector_at,
    wrap,
    yaw_of,
)
from gofer_runtime.control.reference import CONTACTS, FRAME, GRIPPERS, JOINTS, POSITION, ROTATION, SOLES, complete

STANDING_HEIGHT = 0.76  # m, of the pelvis
RESTING_UPPER_BODY = np.array([0, 0, 0, 0.15, 0.25, 0, 1.0, 0, 0, 0, 0.15, -0.25, 0, 1.0, 0, 0, 0], float)

GAIT = np.dtype(
    [
        # Asked for. The velocity is eased in; the posture is taken as given, so change it smoothly.
        ("command", "f8", 3),  # forward and leftward m/s, and yaw rad/s
        ("height", "f8"),
        ("tilt", "f8", 2),  # roll and pitch of the pelvis
        ("upper_body", "f8", JOINT_COUNT - WAIST),
        ("contacts", "f8", 2),
        ("grippers", "f8", 2),
        # Style.
        ("step_time", "f8"),  # s
        ("lift", "f8"),  # m
        ("stance_width", "f8"),  # m
        ("arm_swing", "f8"),  # rad of shoulder pitch for each metre that one foot leads the other
        ("acceleration", "f8"),  # m/s^2
        # State. Planar poses are x, y and yaw.
        ("base", "f8", 3),
        ("velocity", "f8", 3),
        ("feet", "f8", (2, 3)),
        ("stepping", "?"),
        ("swing", "i8"),  # the side that moves in this step
        ("phase", "f8"),  # of the step, from 0 to 1
        ("shift", "f8", 3),  # from the centre of mass to the pelvis, in the heading frame
        ("residual", "f8", JOINTS + WAIST),  # what `resume` could not explain; it fades
    ]
)

_LIFT_OFF, _TOUCH_DOWN = 0.08, 0.92  # phases
_PENDULUM_RATE = 3.7  # 1/s: sqrt(g / the height of the centre of mass)
_TURN_PER_ACCELERATION = 2.5  # rad/s^2 for each m/s^2
_HIP_DROP, _LEG_LENGTH = 0.182, 0.602  # m: from pelvis to sole, the part that stays upright and the part that leans
_SOLE_AHEAD, _HIP_OUT = 0.06, 0.118  # m from the pelvis to the sole of an upright leg
_NARROWEST_STEP = 0.14  # m between the soles' centres, so that the legs never cross
_STILL = 0.02  # m/s or rad/s
_PLACED = 0.05  # m. A foot this near its place needs no further step.
_METRES_PER_RADIAN = 0.3  # weighs a foot's turn against its travel
_AIRBORNE = 0.008  # m. A lower foot counts as planted, since a policy's chunks are no more exact than this.
_SETTLING_RATE = 8.0  # 1/s, of balance and of the residual


def standing_gait(x: float = 0.0, y: float = 0.0, yaw: float = 0.0) -> Record:
    """A gait at rest in the default style, with its pelvis above the given point."""
    gait = new_record(GAIT)
    gait["height"], gait["upper_body"] = STANDING_HEIGHT, RESTING_UPPER_BODY
    gait["step_time"], gait["lift"], gait["stance_width"] = 0.46, 0.06, 0.22
    gait["arm_swing"], gait["acceleration"] = 0.6, 1.0
    gait["base"] = x, y, yaw
    settle(gait, np.zeros(FRAME))
    offset = turn(vector_at(gait["shift"], 0), yaw)
    gait["base"] -= offset
    gait["feet"] -= offset
    return gait


def current_frame(gait: Record) -> Array:
    frame = np.zeros(FRAME)
    step(gait, 0.0, frame)
    return frame


@kernel
def settle(gait: Record, frame: Array) -> None:
    """Put the feet in their places around the base, and the weight over them."""
    for side in range(2):
        put(gait.feet[side], 0, _place(gait, side, 0.0))
    for _ in range(30):
        step(gait, 1 / _SETTLING_RATE, frame)


@kernel
def step(gait: Record, dt: float, frame: Array) -> None:
    """Advance by `dt` seconds and write the complete frame."""
    if not gait.stepping and _largest(gait.command) > _STILL:
        gait.stepping, gait.swing, gait.phase = True, int(gait.command[1] < -0.1), 0.0
    if gait.stepping:
        _glide(gait, dt)
        _swing_foot(gait, dt)
    else:
        for i in range(2):
            gait.base[i] += (0.5 * (gait.feet[0, i] + gait.feet[1, i]) - gait.base[i]) * dt * _SETTLING_RATE / 2

    balance_point = _pose(gait, frame)
    fading = min(dt * _SETTLING_RATE, 1.0)
    for i in range(len(gait.residual)):
        gait.residual[i] *= 1 - fading
        frame[i] += gait.residual[i]
    complete(frame)
    imbalance = turn(subtract(balance_point, _centre_of_mass(frame)), -gait.base[2])
    for i in range(2):
        gait.shift[i] += fading * imbalance[i]


@kernel
def resume(gait: Record, before: Array, frame: Array, dt: float, scratch: Array) -> None:
    """Take over from `frame`, which followed `before` by `dt`, with a command to stop. The style is kept."""
    roll, pitch, yaw = to_euler(quaternion_at(frame, ROTATION))
    put(gait.command, 0, (0.0, 0.0, 0.0))
    put(gait.tilt, 0, (roll, pitch))
    put(gait.contacts, 0, frame[CONTACTS : CONTACTS + 2])
    put(gait.grippers, 0, frame[GRIPPERS : GRIPPERS + 2])
    gait.height = frame[POSITION + 2]
    for side in range(2):
        sole = SOLES + 7 * side
        put(
            gait.feet[side], 0, (frame[sole], frame[sole + 1], yaw + wrap(yaw_of(quaternion_at(frame, sole + 3)) - yaw))
        )

    centre = _centre_of_mass(frame)
    shift = turn(subtract(vector_at(frame, POSITION), centre), -yaw)
    travel = turn(scale(subtract(vector_at(frame, POSITION), vector_at(before, POSITION)), 1 / dt), -yaw)
    put(gait.shift, 0, (shift[0], shift[1], 0.0))
    put(gait.base, 0, (centre[0], centre[1], yaw))
    put(gait.velocity, 0, (travel[0], travel[1], wrap(yaw - yaw_of(quaternion_at(before, ROTATION))) / dt))
    _read_phase(gait, before, frame)
    sway, sway_speed = _sway(gait)
    put(gait.base, 0, subtract(vector_at(gait.base, 0), turn((0.0, sway, 0.0), yaw)))
    gait.velocity[1] -= sway_speed

    put(gait.upper_body, 0, frame[JOINTS + WAIST : CONTACTS])
    for side in range(2):
        gait.upper_body[LEFT_ARM - WAIST + side * ARM_JOINTS] -= _arm_swing(gait, side)
    _pose(gait, scratch)
    for i in range(len(gait.residual)):
        gait.residual[i] = 0.0 if ROTATION <= i < JOINTS else frame[i] - scratch[i]


@kernel
def _read_phase(gait: Record, before: Array, frame: Array) -> None:
    left, right = frame[SOLES + 2], frame[SOLES + 9]
    if abs(left - right) > _AIRBORNE:
        gait.stepping, gait.swing = True, int(right > left)
        rise = math.asin(math.sqrt(min(abs(left - right) / gait.lift, 1.0))) / math.pi
        rising = frame[SOLES + 7 * gait.swing + 2] > before[SOLES + 7 * gait.swing + 2]
        gait.phase = _LIFT_OFF + (_TOUCH_DOWN - _LIFT_OFF) * (rise if rising else 1 - rise)
        return
    gait.swing, gait.phase = int(_misplacement(gait, 1) > _misplacement(gait, 0)), 0.0
    gait.stepping = _misplacement(gait, gait.swing) > _PLACED
    if not gait.stepping:
        put(gait.velocity, 0, (0.0, 0.0, 0.0))


@kernel
def _glide(gait: Record, dt: float) -> None:
    for i in range(3):
        limit = dt * gait.acceleration * (_TURN_PER_ACCELERATION if i == 2 else 1.0)
        gait.velocity[i] += clamp(gait.command[i] - gait.velocity[i], -limit, limit)
    put(gait.base, 0, _base_after(gait, dt))


@kernel
def _swing_foot(gait: Record, dt: float) -> None:
    done = smoothstep(_swing_fraction(gait))
    gait.phase += dt / gait.step_time
    if done < 1:
        # The foot aims for where the base will be halfway through the stance that follows.
        stance = vector_at(gait.feet[1 - gait.swing], 0)
        target = _place(gait, gait.swing, (1.5 - gait.phase) * gait.step_time)
        ahead, left, turned = turn(subtract(target, stance), -stance[2])
        left = max(left, _NARROWEST_STEP) if gait.swing == 0 else min(left, -_NARROWEST_STEP)
        target = add(stance, turn((ahead, left, turned), stance[2]))
        share = (smoothstep(_swing_fraction(gait)) - done) / (1 - done)
        for i in range(3):
            gait.feet[gait.swing, i] += share * (target[i] - gait.feet[gait.swing, i])
    if gait.phase >= 1:
        gait.phase, gait.swing = gait.phase - 1, 1 - gait.swing
        moving = max(_largest(gait.command), _largest(gait.velocity)) > _STILL
        gait.stepping = moving or max(_misplacement(gait, 0), _misplacement(gait, 1)) > _PLACED
        if not gait.stepping:
            put(gait.velocity, 0, (0.0, 0.0, 0.0))


@kernel
def _pose(gait: Record, frame: Array) -> Vector:
    """Write the pose for the present state, and return where its centre of mass should be."""
    yaw = gait.base[2]
    balance_point = add(vector_at(gait.base, 0), turn((0.0, _sway(gait)[0], 0.0), yaw))
    x, y, _ = add(balance_point, turn(vector_at(gait.shift, 0), yaw))
    # The pelvis sinks as far as it must for both legs to reach, without locking a knee.
    span = 0.5 * gait.step_time * math.hypot(gait.velocity[0], gait.velocity[1])
    for side in range(2):
        under_hip = add((x, y, 0.0), turn((_SOLE_AHEAD, (1 - 2 * side) * _HIP_OUT, 0.0), yaw))
        span = max(span, math.hypot(under_hip[0] - gait.feet[side, 0], under_hip[1] - gait.feet[side, 1]))
    pelvis = x, y, min(gait.height, _HIP_DROP + math.sqrt(_LEG_LENGTH**2 - min(span, 0.7 * _LEG_LENGTH) ** 2))
    rotation = from_euler(gait.tilt[0], gait.tilt[1], yaw)
    put(frame, POSITION, pelvis)
    put(frame, ROTATION, rotation)
    put(frame, JOINTS + WAIST, gait.upper_body)
    put(frame, CONTACTS, gait.contacts)
    put(frame, GRIPPERS, gait.grippers)
    for side in range(2):
        foot = gait.feet[side]
        swinging = gait.stepping and side == gait.swing
        lift = gait.lift * math.sin(math.pi * _swing_fraction(gait)) ** 2 if swinging else 0.0
        solve_leg(pelvis, rotation, (foot[0], foot[1], lift), from_euler(0.0, 0.0, foot[2]), side, frame[JOINTS:])
        frame[JOINTS + LEFT_ARM + side * ARM_JOINTS] += _arm_swing(gait, side)
    return balance_point


@kernel
def _sway(gait: Record) -> tuple[float, float]:
    """Leftward offset and speed of the centre of mass. The amplitude is an inverted pendulum's."""
    if not gait.stepping:
        return 0.0, 0.0
    amplitude = (gait.swing - 0.5) * gait.stance_width * (1 - 1 / math.cosh(_PENDULUM_RATE * gait.step_time / 2))
    angle = math.pi * gait.phase
    return amplitude * math.sin(angle), amplitude * math.cos(angle) * math.pi / gait.step_time


@kernel
def _arm_swing(gait: Record, side: int) -> float:
    lead = turn(subtract(vector_at(gait.feet[side], 0), vector_at(gait.feet[1 - side], 0)), -gait.base[2])[0]
    return gait.arm_swing * lead * (1 - max(gait.contacts[0], gait.contacts[1]))


@kernel
def _swing_fraction(gait: Record) -> float:
    return clamp((gait.phase - _LIFT_OFF) / (_TOUCH_DOWN - _LIFT_OFF), 0.0, 1.0)


@kernel
def _base_after(gait: Record, seconds: float) -> Vector:
    travel = scale(vector_at(gait.velocity, 0), seconds)
    return add(vector_at(gait.base, 0), turn(travel, gait.base[2] + travel[2] / 2))


@kernel
def _place(gait: Record, side: int, seconds: float) -> Vector:
    """Where a foot belongs, beside the base as it will be `seconds` from now."""
    base = _base_after(gait, seconds)
    return add(base, turn((0.0, (0.5 - side) * gait.stance_width, 0.0), base[2]))


@kernel
def _misplacement(gait: Record, side: int) -> float:
    x, y, yaw = subtract(_place(gait, side, gait.step_time), vector_at(gait.feet[side], 0))
    return max(math.hypot(x, y), _METRES_PER_RADIAN * abs(yaw))


@kernel
def _centre_of_mass(frame: Array) -> Vector:
    return centre_of_mass(vector_at(frame, POSITION), quaternion_at(frame, ROTATION), frame[JOINTS:])


@kernel
def _largest(velocity: Array) -> float:
    return max(abs(velocity[0]), abs(velocity[1]), abs(velocity[2]))
