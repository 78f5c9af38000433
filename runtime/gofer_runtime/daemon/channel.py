"""Records in shared memory, with one writer and any number of readers, none of which ever waits for another.

A channel is a ring of slots, each stamped with the number of the record in it. The writer clears the stamp, copies and
stamps again; a reader copies and then checks the stamp. Fences keep that order on ARM too. A writer that is killed
halfway spoils only a slot that nobody has been pointed to. The memory is anonymous and inherited through `fork`, so it
has no name to leak or to unlink.
"""

import mmap
import os
import select
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gofer_bridge.compiled import Array, Record, kernel, new_record


def shared_array(count: int, dtype: Any) -> Array:
    """Zeroed, and shared with every process forked from now on."""
    return np.frombuffer(mmap.mmap(-1, count * np.dtype(dtype).itemsize), dtype)


class Channel:
    def __init__(self, dtype: np.dtype[Any], slots: int = 4, bell: bool = False) -> None:
        """With a `bell`, one reader can sleep until the next write."""
        self.slots, self.stamps = shared_array(slots, dtype), shared_array(slots + 1, np.int64)
        self._bell = os.fdopen(os.eventfd(0, os.EFD_NONBLOCK), "rb", buffering=0) if bell else None
        # Compile now, in the parent, and not in a child's control loop.
        write_record(self.slots, self.stamps, new_record(dtype), 0)
        read_record(self.slots, self.stamps, 0, new_record(dtype))
        self.stamps[:] = 0

    @property
    def count(self) -> int:
        """How many records have been written."""
        return int(self.stamps[-1])

    def write(self, record: Record, unused: int = 0) -> None:
        """The last `unused` bytes are not copied, and readers will find anything there."""
        write_record(self.slots, self.stamps, record, unused)
        if self._bell:
            os.eventfd_write(self._bell.fileno(), 1)

    def read(self, into: Record, number: int = 0) -> int:
        """Copy out the newest record, or record `number` if it is still there. Returns its number, or 0."""
        return read_record(self.slots, self.stamps, number, into)

    def read_slot(self, into: Record, slot: int) -> int:
        return self.read(into, int(self.stamps[slot]))

    def read_between(self, seen: int, last: int) -> Iterator[tuple[int, Record]]:
        """The number and a reused copy of each record after number `seen`, up to `last`, that is still there."""
        record = new_record(self.slots.dtype)
        for number in range(max(seen, last - len(self.slots)) + 1, last + 1):
            if self.read(record, number) == number:
                yield number, record

    def latest(self) -> Record:
        record = new_record(self.slots.dtype)
        self.read(record)
        return record

    def wait(self, seen: int, timeout: float | None = None) -> bool:
        """Sleep until there are more than `seen` records. Returns whether there are."""
        assert self._bell is not None
        while self.stamps[-1] <= seen:
            if not select.select((self._bell,), (), (), timeout)[0]:
                return False
            self._bell.read(8)
        return True


@intrinsic
def _fence(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), generate


@intrinsic
def _copy(typing_context: Any, target: Any, source: Any, unused: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = builder.sub(context.get_constant(types.intp, source.size), arguments[2])
        cgutils.raw_memcpy(builder, arguments[0], arguments[1], size, 1)
        return context.get_dummy_value()

    return (types.void(target, source, types.intp), generate) if target == source else None


@kernel
def write_record(slots: Array, stamps: Array, record: Record, unused: int) -> None:
    number = stamps[-1] + 1
    slot = number % len(slots)
    stamps[slot] = 0
    _fence()
    _copy(slots[slot], record, unused)
    _fence()
    stamps[slot] = number
    _fence()
    stamps[-1] = number


@kernel
def read_record(slots: Array, stamps: Array, number: int, into: Record) -> int:
    while True:
        newest = stamps[-1]
        if newest == 0:
            return 0
        if not 0 < number <= newest:
            number = newest
        _fence()
        _copy(into, slots[number % len(slots)], 0)
        _fence()
        if stamps[number % len(slots)] == number:
            return number
        number = 0
