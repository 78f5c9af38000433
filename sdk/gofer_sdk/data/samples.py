"""Training samples from datasets of either kind, a window at a time, so that the data need not fit in memory.

A sample is a state, the last image before it, and the chunk that follows. Frames that are a thirtieth of a second apart
teach little more than one of them, so about three images a second are decoded, and the rows between share them.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from torch import Tensor

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.planning.images import prepare_image
from gofer_runtime.planning.kinematic import RATE
from gofer_runtime.planning.spaces import COMMAND, KINEMATIC, Space
from gofer_sdk.data.columns import APPROACH_NAMES, CLASSES, IMAGE, WRIST_IMAGE
from gofer_sdk.data.lerobot import Dataset

_HELD_OUT = 50  # one episode in this many is for validation
_ROWS_PER_IMAGE = 10  # which makes an image as old, at most, as the runtime lets it be
_PASSES = 2  # over a window, before the next
_OBSERVED = {"state": "observation.state", "image_age": "observation.image_age", "progress": "observation.progress"}


@dataclass(frozen=True)
class Shard:
    """Some episodes of one file."""

    dataset: Dataset
    episodes: list[Mapping[str, Any]]

    @property
    def stride(self) -> int:
        """Rows for each image that is decoded."""
        every = self.dataset.recipe.get("image_every")
        return _ROWS_PER_IMAGE // every * every if every else 1

    @property
    def images(self) -> int:
        return sum(-(-episode["length"] // self.stride) for episode in self.episodes)


@dataclass(frozen=True)
class Window:
    horizon: int
    images: Tensor  # (n, cameras, h, w, 3)
    actions: Tensor  # (frames, values)
    rows: dict[str, Tensor]  # `first` and `last` bound a row's chunk in `actions`, and `image` is its image
    spans: Tensor  # (images, 2): the first row that has each image, and how many do

    def draw(self, count: int) -> dict[str, Tensor]:
        """Each image is as likely as any other."""
        first, rows = self.spans[torch.randint(len(self.spans), (count,))].T
        return self.batch(first + (torch.rand(count) * rows).long())

    def evenly(self, count: int) -> dict[str, Tensor]:
        return self.batch(torch.linspace(0, len(self.rows["done"]) - 1, count).long())

    def batch(self, rows: Tensor, with_images: bool = True) -> dict[str, Tensor]:
        batch = {name: column[rows] for name, column in self.rows.items()}
        frames = torch.minimum(batch.pop("first")[:, None] + torch.arange(self.horizon), batch.pop("last")[:, None])
        return (
            batch | {"chunks": self.actions[frames]} | ({"images": self.images[batch["image"]]} if with_images else {})
        )


class Samples:
    def __init__(
        self, datasets: Sequence[Dataset], instructions: Sequence[str], classes: Sequence[str], size: tuple[int, int]
    ) -> None:
        self._instructions, self._classes, self._size = list(instructions), list(classes), size
        self._space = space_of(datasets)
        self._cameras = (IMAGE, WRIST_IMAGE) if self._space is COMMAND else (IMAGE,)
        self.training = self._list_shards(datasets, held_out=False)
        self.held_out = self._list_shards(datasets, held_out=True)
        if not self.training:
            raise GoferError("the data has one episode, which is held out: generate more")

    def add_replay(self, datasets: Sequence[Dataset]) -> None:
        """Adds `datasets`. They or the present data, whichever is smaller, are repeated to a fifth of the images."""
        smaller, larger = sorted((self.training, self._list_shards(datasets, held_out=False)), key=_count_images)
        repeat_count = max(_count_images(larger) // max(2 * _count_images(smaller), 1), 1)
        self.training = larger + repeat_count * smaller
        self.held_out += self._list_shards(datasets, held_out=True)

    def _list_shards(self, datasets: Sequence[Dataset], held_out: bool) -> list[Shard]:
        """Episodes whose instruction the policy does not have are omitted."""
        known = set(self._instructions)
        shards = []
        for dataset in datasets:
            episodes = [
                episode
                for episode in dataset.episodes
                if is_held_out(episode["episode_index"]) == held_out and episode["tasks"][0] in known
            ]
            shards += [Shard(dataset, list(group)) for _, group in itertools.groupby(episodes, dataset.data_file)]
        return shards

    def batches(self, seed: Sequence[int], size: int, capacity: int, first_step: int) -> Iterator[dict[str, Tensor]]:
        """Windows of `capacity` images are taken in a seeded order, and the next is read while this one is used."""
        if _count_images(self.training) <= capacity:
            window = self.load(self.training)
            yield from (window.draw(size) for _ in itertools.count())
        with ThreadPoolExecutor(1) as reader:
            schedule = self._schedule(seed, size, capacity, first_step)
            for (loading, steps), _ in itertools.pairwise((reader.submit(self.load, *work), n) for work, n in schedule):
                window = loading.result()
                yield from (window.draw(size) for _ in range(steps))
                del window, loading

    def _schedule(
        self, seed: Sequence[int], size: int, capacity: int, skipped: int
    ) -> Iterator[tuple[tuple[list[Shard], int], int]]:
        rng = np.random.default_rng(seed)
        for epoch in itertools.count():
            for shards in windows([self.training[index] for index in rng.permutation(len(self.training))], capacity):
                steps = -(-_PASSES * sum(shard.images for shard in shards) // size)
                if skipped < steps:
                    yield (shards, epoch), steps - skipped
                skipped = max(skipped - steps, 0)

    def load(self, shards: Sequence[Shard], epoch: int = 0) -> Window:
        images = np.empty((sum(shard.images for shard in shards), len(self._cameras), *self._size[::-1], 3), np.uint8)
        parts, actions, image_count, frame_count = [], [], 0, 0
        for shard in shards:
            for rows, frames in self._read(shard, epoch, images[image_count:]):
                rows["image"] += image_count
                rows["first"] += frame_count
                rows["last"] += frame_count
                parts.append(rows)
                actions.append(frames)
                frame_count += len(frames)
            image_count = int(parts[-1]["image"][-1]) + 1
        columns = {name: torch.from_numpy(np.concatenate([part[name] for part in parts])) for name in parts[0]}
        counts = columns["image"].bincount()
        spans = torch.stack([counts.cumsum(0) - counts, counts], 1)
        tensors = torch.from_numpy(images[:image_count]), torch.from_numpy(np.concatenate(actions))
        return Window(self._space.horizon, *tensors, columns, spans)

    def _read(self, shard: Shard, epoch: int, images: Array) -> Iterator[tuple[dict[str, Array], Array]]:
        dataset, path, stride, count = shard.dataset, shard.dataset.data_file(shard.episodes[0]), shard.stride, 0
        read = functools.partial(dataset.read, path)
        table = {name: read(key) for name, key in (_OBSERVED | {"done": "done", "action": "action"}).items()}
        table |= self._labels(dataset, read)
        file_start, horizon = int(read("index")[0]), self._space.horizon
        to_rgb = functools.partial(
            VideoReformatter().reformat, format="rgb24", threads=1
        )  # kept, as it is slow to set up
        with contextlib.ExitStack() as files:
            videos = [
                files.enter_context(av.open(str(dataset.video_file(shard.episodes[0], key)))) for key in self._cameras
            ]
            for video in videos:
                video.streams.video[0].cctx.thread_count = 1
            for episode in shard.episodes:
                start, length = episode["dataset_from_index"] - file_start, episode["length"]
                # Where every frame was drawn, each epoch decodes different ones.
                skip = min(7 * epoch % stride, length - 1) if dataset.recipe.get("image_every") == 1 else 0
                rows = np.arange(skip, length)
                pictured = rows - (rows - skip) % stride
                found = {name: column[start + rows] for name, column in table.items() if name != "action"}
                found["image_age"] = (table["image_age"][start + pictured, 0] + (rows - pictured) / RATE)[
                    :, None
                ].astype("f4")
                found["image"] = count + (rows - skip) // stride
                if "sightings" in table:
                    found["sightings"] = table["sightings"][start + pictured]
                found["instruction"] = np.full(len(rows), self._instructions.index(episode["tasks"][0]))
                actions = table["action"][start : start + length]
                has_chunks = actions.ndim == 3
                found["first"] = rows * (horizon if has_chunks else 1)
                found["last"] = found["first"] + horizon - 1 if has_chunks else np.full(len(rows), length - 1)
                streams = (_frames(video, episode, dataset.info["fps"]) for video in videos)
                for frames in itertools.islice(zip(*streams, strict=False), skip, length, stride):
                    for camera, frame in enumerate(frames):
                        images[count, camera] = prepare_image(to_rgb(frame).to_ndarray(), *self._size)
                    count += 1
                if count != found["image"][-1] + 1:
                    raise GoferError(f"{dataset.video_file(episode)} is cut off: `gofer inspect` says what is missing")
                yield found, actions.reshape(-1, self._space.values)

    def _labels(self, dataset: Dataset, read: Callable[[str], Array]) -> dict[str, Array]:
        """In the order of the policy's classes, with zeros for those that the dataset does not have."""
        order = np.eye(len(self._classes), dtype=np.float32)[:, list(map(self._classes.index, classes_of(dataset)))]
        if self._space is COMMAND:
            labelled = np.tile(order.sum(1), (len(situation := read("situation")), 1))
            return {"spottings": order @ read("spottings"), "labelled": labelled, "situation": situation}
        sightings = order @ read("sightings")
        unknown = np.zeros((*sightings.shape[:2], len(APPROACH_NAMES)), np.float32)
        has_approaches = "approaches" in dataset.info["features"]
        return {"sightings": sightings, "approaches": order @ read("approaches") if has_approaches else unknown}


def _count_images(shards: Sequence[Shard]) -> int:
    return sum(shard.images for shard in shards)


def is_held_out(episode: int) -> bool:
    """Modes take turns, so a plain period could hold out only one of them."""
    return episode % _HELD_OUT == episode // _HELD_OUT % _HELD_OUT


def space_of(datasets: Sequence[Dataset]) -> Space:
    fetches = [dataset.root for dataset in datasets if "fetch" in dataset.recipe]
    if 0 < len(fetches) < len(datasets):
        raise GoferError(f"{fetches[0]} holds FetchMan's episodes, and others hold VLK's: train a policy on one kind")
    return COMMAND if fetches else KINEMATIC


def spread_out(shards: Sequence[Shard], images: int) -> list[Shard]:
    """Whole episodes, spread evenly, with about this many images."""
    every = -(-sum(shard.images for shard in shards) // images)
    places = itertools.count()
    parts = [[episode for episode in shard.episodes if next(places) * 0.618034 % 1 < 1 / every] for shard in shards]
    return [Shard(shard.dataset, part) for shard, part in zip(shards, parts, strict=True) if part]


def classes_of(dataset: Dataset) -> list[str]:
    if not dataset.recipe:
        raise GoferError(f"{dataset.root} is not a dataset from `gofer generate`: `gofer inspect` says what it lacks")
    return list(dataset.recipe.get("classes", CLASSES))


def windows(shards: Sequence[Shard], capacity: int) -> Iterator[list[Shard]]:
    """In order, and of about equal size."""
    ends = np.cumsum([shard.images for shard in shards])
    numbers = (ends - 1) * -(-ends[-1] // capacity) // ends[-1]
    for _, group in itertools.groupby(zip(numbers, shards, strict=True), lambda pair: pair[0]):
        yield [shard for _, shard in group]


def _frames(video: Any, episode: Mapping[str, Any], fps: int) -> Iterator[Any]:
    start = episode[f"videos/{IMAGE}/from_timestamp"]
    video.seek(round(start * av.time_base))
    return (frame for frame in video.decode(video=0) if frame.time > start - 0.5 / fps)
