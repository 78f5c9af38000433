"""The twin in real time, behind the interface of a real robot. Physics and drawing each have a process."""

import argparse
import os
import time
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from gofer_bridge.cameras.settings import HEAD
from gofer_bridge.compiled import Array, Record, new_record
from gofer_bridge.errors import GoferError
from gofer_bridge.messages import COMMAND, LINK_PERIOD, STATE, Link
from gofer_bridge.robot.description import GRAVITY
from gofer_bridge.twin.gantry import Gantry
from gofer_bridge.twin.head_camera import FRAME_PERIOD
from gofer_bridge.twin.model import Hands
from gofer_bridge.twin.twin import TRUTH
from gofer_runtime.commands.options import load_policy_manifest
from gofer_runtime.control.reference import JOINTS
from gofer_runtime.daemon.channel import Channel, shared_array
from gofer_runtime.daemon.supervisor import Job, Life, Urgency
from gofer_runtime.planning.frames import frame_type
from gofer_sdk.evaluation.room_trial import RoomTrial
from gofer_sdk.evaluation.staging import apply_camera, trial_for
from gofer_sdk.evaluation.trial import Trial
from gofer_sdk.scans.scene import Scene
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.room_source import open_test_assets

_SENT = np.dtype([("command", COMMAND), ("sender", "i8")])
_STATES_KEPT = 64  # so that a link that was held up can still feed the estimator every one
_ADJUSTABLE = ("remote", "heat", "battery", "variant")

KNOBS = np.dtype(
    [*((name, STATE[name]) for name in _ADJUSTABLE), ("hoisting", "?"), ("silent_until", "f8"), ("state_loss", "f8")]
)
"""What can be done to a running twin: its remote and health, its gantry, and faults in the flow of its states."""

OBSERVED = np.dtype(
    [("truth", TRUTH), ("command", COMMAND), ("command_time", "f8"), ("longest_gap", "f8"), ("overlaps", "i8")]
)
"""For scoring: the truth, the motors' last command, the longest wait for one, and how often an old sender came back."""


class _Firmware(Protocol):
    command: Record
    sender: int

    def publish(self, state: Record) -> None: ...

    def take_command(self) -> bool: ...


class SimulatedRobot:
    def __init__(self, trial: Trial, rng: np.random.Generator, gantry: bool = False, dds: bool = False) -> None:
        """On a `gantry` it is armed and let go as a real robot is. With `dds` it is reached as one is, on loopback."""
        self._trial, self._rng, self._twin, self.needs_operator = trial, rng, trial.twin(rng), gantry
        self._states, self._commands = Channel(STATE, _STATES_KEPT, bell=True), Channel(_SENT, _STATES_KEPT)
        self._cameras = {name: Channel(frame_type(*size), bell=True) for name, size in trial.views.items()}
        self.pictures, self.observed = self._cameras[HEAD], Channel(OBSERVED)
        self.knobs = shared_array(1, KNOBS)[0]
        for name in _ADJUSTABLE:
            self.knobs[name] = self._twin.state[name]
        self.knobs["hoisting"], self._g1 = True, None
        if dds:
            from gofer_runtime.g1 import G1

            self._g1 = G1("lo")

    def jobs(self) -> list[Job]:
        return [
            Job("twin", self.run_physics, Urgency.LINK, replaceable=False),
            Job("twin-camera", self.run_drawing, Urgency.BACKGROUND),
        ]

    def open_link(self) -> Link:
        return self._g1.open_link() if self._g1 else _SharedLink(self._states, self._commands)

    def open_camera(self, name: str) -> _Camera | None:
        return _Camera(self._cameras[name]) if name in self._cameras else None

    def switch_built_in(self, on: bool) -> None:
        if self._g1:
            self._g1.switch_built_in(on)

    def operate(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["action"] == "gantry" and self.needs_operator:
            self.knobs["hoisting"] = request["direction"] == "up"
        elif request["action"] != "status":
            raise GoferError(f"this twin has no action {request['action']!r}; for a gantry, start it with --gantry")
        return {"gantry": self.needs_operator, "room": self._trial.contents}

    def run_physics(self, life: Life) -> None:
        """With no gantry, time stands still until the first command. After that, a late step is made up at once."""
        twin, knobs, observed = self._twin, self.knobs, new_record(OBSERVED)
        firmware, gantry = self._firmware(), Gantry(twin.data) if self.needs_operator else None
        twin.state["accelerometer"], senders = (0, 0, GRAVITY), [0]
        due = time.monotonic()
        while True:
            life.beat()
            while firmware.take_command():
                twin.send(firmware.command)
                observed["longest_gap"] = max(observed["longest_gap"], due - (observed["command_time"] or due))
                observed["command"], observed["command_time"] = firmware.command, due
                if firmware.sender != senders[-1]:
                    observed["overlaps"] += firmware.sender in senders
                    senders.append(firmware.sender)
            if gantry:
                gantry.hoisting = knobs["hoisting"]
                gantry.pull()
            if gantry or observed["command_time"]:
                twin.step()
            due += LINK_PERIOD
            time.sleep(max(due - time.monotonic(), 0))
            twin.state["time"] = twin.truth["time"] = due
            for name in _ADJUSTABLE:
                twin.state[name] = knobs[name]
            if due > knobs["silent_until"] and not (knobs["state_loss"] and self._rng.random() < knobs["state_loss"]):
                firmware.publish(twin.state)
            observed["truth"] = twin.truth
            self.observed.write(observed)

    def run_drawing(self, life: Life) -> None:
        observed, pictures = new_record(OBSERVED), [new_record(each.slots.dtype) for each in self._cameras.values()]
        with self._trial.cameras(np.random.default_rng()) as capture:
            while True:
                time.sleep(FRAME_PERIOD - time.monotonic() % FRAME_PERIOD)
                if self.observed.read(observed):
                    views = capture(observed["truth"])
                    for channel, picture, pixels in zip(self._cameras.values(), pictures, views, strict=True):
                        picture["time"], picture["pixels"] = observed["truth"]["time"], pixels
                        channel.write(picture)
                    life.beat()

    def _firmware(self) -> _Firmware:
        if self._g1 is None:
            return _SharedFirmware(self._states, self._commands)
        from gofer_bridge.twin.firmware import VirtualFirmware

        return VirtualFirmware(self._twin.truth["qpos"][JOINTS:].copy(), self.needs_operator, self._twin.has_grippers)


def from_arguments(arguments: argparse.Namespace) -> SimulatedRobot:
    """The robot of `gofer run --robot sim`."""
    rng = generator(Stream.DEMO, arguments.seed)
    policy = load_policy_manifest(arguments)
    if policy:
        policy = apply_camera(policy, arguments.camera)
    scan = Scene(arguments.scene).room() if arguments.scene else None
    assets = open_test_assets(arguments.assets)
    trial = trial_for(arguments.instruction, policy, rng, scan, Hands(arguments.hands), assets)
    if policy is None and arguments.camera and isinstance(trial, RoomTrial):
        trial = replace(trial, camera=arguments.camera)
    return SimulatedRobot(trial, rng, arguments.gantry, arguments.dds)


class _SharedFirmware:
    def __init__(self, states: Channel, commands: Channel) -> None:
        self.publish, self._commands, self._seen, self._sent = states.write, commands, 0, new_record(_SENT)
        self.command, self.sender = self._sent["command"], 0

    def take_command(self) -> bool:
        if self._commands.count == self._seen:
            return False
        self._seen = self._commands.read(self._sent, self._seen + 1)
        self.sender = int(self._sent["sender"])
        return True


class _SharedLink:
    def __init__(self, states: Channel, commands: Channel) -> None:
        self._states, self._commands, self._seen, self._sent = states, commands, 0, new_record(_SENT)
        self._sent["sender"] = os.getpid()

    def receive(self, state: Record, timeout: float) -> bool:
        self._seen = self._seen or max(self._states.count - 1, 0)
        if not self._states.wait(self._seen, timeout):
            return False
        self._seen = self._states.read(state, self._seen + 1)
        return True

    def send(self, command: Record) -> None:
        self._sent["command"] = command
        self._commands.write(self._sent)

    def attend(self, state: Record) -> None:
        pass


class _Camera:
    def __init__(self, pictures: Channel) -> None:
        self._pictures, self._seen, self._picture = pictures, 0, new_record(pictures.slots.dtype)

    def capture(self) -> tuple[float, Array] | None:
        if not self._pictures.wait(self._seen, 3 * FRAME_PERIOD):
            return None
        self._seen = self._pictures.read(self._picture)
        return float(self._picture["time"]), self._picture["pixels"]
