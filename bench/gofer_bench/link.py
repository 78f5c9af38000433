"""The DDS link beside a loop on Unitree's stock SDK: the codec alone, and LowState to LowCmd over loopback.

The round trip is timed at the robot's end. Ours is the whole daemon, with its safety machine; the SDK's loop only
answers each state with a command.
"""

import argparse
import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gofer_bench.rows import Row, latency_rows
from gofer_bridge.compiled import Array, Record, new_record
from gofer_bridge.messages import COMMAND, LINK_PERIOD
from gofer_bridge.robot.description import GRAVITY, JOINT_COUNT
from gofer_bridge.twin.twin import Twin
from gofer_bridge.unitree import codec
from gofer_runtime.cli import number
from gofer_runtime.commands.options import open_controller
from gofer_runtime.daemon.daemon import Daemon
from gofer_runtime.daemon.settings import Settings
from gofer_runtime.daemon.supervisor import Urgency, set_urgency
from gofer_runtime.daemon.timings import Timings
from gofer_sdk.tasks.navigation import standing_at

_BASELINE = "unitree_sdk2py"
_WARM_UP = 500  # round trips
_LONGEST_TRIP = 0.02  # s


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trips", type=number(int, 10, 60000), default=5000)


def run(arguments: argparse.Namespace) -> list[Row]:
    from gofer_runtime.g1 import G1

    robot, state = G1("lo"), Twin(standing_at((0.0, 0.0, 0.0)), np.random.default_rng(0)).state
    robot.needs_operator, state["accelerometer"] = False, (0, 0, GRAVITY)
    incoming, outgoing, command = codec.Message(codec.LOW_STATE), codec.Message(codec.LOW_COMMAND), new_record(COMMAND)
    codec.encode_state(state, 1, (0.0, 0.0, 0.0), incoming.fields, incoming.words)
    data, (decode, answer) = bytes(incoming.bytes), _stock_codec()

    def ours() -> None:
        incoming.load(data)
        codec.decode_state(incoming.fields, incoming.words, state)
        codec.encode_command(command, 5, outgoing.fields, outgoing.words)

    codecs = _time(ours), _time(lambda: answer(decode(data)).serialize())
    trips = [
        _round_trips(state, arguments.trips, client)
        for client in (Daemon(robot, Settings(controller=open_controller("tracker", None))), _forked(_stock_loop))
    ]
    return [
        *latency_rows("decode a LowState and encode a LowCmd", *codecs, _BASELINE, headline=True),
        *latency_rows("LowState to LowCmd", trips[0], trips[1], _BASELINE, headline=True),
    ]


def _time(work: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(2000):
        started = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - started))
    return times


def _round_trips(state: Record, count: int, client: contextlib.AbstractContextManager[Any]) -> Array:
    timings = Timings(1)
    with _forked(lambda: _ask_for_ever(state, timings)), client:
        wanted = len(timings) + _WARM_UP + count
        while len(timings) < wanted:
            time.sleep(0.1)
        return timings.milliseconds(count)[:, 0]


def _ask_for_ever(state: Record, timings: Timings) -> None:
    """Publishes the next state only once the last is answered, so that a slow client builds up no backlog."""
    from gofer_bridge.unitree import dds

    set_urgency(Urgency.LINK)
    bus, message, tick = dds.Bus("lo"), codec.Message(codec.LOW_STATE), 0
    states, commands = bus.writer(dds.LOW_STATE), bus.reader(dds.LOW_COMMAND)
    while True:
        codec.encode_state(state, tick := tick + 2, (0.0, 0.0, 0.0), message.fields, message.words)
        commands.take_bytes()
        started = time.perf_counter()
        states.write_bytes(message.bytes)
        commands.wait(_LONGEST_TRIP)
        if commands.take_bytes():
            timings.add(time.perf_counter() - started)
        time.sleep(max(started + LINK_PERIOD - time.perf_counter(), 0))


def _stock_codec() -> tuple[Callable[[bytes], Any], Callable[[Any], Any]]:
    from unitree_sdk2py.idl.default import unitree_hg_msg_dds__LowCmd_
    from unitree_sdk2py.idl.unitree_hg.msg.dds_ import LowState_
    from unitree_sdk2py.utils.crc import CRC

    command, crc = unitree_hg_msg_dds__LowCmd_(), CRC()

    def answer(state: Any) -> Any:
        command.mode_machine = state.mode_machine
        for motor, reading in zip(command.motor_cmd[:JOINT_COUNT], state.motor_state, strict=False):
            motor.mode, motor.q = 1, reading.q
        command.crc = crc.Crc(command)
        return command

    return LowState_.deserialize, answer


def _stock_loop() -> None:
    """At its best: real-time priority, no queue, and the answer sent from the subscriber's own callback."""
    from unitree_sdk2py.core.channel import ChannelFactoryInitialize, ChannelPublisher, ChannelSubscriber
    from unitree_sdk2py.idl.unitree_hg.msg.dds_ import LowCmd_, LowState_

    set_urgency(Urgency.LINK)
    ChannelFactoryInitialize(0, "lo")
    publisher, subscriber, (_, answer) = (
        ChannelPublisher("rt/lowcmd", LowCmd_),
        ChannelSubscriber("rt/lowstate", LowState_),
        _stock_codec(),
    )
    publisher.Init()
    subscriber.Init(lambda state: publisher.Write(answer(state)))
    time.sleep(10**6)


@contextlib.contextmanager
def _forked(work: Callable[[], None]) -> Iterator[None]:
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()
