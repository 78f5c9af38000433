"""Serve a policy over a websocket, in openpi's protocol."""

import argparse
import errno
import gc
import ipaddress
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import Bundle, open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import number
from gofer_runtime.daemon.supervisor import Life
from gofer_server.backends import Options, choice
from gofer_server.batching import QueueLimits
from gofer_server.network import BACKENDS
from gofer_server.policy import Policy, open_policy
from gofer_server.server import HOST, MOST_CONNECTIONS, Access, serve

_SHORTEST_KEY = 16  # characters


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", help="a directory, or a shipped policy: `carry`, `carry-base` or `fetch`")
    parser.add_argument("--port", type=number(int, 0, 65535), default=8000, help="0 picks a free one")
    parser.add_argument(
        "--host",
        type=ipaddress.ip_address,
        default=HOST,
        help=f"an IP address; any but loopback needs a key in {protocol.KEY_VARIABLE}",
    )
    parser.add_argument("--tls", type=Path, nargs=2, metavar=("CERTIFICATE", "KEY"), help="PEM files, to serve wss://")
    parser.add_argument("--backend", choices=["auto", *sorted(BACKENDS.names)], default="auto")
    parser.add_argument("--triton", default=Options.triton_address, metavar="HOST:PORT", help="for --backend triton")
    parser.add_argument("--threads", type=number(int, 1, 256), default=1, help="on the CPU")
    parser.add_argument("--batch", type=int, choices=[1, 2, 4, 8, 16, 32], default=4, help="the largest")
    parser.add_argument("--queue", type=number(int, 1, MOST_CONNECTIONS), default=QueueLimits.length)
    parser.add_argument(
        "--stale-after", type=number(float, 0.001, 600), default=QueueLimits.stale_after, help="seconds in the queue"
    )


def run(arguments: argparse.Namespace) -> None:
    access, bundle = _access(arguments), open_bundle(arguments.bundle, PolicyManifest)
    backend, reason = arguments.backend, "it was asked for"
    if backend == "auto":
        backend, reason = choice.choose(bundle.manifest.precision)
    options = Options(
        backend=backend, threads=arguments.threads, largest_batch=arguments.batch, triton_address=arguments.triton
    )
    limits = QueueLimits(length=arguments.queue, stale_after=arguments.stale_after)
    policy = open_policy(bundle, options, limits)
    serve_until_stopped(policy, arguments.port, str(arguments.host), access, f"running on {backend}, as {reason}")


def serve_until_stopped(
    policy: Policy, port: int, host: str = HOST, access: Access | None = None, remark: str = ""
) -> None:
    """Prints one line on standard output, which ends in the URL, once it is ready."""
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise GoferError(f"port {port} is in use: stop what is on it, or pass another --port") from error
    stops: list[object] = []
    for stopping in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopping, lambda number, _: stops.append(number))
    gc.freeze()  # a full collection over everything imported would stall a request for tens of milliseconds
    with listener:
        if remark:
            print(remark, file=sys.stderr)
        scheme = "wss" if access and access.tls else "ws"
        print(f"listening on {scheme}://{shown}:{listener.getsockname()[1]}", flush=True)
        serve(policy, listener, lambda: not stops, access)


def _access(arguments: argparse.Namespace) -> Access:
    key = protocol.api_key()
    if not arguments.host.is_loopback and len(key or "") < _SHORTEST_KEY:
        raise GoferError(
            f"others can reach {arguments.host}, so it needs a key: set {protocol.KEY_VARIABLE} to "
            f"{_SHORTEST_KEY} or more random characters, here and on each robot"
        )
    if not arguments.tls:
        return Access(key)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        tls.load_cert_chain(*arguments.tls)
    except OSError as error:
        raise GoferError(f"--tls needs a PEM certificate and then its private key ({error})") from error
    return Access(key, tls)


def supervised(bundle: Bundle[PolicyManifest], listener: socket.socket) -> Callable[[Life], None]:
    """The server as one of the daemon's processes. It runs on the CPU, since CUDA does not survive a fork."""
    policy = open_policy(bundle)

    def live(life: Life) -> None:
        def carry_on() -> bool:
            life.beat()
            return True

        gc.enable()
        policy.rng = np.random.default_rng()
        serve(policy, listener, carry_on)

    return live
