"""Driving the robot from a terminal. A terminal reports no key release, so the robot walks only while a key repeats."""

import contextlib
import os
import sys
import termios
import tty
from collections.abc import Iterator

import numpy as np

from gofer_bridge.compiled import Array
from gofer_runtime.planning import commands

HELP = """\
hold  w/s forward, back   a/d left, right   q/e turn       space  stop
tap   r/f taller, lower   j/l waist         i/k right arm  g      gripper"""

ESTOP_KEY = "!"  # it takes two fingers, so no slip while driving can hit it
_SHARE = 0.6  # of the top speeds
_WALKS = {"w": (1, 0, 0), "s": (-1, 0, 0), "a": (0, 1, 0), "d": (0, -1, 0), "q": (0, 0, 1), "e": (0, 0, -1)}
_WAIST_YAW, _SHOULDER_PITCH = commands.WAIST_ANGLES.start, commands.ARM_ANGLES.start
_NUDGES = {  # the value, and its change
    "r": (commands.HEIGHT, 0.02),
    "f": (commands.HEIGHT, -0.02),
    "j": (_WAIST_YAW, 0.05),
    "l": (_WAIST_YAW, -0.05),
    "i": (_SHOULDER_PITCH, -0.08),
    "k": (_SHOULDER_PITCH, 0.08),
}


def press(command: Array, key: str) -> Array:
    """The command after one key. Any key but a walking one stops the feet."""
    command = command.copy()
    command[commands.VELOCITY] = commands.velocity_for(_SHARE * np.array(_WALKS.get(key, (0, 0, 0))))
    if key in _NUDGES:
        index, change = _NUDGES[key]
        command[index] += change
    elif key == "g":
        command[commands.GRIPPER] = 1 - command[commands.GRIPPER]
    return command.clip(commands.LOWEST, commands.HIGHEST)


@contextlib.contextmanager
def single_keys() -> Iterator[list[int]]:
    """Yields the terminal's descriptor, which then gives each key at once; or none, if we are not in its foreground."""
    if not sys.stdin.isatty() or not _in_foreground():
        yield []
        return
    terminal = sys.stdin.fileno()
    settings = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    try:
        yield [terminal]
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have closed
            termios.tcsetattr(terminal, termios.TCSAFLUSH, settings)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # a terminal that does not control this process has no background
        return True
