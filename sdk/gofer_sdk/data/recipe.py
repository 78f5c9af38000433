"""What a kind of dataset must supply, and what a worker sends back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.data.columns import IMAGE

type Stats = dict[str, Array]


@dataclass(frozen=True, kw_only=True)
class Schema:
    fps: int
    image_size: tuple[int, int]
    cameras: tuple[str, ...] = (IMAGE,)
    features: Mapping[
        str, tuple[tuple[int, ...], list[str] | None]
    ]  # each float32 column's shape, and its values' names
    tasks: Sequence[str]
    x264: Mapping[str, str]
    largest_shard: int  # episodes


@dataclass
class Recording:
    """One episode."""

    task: str
    columns: dict[str, Array]
    images: Iterable[Array] = ()  # those of several cameras are stacked, one above the other
    notes: dict[str, Any] = field(default_factory=dict)  # for the episode's own row
    image_stats: dict[str, Stats] = field(default_factory=dict)


class Recipe(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the episodes, but for the seed."""

    def record(self, number: int, rng: np.random.Generator) -> Recording: ...
