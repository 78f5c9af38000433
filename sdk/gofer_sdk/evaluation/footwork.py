"""How cleanly a motion steps. A good tracker hides a bad reference, so both are measured."""

import numpy as np

from gofer_bridge.compiled import Array
from gofer_runtime.control.reference import POSE, QPOS, SOLES, TICK, resample

_SWINGING = 0.015  # m that one sole is above the other
_ON_FLOOR = 0.005  # m


def frames_of(qpos: Array) -> Array:
    """Complete frames from one qpos a tick."""
    return resample(np.pad(qpos[:, :QPOS], ((0, 0), (0, POSE - QPOS))), 1 / TICK)


def lifts(frames: Array) -> list[float]:
    """The greatest height of each step, in metres."""
    heights = np.abs(frames[:, SOLES + 2] - frames[:, SOLES + 9])
    swings = np.split(heights, np.flatnonzero(np.diff(heights > _SWINGING)) + 1)
    return [float(swing.max()) for swing in swings if swing[0] > _SWINGING]


def slides(frames: Array) -> list[float]:
    """While a step is in the air: the speed of the other sole, in m/s, for each tick."""
    soles = frames[:, SOLES : SOLES + 14].reshape(-1, 2, 7)[:, :, :3]
    speeds = np.linalg.norm(np.diff(soles[:, :, :2], axis=0), axis=2) / TICK
    above = soles[1:, :, 2] - soles[1:, ::-1, 2]
    return list(speeds[above < -_ON_FLOOR].tolist())
