"""Making a dataset. Episode i depends only on the recipe, the seed and i, so any worker can make it, at any time."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.data.lerobot_writer import image_stats, writing
from gofer_sdk.data.recipe import Recipe, Recording
from gofer_sdk.parallel import run_jobs
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.video import encode_video

_AT_RISK = 10  # A shard holds at most one in this many of the episodes so far, so a kill loses little.


def generate(
    root: Path, recipe: Recipe, episodes: int, seed: int, workers: int, ray: str | None = None
) -> tuple[int, int]:
    """Add episodes until the dataset has this many. Returns its episodes and frames."""
    with writing(root, recipe.schema, {"seed": seed, **recipe.settings}) as writer:
        shards = list(_shards(writer.episodes, episodes, recipe.schema.largest_shard))
        for recordings, videos in run_jobs(
            functools.partial(record_shard, recipe, seed), shards, workers, "Generating", ray
        ):
            writer.add_shard(recordings, videos)
        return writer.episodes, writer.frames


def record_shard(recipe: Recipe, seed: int, numbers: range) -> tuple[list[Recording], list[bytes]]:
    recordings, schema = [], recipe.schema

    def frames() -> Iterator[list[Array]]:
        for number in numbers:
            recording, samples = recipe.record(number, generator(Stream.GENERATION, seed, number)), []
            for stacked in recording.images:
                yield (views := np.split(stacked, len(schema.cameras)))
                samples.append(np.array([view[::16, ::16] for view in views]))
            stats = map(image_stats, np.swapaxes(samples, 0, 1))
            recordings.append(
                dataclasses.replace(recording, images=(), image_stats=dict(zip(schema.cameras, stats, strict=True)))
            )

    streams = enumerate(itertools.tee(frames(), len(schema.cameras)))
    return recordings, [
        encode_video(map(operator.itemgetter(camera), each), schema.fps, **schema.x264) for camera, each in streams
    ]


def _shards(start: int, stop: int, largest: int) -> Iterator[range]:
    while start < stop:
        yield (shard := range(start, min(start + min(max(start // _AT_RISK, 1), largest), stop)))
        start = shard.stop
