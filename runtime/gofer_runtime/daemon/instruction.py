"""An instruction, its outcome and a base policy's memory, as records in shared memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gofer_bridge.compiled import Record, new_record
from gofer_runtime.instructions import MAX_STEP_BYTES, MOST_STEPS
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.planner import PLAN, get_reason
from gofer_runtime.planning.reply import MAX_MEMORY_BYTES

_PROMPT = np.dtype(f"S{MAX_STEP_BYTES}")

INSTRUCTION = np.dtype(
    [
        ("id", "i8"),  # counts from 1; 0 means that there has been none
        ("prompts", "u1", (MOST_STEPS, MAX_STEP_BYTES)),  # UTF-8, padded with zeros; numba has no arrays of strings
    ]
)
PROGRESS = np.dtype([("plan", PLAN), ("instruction", INSTRUCTION), ("order", "i8"), ("holds", "i8"), ("time", "f8")])
"""The planner's state. `order` and `holds` count the orders and the safety stops that it has handled."""

POLICY_MEMORY = np.dtype([("instruction_id", "i8"), ("step", "i8"), ("size", "i8"), ("data", "u1", MAX_MEMORY_BYTES)])


def encode_instruction(instruction_id: int, prompts: Sequence[str]) -> Record:
    """An `INSTRUCTION` record for the `prompts` that `split_steps` returned."""
    instruction = new_record(INSTRUCTION)
    instruction["id"] = instruction_id
    instruction["prompts"].view(_PROMPT)[: len(prompts), 0] = [prompt.encode() for prompt in prompts]
    return instruction


def decode_prompts(instruction: Record) -> list[str]:
    return [prompt.decode() for prompt in instruction["prompts"].view(_PROMPT)[:, 0].tolist() if prompt]


def describe_instruction(instruction: Record, plan: Record | None) -> dict[str, Any]:
    """The status keys of `instruction`. `plan` is its `PLAN` record, or None if the planner has not begun it."""
    outcome = Outcome.RUNNING if plan is None else Outcome.from_code(plan["outcome"])
    return {
        "instruction": ", ".join(decode_prompts(instruction)) or None,
        "instruction_id": int(instruction["id"]) or None,
        "step": 0 if plan is None else int(plan["step"]),
        "outcome": outcome and outcome.value,
        "reason": None if plan is None else get_reason(plan) or None,
    }
