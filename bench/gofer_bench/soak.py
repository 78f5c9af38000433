"""A long patrol over DDS, on loopback, beside busy processes: are ticks missed, and does memory grow?"""

import argparse
import contextlib
import subprocess
import sys

from tqdm import tqdm

from gofer_bench.patrol import Patrol, patrolling_robot
from gofer_bench.processes import shipped
from gofer_bench.rows import Row
from gofer_runtime.cli import number
from gofer_runtime.daemon.daemon import Daemon
from gofer_sdk.evaluation.live import Usage
from gofer_sdk.parallel import CORES
from gofer_sdk.seeds import Stream, generator

_PARTS = 30


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=number(float, 0.01, 10**4), default=30)
    parser.add_argument("--busy", type=number(int, 0, 1024), default=CORES, help="busy processes (default: one a core)")


def run(arguments: argparse.Namespace) -> list[Row]:
    robot, memory = patrolling_robot(generator(Stream.EVALUATION, 0), dds=True), []
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(Daemon(robot, shipped()))
        for _ in range(arguments.busy):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        patrol = Patrol(daemon, robot)
        for _ in tqdm(range(_PARTS), leave=False, disable=None):
            patrol.go(60 * arguments.minutes / _PARTS)
            memory.append(Usage(daemon.supervisor.pids).report()["robot_side_memory_mb"])
        timings, fell, replaced = daemon.timings(), patrol.fell, daemon.supervisor.replacements
    return [
        Row(f"missed ticks, of {timings['ticks']}", "ticks", timings["missed_ticks"]),
        Row("falls", "falls", fell),
        Row("processes replaced", "times", replaced),
        Row("robot-side memory at the end", "MB", memory[-1]),
        Row("its growth after the first thirtieth of the run", "%", 100 * (memory[-1] / memory[0] - 1)),
    ]
