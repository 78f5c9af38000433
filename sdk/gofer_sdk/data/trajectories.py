"""VLK's paired data: an instruction, a whole-body trajectory, and what the head camera sees in each of its frames."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.spatial import quaternion_at, rotation_between, vector_at, yaw_of
from gofer_bridge.twin.head_camera import TwinCamera
from gofer_runtime.control.reference import JOINTS, QPOS, ROTATION
from gofer_runtime.planning.kinematic import RATE, VALUES, encode
from gofer_runtime.planning.progress import progress
from gofer_sdk.data.columns import POSE_NAMES, QPOS_NAMES, features
from gofer_sdk.data.labels import Labeller
from gofer_sdk.data.recipe import Recording, Schema
from gofer_sdk.data.synthesis import Kept, Synthesiser
from gofer_sdk.data.world import World
from gofer_sdk.scenes.randomisation import Developer, Look, Randomisation
from gofer_sdk.scenes.renderer import shared_renderer
from gofer_sdk.scenes.room import random_finish
from gofer_sdk.tasks.modes import Mode
from gofer_sdk.tasks.plans import STANDING_AT_END

_FEATURES = {
    "foot_contacts": ((2,), ["left", "right"]),
    "qpos": ((QPOS,), QPOS_NAMES),
    "box": ((7,), POSE_NAMES),
}


@dataclass(frozen=True, kw_only=True)
class Trajectories:
    """Episodes take the modes in turn."""

    modes: tuple[Mode, ...]
    synthesiser: Synthesiser
    world: World | None = None  # by default the synthesiser's scan, or plain rooms
    image_size: tuple[int, int] = (224, 224)
    image_every: int = 1  # frames. Between two images the video repeats the last, and its age is stored.
    randomisation: Randomisation = Randomisation.ALL
    origins: dict[str, Any]  # fingerprints of the scan, the source and the controller

    @functools.cached_property
    def _world(self) -> World:
        return self.world or World(scan=self.synthesiser.scan)

    @property
    def schema(self) -> Schema:
        every = self.image_every
        return Schema(
            fps=RATE,
            image_size=self.image_size,
            features=features(len(self._world.classes), (VALUES,)) | _FEATURES,
            tasks=self._world.list_instructions(self.modes),
            x264={"crf": "21", "g": str(max(15, 3 * every)), "bf": "0"},
            largest_shard=12,
        )

    @property
    def settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("modes", "image_size", "image_every", "randomisation")}
        return own | {"rehearse": self.synthesiser.rehearse} | self._world.settings | self.origins

    def record(self, number: int, rng: np.random.Generator) -> Recording:
        mode, (moving, looking) = self.modes[number % len(self.modes)], rng.spawn(2)
        kept = self.synthesiser(mode, moving, self._world, number // len(self.modes))
        look = Look.draw(looking, self.randomisation, self._world.camera)
        notes = {"mode": str(mode), "rejected": ", ".join(kept.rejected)}
        return Recording(kept.plan.instruction, self._columns(kept, look), self.film(kept, look, looking), notes)

    def film(self, kept: Kept, look: Look, rng: np.random.Generator) -> Iterator[Array]:
        renderer, frames, load, boxes = (
            shared_renderer(self.image_size),
            kept.trajectory.frames,
            kept.plan.load,
            kept.trajectory.box,
        )
        renderer.show(look.lit(kept.room), (load.box, random_finish(rng)) if load else None, look.camera)
        camera = TwinCamera(renderer, rng, camera=self._world.camera)
        develop = Developer(look, rng, self.image_size)
        for row in range(0, len(frames), self.image_every):
            before, frame = frames[max(row - 1, 0)], frames[row]
            if boxes is not None:
                renderer.place_box(boxes[row])
            spin = rotation_between(quaternion_at(before, ROTATION), quaternion_at(frame, ROTATION))
            qvel = RATE * np.concatenate([frame[:3] - before[:3], spin, frame[JOINTS:QPOS] - before[JOINTS:QPOS]])
            yield from [develop(camera.expose(frame[:QPOS], qvel))] * min(self.image_every, len(frames) - row)

    def _columns(self, kept: Kept, look: Look) -> dict[str, Array]:
        """The action is the next frame's state, so a chunk is the actions of 30 rows."""
        frames, planted, box = kept.trajectory.frames, kept.trajectory.planted, kept.trajectory.box
        encode(np.vstack([frames[:1], frames, frames[-1:]]), values := np.zeros((len(frames) + 1, VALUES)))
        places = np.c_[frames[:, :2], np.unwrap([yaw_of(quaternion_at(frame, ROTATION)) for frame in frames])]
        rows = np.arange(len(frames))
        labeller = Labeller(kept.room, self._world.classes, look.camera, kept.plan.load.box if kept.plan.load else None)
        moments = list(zip(frames[:, :QPOS], [None] * len(frames) if box is None else box, strict=True))
        sightings = np.array([labeller.sightings(*moment) for moment in moments[:: self.image_every]])
        return {
            "observation.state": values[:-1],
            "observation.image_age": rows[:, None] % self.image_every / RATE,
            "observation.progress": np.array([progress(vector_at(places[0], 0), vector_at(at, 0)) for at in places]),
            "action": values[1:],
            "done": rows[:, None] >= len(frames) - round(STANDING_AT_END * RATE),
            "foot_contacts": np.vstack([planted[1:], planted[-1:]]),
            "qpos": frames[:, :QPOS],
            "box": np.zeros((len(frames), 7)) if box is None else box,
            "sightings": sightings[rows // self.image_every],
            "approaches": np.array([labeller.approaches(*moment) for moment in moments]),
        }
