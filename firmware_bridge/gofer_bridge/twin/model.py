"""The G1 as a MuJoCo model, built from its description."""

import enum
from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np

from gofer_bridge.messages import LINK_PERIOD
from gofer_bridge.robot import description as g1
from gofer_bridge.robot.meshes import meshes
from gofer_bridge.scene import Box, Shape, Solid
from gofer_bridge.spatial import from_euler

GEOM_TYPES = {
    Shape.BOX: mujoco.mjtGeom.mjGEOM_BOX,
    Shape.CYLINDER: mujoco.mjtGeom.mjGEOM_CYLINDER,
    Shape.ELLIPSOID: mujoco.mjtGeom.mjGEOM_ELLIPSOID,
}
COLLIDER_GROUP, MESH_GROUP = 3, 2
SCENERY = "scenery/"  # begins the name of all that comes from it
_FINGER_STIFFNESS = 10000.0  # N/m. Unitree's gain, 5 Nm/rad over 5 rad of travel, comes to three times this.
_BOX_IMPEDANCE, _BOX_CONTACT_TIME = (
    0.99,
    0.01,
)  # under MuJoCo's softer defaults a held box creeps, however firm the grip


class Hands(enum.Enum):
    PALMS = "palms"
    GRIPPERS = "grippers"


class _Part(enum.IntFlag):
    """Collision classes. Everything hits the world, the legs hit each other, and forearms and hands hit all else."""

    WORLD = 1
    LEFT_LEG = 2
    RIGHT_LEG = 4
    TRUNK = 8
    LEFT_HAND = 16
    RIGHT_HAND = 32


_HITS = {
    _Part.LEFT_LEG: _Part.RIGHT_LEG,
    _Part.LEFT_HAND: _Part.LEFT_LEG | _Part.RIGHT_LEG | _Part.TRUNK | _Part.RIGHT_HAND,
    _Part.RIGHT_HAND: _Part.LEFT_LEG | _Part.RIGHT_LEG | _Part.TRUNK,
}
_SOLE_RADIUS = 0.012
_SOLE_EDGES = [
    (_SOLE_RADIUS, (g1.SOLE_IN_FOOT[0] - g1.SOLE_HALF_LENGTH, y, z), (g1.SOLE_IN_FOOT[0] + g1.SOLE_HALF_LENGTH, y, z))
    for y in (-g1.SOLE_HALF_WIDTH, g1.SOLE_HALF_WIDTH)
    for z in [g1.SOLE_IN_FOOT[2] + _SOLE_RADIUS]
]
_CAPSULES: dict[str, list[tuple[float, Any, Any]]] = {  # radius and both ends
    "pelvis": [(0.07, (0, -0.01, -0.08), (0, 0.01, -0.08))],
    "hip_yaw": [(0.055, (0, 0, 0.06), (-0.06, 0, -0.17))],
    "knee": [(0.042, (0.01, 0, 0), (0.01, 0, -0.24))],
    "ankle_roll": _SOLE_EDGES,
    "waist_pitch": [(0.09, (0.01, 0, 0.08), (0.01, 0, 0.21)), (0.06, (0.01, 0, 0.38), (0.01, 0, 0.43))],
    "shoulder_yaw": [(0.035, (0, 0, 0.05), (0, 0, -0.08))],
    "elbow": [(0.03, (-0.01, 0, -0.01), (0.15, 0, -0.01))],
}


def physics_spec(
    solids: Iterable[Solid] = (),
    hands: Hands = Hands.PALMS,
    box: Box | None = None,
    timestep: float = LINK_PERIOD,
    scenery: Any = None,
) -> Any:
    """The free-floating robot on a floor, among `solids`. Its 29 actuators come first, limp until given gains.

    `scenery` is a MuJoCo spec to add, whose only joints are free ones.
    """
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.option.timestep = timestep
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    world = {"contype": 0, "conaffinity": int(_Part.WORLD)}
    # The floor's priority makes its friction the contact's, whatever touches it.
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), priority=1, **world)
    for solid in solids:
        spec.worldbody.add_geom(
            type=GEOM_TYPES[solid.shape], size=geom_size(solid), pos=solid.position, quat=solid.rotation, **world
        )
    _add_robot(spec, hands)
    if box:
        body = spec.worldbody.add_body(pos=box.position, quat=box.rotation)
        body.add_freejoint(name="box")
        geom = body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=box.half_size, mass=box.kilograms, priority=2)
        geom.friction[0], geom.solimp[:2], geom.solref[0] = box.friction, _BOX_IMPEDANCE, _BOX_CONTACT_TIME
    if scenery:
        _add_scenery(spec, scenery.copy())
    return spec


def geom_size(solid: Solid) -> tuple[float, float, float]:
    x, y, z = solid.half_size
    return (x, z, 0.0) if solid.shape is Shape.CYLINDER else (x, y, z)


def add_meshes(spec: Any, hands: Hands) -> None:
    for mesh in meshes():
        if mesh.part != "rubber_hand" or hands is Hands.PALMS:
            name = f"{mesh.link}/{mesh.part}"
            asset = spec.add_mesh(name=name, uservert=mesh.vertices.ravel(), userface=mesh.faces.ravel())
            asset.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            geom = spec.body(mesh.link).add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, group=MESH_GROUP)
            geom.contype, geom.conaffinity, geom.rgba = 0, 0, (*[mesh.shade] * 3, 1)


def _add_scenery(spec: Any, scenery: Any) -> None:
    """Things at rest sleep, and cost nothing until they are touched."""
    for index, body in enumerate(scenery.bodies):
        body.name = body.name or f"body {index}"
    for geom in scenery.geoms:
        if geom.contype or geom.conaffinity:
            geom.contype, geom.conaffinity = 0, int(_Part.WORLD)
    for joint in scenery.joints:
        for geom in joint.parent.find_all("geom"):
            geom.contype, geom.priority, geom.condim = geom.conaffinity, 2, 4
            geom.solimp[:2], geom.solref[0] = _BOX_IMPEDANCE, _BOX_CONTACT_TIME
    spec.option.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
    scenery.option = spec.option
    spec.attach(scenery, SCENERY, frame=spec.worldbody.add_frame())


def _add_robot(spec: Any, hands: Hands) -> None:
    pelvis = spec.worldbody.add_body(name="pelvis")
    pelvis.add_freejoint()
    _set_mass(pelvis, g1.mass_of("pelvis"))
    _add_capsules(pelvis, "pelvis", _Part.TRUNK)
    pelvis.add_site(name="imu", pos=g1.IMU_IN_PELVIS, group=COLLIDER_GROUP)
    spec.add_sensor(type=mujoco.mjtSensor.mjSENS_ACCELEROMETER, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu")

    chains = (
        (g1.LEFT_LEG, g1.RIGHT_LEG, "pelvis", _Part.LEFT_LEG),
        (g1.RIGHT_LEG, g1.WAIST, "pelvis", _Part.RIGHT_LEG),
        (g1.WAIST, g1.LEFT_ARM, "pelvis", _Part.TRUNK),
        (g1.LEFT_ARM, g1.RIGHT_ARM, "waist_pitch", _Part.LEFT_HAND),
        (g1.RIGHT_ARM, g1.JOINT_COUNT, "waist_pitch", _Part.RIGHT_HAND),
    )
    for first, stop, parent, part in chains:
        body = spec.body(parent)
        for link in g1.LINKS[first:stop]:
            body = body.add_body(name=link.name, pos=link.offset, quat=from_euler(*link.tilt))
            joint = body.add_joint(name=f"{link.name}_joint", axis=link.axis, range=link.limits)
            joint.armature = link.motor.armature
            _add_servo(spec, joint.name, link.motor.torque_limit)
            kind = link.name.removeprefix("left_").removeprefix("right_")
            _set_mass(body, g1.mass_of(link.name))
            _add_capsules(body, kind, _Part.WORLD if kind == "shoulder_yaw" else part)
    for side, part in (("left", _Part.LEFT_HAND), ("right", _Part.RIGHT_HAND)):
        wrist = spec.body(f"{side}_wrist_yaw")
        if hands is Hands.PALMS:
            _add_pad(wrist, part, g1.PALM_IN_WRIST, g1.PALM_HALF_SIZE)
        else:
            _add_gripper(spec, wrist, side, part)


def _add_gripper(spec: Any, wrist: Any, side: str, part: _Part) -> None:
    """A Dex1-1. Unitree gives its masses and travel; the boxes that stand for its shape are approximate."""
    _set_mass(wrist, g1.mass_of("bare_wrist_yaw"))
    base = wrist.add_body(name=f"{side}_gripper", pos=g1.GRIPPER_IN_WRIST)
    _set_mass(base, g1.mass_of("gripper"))
    _add_pad(base, part, (0.03, 0, 0), (0.03, 0.035, 0.025))
    for name, outward in (("right", -1), ("left", 1)):
        finger = base.add_body(name=f"{name}_finger_of_{side}_gripper")
        _set_mass(finger, g1.mass_of(f"{name}_finger"))
        slide = finger.add_joint(name=finger.name, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, outward, 0))
        # At full force this damping allows exactly the maker's top speed.
        slide.range, slide.damping[0] = g1.FINGER_TRAVEL, g1.FINGER_FORCE_LIMIT / g1.FINGER_SPEED_LIMIT
        _add_pad(finger, part, (0.1, outward * (0.005 - g1.FINGER_TRAVEL[0]), 0), (0.04, 0.005, 0.012))
        servo = _add_servo(spec, slide.name, g1.FINGER_FORCE_LIMIT)
        servo.gainprm[0], servo.biasprm[1] = _FINGER_STIFFNESS, -_FINGER_STIFFNESS


def _add_servo(spec: Any, joint: str, limit: float) -> Any:
    servo = spec.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=(-limit, limit))
    servo.biastype, servo.gainprm[0] = mujoco.mjtBias.mjBIAS_AFFINE, 0
    return servo


def _set_mass(body: Any, mass: g1.Mass) -> None:
    body.explicitinertial, body.mass, body.ipos = True, mass.kilograms, mass.centre
    body.fullinertia = np.divide(mass.inertia, 1000)


def _add_capsules(body: Any, kind: str, part: _Part) -> None:
    for radius, start, end in _CAPSULES.get(kind, ()):
        _add_collider(body, part, type=mujoco.mjtGeom.mjGEOM_CAPSULE, size=(radius, 0, 0), fromto=(*start, *end))


def _add_pad(body: Any, part: _Part, position: Any, half_size: Any) -> None:
    _add_collider(body, part, type=mujoco.mjtGeom.mjGEOM_BOX, pos=position, size=half_size, condim=4)


def _add_collider(body: Any, part: _Part, **shape: Any) -> None:
    hits = _Part.WORLD | _HITS.get(part, _Part.WORLD)
    body.add_geom(contype=int(hits), conaffinity=int(part & ~_Part.WORLD), group=COLLIDER_GROUP, **shape)
