"""Access control for HTTP requests: bearer tokens and the Host header."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send


@dataclass(frozen=True)
class AccessPolicy:
    """The conditions that a request must meet. Every path outside `public_paths` requires one of `tokens`."""

    tokens: Collection[str]
    public_paths: Collection[str]
    requires_loopback_host: bool  # Prevents DNS rebinding, in which a web site points its own name at 127.0.0.1.

    def find_refusal(self, path: str, headers: Headers) -> Response | None:
        """Return the response that refuses a request for `path` with `headers`, or None if it is allowed."""
        if self.requires_loopback_host and not is_loopback(_get_host_name(headers)):
            return PlainTextResponse("Use the address 127.0.0.1 or localhost.", HTTPStatus.FORBIDDEN)
        if path not in self.public_paths and not self._has_valid_token(headers):
            return PlainTextResponse("This request requires a valid bearer token.", HTTPStatus.UNAUTHORIZED)
        return None

    def _has_valid_token(self, headers: Headers) -> bool:
        authorization = headers.get("Authorization", "").encode()
        return any(hmac.compare_digest(authorization, f"Bearer {token}".encode()) for token in self.tokens)


class AccessMiddleware:
    """ASGI middleware that enforces an `AccessPolicy` before routing."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app = app
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request on to the application, or refuse it."""
        refusal = self._policy.find_refusal(scope["path"], Headers(scope=scope))
        handler = refusal or self._app
        await handler(scope, receive, send)


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback IP address or the name localhost."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _get_host_name(headers: Headers) -> str:
    """Return the Host header without its port, which an SSH tunnel may have changed."""
    host = headers.get("Host", "localhost").lower()
    if host.startswith("["):
        return host.removeprefix("[").partition("]")[0]
    return host.partition(":")[0]
