"""Demonstrations: what the camera sees at each decision, and an expert's next second.

The robot is moved kinematically and is made to stray, so that the expert's chunks also show how to recover.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.robot.description import LEFT_ARM
from gofer_bridge.spatial import Vector, from_euler, multiply, quaternion_at, yaw_of
from gofer_bridge.twin.head_camera import TwinCamera
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, JOINTS, QPOS, ROTATION, complete
from gofer_runtime.planning.frames import WINDOW
from gofer_runtime.planning.images import prepare_image
from gofer_runtime.planning.kinematic import HORIZON, RATE, VALUES, encode
from gofer_runtime.planning.progress import progress
from gofer_sdk.data.columns import IMAGE, IMAGE_SIZE, ROWS_PER_SECOND, features
from gofer_sdk.data.labels import Labeller
from gofer_sdk.data.recipe import Recording, Schema
from gofer_sdk.data.world import World
from gofer_sdk.experts.expert import Expert
from gofer_sdk.experts.lessons import draw_lesson
from gofer_sdk.scenes.randomisation import Developer, Look, Randomisation, misaligned
from gofer_sdk.scenes.renderer import HEAD_VIEW, shared_renderer
from gofer_sdk.scenes.room import random_finish
from gofer_sdk.tasks.modes import Mode

_FRAMES_BETWEEN_ROWS = (11, 22)  # varied, so that decisions fall on every phase of the gait
_MOST_ROWS = 45
_ROWS_WHEN_DONE = 3
_MOUNTING_ERROR = (0.015, math.radians(1.5))  # m, rad


@dataclass(frozen=True, kw_only=True)
class Demonstrations:
    """Episodes take the modes in turn."""

    modes: tuple[Mode, ...]
    world: World = field(default_factory=World)
    image_size: tuple[int, int] = IMAGE_SIZE
    randomisation: Randomisation | None = None  # VLK's; without it, only the camera's mounting varies
    origins: dict[str, Any] | None = None

    @property
    def schema(self) -> Schema:
        return Schema(
            fps=ROWS_PER_SECOND,
            image_size=self.image_size,
            features=features(len(self.world.classes), (HORIZON, VALUES)),
            tasks=self.world.list_instructions(self.modes),
            x264={"crf": "15", "g": "1"},  # rows are too far apart to predict each other
            largest_shard=100,
        )

    @property
    def settings(self) -> dict[str, Any]:
        own = {"modes": self.modes, "randomisation": self.randomisation} | self.world.settings
        if self.image_size != IMAGE_SIZE:
            own["image_size"] = self.image_size
        return own | (self.origins or {})

    def record(self, number: int, rng: np.random.Generator) -> Recording:
        mode, (rng, looking) = self.modes[number % len(self.modes)], rng.spawn(2)
        world = self.world
        lesson = draw_lesson(mode, rng, world, number // len(self.modes))
        render_size = (max(HEAD_VIEW[0], self.image_size[0]), max(HEAD_VIEW[1], self.image_size[1]))
        renderer = shared_renderer(render_size)
        mounted = Look(camera=misaligned(looking, *_MOUNTING_ERROR, world.camera))
        look = Look.draw(looking, self.randomisation, world.camera) if self.randomisation else mounted
        develop = Developer(look, looking, render_size)
        renderer.show(look.lit(lesson.room), (lesson.box, random_finish(rng)) if lesson.box else None, look.camera)
        camera = TwinCamera(renderer, looking, camera=world.camera)
        labeller = Labeller(lesson.room, world.classes, look.camera, lesson.box)
        expert = lesson.expert
        past = np.tile(gaits.current_frame(expert.gait), (round(WINDOW * RATE) + 2, 1))
        start, done_rows = _place(past[-1], expert), 0
        rows: list[dict[str, Any]] = []
        while done_rows < _ROWS_WHEN_DONE and len(rows) < _MOST_ROWS and not lesson.is_over(past):
            poses, values = np.vstack([past[-2:], np.zeros((HORIZON, FRAME))]), np.zeros((HORIZON + 1, VALUES))
            expert.foresee(poses[2:])
            encode(poses, values)
            done_rows += expert.is_done

            age = rng.integers(len(past) - 1)
            shaken, qvel = _shaken(rng, past[-1 - age], past[-2 - age])
            if (box := expert.box_pose(shaken)) is not None:
                renderer.place_box(box)
            row = {
                IMAGE: prepare_image(develop(camera.expose(shaken[:QPOS], qvel)), *self.image_size),
                "observation.image_age": [age / RATE],
                "observation.state": values[0],
                "observation.progress": progress(start, _place(past[-1], expert)),
                "action": values[1:],
                "done": [expert.is_done],
                "sightings": labeller.sightings(shaken[:QPOS], box),
                "approaches": labeller.approaches(past[-1, :QPOS], expert.box_pose(past[-1])),
            }
            rows.append(row)
            expert.wander(frames := np.zeros((rng.integers(*_FRAMES_BETWEEN_ROWS), FRAME)), rng)
            past = np.vstack([past, frames])[-len(past) :]
        columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        return Recording(lesson.instruction, columns, columns.pop(IMAGE), {"mode": str(mode)})


def _place(frame: Array, expert: Expert) -> Vector:
    return frame[0], frame[1], expert.gait["base"][2]


def _shaken(rng: np.random.Generator, frame: Array, before: Array) -> tuple[Array, Array]:
    """A real body sways and shakes about its reference, and its arms sag."""
    frame, qvel, rotation = frame.copy(), np.zeros(QPOS - 1), quaternion_at(frame, ROTATION)
    frame[ROTATION:JOINTS] = multiply(rotation, from_euler(*rng.normal(0, 0.018, 3)))
    frame[JOINTS + LEFT_ARM : QPOS] += rng.normal(0, 0.015, QPOS - JOINTS - LEFT_ARM)
    complete(frame)
    turned = math.remainder(yaw_of(rotation) - yaw_of(quaternion_at(before, ROTATION)), math.tau)
    qvel[3:6] = rng.normal((0, 0, turned * RATE), 0.2)
    return frame, qvel
