"""The rooms of navigation episodes: one scan, cluttered generated rooms, or plain generated rooms."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.camera_setup import is_same_camera
from gofer_sdk.scenes.room import Room, furnished_room
from gofer_sdk.tasks.episodes import episode_of
from gofer_sdk.tasks.navigation import NAVIGATION_TASKS, TURN_PHRASES, Episode, Task
from gofer_sdk.tasks.object_names import find_items
from gofer_sdk.tasks.object_navigation import NavigationSampler, NoStartError

if TYPE_CHECKING:
    from gofer_sdk.scenes.assets import AssetLibrary

_MAX_ROOM_COUNT = 40  # generated for one episode


def open_test_assets(directory: Path | None) -> AssetLibrary | None:
    """Returns the test split of the assets in `directory`, which no training room uses."""
    if directory is None:
        return None
    from gofer_sdk.scenes.assets import AssetLibrary

    return AssetLibrary(directory, "test")


@dataclass(frozen=True)
class RoomSource:
    """Samples rooms and episodes for `policy`: in `scan`, in rooms furnished from `assets`, or else in plain rooms."""

    policy: PolicyManifest | None
    scan: Room | None = None
    assets: AssetLibrary | None = None

    def __post_init__(self) -> None:
        if self.scan and self.assets:
            raise GoferError("--assets furnishes generated rooms, and --scene replaces them: pass only one")

    @property
    def is_plain(self) -> bool:
        """Whether walks are the straight ones of compact policies: in plain rooms, with the default camera."""
        if self.scan or self.assets:
            return False
        return self.policy is None or (
            not self.policy.is_base and is_same_camera(self.policy.camera.model, HEAD_CAMERA)
        )

    def sample_episode(self, task: Task, rng: np.random.Generator, absent_names: Sequence[str] = ()) -> Episode:
        """Returns an episode of `task`. For `absent`, `absent_names` replaces the default list of objects."""
        if task not in NAVIGATION_TASKS and self.assets:
            raise GoferError(f"--assets has no rooms for {task}: leave it out, or choose {', '.join(NAVIGATION_TASKS)}")
        if task not in NAVIGATION_TASKS or self.is_plain:
            return episode_of(task, rng, self.scan)
        for sampler in self.iterate_samplers(rng):
            try:
                return _sample_in_room(sampler, task, rng, absent_names)
            except NoStartError:
                if self.scan:
                    raise
        raise GoferError(f"none of {_MAX_ROOM_COUNT} generated rooms allows {task} with this policy and these names")

    def iterate_samplers(self, rng: np.random.Generator) -> Iterator[NavigationSampler]:
        """Yields the scan's sampler once, or one for each of a bounded number of new rooms."""
        if self.scan:
            yield self._scan_sampler
            return
        for _ in range(_MAX_ROOM_COUNT):
            yield NavigationSampler(self._generate_room(rng), self.policy)

    def _generate_room(self, rng: np.random.Generator) -> Room:
        if self.assets is None:
            return furnished_room(rng)
        from gofer_sdk.scenes.cluttered import generate_cluttered_room

        return generate_cluttered_room(rng, self.assets)

    @functools.cached_property
    def _scan_sampler(self) -> NavigationSampler:
        assert self.scan is not None
        return NavigationSampler(self.scan, self.policy)


def _sample_in_room(
    sampler: NavigationSampler, task: Task, rng: np.random.Generator, absent_names: Sequence[str]
) -> Episode:
    if task is Task.TURN_AROUND:
        return Episode(task, sampler.room, sampler.sample_free_start(rng), str(rng.choice(TURN_PHRASES)))
    if task is not Task.ABSENT or not absent_names:
        return sampler.sample_episode(task, rng)
    names = [name for name in absent_names if not find_items(sampler.room, name)]
    if not names:
        raise NoStartError(f"the scene has {' and '.join(absent_names)}: give --absent a name that it lacks")
    return sampler.sample_episode(task, rng, names)
