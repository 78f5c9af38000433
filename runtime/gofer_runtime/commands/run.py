"""Run the robot-side daemon, on the twin or on a real G1."""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import os
import signal
import sys
from pathlib import Path

from gofer_bridge.camera import CameraModel
from gofer_bridge.cameras.probing import probe_frame_size
from gofer_bridge.cameras.settings import CameraSettings, load_cameras
from gofer_bridge.cameras.sources import CameraUnavailableError
from gofer_bridge.errors import GoferError
from gofer_runtime import keyboard
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.camera_setup import configure_camera, is_same_camera
from gofer_runtime.cli import Report, number
from gofer_runtime.commands.options import (
    add_camera,
    add_controller,
    add_policy_source,
    add_replan_rate,
    load_policy_manifest,
    open_controller,
)
from gofer_runtime.daemon.daemon import Daemon
from gofer_runtime.daemon.settings import Limits, Settings
from gofer_runtime.instructions import split_steps
from gofer_runtime.logs.store import LogStore
from gofer_runtime.operator_socket import DEFAULT_PATH
from gofer_runtime.planning import commands

_ROBOTS = importlib.metadata.entry_points(group="gofer.robots")
_ONLY_FOR = {"sim": ("gantry", "dds", "camera", "scene", "assets"), "g1": ("interface", "shadow")}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--robot", choices=sorted(_ROBOTS.names), required=True)
    add_controller(parser, default=None)
    add_policy_source(parser, "serve this policy here, under the daemon's supervision")
    first = parser.add_mutually_exclusive_group()
    first.add_argument("--instruction", help="carry this out once the robot is standing")
    first.add_argument("--drive", choices=["keyboard", "remote"], help="drive by hand; needs no policy")
    parser.add_argument("--cameras", type=Path, metavar="FILE", help="a TOML file that describes the cameras")
    parser.add_argument("--view", type=number(int, 0, 65535), nargs="?", const=8080, metavar="PORT", help="a live view")
    parser.add_argument("--socket", type=Path, default=DEFAULT_PATH, help="where `gofer ctl` finds this daemon")
    parser.add_argument("--logs", type=Path, default=LogStore().folder, metavar="DIR")
    parser.add_argument(
        "--log-cap", type=number(int, 16), default=LogStore.cap >> 20, metavar="MB", help="for that folder"
    )
    add_replan_rate(parser)
    parser.add_argument(
        "--top-speed", type=number(float, 0.1, 1.5), default=Limits.top_speed, help="m/s; faster chunks are rejected"
    )
    parser.add_argument(
        "--leash", type=number(float, 0.1, 1000), default=Limits.leash, help="m that an instruction may lead"
    )
    real = parser.add_argument_group("--robot g1")
    real.add_argument("--interface", help="the network interface that the robot is on")
    real.add_argument("--shadow", action="store_true", help="run everything, and send nothing")
    twin = parser.add_argument_group("--robot sim")
    twin.add_argument("--hands", choices=["palms", "grippers"], default="palms")
    twin.add_argument("--seed", type=number(int, 0, 2**63 - 1), default=0, help="picks the room")
    twin.add_argument("--scene", type=Path, metavar="DIR", help="a scanned room, from `gofer scene import`")
    twin.add_argument("--assets", type=Path, metavar="DIR", help="textures and meshes to furnish the room with")
    add_camera(twin)
    twin.add_argument("--gantry", action="store_true", help="start hanging, and be armed and let go as a real robot is")
    twin.add_argument("--dds", action="store_true", help="talk to the twin over DDS, on loopback")


def run(arguments: argparse.Namespace) -> Report:
    for kind, options in _ONLY_FOR.items():
        for option in (option for option in options if kind != arguments.robot and getattr(arguments, option)):
            raise GoferError(f"--{option} is only for --robot {kind}")
    if arguments.camera and arguments.cameras:
        raise GoferError("--camera and --cameras each give the head camera: pass one")
    robot = _ROBOTS[arguments.robot].load()(arguments)
    cameras = load_cameras(arguments.cameras) if arguments.cameras else {}
    manifest = load_policy_manifest(arguments)
    opening = {"action": "remote"} if arguments.drive == "remote" else {}
    if arguments.instruction:
        if manifest is None:
            raise GoferError("--instruction needs a policy: pass --server or --policy")
        split_steps(manifest, arguments.instruction)  # refuses it before anything starts
        opening = {"action": "say", "instruction": arguments.instruction}
    if manifest and arguments.camera:
        manifest = _apply_simulated_camera(manifest, arguments.camera)
    elif manifest and cameras:
        manifest = _apply_real_cameras(manifest, cameras)
    daemon = Daemon(robot, _build_settings(arguments, manifest, cameras))
    if arguments.drive == "keyboard" and not sys.stdin.isatty():
        raise GoferError("--drive keyboard needs a terminal on standard input")
    with daemon, keyboard.single_keys() as terminal:
        _Console(daemon, terminal, arguments.drive == "keyboard").run(opening)
    if not daemon.board.leaving["asked"][0]:
        raise GoferError("the daemon ended without being asked to: see the messages above")
    timings = daemon.timings()
    return Report(timings, f"stopped after {timings['ticks']} ticks, {timings['missed_ticks']} of them missed")


def _apply_simulated_camera(manifest: PolicyManifest, camera: CameraModel) -> PolicyManifest:
    trained = manifest.camera.model
    if not manifest.is_base and not is_same_camera(trained, camera):
        print(f"warning: the policy was trained for another camera, {trained.describe()}", file=sys.stderr)
    return manifest.with_head_camera(camera)


def _apply_real_cameras(manifest: PolicyManifest, cameras: dict[str, CameraSettings]) -> PolicyManifest:
    """Checks each of the policy's `cameras` against its real frames, so that a wrong setting is one error, now."""
    for name in manifest.robot_cameras():
        if name not in cameras:
            continue
        frame_size = cameras[name].frame_size
        try:
            frame_size = probe_frame_size(cameras[name])
        except CameraUnavailableError:  # it may be connected later, unless its frames determine the policy's camera
            if frame_size is None and manifest.is_base:
                raise
        if frame_size:
            manifest = configure_camera(manifest, name, cameras[name], frame_size)
    return manifest


def _build_settings(
    arguments: argparse.Namespace, manifest: PolicyManifest | None, cameras: dict[str, CameraSettings]
) -> Settings:
    policy = None
    if arguments.policy and manifest:
        policy = dataclasses.replace(open_bundle(arguments.policy, PolicyManifest), manifest=manifest)
    return Settings(
        controller=open_controller(arguments.controller or "tracker", arguments.weights),
        server=arguments.server,
        manifest=manifest if arguments.server else None,
        policy=policy,
        cameras=cameras,
        limits=Limits(replan_hz=arguments.replan_hz, top_speed=arguments.top_speed, leash=arguments.leash),
        logs=LogStore(arguments.logs, arguments.log_cap << 20),
        socket=arguments.socket,
        view_port=arguments.view,
    )


class _Console:
    """Passes keys and signals on to the daemon, which does not depend on it."""

    def __init__(self, daemon: Daemon, terminal: list[int], driving: bool) -> None:
        self._daemon, self._terminal, self._driving = daemon, terminal, driving
        self._command, self._stop_asked = commands.STANDING, False

    def run(self, opening: dict[str, str]) -> None:
        daemon = self._daemon
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, self._ask_to_stop)
        self._tell(f"running; `gofer ctl` reaches it at {daemon.socket}")
        if self._terminal:
            self._tell(f"{keyboard.HELP}\n" * self._driving + f"{keyboard.ESTOP_KEY} is the emergency stop")
        while daemon.is_running:
            if self._stop_asked:
                self._stop_asked, opening = False, {}
                self._request(action="stop")
            if opening and daemon.status()["state"] == "stand":
                self._request(**opening)
                opening = {}
            for terminal in daemon.wait(0.05, self._terminal):
                self._type(terminal)

    def _ask_to_stop(self, *_: object) -> None:
        self._stop_asked = True

    def _type(self, terminal: int) -> None:
        keys = ""
        with contextlib.suppress(OSError):
            keys = os.read(terminal, 64).decode(errors="replace").lower()
        if not keys:  # the terminal has closed
            self._terminal, self._stop_asked = [], True
        elif keyboard.ESTOP_KEY in keys:
            self._daemon.estop()
        elif self._driving:
            for key in keys:
                self._command = keyboard.press(self._command, key)
            self._request(action="drive", command=self._command.tolist())

    def _request(self, action: str, **fields: object) -> None:
        try:
            self._daemon.ask(action, **fields)
        except GoferError as error:
            self._tell(str(error))

    def _tell(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(text, file=sys.stderr)
