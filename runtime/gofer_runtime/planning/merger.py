"""The chunk merger: turns a policy's chunks into one continuous reference that always ends in a stand."""

import enum
import math
from collections.abc import Callable

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel, new_record
from gofer_bridge.robot.description import JOINT_COUNT, LOWER_LIMITS, UPPER_LIMITS
from gofer_bridge.spatial import (
    Vector,
    clamp,
    norm,
    put,
    quaternion_at,
    rotation_between,
    scale,
    smoothstep,
    subtract,
    vector_at,
    wrap,
    yaw_of,
)
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import (
    FRAME,
    GRIPPERS,
    JOINTS,
    POSE,
    POSITION,
    REFERENCE,
    REFERENCE_TICKS,
    ROTATION,
    TICK,
    blend,
    complete,
    complete_all,
    held,
    move,
    sample,
)
from gofer_runtime.planning.kinematic import RATE, VALUES, decode, encode

OVERLAP = 10 / RATE  # s, over which the old reference fades into a new chunk
LONGEST_CHUNK = 48  # frames, which is what a chunk of commands lasts
TOP_SPEED = 1.0  # m/s that a chunk may ask for, over any half second
_SPEED_FRAMES = RATE // 2

# What a chunk may do from one frame to the next. Each is about three times what a brisk walk needs.
_JOINT_JUMP = 0.6  # rad
_ROOT_JUMP = 0.06  # m
_ROTATION_JUMP = 0.25  # rad
_PAST_LIMITS = 0.25  # rad. Less than this is clamped.
_HEIGHTS = (0.25, 0.9)  # m
_STAND_STRIDE = 2  # ticks between the frames of a stand that are solved; those between are interpolated
_STAND_SETTLES = 12  # ticks of standing that end a reference, in which the weight comes back over the feet


class Verdict(enum.IntEnum):
    MERGED = 0
    LATE = 1
    NOT_FINITE = 2
    JOINT_JUMPS = 3
    JOINT_PAST_LIMIT = 4
    ROOT_JUMPS = 5
    ROOT_OUT_OF_RANGE = 6
    TOO_FAST = 7
    PAST_THE_LEASH = 8
    OBSOLETE = 9  # the instruction ended or was replaced while the reply was awaited


ANCHOR = np.dtype(
    [
        ("time", "f8"),  # at which the chunk starts
        ("request_time", "f8"),  # of the estimate; `time` is later by the lead
        ("state", "f8", (1, VALUES)),  # what the policy is told
        ("poses", "f8", (LONGEST_CHUNK + 1, POSE)),  # where the chunk starts, then room to decode it
    ]
)
"""The moment that a request is about."""


Lap = Callable[[str], object]
"""Called with a stage's name as it ends, by which a driver with a clock can time the core."""


class Merger:
    def __init__(self, top_speed: float = TOP_SPEED, overlap: float = OVERLAP) -> None:
        """Starts out standing at the world's origin."""
        self._top_speed, self._overlap = float(top_speed), float(overlap)
        self._gait = gaits.standing_gait()
        self.reference = still_reference(gaits.current_frame(self._gait))
        self.anchor = new_record(ANCHOR)
        self._spare, self._scratch = new_record(REFERENCE), np.zeros(FRAME)
        self._actions = np.zeros((LONGEST_CHUNK, VALUES))

    def set_anchor(self, estimate: Record, slack: float = 0.0, lead: float = 0.0) -> Array:
        """Fix where and when the next chunk starts, and return the state that the policy should be given.

        The chunk starts `lead` seconds after `estimate`, at the estimated position and heading advanced by the
        reference's motion over that time, or as near the reference as `slack` (m and rad) allows.
        """
        _set_anchor(self.reference, estimate, slack, lead, self.anchor)
        return self.anchor["state"][0]

    def merge(self, actions: Array, now: float, lap: Lap = str) -> Verdict:
        """Join the chunk that answers the last anchor. Unless it is `MERGED`, the reference is left as it was."""
        own, poses = self._actions[: len(actions)], self.anchor["poses"][: len(actions) + 1]
        own[:] = actions
        lap("decode")
        verdict = _place(self.anchor, own, now, self._top_speed)
        lap("transform")
        if verdict != Verdict.MERGED:
            return verdict
        start, new = float(self.anchor["time"]), self._spare
        first_tick = int(max(now, self.anchor["request_time"]) / TICK)
        join(self.reference, poses, float(RATE), start, first_tick, self._overlap, new)
        lap("merge")
        complete_all(new)
        lap("transform")
        _append_stand(new, self._gait, self._scratch)
        self.reference, self._spare = new, self.reference
        return verdict

    def cut_short(self, now: float) -> None:
        """Forget the rest of the plan, and step to a stand at once."""
        _cut_short(self.reference, now, self._gait, self._scratch, self._spare)
        self.reference, self._spare = self._spare, self.reference

    @property
    def standing_from(self) -> float:
        """The time at which the robot will be standing, if no further chunk comes."""
        return float(self.reference["first_tick"] + self.reference["length"]) * TICK


def still_reference(frame: Array) -> Record:
    reference = new_record(REFERENCE)
    reference["length"], reference["frames"][0] = 1, frame
    return reference


@kernel
def join(old: Record, poses: Array, fps: float, start: float, tick: int, overlap: float, new: Record) -> None:
    """From `tick` on, fade from `old` into `poses`, whose first row belongs at time `start`. Poses only.

    If `start` is later than `tick`, `old` is kept until `start`, and the fade begins there.
    """
    fade_row = max(int(start / TICK) - tick, 0)
    new.first_tick = tick
    new.planned = new.length = int((start + (len(poses) - 1) / fps) / TICK + 1e-6) - tick + 1
    for row in range(new.length):
        frame = new.frames[row]
        before = old.frames[held(old.frames[: old.length], tick + row - old.first_tick)]
        sample(poses, ((tick + row) * TICK - start) * fps, frame)
        fade_time = (row - fade_row) * TICK
        if fade_time < overlap:
            blend(before, frame, smoothstep(fade_time / overlap), frame)
        _keep_sign(new.frames[row - 1] if row else before, frame)


@kernel
def offset_to(pose: Array, estimate: Record) -> tuple[Vector, Vector, float]:
    """The arguments of `move` that give `pose` the estimated place and heading."""
    position = vector_at(pose, POSITION)
    x, y, _ = subtract(vector_at(estimate.position, 0), position)
    return (
        position,
        (x, y, 0.0),
        wrap(yaw_of(quaternion_at(estimate.orientation, 0)) - yaw_of(quaternion_at(pose, ROTATION))),
    )


@kernel
def _set_anchor(reference: Record, estimate: Record, slack: float, lead: float, anchor: Record) -> None:
    """The state is the reference's own frame, which is free of noise; its place and heading are the estimator's."""
    anchor.request_time = estimate.time
    anchor.time = estimate.time + lead
    frames, poses = reference.frames[: reference.length], anchor.poses
    row = anchor.time / TICK - reference.first_tick
    sample(frames, row - 1 / RATE / TICK, poses[1])
    sample(frames, row, poses[2])
    encode(poses[1:], anchor.state)

    sample(frames, estimate.time / TICK - reference.first_tick, poses[0])
    pivot, shift, yaw = offset_to(poses[0], estimate)
    put(poses[0], 0, poses[2])
    move(poses[0], pivot, scale(shift, max(1 - slack / max(norm(shift), 1e-9), 0.0)), yaw - clamp(yaw, -slack, slack))
    for row in range(1, len(poses)):  # a kinematic chunk says nothing of the grippers, so they stay as they are
        put(poses[row], GRIPPERS, poses[0, GRIPPERS : GRIPPERS + 2])


@kernel
def _place(anchor: Record, actions: Array, now: float, top_speed: float) -> Verdict:
    """Move a chunk to the world frame, and judge it."""
    if anchor.time + len(actions) / RATE - now < OVERLAP:
        return Verdict.LATE
    decode(actions, anchor.poses)
    for row in range(len(actions)):
        for value in actions[row]:
            if not math.isfinite(value):
                return Verdict.NOT_FINITE
        verdict = _check(anchor.poses[row], anchor.poses[row + 1])
        if verdict != Verdict.MERGED:
            return verdict
    for row in range(_SPEED_FRAMES, len(actions) + 1):
        x, y, _ = subtract(
            vector_at(anchor.poses[row], POSITION), vector_at(anchor.poses[row - _SPEED_FRAMES], POSITION)
        )
        if math.hypot(x, y) * RATE / _SPEED_FRAMES > top_speed:
            return Verdict.TOO_FAST
    return Verdict.MERGED


@kernel
def _check(before: Array, pose: Array) -> Verdict:
    """Judge one step of a chunk, and clamp its joints to their limits. A NaN fails each test that it enters."""
    for joint in range(JOINT_COUNT):
        angle = pose[JOINTS + joint]
        pose[JOINTS + joint] = clamp(angle, LOWER_LIMITS[joint], UPPER_LIMITS[joint])
        if not abs(angle - before[JOINTS + joint]) <= _JOINT_JUMP:
            return Verdict.JOINT_JUMPS
        if not abs(angle - pose[JOINTS + joint]) <= _PAST_LIMITS:
            return Verdict.JOINT_PAST_LIMIT
    step = norm(subtract(vector_at(pose, POSITION), vector_at(before, POSITION)))
    turned = norm(rotation_between(quaternion_at(before, ROTATION), quaternion_at(pose, ROTATION)))
    if not (step <= _ROOT_JUMP and turned <= _ROTATION_JUMP):
        return Verdict.ROOT_JUMPS
    if not _HEIGHTS[0] <= pose[POSITION + 2] <= _HEIGHTS[1]:
        return Verdict.ROOT_OUT_OF_RANGE
    return Verdict.MERGED


@kernel
def _cut_short(old: Record, now: float, gait: Record, scratch: Array, new: Record) -> None:
    new.first_tick, new.planned, new.length = int(now / TICK), 2, 2
    for row in range(new.length):
        put(new.frames[row], 0, old.frames[held(old.frames[: old.length], new.first_tick + row - old.first_tick)])
    _append_stand(new, gait, scratch)


@kernel
def _append_stand(reference: Record, gait: Record, scratch: Array) -> None:
    frames = reference.frames
    gaits.resume(gait, frames[reference.length - 2], frames[reference.length - 1], TICK, scratch)
    settled = 0
    while settled < _STAND_SETTLES and reference.length + _STAND_STRIDE <= REFERENCE_TICKS:
        last = reference.length - 1
        gaits.step(gait, _STAND_STRIDE * TICK, frames[last + _STAND_STRIDE])
        _keep_sign(frames[last], frames[last + _STAND_STRIDE])
        for row in range(1, _STAND_STRIDE):
            blend(frames[last], frames[last + _STAND_STRIDE], row / _STAND_STRIDE, frames[last + row])
            complete(frames[last + row])
        reference.length += _STAND_STRIDE
        settled += 0 if gait.stepping else _STAND_STRIDE


@kernel
def _keep_sign(before: Array, frame: Array) -> None:
    agreement = 0.0
    for i in range(ROTATION, JOINTS):
        agreement += before[i] * frame[i]
    for i in range(ROTATION, JOINTS):
        frame[i] *= math.copysign(1.0, agreement)
