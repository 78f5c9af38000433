import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gofer_bridge.errors import GoferError
from gofer_server.batching import Batcher, QueueLimits
from running import wait_for


class Held:
    """A network that doubles its input, behind a batcher. Its first call waits for `release`."""

    def __init__(self, pool, **limits):
        self.batches, self.release, self._pool = [], threading.Event(), pool
        self.batcher = Batcher(dict.fromkeys((1, 2, 4), self._double), QueueLimits(**limits))
        self.first = pool.submit(self.ask, 0)
        wait_for(lambda: self.batches)

    def ask(self, number):
        return self.batcher.run({"x": np.array([number])})[0][0]

    def queue(self, number):
        waiting, answer = self.batcher.waiting, self._pool.submit(self.ask, number)
        wait_for(lambda: self.batcher.waiting > waiting)
        return answer

    def _double(self, inputs):
        self.batches.append(inputs["x"].tolist())
        self.release.wait(30)
        if (inputs["x"] < 0).any():
            raise ValueError("negative")
        return [2 * inputs["x"]]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def test_a_lone_request_runs_at_once_in_its_own_thread():
    calls = dict.fromkeys((1, 2), lambda inputs: [[threading.get_ident()]])
    assert Batcher(calls, QueueLimits()).run({})[0] == [threading.get_ident()]


def test_those_that_wait_are_batched_in_order_and_each_gets_its_own_row(pool):
    held = Held(pool, stale_after=60)
    answers = [held.queue(number) for number in range(1, 8)]
    held.release.set()
    assert [answer.result() for answer in answers] == [2, 4, 6, 8, 10, 12, 14]
    assert held.batches == [[0], [1, 2, 3, 4], [5, 6], [7]]


def test_a_full_queue_refuses_at_once(pool):
    held = Held(pool, length=1, stale_after=60)
    queued = held.queue(1)
    with pytest.raises(GoferError, match="overloaded"):
        held.ask(2)
    held.release.set()
    assert queued.result() == 2


def test_a_stale_request_is_never_run(pool):
    held = Held(pool, stale_after=0.05)
    with pytest.raises(GoferError, match="stale"):
        held.ask(1)
    held.release.set()
    assert (held.first.result(), held.ask(2)) == (0, 4)
    assert held.batches == [[0], [2]]


def test_a_failure_reaches_its_whole_batch_and_no_other(pool):
    held = Held(pool, stale_after=60)
    answers = [held.queue(number) for number in (1, -1, 3)]
    held.release.set()
    assert [str(answer.exception() or answer.result()) for answer in answers] == ["negative", "negative", "6"]


def test_under_contention_no_answer_is_lost_or_swapped(pool):
    held = Held(pool, stale_after=60)
    held.release.set()
    assert list(pool.map(held.ask, range(3000))) == list(range(0, 6000, 2))
