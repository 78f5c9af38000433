"""Where logs go, and the cap on how much they take."""

import datetime
import re
from dataclasses import dataclass, field
from pathlib import Path

from gofer_bridge.files import state_folder

LARGEST_PART = 128 * 2**20  # bytes
_NAME = re.compile(r"gofer-\d{8}T\d{6}\.\d{6}Z\.mcap")


@dataclass(frozen=True)
class LogStore:
    folder: Path = field(default_factory=lambda: state_folder() / "logs")
    cap: int = 4 * 2**30  # bytes

    @property
    def part_size(self) -> int:
        return min(LARGEST_PART, self.cap // 4)

    def new_part(self) -> Path:
        """Makes room by deleting the oldest logs. A file that has been renamed or moved is never touched."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # they hold the camera's pictures
        room = self.cap - 2 * self.part_size
        for path in sorted((path for path in self.folder.iterdir() if _NAME.fullmatch(path.name)), reverse=True):
            room -= path.stat().st_size
            if room < 0:
                path.unlink(missing_ok=True)
        return self.folder / f"gofer-{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%f}Z.mcap"
