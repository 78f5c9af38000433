"""Removing the estimator's drift with a pose from outside, such as LiDAR odometry or motion capture.

A fix comes late, so it is compared with where the estimator had the robot at the fix's own time. The first fix ties
the source's frame to the world's, and each later one closes a part of the gap, so the estimate never jumps.
"""

import enum
import math

import numpy as np

from gofer_bridge.compiled import Record, kernel
from gofer_bridge.spatial import Vector, add, put, scale, subtract, turn, vector_at, wrap
from gofer_runtime.control.estimator import relocate

_SAMPLES, _SAMPLE_PERIOD = 128, 0.01  # so a fix may be a little over a second late
_TIME_CONSTANT = 0.4  # s
_LONGEST_INTERVAL = 0.1  # s. After a longer silence one fix still moves the estimate by only this much time's share.
_LARGEST_GAP = 0.5  # m or rad. Further off, the source has jumped or lost track.
_TIE_AGAIN_AFTER = 1.0  # s without a fix that agrees


class Outcome(enum.IntEnum):
    USED = 0
    UNUSABLE = 1  # out of order, too old, in the future or not finite
    JUMPED = 2


FIX = np.dtype([("time", "f8"), ("pose", "f8", 3)])
"""The pelvis's x, y and yaw in any fixed frame with z up, and when that was true."""

FUSION = np.dtype(
    [
        ("count", "i8"),
        ("past", FIX, _SAMPLES),
        ("tied", "?"),
        ("origin", "f8", 3),  # the source's frame in the world
        ("last_fix", "f8"),
    ]
)


@kernel
def note_estimate(fusion: Record, estimate: Record) -> None:
    """Call after every update of the filter."""
    if fusion.count == 0 or estimate.time - fusion.past[(fusion.count - 1) % _SAMPLES].time > 0.99 * _SAMPLE_PERIOD:
        sample = fusion.past[fusion.count % _SAMPLES]
        sample.time = estimate.time
        put(sample.pose, 0, (estimate.position[0], estimate.position[1], estimate.heading))
        fusion.count += 1


@kernel
def fuse(fusion: Record, filter: Record, fix: Record) -> Outcome:
    found, then = _estimate_at(fusion, fix.time)
    pose = vector_at(fix.pose, 0)
    if not found or not math.isfinite(pose[0] + pose[1] + pose[2]) or (fusion.tied and fix.time <= fusion.last_fix):
        return Outcome.UNUSABLE
    x, y, yaw = subtract(add(vector_at(fusion.origin, 0), turn(pose, fusion.origin[2])), then)
    interval, yaw = fix.time - fusion.last_fix, wrap(yaw)
    if not fusion.tied or max(math.hypot(x, y), abs(yaw)) > _LARGEST_GAP:
        if fusion.tied and interval < _TIE_AGAIN_AFTER:
            return Outcome.JUMPED
        put(fusion.origin, 0, subtract(then, turn(pose, then[2] - pose[2])))
        fusion.tied, x, y, yaw = True, 0.0, 0.0, 0.0
    fusion.last_fix = fix.time

    step = scale((x, y, yaw), min(max(interval, 0.0), _LONGEST_INTERVAL) / _TIME_CONSTANT)
    pelvis = filter.estimate.position[0], filter.estimate.position[1], 0.0
    relocate(filter, (step[0], step[1], 0.0), step[2])
    for sample in fusion.past:
        put(sample.pose, 0, add(add(pelvis, step), turn(subtract(vector_at(sample.pose, 0), pelvis), step[2])))
    return Outcome.USED


@kernel
def _estimate_at(fusion: Record, time: float) -> tuple[bool, Vector]:
    for index in range(fusion.count - 1, max(fusion.count - _SAMPLES, 0), -1):
        earlier, later = fusion.past[(index - 1) % _SAMPLES], fusion.past[index % _SAMPLES]
        if earlier.time <= time <= later.time + 2 * _SAMPLE_PERIOD:
            change = subtract(vector_at(later.pose, 0), vector_at(earlier.pose, 0))
            return True, add(
                vector_at(earlier.pose, 0), scale(change, (time - earlier.time) / (later.time - earlier.time))
            )
    return False, (0.0, 0.0, 0.0)
