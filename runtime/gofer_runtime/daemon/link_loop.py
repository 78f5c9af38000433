"""The link process: for each state, a command through the safety machine, and then the estimate."""

import time

from gofer_bridge.compiled import Record, new_record
from gofer_bridge.messages import LINK_PERIOD, Link
from gofer_runtime.control import estimator, safety
from gofer_runtime.control.outside_pose import FIX, FUSION, Outcome, fuse, note_estimate
from gofer_runtime.daemon.board import SENSED, TICK_RESULT, Board
from gofer_runtime.daemon.supervisor import Life

_LONGEST_WAIT = 2 * LINK_PERIOD  # s. Even with no state coming, an emergency stop must go out.


class LinkLoop:
    def __init__(self, board: Board, link: Link, stance: Record) -> None:
        self._board, self._link, self._stance = board, link, stance
        self._sensed, self._tick, self._fix, self._fusion = map(new_record, (SENSED, TICK_RESULT, FIX, FUSION))
        self._state, self._safety, self._sent, self._filter = (
            self._sensed[key] for key in ("state", "safety", "sent", "filter")
        )
        self._estimate, self._epoch, self._fixes_seen, self._load = self._filter["estimate"], 0, 0, 0.0

    def run(self, life: Life) -> None:
        life.wait_for_turn()
        self._board.sensed.read(self._sensed)
        self._epoch, self._fixes_seen = int(self._safety["epoch"]), self._board.fix.count
        while True:
            life.beat()
            self.step()

    def step(self) -> None:
        board, link, state = self._board, self._link, self._state
        link.receive(state, _LONGEST_WAIT)
        board.tick.read(self._tick)
        if safety.step(
            self._safety, time.monotonic(), state, self._load, self._tick, board.requests, self._stance, self._sent
        ):
            link.send(self._sent)

        if self._safety["epoch"] != self._epoch:
            self._epoch, self._fusion = int(self._safety["epoch"]), new_record(FUSION)
            self._sensed["filter"] = new_record(estimator.FILTER)
            self._sensed["relocations"] += 1
        if board.fix.count > self._fixes_seen:
            self._fixes_seen = board.fix.read(self._fix)
            self._sensed["relocations"] += 1
            if fuse(self._fusion, self._filter, self._fix) == Outcome.JUMPED:
                board.requests["pose_jump"] = time.monotonic()
        if state["time"]:
            self._load = estimator.update(self._filter, state)
            note_estimate(self._fusion, self._estimate)
        board.sensed.write(self._sensed)
        link.attend(state)
