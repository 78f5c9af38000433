"""The six joint angles that put a sole at a given pose.

The hip's roll and yaw axes meet at a point H. Given H the solution is closed: the knee and ankle pitch axes are
parallel, so the leg lies in one plane, which holds H, the ankle and the foot's long axis; the law of cosines gives the
knee; and the thigh's rotation splits into the three hip angles. H lies 4 cm off the hip pitch axis and so moves a
little with the answer. The formula is applied up to five times, which leaves the sole within 1 mm.
"""

import math

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.robot.description import HIP_TILT, LEG_JOINTS, LINKS, LOWER_LIMITS, SOLE_IN_FOOT, UPPER_LIMITS, X, Y
from gofer_bridge.spatial import (
    Quaternion,
    Vector,
    about,
    add,
    clamp,
    cross,
    dot,
    inverse,
    multiply,
    norm,
    rotate,
    scale,
    subtract,
)

_PASSES, _CLOSE_ENOUGH = 5, 2e-3  # rad of hip pitch, which moves H by under 0.1 mm
_HIP_PITCH, _HIP_ROLL, _HIP_YAW, _KNEE, _ANKLE_PITCH, _ANKLE_ROLL = (link.offset for link in LINKS[:LEG_JOINTS])
_H_FROM_PITCH_AXIS = (
    _HIP_ROLL[0] + _HIP_YAW[0] * math.cos(HIP_TILT),
    0.0,
    _HIP_ROLL[2] + _HIP_YAW[0] * math.sin(HIP_TILT),
)
_THIGH = math.hypot(_KNEE[0], _HIP_YAW[2] + _KNEE[2])
_THIGH_LEAN = math.atan2(-_KNEE[0], -_HIP_YAW[2] - _KNEE[2])  # of the line from H to the knee, against the yaw axis
_SHIN = -_ANKLE_PITCH[2]
_PLANE_OFFSET = _KNEE[1] + _ANKLE_PITCH[1]


@kernel
def solve_leg(
    pelvis: Vector, pelvis_rotation: Quaternion, sole: Vector, sole_rotation: Quaternion, side: int, joints: Array
) -> None:
    """Write one leg's angles into `joints`, within their limits. Out of reach, the leg points at the target."""
    outward = 1.0 - 2 * side
    foot = multiply(inverse(pelvis_rotation), sole_rotation)
    ankle = subtract(rotate(inverse(pelvis_rotation), subtract(sole, pelvis)), rotate(foot, SOLE_IN_FOOT))
    toe = rotate(foot, X)
    pitch_axis = (_HIP_PITCH[0], outward * (_HIP_PITCH[1] + _HIP_ROLL[1]), _HIP_PITCH[2])

    hip_pitch = -0.4
    for _ in range(_PASSES):
        reach = subtract(ankle, add(pitch_axis, rotate(about(Y, hip_pitch), _H_FROM_PITCH_AXIS)))
        across = cross(toe, reach)
        lean = outward * _PLANE_OFFSET / norm(across)
        across = scale(across, 1 / norm(across))
        normal = add(scale(across, math.sqrt(1 - lean * lean)), scale(cross(across, toe), lean))
        up = cross(toe, normal)

        forward, down = dot(reach, toe), -dot(reach, up) + _ANKLE_ROLL[2]
        length = min(math.hypot(forward, down), _THIGH + _SHIN - 1e-6)
        bend = math.acos(clamp((length**2 - _THIGH**2 - _SHIN**2) / (2 * _THIGH * _SHIN), -1.0, 1.0))
        opening = math.atan2(_SHIN * math.sin(bend), _THIGH + _SHIN * math.cos(bend))
        thigh_pitch = -math.atan2(forward, down) - opening - _THIGH_LEAN  # about `normal`, from the foot

        # The thigh's rotation is Ry(hip_pitch - HIP_TILT) Rx(hip_roll) Rz(hip_yaw).
        thigh_z = add(scale(toe, math.sin(thigh_pitch)), scale(up, math.cos(thigh_pitch)))
        assumed, hip_pitch = hip_pitch, math.atan2(thigh_z[0], thigh_z[2]) + HIP_TILT
        if abs(hip_pitch - assumed) < _CLOSE_ENOUGH:
            break

    sole_left = rotate(foot, Y)
    angles = (
        hip_pitch,
        -math.asin(clamp(thigh_z[1], -1.0, 1.0)),
        math.atan2(cross(normal, thigh_z)[1], normal[1]),
        bend + _THIGH_LEAN - HIP_TILT,
        -thigh_pitch - bend - _THIGH_LEAN,
        math.atan2(dot(sole_left, up), dot(sole_left, normal)),
    )
    for i in range(LEG_JOINTS):
        joint = side * LEG_JOINTS + i
        joints[joint] = clamp(angles[i], LOWER_LIMITS[joint], UPPER_LIMITS[joint])
