"""How an instruction ended."""

import enum


class Outcome(enum.StrEnum):
    """Shared memory holds an outcome as its `code`, where 0 means that there has been no instruction."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    NOT_FOUND = "not_found"
    BLOCKED = "blocked"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"

    @property
    def code(self) -> int:
        return _CODES[self]

    @staticmethod
    def from_code(code: int) -> Outcome | None:
        return _OUTCOMES[code]


_OUTCOMES = (None, *Outcome)
_CODES = {outcome: code for code, outcome in enumerate(_OUTCOMES)}
