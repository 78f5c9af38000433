"""Handles on processes. Unlike an id, one never comes to mean another process. It is readable once its own has ended.

The standard library has these calls only where Python was built on a recent system, which conda's was not.
"""

import ctypes
import os

_SEND_SIGNAL, _OPEN = 424, 434  # Linux's numbers, on x86-64 and ARM alike
_libc = ctypes.CDLL(None, use_errno=True)


def handle_of(pid: int) -> int:
    return _call(_OPEN, pid, 0)


def send_signal(handle: int, signal: int) -> None:
    _call(_SEND_SIGNAL, handle, signal, 0, 0)


def _call(*arguments: int) -> int:
    if (result := _libc.syscall(*map(ctypes.c_long, arguments))) < 0:
        raise OSError(error := ctypes.get_errno(), os.strerror(error))
    return int(result)
