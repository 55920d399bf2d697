"""An HTTP server that runs on a background thread."""

import socket
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn
from starlette.routing import Route

from remwatch.engine.errors import SettingsError
from remwatch.web.application import create_application
from remwatch.web.auth import AccessPolicy, is_loopback

ANY_PORT = 0

_SECURITY_HEADERS = [
    (
        "Content-Security-Policy",
        # Plotly styles its charts inline.
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]


@dataclass(frozen=True)
class BoundAddress:
    """The IP address and port at which a server listens."""

    host: str
    port: int


@contextmanager
def run_server(
    host: str,
    port: int,
    public_routes: Sequence[Route] = (),
    private_routes: Sequence[Route] = (),
    tokens: Collection[str] = (),
) -> Iterator[BoundAddress]:
    """Serve the routes at `host` and `port` until the context exits. `private_routes` require one of `tokens`."""
    listener = _create_listener(host, port)
    address = BoundAddress(*listener.getsockname()[:2])
    policy = None
    if private_routes:
        public_paths = {route.path for route in public_routes}
        policy = AccessPolicy(tokens, public_paths, requires_loopback_host=is_loopback(address.host))
    config = uvicorn.Config(
        create_application([*public_routes, *private_routes], policy),
        headers=_SECURITY_HEADERS,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        log_config=None,  # Logging belongs to the program that imports remwatch.
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="remwatch-http", daemon=True)
    thread.start()
    try:
        yield address
    finally:
        server.force_exit = True
        server.should_exit = True
        if port != ANY_PORT:  # uvicorn takes up to 0.2 s to stop, which matters only if the port is to be reused.
            thread.join()


def _create_listener(host: str, port: int) -> socket.socket:
    """Bind a socket on the calling thread, so that an address in use is an error of the caller."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SettingsError(f"Cannot listen at {host}:{port}: {error.strerror}.") from None
    # Headers and body are written separately, which Nagle's algorithm would delay. Connections inherit the option.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
