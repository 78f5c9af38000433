"""The live view in a browser. It can instruct, hold and stop the robot. It has no way to arm it."""

import gc
import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import viser

from gofer_bridge.cameras.settings import HEAD
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.kinematics import link_poses
from gofer_bridge.robot.meshes import meshes
from gofer_runtime.control.reference import QPOS, TICK, held
from gofer_runtime.daemon.board import Board
from gofer_runtime.daemon.supervisor import Life
from gofer_runtime.local_page import HOST, open_page
from gofer_runtime.perception_overlay import draw_perception
from gofer_runtime.planning.reply import BaseReplyFields

_PERIOD, _PLOT_EVERY, _PLOT_POINTS = 0.1, 5, 200
_AGES = np.arange(1.0 - _PLOT_POINTS, 1.0)  # always the same, since a plot that was once empty never finds its range
_REFERENCE_COLOUR = (60, 150, 255)

_log = logging.getLogger(__name__)


def run_viewer(
    board: Board, port: int, ask: Callable[..., object], status: Callable[[], dict[str, Any]], life: Life
) -> None:
    gc.enable()
    server = open_page(port)
    _log.warning("live view: http://%s:%d", HOST, server.get_port())
    server.scene.add_grid("/floor", 20, 20, cell_size=0.5)
    server.initial_camera.position, server.initial_camera.look_at = (2.6, -3.2, 1.8), (0.8, 0.0, 0.6)
    panel, robot, reference = _Panel(server.gui, board, ask), _Figure(server, "robot"), _Figure(server, "reference")
    for frame in range(2**62):
        life.beat()
        if server.get_clients():
            now, plan = status(), board.reference.latest()
            with server.atomic():
                robot.pose(np.concatenate([now["position"], now["orientation"], now["joints"]]))
                if len(frames := plan["frames"][: plan["length"]]):
                    reference.pose(frames[held(frames, int(time.monotonic() / TICK - plan["first_tick"])), :QPOS])
            panel.show(now, with_plots=frame % _PLOT_EVERY == 0)
        time.sleep(_PERIOD)


class _Figure:
    def __init__(self, server: viser.ViserServer, name: str) -> None:
        self._parts = []
        for mesh in meshes():
            colour, opacity = (_REFERENCE_COLOUR, 0.3) if name == "reference" else ((mesh.shade,) * 3, None)
            path = f"/{name}/{mesh.link}-{mesh.part}"
            part = server.scene.add_mesh_simple(path, mesh.vertices, mesh.faces, color=colour, opacity=opacity)
            self._parts.append((mesh.link, part))

    def pose(self, qpos: Array) -> None:
        poses = link_poses(qpos)
        for link, part in self._parts:
            part.position, part.wxyz = poses[link]


class _Panel:
    """Text goes only into plain text fields, so an instruction or a message can never be taken for markup."""

    def __init__(self, gui: Any, board: Board, ask: Callable[..., object]) -> None:
        self._board, self._ask, self._replans_seen = board, ask, 0
        gui.add_button(
            "EMERGENCY STOP", color="red", hint="Damps every joint. A robot with no support falls."
        ).on_click(self._estop)
        gui.add_button("Hold", hint="Steps to a stand.").on_click(lambda _: self._request("hold"))
        self._state, self._faults = gui.add_text("State", "", disabled=True), gui.add_text("Faults", "", disabled=True)
        instruction = gui.add_text("Instruction", "")
        gui.add_button("Say").on_click(lambda _: self._request("say", instruction=instruction.value))
        self._answer = gui.add_text("Answer", "", multiline=True, disabled=True)
        self._outcome = gui.add_text("Outcome", "", multiline=True, disabled=True)
        blank = np.zeros((*board.image_size[::-1], 3), np.uint8)
        self._chosen = gui.add_image(blank, label="Chosen frame")
        self._others = {name: gui.add_image(blank, label=name) for name in board.frames if name != HEAD}
        self._plots = [
            (
                timings,
                gui.add_uplot(
                    (_AGES, np.zeros(_PLOT_POINTS)),
                    ({}, {"label": "ms", "stroke": "#38f"}),
                    title=title,
                    height=130,
                    scales={"x": {"time": False}},
                    legend={"show": False},
                ),
            )
            for title, timings in (("Tick, ms", board.tick_times), ("Replan, ms", board.replan_times))
        ]

    def show(self, status: dict[str, Any], with_plots: bool) -> None:
        board = self._board
        self._state.value = status["state"] + (", done" if status["done"] else "")
        self._faults.value = "; ".join(status["faults"] or status["last_stop"] * (status["state"] == "damp")) or "none"
        self._outcome.value = _format_outcome(status)
        if board.replan.count > self._replans_seen:
            self._replans_seen = board.replan.count
            replan = board.replan.latest()
            fields = BaseReplyFields.model_validate_json(bytes(replan["perception"]) or b"{}")
            self._chosen.image = draw_perception(replan[HEAD]["pixels"], fields)
        if with_plots:
            for name, picture in self._others.items():
                picture.image = board.frames[name].latest()["pixels"]
            for timings, plot in self._plots:
                values = timings.milliseconds(_PLOT_POINTS).sum(axis=1)
                plot.data = _AGES, np.pad(values, (_PLOT_POINTS - len(values), 0))

    async def _estop(self, _: object) -> None:
        self._board.requests["estop"] = time.monotonic()

    def _request(self, action: str, **fields: Any) -> None:
        try:
            self._ask(action, **fields)
            self._answer.value = "ok"
        except GoferError as error:
            self._answer.value = str(error)


def _format_outcome(status: dict[str, Any]) -> str:
    if status["outcome"] is None:
        return "none"
    reason = f" ({status['reason']})" if status["reason"] else ""
    return f"{status['outcome']}: {status['instruction']}{reason}"
