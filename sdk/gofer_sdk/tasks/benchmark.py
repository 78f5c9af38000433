"""The fixed starts on which a bowl is fetched and picked: the first 100 of each task, for evaluation seed 0.

They are drawn like any others. The list is kept so that a change in the houses, or in a library, cannot pass unseen.
"""

import functools
from pathlib import Path

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.tasks.errands import Errand
from gofer_sdk.tasks.navigation import ERRANDS, Task

VERSION, STARTS, SEED, KINDS = 1, 100, 0, ("bowl",)
_SAME = 1e-3  # m and rad


def check_start(task: Task, index: int, errand: Errand) -> None:
    if index < STARTS and np.abs(_listed()[ERRANDS.index(task) * STARTS + index] - summary(errand)).max() > _SAME:
        raise GoferError(
            f"this install draws another start {index} of {task} than benchmark {VERSION} has: "
            "install with constraints.txt, or pass another --seed"
        )


def summary(errand: Errand) -> Array:
    return np.r_[errand.start, errand.probe.place]


@functools.cache
def _listed() -> Array:
    return np.loadtxt(Path(__file__).with_name(f"benchmark_{VERSION}.csv"), delimiter=",")
