"""Commands that run as processes of their own, in real time. Tests wait for outcomes, and assert no timing."""

import contextlib
import os
import subprocess
import sys
import time

import psutil
import pytest

from gofer_bridge.errors import GoferError
from gofer_runtime.operator_socket import ask
from support import gofer

PATIENCE = float(os.environ.get("GOFER_TEST_PATIENCE", 120))  # s; the default is enough to compile every kernel
GOFER = [sys.executable, "-m", "gofer_runtime"]


class Running:
    """A `gofer run`."""

    def __init__(self, stack, folder, arguments, options):
        self.socket, self.logs, self._pids = options.pop("socket", folder / "s"), folder / "logs", set()
        command = [*GOFER, "run", "--socket", self.socket, "--logs", self.logs, *arguments]
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
        self.process = stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
        stack.callback(self._clean_up)

    def ctl(self, *words):
        return gofer("ctl", *words, "--socket", self.socket)

    def until(self, condition, upright=True):
        deadline, status = time.monotonic() + PATIENCE, None
        while time.monotonic() < deadline and (status or self._pids or self.process.poll() is None):
            with contextlib.suppress(GoferError):
                status = ask({"action": "status"}, self.socket)
                self._pids |= set(status["processes"].values())
                assert status["upright"] or not upright
                if condition(status):
                    return status
            time.sleep(0.02)
        pytest.fail(f"the daemon never got there: {status}")

    def until_state(self, state, upright=True):
        return self.until(lambda status: status["state"] == state, upright)

    def until_ended(self):
        wait_for(lambda: not any(map(is_alive, self._pids)))
        assert not self.socket.exists()
        return self.process.wait(PATIENCE)

    def _clean_up(self):
        with contextlib.suppress(GoferError):
            ask({"action": "stop", "supported": True}, self.socket)
        wait_for(lambda: not self.socket.exists())
        self.process.kill()


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
