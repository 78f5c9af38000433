"""Trials of a controller with a free box: pick it up, carry it 2.5 m with a turn, and set it down, from a script."""

import math
from dataclasses import dataclass

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.scene import Box, Shape, Solid
from gofer_bridge.spatial import from_euler, quaternion_at, rotate, turn
from gofer_bridge.twin.twin import Twin
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.reference import CONTACTS, QPOS, TICK
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import play
from gofer_sdk.motion.box_carry import CarryJob, carry_reference
from gofer_sdk.motion.generated import random_job
from gofer_sdk.motion.grip import STAND_OFF

_MASS, _HEAVIEST, _FRICTION = (0.5, 1.5), 3.0, (0.6, 1.0)  # kg, kg
_SUPPORT_HALF_SIZE, _SUPPORT_MARGIN = 0.3, 0.04  # m; the margin is from its front edge to the box

# The rules of success.
_DROP_SPEED = 1.0  # m/s downward, which a fall of 5 cm reaches
_LIFTED = 0.05  # m above the support
_PLACED = 0.25  # m from the planned spot
_RESTING = 0.01  # m from the support's height, and of travel in the last half second
_UPRIGHT = math.radians(10)


@dataclass(frozen=True)
class CarryTrial:
    job: CarryJob
    box: Box

    @staticmethod
    def draw(rng: np.random.Generator, wide: bool) -> CarryTrial:
        job = random_job(rng, wide)
        mass = rng.uniform(_MASS[0], _HEAVIEST if wide else _MASS[1])
        return CarryTrial(job, job.box(mass, rng.uniform(*_FRICTION)))

    def run(
        self,
        controller: Bundle[ControllerManifest],
        rng: np.random.Generator,
        flags: bool = True,
        kind: type[Lockstep] = Lockstep,
    ) -> Lockstep:
        """Without `flags`, the same motion is played with both contact flags off."""
        frames = carry_reference(self.job)
        frames[:, CONTACTS : CONTACTS + 2] *= flags
        lockstep = kind(Twin(frames[0, :QPOS], rng, self.supports(), box=self.box), controller)
        play(lockstep, frames)
        return lockstep

    def supports(self) -> list[Solid]:
        job, half = self.job, _SUPPORT_HALF_SIZE
        stances = ((job.gap - STAND_OFF, 0.0, 0.0), job.from_height), (job.drop_stance, job.to_height)
        return [
            Solid(
                Shape.BOX,
                (half, half, top / 2),
                (*_ahead(stance, STAND_OFF - _SUPPORT_MARGIN + half), top / 2),
                from_euler(0.0, 0.0, stance[2]),
            )
            for stance, top in stances
            if top > 0
        ]

    def failure(self, truths: Array) -> str | None:
        job, path = self.job, truths["box"]
        bottom, spot = path[:, 2] - self.box.half_size[2], _ahead(job.drop_stance, STAND_OFF + self.box.half_size[0])
        faults = {
            "fell": truths["fell"][-1],
            "not lifted": bottom.max() < job.from_height + _LIFTED,
            "dropped": np.diff(bottom).min() / TICK < -_DROP_SPEED,
            "misplaced": np.linalg.norm(path[-1, :2] - spot) > _PLACED or abs(bottom[-1] - job.to_height) > _RESTING,
            "tipped": rotate(quaternion_at(path[-1], 3), (0.0, 0.0, 1.0))[2] < math.cos(_UPRIGHT),
            "not at rest": np.linalg.norm(path[-1, :3] - path[-round(0.5 / TICK) :, :3], axis=1).max() > _RESTING,
        }
        return next((fault for fault, happened in faults.items() if happened), None)


def _ahead(stance: Array | tuple[float, float, float], distance: float) -> tuple[float, float]:
    x, y, _ = turn((distance, 0.0, 0.0), stance[2])
    return stance[0] + x, stance[1] + y
