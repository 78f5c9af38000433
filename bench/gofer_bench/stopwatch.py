"""The time and memory of a command, run as a user would run it."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from gofer_bridge.errors import GoferError

GOFER = (sys.executable, "-m", "gofer_runtime")
_SAMPLING, _PATIENCE = 0.1, 600.0  # s


@dataclass
class Watched:
    process: subprocess.Popen[bytes]
    output: Path
    began: float = field(default_factory=time.perf_counter)
    seconds: float = 0.0  # when it was last waited for
    megabytes: float = 0.0  # the peak of its largest process

    def wait(self, text: str | None = None, seconds: float = _PATIENCE) -> None:
        """Until it ends, or has printed this, or so long has passed."""
        end = time.perf_counter() + seconds
        while self.process.poll() is None and time.perf_counter() < end:
            if text and text in self.output.read_text(errors="replace"):
                break
            self._note_memory()
            young = time.perf_counter() - self.began < 2
            time.sleep(_SAMPLING / 10 if young else _SAMPLING)
        self.seconds = time.perf_counter() - self.began
        if self.process.returncode:
            last = self.output.read_text(errors="replace").strip().rpartition("\n")[2]
            raise GoferError(f"{self.process.args!r} failed: {last}")

    def _note_memory(self) -> None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            top = psutil.Process(self.process.pid)
            for each in (top, *top.children(recursive=True)):
                kilobytes = Path(f"/proc/{each.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                self.megabytes = max(self.megabytes, int(kilobytes) * 1024 / 1e6)


@contextlib.contextmanager
def watching(command: Sequence[object]) -> Iterator[Watched]:
    """One that is still running afterwards is ended as by Ctrl-C."""
    with (
        tempfile.NamedTemporaryFile() as output,
        subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process,
    ):
        try:
            yield Watched(process, Path(output.name))
        finally:
            process.send_signal(signal.SIGINT)


def timed(command: Sequence[object], until: str | None = None) -> Watched:
    with watching(command) as watched:
        watched.wait(until, float("inf"))
    return watched
