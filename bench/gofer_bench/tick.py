"""The tracker's tick, beside a plain numpy and ONNX Runtime loop around the same network.

Both are fed the states of one recorded walk, and must give the same targets. Ours is the daemon's own tick, with its
reads and writes of shared memory.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

from gofer_bench.plain_tracker import PlainTracker
from gofer_bench.processes import add_no_demo, process_rows
from gofer_bench.rows import Row, latency_rows
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.twin.twin import Twin
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.cli import number
from gofer_runtime.commands.options import open_controller
from gofer_runtime.control.reference import QPOS, REFERENCE_TICKS, TICK
from gofer_runtime.control.tracker import Tracker
from gofer_runtime.daemon.board import SENSED, Board
from gofer_runtime.daemon.tracker_loop import Ticker
from gofer_runtime.planning.merger import still_reference
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.motion.generated import everyday_clip
from gofer_sdk.seeds import Stream, generator

_BASELINE = "numpy and ONNX Runtime"
_SAME = 1e-3  # rad


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=number(int, 1, 1000), default=3, help="of 5 s for each side")
    add_no_demo(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    bundle, rng = open_controller("tracker", None), generator(Stream.DEMO, 0)
    frames = everyday_clip(rng)[:REFERENCE_TICKS]
    lockstep, recording = Lockstep(Twin(frames[0, :QPOS], rng), bundle), np.zeros(len(frames), SENSED)
    for row in range(len(frames)):
        recording["state"][row], recording["filter"][row] = lockstep.twin.state, lockstep.filter
        lockstep.tick(frames, row)

    rows = []
    for name, pause in (("tick at 50 Hz", TICK), ("tick, back to back", 0.0)):
        ours: list[float] = []
        plain: list[float] = []
        for _ in range(arguments.rounds):
            our_times, our_targets = _time_ours(bundle, frames, recording, pause)
            plain_times, plain_targets = _time_plain(bundle, frames, recording, pause)
            if not np.abs(our_targets - plain_targets).max() < _SAME:
                raise GoferError("the baseline's targets differ from ours, so the two cannot be compared")
            ours, plain = ours + our_times, plain + plain_times
        rows += latency_rows(name, ours, plain, _BASELINE, headline=True)
    return rows + process_rows(arguments)


def _time_ours(
    bundle: Bundle[ControllerManifest], frames: Array, recording: Array, pause: float
) -> tuple[list[float], Array]:
    board, reference = Board((8, 8)), still_reference(frames[0])
    reference["frames"], reference["length"] = frames, len(frames)
    board.reference.write(reference)
    ticker, times, targets = Ticker(board, Tracker(bundle)), [], []
    for row, sensed in enumerate(recording):
        board.sensed.write(sensed)
        times.append(_timed(pause, ticker.tick, row, 0.0))
        targets.append(board.tick.latest()["command"]["targets"])
    return times, np.array(targets)


def _time_plain(
    bundle: Bundle[ControllerManifest], frames: Array, recording: Array, pause: float
) -> tuple[list[float], Array]:
    tracker, times, targets = PlainTracker(bundle, frames), [], []
    for row, sensed in enumerate(recording):
        times.append(_timed(pause, tracker.tick, sensed["state"], sensed["filter"]["estimate"], row))
        targets.append(tracker.targets)
    return times, np.array(targets)


def _timed(pause: float, tick: Callable[..., object], *arguments: object) -> float:
    if pause:
        time.sleep(pause)
    started = time.perf_counter()
    tick(*arguments)
    return 1000 * (time.perf_counter() - started)
