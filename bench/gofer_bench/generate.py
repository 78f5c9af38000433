"""The data engine: the time of each stage on one core, and the whole command's rate and memory."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gofer_bench.rows import Row
from gofer_bench.stopwatch import GOFER, timed
from gofer_runtime.cli import number
from gofer_runtime.commands.options import open_controller
from gofer_sdk.commands.options import add_scene, add_workers
from gofer_sdk.data.synthesis import Synthesiser
from gofer_sdk.data.trajectories import Trajectories
from gofer_sdk.houses.cameras import COMPACT_SIZE, PAPER_SIZE
from gofer_sdk.motion.cleanup import clean_up
from gofer_sdk.motion.sources import DIFFUSION, PLANNER, open_source
from gofer_sdk.scenes.randomisation import Look
from gofer_sdk.scenes.room import Room
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.modes import Mode, instructions
from gofer_sdk.video import encode_video


def configure(parser: argparse.ArgumentParser) -> None:
    add_scene(parser)
    parser.add_argument("--fetch", metavar="KINDS", help="time FetchMan's episodes instead, at both image sizes")
    parser.add_argument("--episodes", type=number(int, 1), default=len(Mode))
    parser.add_argument(
        "--growth", type=number(int, 1), default=10, help="the command also makes this many times as many"
    )
    add_workers(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    scene, count = arguments.scene, arguments.episodes
    if arguments.fetch:
        options = ["--workers", str(arguments.workers), "--fetch", arguments.fetch, "--image-size"]
        sizes = {" x ".join(map(str, size)): [*options, *map(str, size)] for size in (COMPACT_SIZE, PAPER_SIZE)}
        return [
            row for title, each in sizes.items() for row in _command(arguments.growth * count, each, f" at {title}")
        ]
    rows = [row for name in (PLANNER, DIFFUSION) for row in _stages(name, scene and scene.room(), count)]
    options = [
        "--modes",
        "all",
        "--workers",
        str(arguments.workers),
        *(("--scene", str(scene.folder)) if scene else ()),
    ]
    return rows + [row for episodes in (count, arguments.growth * count) for row in _command(episodes, options)]


def _stages(name: str, scan: Room | None, count: int) -> Iterator[Row]:
    """Means over the modes in turn, after two episodes to warm up."""
    modes, controller = tuple(Mode), open_controller("tracker", None)
    source, _ = open_source(name, instructions(modes, scan))
    recipe, times = Trajectories(modes=modes, synthesiser=Synthesiser(scan, source, controller), origins={}), []
    for index in range(-2, count):
        rng, marks = generator(Stream.VALIDATION, 0, index + 2), [time.perf_counter()]
        kept = recipe.synthesiser(modes[index % len(modes)], rng)
        marks.append(time.perf_counter())
        clean_up(kept.plan, source(kept.plan, rng))
        marks.append(time.perf_counter())
        if name == PLANNER:
            images = list(recipe.film(kept, Look.draw(rng), rng))
            marks.append(time.perf_counter())
            encode_video(images, recipe.schema.fps, **recipe.schema.x264)
            marks.append(time.perf_counter())
        times.append(np.diff(marks))
    titles = (
        f"motion from {name}, with the filters and retries",
        f"motion from {name}, alone",
        "rendering",
        "encoding",
    )
    yield from (Row(title, "s", float(mean)) for title, mean in zip(titles, np.mean(times[2:], axis=0), strict=False))


def _command(episodes: int, options: list[str], detail: str = "") -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        took = timed([*GOFER, "generate", "--out", Path(folder) / "data", "--episodes", episodes, *options])
    yield Row(f"gofer generate, {episodes} episodes{detail}: each", "s", took.seconds / episodes)
    yield Row(f"gofer generate, {episodes} episodes{detail}: largest process", "MB", took.megabytes)
