"""Kill or stop each of the daemon's processes mid-stride, then spoil the network, and count the falls.

A stopped process is sent SIGCONT after it has been replaced, to see whether it can come back as a second writer.
"""

import argparse
import collections
import contextlib
import dataclasses
import functools
import importlib.util
import itertools
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from tqdm import tqdm

from gofer_bench.bad_network import relay
from gofer_bench.patrol import Patrol, patrolling_robot
from gofer_bench.processes import shipped
from gofer_bench.rows import Row
from gofer_bridge.compiled import Array, Record
from gofer_runtime.cli import number
from gofer_runtime.daemon import pidfd
from gofer_runtime.daemon.daemon import Daemon
from gofer_runtime.daemon.settings import Settings
from gofer_sdk.commands.options import add_seed
from gofer_sdk.evaluation.live import serving_bundle
from gofer_sdk.seeds import Stream, generator

VICTIMS = ("link", "tracker", "supervisor", "planner", "camera", "logger", "server", "viewer")
_AFTERMATH = 0.4  # s for which the robot is watched before the next trial is prepared
_STEP_TIME = 0.46  # s
_SPELL = 3.0  # s of bad network

Trial = Callable[[Patrol], None]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", type=number(int, 1, 10**5), default=208, help="of killing and stopping")
    parser.add_argument("--network-trials", type=number(int, 0, 10**5), default=15)
    parser.add_argument("--dds", action="store_true", help="talk to the twin over DDS, on loopback")
    add_seed(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    bench, has_viewer = _Bench(arguments), importlib.util.find_spec("viser") is not None
    kinds = itertools.product((signal.SIGKILL, signal.SIGSTOP), VICTIMS if has_viewer else VICTIMS[:-1])
    kills = [
        functools.partial(bench.kill, *kind) for kind in itertools.islice(itertools.cycle(kinds), arguments.trials)
    ]
    falls = bench.count_falls(kills, dataclasses.replace(shipped(), view_port=0 if has_viewer else None))
    rows = [Row(f"falls in {len(kills)} kills and stops", "falls", falls)]
    if arguments.network_trials:
        with serving_bundle("carry") as (url, _), relay(url()) as (spoilt, weather):
            spells = list(itertools.islice(itertools.cycle(_spells(weather)), arguments.network_trials))
            falls = bench.count_falls(spells, dataclasses.replace(shipped(), policy=None, server=spoilt))
        rows.append(Row(f"falls in {len(spells)} spells of delay, loss and partition", "falls", falls))
    rows.append(Row("times that a replaced link wrote again", "times", bench.overlaps))
    rows.append(Row("largest jump of the estimated position", "mm", 1000 * bench.jump))
    for name, gaps in bench.gaps.items():
        rows += [
            Row(f"{name}, {rank}", "ms", 1000 * float(pick(gaps)))
            for rank, pick in (("median", np.median), ("worst", np.max))
        ]
    return rows


class _Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._dds, self._rng = arguments.dds, generator(Stream.EVALUATION, arguments.seed)
        self.gaps: dict[str, list[float]] = collections.defaultdict(list)
        self.overlaps, self.jump = 0, 0.0

    def count_falls(self, trials: Iterable[Trial], settings: Settings) -> int:
        """One robot takes trial after trial. If it falls, a new one takes the rest."""
        waiting, falls = collections.deque(trials), 0
        with tqdm(total=len(waiting), leave=False, disable=None) as progress:
            while waiting:
                robot = patrolling_robot(self._rng, self._dds)
                with Daemon(robot, settings) as daemon:
                    patrol = Patrol(daemon, robot)
                    while waiting and not patrol.fell:
                        patrol.until(lambda: daemon.supervisor.is_complete and patrol.is_mid_stride())  # noqa: B023
                        time.sleep(self._rng.uniform(0, _STEP_TIME))
                        waiting.popleft()(patrol)
                        progress.update()
                    patrol.go(_SPELL / 2)
                    falls += patrol.fell
                    self.overlaps += int(robot.observed.latest()["overlaps"])
        return falls

    def kill(self, how: signal.Signals, victim: str, patrol: Patrol) -> None:
        supervisor, board = patrol.daemon.supervisor, patrol.daemon.board
        patrol.until(lambda: supervisor.is_complete)
        pid = supervisor.pids[victim]
        handle, when = pidfd.handle_of(pid), time.monotonic()
        pidfd.send_signal(handle, how)
        patrol.until(lambda: supervisor.pids.get(victim, pid) != pid)
        with contextlib.suppress(ProcessLookupError):
            pidfd.send_signal(handle, signal.SIGCONT)
        os.close(handle)
        patrol.go(_AFTERMATH)

        sensed = board.sensed.slots.copy()  # the link goes on overwriting the oldest
        steps = _since(sensed["safety"]["time"], when)
        times, estimates = sensed["safety"]["time"][steps], sensed["filter"]["estimate"][steps]
        # A jump is movement that the estimated velocity does not account for.
        expected = (estimates["velocity"][1:] + estimates["velocity"][:-1]) / 2 * np.diff(estimates["time"])[:, None]
        self.jump = max(
            self.jump, float(np.linalg.norm(np.diff(estimates["position"], axis=0) - expected, axis=1).max())
        )
        if victim in ("link", "tracker"):
            ticks = board.tick.slots["time"].copy()
            times = times if victim == "link" else ticks[_since(ticks, when)]
            self.gaps[f"gap in the {victim}'s output after {how.name}"].append(float(np.diff(times).max()))


def _since(times: Array, when: float) -> Array:
    """The slots of a channel from just before `when`, in order, without the ends that may be being written."""
    order = np.argsort(times)[20:-2]
    return order[times[order] > when - 0.05]


def _spells(weather: Record) -> Iterator[Trial]:
    def spell(setting: str, value: float, patrol: Patrol) -> None:
        knobs = weather if setting in weather.dtype.names else patrol.robot.knobs
        knobs[setting] = value
        patrol.go(_SPELL)
        knobs[setting] = 0

    def state_gaps(patrol: Patrol) -> None:
        for _ in range(5):
            patrol.robot.knobs["silent_until"] = time.monotonic() + 0.04
            patrol.go(_SPELL / 5)

    yield from (
        functools.partial(spell, *change)
        for change in (("delay", 0.2), ("loss", 0.4), ("cut", True), ("state_loss", 0.3))
    )
    yield state_gaps
