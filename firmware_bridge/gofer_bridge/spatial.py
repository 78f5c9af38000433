"""Vectors and wxyz quaternions as tuples, so that kernels keep them in registers. Euler angles mean Rz Ry Rx."""

import math

import numpy as np

from gofer_bridge.compiled import Array, kernel

type Vector = tuple[float, float, float]
type Quaternion = tuple[float, float, float, float]
type Pose = tuple[Vector, Quaternion]


@kernel
def vector_at(values: Array, start: int) -> Vector:
    return values[start], values[start + 1], values[start + 2]


@kernel
def quaternion_at(values: Array, start: int) -> Quaternion:
    return values[start], values[start + 1], values[start + 2], values[start + 3]


@kernel
def put(target: Array, start: int, values: Array | tuple[float, ...]) -> None:
    """Copy `values` into `target`, from index `start` on."""
    for i in range(len(values)):
        target[start + i] = values[i]


@kernel
def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def smoothstep(fraction: float) -> float:
    """From 0 at 0 to 1 at 1, flat at both ends and beyond."""
    x = clamp(fraction, 0.0, 1.0)
    return x * x * (3 - 2 * x)


@kernel
def wrap(angle: float) -> float:
    """The same angle within ±pi."""
    return (angle + math.pi) % math.tau - math.pi


@kernel
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@kernel
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def scale(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def norm(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@kernel
def turn(a: Vector, yaw: float) -> Vector:
    """Rotate about z. A negative heading takes a world vector into the heading frame."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    return cos * a[0] - sin * a[1], sin * a[0] + cos * a[1], a[2]


@kernel
def multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


@kernel
def inverse(q: Quaternion) -> Quaternion:
    return q[0], -q[1], -q[2], -q[3]


@kernel
def rotate(q: Quaternion, a: Vector) -> Vector:
    axis = q[1], q[2], q[3]
    twice = scale(cross(axis, a), 2.0)
    return add(add(a, scale(twice, q[0])), cross(axis, twice))


@kernel
def pose_at(values: Array, start: int) -> Pose:
    return vector_at(values, start), quaternion_at(values, start + 3)


@kernel
def compose(a: Pose, b: Pose) -> Pose:
    """`b`, which is given in `a`'s frame, in the frame that `a` is given in."""
    return add(a[0], rotate(a[1], b[0])), multiply(a[1], b[1])


@kernel
def inverse_pose(a: Pose) -> Pose:
    return rotate(inverse(a[1]), scale(a[0], -1.0)), inverse(a[1])


@kernel
def about(axis: Vector, angle: float) -> Quaternion:
    """The rotation by `angle` about a unit axis."""
    sin = math.sin(angle / 2)
    return math.cos(angle / 2), axis[0] * sin, axis[1] * sin, axis[2] * sin


@kernel
def from_euler(roll: float, pitch: float, yaw: float) -> Quaternion:
    return multiply(about((0.0, 0.0, 1.0), yaw), multiply(about((0.0, 1.0, 0.0), pitch), about((1.0, 0.0, 0.0), roll)))


@kernel
def yaw_of(q: Quaternion) -> float:
    return math.atan2(2 * (q[0] * q[3] + q[1] * q[2]), 1 - 2 * (q[2] * q[2] + q[3] * q[3]))


@kernel
def to_euler(q: Quaternion) -> Vector:
    """Roll, pitch and yaw."""
    roll = math.atan2(2 * (q[0] * q[1] + q[2] * q[3]), 1 - 2 * (q[1] * q[1] + q[2] * q[2]))
    return roll, math.asin(clamp(2 * (q[0] * q[2] - q[3] * q[1]), -1.0, 1.0)), yaw_of(q)


@kernel
def rotation_between(a: Quaternion, b: Quaternion) -> Vector:
    """The shortest rotation from `a` to `b`, as axis times angle in `a`'s frame."""
    q = multiply(inverse(a), b)
    sin = norm((q[1], q[2], q[3]))
    angle_per_sin = 2 * math.atan2(sin, abs(q[0])) / max(sin, 1e-12)
    return scale((q[1], q[2], q[3]), math.copysign(angle_per_sin, q[0]))


@kernel
def slerp(a: Quaternion, b: Quaternion, fraction: float) -> Quaternion:
    """Along the shortest arc, keeping the sign of `a`."""
    arc = rotation_between(a, b)
    angle = norm(arc)
    return multiply(a, about(scale(arc, 1 / max(angle, 1e-12)), angle * fraction))


def matrix_of(q: Quaternion) -> Array:
    return np.array([rotate(q, axis) for axis in ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))]).T
