"""The 29-joint G1 as numbers: links, joints and motors, in Unitree's SDK order.

The figures are Unitree's (see NOTICE). Only the left side is written out; the right is its mirror image.
"""

from dataclasses import dataclass, replace

import numpy as np

from gofer_bridge.spatial import Vector

X, Y, Z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
HIP_TILT = 0.1749
"""rad. The hip's roll and yaw axes lean back by this much, and the knee leans forward again."""


@dataclass(frozen=True)
class Motor:
    """Where Unitree's 29-joint variants differ, the torque limit is the weaker one."""

    armature: float  # kg m^2
    torque_limit: float  # Nm
    top_speed: float  # rad/s


@dataclass(frozen=True)
class Link:
    """A link and the joint that carries it."""

    name: str
    offset: Vector  # m, from the parent link
    axis: Vector
    limits: tuple[float, float]  # rad
    motor: Motor
    tilt: Vector = (0.0, 0.0, 0.0)  # roll, pitch and yaw against the parent at zero angle


@dataclass(frozen=True)
class Mass:
    kilograms: float
    centre: Vector  # m
    inertia: tuple[float, float, float, float, float, float]  # g m^2: xx, yy, zz, xy, xz, yz


_HIP, _KNEE = Motor(0.01018, 88, 32), Motor(0.0251, 139, 20)
_ANKLE, _SHOULDER, _WRIST = Motor(0.00722, 35, 30), Motor(0.00361, 25, 37), Motor(0.00425, 5, 27)

_LEG = (
    Link("hip_pitch", (0.0, 0.064452, -0.1027), Y, (-2.5307, 2.8798), _HIP),
    Link("hip_roll", (0.0, 0.052, -0.030465), X, (-0.5236, 2.9671), _KNEE, (0.0, -HIP_TILT, 0.0)),
    Link("hip_yaw", (0.025001, 0.0, -0.12412), Z, (-2.7576, 2.7576), _HIP),
    Link("knee", (-0.078273, 0.0021489, -0.17734), Y, (-0.087267, 2.8798), _KNEE, (0.0, HIP_TILT, 0.0)),
    Link("ankle_pitch", (0.0, -0.000094445, -0.30001), Y, (-0.87267, 0.5236), _ANKLE),
    Link("ankle_roll", (0.0, 0.0, -0.017558), X, (-0.2618, 0.2618), _ANKLE),
)
_WAIST = (
    Link("waist_yaw", (0.0, 0.0, 0.0), Z, (-2.618, 2.618), _HIP),
    Link("waist_roll", (-0.0039635, 0.0, 0.044), X, (-0.52, 0.52), _ANKLE),
    Link("waist_pitch", (0.0, 0.0, 0.0), Y, (-0.52, 0.52), _ANKLE),
)
_ARM = (
    Link("shoulder_pitch", (0.0039563, 0.10022, 0.24778), Y, (-3.0892, 2.6704), _SHOULDER, (0.27931, 0.0, 0.0)),
    Link("shoulder_roll", (0.0, 0.038, -0.013831), X, (-1.5882, 2.2515), _SHOULDER, (-0.27925, 0.0, 0.0)),
    Link("shoulder_yaw", (0.0, 0.00624, -0.1032), Z, (-2.618, 2.618), _SHOULDER),
    Link("elbow", (0.015783, 0.0, -0.080518), Y, (-1.0472, 2.0944), _SHOULDER),
    Link("wrist_roll", (0.1, 0.00188791, -0.01), X, (-1.97222, 1.97222), _SHOULDER),
    Link("wrist_pitch", (0.038, 0.0, 0.0), Y, (-1.61443, 1.61443), _WRIST),
    Link("wrist_yaw", (0.046, 0.0, 0.0), Z, (-1.61443, 1.61443), _WRIST),
)

MASSES = {
    "pelvis": Mass(3.813, (0.0, 0.0, -0.0761), (10.55, 9.309, 7.918, 0.0, 0.0021, 0.0)),
    "hip_pitch": Mass(1.35, (0.0027, 0.0478, -0.0261), (1.811, 1.419, 1.281, 0.0368, -0.0344, 0.171)),
    "hip_roll": Mass(1.52, (0.0298, -0.001, -0.0879), (2.377, 2.412, 1.659, -0.0038, -0.3908, 0.0184)),
    "hip_yaw": Mass(1.702, (-0.0577, -0.011, -0.1508), (5.777, 7.612, 3.149, -0.5411, -2.395, -0.7072)),
    "knee": Mass(1.932, (0.0055, 0.004, -0.1207), (11.33, 11.28, 1.517, 0.0482, -0.0449, -0.7146)),
    "ankle_pitch": Mass(0.074, (-0.0073, 0.0, 0.0111), (0.0084, 0.0189, 0.0126, 0.0, -0.0029, 0.0)),
    "ankle_roll": Mass(0.608, (0.0265, 0.0, -0.0164), (0.2231, 1.616, 1.667, 0.0002, 0.0891, -0.0001)),
    "waist_yaw": Mass(0.214, (0.0035, 0.0002, 0.018), (0.1067, 0.1042, 0.1625, 0.0027, -0.0076, -0.0002)),
    "waist_roll": Mass(0.086, (0.0, 0.0, 0.0), (0.0071, 0.0063, 0.0082, 0.0, 0.0, 0.0)),
    "waist_pitch": Mass(7.818, (0.002, 0.0003, 0.1846), (121.7, 109.8, 27.52, 0.0311, -3.742, -0.0155)),
    "shoulder_pitch": Mass(0.718, (0.0, 0.0359, -0.0116), (0.4291, 0.453, 0.423, -0.0092, 0.0064, 0.0226)),
    "shoulder_roll": Mass(0.643, (-0.0002, 0.0073, -0.0632), (0.6177, 0.6912, 0.3894, -0.001, 0.0087, -0.0053)),
    "shoulder_yaw": Mass(0.734, (0.0108, -0.0029, -0.072), (0.9988, 1.06, 0.4354, 0.0079, 0.1412, -0.0286)),
    "elbow": Mass(0.6, (0.065, 0.0045, -0.0101), (0.2891, 0.4152, 0.4197, 0.0653, 0.0172, -0.0056)),
    "wrist_roll": Mass(0.08544, (0.0171, 0.0005, 0.0), (0.0482, 0.0372, 0.0548, -0.0042, 0.0, 0.0)),
    "wrist_pitch": Mass(0.484, (0.023, -0.0011, -0.0011), (0.1658, 0.4295, 0.4295, -0.0123, 0.0123, 0.0008)),
    "wrist_yaw": Mass(0.2546, (0.0708, 0.0002, 0.0016), (0.1504, 0.6431, 0.5601, 0.0376, -0.003, 0.0038)),
    "bare_wrist_yaw": Mass(0.08458, (0.022, 0.0005, 0.0005), (0.0493, 0.0597, 0.0393, -0.0005, 0.0045, 0.0004)),
    "gripper": Mass(0.19138, (0.0439, 0.0, 0.0), (0.0748, 0.0586, 0.0394, 0.0, 0.0, 0.0)),
    "finger": Mass(0.08678, (0.0735, 0.0112, 0.0), (0.0256, 0.0145, 0.036, 0.0, 0.0, 0.0)),
}
"""By the left side's link, without its prefix. `waist_pitch` is the torso and head; `wrist_yaw` includes the palm."""


def mass_of(name: str) -> Mass:
    """The entry of `MASSES` for a link of either side."""
    mass = MASSES[name.removeprefix("left_").removeprefix("right_")]
    if not name.startswith("right_"):
        return mass
    (x, y, z), (xx, yy, zz, xy, xz, yz) = mass.centre, mass.inertia
    return Mass(mass.kilograms, (x, -y, z), (xx, yy, zz, -xy, xz, -yz))


def _left(link: Link) -> Link:
    return replace(link, name=f"left_{link.name}")


def _right(link: Link) -> Link:
    (x, y, z), (low, high), (roll, pitch, yaw) = link.offset, link.limits, link.tilt
    limits = link.limits if link.axis == Y else (-high, -low)
    return replace(link, name=f"right_{link.name}", offset=(x, -y, z), limits=limits, tilt=(-roll, pitch, -yaw))


LINKS = (*map(_left, _LEG), *map(_right, _LEG), *_WAIST, *map(_left, _ARM), *map(_right, _ARM))
JOINT_NAMES = tuple(f"{link.name}_joint" for link in LINKS)
JOINT_COUNT = len(LINKS)

LEG_JOINTS, ARM_JOINTS = len(_LEG), len(_ARM)
LEFT_LEG, RIGHT_LEG, WAIST, LEFT_ARM, RIGHT_ARM = 0, 6, 12, 15, 22
"""The first joint of each chain. Wherever a `side` is passed, 0 is left and 1 is right."""

LOWER_LIMITS, UPPER_LIMITS = np.array([link.limits for link in LINKS]).T.copy()
TORQUE_LIMITS = np.array([link.motor.torque_limit for link in LINKS], float)
TOP_SPEEDS = np.array([link.motor.top_speed for link in LINKS], float)

MIRROR_JOINTS = np.r_[RIGHT_LEG:WAIST, LEFT_LEG:RIGHT_LEG, WAIST:LEFT_ARM, RIGHT_ARM:JOINT_COUNT, LEFT_ARM:RIGHT_ARM]
MIRROR_SIGNS = np.array([1.0 if link.axis == Y else -1.0 for link in LINKS])
"""`joints[MIRROR_JOINTS] * MIRROR_SIGNS` is the same posture with left and right exchanged."""
MIRROR_POSE = np.array([1, -1, 1, 1, -1, 1, -1])  # the same for a position and a quaternion

IMU_IN_PELVIS = (0.04525, 0.0, -0.08339)
SOLE_IN_FOOT = (0.035, 0.0, -0.035)
SOLE_HALF_LENGTH, SOLE_HALF_WIDTH = 0.085, 0.025
PALM_IN_WRIST = (0.1, 0.0, 0.0)
PALM_HALF_SIZE = (0.055, 0.015, 0.04)
HEAD_IN_TORSO = (0.0, 0.0, 0.42)

GRIPPER_IN_WRIST = (0.0415, 0.0, 0.0)
PINCH_IN_WRIST = (0.166, 0.0, 0.0)  # between the fingers, 15 mm from their tips
FINGER_TRAVEL = (-0.02, 0.0245)  # m, closed to open
FINGER_FORCE_LIMIT = 20.0  # N
FINGER_SPEED_LIMIT = 0.2  # m/s

VARIANTS = (5, 11, 13, 15)
"""The values of `mode_machine` that mean 29 free joints."""
OTHER_VARIANTS = dict.fromkeys((6, 12, 14, 16), "a G1 with a locked waist") | dict.fromkeys((4, 10), "a 23-joint G1")

GRAVITY = 9.81
