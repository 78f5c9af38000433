"""Unrendered training samples for the flow head: a state, a guidance and the chunk in which the gait follows it."""

import math

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.spatial import Vector, add, clamp, subtract, turn, vector_at
from gofer_runtime.control import gait as gaits
from gofer_runtime.planning.kinematic import HORIZON, RATE, VALUES, encode
from gofer_server.base.guidance import (
    MAX_BACKWARD_LEAN,
    MAX_HEADING_CHANGE,
    MAX_SPEED,
    MAX_WAYPOINT_DISTANCE,
    Guidance,
)

_MAX_LATERAL_SPEED = 0.22  # m/s
_MAX_BACKWARD_SPEED = 0.15  # m/s
_MAX_TURN_RATE = 0.8  # rad/s
_LEAN_RATE = 0.5  # rad/s
_POSITION_TOLERANCE = 0.05  # m
_HEADING_TOLERANCE = 0.06  # rad
_WAIST_PITCH = 2  # its index in the gait's upper body
_REPLAN_FRAMES = (6, 25)  # the range of intervals between two guidances
_RESAMPLE_PROBABILITY = 0.4  # of a new kind of guidance at a replan


def generate_gait_samples(rng: np.random.Generator, sample_count: int) -> dict[str, Array]:
    """Walks the gait through random guidances. Returns `state` (n, 70), `guidance` (n, 5) and `chunk` (n, 30, 70)."""
    encoded = np.zeros((sample_count, HORIZON + 1, VALUES), np.float32)
    guidances = np.zeros((sample_count, len(Guidance._fields)))
    gait = gaits.standing_gait()
    frames = np.tile(gaits.current_frame(gait), (HORIZON + 2, 1))  # the previous frame, the present one, and the chunk
    values = np.zeros((HORIZON + 1, VALUES))
    guidance = Guidance()
    for index in range(sample_count):
        if rng.random() < _RESAMPLE_PROBABILITY:
            guidance = _sample_guidance(rng, guidance.backward_lean)
        guidances[index] = guidance
        follow_guidance(gait.base.copy()[0], guidances[index], frames[2:])
        encode(frames, values)
        encoded[index] = values
        executed_count = rng.integers(*_REPLAN_FRAMES)
        follow_guidance(gait, guidances[index], frames[2 : 2 + executed_count])
        frames[:2] = frames[executed_count : executed_count + 2]
    return {"state": encoded[:, 0], "guidance": guidances.astype(np.float32), "chunk": encoded[:, 1:]}


@kernel
def follow_guidance(gait: Record, guidance: Array, frames: Array) -> None:
    """Advances `gait` toward `guidance` (5,), and writes one of `frames` (n, FRAME) every 1/30 s."""
    start = vector_at(gait.base, 0)
    goal = add(start, turn(vector_at(guidance, 0), start[2]))
    for row in range(len(frames)):
        pose = vector_at(gait.base, 0)
        command = _compute_velocity(turn(subtract(goal, pose), -pose[2]), guidance[3])
        for axis in range(3):
            gait.command[axis] = command[axis]
        lean_error = -guidance[4] - gait.upper_body[_WAIST_PITCH]
        gait.upper_body[_WAIST_PITCH] += clamp(0.2 * lean_error, -_LEAN_RATE / RATE, _LEAN_RATE / RATE)
        gaits.step(gait, 1 / RATE, frames[row])


@kernel
def _compute_velocity(error: Vector, speed_limit: float) -> Vector:
    """The translation stays on the straight line to the waypoint, whatever the heading, since that line is free."""
    x, y, heading_error = error
    distance = math.hypot(x, y)
    turn_rate = clamp(2 * heading_error, -_MAX_TURN_RATE, _MAX_TURN_RATE)
    if distance < _POSITION_TOLERANCE or speed_limit == 0:
        return 0.0, 0.0, turn_rate if abs(heading_error) > _HEADING_TOLERANCE else 0.0
    speed = min(speed_limit, 1.3 * distance + 0.05, _MAX_LATERAL_SPEED * distance / max(abs(y), 1e-6))
    if x < 0:
        speed = min(speed, _MAX_BACKWARD_SPEED)
    return speed * x / distance, speed * y / distance, turn_rate


def _sample_guidance(rng: np.random.Generator, previous_lean: float) -> Guidance:
    lean = previous_lean
    if rng.random() < 0.25:
        lean = float(rng.choice([0.0, MAX_BACKWARD_LEAN, rng.uniform(0, MAX_BACKWARD_LEAN)]))
    motion = rng.choice(["stand", "turn", "walk", "adjust"], p=[0.17, 0.23, 0.42, 0.18])
    if motion == "stand":
        return Guidance(backward_lean=lean)
    if motion == "turn":
        heading_change = np.clip(rng.normal(0, 1.2), -MAX_HEADING_CHANGE, MAX_HEADING_CHANGE)
        return Guidance(heading_change=heading_change, backward_lean=lean)
    if motion == "walk":
        bearing = rng.normal(0, 0.45)
        heading_change = bearing + rng.normal(0, 0.3)
        distance = min(rng.uniform(0.3, 1.3), MAX_WAYPOINT_DISTANCE)
    else:
        bearing = rng.normal(0, 1.5)
        heading_change = rng.normal(0, 0.6)
        distance = rng.uniform(0, 0.5)
    return Guidance(
        waypoint_x=distance * math.cos(bearing),
        waypoint_y=distance * math.sin(bearing),
        heading_change=np.clip(heading_change, -MAX_HEADING_CHANGE, MAX_HEADING_CHANGE),
        speed_limit=min(rng.uniform(0.1, 0.7), MAX_SPEED),
        backward_lean=lean,
    )
