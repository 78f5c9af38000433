"""A TCP relay on loopback that can delay, lose or cut what passes between the planner and the server."""

import asyncio
import contextlib
import multiprocessing
import socket
import time
from collections.abc import Iterator

import numpy as np

from gofer_bridge.compiled import Record
from gofer_runtime.daemon.channel import shared_array

WEATHER = np.dtype([("delay", "f8"), ("loss", "f8"), ("cut", "?")])
_RETRANSMISSION = 0.2  # s. To TCP's user, a lost packet is a stall of at least this long.


@contextlib.contextmanager
def relay(url: str) -> Iterator[tuple[str, Record]]:
    """Yields the URL to use in place of `url`, and the shared `WEATHER` that sets how bad the link is."""
    weather = shared_array(1, WEATHER)[0]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = listener, int(url.rpartition(":")[2]), weather
        process = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(_serve(*arguments)), daemon=True
        )
        process.start()
        try:
            yield f"ws://127.0.0.1:{listener.getsockname()[1]}", weather
        finally:
            process.kill()
            process.join()


async def _serve(listener: socket.socket, port: int, weather: Record) -> None:
    rng = np.random.default_rng(0)

    async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**20):
                due = time.monotonic() + weather["delay"] + _RETRANSMISSION * (rng.geometric(1 - weather["loss"]) - 1)
                while weather["cut"] or time.monotonic() < due:
                    await asyncio.sleep(0.005)
                writer.write(data)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        await asyncio.gather(pass_on(reader, far_writer), pass_on(far_reader, writer))

    await (await asyncio.start_server(connect, sock=listener, limit=2**20)).serve_forever()
