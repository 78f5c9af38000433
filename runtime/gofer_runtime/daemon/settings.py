"""What a daemon is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from gofer_bridge.camera import Camera
from gofer_bridge.cameras.settings import CameraSettings
from gofer_bridge.messages import Link
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest, PolicyManifest
from gofer_runtime.daemon.supervisor import Job
from gofer_runtime.logs.store import LogStore
from gofer_runtime.planning.merger import TOP_SPEED
from gofer_runtime.planning.planner import LEASH


class Robot(Protocol):
    """Its methods are called in the processes that use their results."""

    needs_operator: bool
    """Whether only an operator, who says that the robot is supported, may arm it and let it go."""

    def open_link(self) -> Link: ...

    def open_camera(self, name: str) -> Camera | None:
        """A camera of its own, for one that no cameras file describes."""

    def jobs(self) -> Sequence[Job]:
        """Any processes of its own."""

    def switch_built_in(self, on: bool) -> None:
        """Hand the motors to the robot's own controller, or take them from it. This may take seconds."""

    def operate(self, request: dict[str, Any]) -> dict[str, Any]:
        """Carry out `request` if it is for this kind of robot, and return what the robot adds to the status."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    replan_hz: float | None = None
    top_speed: float = TOP_SPEED
    leash: float = LEASH


@dataclass(frozen=True, kw_only=True)
class Settings:
    controller: Bundle[ControllerManifest]
    server: str | None = None  # a URL; or else
    policy: Bundle[PolicyManifest] | None = None  # to serve here, under supervision
    manifest: PolicyManifest | None = None  # for a server that does not send one
    cameras: dict[str, CameraSettings] = field(default_factory=dict)
    limits: Limits = Limits()
    logs: LogStore = field(default_factory=LogStore)
    socket: Path | None = None  # if none is given, a robot that needs no operator gets a private one
    view_port: int | None = None
