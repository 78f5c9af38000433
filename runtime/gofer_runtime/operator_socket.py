"""How `gofer ctl` reaches a daemon: one JSON request and one reply, over a Unix socket that only its owner can open."""

import fcntl
import json
import os
import socket
from pathlib import Path
from typing import Any

from gofer_bridge.errors import GoferError
from gofer_bridge.files import state_folder

DEFAULT_PATH = state_folder() / "daemon.sock"
LONGEST_MESSAGE = 2**16  # bytes
_PATIENCE = 60.0  # s; arming waits for the robot's own services


def ask(request: dict[str, Any], path: Path = DEFAULT_PATH) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(_PATIENCE)
        try:
            connection.connect(str(path))
            connection.send(json.dumps(request).encode())
            reply: dict[str, Any] = json.loads(connection.recv(LONGEST_MESSAGE))
        except (OSError, ValueError) as error:
            raise GoferError(
                f"no daemon answers at {path}: start one with `gofer run`, or pass its --socket"
            ) from error
    if "error" in reply:
        raise GoferError(reply["error"])
    return reply


class OperatorSocket:
    """The listening end. Forks share it and its lock, so it outlasts any one of them."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_socket():
            raise GoferError(f"{path} exists and is not a socket: pass another --socket")
        self.path, self._lock = path, os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self._lock)
            raise GoferError(f"a daemon is already running at {path}: stop it, or pass another --socket") from error
        self.remove()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self.socket.bind(str(path))
        path.chmod(0o600)
        self.socket.listen()

    def close(self) -> None:
        """This process's share of it."""
        self.socket.close()
        os.close(self._lock)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
