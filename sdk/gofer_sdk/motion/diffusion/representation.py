"""A motion and its conditions, as rows of numbers.

A frame is x = [p, R, sin q, cos q, foot contacts], and with a box also [o, R_obj]: the positions p and 6D rotations R
of some bodies, the joint angles q, and the box's pose. VLK gives them in the world. Here they are in a frame that
glides through the waypoints, so that a small network need not learn to travel, and any stretch of rows is a sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation
from torch import Tensor

from gofer_bridge.compiled import Array
from gofer_bridge.robot.description import JOINT_COUNT, LOWER_LIMITS, UPPER_LIMITS
from gofer_runtime.control.reference import CONTACTS, FRAME, JOINTS, QPOS, complete
from gofer_runtime.planning.kinematic import RATE
from gofer_sdk.motion.plan import WAYPOINT_FRAMES, Plan, Trajectory
from gofer_sdk.torch_kinematics import BODIES, Kinematics, from_6d, to_6d

_BASIS_POINTS, _BASIS_RADIUS = 128, 0.5  # m
_LONGEST_WAIT = 4.0  # s to or from a change of contact; longer ones look alike
PATH_VALUES, LOAD_VALUES, GEOMETRY_VALUES, GRIP_VALUES = 3, 15, _BASIS_POINTS, 18


@dataclass(frozen=True)
class Conditions:
    """All that a model is told of a plan: nothing between its waypoints, and nothing of the hands but their grip."""

    path: Array  # (n, 3), through the waypoints
    steps: Tensor  # (n, values): the path's velocity; the box's waypoints and the contact labels
    geometry: Tensor  # the box's distance from each basis point, or nothing
    grip: Tensor  # each wrist's pose in the box's frame, or nothing

    @staticmethod
    def of(plan: Plan) -> Conditions:
        path = _through_waypoints(plan.path)
        travel = np.gradient(path, axis=0) * RATE
        steps = [_in_path(path * (0, 0, 1), travel * (1, 1, 0))[:, :2], travel[:, 2:]]
        if plan.load is None:
            return Conditions(path, _tensor(np.hstack(steps)), torch.zeros(0), torch.zeros(0))
        box = _through_waypoints(_rows(plan.load.poses[:, :3], _matrices(plan.load.poses)))
        steps += [_to_path(path, box), _timing(plan.contact)]
        grip = _rows(plan.load.grip[:, :3], _matrices(plan.load.grip))
        grip = np.hstack([10 * grip[:, :3], to_6d(_tensor(grip[:, 3:]).view(-1, 3, 3))])
        geometry = 10 * np.linalg.norm(np.maximum(np.abs(_basis()) - plan.load.box.half_size, 0), axis=1)
        return Conditions(path, _tensor(np.hstack(steps)), _tensor(geometry), _tensor(grip.ravel()))


class Layout:
    """Where each part lies in x. `bodies` begins with the pelvis."""

    def __init__(self, bodies: Sequence[str], with_box: bool) -> None:
        self.bodies, self.with_box = [BODIES.index(name) for name in bodies], with_box
        self.sines = slice(9 * len(bodies), 9 * len(bodies) + JOINT_COUNT)
        self.cosines = slice(self.sines.stop, self.sines.stop + JOINT_COUNT)
        self.feet = slice(self.cosines.stop, self.cosines.stop + 2)
        self.box = slice(self.feet.stop, self.feet.stop + 9 * with_box)
        self.values, self._kinematics = self.box.stop, Kinematics()

    def encode(self, trajectory: Trajectory, conditions: Conditions) -> Tensor:
        frames = trajectory.frames
        path, angles = conditions.path[: len(frames)], _tensor(frames[:, JOINTS:QPOS])
        root = _tensor(_to_path(path, _rows(frames[:, :3], _matrices(frames))))
        positions, rotations = self._kinematics(root[:, :3], root[:, 3:].view(-1, 3, 3), angles)
        bodies = torch.cat([positions, to_6d(rotations)], -1)[:, self.bodies].flatten(1)
        parts = [bodies, angles.sin(), angles.cos(), _tensor(trajectory.planted)]
        if trajectory.box is not None:
            box = _tensor(_to_path(path, _rows(trajectory.box[:, :3], _matrices(trajectory.box))))
            parts += [box[:, :3] - _box_waypoints(conditions)[: len(box)], to_6d(box[:, 3:].view(-1, 3, 3))]
        return torch.cat(parts, 1)

    def decode(self, x: Tensor, conditions: Conditions, contact: Array) -> Trajectory:
        frames, box = np.zeros((len(x), FRAME)), None
        frames[:, :JOINTS] = _to_world(conditions.path, x[:, :3], x[:, 3:9])
        frames[:, JOINTS:QPOS] = self.angles(x).numpy().clip(LOWER_LIMITS, UPPER_LIMITS)
        frames[:, CONTACTS : CONTACTS + 2] = contact[:, None]
        for frame in frames:
            complete(frame)
        if self.with_box:
            offset, rotation = x[:, self.box].split([3, 6], 1)
            box = _to_world(conditions.path, offset + _box_waypoints(conditions), rotation)
        return Trajectory(frames, x[:, self.feet].numpy() > 0.5, box)

    def angles(self, x: Tensor) -> Tensor:
        return torch.atan2(x[..., self.sines], x[..., self.cosines])


def _through_waypoints(values: Array) -> Array:
    rows = np.arange(len(values))
    marks = np.union1d(rows[::WAYPOINT_FRAMES], rows[-1])
    return PchipInterpolator(marks, values[marks])(rows)


def _timing(contact: Array) -> Array:
    """The contact label, and how near its last and its next change are: either may lie outside a window."""
    rows = np.arange(len(contact))
    changes = np.r_[-np.inf, np.flatnonzero(np.diff(contact)) + 1, np.inf]
    following = np.searchsorted(changes, rows, side="right")
    waits = np.stack([rows - changes[following - 1], changes[following] - rows], axis=1) / RATE
    return np.hstack([contact[:, None], _LONGEST_WAIT - np.minimum(waits, _LONGEST_WAIT)])


def _basis() -> Array:
    """Points spread evenly through a ball, along a spiral."""
    count = np.arange(_BASIS_POINTS) + 0.5
    height, around = 1 - 2 * count / _BASIS_POINTS, count * np.pi * (3 - np.sqrt(5))
    radius = _BASIS_RADIUS * np.cbrt(count * np.sqrt(2) % 1)
    return (radius * [np.sqrt(1 - height**2) * np.cos(around), np.sqrt(1 - height**2) * np.sin(around), height]).T


def _box_waypoints(conditions: Conditions) -> Tensor:
    return conditions.steps[:, PATH_VALUES : PATH_VALUES + 3]


def _matrices(poses: Array) -> Array:
    return Rotation.from_quat(poses[:, 3:7], scalar_first=True).as_matrix()


def _rows(positions: Array, matrices: Array) -> Array:
    return np.hstack([positions, matrices.reshape(-1, 9)])


def _headings(path: Array) -> Array:
    return Rotation.from_rotvec(path * (0, 0, 1)).as_matrix()


def _in_path(path: Array, positions: Array) -> Array:
    return np.einsum("nab,na->nb", _headings(path), positions - path * (1, 1, 0))


def _to_path(path: Array, rows: Array) -> Array:
    return _rows(_in_path(path, rows[:, :3]), _headings(path).mT @ rows[:, 3:].reshape(-1, 3, 3))


def _to_world(path: Array, positions: Tensor, rotations: Tensor) -> Array:
    headings = _headings(path)
    quaternions = Rotation.from_matrix(headings @ from_6d(rotations).numpy()).as_quat(scalar_first=True)
    return np.hstack([np.einsum("nab,nb->na", headings, positions.numpy()) + path * (1, 1, 0), quaternions])


def _tensor(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
