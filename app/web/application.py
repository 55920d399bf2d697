"""The Starlette application that all servers share: request limits, JSON bodies and error responses."""

import json
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from remwatch.engine.errors import InputError
from remwatch.web.auth import AccessMiddleware, AccessPolicy

JSON_MEDIA_TYPE = "application/json"
MAX_BODY_BYTES = 1_000_000


def create_application(routes: Sequence[Route], policy: AccessPolicy | None) -> Starlette:
    """Create an application of `routes`. An `InputError` in one of them becomes a 400 response with its message."""

    def list_routes(request: Request, error: Exception) -> Response:
        paths = ", ".join(route.path for route in routes)
        return PlainTextResponse(f"Not found. The paths are: {paths}.", HTTPStatus.NOT_FOUND)

    application = Starlette(routes=routes, max_body_size=MAX_BODY_BYTES)
    application.add_exception_handler(InputError, _report_bad_request)
    application.add_exception_handler(ClientDisconnect, _report_bad_request)
    application.add_exception_handler(HTTPStatus.NOT_FOUND, list_routes)
    if policy:
        application.add_middleware(AccessMiddleware, policy=policy)
    return application


async def read_json_object(request: Request) -> dict[str, Any]:
    """Return the body of `request`, which must be a JSON object."""
    body = await request.body()
    with suppress(ValueError, RecursionError):
        content = json.loads(body)
        if isinstance(content, dict):
            return content
    raise InputError('Send a JSON object, such as {"query": "FROM alerts"}.')


def _report_bad_request(request: Request, error: Exception) -> Response:
    message = str(error).encode(errors="replace")  # JSON can carry lone surrogates, which a message may quote.
    return PlainTextResponse(message, HTTPStatus.BAD_REQUEST)
