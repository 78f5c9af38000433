"""The planner process: it follows orders, asks the server for chunks, and publishes the reference."""

import gc
import logging
import time
from typing import Any

import numpy as np

from gofer_bridge.cameras.settings import HEAD
from gofer_bridge.compiled import Array, new_record
from gofer_bridge.errors import GoferError
from gofer_bridge.remote import stick_velocity
from gofer_runtime import protocol
from gofer_runtime.client import PolicyClient, RequestRefusedError
from gofer_runtime.control.guards import explain
from gofer_runtime.control.safety import BALANCING
from gofer_runtime.daemon.board import ORDER, SENSED, Board, OrderKind
from gofer_runtime.daemon.instruction import POLICY_MEMORY, PROGRESS, decode_prompts
from gofer_runtime.daemon.settings import Limits
from gofer_runtime.daemon.supervisor import Life
from gofer_runtime.daemon.timings import Stopwatch
from gofer_runtime.planning import commands
from gofer_runtime.planning.camera_pose import get_measured_qpos
from gofer_runtime.planning.frames import WINDOW, choose
from gofer_runtime.planning.merger import Merger, Verdict
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.planner import Phase, Planner

_DRIVE_PERIOD, _WATCH_PERIOD = 0.1, 0.05  # s; the second is how soon a fault is acted on
_NO_FRAME_RETRY, _NO_SERVER_RETRY = 0.02, 0.25  # s
_MAX_REFUSALS = 5  # in a row. An overloaded server refuses too, so one refusal does not end an instruction.
_MOVING_PHASES = (Phase.RUNNING, Phase.DRIVEN)

_log = logging.getLogger(__name__)


class PlanningLoop:
    def __init__(self, board: Board, client: PolicyClient | None, instructions: list[str], limits: Limits) -> None:
        """`instructions` are the manifest's. The log refers to a prompt by its index in them."""
        self._board = board
        self._client = client
        self._prompt_indices = {prompt: index for index, prompt in enumerate(instructions)}
        self._limits = limits
        self._order = new_record(ORDER)
        self._sensed = new_record(SENSED)
        self._estimate = self._sensed["filter"]["estimate"]
        # `_sensed` is refreshed while a reply is awaited, so a request has a record of its own.
        self._request_sensed = new_record(SENSED)
        self._request_estimate = self._request_sensed["filter"]["estimate"]
        self._record = new_record(board.replan.slots.dtype)
        self._frames = {name: self._record[name] for name in board.seen_by}
        self._stall_cause = ""
        self._refusal_count = 0

        # A predecessor's work, if there was one.
        self._progress = new_record(PROGRESS)
        board.progress.read(self._progress)
        self._plan = self._progress["plan"]
        self._prompts = decode_prompts(self._progress["instruction"])
        self._start_afresh()
        board.reference.read(self._merger.reference)
        self._epoch = int(self._merger.reference["epoch"])
        self._orders_seen = int(self._progress["order"])
        if self._orders_seen:
            board.order.read(self._order, self._orders_seen)
        self._published_outcome = self._get_outcome_key()
        self._memory = new_record(POLICY_MEMORY)
        self._published_memory = self._restore_memory()
        self._planner.memory = self._published_memory

    def run(self, life: Life) -> None:
        def attend() -> None:
            life.beat()
            self._attend()

        if self._client:
            self._client.on_wait = attend
        while True:
            timeout = _WATCH_PERIOD
            if self._plan["phase"] in _MOVING_PHASES:
                timeout = min(max(self._plan["next_request"] - time.monotonic(), 0), _WATCH_PERIOD)
            self._board.order.wait(self._orders_seen, timeout)
            attend()
            if self._planner.is_due(time.monotonic()):
                self._try_to_replan()
                self._publish_progress()
                gc.collect()  # now, between replans

    def replan(self, prompt: str) -> bool:
        """From choosing the frame to the merged reference being readable. False if a camera has nothing fresh."""
        board, client, planner, watch = self._board, self._client, self._planner, Stopwatch()
        assert client is not None
        now = time.monotonic()
        for name, frame in self._frames.items():
            slot = choose(board.frames[name].slots, now, len(self._frames) > 1)
            if slot < 0 or not board.frames[name].read_slot(frame, slot) or now - frame["time"] > WINDOW:
                return False
        watch.lap("fetch")
        board.sensed.read(self._request_sensed)
        exposure_qpos = self._find_exposure_qpos() if board.request_camera else None
        request = planner.request(prompt, self._request_estimate, *self._frames.values(), exposure_qpos=exposure_qpos)
        packed = client.pack(request)
        watch.lap("pack")
        reply = client.round_trip(packed)
        watch.lap("round_trip")
        if board.order.count > self._orders_seen:  # the reply is to an order that no longer stands
            return True
        now, merged_into = time.monotonic(), board.reference.count
        verdict = planner.accept(reply, now, watch.lap)
        if verdict == Verdict.OBSOLETE:
            return True
        if verdict in (Verdict.MERGED, Verdict.PAST_THE_LEASH):
            self._publish_reference()
        if verdict == Verdict.MERGED:
            watch.lap("merge")
            watch.seconds["inference"] = _inference_seconds(reply)
            watch.seconds["round_trip"] -= watch.seconds["inference"]
            board.replan_times.add(list(watch.seconds.values()))
        self._publish_replan(request, reply["actions"], now, verdict, merged_into)
        return True

    def _attend(self) -> None:
        """Handle orders, faults, timeouts and driving. The client also calls this while a reply is awaited."""
        self._board.sensed.read(self._sensed)
        if self._board.order.count > self._orders_seen:
            self._take_order()
        self._obey_safety()
        reference = self._merger.reference
        self._planner.monitor(time.monotonic(), self._estimate, self._sensed["state"], self._stall_cause)
        if self._merger.reference is not reference:
            self._publish_reference()
        self._publish_progress()
        if self._plan["phase"] == Phase.DRIVEN and time.monotonic() >= self._plan["next_request"]:
            self._drive()
            self._publish_progress()
            gc.collect()

    def _start_afresh(self) -> None:
        board, limits = self._board, self._limits
        self._merger = Merger(limits.top_speed)
        self._planner = Planner(self._merger, limits.replan_hz, limits.leash, board.space, board.request_camera)
        self._planner.plan = self._plan

    def _obey_safety(self) -> None:
        """A fault ends the instruction for good: the robot never sets off again by itself."""
        safety = self._sensed["safety"]
        was_stopped = safety["holds"] != self._progress["holds"]
        self._progress["holds"] = safety["holds"]
        is_unfit = was_stopped or safety["faults"] or safety["mode"] not in BALANCING
        if is_unfit and (self._plan["phase"] == Phase.DRIVEN or self._planner.outcome is Outcome.RUNNING):
            faults = safety["cause"] if was_stopped else safety["faults"]
            causes = explain(int(faults), int(self._sensed["state"]["variant"]))
            self._hold(Outcome.FAILED, "; ".join(causes) or "the robot is not balancing")
        if safety["epoch"] != self._epoch:
            self._epoch = int(safety["epoch"])
            self._start_afresh()
            self._publish_reference()

    def _try_to_replan(self) -> None:
        assert self._client is not None
        try:
            self._client.connect()
            if not self._planner.is_due(time.monotonic()):  # the instruction ended while connecting
                return
            if not self.replan(self._prompts[self._plan["step"]]):
                self._retry_after(_NO_FRAME_RETRY, "the camera has no fresh frame")
                return
        except RequestRefusedError as error:
            self._retry_after(_NO_SERVER_RETRY, str(error))
            self._refusal_count += 1
            if self._refusal_count >= _MAX_REFUSALS and self._plan["phase"] == Phase.RUNNING:
                self._hold(Outcome.FAILED, str(error))
        except GoferError as error:
            self._retry_after(_NO_SERVER_RETRY, str(error))
        else:
            self._stall_cause = ""
            self._refusal_count = 0

    def _retry_after(self, delay: float, cause: str) -> None:
        if self._plan["phase"] != Phase.RUNNING:
            return
        self._plan["next_request"] = time.monotonic() + delay
        if cause != self._stall_cause:
            _log.warning("standing until plans resume: %s", cause)
        self._stall_cause = cause

    def _find_exposure_qpos(self) -> Array:
        """The estimated pose and the measured joints (36,) of the link step nearest to the head frame's exposure."""
        channel = self._board.sensed
        slot = int(np.argmin(np.abs(channel.slots["state"]["time"] - self._frames[HEAD]["time"])))
        sensed = new_record(SENSED)
        channel.read_slot(sensed, slot)
        if sensed["safety"]["epoch"] != self._request_sensed["safety"]["epoch"]:  # it is in another world frame
            sensed = self._request_sensed
        return get_measured_qpos(sensed["filter"]["estimate"], sensed["state"])

    def _take_order(self) -> None:
        self._orders_seen = self._board.order.read(self._order)
        if self._order["instruction"]["id"] != self._progress["instruction"]["id"]:
            self._begin_instruction()
        if self._order["kind"] == OrderKind.HOLD:
            self._hold(Outcome.CANCELLED, "the operator stopped it")
        elif self._order["kind"] != OrderKind.SAY and self._plan["phase"] != Phase.DRIVEN:
            self._planner.end(Outcome.CANCELLED, "the operator is driving")
            self._plan["phase"] = Phase.DRIVEN
            self._plan["next_request"] = 0

    def _begin_instruction(self) -> None:
        self._planner.end(Outcome.CANCELLED, "a new instruction replaced it")
        self._publish_outcome()
        self._progress["instruction"] = self._order["instruction"]
        self._prompts = decode_prompts(self._order["instruction"])
        self._stall_cause = ""
        self._refusal_count = 0
        self._planner.begin(self._estimate, len(self._prompts))

    def _hold(self, outcome: Outcome, reason: str) -> None:
        self._planner.hold(time.monotonic(), outcome, reason)
        self._publish_reference()

    def _drive(self) -> None:
        now, command = time.monotonic(), self._order["command"].copy()
        if self._order["kind"] == OrderKind.REMOTE:
            command[commands.VELOCITY] = commands.velocity_for(stick_velocity(self._sensed["state"]["remote"]))
        elif now > self._order["expires"]:
            command[commands.VELOCITY] = 0
        if self._planner.follower.follow(command[None], self._estimate, now) == Verdict.MERGED:
            self._publish_reference()
        self._plan["next_request"] = now + _DRIVE_PERIOD

    def _publish_reference(self) -> None:
        reference = self._merger.reference
        reference["epoch"] = self._epoch
        self._board.reference.write(reference, unused=reference["frames"][reference["length"] :].nbytes)

    def _publish_replan(
        self, request: dict[str, Any], actions: Array, now: float, verdict: Verdict, merged_into: int
    ) -> None:
        replan = self._record["replan"]
        replan["time"] = now
        replan["instruction"] = self._prompt_indices.get(request[protocol.PROMPT], -1)
        replan["verdict"] = verdict
        replan["reference"] = merged_into
        replan["estimate"] = self._request_estimate
        replan["image_age"] = request[protocol.IMAGE_AGE]
        replan["progress"] = request[protocol.PROGRESS]
        replan["actions"] = actions
        if self._board.request_camera:
            replan["lead"] = self._planner.lead
            replan["camera_pose"] = request[protocol.CAMERA_POSE]
            replan["has_memory"] = protocol.MEMORY in request
            self._record["prompt"] = request[protocol.PROMPT].encode()
            self._record["perception"] = self._planner.base_fields.model_dump_json(exclude={"memory"}).encode()
        self._board.replan.write(self._record)

    def _publish_progress(self) -> None:
        requests = self._board.requests
        self._progress["order"] = self._orders_seen
        requests["standing_from"] = self._merger.standing_from
        requests["planning"] = self._plan["phase"] in _MOVING_PHASES
        self._publish_outcome()
        self._board.progress.write(self._progress)
        self._publish_memory()

    def _get_outcome_key(self) -> tuple[int, int, int]:
        return int(self._progress["instruction"]["id"]), int(self._plan["step"]), int(self._plan["outcome"])

    def _publish_outcome(self) -> None:
        key = self._get_outcome_key()
        if key != self._published_outcome:
            self._published_outcome = key
            self._progress["time"] = time.monotonic()
            self._board.outcomes.write(self._progress)

    def _publish_memory(self) -> None:
        memory = self._planner.memory
        if memory is self._published_memory:
            return
        self._published_memory = memory
        data = np.frombuffer(memory or b"", np.uint8)
        record = self._memory
        record["instruction_id"] = self._progress["instruction"]["id"]
        record["step"] = self._plan["step"]
        record["size"] = len(data)
        record["data"][: len(data)] = data
        self._board.policy_memory.write(record, unused=len(record["data"]) - len(data))

    def _restore_memory(self) -> bytes | None:
        """The memory that a predecessor published, if it belongs to the current step."""
        record = self._memory
        self._board.policy_memory.read(record)
        if record["instruction_id"] != self._progress["instruction"]["id"] or record["step"] != self._plan["step"]:
            return None
        return bytes(record["data"][: record["size"]]) or None


def _inference_seconds(reply: dict[str, Any]) -> float:
    """Another server may report anything here, or nothing."""
    match reply:
        case {"server_timing": {"infer_ms": float(milliseconds) | int(milliseconds)}} if 0 <= milliseconds < 1e6:
            return milliseconds / 1000
    return 0.0
