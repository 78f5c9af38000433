"""What a LeRobot v3 dataset really holds, beside what its metadata says."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.planning.kinematic import VALUES
from gofer_sdk.data.columns import IMAGE
from gofer_sdk.data.lerobot import TASKS, Dataset

_Episode = Mapping[str, Any]
_SHEET = (12, 8, 200)  # episodes, frames of each, and their width
_NEEDED = {IMAGE: None, "observation.state": VALUES, "action": VALUES}


class Survey:
    def __init__(self, root: Path) -> None:
        self._dataset = dataset = Dataset(root)
        features = dataset.info["features"]
        self._cameras = [key for key, feature in features.items() if feature["dtype"] == "video"]
        self.missing = [
            f"the file {name}" for name in (TASKS, "meta/stats.json") if not (dataset.root / name).is_file()
        ]
        try:
            episodes = dataset.episodes
        except (pa.ArrowException, OSError) as error:
            raise GoferError(f"{dataset.root} has a damaged file in meta/episodes: {error}") from error
        self._note("the metadata", dataset.info["total_episodes"] - len(episodes))
        files = {path: _episodes_in(path) for path in set(map(dataset.data_file, episodes))}
        self._present = [
            row for row in episodes if files[dataset.data_file(row)][row["episode_index"]] == row["length"]
        ]
        self._note("the rows", len(episodes) - len(self._present))
        self._filmed: dict[str, list[_Episode]] = {}
        for key in self._cameras:
            lengths = {path: _seconds(path) for path in {dataset.video_file(row, key) for row in episodes}}
            slack, end = 1.5 / dataset.info["fps"], f"videos/{key}/to_timestamp"
            self._filmed[key] = [row for row in episodes if lengths[dataset.video_file(row, key)] > row[end] - slack]
            self._note(f"the {key} video", len(episodes) - len(self._filmed[key]))
        self.unfit = [
            f"{key}{f' of {size} values' * bool(size)}"
            for key, size in _NEEDED.items()
            if key not in features or (size and "fetch" not in dataset.recipe and features[key]["shape"][-1] != size)
        ]

    def statistics(self) -> dict[str, Any]:
        episodes, fps = self._present, self._dataset.info["fps"]
        lengths = [episode["length"] for episode in episodes]
        report: dict[str, Any] = {"episodes_present": len(episodes), "frames_present": sum(lengths)}
        if episodes:
            report["episode_seconds"] = _rounded(
                min=min(lengths) / fps, mean=np.mean(lengths) / fps, max=max(lengths) / fps
            )
            report["tasks"] = dict(collections.Counter(task for row in episodes for task in row["tasks"]).most_common())
            report["ranges"] = {
                key: self._range(key)
                for key, feature in self._dataset.info["features"].items()
                if feature["dtype"].startswith("float") and key != "timestamp"
            }
        if episodes and "mode" in episodes[0]:
            report["modes"] = dict(collections.Counter(row["mode"] for row in episodes))
            causes = (cause for row in episodes for cause in row.get("rejected", "").split(", ") if cause)
            report["rejected"] = dict(collections.Counter(causes))
        return report | {"missing": self.missing, "lacks_for_gofer": self.unfit}

    def contact_sheet(self) -> Array:
        """A row for each of some episodes, of as many different modes or tasks as there are."""
        key, episodes = max(self._filmed.items(), key=lambda item: len(item[1]), default=("", []))
        if not episodes:
            raise GoferError(f"{self._dataset.root} has no video to make a contact sheet from")
        (rows, columns, width), seen = _SHEET, collections.Counter[str]()

        def repeats(episode: _Episode) -> int:
            seen[kind := episode.get("mode") or str(episode["tasks"])] += 1
            return seen[kind]

        strips = []
        for episode in sorted(episodes, key=repeats)[:rows]:
            frames = [
                self._dataset.image(episode, int(row), key) for row in np.linspace(0, episode["length"] - 1, columns)
            ]
            size = (
                width,
                round(width * (1 / HEAD_CAMERA.aspect if key == IMAGE else frames[0].shape[0] / frames[0].shape[1])),
            )
            strip = np.pad(
                np.hstack([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames]),
                ((18, 0), (0, 0), (0, 0)),
            )
            caption = f"{episode['episode_index']} {episode.get('mode', '')}: {'; '.join(episode['tasks'])}"
            strips.append(
                cv2.putText(strip, caption, (4, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
            )
        return np.vstack(strips)

    def _note(self, part: str, count: int) -> None:
        if count > 0:
            self.missing.append(f"{part} of {count} of {self._dataset.info['total_episodes']} episodes")

    def _range(self, key: str) -> dict[str, float] | None:
        """From the rows themselves, a file at a time."""
        low, high, broken = np.inf, -np.inf, 0
        for path in set(map(self._dataset.data_file, self._present)):
            try:
                values = self._dataset.read(path, key)
            except KeyError, ValueError:
                self.missing.append(f"the column {key}, in its stated shape")
                return None
            sound = values[np.isfinite(values)]
            low, high, broken = sound.min(initial=low), sound.max(initial=high), broken + values.size - sound.size
        if broken:
            self.missing.append(f"{broken} values of {key}, which are not numbers")
        return _rounded(min=low, max=high) if low <= high else None


def _episodes_in(path: Path) -> collections.Counter[int]:
    """How many rows each has. A file that is absent or cut off has none."""
    try:
        return collections.Counter(pq.read_table(path, columns=["episode_index"])["episode_index"].to_pylist())
    except pa.ArrowException, OSError:
        return collections.Counter()


def _seconds(path: Path) -> float:
    try:
        with av.open(str(path)) as video:
            return (video.duration or 0) / av.time_base
    except av.FFmpegError, OSError:
        return -np.inf


def _rounded(**values: Any) -> dict[str, float]:
    return {name: float(f"{value:.4g}") for name, value in values.items()}
