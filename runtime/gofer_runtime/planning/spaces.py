"""The two action spaces side by side, and how far apart two answers in one of them are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gofer_bridge.compiled import Array
from gofer_runtime.control.reference import FRAME, JOINTS, POSITION, ROTATION
from gofer_runtime.planning import commands, kinematic

SpaceName = Literal["kinematic", "command"]
Precision = Literal["fp32", "fp16", "int8"]


class Deviation(NamedTuple):
    """The largest difference anywhere in a chunk. The root's is of the path that the chunk adds up to."""

    radians: float
    metres: float
    flags: float  # contacts, gripper and `done`, which run from 0 to 1

    def is_within(self, limit: Deviation) -> bool:
        return all(value <= most for value, most in zip(self, limit, strict=True))  # and so never for NaN

    def __str__(self) -> str:
        return f"{self.radians:.2g} rad, {self.metres:.2g} m and {self.flags:.2g} in the flags"


# fp32 allows for rounding. fp16 also covers bfloat16. int8 stays below what another draw of the noise changes.
TOLERANCES = {
    "fp32": Deviation(0.002, 0.002, 0.002),
    "fp16": Deviation(0.02, 0.01, 0.05),
    "int8": Deviation(0.06, 0.03, 0.2),
}


@dataclass(frozen=True)
class Space:
    name: SpaceName
    rate_hz: int
    horizon: int
    values: int
    state_values: int
    replan_hz: float  # as in its paper
    in_units: Callable[[Array], tuple[Array, Array, Array]]  # a chunk's angles, lengths and flags

    def deviation(self, outputs: Sequence[Array], expected: Sequence[Array]) -> Deviation:
        """Each is a batch of `actions` and of `done`."""
        if not all(np.isfinite(values).all() for values in (*outputs, *expected)):
            return Deviation(np.nan, np.nan, np.nan)
        worst = np.array([0, 0, np.abs(outputs[1] - expected[1]).max()], float)
        for pair in zip(outputs[0], expected[0], strict=True):
            angles, lengths, flags = map(
                np.subtract, *(self.in_units(chunk.astype(float)) for chunk in pair), strict=True
            )
            gaps = np.angle(np.exp(1j * angles)), lengths, flags
            worst = np.maximum(worst, [np.abs(gap).max() for gap in gaps])
        return Deviation(*worst.tolist())


def _kinematic_in_units(chunk: Array) -> tuple[Array, Array, Array]:
    poses = np.zeros((len(chunk) + 1, FRAME))
    poses[0, ROTATION] = 1
    kinematic.decode(chunk, poses)
    joints, yaw = poses[1:, JOINTS:][:, : kinematic.COSINES - kinematic.SINES], chunk[:, kinematic.STEP + 2].cumsum()
    tilt = chunk[:, kinematic.TILT : kinematic.SINES]  # unit vectors, so a small change in one is an angle
    return np.c_[joints, yaw, tilt], poses[1:, POSITION : POSITION + 3], chunk[:, kinematic.WRISTS :]


def _commands_in_units(chunk: Array) -> tuple[Array, Array, Array]:
    path = chunk[:, commands.VELOCITY].cumsum(0) / commands.RATE
    angles = np.c_[path[:, 2], chunk[:, commands.WAIST_ANGLES], chunk[:, commands.ARM_ANGLES]]
    return angles, np.c_[path[:, :2], chunk[:, commands.HEIGHT]], chunk[:, commands.GRIPPER]


KINEMATIC = Space(
    "kinematic", kinematic.RATE, kinematic.HORIZON, kinematic.VALUES, kinematic.VALUES, 1.8, _kinematic_in_units
)
# The state is a command without its velocity.
COMMAND = Space(
    "command",
    commands.RATE,
    commands.HORIZON,
    commands.VALUES,
    commands.VALUES - commands.HEIGHT,
    commands.RATE / commands.EXECUTED,
    _commands_in_units,
)
SPACES = {space.name: space for space in (KINEMATIC, COMMAND)}
