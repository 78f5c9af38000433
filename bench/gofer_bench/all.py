"""The time and peak memory of every command and Python call, on a small input and on ten times as much."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from gofer_bench import inputs
from gofer_bench.rows import Row
from gofer_bench.stopwatch import GOFER, Watched, timed, watching
from gofer_sdk.splats.files import load_splats, save_splats

_SIZES = (1, 10)
_Timings = Iterator[tuple[str, Watched]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=_PARTS, nargs="+", default=list(_PARTS))
    parser.add_argument("--splats", type=Path, default=inputs.LIVING_ROOM, help="a room's (default: %(default)s)")
    parser.add_argument("--capture", type=Path, default=inputs.KITCHEN, help="as 7-Scenes (default: %(default)s)")


def run(arguments: argparse.Namespace) -> list[Row]:
    if "scenes" in arguments.only:  # now, and not after the parts before it
        arguments.splats.stat(), arguments.capture.stat()
    found: dict[str, list[Row]] = {}
    for part in tqdm(arguments.only, disable=None):
        for size in _SIZES:
            with tempfile.TemporaryDirectory() as folder:
                for name, took in _PARTS[part](size, Path(folder), arguments):
                    rows = Row(name, "s", took.seconds), Row(name, "MB", took.megabytes)
                    found.setdefault(name.partition(",")[0], []).extend(rows)
    return [row for rows in found.values() for row in rows]


def _gofer(*arguments: object, until: str | None = None) -> Watched:
    return timed([*GOFER, *arguments], until)


def _starts(size: int, folder: Path, _: argparse.Namespace) -> _Timings:
    """These have no input that grows."""
    if size == 1:
        yield "--help", _gofer("--help")
        yield "calibrate target", _gofer("calibrate", "target", "--out", folder / "target.svg")
        yield "inspect a bundle", _gofer("inspect", "carry")
        yield "serve, until it listens", _gofer("serve", "carry", "--port", 0, until="ws://")


def _robot(size: int, folder: Path, _: argparse.Namespace) -> _Timings:
    if size == 1:
        yield "doctor", _gofer("doctor")
        yield "demo", _gofer("demo", "turn around")
        yield "demo --video", _gofer("demo", "turn around", "--video", folder / "demo.mp4")
    socket, seconds = ("--socket", folder / "socket"), 6 * size
    with watching([*GOFER, "run", "--robot", "sim", "--policy", "carry", "--logs", folder / "logs", *socket]) as daemon:
        daemon.wait("reaches it")
        started = daemon.seconds
        daemon.wait(seconds=seconds)
        for action in (("status",), ("say", "turn around"), ("hold",), ("estop",), ("stop",)):
            yield f"ctl {action[0]}, after {seconds} s", _gofer("ctl", *action, *socket)
        daemon.wait()
    daemon.seconds = started
    yield f"run, until it answers, with the memory of {seconds} s", daemon
    (log,) = (folder / "logs").iterdir()
    yield f"inspect a log, {seconds} s", _gofer("inspect", log)
    yield f"replay, {seconds} s", _gofer("replay", log)


def _motions(size: int, folder: Path, _: argparse.Namespace) -> _Timings:
    inputs.write_walk(walk := folder / "walk.csv", seconds := 30 * size)
    yield f"inspect a motion, {seconds} s", _gofer("inspect", walk)
    yield f"track, {seconds} s", _gofer("track", walk)


def _scenes(size: int, folder: Path, arguments: argparse.Namespace) -> _Timings:
    splats = inputs.crowded(load_splats(arguments.splats), size, np.random.default_rng(1))
    save_splats(file := folder / "room.ply", splats)
    count, scene = f"{len(splats):,} splats", folder / "scene"
    yield f"inspect splats, {count}", _gofer("inspect", file)
    yield f"scene import, {count}", _gofer("scene", "import", file, "--out", scene)
    yield f"inspect a scene --sheet, {count}", _gofer("inspect", scene, "--sheet", folder / "map.png")
    yield f"scene annotate, until it listens, {count}", _gofer("scene", "annotate", scene, "--port", 0, until="Ctrl-C")
    inputs.link_capture(arguments.capture, capture := folder / "capture", size)
    frames, options = len(list(capture.glob("*.depth.png"))), ("--steps", 0, "--out", folder / "fused")
    yield f"scene reconstruct, {frames} frames", _gofer("scene", "reconstruct", capture, *options)


def _policies(size: int, folder: Path, _: argparse.Namespace) -> _Timings:
    kinds = {"--demonstrate": 20 * size, "--modes": 3 * size, "--fetch": 3 * size}
    for kind, count in kinds.items():
        options = kind, "all", "--episodes", count, "--out", folder / kind[2:]
        yield f"generate {kind}, {count} episodes", _gofer("generate", *options)
    data, run, steps = folder / "demonstrate", folder / "run", 10 * size
    yield f"inspect a dataset --sheet, {20 * size} episodes", _gofer("inspect", data, "--sheet", folder / "sheet.png")
    course = "--encoder-steps", steps, "--head-steps", steps, "--out", run
    yield f"train policy, those and {steps} steps a stage", _gofer("train", "policy", data, *course)
    yield f"export, {size} flow steps", _gofer("export", run, "--flow-steps", size, "--out", folder / "bundle")


def _learning(size: int, folder: Path, _: argparse.Namespace) -> _Timings:
    steps = "--navigation-steps", 10 * size, "--interaction-steps", 10 * size, "--clips", 24 * size
    yield f"train motion, {24 * size} clips", _gofer("train", "motion", *steps, "--out", folder / "motion")
    rounds = "--teacher", "tracker", "--clips", 4 * size, "--distil-rounds", 1, "--ppo-rounds", size
    yield f"train tracker, {size} rounds", _gofer("train", "tracker", *rounds, "--out", folder / "tracker")
    groups = "--task", "pick", "--updates", 1, "--validation-starts", 1, "--groups", size
    yield f"train grpo, {size} groups", _gofer("train", "grpo", "fetch", *groups, "--out", folder / "grpo")
    starts = "--task", "walk-to", "--validation", "--episodes", 4 * size
    yield f"eval, {4 * size} episodes", _gofer("eval", "carry", *starts)


def _python(size: int, _: Path, __: argparse.Namespace) -> _Timings:
    width, height = (round(side * size**0.5) for side in (672, 376))
    request = f"{{'observation/image': np.ones(({height}, {width}, 3), 'u1'), 'observation/state': np.zeros(70)}}"
    programs = {
        f"load_policy and 500 of infer, {width} x {height}": (
            f"policy, request = load_policy('carry'), {request} | {{'prompt': 'turn around'}}",
            "for _ in range(500): policy.infer(request)",
        ),
        f"Twin.step, {20 * size} s": (
            "twin, command = Twin(stand, rng), new_command()",
            "command['targets'], command['stiffness'], command['damping'] = stand[7:], 300, 8",
            f"for _ in range({10_000 * size}): twin.send(command), twin.step()",
        ),
        f"100 of RoomRenderer.render, {width} x {height}": (
            f"(renderer := RoomRenderer(({width}, {height}))).show(furnished_room(rng))",
            "for _ in range(100): renderer.render(stand)",
        ),
        f"evaluate, {2 * size} episodes": (f"evaluate('carry', 'turn-around', {2 * size}, validation=True)",),
        f"an environment, {20 * size} steps": (
            "from gofer_sdk.environments import TaskEnv",
            "policy, seen = load_policy('carry', 0), (world := TaskEnv('walk-to')).reset(seed=0)[0]",
            f"for _ in range({20 * size}):",
            "    seen, _, *ends, _ = world.step(policy.infer(seen))",
            "    seen = world.reset()[0] if any(ends) else seen",
        ),
    }
    opening = (
        "import numpy as np; from gofer_sdk.api import *",
        "rng, stand = np.random.default_rng(0), standing_at((0.0, 0.0, 0.0))",
    )
    for name, lines in programs.items():
        yield name, timed([sys.executable, "-c", "\n".join([*opening, *lines])])


_PARTS = {part.__name__[1:]: part for part in (_starts, _robot, _motions, _scenes, _policies, _learning, _python)}
