"""The tracker process."""

import functools
import time

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel, new_record
from gofer_bridge.messages import LINK_PERIOD
from gofer_bridge.spatial import put
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, REFERENCE, TICK
from gofer_runtime.control.tracker import Tracker, act, observe
from gofer_runtime.daemon.board import SENSED, TICK_RESULT, Board
from gofer_runtime.daemon.channel import read_record, write_record
from gofer_runtime.daemon.supervisor import Life

_WORK = np.dtype(
    [
        ("sensed", SENSED),
        ("result", TICK_RESULT),
        ("standing", "f8", (1, FRAME)),
        ("references", "i8"),
        ("reference", REFERENCE),
    ]
)


class Ticker:
    """After 20 ms asleep every call from Python misses the caches, so a tick is only three: before, network, after."""

    def __init__(self, board: Board, tracker: Tracker) -> None:
        self._board, self._tracker, self._work = board, tracker, new_record(_WORK)
        self._work["standing"], self._work["result"]["command"] = (
            gaits.current_frame(gaits.standing_gait()),
            tracker.command,
        )
        channels = board.sensed.slots, board.sensed.stamps, board.reference.slots, board.reference.stamps
        own = self._work, board.tracker_memory, tracker.outputs
        self._before = functools.partial(_before, *channels, *own, tracker.inputs, tracker.observation)
        self._after = functools.partial(_after, board.tick.slots, board.tick.stamps, *own, tracker.action)

    def tick(self, tick: int, now: float) -> None:
        """From reading the state to publishing the targets."""
        self._tracker.infer(self._before(tick, now))
        self._after()

    def run(self, life: Life) -> None:
        """At 50 Hz, on absolute deadlines. Ticks that pass while no tracker is running count as missed."""
        board, ticks = self._board, self._board.ticks
        life.wait_for_turn()
        board.tick.read(self._work["result"])
        while not (board.sensed.latest()["filter"]["started"]):
            life.beat()
            time.sleep(LINK_PERIOD)
        ticks["last"] = ticks["last"] or int(time.monotonic() / TICK)
        while True:
            life.beat()
            time.sleep(max((ticks["last"] + 1) * TICK - time.monotonic(), 0))
            started = time.monotonic()
            tick = max(int(started / TICK), int(ticks["last"]) + 1)
            self.tick(tick, started)
            published = time.monotonic()
            board.tick_times.add(published - started)
            ticks["missed"] += tick - ticks["last"] - 1 + (published > (tick + 1) * TICK)
            ticks["last"] = tick


@kernel
def _before(
    states: Array,
    state_stamps: Array,
    references: Array,
    reference_stamps: Array,
    work: Record,
    memory: Record,
    outputs: Record,
    inputs: Array,
    observation: Array,
    tick: int,
    now: float,
) -> float:
    sensed, result, reference = work.sensed, work.result, work.reference
    result.time, result.tick, result.sensed = now, tick, read_record(states, state_stamps, 0, sensed)
    if reference_stamps[-1] > work.references:
        work.references = read_record(references, reference_stamps, 0, reference)
    if (
        result.epoch != sensed.safety.epoch
    ):  # a new world frame: start afresh, and stand until the planner has caught up
        result.epoch, memory.ticks = sensed.safety.epoch, 0
        put(memory.pressing, 0, (0.0, 0.0))
    result.reference = work.references if reference.epoch == result.epoch else 0
    frames = reference.frames[: reference.length] if result.reference else work.standing[:]
    return observe(
        memory, inputs, outputs, sensed.state, sensed.filter.estimate, frames, tick - reference.first_tick, observation
    )


@kernel
def _after(ticks: Array, stamps: Array, work: Record, memory: Record, outputs: Record, action: Array) -> None:
    act(memory, outputs, action, work.result.command)
    put(work.result.last_targets, 0, memory.targets)
    put(work.result.pressing, 0, memory.pressing)
    write_record(ticks, stamps, work.result, 0)
