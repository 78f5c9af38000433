"""The operator's side of the daemon: requests on its socket, arming, and the ordinary exit. The supervisor runs it."""

import contextlib
import json
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil

from gofer_bridge.compiled import Record, new_record
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.control.guards import Fault, explain
from gofer_runtime.control.outside_pose import FIX
from gofer_runtime.control.safety import BALANCING, Mode
from gofer_runtime.daemon.board import ORDER, Board, OrderKind
from gofer_runtime.daemon.instruction import encode_instruction
from gofer_runtime.daemon.settings import Robot
from gofer_runtime.daemon.status import describe_earlier_instruction
from gofer_runtime.daemon.supervisor import Urgency, run_and_exit, set_urgency
from gofer_runtime.instructions import is_stop, split_steps
from gofer_runtime.operator_socket import LONGEST_MESSAGE, OperatorSocket
from gofer_runtime.planning import commands

DRIVE_EXPIRY = 0.6  # s. Long enough to bridge a key's first repeat; after it the robot stops walking.
_QUIET_TIME = 0.6  # s for a released controller's commands to die away
_MODE_PATIENCE = 10.0  # s
_MOST_WAITING = 16  # connections that have not spoken yet
_SUPPORT = "hang the robot on its gantry, then repeat this with --supported"

Request = dict[str, Any]
_log = logging.getLogger(__name__)


class Operator:
    def __init__(
        self,
        board: Board,
        robot: Robot,
        manifest: PolicyManifest | None,
        listener: OperatorSocket,
        console: int,
        status: Callable[[], dict[str, Any]],
    ) -> None:
        """`console` is a pidfd of the process that started the daemon. Its end counts as a request to stop."""
        self._board, self._robot, self._manifest, self._status = board, robot, manifest, status
        self._listener, self._console, self._leaving = listener, [console], board.leaving[0]
        self._waiting: list[socket.socket] = []
        self.close = listener.remove

    def sources(self) -> Sequence[Any]:
        return [self._listener.socket, *self._waiting, *self._console]

    def attend(self, ready: Sequence[Any]) -> None:
        for connection in [connection for connection in self._waiting if connection in ready]:
            self._waiting.remove(connection)
            with connection:
                self._answer(connection)
        if self._listener.socket in ready:
            with contextlib.suppress(OSError):
                self._waiting = [*self._waiting[-_MOST_WAITING:], self._listener.socket.accept()[0]]
        if self._console and self._console[0] in ready:
            self._console.clear()
            self._begin_leaving()
        if self._leaving["asked"] and not self._leaving["ending"]:
            state = self._status()["state"]
            free = ("passive",) if self._robot.needs_operator else ("passive", "stand", "damp")
            self._leaving["ending"] = state in free and not self._errand_is_running()

    def _answer(self, connection: socket.socket) -> None:
        def first_look() -> dict[str, Any] | None:
            request, asked = json.loads(connection.recv(LONGEST_MESSAGE)), time.monotonic()
            errand = self._handle(request, asked)
            if errand is None:
                return self._get_status(request.get("instruction_id"))
            if self._errand_is_running():
                raise GoferError("the robot is already being armed or let go: wait for that to finish")
            if not (pid := os.fork()):  # it may take seconds, and the supervisor may not
                set_urgency(Urgency.ORDINARY)
                run_and_exit(lambda: self._reply(connection, errand))
            self._leaving["errand"] = pid
            return None

        self._reply(connection, first_look)

    def _reply(self, connection: socket.socket, work: Callable[[], dict[str, Any] | None]) -> None:
        """Send what `work` returns or raises. It returns None if a fork will reply instead."""
        try:
            reply = work()
            if reply is None:
                return
        except GoferError as error:
            reply = {"error": str(error)}
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError, OSError) as error:
            reply = {"error": f"the request is malformed: {error!r}"}
        with contextlib.suppress(OSError):
            connection.send(json.dumps(reply).encode(), socket.MSG_DONTWAIT)

    def _get_status(self, instruction_id: int | None) -> dict[str, Any]:
        """The status, whose instruction is `instruction_id` if that is given, and otherwise the latest."""
        status = self._status()
        if instruction_id in (None, status["instruction_id"]):
            return status
        if not isinstance(instruction_id, int) or not 0 < instruction_id < (status["instruction_id"] or 0):
            raise GoferError(f"this daemon has had no instruction {instruction_id!r}: pass an id that `say` returned")
        return status | describe_earlier_instruction(self._board, instruction_id)

    def _handle(self, request: Request, asked: float) -> Callable[[], dict[str, Any]] | None:
        """Does what is quick, and returns what is slow."""
        match request["action"]:
            case "estop":
                self._board.requests["estop"] = asked
            case "say":
                self._say(str(request["instruction"]))
            case "drive":
                self._move(OrderKind.DRIVE, command=request["command"], expires=asked + DRIVE_EXPIRY)
            case "remote":
                self._move(OrderKind.REMOTE, command=commands.STANDING)
            case "hold":
                self._order(OrderKind.HOLD)
            case "pose":
                fix = new_record(FIX)
                fix["time"], fix["pose"] = float(request["time"]), [float(request[key]) for key in ("x", "y", "yaw")]
                self._board.fix.write(fix)
            case "arm":
                if self._robot.needs_operator and request.get("supported") is not True:
                    raise GoferError(f"arming turns the built-in controller off: {_SUPPORT}")
                return lambda: self._arm(asked)
            case "stop":
                self._begin_leaving()
                if request.get("supported") is True:
                    return lambda: self._let_go(request.get("hand_back") is True)
                if request.get("hand_back"):
                    raise GoferError(f"handing back lets the robot go first: {_SUPPORT}")
            case "status":
                pass
            case _:
                self._robot.operate(request)
        return None

    def _say(self, text: str) -> None:
        if is_stop(text):
            self._order(OrderKind.HOLD)
            return
        if self._manifest is None:
            raise GoferError("this daemon has no policy: start it with --server or --policy")
        instruction_id = int(self._board.order.latest()["instruction"]["id"]) + 1
        self._move(OrderKind.SAY, instruction=encode_instruction(instruction_id, split_steps(self._manifest, text)))

    def _move(self, kind: OrderKind, **fields: Any) -> None:
        if self._safety()["mode"] not in BALANCING:
            raise GoferError(f"the robot is not balancing (its state is {self._status()['state']}): arm it first")
        self._refuse_on_faults("the robot stays where it is")
        self._leaving["asked"] = False  # the operator has changed their mind
        self._order(kind, **fields)

    def _order(self, kind: OrderKind, **fields: Any) -> None:
        order = new_record(ORDER)
        order["instruction"] = self._board.order.latest()["instruction"]
        for name, value in {"kind": kind, **fields}.items():
            order[name] = np.reshape(value, np.shape(order[name]))
        if not np.isfinite(order["command"]).all():
            raise GoferError("a command must hold only finite numbers")
        self._board.order.write(order)

    def _arm(self, asked: float) -> dict[str, Any]:
        if self._safety()["mode"] not in (Mode.PASSIVE, Mode.DAMP):
            raise GoferError("the robot is already armed")
        self._refuse_on_faults("not arming", unless=Fault.RIVAL)  # the built-in controller publishes rt/lowcmd too
        self._robot.switch_built_in(False)
        time.sleep(_QUIET_TIME)
        self._refuse_on_faults("not arming")
        self._leaving["asked"], self._board.requests["arm"] = False, asked
        while (safety := self._safety())["handled"] < asked:
            time.sleep(0.01)
        if safety["mode"] in (Mode.PASSIVE, Mode.DAMP):
            raise GoferError("not arming: an emergency stop or a fault came first")
        return self._status()

    def _let_go(self, hand_back: bool) -> dict[str, Any]:
        self._wait_while(Mode.RUN, Mode.HOLD)
        self._board.requests["release"] = time.monotonic()
        self._wait_while(*(mode for mode in Mode if mode != Mode.PASSIVE))
        if hand_back:
            self._robot.switch_built_in(True)
        return self._status()

    def _begin_leaving(self) -> None:
        if not self._leaving["asked"]:
            self._order(OrderKind.HOLD)
            self._leaving["asked"] = True
            if self._robot.needs_operator and self._safety()["mode"] != Mode.PASSIVE:
                _log.warning("keeping the robot up: hang it on its gantry, then run `gofer ctl stop --supported`")

    def _refuse_on_faults(self, what: str, unless: Fault | None = None) -> None:
        sensed = self._board.sensed.latest()
        faults = int(sensed["safety"]["faults"]) & ~(0 if unless is None else 1 << unless)
        if faults:
            raise GoferError(f"{what}: {'; '.join(explain(faults, int(sensed['state']['variant'])))}")

    def _wait_while(self, *modes: Mode) -> None:
        deadline = time.monotonic() + _MODE_PATIENCE
        while self._safety()["mode"] in modes and time.monotonic() < deadline:
            time.sleep(0.01)

    def _errand_is_running(self) -> bool:
        if self._leaving["errand"]:
            with contextlib.suppress(psutil.NoSuchProcess):
                if psutil.Process(int(self._leaving["errand"])).status() != psutil.STATUS_ZOMBIE:
                    return True
        self._leaving["errand"] = 0
        return False

    def _safety(self) -> Record:
        return self._board.sensed.latest()["safety"]
