"""How the simulated robots differ from each other, in training and in tests of robustness."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.robot.description import LINKS, TORQUE_LIMITS

Range = tuple[float, float]

_STRONGEST_LIMITS = np.array(
    [
        139 if "hip_pitch" in link.name else {35: 50, 5: 13.4}.get(int(limit), limit)
        for link, limit in zip(LINKS, TORQUE_LIMITS, strict=True)
    ]
)


@dataclass(frozen=True, kw_only=True)
class Randomisation:
    link_mass: Range = (0.9, 1.1)  # factor
    torso_load: Range = (-0.5, 3.0)  # kg
    torso_centre: float = 0.025  # m, each way
    hand_load: Range = (0.0, 0.5)  # kg; a Dex1-1 is 0.2 kg heavier than a palm
    armature: Range = (0.8, 1.4)  # factor
    friction: Range = (0.5, 1.25)
    gains: Range = (0.85, 1.15)  # factor
    strength: Range = (0.9, 1.0)  # factor, on the weakest or the strongest of Unitree's variants
    strong_share: float = 0.25
    delay: Range = (0.0, 0.02)  # s
    push: float = 0.5  # m/s, at most
    box: Range = (0.3, 3.3)  # kg, between the palms while their contact flags are on


def randomise(batch: Any, rng: np.random.Generator, ranges: Randomisation, stiffness: Array, damping: Array) -> None:
    """Give each simulation of a `mujoco.batch.Batch` its own robot."""
    model, count = batch.model, batch.nsim
    torso, hands = model.body("waist_pitch").id, [model.body(f"{side}_wrist_yaw").id for side in ("left", "right")]

    def factors(bounds: Range, like: Array) -> Array:
        return like * rng.uniform(*bounds, (count, len(like)))

    mass = batch.expand("body_mass")
    mass[:] = factors(ranges.link_mass, model.body_mass)
    mass[:, torso] += rng.uniform(*ranges.torso_load, count)
    mass[:, hands] += rng.uniform(*ranges.hand_load, (count, 1))
    batch.expand("body_ipos")[:, torso] = model.body_ipos[torso] + ranges.torso_centre * rng.uniform(-1, 1, (count, 3))
    batch.expand("dof_armature")[:] = factors(ranges.armature, model.dof_armature)
    batch.expand("geom_friction")[:, model.geom("floor").id, 0] = rng.uniform(*ranges.friction, count)

    gain, bias = batch.expand("actuator_gainprm"), batch.expand("actuator_biasprm")
    gain[:, :, 0] = factors(ranges.gains, stiffness)
    bias[:, :, 1], bias[:, :, 2] = -gain[:, :, 0], -factors(ranges.gains, damping)
    limits = np.where(rng.random((count, 1)) < ranges.strong_share, _STRONGEST_LIMITS, TORQUE_LIMITS)
    batch.expand("actuator_forcerange")[:] = (limits * rng.uniform(*ranges.strength, (count, 1)))[..., None] * (-1, 1)
    batch.set_const()
