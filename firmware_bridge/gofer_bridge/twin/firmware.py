"""Virtual firmware: the twin behind the G1's DDS topics, on loopback only.

It is strict, so that a client which works here has its CRC, `mode_machine` and motor modes right. Between commands, and
when they stop, the motors follow the last one. Its built-in controller only holds a stiff stance.
"""

import json

import numpy as np
from unitree_sdk2py.idl.default import unitree_go_msg_dds__MotorState_
from unitree_sdk2py.idl.unitree_api.msg import dds_ as api
from unitree_sdk2py.idl.unitree_go.msg.dds_ import MotorStates_
from unitree_sdk2py.idl.unitree_hg.msg.dds_ import BmsState_

from gofer_bridge.compiled import Array, Record, new_record
from gofer_bridge.messages import COMMAND, DAMPING, LINK_PERIOD
from gofer_bridge.spatial import quaternion_at, to_euler
from gofer_bridge.unitree import codec, dds, switcher

_GRIPPER_STEPS, _BATTERY_STEPS = 10, 100
_NOT_IMPLEMENTED = 3203
_BUILT_IN_GAINS = 300.0, 8.0


class VirtualFirmware:
    def __init__(self, stance: Array, built_in: bool, grippers: bool) -> None:
        self._bus = bus = dds.Bus("lo")
        self._commands, self._requests = bus.reader(dds.LOW_COMMAND, depth=8), bus.reader(dds.SWITCHER_REQUEST, depth=8)
        self._states, self._battery, self._responses = map(
            bus.writer, (dds.LOW_STATE, dds.BATTERY, dds.SWITCHER_RESPONSE)
        )
        topics = zip(dds.GRIPPER_COMMANDS, dds.GRIPPER_STATES, strict=True) if grippers else ()
        self._grippers = [(bus.reader(commands), bus.writer(states)) for commands, states in topics]
        self._incoming, self._outgoing = codec.Message(codec.LOW_COMMAND), codec.Message(codec.LOW_STATE)
        self._stance, self._steps, self._variant = stance, 0, 0
        self.command, self.sender = new_record(COMMAND), 0
        self._switch(switcher.BUILT_IN if built_in else "")
        self._changed = built_in

    def publish(self, state: Record) -> None:
        self._steps, self._variant, message = self._steps + 1, int(state["variant"]), self._outgoing
        milliseconds = round(self._steps * LINK_PERIOD * 1000) % 2**32
        codec.encode_state(
            state, milliseconds, to_euler(quaternion_at(state["orientation"], 0)), message.fields, message.words
        )
        self._states.write_bytes(message.bytes)
        if self._steps % _GRIPPER_STEPS == 0:
            self._serve_switcher()
            self._serve_grippers(state)
        if self._steps % _BATTERY_STEPS == 0:
            charge = int(state["battery"])
            self._battery.write(BmsState_(0, 0, 0, [0] * 40, [0] * 3, 0, charge, 100, [0] * 12, 0, 0, [0] * 5, [0] * 3))

    def take_command(self) -> bool:
        """Returns whether `command` is new. Call it until it says no."""
        message, changed, self._changed = self._incoming, self._changed, False
        while not changed and (data := self._commands.take_bytes()):
            if not self._mode and message.load(data):
                changed = codec.decode_command(message.fields, message.words, self._variant, self.command)
                self.sender = self._commands.sender if changed else self.sender
        return changed

    def _switch(self, mode: str) -> None:
        self._mode, self._changed, command = mode, True, self.command
        command["targets"], command["torques"] = self._stance, 0
        command["stiffness"], command["damping"] = _BUILT_IN_GAINS if mode else (0, DAMPING)

    def _serve_switcher(self) -> None:
        while request := self._requests.take():
            call, code = request.header.identity.api_id, 0
            if call in (switcher.SELECT_MODE, switcher.RELEASE_MODE):
                self._switch(switcher.BUILT_IN if call == switcher.SELECT_MODE else "")
            elif call != switcher.CHECK_MODE:
                code = _NOT_IMPLEMENTED
            header = api.ResponseHeader_(request.header.identity, api.ResponseStatus_(code))
            self._responses.write(api.Response_(header, json.dumps({"form": "0", "name": self._mode}), []))

    def _serve_grippers(self, state: Record) -> None:
        for side, (commands, states) in enumerate(self._grippers):
            if (wanted := commands.take()) and wanted.cmds:
                self.command["grippers"][side] = np.interp(wanted.cmds[0].q, dds.GRIPPER_ANGLES[::-1], (1, 0))
                self._changed = True
            motor = unitree_go_msg_dds__MotorState_()
            motor.q = float(np.interp(state["grippers"][side], (0, 1), dds.GRIPPER_ANGLES))
            states.write(MotorStates_([motor]))
