"""One of FetchMan's errands, as a trial."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from gofer_bridge.cameras.settings import HEAD, WRIST
from gofer_bridge.compiled import Array, Record
from gofer_bridge.spatial import from_euler, matrix_of
from gofer_bridge.twin.twin import Twin
from gofer_sdk.evaluation.film import filmed, frames_of_film
from gofer_sdk.evaluation.trial import Capture
from gofer_sdk.houses.cameras import CAMERAS, COMPACT_SIZE, PAPER_SIZE
from gofer_sdk.houses.renderer import HouseRenderer, rendering
from gofer_sdk.tasks.errands import TIME_LIMIT, Errand

_FROM_THE_RIGHT, _PITCH = 1.35, 0.4  # rad, of the film's view


@dataclass(frozen=True)
class HouseTrial:
    errand: Errand
    look: int  # seeds its textures, lights and cameras
    image_size: tuple[int, int] = COMPACT_SIZE
    time_limit: float = TIME_LIMIT
    watch_time: float = 0.5
    push: float = 0.0
    _renderers: list[HouseRenderer] = field(default_factory=list, init=False)

    @property
    def instruction(self) -> str:
        return self.errand.instruction

    @property
    def posture(self) -> Array:
        return self.errand.frame

    @property
    def views(self) -> dict[str, tuple[int, int]]:
        return dict.fromkeys((HEAD, WRIST), self.image_size)

    @property
    def contents(self) -> list[str]:
        return sorted({thing.kind for thing in self.errand.house.things.values()})

    def twin(self, rng: np.random.Generator) -> Twin:
        return self.errand.twin(rng)

    @contextlib.contextmanager
    def cameras(self, rng: np.random.Generator) -> Iterator[Capture]:
        """Runs that are under way together share a renderer."""
        with contextlib.ExitStack() as stack:
            if not self._renderers:
                self._renderers.append(stack.enter_context(self._rendering(self.image_size)))
                stack.callback(self._renderers.clear)
            yield functools.partial(self._renderers[0].pictures, rng=rng.spawn(1)[0])

    def failure(self, truths: Array, done: bool) -> str | None:
        return self.errand.failure(truths)

    def is_decided(self, truths: Array) -> bool:
        return self.errand.is_lost(truths[0], truths[-1]) or self.errand.has_succeeded(truths)

    def film(self, truths: Array, pictures: Sequence[Record] = ()) -> bytes:
        """From the side of the right arm, beside both cameras' views, which are drawn anew."""
        size, place, start = PAPER_SIZE if pictures else COMPACT_SIZE, self.errand.probe.place, truths["qpos"][0, :3]
        way, (shown, fps) = place - start, frames_of_film(truths, bool(pictures))
        axes = matrix_of(from_euler(0.0, _PITCH, float(np.arctan2(way[1], way[0])) + _FROM_THE_RIGHT))
        eye = np.r_[(start + way / 2)[:2], 0.7] - (2.4 + 0.45 * np.linalg.norm(way[:2])) * axes[:, 0]
        with self._rendering(size) as renderer:
            hidden = renderer.hiding(eye, np.vstack([truths["qpos"][::20, :3], place]))

            def frame(truth: Record) -> Array:
                outside = cv2.resize(renderer.view(truth, eye, axes, hidden), (2 * size[0], 2 * size[1]))
                return np.hstack([outside, np.vstack(renderer.pictures(truth, np.random.default_rng(0)))])

            return filmed(map(frame, shown), self.instruction, fps)

    def _rendering(self, size: tuple[int, int]) -> contextlib.AbstractContextManager[HouseRenderer]:
        errand = self.errand
        return rendering(errand.house.spec, errand.probe.place, CAMERAS, size, np.random.default_rng(self.look))


def draw_look(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
