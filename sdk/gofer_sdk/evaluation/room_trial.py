"""One of VLK's episodes, as a trial."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.cameras.settings import HEAD
from gofer_bridge.compiled import Array, Record
from gofer_bridge.twin.head_camera import EXPOSURE, TwinCamera
from gofer_bridge.twin.model import Hands
from gofer_bridge.twin.twin import Twin
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.planner import get_step_timeout
from gofer_sdk.evaluation.film import film_room
from gofer_sdk.evaluation.trial import Capture
from gofer_sdk.scenes.randomisation import Developer, Look, Randomisation
from gofer_sdk.scenes.renderer import HEAD_VIEW, shared_renderer
from gofer_sdk.splats.rasteriser import CpuRasteriser
from gofer_sdk.splats.splats import Viewpoint
from gofer_sdk.tasks import scoring
from gofer_sdk.tasks.navigation import Episode, Task


@dataclass(frozen=True)
class RoomTrial:
    episode: Episode
    hands: Hands = Hands.PALMS
    randomisation: Randomisation = Randomisation.NONE
    exposure: float = EXPOSURE
    time_limit: float = scoring.TIME_LIMIT
    push: float = 0.3
    camera: CameraModel = HEAD_CAMERA
    image_size: tuple[int, int] = HEAD_VIEW  # width and height at which the twin draws the camera
    expected_outcome: Outcome | None = None  # that a success must end with; with None, `done` is enough

    def __post_init__(self) -> None:
        if (splats := self.episode.room.splats) is not None:
            # Compiled now, since a process of the daemon's that took so long would count as frozen.
            CpuRasteriser(splats[:1]).draw(Viewpoint(np.eye(4), (1, 1), (2, 2), (4, 4)))

    def adapt_to_policy(self, policy: PolicyManifest) -> Self:
        """Returns a copy that draws the head camera of `policy`, at its input size or more."""
        image_size = max(policy.camera.width, self.image_size[0]), max(policy.camera.height, self.image_size[1])
        return replace(self, camera=policy.camera.model, image_size=image_size)

    @property
    def instruction(self) -> str:
        return self.episode.instruction

    @property
    def posture(self) -> Array | None:
        return self.episode.posture

    @property
    def views(self) -> dict[str, tuple[int, int]]:
        return {HEAD: self.image_size}

    @property
    def contents(self) -> list[str]:
        return sorted({item.kind for item in self.episode.room.named_items})

    @property
    def watch_time(self) -> float:
        return scoring.watch_time(self.episode)

    def twin(self, rng: np.random.Generator) -> Twin:
        episode = self.episode
        return Twin(episode.qpos, rng, episode.room.solids, self.hands, episode.box[0] if episode.box else None)

    @contextlib.contextmanager
    def cameras(self, rng: np.random.Generator) -> Iterator[Capture]:
        noise_rng, look_rng = rng.spawn(2)
        renderer = shared_renderer(self.image_size)
        camera = TwinCamera(renderer, noise_rng, self.exposure, self.camera)
        look = Look.draw(look_rng, self.randomisation, self.camera)
        develop = Developer(look, look_rng, self.image_size)
        room = copy.copy(look.lit(self.episode.room))

        def capture(truth: Record) -> list[Array]:
            if renderer.room is not room:  # runs that are under way together take turns
                renderer.show(room, self.episode.box, look.camera)
            return [develop(camera.observe(truth))]

        yield capture

    def failure(self, truths: Array, done: bool) -> str | None:
        return scoring.failure(self.episode, truths, done)

    def is_decided(self, truths: Array) -> bool:
        return self.episode.task.startswith(("put", "chain")) and scoring.has_dropped(truths)

    def film(self, truths: Array, pictures: Sequence[Record] = ()) -> bytes:
        return film_room(self.episode, self.camera, truths, pictures)


def create_room_trial(episode: Episode, policy: PolicyManifest | None) -> RoomTrial:
    """Returns the trial of `episode` for `policy`: its camera, its step timeout, and its expected outcome."""
    trial = RoomTrial(episode)
    if policy is None:
        return trial
    if policy.is_base or episode.targets:
        expected_outcome = Outcome.NOT_FOUND if episode.task is Task.ABSENT else Outcome.SUCCEEDED
        trial = replace(trial, time_limit=get_step_timeout(policy), expected_outcome=expected_outcome)
    return trial.adapt_to_policy(policy)
