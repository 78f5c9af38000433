"""A client for a policy server. It runs in the caller's thread, and starts no other."""

import contextlib
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidStatus, InvalidURI
from websockets.frames import Opcode
from websockets.uri import parse_uri

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import parse_manifest
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.protocol import KEY_SCHEME, LARGEST_MESSAGE, api_key, pack, unpack
from gofer_runtime.websocket import Websocket

_LONGEST_REFUSAL = 4000  # bytes
_LONGEST_BLOCK = 0.8  # s to connect, or to send a request
_WAIT_SLICE = 0.02  # s
REPLY_TIMEOUT = 2.0  # s
BASE_REPLY_TIMEOUT = 5.0  # s. A base policy's first reply also encodes its prompt, perhaps on a busy core.


class RequestRefusedError(GoferError):
    """The server received the request and answered with an error."""


class PolicyClient:
    """Requests carry no id. Any failure closes the connection, so a late reply never answers the next request."""

    def __init__(self, url: str, timeout: float = REPLY_TIMEOUT, keys: Mapping[str, str | None] | None = None) -> None:
        """`keys` gives the server's name for any key that it names otherwise, or None for one that it does not take."""
        try:
            self._uri = parse_uri(url)
        except (InvalidURI, ValueError) as error:
            raise GoferError(f"{url} is not a server address: write it as ws://HOST:PORT") from error
        self.url, self._timeout, self._keys = url, timeout, keys or {}
        self._tls, self._key = ssl.create_default_context() if self._uri.secure else None, api_key()
        self._end: Websocket | None = None
        self.metadata: dict[str, Any] = {}
        self.on_wait: Callable[[], object] = object  # called every 20 ms while a reply is awaited

    def connect(self) -> dict[str, Any]:
        """Returns the server's metadata."""
        if self._end is None:
            self.metadata = self._exchange(None)
        return self.metadata

    def infer(self, observation: dict[str, Any]) -> dict[str, Any]:
        return self.round_trip(self.pack(observation))

    def pack(self, observation: dict[str, Any]) -> bytes:
        request = pack({name: value for key, value in observation.items() if (name := self._keys.get(key, key))})
        if len(request) > LARGEST_MESSAGE:
            raise GoferError(f"the request has {len(request) >> 20} MB, and the limit is {LARGEST_MESSAGE >> 20}")
        return request

    def round_trip(self, request: bytes) -> dict[str, Any]:
        self.connect()
        reply = self._exchange(request)
        return reply | {key: reply[name] for key, name in self._keys.items() if name in reply}

    def close(self) -> None:
        if self._end is not None:
            self._end.socket.close()
        self._end = None

    def _exchange(self, request: bytes | None) -> dict[str, Any]:
        try:
            end, deadline = self._end or self._open(), time.monotonic() + self._timeout
            if request is not None:
                end.send(request)
            while not end.messages:
                if not end.read(min(_WAIT_SLICE, self._timeout)):
                    self.on_wait()
                if not end.messages and time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            opcode, data = end.messages.popleft()
            if opcode is Opcode.TEXT:
                cause = bytes(data[:_LONGEST_REFUSAL]).decode(errors="replace")
                raise RequestRefusedError(f"the server refused: {cause}")
            return unpack(data)
        except OSError as error:
            refusal = self._end and self._end.protocol.handshake_exc
            self.close()
            if isinstance(refusal, InvalidStatus):
                cause = refusal.response.body[:_LONGEST_REFUSAL].decode(errors="replace").strip()
                raise GoferError(f"{self.url} refused with HTTP {refusal.response.status_code}: {cause}") from error
            untrusted = isinstance(error, ssl.SSLCertVerificationError)
            fix = "set SSL_CERT_FILE to its authority's" if untrusted else "check that `gofer serve` is running"
            raise GoferError(f"no answer from {self.url} ({error}): {fix}") from error
        except BaseException:
            self.close()
            raise

    def _open(self) -> Websocket:
        protocol = ClientProtocol(self._uri, max_size=LARGEST_MESSAGE)
        connection = socket.create_connection((self._uri.host, self._uri.port), min(self._timeout, _LONGEST_BLOCK))
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_hostname=self._uri.host)
        self._end, request = Websocket(connection, protocol), protocol.connect()
        if self._key:
            request.headers["Authorization"] = f"{KEY_SCHEME} {self._key}"
        protocol.send_request(request)
        self._end.flush()
        return self._end


def served_manifest(url: str, given: PolicyManifest | None) -> PolicyManifest:
    """`given`, or else the server's own. The server must answer either way."""
    with contextlib.closing(PolicyClient(url)) as client:
        fields = client.connect().get("manifest")
    if given is None and fields is None:
        raise GoferError(f"{url} does not describe its policy: pass --manifest FILE, as docs/serving.md shows")
    return given or parse_manifest(fields, PolicyManifest, f"the metadata from {url}")
