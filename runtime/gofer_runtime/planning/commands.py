"""FetchMan's `command` action space: 16 steps at 10 Hz of base velocity, height, waist, right arm and gripper.

The gait generator turns commands into a kinematic chunk, which the merger then treats like a policy's.
"""

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import (
    ARM_JOINTS,
    JOINT_NAMES,
    LEFT_ARM,
    LOWER_LIMITS,
    RIGHT_ARM,
    UPPER_LIMITS,
    WAIST,
)
from gofer_bridge.spatial import clamp, smoothstep
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, GRIPPERS, JOINTS, POSITION, TICK, complete, sample
from gofer_runtime.planning import kinematic
from gofer_runtime.planning.merger import LONGEST_CHUNK, Lap, Merger, Verdict

RATE, HORIZON, VALUES = 10, 16, 15
EXECUTED = 8  # steps of a chunk, before the next is asked for
VELOCITY, HEIGHT, WAIST_ANGLES, ARM_ANGLES, GRIPPER = slice(0, 3), 3, slice(4, 7), slice(7, 14), 14
POSTURE = slice(3, 14)  # the 11 values that a policy gives as changes from the chunk's anchor

POSTURE_JOINTS = np.r_[WAIST:LEFT_ARM, RIGHT_ARM : RIGHT_ARM + ARM_JOINTS]
NAMES = ("forward", "leftward", "turning", "height", *(JOINT_NAMES[joint] for joint in POSTURE_JOINTS), "gripper")
LOWEST = np.array([-0.4, -0.35, -1.1, 0.38, *LOWER_LIMITS[POSTURE_JOINTS], 0.0])
HIGHEST = np.array([0.75, 0.35, 1.1, 0.78, *UPPER_LIMITS[POSTURE_JOINTS], 1.0])
STANDING = np.array([0, 0, 0, gaits.STANDING_HEIGHT, *gaits.RESTING_UPPER_BODY[POSTURE_JOINTS - WAIST], 0])

_SLACK = 0.12  # m and rad. The tracker makes up smaller errors; a robot that is held back is not left further behind.
_WALKING_HEIGHTS = (0.6, 0.66)  # m, between which walking fades out. Lower down the robot stands and squats.
_UPRIGHT_HEIGHT, _BOW_PER_METRE = 0.72, 1.4  # m, rad/m. The ankles cannot bend enough for an upright squat.
_HEIGHT_SPEED, _JOINT_SPEED, _RESPONSE = 0.35, 2.5, 15.0  # m/s, rad/s, 1/s
_FRAME_TIME = 1 / kinematic.RATE


def velocity_for(shares: Array) -> Array:
    """Forward, leftward and turning shares of the top speeds, from -1 to 1, in m/s and rad/s."""
    return np.abs(shares) * np.where(np.less(shares, 0), LOWEST[VELOCITY], HIGHEST[VELOCITY])


@kernel
def bow_at(height: float) -> float:
    """The pelvis's pitch."""
    return _BOW_PER_METRE * max(_UPRIGHT_HEIGHT - height, 0.0)


class CommandFollower:
    def __init__(self, merger: Merger) -> None:
        self._merger, self._gait = merger, gaits.standing_gait()
        self._passed = np.zeros(0, gaits.GAIT)  # the gait at each frame of the last chunk
        self._since, self._last_tick = -np.inf, -1
        self._frames = np.zeros((LONGEST_CHUNK + 1, FRAME))
        self._actions = np.zeros((LONGEST_CHUNK, kinematic.VALUES))

    def state(self, estimate: Record, lead: float = 0.0) -> Array:
        """What a policy is told: the reference `lead` seconds after `estimate`, as a command without its velocity."""
        self._merger.set_anchor(estimate, _SLACK, lead)
        pose = self._merger.anchor["poses"][0]
        return np.r_[pose[POSITION + 2], pose[JOINTS + POSTURE_JOINTS], pose[GRIPPERS + 1]]

    def follow(self, commands: Array, estimate: Record, now: float) -> Verdict:
        """`commands` (n, 15) start at the estimate's time. The last is held up to a second; then the robot stands."""
        if np.ndim(commands) != 2 or np.shape(commands)[1] != VALUES or not 0 < len(commands) <= HORIZON:
            raise GoferError(f"commands must be up to {HORIZON} rows of {VALUES} values")
        self._merger.set_anchor(estimate, _SLACK)
        return self.merge(commands, now)

    def merge(self, commands: Array, now: float, lap: Lap = str) -> Verdict:
        """Join the commands that answer the last `state`."""
        if not np.isfinite(commands).all():
            return Verdict.NOT_FINITE
        merger, time = self._merger, float(self._merger.anchor["time"])
        self._take_up(time)
        count = max(len(commands) * kinematic.RATE // RATE, kinematic.HORIZON)
        frames, actions, passed = self._frames[: count + 1], self._actions[:count], np.zeros(count + 1, gaits.GAIT)
        _walk(self._gait, np.clip(commands, LOWEST, HIGHEST), frames, passed)
        kinematic.encode(frames, actions)
        merger.anchor["poses"][1 : count + 1, GRIPPERS : GRIPPERS + 2] = frames[1:, GRIPPERS : GRIPPERS + 2]
        verdict = merger.merge(actions, now, lap)
        if verdict == Verdict.MERGED:
            self._passed, self._since, self._last_tick = passed, time, merger.reference["first_tick"]
        return verdict

    def _take_up(self, time: float) -> None:
        """Set the gait to where it is at `time`: from its last chunk if that still runs, or from the reference."""
        reference, elapsed = self._merger.reference, time - self._since
        if reference["first_tick"] == self._last_tick and 0 <= elapsed < (len(self._passed) - 1) * _FRAME_TIME:
            self._gait.base[0] = self._passed[int(elapsed / _FRAME_TIME)]
            gaits.step(self._gait, elapsed % _FRAME_TIME, self._frames[0])
            return
        now, before, scratch = self._frames[:3]
        for frame, age in ((now, 0), (before, 1)):
            sample(reference["frames"][: reference["length"]], time / TICK - reference["first_tick"] - age, frame)
            complete(frame)
        self._gait["arm_swing"] = 0  # the arms are the commander's
        gaits.resume(self._gait, before, now, TICK, scratch)


@kernel
def _walk(gait: Record, commands: Array, frames: Array, passed: Array) -> None:
    passed[0] = gait
    for row in range(1, len(frames)):
        command = commands[min((row - 1) * RATE // kinematic.RATE, len(commands) - 1)]
        lowest = min(gait.height, command[HEIGHT])
        for i in range(3):
            gait.command[i] = command[i] * smoothstep(
                (lowest - _WALKING_HEIGHTS[0]) / (_WALKING_HEIGHTS[1] - _WALKING_HEIGHTS[0])
            )
        height = max(command[HEIGHT], min(gait.height, _WALKING_HEIGHTS[0])) if gait.stepping else command[HEIGHT]
        gait.height = _approach(gait.height, height, _HEIGHT_SPEED)
        gait.tilt[0] = _approach(gait.tilt[0], 0.0, _JOINT_SPEED)
        gait.tilt[1] = _approach(gait.tilt[1], bow_at(gait.height), _JOINT_SPEED)
        for i in range(len(POSTURE_JOINTS)):
            joint = POSTURE_JOINTS[i] - WAIST
            gait.upper_body[joint] = _approach(gait.upper_body[joint], command[HEIGHT + 1 + i], _JOINT_SPEED)
        gait.grippers[1] = command[GRIPPER]
        gaits.step(gait, _FRAME_TIME, frames[row])
        passed[row] = gait


@kernel
def _approach(value: float, goal: float, top_speed: float) -> float:
    return value + _FRAME_TIME * clamp(_RESPONSE * (goal - value), -top_speed, top_speed)
