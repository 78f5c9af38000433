"""Reading LeRobotDataset v3.0, whoever wrote it."""

import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError, check_version
from gofer_sdk.data.columns import IMAGE

FORMAT_VERSION = 1  # of Gofer's settings and columns
INFO, TASKS, RECIPE = "meta/info.json", "meta/tasks.parquet", "meta/gofer.json"
EPISODES = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"


class Dataset:
    def __init__(self, root: Path) -> None:
        if not (root / INFO).exists():
            raise GoferError(f"{root} is not a dataset from `gofer generate`: make one first")
        self.root, self.info = root, json.loads((root / INFO).read_bytes())
        self.frames: int = self.info["total_frames"]
        self.recipe = json.loads((root / RECIPE).read_bytes()) if (root / RECIPE).exists() else {}
        check_version(root, self.recipe.get("format_version"), FORMAT_VERSION)

    @functools.cached_property
    def tasks(self) -> list[str]:
        return list(pd.read_parquet(self.root / TASKS).index)

    @functools.cached_property
    def episodes(self) -> list[dict[str, Any]]:
        """A row for each, without its statistics."""
        return [row for table in self.episode_tables(with_stats=False) for row in table.to_pylist()]

    def episode_tables(self, with_stats: bool = True) -> Iterator[Any]:
        """A file beyond the count in `info.json` was left by a kill, and does not count."""
        left = self.info["total_episodes"]
        for path in sorted(self.root.glob("meta/episodes/*/*.parquet")):
            if left > 0:
                with pq.ParquetFile(path) as file:
                    table = file.read([name for name in file.schema_arrow.names if with_stats or "stats/" not in name])
                left -= len(table)
                yield table

    def data_file(self, episode: Mapping[str, Any]) -> Path:
        return self._file("data_path", "data", episode)

    def video_file(self, episode: Mapping[str, Any], key: str = IMAGE) -> Path:
        return self._file("video_path", f"videos/{key}", episode, video_key=key)

    def column(self, key: str) -> Array:
        parts = [self.read(path, key) for path in dict.fromkeys(map(self.data_file, self.episodes))]
        return np.concatenate(parts)

    def read(self, path: Path, key: str) -> Array:
        """One column of one data file. LeRobot's own counters have no axis but the rows."""
        with pq.ParquetFile(path) as file:
            values = file.read([key])[key].combine_chunks()
        while pa.types.is_nested(values.type):
            values = values.flatten()
        feature = self.info["features"][key]
        return np.reshape(
            values.to_numpy(zero_copy_only=False), (-1, *(() if key.endswith("index") else feature["shape"]))
        )

    def images(self) -> Iterator[Array]:
        for path in dict.fromkeys(map(self.video_file, self.episodes)):
            with av.open(str(path)) as video:
                yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))

    def image(self, episode: Mapping[str, Any], row: int, key: str = IMAGE) -> Array:
        moment = episode[f"videos/{key}/from_timestamp"] + (row - 0.5) / self.info["fps"]
        with av.open(str(self.video_file(episode, key))) as video:
            video.seek(int(max(moment, 0) * av.time_base))
            for frame in video.decode(video=0):
                if frame.time > moment:
                    return frame.to_ndarray(format="rgb24")
        raise GoferError(f"{self.video_file(episode, key)} ends before episode {episode['episode_index']} does")

    def _file(self, template: str, part: str, episode: Mapping[str, Any], **fields: str) -> Path:
        place = {name: episode[f"{part}/{name}"] for name in ("chunk_index", "file_index")}
        return self.root / str(self.info[template]).format(**place, **fields)
