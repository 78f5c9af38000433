"""What a base policy is told about the head camera: its lens, its mounting and its pose."""

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.compiled import Array, Record
from gofer_bridge.robot.description import Z
from gofer_bridge.spatial import Vector, about, compose, inverse_pose


def encode_camera(camera: CameraModel) -> Array:
    """`observation/camera` (8,): the horizontal and vertical field of view, then the mounting's x, y, z and tilt."""
    return np.array([camera.horizontal_fov, camera.vertical_fov, *camera.position, *camera.tilt], np.float32)


def get_measured_qpos(estimate: Record, state: Record) -> Array:
    """The root position and quaternion of `estimate`, then the joint angles of the sensor `state` (36,)."""
    return np.concatenate([estimate["position"], estimate["orientation"], state["joints"]])


def compute_camera_pose(camera: CameraModel, qpos: Array, step_start: Vector) -> Array:
    """`observation/camera_pose` (7,): the position in m and the wxyz quaternion of `camera` in the step frame.

    `qpos` (36,) is in the estimator's world frame, as is `step_start`, the x, y and heading at which the step began.
    """
    x, y, heading = step_start
    step_to_world = (x, y, 0.0), about(Z, heading)
    position, rotation = compose(inverse_pose(step_to_world), camera.pose(qpos))
    return np.array([*position, *rotation], np.float32)
