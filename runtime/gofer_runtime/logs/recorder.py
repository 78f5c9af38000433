"""The logger process. It only ever reads the board, so nothing waits for it or for the disk."""

import contextlib
import gc
import json
import logging
import os
import time
from typing import IO, Any

import numpy as np

from gofer_bridge.compiled import Record, new_record
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.estimator import ESTIMATE, FILTER
from gofer_runtime.control.guards import explain
from gofer_runtime.control.reference import POSE, REFERENCE_TICKS
from gofer_runtime.control.safety import Mode
from gofer_runtime.daemon.board import Board
from gofer_runtime.daemon.channel import shared_array
from gofer_runtime.daemon.instruction import describe_instruction
from gofer_runtime.daemon.supervisor import Life
from gofer_runtime.logs.format import CHOSEN_FRAMES, LogWriter
from gofer_runtime.logs.store import LogStore
from gofer_runtime.planning.camera_pose import encode_camera
from gofer_runtime.planning.outcome import Outcome

LOGGED_FILTER = np.dtype(
    [("estimate", ESTIMATE), ("yaw_offset", "f8"), ("x", FILTER["x"]), ("covariance", FILTER["P"])]
)
LOGGED_REFERENCE = np.dtype([("first_tick", "i8"), ("length", "i8"), ("poses", "f8", (REFERENCE_TICKS, POSE))])
_SAFETY = np.dtype([("mode", "i8"), ("epoch", "i8"), ("faults", "i8")])

_PERIOD = 0.2  # s between flushes, which is about what a SIGKILL can lose
_RETRY = 5.0  # s after the disk has refused
_SUMMARY_STEPS = 10  # of the link, between records that replay does not need
_NOTABLE_GAP = 0.03  # s without a state
_LONGEST_EVENT = 4096  # bytes


def send_events_to(board: Board) -> None:
    """Send this process's messages, and its forks', to the logger. A blocked terminal then stalls only that."""

    class Sender(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            with contextlib.suppress(OSError):
                board.events_in.send(self.format(record).encode(errors="replace")[-_LONGEST_EVENT:])

    logging.getLogger().handlers = [Sender()]


class Recorder:
    def __init__(
        self, board: Board, store: LogStore, controller: Bundle[ControllerManifest], instructions: list[str]
    ) -> None:
        self._board, self._store = board, store
        manifest = controller.manifest
        digest = manifest.files[manifest.graph].sha256
        self._about: dict[str, Any] = {
            "controller": controller.name,
            "controller_sha256": digest,
            "instructions": instructions,
            "action_space": board.space.name,
        }
        if board.request_camera:
            self._about["camera"] = encode_camera(board.request_camera).tolist()
        self._channels = {
            "sensed": board.sensed,
            "reference": board.reference,
            "tick": board.tick,
            "replan": board.replan,
            "outcome": board.outcomes,
        }
        # How far each channel is safely on disk, so that a replacement goes on from there.
        self._saved = shared_array(1, np.dtype([(name, "i8") for name in self._channels]))[0]
        self._last_number = 0
        self._file: IO[bytes] | None = None
        self._log: LogWriter | None = None
        self._retry_at, self._before, self._filter_due = 0.0, new_record(board.sensed.slots.dtype), True

    def run(self, life: Life) -> None:
        gc.enable()
        self._board.sensed.read(self._before, int(self._saved["sensed"]))
        while True:
            life.beat()
            last_round = bool(self._board.leaving["ending"][0])
            try:
                self._round()
                if last_round or (self._file and self._file.tell() > self._store.part_size):
                    self._close()
            except OSError as error:
                self._log, self._file, self._retry_at = None, None, time.monotonic() + _RETRY
                self._tell(time.monotonic(), f"not logging to {self._store.folder}: {error.strerror}")
            if last_round:
                return
            time.sleep(_PERIOD)

    def _round(self) -> None:
        if self._log is None and time.monotonic() >= self._retry_at:
            self._open()
        with contextlib.suppress(BlockingIOError):
            while True:
                self._tell(time.monotonic(), self._board.events_out.recv(_LONGEST_EVENT).decode(errors="replace"))
        # Ticks are counted first and written last, so that what each was worked out from is in the log before it.
        counts = {name: channel.count for name, channel in reversed(self._channels.items())}
        for name, channel in self._channels.items():
            for number, record in channel.read_between(int(self._saved[name]), counts[name]):
                if name == "sensed":
                    self._note_changes(record)
                elif name == "outcome":
                    self._note_outcome(record)
                if self._log:
                    getattr(self, f"_write_{name}")(self._log, number, record)
        if self._log:
            for name, frames in self._board.frames.items():
                if frames.count:
                    frame = frames.latest()
                    self._log.image(f"/camera/{name}", frame["time"], frame["pixels"], "jpeg")
            self._log.flush()
        for name, count in counts.items():
            self._saved[name] = count

    def _open(self) -> None:
        """Each part can be replayed by itself, so it starts with the reference that is in use."""
        self._file = os.fdopen(os.open(self._store.new_part(), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        offset = time.clock_gettime(time.CLOCK_REALTIME) - time.monotonic()
        self._log, self._filter_due = LogWriter(self._file, self._about, offset), True
        self._saved["reference"] = max(self._saved["reference"] - 2, 0)

    def _close(self) -> None:
        if self._log and self._file:
            self._log.finish()
            self._file.close()
        self._log, self._file = None, None

    def _tell(self, when: float, text: str) -> None:
        with contextlib.suppress(OSError):  # the terminal may be gone
            os.write(2, f"{text}\n".encode())
        if self._log:
            self._log.event(when, text)

    def _note_changes(self, sensed: Record) -> None:
        before, safety, state = self._before, sensed["safety"], sensed["state"]
        now, variant, gap = safety["time"], int(state["variant"]), state["time"] - before["state"]["time"]
        if gap > _NOTABLE_GAP and before["state"]["time"]:
            self._tell(now, f"no state from the robot for {1000 * gap:.0f} ms")
        if (
            (arisen := safety["faults"] & ~before["safety"]["faults"])
            and before["filter"]["started"]
            and self._board.tick.count > 10
        ):
            self._tell(now, f"fault: {'; '.join(explain(int(arisen), variant))}")
        if safety["mode"] != before["safety"]["mode"]:
            self._tell(now, f"state: {Mode(safety['mode']).name.lower()}")
        self._filter_due |= bool(sensed["relocations"] != before["relocations"])
        before.base[0] = sensed

    def _note_outcome(self, progress: Record) -> None:
        fields = describe_instruction(progress["instruction"], progress["plan"])
        if fields["outcome"] != Outcome.RUNNING:
            reason = f" ({fields['reason']})" if fields["reason"] else ""
            self._tell(progress["time"], f"{fields['instruction']!r}: {fields['outcome']}{reason}")

    def _write_outcome(self, log: LogWriter, number: int, progress: Record) -> None:
        log.write_outcome(progress["time"], number, describe_instruction(progress["instruction"], progress["plan"]))

    def _write_sensed(self, log: LogWriter, number: int, sensed: Record) -> None:
        safety, filter_ = sensed["safety"], sensed["filter"]
        now = float(safety["time"])
        if not filter_["started"]:
            return
        log.record("/state", now, number, sensed["state"])
        if self._filter_due or number != self._last_number + 1:
            log.record(
                "/filter",
                now,
                number,
                np.array(tuple(filter_[key] for key in ("estimate", "yaw_offset", "x", "P")), LOGGED_FILTER)[()],
            )
        self._filter_due, self._last_number = False, number
        if number % _SUMMARY_STEPS == 0:
            log.record("/estimate", now, number, filter_["estimate"])
            log.record("/sent", now, number, sensed["sent"])
            log.record("/safety", now, number, np.array(tuple(safety[key] for key in _SAFETY.names or ()), _SAFETY)[()])

    def _write_reference(self, log: LogWriter, number: int, reference: Record) -> None:
        logged, length = new_record(LOGGED_REFERENCE), reference["length"]
        logged["first_tick"], logged["length"] = reference["first_tick"], length
        logged["poses"][:length] = reference["frames"][:length, :POSE]
        log.record("/reference", time.monotonic(), number, logged)

    def _write_tick(self, log: LogWriter, number: int, tick: Record) -> None:
        log.record("/tick", tick["time"], number, tick)

    def _write_replan(self, log: LogWriter, number: int, record: Record) -> None:
        for name, topic in zip(self._board.seen_by, CHOSEN_FRAMES, strict=False):
            log.image(topic, record[name]["time"], record[name]["pixels"], "png", number)
        if record["perception"]:
            fields = {"prompt": record["prompt"].decode(), **json.loads(record["perception"])}
            log.write_perception(record["replan"]["time"], number, fields)
        log.record("/replan", record["replan"]["time"], number, record["replan"])
