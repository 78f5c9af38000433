"""What the board says, for people and scripts."""

from typing import Any

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_runtime.control.guards import LATE, explain
from gofer_runtime.control.safety import BALANCING, Mode
from gofer_runtime.daemon.board import Board, OrderKind
from gofer_runtime.daemon.instruction import describe_instruction
from gofer_runtime.daemon.timings import REPLAN_STAGES, percentiles
from gofer_runtime.planning.frames import WINDOW
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.planner import Phase, is_upright


def status_of(board: Board) -> dict[str, Any]:
    progress = board.progress.latest()  # before the link's record, which follows it within a step
    order = board.order.latest()
    has_begun = order["instruction"]["id"] == progress["instruction"]["id"]
    instruction = describe_instruction(order["instruction"], progress["plan"] if has_begun else None)
    is_running = instruction["outcome"] == Outcome.RUNNING
    planning, standing_from = board.requests["planning"], board.requests["standing_from"]
    sensed = board.sensed.latest()
    state, safety, estimate = sensed["state"], sensed["safety"], sensed["filter"]["estimate"]
    mode, variant = Mode(safety["mode"]), int(state["variant"])
    if mode in BALANCING and progress["order"] < board.order.count:  # an order that is about to take effect
        mode = Mode.HOLD if board.order.latest()["kind"] == OrderKind.HOLD else Mode.RUN
    elif mode == Mode.STAND and (planning or is_running or standing_from > safety["time"]):
        mode = Mode.RUN if planning else Mode.HOLD
    has_ended = instruction["outcome"] is not None and not is_running
    is_stopping = mode in (Mode.RUN, Mode.HOLD) and progress["plan"]["phase"] != Phase.DRIVEN
    return {
        "state": mode.name.lower(),
        **instruction,
        "done": bool(has_ended and not is_stopping),
        "stopping": bool(board.leaving["asked"][0]),
        "faults": explain(int(safety["faults"]), variant),
        "last_stop": explain(int(safety["cause"]), variant),
        "upright": is_upright(estimate),
        "yaw": float(estimate["heading"]),
        "position": estimate["position"].tolist(),
        "orientation": estimate["orientation"].tolist(),
        "joints": state["joints"].tolist(),
        "battery": float(state["battery"]) or None,
        "cameras": {
            name: bool(safety["time"] - frames.slots["time"].max() < WINDOW + LATE)
            for name, frames in board.frames.items()
        },
        "missed_ticks": int(board.ticks["missed"]),
        "rejected_chunks": int(progress["plan"]["rejected"]),
    }


def describe_earlier_instruction(board: Board, instruction_id: int) -> dict[str, Any]:
    """The status keys of the instruction `instruction_id`, which a later one has replaced."""
    description = {"instruction": None, "instruction_id": instruction_id, "step": 0, "outcome": Outcome.RUNNING.value}
    if board.progress.latest()["instruction"]["id"] <= instruction_id:  # the planner has yet to take the later one
        return description | {"reason": None, "done": False}
    # This stands if the planner skipped it, because the next instruction came before it had read this one.
    description |= {"outcome": Outcome.CANCELLED.value, "reason": "a new instruction replaced it"}
    is_in_history = board.outcomes.count <= len(board.outcomes.slots)
    for _, progress in board.outcomes.read_between(0, board.outcomes.count):
        is_in_history |= bool(progress["instruction"]["id"] <= instruction_id)
        if progress["instruction"]["id"] == instruction_id:
            description = describe_instruction(progress["instruction"], progress["plan"])
    if not is_in_history:
        raise GoferError(f"the daemon no longer has the outcome of instruction {instruction_id}: see its log")
    return description | {"done": True}


def timings_of(board: Board) -> dict[str, Any]:
    replans = board.replan_times.milliseconds()
    totals, inference = np.sum(replans, axis=1), replans[:, REPLAN_STAGES.index("inference")]
    return {
        "ticks": len(board.tick_times),
        "missed_ticks": int(board.ticks["missed"]),
        "tick_ms": percentiles(board.tick_times.milliseconds()),
        "replan_ms": percentiles(totals),
        "inference_ms": percentiles(inference),
        "overhead_ms": percentiles(totals - inference),
    }
