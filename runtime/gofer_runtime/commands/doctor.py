"""Check that this computer, and whichever of the robot, cameras and server you name, are ready."""

import argparse
import functools
import ipaddress
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.cameras.calibration import get_intrinsics
from gofer_bridge.cameras.probing import probe_realsense_lens
from gofer_bridge.cameras.settings import HEAD, CameraSettings, load_cameras
from gofer_bridge.cameras.sources import RealCamera
from gofer_bridge.compiled import new_record
from gofer_bridge.errors import GoferError
from gofer_bridge.messages import LINK_PERIOD, STATE
from gofer_runtime.bundle.bundle import read_manifest
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.camera_setup import configure_camera
from gofer_runtime.cli import Report, missing_extra
from gofer_runtime.commands.options import add_policy_source, load_policy_manifest
from gofer_runtime.control.guards import TIMERS, Fault, explain, find_faults
from gofer_runtime.daemon.supervisor import Urgency, set_urgency

_ROBOT_NETWORK = ipaddress.ip_network("192.168.123.0/24")
_LISTENING, _DISCOVERY = 1.0, 4.0  # s
_LEAST_STATE_RATE, _LEAST_FRAME_RATE = 400, 10  # Hz
_WORST_JITTER = 2.0  # ms late at p99: a whole step of the link


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--interface", help="the robot's; the doctor only listens on it")
    parser.add_argument("--cameras", type=Path, metavar="FILE")
    add_policy_source(parser, "check the cameras against this policy")


def run(arguments: argparse.Namespace) -> Report:
    results: list[dict[str, object]] = []
    for name, check in _checks(arguments):
        if name == "robot" and not all(result["ok"] for result in results):
            continue  # the wrong DDS version can crash the robot's own software
        try:
            ok, detail = True, check()
        except (GoferError, OSError) as error:
            ok, detail = False, str(error)
        except ModuleNotFoundError as error:
            ok, detail = False, missing_extra(error)
        results.append({"name": name, "ok": ok, "detail": detail})
    lines = (f"{'ok  ' if result['ok'] else 'FAIL'}  {result['name']}: {result['detail']}" for result in results)
    healthy = all(result["ok"] for result in results)
    return Report({"ok": healthy, "checks": results}, "\n".join(lines), status=0 if healthy else 1)


def _checks(arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[], str]]]:
    if arguments.interface:
        yield "interface", functools.partial(_interface, arguments.interface)
        yield "DDS", _dds
        yield "robot", functools.partial(_robot, arguments.interface)
    cameras = load_cameras(arguments.cameras) if arguments.cameras else {}
    policy = _PolicyCheck(arguments)
    for name, camera in cameras.items():
        yield f"camera {name}", functools.partial(_check_camera, name, camera, policy)
    if arguments.server or arguments.policy or arguments.manifest:
        yield "server" if arguments.server else "policy", functools.partial(policy.check, cameras)
    yield "real-time permission", _permission
    yield "jitter", _jitter


def _interface(name: str) -> str:
    links = psutil.net_if_stats()
    if name not in links:
        raise GoferError(f"there is no {name}: choose from {', '.join(links)}")
    if not links[name].isup:
        raise GoferError(f"{name} is down: check the cable, then `sudo ip link set {name} up`")
    addresses = [
        ipaddress.ip_address(entry.address) for entry in psutil.net_if_addrs()[name] if entry.family == socket.AF_INET
    ]
    for address in (address for address in addresses if address in _ROBOT_NETWORK or address.is_loopback):
        return f"{name} is up, at {address}"
    raise GoferError(f"{name} is not on the robot's network: `sudo ip address add 192.168.123.222/24 dev {name}`")


def _dds() -> str:
    from gofer_bridge.unitree import dds

    dds.check_version()
    return f"cyclonedds {dds.VERSION}"


def _robot(interface: str) -> str:
    from gofer_bridge.unitree.link import G1Link

    link, state = G1Link(interface, shadow=True), new_record(STATE)
    deadline = time.monotonic() + _DISCOVERY
    while not link.receive(state, 0.1):
        if time.monotonic() > deadline:
            raise GoferError("no valid rt/lowstate: check the cable and the firewall, and let the robot finish booting")
    count, deadline, timers, faults = 0, time.monotonic() + _LISTENING, new_record(TIMERS), 0
    while (now := time.monotonic()) < deadline:
        count += link.receive(state, 0.01)
        link.attend(state)
    faults = find_faults(timers, now, state, now, 0.0) & ~(1 << Fault.RIVAL)
    if faults:
        raise GoferError(f"{'; '.join(explain(faults, int(state['variant'])))}: put that right before arming")
    if count < _LEAST_STATE_RATE * _LISTENING:
        raise GoferError(f"only {count / _LISTENING:.0f} states a second: use a cable, not Wi-Fi, and free the CPU")
    battery = f"{state['battery']:.0f}%" if state["battery"] else "not reported, so its guard is off"
    return f"a 29-joint G1 (mode_machine {state['variant']}) at {count / _LISTENING:.0f} Hz; battery {battery}"


class _PolicyCheck:
    """Loads the manifest once. A failure to load it is reported by `check`, and does not stop the cameras' checks."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.manifest: PolicyManifest | None = None
        self._error = ""
        try:
            if arguments.manifest and not arguments.server and not arguments.policy:
                self.manifest = read_manifest(arguments.manifest, PolicyManifest)
            else:
                self.manifest = load_policy_manifest(arguments)
        except (GoferError, OSError) as error:
            self._error = str(error)

    def check(self, cameras: dict[str, CameraSettings]) -> str:
        if self.manifest is None:
            raise GoferError(self._error)
        camera_names = self.manifest.robot_cameras()
        for name in camera_names:
            if cameras and name not in cameras:
                raise GoferError(f"the policy needs a {name} camera: add [{name}] to the cameras file")
        if self.manifest.is_base:
            return "a base policy, which takes free text and any head camera"
        return (
            f"a policy with {len(self.manifest.instructions)} instructions; it sees by {' and '.join(camera_names)}, "
            f"and its head camera is {self.manifest.camera.model.describe()}"
        )


def _check_camera(name: str, settings: CameraSettings, policy: _PolicyCheck) -> str:
    manifest = policy.manifest
    if settings.uses_device_intrinsics:
        probe_realsense_lens(settings)  # cached, and must precede streaming
    frame_size, frame_rate = _measure_frames(settings)
    detail = f"{frame_size[0]} x {frame_size[1]} at {frame_rate:.0f} Hz"
    if manifest is None and name == HEAD:
        get_intrinsics(settings, frame_size, HEAD_CAMERA)
        detail += "; not checked against a --policy or --server"
    elif manifest and name in manifest.robot_cameras():
        camera = configure_camera(manifest, name, settings, frame_size).robot_cameras()[name].model
        detail += f"; the policy uses it as {camera.describe()}"
        if manifest.is_base:
            detail += f", at {np.round(camera.position, 3).tolist()} m"
    if frame_rate < _LEAST_FRAME_RATE:
        raise GoferError(f"only {frame_rate:.0f} frames a second: use a USB 3 port, a smaller `size`, or more light")
    return detail


def _measure_frames(settings: CameraSettings) -> tuple[tuple[int, int], float]:
    """Returns the frames' (width, height) in pixels, and their rate in Hz."""
    camera = RealCamera(settings)
    height, width, _ = camera.read().shape
    deadline = time.monotonic() + _LISTENING
    frame_count = 0
    while time.monotonic() < deadline:
        camera.read()
        frame_count += 1
    return (width, height), frame_count / _LISTENING


def _permission() -> str:
    set_urgency(Urgency.LINK)
    granted = os.sched_getscheduler(0) == os.SCHED_FIFO
    set_urgency(Urgency.ORDINARY)
    if not granted:
        raise GoferError(
            f"no SCHED_FIFO. The daemon runs without it, but a busy computer can then delay it: add `USER - rtprio "
            f"{Urgency.LINK}` to /etc/security/limits.conf and log in again"
        )
    return "SCHED_FIFO is allowed"


def _jitter() -> str:
    set_urgency(Urgency.LINK)
    lateness = []
    for due in time.monotonic() + LINK_PERIOD * np.arange(1, 2 * _LISTENING / LINK_PERIOD):
        time.sleep(max(due - time.monotonic(), 0))
        lateness.append(1000 * (time.monotonic() - due))
    set_urgency(Urgency.ORDINARY)
    if (late := np.percentile(lateness, 99)) > _WORST_JITTER:
        raise GoferError(
            f"waking is {late:.1f} ms late at p99: allow SCHED_FIFO, turn off power saving, close other work"
        )
    return f"waking at 500 Hz is {late:.2f} ms late at p99"
