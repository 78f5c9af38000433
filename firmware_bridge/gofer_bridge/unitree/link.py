"""The link to a G1 over DDS."""

import time

import numpy as np
from unitree_sdk2py.idl.unitree_go.msg.dds_ import MotorCmd_, MotorCmds_

from gofer_bridge.compiled import Record
from gofer_bridge.unitree import codec, dds

_SLOW_PERIOD = 0.02  # s between looks at the grippers, the battery and other publishers
_RIVAL_MEMORY = 0.25  # s for which one foreign command counts
_HANDOVER = 0.05  # s after taking over, in which a predecessor's last commands may still arrive
_GRIPPER_GAINS = 5.0, 0.05  # Unitree's


class G1Link:
    def __init__(self, interface: str, shadow: bool = False) -> None:
        """In `shadow`, no writer is even created."""
        self._bus = bus = dds.Bus(interface)
        self._states, self._rivals, self._battery = map(bus.reader, (dds.LOW_STATE, dds.LOW_COMMAND, dds.BATTERY))
        self._gripper_states = [bus.reader(name) for name in dds.GRIPPER_STATES]
        self._commands = None if shadow else bus.writer(dds.LOW_COMMAND)
        self._gripper_commands = [] if shadow else [bus.writer(name) for name in dds.GRIPPER_COMMANDS]
        self._incoming, self._outgoing = codec.Message(codec.LOW_STATE), codec.Message(codec.LOW_COMMAND)
        self._tick, self._variant = -1, 0
        self._began, self._next_look, self._rival_seen = 0.0, 0.0, -np.inf
        self._closures: Record | None = None

    def receive(self, state: Record, timeout: float) -> bool:
        self._states.wait(timeout)
        data, message = self._states.take_bytes(), self._incoming
        # A repeated tick is old news: firmware that has frozen must look stale.
        if data is None or not message.load(data) or message.fields["tick"] == self._tick:
            return False
        if not codec.decode_state(message.fields, message.words, state):
            return False
        state["time"], self._tick, self._variant = time.monotonic(), message.fields["tick"], int(state["variant"])
        return True

    def send(self, command: Record) -> None:
        if self._commands and self._variant:
            codec.encode_command(command, self._variant, self._outgoing.fields, self._outgoing.words)
            self._commands.write_bytes(self._outgoing.bytes)
            self._closures = command

    def attend(self, state: Record) -> None:
        now = time.monotonic()
        if now < self._next_look:
            return
        self._began, self._next_look = self._began or now, now + _SLOW_PERIOD
        if self._rivals.take_bytes() and now > self._began + _HANDOVER:
            self._rival_seen = now
        state["rivalled"] = now - self._rival_seen < _RIVAL_MEMORY
        if battery := self._battery.take():
            state["battery"] = battery.soc
        opened, closed = dds.GRIPPER_ANGLES
        for side, reader in enumerate(self._gripper_states):
            if (gripper := reader.take()) and gripper.states:  # a gripper that is not fitted is never commanded
                state["grippers"][side] = (gripper.states[0].q - opened) / (closed - opened)
                if self._closures is not None:
                    angle = opened + self._closures["grippers"][side] * (closed - opened)
                    self._gripper_commands[side].write(
                        MotorCmds_([MotorCmd_(1, angle, 0, 0, *_GRIPPER_GAINS, [0] * 3)])
                    )
        self._closures = None
