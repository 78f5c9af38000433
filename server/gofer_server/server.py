"""The websocket server, in openpi's protocol.

The loop that accepts connections never infers. Each connection has a thread, which reads a request, infers and replies
with no hand-over in between, so health checks and other clients never wait for it.
"""

import contextlib
import hmac
import http
import logging
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import prometheus_client
from websockets.frames import CloseCode, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from gofer_bridge.errors import GoferError
from gofer_runtime.protocol import KEY_SCHEME, KEY_VARIABLE, LARGEST_MESSAGE, pack, unpack
from gofer_runtime.websocket import Websocket
from gofer_server import metrics
from gofer_server.policy import Policy

HOST = "127.0.0.1"
MOST_CONNECTIONS = 128
_PERIOD = 0.2  # s between the accepting loop's rounds
_LINGER = 2.0  # s for a client to read why it was refused
_PATIENCE = 10.0  # s for a client to finish its handshake, or to take a reply

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    key: str | None = None
    tls: ssl.SSLContext | None = None


def serve(policy: Policy, listener: socket.socket, carry_on: Callable[[], bool], access: Access | None = None) -> None:
    """Until `carry_on`, which is called several times a second, says no."""
    metadata = pack(policy.metadata)
    conversations: list[_Conversation] = []
    while carry_on():
        conversations = [conversation for conversation in conversations if conversation.is_alive()]
        metrics.CONNECTIONS.set(len(conversations))
        if select.select([listener], [], [], _PERIOD)[0]:
            with contextlib.suppress(OSError):
                connection, _ = listener.accept()
                if len(conversations) < MOST_CONNECTIONS:
                    conversations.append(_Conversation(connection, policy, metadata, access or Access()))
                    conversations[-1].start()
                else:
                    connection.close()
        for conversation in conversations:
            conversation.answer_pings()


class _Conversation(threading.Thread):
    def __init__(self, connection: socket.socket, policy: Policy, metadata: bytes, access: Access) -> None:
        super().__init__(daemon=True)
        connection.settimeout(_PATIENCE)
        if access.tls:  # its handshake waits for the first read, in this thread
            connection = access.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self._credentials = f"{KEY_SCHEME} {access.key}".encode() if access.key else None
        # A browser always sends an origin, and no web page has business here.
        self._protocol = ServerProtocol(origins=[None], max_size=LARGEST_MESSAGE)
        self._end, self._policy, self._metadata = Websocket(connection, self._protocol), policy, metadata
        self._using_end = threading.Lock()

    def run(self) -> None:
        with self._using_end, self._end.socket, contextlib.suppress(OSError):
            with contextlib.suppress(ConnectionError):
                if self._shake_hands():
                    self._end.send(self._metadata)
                    while self._answer():
                        pass
            self._linger()

    def answer_pings(self) -> None:
        """During a long inference, so that the client does not take the connection for dead."""
        if self._using_end.acquire(blocking=False):
            with contextlib.suppress(OSError, ValueError):
                if self._protocol.state is State.OPEN and not self._end.messages:
                    self._end.read(0)
            self._using_end.release()

    def _shake_hands(self) -> bool:
        end, deadline = self._end, time.monotonic() + _PATIENCE
        while end.request is None:
            if not end.read(max(deadline - time.monotonic(), 0)):
                return False
        self._protocol.send_response(self._response_to(end.request))
        end.flush()
        return self._protocol.state is State.OPEN

    def _response_to(self, request: Request) -> Response:
        plain_text = self._protocol.reject
        if request.path == "/healthz":
            return plain_text(http.HTTPStatus.OK, "OK\n")
        given = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._credentials and not hmac.compare_digest(given, self._credentials):
            return plain_text(http.HTTPStatus.UNAUTHORIZED, f"the key is missing or wrong: set {KEY_VARIABLE}\n")
        if request.path == "/metrics":
            response = plain_text(http.HTTPStatus.OK, prometheus_client.generate_latest().decode())
            del response.headers["Content-Type"]
            response.headers["Content-Type"] = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
            return response
        return self._protocol.accept(request)

    def _linger(self) -> None:
        """Closing with data unread would reset the connection, and the client could lose the last message."""
        connection, deadline = self._end.socket, time.monotonic() + _LINGER
        connection.settimeout(_LINGER)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(2**18) and time.monotonic() < deadline:
            pass

    def _answer(self) -> bool:
        while not self._end.messages:
            self._end.read(None)
        self._using_end.release()
        try:
            reply = self._reply_to(*self._end.messages.popleft())
        finally:
            self._using_end.acquire()
        if isinstance(reply, bytes):
            self._end.send(reply)
            metrics.SERVED.inc()
        elif self._protocol.state is State.OPEN:
            self._protocol.send_text(reply.encode())
            self._protocol.send_close(CloseCode.INTERNAL_ERROR)
            self._end.flush()
        return isinstance(reply, bytes)

    def _reply_to(self, opcode: Opcode, request: bytes) -> bytes | str:
        """Text is a refusal."""
        try:
            if opcode is not Opcode.BINARY:
                raise GoferError("a request must be a binary frame")
            return pack(self._policy.infer(unpack(request)))
        except GoferError as error:
            metrics.REFUSED.inc()
            return str(error)
        except Exception:
            metrics.FAILED.inc()
            _log.exception("inference failed")
            return "inference failed: the server's log has the cause"
