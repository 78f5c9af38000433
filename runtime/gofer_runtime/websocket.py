"""One end of a websocket on a blocking socket, for both the client and the server.

The websockets library does the protocol. Its own servers and clients hand each message from one thread or task to
another, and after a pause every such hand-over costs as much as the round trip itself.
"""

import collections
import select
import socket

from websockets.frames import DATA_OPCODES, Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import Protocol, State

_READ_SIZE = 2**18


class Websocket:
    def __init__(self, connection: socket.socket, protocol: Protocol) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.protocol = connection, protocol
        self.request: Request | None = None  # the opening handshake, on the server's side
        self.messages: collections.deque[tuple[Opcode, bytes]] = collections.deque()
        self._fragments: list[Frame] = []
        self._buffer = memoryview(bytearray(_READ_SIZE))

    def send(self, data: bytes) -> None:
        self._check_open()
        self.protocol.send_binary(data)
        self.flush()

    def flush(self) -> None:
        for data in self.protocol.data_to_send():
            if data:
                self.socket.sendall(data)

    def read(self, timeout: float | None) -> bool:
        """Take in what has come, or wait for it; pings are answered. Returns False if the time ran out."""
        self._check_open()
        if not select.select((self.socket,), (), (), timeout)[0]:
            return False
        if not (size := self.socket.recv_into(self._buffer)):
            raise ConnectionError("it closed the connection")
        self.protocol.receive_data(self._buffer[:size])  # type: ignore[arg-type]
        for event in self.protocol.events_received():
            if isinstance(event, Request):
                self.request = event
            elif isinstance(event, Frame) and event.opcode in DATA_OPCODES:
                self._fragments.append(event)
                if event.fin:
                    whole = event.data if len(self._fragments) == 1 else b"".join(part.data for part in self._fragments)
                    self.messages.append((self._fragments[0].opcode, whole))  # type: ignore[arg-type]
                    self._fragments = []
        self.flush()
        return True

    def _check_open(self) -> None:
        if self.protocol.handshake_exc or self.protocol.parser_exc or self.protocol.state > State.OPEN:
            raise ConnectionError(self.protocol.handshake_exc or "it closed the connection")
