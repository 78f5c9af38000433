"""Several robots, one network.

No thread is set aside to run it. Whichever request is first in the queue when the network is free runs it, for itself
and those behind it. So a lone robot never waits, for a timer or for a hand-over, and batches form only under load.
"""

import collections
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_server import metrics
from gofer_server.backends import Inputs, Run


@dataclass(frozen=True, kw_only=True)
class QueueLimits:
    length: int = 64
    stale_after: float = 1.0  # s. By then the whole of a kinematic chunk would lie in the past.


@dataclass(eq=False)
class _Request:
    inputs: Inputs
    arrived: float = field(default_factory=time.monotonic)
    taken: bool = False
    answer: tuple[Sequence[Array], float] | Exception | None = None


class Batcher:
    def __init__(self, calls: Mapping[int, Run], limits: QueueLimits) -> None:
        """`calls` has one for each batch size that may be run."""
        self._calls, self._limits = calls, limits
        self._queue: collections.deque[_Request] = collections.deque()
        self._changed, self._busy = threading.Condition(), False

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def run(self, inputs: Inputs) -> tuple[Sequence[Array], float]:
        """`inputs` are a batch of one. Returns its row of each output, and the seconds that its batch took."""
        request = _Request(inputs)
        with self._changed:
            batch = self._wait_for_turn(request)
        if batch:
            try:
                self._answer(batch)
            except Exception as error:
                for member in batch:
                    member.answer = error
            with self._changed:
                self._busy = False
                self._changed.notify_all()
        if not isinstance(request.answer, tuple):
            raise request.answer or AssertionError
        return request.answer

    def _wait_for_turn(self, request: _Request) -> list[_Request]:
        """The batch to run, or none if another thread has answered."""
        queue, limits = self._queue, self._limits
        if len(queue) >= limits.length:
            metrics.QUEUE_FULL.inc()
            raise GoferError(f"the server is overloaded, with {len(queue)} requests waiting: ask again later")
        queue.append(request)
        while not request.taken:
            if not self._busy and queue[0] is request:
                batch = [queue.popleft() for _ in range(max(size for size in self._calls if size <= len(queue)))]
                for member in batch:
                    member.taken = True
                self._busy = True
                return batch
            if not self._changed.wait(request.arrived + limits.stale_after - time.monotonic()) and not request.taken:
                queue.remove(request)
                self._changed.notify_all()
                metrics.STALE.inc()
                raise GoferError(f"the request went stale after {limits.stale_after:g} s in the queue: send a new one")
        self._changed.wait_for(lambda: request.answer is not None)
        return []

    def _answer(self, batch: list[_Request]) -> None:
        inputs = batch[0].inputs
        if len(batch) > 1:
            inputs = {name: np.concatenate([member.inputs[name] for member in batch]) for name in inputs}
        started = time.monotonic()
        outputs = self._calls[len(batch)](inputs)
        seconds = time.monotonic() - started
        for row, member in enumerate(batch):
            member.answer = [output[row] for output in outputs], seconds
            metrics.WAIT.observe(started - member.arrived)
        metrics.INFERENCE.observe(seconds)
        metrics.BATCH.observe(len(batch))
