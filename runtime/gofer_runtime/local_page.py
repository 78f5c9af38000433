"""A viser page that only a browser on this machine, on that very page, can use."""

import functools
from typing import Any

import viser
import websockets.asyncio.server

HOST = "127.0.0.1"


def open_page(port: int) -> viser.ViserServer:
    _admit_only_our_own_page()
    server = _Unshared(HOST, port, verbose=False)
    server.gui.configure_theme(show_logo=False, show_share_button=False, control_layout="fixed", control_width="large")
    return server


class _Unshared(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a public tunnel for any page that asks."""


@functools.cache
def _admit_only_our_own_page() -> None:
    """viser accepts a websocket from any site and lets any site frame it, and has no setting for either."""
    serve = websockets.asyncio.server.serve

    def guarded(handler: Any, host: str, port: int, process_request: Any, **options: Any) -> Any:
        def check(connection: Any, request: Any) -> Any:
            own = [f"http://{name}:{connection.local_address[1]}" for name in (HOST, "localhost")]
            if response := process_request(connection, request):
                response.headers["Content-Security-Policy"] = "frame-ancestors 'none'"
            elif request.headers.get("Origin") not in own:
                response = connection.respond(403, "Only Gofer's own page may connect.\n")
            return response

        return serve(handler, host, port, process_request=check, **options)

    websockets.asyncio.server.serve = guarded  # type: ignore[assignment, misc]
