"""`python -m gofer_bench.servers gofer|plain [BUNDLE]`. With no bundle, the network takes no time."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from websockets.asyncio.server import ServerConnection, serve

from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME
from gofer_runtime.planning.kinematic import HORIZON, RATE, VALUES, encode
from gofer_server.command import serve_until_stopped
from gofer_server.policy import BundlePolicy


def stepping_chunk() -> Any:
    """A second of walking from a stand, so that the merger has the steps to a stand to work out as well."""
    gait, frames, values = gaits.standing_gait(), np.zeros((HORIZON + 1, FRAME)), np.zeros((HORIZON, VALUES))
    gait["command"][0] = 0.5
    for row, frame in enumerate(frames):
        gaits.step(gait, min(row, 1) / RATE, frame)
    encode(frames, values)
    return values.astype(np.float32)


_OUTPUTS = stepping_chunk()[None], np.zeros((1, 1), np.float32)


async def _serve_plainly(infer: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """The least that an openpi server can do: decode, encode, and nothing off the event loop."""
    from openpi_client import msgpack_numpy

    packer = msgpack_numpy.Packer()

    async def converse(connection: ServerConnection) -> None:
        await connection.send(packer.pack({}))
        async for request in connection:
            await connection.send(packer.pack(infer(msgpack_numpy.unpackb(request))))

    async with serve(converse, "127.0.0.1", 0, compression=None, max_size=None) as server:
        print(f"listening on ws://127.0.0.1:{next(iter(server.sockets)).getsockname()[1]}", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1:] == ["plain"]:
        asyncio.run(_serve_plainly(lambda _: {"actions": _OUTPUTS[0][0], "server_timing": {"infer_ms": 0.0}}))
    elif sys.argv[1] == "plain":
        asyncio.run(_serve_plainly(BundlePolicy(open_bundle(sys.argv[2], PolicyManifest)).infer))
    else:
        serve_until_stopped(BundlePolicy(open_bundle("carry", PolicyManifest), {1: lambda inputs: _OUTPUTS}), 0)
