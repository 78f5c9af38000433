"""Spreading independent jobs over local processes, or over a Ray cluster."""

import collections
import contextlib
import ctypes
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from gofer_bridge.errors import GoferError

CORES = os.process_cpu_count() or 1
_AHEAD = 4  # jobs under way for each worker. Results wait in memory for their turn, so this bounds it.
_PR_SET_PDEATHSIG = 1
Pool = tuple[Callable[[Any], Future[Any]], Callable[[], int]]
"""How to start a job, and how many workers there are now."""


def run_jobs[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], workers: int, title: str, ray: str | None = None
) -> Iterator[Result]:
    """Results in order, with a progress bar. `work` is sent to each worker once, and so may hold a whole scene."""
    if ray is None and min(workers, len(jobs)) <= 1:
        yield from tqdm(map(work, jobs), title, len(jobs), leave=False, disable=None)
        return
    if ray is None:
        opening = _processes(work, workers)
    else:
        from gofer_sdk.cluster import ray_pool

        opening = ray_pool(work, ray)
    with opening as pool:
        yield from tqdm(_in_order(pool, jobs), title, len(jobs), leave=False, disable=None)


@contextlib.contextmanager
def crew[Job, Result](
    work: Callable[[Job], Result], workers: int, ray: str | None = None
) -> Iterator[Callable[[Sequence[Job]], list[Result | None]]]:
    """Workers that stay for round after round of jobs. A local one that dies is replaced, and its job gives None."""
    if ray is not None:
        from gofer_sdk.cluster import ray_pool

        with ray_pool(work, ray) as pool:
            yield lambda jobs: list(_in_order(pool, jobs))
    elif workers == 1:
        yield lambda jobs: list(map(work, jobs))
    else:
        with contextlib.ExitStack() as stack:
            own, threads = threading.local(), ThreadPoolExecutor(workers)

            def attempt(job: Job) -> Result | None:
                own.pool = getattr(own, "pool", None) or stack.enter_context(_processes(work, 1))
                try:
                    result: Result = own.pool[0](job).result()
                except BrokenExecutor:
                    own.pool = None
                    return None
                return result

            try:
                yield lambda jobs: list(threads.map(attempt, jobs))
            finally:
                threads.shutdown(cancel_futures=True)


def _in_order(pool: Pool, jobs: Sequence[Any]) -> Iterator[Any]:
    (start, workers), under_way = pool, collections.deque[Future[Any]]()
    for job in jobs:
        under_way.append(start(job))
        while len(under_way) > _AHEAD * workers():
            yield under_way.popleft().result()
    while under_way:
        yield under_way.popleft().result()


@contextlib.contextmanager
def _processes(work: Callable[[Any], Any], workers: int) -> Iterator[Pool]:
    """Workers are spawned, since a GL context does not survive a fork."""
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _begin_worker, (work,))
    try:
        yield lambda job: pool.submit(_do, job), lambda: workers
    except BrokenExecutor as error:
        raise GoferError("a worker was killed, perhaps for want of memory: run again, with fewer --workers") from error
    finally:
        pool.shutdown(cancel_futures=True)


_work: list[Callable[[Any], Any]] = []


def _begin_worker(work: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    end_with_parent()
    _work.append(work)


def _do(job: Any) -> Any:
    return _work[0](job)


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
