"""Unitree's DDS topics, with the SDK's message types. The fast topics pass bytes straight through."""

import importlib.metadata
import socket
from typing import Any
from xml.sax.saxutils import quoteattr

from cyclonedds._clayer import ddspy_take, ddspy_write
from cyclonedds.core import InstanceState, ReadCondition, SampleState, ViewState, WaitSet
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from unitree_sdk2py.idl.unitree_api.msg.dds_ import Request_, Response_
from unitree_sdk2py.idl.unitree_go.msg.dds_ import MotorCmds_, MotorStates_
from unitree_sdk2py.idl.unitree_hg.msg.dds_ import BmsState_, LowCmd_, LowState_

from gofer_bridge.errors import GoferError

VERSION = "0.10.2"
LOW_STATE, LOW_COMMAND, BATTERY = "rt/lowstate", "rt/lowcmd", "rt/lf/bmsstate"
SWITCHER_REQUEST, SWITCHER_RESPONSE = "rt/api/motion_switcher/request", "rt/api/motion_switcher/response"
GRIPPER_COMMANDS, GRIPPER_STATES = ([f"rt/dex1/{side}/{end}" for side in ("left", "right")] for end in ("cmd", "state"))
GRIPPER_ANGLES = (5.5, 0.5)  # rad of the Dex1-1's motor, open and closed, as in Unitree's example

_TYPES = {LOW_STATE: LowState_, LOW_COMMAND: LowCmd_, BATTERY: BmsState_}
_TYPES |= {SWITCHER_REQUEST: Request_, SWITCHER_RESPONSE: Response_}
_TYPES |= dict.fromkeys(GRIPPER_COMMANDS, MotorCmds_) | dict.fromkeys(GRIPPER_STATES, MotorStates_)
_CONFIG = (
    '<CycloneDDS><Domain Id="any"><General><Interfaces><NetworkInterface name={}/></Interfaces></General>'
    "<Tracing><Verbosity>severe</Verbosity></Tracing></Domain></CycloneDDS>"
)


def check_interface(interface: str) -> None:
    names = [name for _, name in socket.if_nameindex()]
    if interface not in names:
        raise GoferError(f"there is no network interface {interface!r}: choose from {', '.join(names)}")


def check_version() -> None:
    if (found := importlib.metadata.version("cyclonedds")) != VERSION:
        raise GoferError(
            f"cyclonedds {found} can crash the robot's own software, which is on {VERSION}: run `make unitree`"
        )


class Bus:
    """One for each process. It starts threads of its own, in C, so a process must not fork after making one."""

    def __init__(self, interface: str) -> None:
        check_interface(interface)
        check_version()
        try:
            self._domain = Domain(0, _CONFIG.format(quoteattr(interface)))
        except Exception as error:
            raise GoferError(f"DDS cannot use {interface}: bring it up and give it an address") from error
        self._participant = DomainParticipant(0)
        self._topics: dict[str, Any] = {}

    def writer(self, name: str) -> Writer:
        return Writer(DataWriter(self._participant, self._topic(name)))

    def reader(self, name: str, depth: int = 1) -> Reader:
        """It holds the newest `depth` messages from other processes, and never makes a writer wait."""
        qos = Qos(Policy.Reliability.BestEffort, Policy.History.KeepLast(depth), Policy.IgnoreLocal.Participant)
        return Reader(self._participant, DataReader(self._participant, self._topic(name), qos), _TYPES[name])

    def _topic(self, name: str) -> Any:
        if name not in self._topics:
            self._topics[name] = Topic(self._participant, name, _TYPES[name])
        return self._topics[name]


class Writer:
    def __init__(self, writer: Any) -> None:
        self._writer, self.write = writer, writer.write

    def write_bytes(self, data: memoryview) -> None:
        ddspy_write(self._writer._ref, data)


class Reader:
    def __init__(self, participant: Any, reader: Any, kind: Any) -> None:
        self._reader, self._kind, self._waiter = reader, kind, WaitSet(participant)
        self._waiter.attach(ReadCondition(reader, SampleState.Any | ViewState.Any | InstanceState.Any))
        self.sender = 0  # of the last message taken

    def wait(self, seconds: float) -> None:
        self._waiter.wait(int(seconds * 1e9))

    def take_bytes(self) -> bytes | None:
        while samples := ddspy_take(self._reader._ref, 1):
            data, info = samples[0]
            if info.valid_data:
                self.sender = info.publication_handle
                return bytes(data)
        return None

    def take(self) -> Any:
        data = self.take_bytes()
        return None if data is None else self._kind.deserialize(data)
