"""Forward kinematics, without a physics engine."""

import numpy as np

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.robot.description import (
    ARM_JOINTS,
    JOINT_COUNT,
    LEFT_ARM,
    LEG_JOINTS,
    LINKS,
    PALM_IN_WRIST,
    SOLE_IN_FOOT,
    WAIST,
    mass_of,
)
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
    subtract,
    vector_at,
)

OFFSETS = np.array([link.offset for link in LINKS])
AXES = np.array([link.axis for link in LINKS])
# No link is tilted about more than one axis, so its roll, pitch and yaw are also its rotation vector.
TILTS = np.array([[np.cos(np.linalg.norm(link.tilt) / 2), *np.sin(np.divide(link.tilt, 2))] for link in LINKS])
_PELVIS = mass_of("pelvis")
_PELVIS_MASS, _PELVIS_CENTRE = _PELVIS.kilograms, _PELVIS.centre
_MASSES = np.array([mass_of(link.name).kilograms for link in LINKS])
_CENTRES = np.array([mass_of(link.name).centre for link in LINKS])
TOTAL_MASS = float(_PELVIS_MASS + _MASSES.sum())


@kernel
def follow(position: Vector, rotation: Quaternion, joints: Array, first: int, stop: int) -> tuple[Vector, Quaternion]:
    """From the pose of link `first`'s parent to the pose of link `stop - 1`, along one chain."""
    for joint in range(first, stop):
        position = add(position, rotate(rotation, vector_at(OFFSETS[joint], 0)))
        local = multiply(quaternion_at(TILTS[joint], 0), about(vector_at(AXES[joint], 0), joints[joint]))
        rotation = multiply(rotation, local)
    return position, rotation


@kernel
def chain_jacobian(
    position: Vector, rotation: Quaternion, joints: Array, first: int, tip: Vector, jacobian: Array
) -> tuple[Vector, Quaternion]:
    """Like `follow`, over `len(jacobian)` joints and on to the point `tip` of the last link.

    Row i of `jacobian` gets the tip's velocity and spin for a unit speed of joint `first + i`.
    """
    for i in range(len(jacobian)):
        position, rotation = follow(position, rotation, joints, first + i, first + i + 1)
        put(jacobian[i], 0, position)
        put(jacobian[i], 3, rotate(rotation, vector_at(AXES[first + i], 0)))
    position = add(position, rotate(rotation, tip))
    for i in range(len(jacobian)):
        put(jacobian[i], 0, cross(vector_at(jacobian[i], 3), subtract(position, vector_at(jacobian[i], 0))))
    return position, rotation


@kernel
def sole_pose(pelvis: Vector, rotation: Quaternion, joints: Array, side: int) -> tuple[Vector, Quaternion]:
    """The middle of the sole."""
    ankle, foot = follow(pelvis, rotation, joints, side * LEG_JOINTS, (side + 1) * LEG_JOINTS)
    return add(ankle, rotate(foot, SOLE_IN_FOOT)), foot


@kernel
def torso_pose(pelvis: Vector, rotation: Quaternion, joints: Array) -> tuple[Vector, Quaternion]:
    return follow(pelvis, rotation, joints, WAIST, LEFT_ARM)


@kernel
def palm_pose(torso: Vector, rotation: Quaternion, joints: Array, side: int) -> tuple[Vector, Quaternion]:
    first = LEFT_ARM + side * ARM_JOINTS
    wrist, hand = follow(torso, rotation, joints, first, first + ARM_JOINTS)
    return add(wrist, rotate(hand, PALM_IN_WRIST)), hand


@kernel
def centre_of_mass(pelvis: Vector, rotation: Quaternion, joints: Array) -> Vector:
    moment = scale(add(pelvis, rotate(rotation, _PELVIS_CENTRE)), _PELVIS_MASS)
    pose = torso = pelvis, rotation
    for joint in range(JOINT_COUNT):
        if joint == LEFT_ARM:
            torso = pose
        elif joint == LEFT_ARM + ARM_JOINTS:
            pose = torso
        elif joint in (LEG_JOINTS, WAIST):
            pose = pelvis, rotation
        pose = follow(pose[0], pose[1], joints, joint, joint + 1)
        moment = add(moment, scale(add(pose[0], rotate(pose[1], vector_at(_CENTRES[joint], 0))), _MASSES[joint]))
    return scale(moment, 1 / TOTAL_MASS)


def link_poses(qpos: Array) -> dict[str, tuple[Vector, Quaternion]]:
    """By name, for drawing."""
    poses, joints = {"pelvis": (vector_at(qpos, 0), quaternion_at(qpos, 3))}, qpos[7:]
    parents = dict.fromkeys((0, LEG_JOINTS, WAIST), "pelvis") | dict.fromkeys(
        (LEFT_ARM, LEFT_ARM + ARM_JOINTS), "waist_pitch"
    )
    for joint, link in enumerate(LINKS):
        poses[link.name] = follow(*poses[parents.get(joint, LINKS[joint - 1].name)], joints, joint, joint + 1)
    return poses
