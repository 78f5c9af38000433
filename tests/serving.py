"""Helpers for the tests that talk to a policy server."""

import contextlib
import http.client
import socket
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from openpi_client import msgpack_numpy
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve as serve_websocket

from gofer_server.server import serve
from support import walking_chunk

OBSERVATION = {
    "observation/image": np.zeros((376, 672, 3), np.uint8),
    "observation/state": walking_chunk((0, 0, 0))[0],
    "prompt": "Turn around.",
}


def get(url, path, **headers):
    scheme, address = url.split("://")
    kind = http.client.HTTPSConnection if scheme == "wss" else http.client.HTTPConnection
    with contextlib.closing(kind(address, timeout=10)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


@contextlib.contextmanager
def our_server(infer):
    finished, policy = threading.Event(), types.SimpleNamespace(metadata={}, infer=infer)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(serve, policy, listener, lambda: not finished.is_set())
        try:
            yield f"ws://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            finished.set()


@contextlib.contextmanager
def plain_server(infer):
    """openpi's protocol and codec, and nothing of Gofer's. A reply of None drops the connection."""

    def converse(connection):
        connection.send(msgpack_numpy.packb({}))
        with contextlib.suppress(ConnectionClosed):
            while (reply := infer(msgpack_numpy.unpackb(connection.recv()))) is not None:
                connection.send(msgpack_numpy.packb(reply))
        connection.close_socket()

    with serve_websocket(converse, "127.0.0.1", 0, compression=None, max_size=None) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
