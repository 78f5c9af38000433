"""How long ticks and replans take."""

import time

import numpy as np

from gofer_bridge.compiled import Array
from gofer_runtime.daemon.channel import shared_array

REPLAN_STAGES = ("fetch", "pack", "round_trip", "decode", "transform", "merge", "inference")
"""`inference` is the server's own figure, and is taken out of `round_trip`."""


class Timings:
    """Durations in seconds. One process adds them; the newest are kept."""

    def __init__(self, columns: int, kept: int = 2**16) -> None:
        self._rows, self._count = (
            shared_array(kept * columns, np.float32).reshape(kept, columns),
            shared_array(1, np.int64),
        )

    def __len__(self) -> int:
        return int(self._count[0])

    def add(self, seconds: float | list[float]) -> None:
        self._rows[self._count[0] % len(self._rows)] = seconds
        self._count[0] += 1

    def milliseconds(self, newest: int | None = None) -> Array:
        count = min(len(self), newest or len(self._rows))
        return 1000 * self._rows.take(np.arange(len(self) - count, len(self)), axis=0, mode="wrap").astype(float)


class Stopwatch:
    def __init__(self) -> None:
        self.seconds, self._last = dict.fromkeys(REPLAN_STAGES, 0.0), time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[stage] += now - self._last
        self._last = now


def percentiles(values: Array) -> dict[str, float | None]:
    return {f"p{rank}": float(np.percentile(values, rank)) if len(values) else None for rank in (50, 99)}
