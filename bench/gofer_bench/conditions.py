"""Robots and floors outside what the tracker trained on."""

from dataclasses import dataclass

import mujoco
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.twin.twin import Twin
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.reference import QPOS, TICK
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import play

_PUSH_INTERVAL = 3.0  # s


@dataclass(frozen=True, kw_only=True)
class Condition:
    substeps: int = 1
    delay: float | None = None  # s
    friction: float | None = None
    torso_load: float = 0.0  # kg
    strength: float = 1.0
    gains: float = 1.0
    push: float = 0.0  # m/s

    def run(
        self,
        controller: Bundle[ControllerManifest],
        frames: Array,
        rng: np.random.Generator,
        kind: type[Lockstep] = Lockstep,
    ) -> Lockstep:
        twin = Twin(frames[0, :QPOS], rng.spawn(1)[0], substeps=self.substeps)
        twin.delay = self.delay or twin.delay
        floor = twin.model.geom("floor")
        floor.friction[0] = self.friction or floor.friction[0]
        twin.model.body("waist_pitch").mass += self.torso_load
        twin.model.actuator_forcerange *= self.strength
        mujoco.mj_setConst(twin.model, mujoco.MjData(twin.model))
        lockstep = kind(twin, controller)
        for gain in ("stiffness", "damping"):
            lockstep.tracker.command[gain] *= self.gains
        ticks = range(round(_PUSH_INTERVAL / TICK / 2), len(frames), round(_PUSH_INTERVAL / TICK))
        directions = rng.uniform(0, 2 * np.pi, len(ticks))
        play(
            lockstep,
            frames,
            {
                tick: (self.push * np.cos(way), self.push * np.sin(way))
                for tick, way in zip(ticks, directions, strict=True)
            },
        )
        return lockstep


CONDITIONS = {
    "1 ms physics step": Condition(substeps=2),
    "30 ms delay": Condition(delay=0.03),
    "40 ms delay": Condition(delay=0.04),
    "floor friction 0.3": Condition(friction=0.3),
    "7 kg on the torso": Condition(torso_load=7.0),
    "motors at 70%": Condition(strength=0.7),
    "gains at 70%": Condition(gains=0.7),
    "pushes of 0.9 m/s": Condition(push=0.9),
}
