"""Operate a running daemon."""

import argparse
import time
from pathlib import Path
from typing import Any

from gofer_bridge.errors import GoferError
from gofer_runtime.cli import Report, as_lines
from gofer_runtime.operator_socket import DEFAULT_PATH, ask
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.wording import is_stop

_ACTIONS = {
    "status": "show the state, the instruction and its outcome, the pose and the processes",
    "arm": "turn the built-in controller off, move to the stance, and balance once the feet take the weight",
    "say": "give an instruction, or several with commas between, in place of the last",
    "remote": "drive with the remote's sticks",
    "hold": "drop the instruction and step to a stand",
    "stop": "step to a stand and end the daemon; a real robot is kept up until --supported",
    "estop": "damp every joint now; a robot with no support falls",
    "gantry": "hoist or lower the twin's virtual gantry",
}
_NOT_SHOWN = ("joints", "orientation")
_LOCAL_ARGUMENTS = ("socket", "json", "words", "wait")
_POLL_PERIOD = 0.1  # s


def configure(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="action", required=True)
    actions = {name: subparsers.add_parser(name, help=summary) for name, summary in _ACTIONS.items()}
    for action in actions.values():
        action.add_argument("--socket", type=Path, default=DEFAULT_PATH)
    for name in ("arm", "stop"):
        actions[name].add_argument("--supported", action="store_true", help="I confirm that the robot cannot fall")
    actions["stop"].add_argument("--hand-back", action="store_true", help="then turn the built-in controller on")
    actions["say"].add_argument("words", nargs="+", metavar="INSTRUCTION")
    actions["say"].add_argument("--wait", action="store_true", help="wait for its end; exit with 1 unless it succeeded")
    actions["gantry"].add_argument("direction", choices=["up", "down"])


def run(arguments: argparse.Namespace) -> Report:
    request = {key: value for key, value in vars(arguments).items() if key not in _LOCAL_ARGUMENTS}
    text = " ".join(getattr(arguments, "words", ()))
    status = ask(request | {"instruction": text}, arguments.socket)
    if not getattr(arguments, "wait", False):
        return Report(status, as_lines({key: value for key, value in status.items() if key not in _NOT_SHOWN}).text)
    if is_stop(text):
        return _wait_for_stand(status, arguments.socket)
    return _wait_for_outcome(status, arguments.socket)


def _wait_for_stand(status: dict[str, Any], socket: Path) -> Report:
    while status["state"] == "hold":
        time.sleep(_POLL_PERIOD)
        status = ask({"action": "status"}, socket)
    return Report(status, f"state: {status['state']}", 0 if status["state"] == "stand" else 1)


def _wait_for_outcome(status: dict[str, Any], socket: Path) -> Report:
    """Follows the instruction of `status` by its id, so that a later instruction's outcome is never taken for it."""
    instruction = status["instruction"]
    request = {"action": "status", "instruction_id": status["instruction_id"]}
    while not status["done"]:
        time.sleep(_POLL_PERIOD)
        try:
            status = ask(request, socket)
        except GoferError:
            if status["outcome"] == Outcome.RUNNING:
                raise
            break  # `gofer ctl stop` cancelled it, and the daemon has since exited
    summary = ": ".join(filter(None, (status["outcome"], status["reason"])))
    return Report(status | {"instruction": instruction}, summary, 0 if status["outcome"] == Outcome.SUCCEEDED else 1)
