"""A benchmark's result: rows in which lower is better."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gofer_bridge.compiled import Array


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ours: float | None
    baseline: float | None = None
    baseline_name: str | None = None
    headline: bool = False  # Gofer aims to be at most half the baseline here


def latency_rows(
    name: str,
    ours: Array | list[float],
    baseline: Array | list[float] | None = None,
    baseline_name: str | None = None,
    headline: bool = False,
) -> list[Row]:
    """The p50 and p99 of durations in milliseconds."""
    return [
        Row(
            f"{name}, p{rank}",
            "ms",
            float(np.percentile(ours, rank)),
            None if baseline is None else float(np.percentile(baseline, rank)),
            baseline_name,
            headline and rank == 50,
        )
        for rank in (50, 99)
    ]


def table(rows: Sequence[Row]) -> str:
    def cell(value: float | None) -> str:
        return f"{'-' if value is None else f'{value:.3g}':>9}"

    width = max(len(row.name) for row in rows)
    lines = [f"{'':{width}}  {'unit':8}{'ours':>9}{'baseline':>9}{'ratio':>9}"]
    for row in rows:
        ratio = row.baseline / row.ours if row.baseline and row.ours else None
        figures = "".join(map(cell, (row.ours, row.baseline, ratio)))
        note = f"{'*' if row.headline else ' '} {row.baseline_name or ''}"
        lines.append(f"{row.name:{width}}  {row.unit:8}{figures}{note}".rstrip())
    return "\n".join([*lines, "", "Lower is better. * marks a row where the aim is a ratio of 2 or more."])
