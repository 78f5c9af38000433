from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gofer_bridge import spatial
from gofer_bridge.robot import description as g1
from gofer_bridge.robot import kinematics
from gofer_bridge.robot.leg_ik import solve_leg
from gofer_bridge.twin.model import physics_spec

angles = st.tuples(st.floats(-3, 3), st.floats(-1.5, 1.5), st.floats(-3, 3))
ORIGIN, LEVEL = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0)


@given(angles, angles)
def test_rotations_agree_with_scipy(first, second):
    a, b = spatial.from_euler(*first), spatial.from_euler(*second)
    scipy_a, scipy_b = Rotation.from_euler("xyz", first), Rotation.from_euler("xyz", second)
    assert spatial.to_euler(a) == pytest.approx(first, abs=1e-7)
    assert spatial.rotate(spatial.multiply(a, b), (1.0, 2.0, 3.0)) == pytest.approx(
        (scipy_a * scipy_b).apply((1, 2, 3))
    )
    assert spatial.rotation_between(a, b) == pytest.approx((scipy_a.inv() * scipy_b).as_rotvec(), abs=1e-7)


def test_forward_kinematics_and_centre_of_mass_agree_with_mujoco(rng):
    model = physics_spec().compile()
    data = mujoco.MjData(model)
    for _ in range(20):
        root, joints = (tuple(rng.normal(size=3)), spatial.from_euler(*rng.normal(size=3))), rng.normal(size=29)
        data.qpos[:] = *root[0], *root[1], *joints
        mujoco.mj_forward(model, data)
        torso = kinematics.torso_pose(*root, joints)
        for side, prefix in enumerate(("left", "right")):
            for name, point, (position, _) in (
                ("ankle_roll", g1.SOLE_IN_FOOT, kinematics.sole_pose(*root, joints, side)),
                ("wrist_yaw", g1.PALM_IN_WRIST, kinematics.palm_pose(*torso, joints, side)),
            ):
                body = data.body(f"{prefix}_{name}")
                assert position == pytest.approx(body.xpos + body.xmat.reshape(3, 3) @ point, abs=1e-9)
        assert kinematics.centre_of_mass(*root, joints) == pytest.approx(data.body("pelvis").subtree_com, abs=1e-9)


def test_the_jacobian_matches_finite_differences(rng):
    joints, jacobian = rng.normal(size=29), np.zeros((7, 6))
    position, rotation = kinematics.chain_jacobian(ORIGIN, LEVEL, joints, g1.RIGHT_ARM, g1.PALM_IN_WRIST, jacobian)
    for i in range(7):
        moved, turned = kinematics.palm_pose(ORIGIN, LEVEL, joints + 1e-6 * np.eye(29)[g1.RIGHT_ARM + i], 1)
        spin = spatial.rotate(rotation, spatial.rotation_between(rotation, turned))
        assert np.array([*np.subtract(moved, position), *spin]) / 1e-6 == pytest.approx(jacobian[i], abs=1e-4)


@given(
    st.tuples(
        *(
            st.floats(*bounds)
            for bounds in ((-2, 0.3), (-0.3, 0.3), (-0.6, 0.6), (0.5, 2.3), (-0.8, 0.5), (-0.25, 0.25))
        )
    ),
    st.sampled_from((0, 1)),
)
def test_leg_ik_puts_the_sole_where_it_is_asked(leg, side):
    pelvis = (1.0, 2.0, 0.7), spatial.from_euler(0.1, 0.3, 2.0)
    sole, rotation = kinematics.sole_pose(*pelvis, np.r_[leg, leg, np.zeros(17)], side)
    solved = np.zeros(29)
    solve_leg(*pelvis, sole, rotation, side, solved)
    reached, turned = kinematics.sole_pose(*pelvis, solved, side)
    assert np.linalg.norm(np.subtract(reached, sole)) < 1e-3
    assert np.linalg.norm(spatial.rotation_between(turned, rotation)) < 1e-3


def test_a_sole_out_of_reach_gives_angles_within_the_limits():
    joints = np.zeros(29)
    solve_leg((0.0, 0.0, 2.0), LEVEL, (1.0, 0.1, 0.0), LEVEL, 0, joints)
    assert np.all((joints >= g1.LOWER_LIMITS) & (joints <= g1.UPPER_LIMITS))


def test_the_description_matches_unitrees_urdf(shared):
    urdf = ElementTree.parse(shared / "data/robot/g1_29dof_mode_15_with_dex1_1.urdf")
    joints = {joint.get("name"): joint for joint in urdf.findall("joint") if joint.get("type") == "revolute"}
    assert tuple(joints) == g1.JOINT_NAMES
    for link, joint in zip(g1.LINKS, joints.values(), strict=True):
        origin, limit = joint.find("origin"), joint.find("limit")
        longer_wrist = 0.0051 if "wrist_yaw" in link.name else 2e-5  # that variant's wrist motors are larger
        assert link.offset == pytest.approx(np.array(origin.get("xyz").split(), float), abs=longer_wrist)
        assert link.tilt == pytest.approx(np.array(origin.get("rpy").split(), float), abs=2e-4)
        assert link.limits == pytest.approx((float(limit.get("lower")), float(limit.get("upper"))), abs=1e-4)
        assert link.motor.torque_limit <= float(limit.get("effort"))
