"""The state estimator: a contact-aided Kalman filter on the IMU and the legs' kinematics.

Orientation comes from the IMU's own filter, which leaves a linear problem. The state x holds the IMU's position p and
velocity v, the accelerometer's bias b, and both soles' positions; P is its covariance. The accelerometer drives the
prediction. Each leg then measures its sole's place relative to p, and a planted one also says that its sole is still
and on the floor. The G1 has no foot sensors, so contact is judged from the leg's torques and the sole's height.

The world frame starts under the pelvis, facing where it faces, with the floor at z = 0. The floor is taken to be level.
"""

import math

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.robot.description import (
    GRAVITY,
    IMU_IN_PELVIS,
    LEG_JOINTS,
    SOLE_HALF_LENGTH,
    SOLE_HALF_WIDTH,
    SOLE_IN_FOOT,
    X,
    Y,
    Z,
)
from gofer_bridge.robot.kinematics import TOTAL_MASS, chain_jacobian
from gofer_bridge.spatial import (
    Quaternion,
    Vector,
    about,
    add,
    cross,
    multiply,
    put,
    quaternion_at,
    rotate,
    scale,
    smoothstep,
    subtract,
    turn,
    vector_at,
    wrap,
    yaw_of,
)

_P, _V, _B, _FEET, _SIZE = 0, 3, 6, 9, 15

ESTIMATE = np.dtype(
    [
        ("time", "f8"),
        ("position", "f8", 3),  # of the pelvis
        ("orientation", "f8", 4),
        ("velocity", "f8", 3),  # in the world frame
        ("heading", "f8"),  # yaw that keeps counting past a full turn
        ("contact", "f8", 2),  # trust in each foot, from 0 to 1
    ]
)

_LEG = np.dtype([("sole", "f8", 3), ("velocity", "f8", 3), ("clearance", "f8"), ("load", "f8")])
FILTER = np.dtype(
    [
        ("estimate", ESTIMATE),
        ("started", "?"),
        ("yaw_offset", "f8"),  # from the IMU's heading to the world's
        ("x", "f8", _SIZE),
        ("P", "f8", (_SIZE, _SIZE)),
        # Working space.
        ("legs", _LEG, 2),
        ("gain", "f8", _SIZE),
        ("jacobian", "f8", (LEG_JOINTS, 6)),
        ("system", "f8", (6, 7)),
    ]
)
"""All that the filter knows. A zeroed record starts afresh; a copy carries on where the original was."""

# Process noise, as variance gained each second.
_ACCELERATION_NOISE = 0.05**2
_BIAS_NOISE = 0.005**2
_PLANTED_NOISE, _SWINGING_NOISE = 0.001**2, 1.0
# Measurement noise, as variance times seconds, so that the filter behaves the same at any rate.
_KINEMATICS_NOISE = 0.0002**2
_STILLNESS_NOISE = 0.05**2  # loose, since a foot that rolls from heel to toe is not still
_FLOOR_NOISE = 0.001**2

_LONGEST_STEP = 0.02  # s. Across a longer gap the legs are a better guide than one accelerometer reading.
_LOAD_SHARE = (0.15, 0.45)  # of both legs' load, between which trust goes from none to full
_HEIGHT_BAND = 0.03  # m above the lower sole, at which trust is gone
_LOAD_FLOOR = 0.02 * TOTAL_MASS * GRAVITY  # N. Locked knees carry weight with no torque; height then decides.
_WRENCH_DAMPING = 1e-4


@kernel
def update(filter: Record, state: Record) -> float:
    """Take in one `STATE` and refresh `filter.estimate`. Returns the weight on the feet, in newtons."""
    estimate = filter.estimate
    if not filter.started:
        filter.yaw_offset = -yaw_of(quaternion_at(state.orientation, 0))
    rotation = multiply(about(Z, filter.yaw_offset), quaternion_at(state.orientation, 0))
    imu, spin = rotate(rotation, IMU_IN_PELVIS), rotate(rotation, vector_at(state.gyro, 0))
    for side in range(2):
        _measure_leg(filter, state, side, scale(imu, -1.0), rotation, spin)
    _judge_contact(filter)

    if not filter.started:
        _start(filter, imu)
    elif state.time > estimate.time:
        dt = min(state.time - estimate.time, _LONGEST_STEP)
        _predict(filter, rotation, vector_at(state.accelerometer, 0), dt)
        for side in range(2):
            _correct_with_leg(filter, side, dt)

    estimate.time = state.time
    put(estimate.position, 0, subtract(vector_at(filter.x, _P), imu))
    put(estimate.velocity, 0, subtract(vector_at(filter.x, _V), cross(spin, imu)))
    put(estimate.orientation, 0, rotation)
    estimate.heading += wrap(yaw_of(rotation) - estimate.heading)
    return float(filter.legs[0].load + filter.legs[1].load - 2 * _LOAD_FLOOR)


@kernel
def relocate(filter: Record, shift: Vector, yaw: float) -> None:
    """Turn the estimated robot about its pelvis, then shift it. The next `update` shows the result."""
    x, pelvis = filter.x, vector_at(filter.estimate.position, 0)
    for point in (_P, _FEET, _FEET + 3):
        put(x, point, add(add(pelvis, shift), turn(subtract(vector_at(x, point), pelvis), yaw)))
    put(x, _V, turn(vector_at(x, _V), yaw))
    put(filter.estimate.position, 0, add(pelvis, shift))
    filter.yaw_offset += yaw


@kernel
def set_velocity(filter: Record, velocity: Vector) -> None:
    """For a robot that is already moving when the filter starts."""
    put(filter.x, _V, velocity)


@kernel
def _start(filter: Record, imu: Vector) -> None:
    height = -min(_underside(filter.legs[0]), _underside(filter.legs[1]))
    put(filter.x, _P, (imu[0], imu[1], height))
    for side in range(2):
        put(filter.x, _FEET + 3 * side, add(vector_at(filter.x, _P), vector_at(filter.legs[side].sole, 0)))
    for i in range(_V, _FEET):
        filter.P[i, i] = 0.1**2
    filter.started = True


@kernel
def _measure_leg(
    filter: Record, state: Record, side: int, position: Vector, rotation: Quaternion, spin: Vector
) -> None:
    """A sole's place and velocity relative to the IMU, in world axes, and the weight on it."""
    leg, jacobian = filter.legs[side], filter.jacobian
    first = side * LEG_JOINTS
    sole, rotation = chain_jacobian(position, rotation, state.joints, first, SOLE_IN_FOOT, jacobian)
    velocity = cross(spin, sole)
    for i in range(LEG_JOINTS):
        velocity = add(velocity, scale(vector_at(jacobian[i], 0), state.speeds[first + i]))
    put(leg.sole, 0, sole)
    put(leg.velocity, 0, velocity)
    leg.clearance = SOLE_HALF_LENGTH * abs(rotate(rotation, X)[2]) + SOLE_HALF_WIDTH * abs(rotate(rotation, Y)[2])
    leg.load = max(_upward_force(jacobian, state.torques[first:], filter.system), 0.0) + _LOAD_FLOOR


@kernel
def _upward_force(jacobian: Array, torques: Array, system: Array) -> float:
    """The floor's push, from J^T wrench = -torques by damped least squares. The unknowns end with the upward force."""
    for row in range(6):
        for column in range(7):
            total = _WRENCH_DAMPING if row == column else 0.0
            for joint in range(LEG_JOINTS):
                other = -torques[joint] if column == 6 else jacobian[joint, (column + 3) % 6]
                total += jacobian[joint, (row + 3) % 6] * other
            system[row, column] = total
    for pivot in range(5):
        for row in range(pivot + 1, 6):
            factor = system[row, pivot] / system[pivot, pivot]
            for column in range(pivot, 7):
                system[row, column] -= factor * system[pivot, column]
    return system[5, 6] / system[5, 5]


@kernel
def _judge_contact(filter: Record) -> None:
    for side in range(2):
        leg, other = filter.legs[side], filter.legs[1 - side]
        loaded = smoothstep((leg.load / (leg.load + other.load) - _LOAD_SHARE[0]) / (_LOAD_SHARE[1] - _LOAD_SHARE[0]))
        low = 1 - smoothstep((_underside(leg) - _underside(other)) / _HEIGHT_BAND)
        filter.estimate.contact[side] = loaded * low


@kernel
def _underside(leg: Record) -> float:
    return leg.sole[2] - leg.clearance


@kernel
def _predict(filter: Record, rotation: Quaternion, accelerometer: Vector, dt: float) -> None:
    x, P = filter.x, filter.P
    acceleration = subtract(rotate(rotation, subtract(accelerometer, vector_at(x, _B))), (0.0, 0.0, GRAVITY))
    for i in range(3):
        x[_V + i] += dt * acceleration[i]
        x[_P + i] += dt * x[_V + i]
    for row in range(_SIZE):
        _transition(P[row], rotation, dt)
    for column in range(_SIZE):
        _transition(P[:, column], rotation, dt)
    for i in range(3):
        P[_V + i, _V + i] += dt * _ACCELERATION_NOISE
        P[_B + i, _B + i] += dt * _BIAS_NOISE
        for side in range(2):
            doubt = (1 - filter.estimate.contact[side]) ** 4
            P[_FEET + 3 * side + i, _FEET + 3 * side + i] += dt * (_PLANTED_NOISE + doubt * _SWINGING_NOISE)


@kernel
def _transition(error: Array, rotation: Quaternion, dt: float) -> None:
    """Multiply by the transition matrix, in place."""
    from_bias = rotate(rotation, vector_at(error, _B))
    for i in range(3):
        error[_V + i] -= dt * from_bias[i]
        error[_P + i] += dt * error[_V + i]


@kernel
def _correct_with_leg(filter: Record, side: int, dt: float) -> None:
    leg, foot = filter.legs[side], _FEET + 3 * side
    for i in range(3):
        _correct(filter, foot + i, _P + i, leg.sole[i], _KINEMATICS_NOISE / dt)
    trust = filter.estimate.contact[side] ** 2
    if trust > 0:
        for i in range(3):
            _correct(filter, _V + i, -1, -leg.velocity[i], _STILLNESS_NOISE / dt / trust)
        _correct(filter, foot + 2, -1, leg.clearance, _FLOOR_NOISE / dt / trust)


@kernel
def _correct(filter: Record, plus: int, minus: int, measured: float, variance: float) -> None:
    """One scalar measurement of x[plus] - x[minus], or of x[plus] alone if `minus` is negative."""
    x, P, gain = filter.x, filter.P, filter.gain
    weight = 1.0 if minus >= 0 else 0.0
    for i in range(_SIZE):
        gain[i] = P[plus, i] - weight * P[minus, i]
    spread = math.sqrt(gain[plus] - weight * gain[minus] + variance)
    surprise = (measured - x[plus] + weight * x[minus]) / spread
    for i in range(_SIZE):
        gain[i] /= spread
        x[i] += gain[i] * surprise
    for i in range(_SIZE):
        for j in range(_SIZE):
            P[i, j] -= gain[i] * gain[j]
