"""Playing a motion on the twin, and measuring how closely a controller follows it."""

from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.spatial import quaternion_at, smoothstep, vector_at, yaw_of
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import JOINTS, PALMS, QPOS, ROTATION, TICK, blend, complete, move
from gofer_sdk.evaluation.footwork import frames_of
from gofer_sdk.evaluation.lockstep import Lockstep

_STANDING_TICKS, _FADE_TICKS = 15, 40


def from_the_origin(frames: Array) -> Array:
    """The motion in the estimator's world, which begins under the robot, facing along x."""
    x, y, _ = first = vector_at(frames[0], 0)
    yaw = yaw_of(quaternion_at(frames[0], ROTATION))
    frames = frames.copy()
    for frame in frames:
        move(frame, first, (-x, -y, 0.0), -yaw)
        complete(frame)
    return frames


def from_a_stand(frames: Array) -> Array:
    """The motion from the origin, faded in from the stand in which the robot begins."""
    stand, frames = gaits.current_frame(gaits.standing_gait()), from_the_origin(frames)
    for row, frame in enumerate(frames[:_FADE_TICKS]):
        blend(stand, frame, smoothstep(row / _FADE_TICKS), frame)
        complete(frame)
    return np.vstack([np.tile(stand, (_STANDING_TICKS, 1)), frames])


def play(lockstep: Lockstep, frames: Array, pushes: dict[int, tuple[float, float]] | None = None) -> None:
    """Until the last frame, or a fall. `pushes` gives a shove for some ticks."""
    for row in range(len(frames)):
        if pushes and row in pushes:
            lockstep.twin.push(pushes[row])
        lockstep.tick(frames, row)
        if lockstep.twin.truth["fell"]:
            return


def tracking_errors(lockstep: Lockstep) -> dict[str, Any]:
    """Means of the truth against the reference, in the world frame. They include the estimator's drift."""
    actual = frames_of(lockstep.truths["qpos"])
    errors = actual - lockstep.references
    palms = errors[:, PALMS : PALMS + 14].reshape(-1, 7)[:, :3]
    return {
        "fell": bool(lockstep.twin.truth["fell"]),
        "seconds": max(lockstep.ticks - _STANDING_TICKS, 0) * TICK,
        "root_error_m": float(np.linalg.norm(errors[:, :3], axis=1).mean()),
        "palm_error_m": float(np.linalg.norm(palms, axis=1).mean()),
        "joint_error_rad": float(np.abs(errors[:, JOINTS:QPOS]).mean()),
    }
