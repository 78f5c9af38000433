"""Random clips from the gait generator, for training and testing trackers."""

from collections.abc import Callable

import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_bridge.robot import description as g1
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, JOINTS, POSE, QPOS, TICK, resample
from gofer_sdk.motion.box_carry import CarryJob

CLIP_TICKS = 600
_OPENING_TICKS = 20  # of standing

# Waist, then the left arm; the right arm's range is the left's mirror image.
_WAIST_RANGE = np.array([(-0.7, 0.7), (-0.2, 0.2), (-0.15, 0.35)])
_ARM_RANGE = np.array([(-1.6, 0.5), (0.2, 0.9), (-0.5, 0.7), (-0.3, 1.4), (-1.2, 1.2), (-0.9, 0.9), (-0.9, 0.9)])
_UPPER_RANGE = np.vstack([_WAIST_RANGE, _ARM_RANGE, _ARM_RANGE * g1.MIRROR_SIGNS[g1.RIGHT_ARM :, None]])


def everyday_clip(rng: np.random.Generator) -> Array:
    """The default gait: walking, side-stepping, turning, standing and squatting, often with the arms moving."""
    return _clip(rng, gaits.standing_gait(), top_speeds=(0.75, 0.35, 1.1), deepest_bow=0.7)


def wild_clip(rng: np.random.Generator) -> Array:
    """Any style of gait, faster and rougher than Gofer ever asks for, as recorded motion is."""
    gait = gaits.standing_gait()
    gait["step_time"], gait["lift"] = rng.uniform(0.36, 0.68), rng.uniform(0.04, 0.14)
    gait["stance_width"], gait["arm_swing"] = rng.uniform(0.16, 0.34), rng.uniform(0, 1.3)
    gait["acceleration"] = rng.uniform(0.8, 2.5)
    gaits.settle(gait, np.zeros(FRAME))
    return roughen(rng, _clip(rng, gait, (0.58 / gait["step_time"], 0.45, 1.9), deepest_bow=1.2, standing_height=0.785))


def steady_clip(command: tuple[float, float, float]) -> Array:
    """From a stand, at one forward, leftward and turning velocity."""
    gait, frames = gaits.standing_gait(), np.zeros((CLIP_TICKS, FRAME))
    for tick, frame in enumerate(frames):
        gait["command"] = command if tick >= _OPENING_TICKS else 0
        gaits.step(gait, TICK, frame)
    return frames


def squatting_clip() -> Array:
    """Three deep squats."""
    gait, frames = gaits.standing_gait(), np.zeros((CLIP_TICKS, FRAME))
    for depth, frame in zip(np.sin(np.linspace(0, 3 * np.pi, CLIP_TICKS)) ** 2, frames, strict=True):
        gait["height"], gait["tilt"][1] = gaits.STANDING_HEIGHT - 0.35 * depth, 0.6 * depth
        gaits.step(gait, TICK, frame)
    return frames


def random_job(rng: np.random.Generator, wide: bool) -> CarryJob:
    """Half the supports are the floor. `wide` widens the box's size and its distance."""
    from_height, to_height = np.where(rng.random(2) < 0.5, 0.0, rng.uniform(0.3, 0.8, 2))
    depth, width, height = rng.uniform(0.2, 0.4, 3) if wide else rng.uniform(0.25, 0.35, 3)
    return CarryJob(
        size=(depth, width, height),
        gap=rng.uniform(0.2, 0.4) if wide else rng.uniform(0.22, 0.3),
        from_height=from_height,
        to_height=to_height,
        turn=rng.choice((-1, 1)) * rng.uniform(np.pi / 2, np.pi),
        distance=2.5,
    )


def roughen(rng: np.random.Generator, frames: Array) -> Array:
    """Add what retargeting leaves behind: feet that slide, tip and float."""
    poses = frames[:, :POSE].copy()
    legs = np.tile([0.05, 0.025, 0.08, 0.07, 0.12, 0.05], 2)
    poses[:, JOINTS : JOINTS + g1.WAIST] += rng.random() * legs * _wander(rng, rng.normal, len(poses), g1.WAIST, 0.35)
    poses[:, :3] += rng.random() * 0.02 * _wander(rng, rng.normal, len(poses), 3, 0.8)
    poses[:, JOINTS:QPOS] = poses[:, JOINTS:QPOS].clip(g1.LOWER_LIMITS, g1.UPPER_LIMITS)
    return resample(poses, 1 / TICK)


def upper_body_motion(rng: np.random.Generator, ticks: int) -> Array:
    """Waist and arm angles that wander from the resting pose through their everyday range."""
    share = _wander(rng, rng.uniform, ticks, len(_UPPER_RANGE), rng.uniform(1.0, 3.0))
    pose = _UPPER_RANGE[:, 0] + share * (_UPPER_RANGE[:, 1] - _UPPER_RANGE[:, 0])
    amount = np.repeat(rng.random(3) ** 0.5 * (rng.random(3) < 0.75), (3, g1.ARM_JOINTS, g1.ARM_JOINTS))
    onset = _ease(np.arange(ticks) * TICK / 1.5)[:, None]
    return gaits.RESTING_UPPER_BODY + onset * amount * (pose - gaits.RESTING_UPPER_BODY)


def _clip(
    rng: np.random.Generator,
    gait: Record,
    top_speeds: tuple[float, float, float],
    deepest_bow: float,
    standing_height: float = gaits.STANDING_HEIGHT,
) -> Array:
    frames = np.zeros((CLIP_TICKS, FRAME))
    upper_body = upper_body_motion(rng, CLIP_TICKS) if rng.random() < 0.6 else None
    commands, postures = [np.zeros((_OPENING_TICKS, 3))], [np.tile((gait["height"], 0, 0), (_OPENING_TICKS, 1))]
    while sum(map(len, commands)) < CLIP_TICKS:
        ticks, kind = int(rng.integers(50, 170)), rng.random()
        command = rng.uniform((-0.5, -1, -1), 1) * top_speeds * (rng.random(3) < (0.8, 0.4, 0.6)) * (kind > 0.27)
        command[1] *= 1 - abs(command[0]) / top_speeds[0] / 2
        posture = np.array([standing_height, 0, 0])
        if kind < 0.12:
            height = rng.uniform(0.38, 0.74)
            posture = np.array([height, 0, rng.uniform(0.8 * (0.76 - height), min(deepest_bow, 0.1 + 1.7 * height))])
            ticks = max(ticks, 130)
        elif kind > 0.85:
            posture += rng.uniform((-0.1, -0.05, -0.1), (0, 0.05, 0.3))
        # Going down waits until the feet have stopped; walking waits until the robot is up again.
        change = abs(postures[-1][-1][0] - posture[0]) + 0.3 * abs(postures[-1][-1][2] - posture[2])
        seconds = (np.arange(ticks + int(150 * change)) * TICK - 0.7 * (kind < 0.12))[:, None]
        postures.append(postures[-1][-1] + _ease(seconds / (0.5 + 3 * change)) * (posture - postures[-1][-1]))
        commands.append(command * (seconds > 3 * change))
    for tick, (command, posture) in enumerate(zip(np.vstack(commands), np.vstack(postures)[:CLIP_TICKS], strict=False)):
        gait["command"], gait["height"], gait["tilt"] = command, posture[0], posture[1:]
        if upper_body is not None:
            gait["upper_body"] = upper_body[tick]
        gaits.step(gait, TICK, frames[tick])
    return frames


def _wander(rng: np.random.Generator, draw: Callable[..., Array], ticks: int, size: int, seconds: float) -> Array:
    """A smooth curve through a fresh `draw` every so many seconds."""
    position = np.arange(ticks) * TICK / seconds + rng.random()
    knots, index = draw(size=(int(position[-1]) + 2, size)), position.astype(int)
    return knots[index] + _ease(position - index)[:, None] * (knots[index + 1] - knots[index])


def _ease(fraction: Array) -> Array:
    return (1 - np.cos(np.pi * fraction.clip(0, 1))) / 2
