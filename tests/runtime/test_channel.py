import multiprocessing
import time

import numpy as np
import pytest

from gofer_bridge.compiled import new_record
from gofer_runtime.daemon.channel import Channel

LARGE = np.dtype([("values", "i8", 20000)])
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def write_for_ever(channel):
    record = new_record(LARGE)
    while True:
        record["values"] = channel.count + 1
        channel.write(record)


def test_a_reader_never_sees_half_a_record_even_when_writers_are_killed():
    channel, record = Channel(LARGE, slots=2, bell=True), new_record(LARGE)
    for _ in range(12):
        writer = multiprocessing.get_context("fork").Process(target=write_for_ever, args=(channel,))
        seen = channel.count
        writer.start()
        try:
            assert channel.wait(seen, 20)
            end = time.monotonic() + 0.05
            while time.monotonic() < end:
                number = channel.read(record)
                assert (record["values"] == number).all()
        finally:
            writer.kill()
            writer.join()
        assert channel.read(record) == channel.count
        assert (record["values"] == channel.count).all()


def test_a_reader_can_catch_up_in_order_until_it_is_lapped():
    channel, record = Channel(LARGE, slots=4, bell=True), new_record(LARGE)
    assert channel.read(record) == 0
    assert not channel.wait(0, 0.001)
    for number in range(1, 7):
        record["values"] = number
        channel.write(record)
    assert [(channel.read(record, wanted), record["values"][0]) for wanted in (3, 4, 2, 0)] == [
        (3, 3),
        (4, 4),
        (6, 6),
        (6, 6),
    ]
