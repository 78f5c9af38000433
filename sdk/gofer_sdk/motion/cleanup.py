"""What every generated trajectory gets: feet that stay where they are planted, and palms that stay on the box."""

import numpy as np

from gofer_bridge.compiled import Array, kernel
from gofer_bridge.robot.description import ARM_JOINTS, LEFT_ARM
from gofer_bridge.robot.leg_ik import solve_leg
from gofer_bridge.spatial import (
    compose,
    from_euler,
    norm,
    pose_at,
    quaternion_at,
    rotation_between,
    slerp,
    smoothstep,
    subtract,
    to_euler,
    vector_at,
)
from gofer_runtime.control.reference import JOINTS, PALMS, POSITION, ROTATION, SOLES, complete
from gofer_sdk.motion.arm_ik import reach
from gofer_sdk.motion.plan import Load, Plan, Trajectory

_FADE = 12  # frames over which a correction comes and goes
_MATCHED = (0.003, 0.05)  # m, rad


def clean_up(plan: Plan, trajectory: Trajectory) -> Trajectory:
    frames, box = trajectory.frames.copy(), None
    for side in range(2):
        _pin_foot(frames, side, trajectory.planted[:, side])
    if plan.load and trajectory.box is not None:
        box = _rest_box(trajectory.box, plan.load, plan.contact)
        for side in range(2 * plan.contact.any()):
            _match_wrist(frames, side, box, plan.load.grip[side], np.flatnonzero(plan.contact))
    return Trajectory(frames, trajectory.planted, box)


def spells(flags: Array) -> Array:
    """The first row of each run of true values, and the row after its last."""
    return np.flatnonzero(np.diff(flags.astype(int), prepend=0, append=0)).reshape(-1, 2)


def _pin_foot(frames: Array, side: int, planted: Array) -> None:
    """Through a stance the sole lies flat at its mean place. A swing is bent to join its two stances."""
    if not planted.any():
        return
    sole = frames[:, SOLES + 7 * side :][:, :7]
    found = np.hstack([sole[:, :3], np.unwrap([to_euler(quaternion_at(row, 3)) for row in sole], axis=0)])
    wanted, rows = found.copy(), np.arange(len(frames))
    for start, stop in spells(planted):
        wanted[start:stop] = found[start:stop].mean(axis=0) * (1, 1, 0, 0, 0, 1)
    wanted = found + np.transpose([np.interp(rows, rows[planted], error[planted]) for error in (wanted - found).T])
    _place_sole(frames, side, wanted)


@kernel
def _place_sole(frames: Array, side: int, soles: Array) -> None:
    for row in range(len(frames)):
        frame, (x, y, z, roll, pitch, yaw) = frames[row], soles[row]
        pelvis = vector_at(frame, POSITION), quaternion_at(frame, ROTATION)
        solve_leg(pelvis[0], pelvis[1], (x, y, max(z, 0.0)), from_euler(roll, pitch, yaw), side, frame[JOINTS:])
        complete(frame)


def _rest_box(poses: Array, load: Load, contact: Array) -> Array:
    """Out of the hands the box lies exactly where the plan has it, and it leaves and reaches that place smoothly."""
    poses, held, free = poses.copy(), np.flatnonzero(contact), np.flatnonzero(~contact)
    poses[free] = load.poses[free]
    for row in held if len(free) else ():
        if (share := 1 - smoothstep(np.abs(free - row).min() / (2 * _FADE))) > 0:
            poses[row, :3] += share * (load.poses[row, :3] - poses[row, :3])
            poses[row, 3:] = slerp(quaternion_at(poses[row], 3), quaternion_at(load.poses[row], 3), share)
    return poses


def _match_wrist(frames: Array, side: int, box: Array, grip: Array, rows: Array) -> None:
    """The palm takes its pose in the box's frame. Before and after, the arm's correction fades."""
    arm, on_box = frames[:, JOINTS + LEFT_ARM + side * ARM_JOINTS :][:, :ARM_JOINTS], pose_at(grip, 0)
    before, change = arm.copy(), np.zeros(ARM_JOINTS)
    for row in rows:
        arm[row] += change
        complete(frames[row])
        wanted, (position, rotation) = compose(pose_at(box[row], 0), on_box), pose_at(frames[row], PALMS + 7 * side)
        if (
            norm(subtract(position, wanted[0])) > _MATCHED[0]
            or norm(rotation_between(rotation, wanted[1])) > _MATCHED[1]
        ):
            reach(frames[row], side, wanted, iterations=8 if row == rows[0] else 1)
            complete(frames[row])
        change = arm[row] - before[row]
    for edge, step in ((rows[0], -1), (rows[-1], 1)):
        for distance in range(1, _FADE):
            if 0 <= (row := edge + step * distance) < len(frames):
                arm[row] += (1 - smoothstep(distance / _FADE)) * (arm[edge] - before[edge])
                complete(frames[row])
