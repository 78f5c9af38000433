"""The result of one scored episode, and the summary of many."""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.evaluation.report import wilson


@dataclass(frozen=True, kw_only=True)
class EpisodeResult:
    failure: str | None  # the first cause, or None for a success
    outcome: str  # as the robot reported it
    fell: bool
    collided: bool  # whatever `failure` is
    name: str | None  # of the object that the instruction named
    path_efficiency: float | None  # of a success that has a shortest route
    sums: Mapping[str, tuple[float, int]]  # of each measure, and how many values went into it
    truths: Array  # of a failure, for its video


def summarise(results: Sequence[EpisodeResult]) -> dict[str, Any]:
    """Returns the report of one task's `results`. docs/evaluation.md lists its keys."""
    counts = _count_events(results)
    failures = {index: result.failure for index, result in enumerate(results) if result.failure}
    totals = {name: np.sum([result.sums[name] for result in results], axis=0) for name in results[0].sums}
    names = sorted({result.name for result in results if result.name})
    return {
        **counts,
        "standard_error": math.sqrt(counts["successes"] * len(failures) / len(results) ** 3),
        "interval": wilson(counts["successes"], len(results)),
        "failures": dict(collections.Counter(failures.values()).most_common()),
        "failed_episodes": list(failures),
        "outcomes": dict(collections.Counter(result.outcome for result in results).most_common()),
        **{name: float(total / count) if count else None for name, (total, count) in totals.items()},
        "names": {name: _count_events([result for result in results if result.name == name]) for name in names},
    }


def _count_events(results: Sequence[EpisodeResult]) -> dict[str, Any]:
    efficiencies = [result.path_efficiency for result in results if result.path_efficiency is not None]
    return {
        "episodes": len(results),
        "successes": sum(1 for result in results if result.failure is None),
        "falls": sum(1 for result in results if result.fell),
        "collisions": sum(1 for result in results if result.collided),
        "path_efficiency": float(np.mean(efficiencies)) if efficiencies else None,
    }
