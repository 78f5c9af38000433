"""A robot's wait for an answer when 1, 4 and 16 share a server, beside a plain openpi server on the same network.

The robots ask ten times a second, the fastest replanning rate: each in its own time, and then all at once.
"""

import argparse
import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil
from tqdm import trange

from gofer_bench.rows import Row, latency_rows
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import number
from gofer_runtime.client import PolicyClient
from gofer_runtime.planning.planner import REPLAN_RANGE
from gofer_sdk.evaluation.live import server_process, serving_bundle

_ROBOTS = (1, 4, 16)
_PERIOD = 1 / REPLAN_RANGE[1]
_PATIENCE = 600  # s


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", default="carry", metavar="BUNDLE")
    parser.add_argument("--rounds", type=number(int, 0, 10**5), default=100, help="requests from each robot")
    parser.add_argument("--requests", type=number(int, 0, 10**8), default=100_000, help="over which memory is watched")


def run(arguments: argparse.Namespace) -> list[Row]:
    bundle, rows = open_bundle(arguments.policy, PolicyManifest), []
    golden = bundle.arrays(str(bundle.manifest.golden))
    observation = dict(zip(bundle.manifest.cameras, golden["images"][0], strict=True))
    observation |= {protocol.STATE: golden["state"][0], protocol.PROMPT: bundle.manifest.instructions[0]}
    plainly = ["-m", "gofer_bench.servers", "plain", arguments.policy]
    with serving_bundle(arguments.policy) as (ours, pid), server_process(plainly) as (plain, _):
        urls = ours(), plain()
        for robots in _ROBOTS if arguments.rounds else ():
            for together in (False, True)[:robots]:
                waits = [_waits(url, observation, robots, arguments.rounds, together) for url in urls]
                name = f"{robots} robot{'s' * (robots > 1)}{', all at once' * together}"
                rows += latency_rows(name, waits[0], waits[1], "a plain openpi server")
        return [*rows, *_memory(urls[0], pid, observation, arguments.requests)]


def _waits(url: str, observation: dict[str, Any], robots: int, rounds: int, together: bool) -> list[float]:
    offsets = np.random.default_rng(0).uniform(0, 0 if together else 0.8 * _PERIOD, (robots, rounds))
    moments = time.monotonic() + 0.3 + _PERIOD * np.arange(rounds) + offsets

    def robot(own_moments: list[float]) -> list[float]:
        with contextlib.closing(PolicyClient(url, _PATIENCE)) as client:
            client.connect()
            waits = []
            for moment in own_moments:
                time.sleep(max(moment - time.monotonic(), 0))
                client.infer(observation)
                waits.append(1000 * (time.monotonic() - moment))
            return waits

    with ThreadPoolExecutor(robots) as pool:
        return [wait for waits in pool.map(robot, moments.tolist()) for wait in waits]


def _memory(url: str, pid: int, observation: dict[str, Any], requests: int) -> Iterator[Row]:
    marks = {requests // 100, requests // 2, requests}
    with contextlib.closing(PolicyClient(url, _PATIENCE)) as client:
        for count in trange(1, requests + 1, leave=False, disable=None):
            client.infer(observation)
            if count % 100 == 0:
                client.close()  # so that a leak for each connection would show too
            if count in marks:
                yield Row(
                    f"the server's memory after {count} requests", "MB", psutil.Process(pid).memory_info().rss / 1e6
                )
