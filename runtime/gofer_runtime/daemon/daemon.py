"""The robot-side daemon: its processes, in one table, and the handle that the process which started them keeps."""

import contextlib
import functools
import importlib.metadata
import os
import select
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from gofer_bridge.cameras.calibration import Rectifier
from gofer_bridge.cameras.settings import HEAD
from gofer_bridge.cameras.sources import RealCamera
from gofer_bridge.errors import GoferError
from gofer_runtime.client import BASE_REPLY_TIMEOUT, REPLY_TIMEOUT, PolicyClient, served_manifest
from gofer_runtime.control.tracker import Tracker
from gofer_runtime.daemon import pidfd
from gofer_runtime.daemon.board import Board
from gofer_runtime.daemon.camera_loop import run_camera
from gofer_runtime.daemon.link_loop import LinkLoop
from gofer_runtime.daemon.operator import Operator
from gofer_runtime.daemon.planning_loop import PlanningLoop
from gofer_runtime.daemon.settings import Robot, Settings
from gofer_runtime.daemon.status import status_of, timings_of
from gofer_runtime.daemon.supervisor import Job, Supervisor, Urgency
from gofer_runtime.daemon.tracker_loop import Ticker
from gofer_runtime.daemon.warm_up import stance_of, warm_up
from gofer_runtime.logs.recorder import Recorder, send_events_to
from gofer_runtime.operator_socket import DEFAULT_PATH, OperatorSocket, ask
from gofer_runtime.planning.planner import get_request_camera
from gofer_runtime.planning.spaces import KINEMATIC

_LONGEST_START, _FAILED_STARTS = 45.0, 10  # s, and processes replaced
_PREVIEW_SIZE = (224, 128)  # of frames, where no policy sets it


class Daemon:
    """Inside a `with` block its processes run by themselves. Leaving the block asks for the ordinary exit."""

    def __init__(self, robot: Robot, settings: Settings) -> None:
        self._robot, self._settings, self._stack = robot, settings, contextlib.ExitStack()
        self._url, self._policy = settings.server, settings.policy.manifest if settings.policy else None
        if settings.server:
            self._policy = served_manifest(settings.server, settings.manifest)
        self._seen_by = self._policy.robot_cameras() if self._policy else {}
        size = (self._policy.camera.width, self._policy.camera.height) if self._policy else _PREVIEW_SIZE
        space = self._policy.space if self._policy else KINEMATIC
        request_camera = get_request_camera(self._policy) if self._policy else None
        self.board = Board(size, list(self._seen_by) or [HEAD], list(settings.cameras), space, request_camera)

    def __enter__(self) -> Self:
        """Returns once every process has reported in, and a robot that needs no operator is balancing."""
        board, robot = self.board, self._robot
        with contextlib.ExitStack() as parent:
            private = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "socket"
            path = self._settings.socket or (DEFAULT_PATH if robot.needs_operator else private)
            listener = parent.enter_context(contextlib.closing(OperatorSocket(path)))
            self.socket, console = listener.path, pidfd.handle_of(os.getpid())
            parent.callback(os.close, console)
            jobs = list(self._jobs(parent))
            first = board.sensed.latest()
            first["safety"]["self_arming"] = not robot.needs_operator
            board.sensed.write(first)
            duty = functools.partial(Operator, board, robot, self._policy, listener, console, self.status)
            self.supervisor = Supervisor(jobs, duty, board.leaving["ending"].reshape(()))
            self._ended = self.supervisor.start(lambda: send_events_to(board))
        self._stack.callback(os.close, self._ended)
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """A robot that needs an operator is left standing, with the daemon running, until one lets it go."""
        with self._stack:
            if self.is_running:
                with contextlib.suppress(GoferError):
                    self.ask("stop")
                if not self._robot.needs_operator or self.status()["state"] == "passive":
                    self.wait(None)

    @property
    def is_running(self) -> bool:
        return not select.select([self._ended], [], [], 0)[0]

    def wait(self, seconds: float | None, also: Sequence[int] = ()) -> list[int]:
        """Until the daemon ends, the time is up, or some of the descriptors in `also` can be read."""
        return [ready for ready in select.select([self._ended, *also], [], [], seconds)[0] if ready != self._ended]

    def ask(self, action: str, **fields: Any) -> dict[str, Any]:
        """Any request that `gofer ctl` can make."""
        return ask({"action": action, **fields}, self.socket)

    def estop(self) -> None:
        self.board.requests["estop"] = time.monotonic()

    def status(self) -> dict[str, Any]:
        return status_of(self.board) | {"processes": self.supervisor.pids} | self._robot.operate({"action": "status"})

    def timings(self) -> dict[str, Any]:
        return timings_of(self.board)

    def _jobs(self, parent: contextlib.ExitStack) -> Iterator[Job]:
        board, robot, settings = self.board, self._robot, self._settings
        tracker, known = Tracker(settings.controller), self._policy.instructions if self._policy else []
        warm_up(tracker)
        stance = stance_of(tracker)
        yield from robot.jobs()
        yield Job(
            "link", lambda life: LinkLoop(board, robot.open_link(), stance).run(life), Urgency.LINK, 0.02, standby=True
        )
        yield Job("tracker", Ticker(board, tracker).run, Urgency.CONTROL, 0.03, standby=True)
        yield from self._camera_jobs()
        if settings.policy:
            # The server depends on the runtime, so it is found by name. Its socket outlasts it.
            (serve,) = importlib.metadata.entry_points(group="gofer.services", name="server")
            port = parent.enter_context(socket.create_server(("127.0.0.1", 0)))
            self._url = f"ws://127.0.0.1:{port.getsockname()[1]}"
            yield Job("server", serve.load()(settings.policy, port), patience=1.0)
        timeout = BASE_REPLY_TIMEOUT if board.request_camera else REPLY_TIMEOUT
        client = PolicyClient(self._url, timeout, self._policy.keys) if self._url and self._policy else None
        yield Job("planner", lambda life: PlanningLoop(board, client, known, settings.limits).run(life), patience=1.0)
        recorder = Recorder(board, settings.logs, settings.controller, known)
        yield Job("logger", recorder.run, Urgency.BACKGROUND, patience=2.0, finishes=True)
        if settings.view_port is not None:
            from gofer_runtime.viewer import run_viewer

            view = functools.partial(run_viewer, board, settings.view_port, self.ask, self.status)
            yield Job("viewer", view, Urgency.BACKGROUND)

    def _camera_jobs(self) -> Iterator[Job]:
        board, cameras = self.board, self._settings.cameras
        for name in board.frames:
            job, wanted = "camera" if name == HEAD else f"camera-{name}", self._seen_by.get(name)
            if camera := cameras.get(name):
                if camera.source.startswith("realsense"):
                    importlib.import_module("pyrealsense2")  # so that a missing extra is reported now
                if rectify := Rectifier(camera, wanted.model) if wanted else None:
                    rectify.check()
                yield Job(job, functools.partial(run_camera, board, name, RealCamera(camera), rectify), patience=6.0)
            elif own := self._robot.open_camera(name):
                yield Job(job, functools.partial(run_camera, board, name, own, None), patience=1.0)
            elif wanted:
                raise GoferError(f"the policy needs a {name} camera: describe it in a file and pass --cameras")

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _LONGEST_START
        while not self.supervisor.is_complete or self.board.sensed.latest()["safety"]["self_arming"]:
            self.wait(0.01)
            if not self.is_running or self.supervisor.replacements > _FAILED_STARTS or time.monotonic() > deadline:
                causes = "; ".join(self.status()["faults"]) or "see the messages above"
                raise GoferError(f"the daemon did not come up ({causes}): run `gofer doctor`")
