"""The routes of the dashboard: its static files, which hold no data, and its API."""

from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from typing import Any, Protocol

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from remwatch.web.application import read_json_object
from remwatch.web.dashboard import Operation

_SCRIPT_MEDIA_TYPE = "text/javascript"


class DashboardBackend(Protocol):
    """The source of a dashboard's data."""

    def handle_request(self, operation: Operation, body: Mapping[str, Any]) -> Response:
        """Run `operation` with the request's JSON `body`. It is called on worker threads, and may block."""


def create_page_routes() -> list[Route]:
    """Create the routes of the page, its scripts and its style sheets."""
    return [
        Route("/", partial(_get_static_file, "dashboard.html", "text/html")),
        Route("/plotly.js", _get_plotly_script),
        Route("/charts.js", partial(_get_static_file, "charts.js", _SCRIPT_MEDIA_TYPE)),
        Route("/dashboard.js", partial(_get_static_file, "dashboard.js", _SCRIPT_MEDIA_TYPE)),
        Route("/page.css", partial(_get_static_file, "page.css", "text/css")),
        Route("/dashboard.css", partial(_get_static_file, "dashboard.css", "text/css")),
    ]


def create_api_routes(backend: DashboardBackend) -> list[Route]:
    """Create one route for each operation of `backend`."""

    async def post_operation(operation: Operation, request: Request) -> Response:
        body = await read_json_object(request)
        return await run_in_threadpool(backend.handle_request, operation, body)

    return [Route(operation.value, partial(post_operation, operation), methods=["POST"]) for operation in Operation]


def _get_static_file(name: str, media_type: str, request: Request) -> Response:
    content = (files("remwatch") / "static" / name).read_bytes()
    return Response(content, media_type=media_type)


def _get_plotly_script(request: Request) -> Response:
    from plotly.offline import get_plotlyjs  # Slow to import, and needed only once a page is opened.

    return Response(get_plotlyjs(), media_type=_SCRIPT_MEDIA_TYPE)
