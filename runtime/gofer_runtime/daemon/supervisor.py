"""Keeps every process alive, itself included.

A process that dies, or whose heartbeat stops, is killed and then replaced: by its warm standby if it has one, or else
by a fork. A standby gets its turn only once the old process is gone, so a late SIGCONT can never bring a second writer.
The supervisor's own standby watches it in the same way. All are forks of a parent that has already loaded every kernel
and network, in a session of their own, where no terminal's signals reach them.
"""

import contextlib
import enum
import gc
import logging
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np

from gofer_bridge.compiled import Record
from gofer_bridge.errors import GoferError
from gofer_runtime.daemon import pidfd
from gofer_runtime.daemon.channel import shared_array

SUPERVISOR = "supervisor"
_PERIOD = 0.005  # s between looks
_STARTING_PATIENCE, _STANDBY_PATIENCE = 30.0, 2.0  # s
_STANDBY_BEAT = 0.1  # s
_RESPAWN_PAUSE, _CRASH_LOOP_PAUSE = 0.1, 1.0  # s: before a new standby, and between starts of a job that keeps failing
_FAREWELL = 3.0  # s that a job gets to finish its files

_POST = np.dtype([("active", "i8"), ("replacements", "i8"), ("pids", "i8", 2), ("beats", "i8", 2)])

_log = logging.getLogger(__name__)


class Urgency(enum.IntEnum):
    """The positive ones are SCHED_FIFO priorities, used where the system allows it."""

    BACKGROUND = -1
    ORDINARY = 0
    STANDBY = 20
    CONTROL = 40
    SUPERVISOR = 45
    LINK = 50


class Life:
    """A process's side of supervision."""

    def __init__(self, post: Record, seat: int, bell: int, urgency: Urgency) -> None:
        self._post, self._beats, self._seat, self._bell, self._urgency = post, post["beats"], seat, bell, urgency

    def beat(self) -> None:
        self._beats[self._seat] += 1

    def wait_for_turn(self) -> None:
        """Call once everything is open and warm. A standby stays here until it takes over."""
        while self._post["active"] != self._seat:
            self.beat()
            if select.select([self._bell], [], [], _STANDBY_BEAT)[0]:
                os.eventfd_read(self._bell)
        set_urgency(self._urgency)


@dataclass(frozen=True)
class Job:
    name: str
    run: Callable[[Life], None]
    urgency: Urgency = Urgency.ORDINARY
    patience: float = 3.0  # s without a heartbeat
    standby: bool = False
    replaceable: bool = True  # if not, its end is the daemon's
    finishes: bool = False  # it returns by itself once the daemon is ending


class Duty(Protocol):
    """What the supervisor does between looks. It must never block."""

    def sources(self) -> Sequence[Any]: ...

    def attend(self, ready: Sequence[Any]) -> None: ...

    def close(self) -> None: ...


@dataclass
class _Watch:
    """One supervisor's view of one seat."""

    job: Job
    post: Record
    seat: int
    handle: int | None = None
    beats: int = 0
    silence: float = 0.0
    not_before: float = 0.0


class Supervisor:
    def __init__(self, jobs: Sequence[Job], duty: Callable[[], Duty], ending: Record) -> None:
        """`ending[()]` is a flag in shared memory, which any process may set to end them all."""
        self._jobs = [Job(SUPERVISOR, Life.beat, Urgency.SUPERVISOR, 0.25, standby=True), *jobs]
        self._posts, self._duty, self._ending = shared_array(len(self._jobs), _POST), duty, ending
        self._bells = {job.name: os.eventfd(0, os.EFD_NONBLOCK) for job in self._jobs}

    @property
    def pids(self) -> dict[str, int]:
        """Of the processes that have reported in."""
        return {
            job.name + ("" if seat == post["active"] else "-standby"): int(post["pids"][seat])
            for job, post in zip(self._jobs, self._posts, strict=True)
            for seat in range(2)
            if post["pids"][seat] and post["beats"][seat]
        }

    @property
    def is_complete(self) -> bool:
        return len(self.pids) == sum(1 + job.standby for job in self._jobs)

    @property
    def replacements(self) -> int:
        return int(self._posts["replacements"].sum())

    def start(self, prepare: Callable[[], object] = object) -> int:
        """`prepare` runs in the first fork. Returns a descriptor that is readable once every process has ended."""
        ended, alive = os.pipe()
        sys.stdout.flush()
        if first := os.fork():
            os.close(alive)
            os.waitpid(first, 0)
            return ended
        os.setsid()
        if os.fork():  # once more, so that the caller is left with no child to wait for
            os._exit(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        prepare()
        gc.freeze()
        gc.disable()
        self._posts[0]["pids"][0] = os.getpid()
        run_and_exit(lambda: self._live(_Watch(self._jobs[0], self._posts[0], 0)))

    def _live(self, role: _Watch | None) -> None:
        """A fork comes back here with its role, so that the stack does not grow with each generation."""
        while role and role.job.name == SUPERVISOR:
            set_urgency(Urgency.SUPERVISOR)
            role = self._supervise(role)
        if role:
            set_urgency(Urgency.STANDBY if role.job.standby else role.job.urgency)
            role.job.run(Life(role.post, role.seat, self._bells[role.job.name], role.job.urgency))

    def _supervise(self, own: _Watch) -> _Watch | None:
        """Returns only in a fork, with its role, or once everything has ended."""
        everyone = [
            _Watch(job, post, seat)
            for job, post in zip(self._jobs, self._posts, strict=True)
            for seat in range(1 + job.standby)
        ]
        del everyone[own.seat]
        duty, last = None, time.monotonic()
        while not (duty and self._ending[()]):
            own.post["beats"][own.seat] += 1
            duty = duty or (self._duty() if own.post["active"] == own.seat else None)
            watches = everyone if duty else everyone[:1]
            for watch in watches:
                if watch.handle is None and self._adopt_or_fork(watch):
                    for other in watches:
                        if other.handle is not None:
                            os.close(other.handle)
                    return watch
            handles = [watch.handle for watch in watches if watch.handle is not None]
            ready = select.select(
                [*handles, *(duty.sources() if duty else ())], [], [], _PERIOD if duty else 4 * _PERIOD
            )[0]
            # Time in which this process was itself held up is not counted against the others.
            now = time.monotonic()
            elapsed, last = min(now - last, (2 if duty else 5) * _PERIOD), now
            for watch in watches:
                if watch.handle in ready:
                    self._bury(watch)
                elif watch.handle is not None:
                    self._listen(watch, elapsed)
            if duty:
                duty.attend(ready)
        self._end(everyone)
        duty.close()
        return None

    def _adopt_or_fork(self, watch: _Watch) -> bool:
        """Returns True in a new fork."""
        post, seat = watch.post, watch.seat
        if not post["pids"][seat]:
            if time.monotonic() < watch.not_before:
                return False
            watch.not_before, post["beats"][seat] = time.monotonic() + _CRASH_LOOP_PAUSE, 0
            try:
                pid = os.fork()
            except OSError:  # out of memory or of processes; those that run must still be watched
                return False
            if not pid:
                _wait_to_be_recorded(post, seat)
                return True
            post["pids"][seat] = pid
        try:
            watch.handle, watch.silence = pidfd.handle_of(int(post["pids"][seat])), 0.0
        except ProcessLookupError:
            self._bury(watch)
        return False

    def _listen(self, watch: _Watch, elapsed: float) -> None:
        post, beats = watch.post, int(watch.post["beats"][watch.seat])
        watch.silence, watch.beats = 0.0 if beats != watch.beats else watch.silence + elapsed, beats
        if watch.silence < watch.job.patience or not watch.job.replaceable:
            return
        # Haste helps only if a standby is ready; otherwise a process that is merely slow is the better bet.
        hasty = post["active"] == watch.seat and (not watch.job.standby or post["beats"][1 - watch.seat])
        if watch.silence > (_STARTING_PATIENCE if not beats else 0 if hasty else _STANDBY_PATIENCE):
            _kill(watch)

    def _bury(self, watch: _Watch) -> None:
        job, post, seat = watch.job, watch.post, watch.seat
        was_active, was_working = post["active"] == seat, post["beats"][seat] > 0
        post["pids"][seat] = post["beats"][seat] = 0
        if was_active and job.standby:
            post["active"] = 1 - seat
            os.eventfd_write(self._bells[job.name], 1)
        if watch.handle is not None:
            os.close(watch.handle)
        watch.handle, post["replacements"] = None, post["replacements"] + 1
        if was_working:
            watch.not_before = time.monotonic() + (_RESPAWN_PAUSE if job.standby or job.urgency <= 0 else 0)
        outcome = "is being replaced" if job.replaceable else "the daemon ends with it"
        cause = "fell silent" if job.replaceable and watch.silence >= job.patience else "has gone"
        _log.warning("the %s process %s, and %s", job.name + ("" if was_active else "-standby"), cause, outcome)
        self._ending[()] |= not job.replaceable

    def _end(self, watches: list[_Watch]) -> None:
        for watch in (watch for watch in watches if not watch.job.finishes):
            _kill(watch)
        for watch in watches:
            if watch.handle is not None:
                select.select([watch.handle], [], [], _FAREWELL)
                _kill(watch)


def set_urgency(urgency: Urgency) -> None:
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO if urgency > 0 else os.SCHED_OTHER, os.sched_param(max(urgency, 0)))
    if urgency is Urgency.BACKGROUND:
        os.nice(10)


def run_and_exit(work: Callable[[], object]) -> NoReturn:
    """The whole life of a fork: it must never return into its parent's code."""
    try:
        work()
    except GoferError as error:
        _log.error("%s", error)
    except BaseException:
        _log.exception("a process failed")
    finally:
        os._exit(0)


def _wait_to_be_recorded(post: Record, seat: int) -> None:
    """If the supervisor died while forking, its successor knows nothing of this process, and will start another."""
    deadline = time.monotonic() + _STANDBY_PATIENCE
    while post["pids"][seat] != os.getpid():
        if time.monotonic() > deadline:
            os._exit(0)
        time.sleep(_PERIOD / 10)


def _kill(watch: _Watch) -> None:
    if watch.handle is not None:
        with contextlib.suppress(ProcessLookupError):
            pidfd.send_signal(watch.handle, signal.SIGKILL)
