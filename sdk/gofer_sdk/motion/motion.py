"""A recorded motion, and the tidying that recordings need before a robot can follow them."""

from dataclasses import dataclass, replace

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import LOWER_LIMITS, MIRROR_JOINTS, MIRROR_POSE, MIRROR_SIGNS, UPPER_LIMITS
from gofer_runtime.control.reference import JOINTS, POSE, QPOS, ROTATION, SOLES, resample

LONGEST = 3600.0  # s
_HIGHEST = 10.0  # m
_GLITCH_FRAMES = 2
_GLITCH_SPEED = (10.0, 60.0)  # m/s of the root and rad/s of a joint: beyond anything that a G1 can do
_FAR_PAST_LIMITS = 3.0  # rad. Further out, the angles are in other units.


@dataclass(frozen=True)
class Motion:
    qpos: Array  # (n, 36): root position, root quaternion, joints
    fps: float
    layout: str
    object_poses: Array | None = None  # (n, 7), where the file has an object

    def frames(self, speed: float = 1.0) -> Array:
        """As a tracker's reference. The wrist contacts are off, since no box is there to hold."""
        return resample(np.pad(self.qpos, ((0, 0), (0, POSE - QPOS))), self.fps * speed)

    def mirrored(self) -> Motion:
        qpos = np.hstack([self.qpos[:, :JOINTS] * MIRROR_POSE, self.qpos[:, JOINTS:][:, MIRROR_JOINTS] * MIRROR_SIGNS])
        return replace(
            self, qpos=qpos, object_poses=None if self.object_poses is None else self.object_poses * MIRROR_POSE
        )


def check(motion: Motion) -> Motion:
    """Refuse what cannot be a motion, and give the quaternions unit length."""
    qpos = motion.qpos.copy()
    if len(qpos) < 2:
        raise GoferError("it has fewer than two frames")
    if not 1 <= motion.fps <= 1000 or len(qpos) / motion.fps > LONGEST:
        raise GoferError(f"{len(qpos)} frames at {motion.fps:g} fps is outside the limits: 1 to 1000 fps, one hour")
    lengths = np.linalg.norm(qpos[:, ROTATION:JOINTS], axis=1)
    faults = {
        "a value that is not a finite number": ~np.isfinite(qpos).all(axis=1),
        "a root quaternion that is not of unit length": np.abs(lengths - 1) > 0.1,
        "a pelvis that is nowhere near the floor; positions must be in metres, with z up": np.abs(qpos[:, 2])
        > _HIGHEST,
        "a joint far past its limits; angles must be in radians": (
            np.abs(qpos[:, JOINTS:] - qpos[:, JOINTS:].clip(LOWER_LIMITS, UPPER_LIMITS)) > _FAR_PAST_LIMITS
        ).any(axis=1),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise GoferError(f"frame {rows.argmax()} has {fault}")
    qpos[:, ROTATION:JOINTS] /= lengths[:, None]
    return replace(motion, qpos=qpos)


def tidy(motion: Motion) -> Motion:
    """Overwrite a glitch at the start, clamp the joints to their limits, and stand the clip on the floor."""
    motion = check(motion)
    qpos = motion.qpos
    for row in reversed(range(min(_GLITCH_FRAMES, len(qpos) - 1))):
        speeds = np.abs(qpos[row + 1] - qpos[row]) * motion.fps
        if speeds[:3].max() > _GLITCH_SPEED[0] or speeds[JOINTS:].max() > _GLITCH_SPEED[1]:
            qpos[row] = qpos[row + 1]
    qpos[:, JOINTS:] = qpos[:, JOINTS:].clip(LOWER_LIMITS, UPPER_LIMITS)
    qpos[:, 2] -= np.median(motion.frames()[:, [SOLES + 2, SOLES + 9]].min(axis=1))
    return motion
