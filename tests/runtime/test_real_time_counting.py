"""Each event that a real-time run or benchmark reports as zero is provoked, and then counted."""

import argparse
import signal

import pytest

from gofer_bench import faults
from gofer_bench.processes import shipped
from gofer_sdk.evaluation.live import run_live
from gofer_sdk.tasks.navigation import Episode, Task
from rigged_trials import RiggedTrial, make_block, make_room

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def test_a_live_run_counts_a_fall_and_a_collision(rng):
    def knock_over_once_turning(twin):
        if abs(twin.data.qpos[6]) > 0.1 and twin.data.qpos[1] < 0.2:
            twin.data.qvel[1] = 5.0

    room = make_room(make_block("sofa", 0, 0.9, half_depth=2))
    episode = Episode(Task.TURN_AROUND, room, (0, 0, 0), "turn around")
    report = run_live(RiggedTrial(episode, disturbance=knock_over_once_turning), rng, shipped()).report
    assert (report["failure"], report["fell"], report["collided"]) == ("fell", True, True)
    assert report["outcome"] != "succeeded"


def test_the_fault_benchmark_counts_missed_ticks_a_second_writer_and_a_fall():
    bench = faults._Bench(argparse.Namespace(dds=False, seed=0))
    counts = {}

    def provoke_each_event(patrol):
        daemon = patrol.daemon
        missed_before = daemon.timings()["missed_ticks"]
        bench.kill(signal.SIGSTOP, "tracker", patrol)
        counts["missed_ticks"] = daemon.timings()["missed_ticks"] - missed_before
        counts["replacements"] = daemon.supervisor.replacements
        patrol.robot.open_link().send(patrol.robot.observed.latest()["command"])
        patrol.until(lambda: patrol.robot.observed.latest()["overlaps"])
        daemon.estop()
        patrol.until(lambda: False)

    assert bench.count_falls([provoke_each_event], shipped()) == 1
    assert min(bench.overlaps, *counts.values()) >= 1
