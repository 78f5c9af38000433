"""A real G1, as the daemon's robot."""

import argparse
from typing import Any

from gofer_bridge.errors import GoferError
from gofer_bridge.unitree import codec, dds
from gofer_bridge.unitree.link import G1Link
from gofer_bridge.unitree.switcher import MotionSwitcher
from gofer_runtime.daemon.supervisor import Job


class G1:
    def __init__(self, interface: str, shadow: bool = False) -> None:
        """A `shadow` run does everything but send, so it needs no operator."""
        dds.check_interface(interface)
        dds.check_version()
        codec.warm_up()
        self._interface, self._shadow, self.needs_operator = interface, shadow, not shadow

    def open_link(self) -> G1Link:
        return G1Link(self._interface, self._shadow)

    def open_camera(self, name: str) -> None:
        return None

    def jobs(self) -> list[Job]:
        return []

    def switch_built_in(self, on: bool) -> None:
        if self._shadow:
            raise GoferError("a shadow run sends nothing: start the daemon without --shadow")
        switcher = MotionSwitcher(dds.Bus(self._interface))
        (switcher.hand_back if on else switcher.release)()

    def operate(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["action"] != "status":
            raise GoferError(f"a real robot has no action {request['action']!r}")
        return {"gantry": False, "shadow": self._shadow}


def from_arguments(arguments: argparse.Namespace) -> G1:
    if not arguments.interface:
        raise GoferError("name the network interface that the robot is on, with --interface")
    if not arguments.controller:
        raise GoferError("name the controller for a real robot: --controller twist2, groot-wbc or tracker")
    return G1(arguments.interface, arguments.shadow)
