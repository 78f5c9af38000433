"""Cameras: their optics and mounting, and the interface of a source of frames."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.robot.kinematics import torso_pose
from gofer_bridge.spatial import (
    Quaternion,
    Vector,
    add,
    from_euler,
    matrix_of,
    multiply,
    quaternion_at,
    rotate,
    vector_at,
)


@dataclass(frozen=True, kw_only=True)
class CameraModel:
    """A camera on the torso. Its frame is like a link's: x looks ahead, y left, z up."""

    width: int
    height: int
    vertical_fov: float  # rad
    position: Vector  # m, in the torso frame
    tilt: Vector  # roll, pitch (positive looks down) and yaw against the torso
    fisheye: tuple[float, float] | None = None  # k1 and k2 of `bent`; with none it is a pinhole

    @property
    def aspect(self) -> float:
        return self.width / self.height

    @property
    def horizontal_fov(self) -> float:
        """The horizontal field of view of the pinhole model, in rad."""
        return 2 * math.atan(self.aspect * math.tan(self.vertical_fov / 2))

    def describe(self) -> str:
        """Returns the lens and the pitch in words, for messages."""
        vertical_fov = math.degrees(self.vertical_fov)
        lens = f"a {math.degrees(self.horizontal_fov):.0f} x {vertical_fov:.0f} degree lens"
        if self.fisheye:
            lens = f"a fisheye lens {vertical_fov:.0f} degrees high"
        return f"{lens} pitched {math.degrees(self.tilt[1]):.1f} degrees down"

    def pose(self, qpos: Array) -> tuple[Vector, Quaternion]:
        """Where the camera is, given the root position, root quaternion and joint angles in one array."""
        torso, rotation = torso_pose(vector_at(qpos, 0), quaternion_at(qpos, 3), qpos[7:])
        return add(torso, rotate(rotation, self.position)), multiply(rotation, from_euler(*self.tilt))

    def project(self, qpos: Array, points: Array) -> Array:
        """World points (n, 3) to a pinhole's image points (n, 2), from (0, 0) top left to (1, 1); NaN behind it."""
        position, rotation = self.pose(qpos)
        local = (points - position) @ matrix_of(rotation)
        depth = np.where(local[:, :1] > 0, local[:, :1], np.nan)
        span = 2 * math.tan(self.vertical_fov / 2) * np.array([self.aspect, 1.0])
        return 0.5 - local[:, 1:] / depth / span


HEAD_CAMERA = CameraModel(
    width=672,
    height=376,
    vertical_fov=math.radians(70),
    position=(0.09, 0.06, 0.46),
    tilt=(0.0, math.radians(35), 0.0),
)
"""The left eye of a ZED 2i on a head bracket. Stereolabs gives 70 degrees vertically, and 110 horizontally before
rectification; a rectified frame of this shape spans 103."""

STOCK_CAMERA = CameraModel(
    width=848,
    height=480,
    vertical_fov=math.radians(42.5),
    position=(0.058, 0.018, 0.430),
    tilt=(0.0, math.radians(47.6), 0.0),
)
"""The colour sensor of the RealSense D435i that is built into the G1's head. Intel's datasheet gives 69.4 by 42.5
degrees, and the pose is that of `d435_joint` in Unitree's `g1_29dof_rev_1_0.urdf`."""

HEAD_CAMERAS = {"zed2i": HEAD_CAMERA, "d435i": STOCK_CAMERA}


def bent(theta: float, distortion: tuple[float, float]) -> float:
    """In OpenCV's model of a fisheye, how many focal lengths from the middle a ray at theta from the axis lands."""
    return theta * (1 + distortion[0] * theta**2 + distortion[1] * theta**4)


class Camera(Protocol):
    def capture(self) -> tuple[float, Array] | None:
        """Wait a little for the next frame. Returns when it was taken and its RGB pixels, valid until the next call."""
