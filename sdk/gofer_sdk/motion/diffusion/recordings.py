"""The plan that a recorded clip would have followed, worked out from the clip."""

import numpy as np
from scipy.ndimage import binary_closing, gaussian_filter1d

from gofer_bridge.compiled import Array
from gofer_bridge.robot.description import PALM_HALF_SIZE
from gofer_bridge.scene import Box
from gofer_bridge.spatial import compose, from_euler, inverse_pose, pose_at, quaternion_at, vector_at, yaw_of
from gofer_runtime.control.reference import PALMS, POSE, ROTATION, SOLES, resample
from gofer_runtime.planning.kinematic import RATE
from gofer_sdk.motion.cleanup import spells
from gofer_sdk.motion.motion import Motion
from gofer_sdk.motion.plan import Load, Plan, Trajectory

_SWAY = 8.0  # frames, of the filter that takes the sway of the steps out of the root's path
_PLANTED = (0.03, 0.25)  # a sole lower than this, in m, and slower, in m/s
_CARRIED_SPEED = 0.05  # m/s


def explain(motion: Motion) -> tuple[Plan, Trajectory]:
    """An object is held for its longest spell of moving, and is taken for a cube that fits between the palms."""
    frames = _at_rate(motion.qpos, motion.fps)
    yaws = np.unwrap([yaw_of(quaternion_at(frame, ROTATION)) for frame in frames])
    path = gaussian_filter1d(np.c_[frames[:, :2], yaws], _SWAY, axis=0, mode="nearest")
    soles = frames[:, SOLES:PALMS].reshape(-1, 2, 7)[..., :3]
    planted = (soles[..., 2] < _PLANTED[0]) & (_speeds(soles) < _PLANTED[1])
    hands, held = np.zeros((len(frames), 7)), np.zeros(len(frames), bool)
    if motion.object_poses is not None:
        poses = _at_rate(motion.object_poses, motion.fps)[:, :7]
        moving = _speeds(poses[:, :3]) > _CARRIED_SPEED
        longest = max(spells(moving | binary_closing(moving, iterations=RATE)), key=np.ptp, default=(0, 0))
        held[longest[0] : longest[1]] = True
    if not held.any():
        return Plan(path, hands, held, None, "walk around"), Trajectory(frames, planted)

    # A file's object has axes of its own. Ours stand upright and face as the robot does, when it is taken.
    first, middle = np.flatnonzero(held)[[0, held.sum() // 2]]
    upright = vector_at(poses[first], 0), from_euler(0.0, 0.0, yaws[first])
    ours = compose(inverse_pose(pose_at(poses[first], 0)), upright)
    poses = np.array([np.hstack(compose(pose_at(pose, 0), ours)) for pose in poses])
    to_box = inverse_pose(pose_at(poses[middle], 0))
    grip = np.array([np.hstack(compose(to_box, pose_at(frames[middle], PALMS + 7 * side))) for side in range(2)])
    half = float(np.linalg.norm(grip[0, :3] - grip[1, :3])) / 2 - PALM_HALF_SIZE[1]
    load = Load(Box((half, half, half), vector_at(poses[0], 0), 1.0, 1.0), poses, grip, 0.0)
    return Plan(path, hands, held, load, "carry the box around"), Trajectory(frames, planted, poses)


def _at_rate(poses: Array, fps: float) -> Array:
    return resample(np.pad(poses, ((0, 0), (0, POSE - poses.shape[1]))), fps, 1 / RATE)


def _speeds(positions: Array) -> Array:
    return np.linalg.norm(np.gradient(positions, axis=0), axis=-1) * RATE
