"""The routes of a running monitor: /health, /metrics and /sql."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from io import StringIO
from typing import Any

import pyarrow as pa
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from remwatch.connectors.sources.health import SourceStatus
from remwatch.engine.errors import InputError
from remwatch.formatting.tables import write_json
from remwatch.monitoring.health import MonitorStatus
from remwatch.sql.query_sandbox import QuerySandbox
from remwatch.sql.remote_store import ARROW_MEDIA_TYPE
from remwatch.web.application import JSON_MEDIA_TYPE, read_json_object

_PROMETHEUS_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def create_status_routes(status: MonitorStatus) -> list[Route]:
    """Create the routes that report `status` to health checks and to Prometheus."""

    def get_health(request: Request) -> Response:
        health = status.get_health()
        is_disconnected = health["status"] == SourceStatus.DISCONNECTED
        status_code = HTTPStatus.SERVICE_UNAVAILABLE if is_disconnected else HTTPStatus.OK
        return Response(json.dumps(health), status_code, media_type=JSON_MEDIA_TYPE)

    def get_metrics(request: Request) -> Response:
        return Response(status.render_metrics(), media_type=_PROMETHEUS_MEDIA_TYPE)

    return [Route("/health", get_health), Route("/metrics", get_metrics)]


def create_sql_route(sandbox: QuerySandbox) -> Route:
    """Create the route that runs a query in `sandbox`, and returns JSON or, if the client accepts it, Arrow."""

    async def post_query(request: Request) -> Response:
        body = await read_json_object(request)
        accepts_arrow = request.headers.get("Accept") == ARROW_MEDIA_TYPE
        return await run_in_threadpool(_run_query, sandbox, body, accepts_arrow)

    return Route("/sql", post_query, methods=["POST"])


def _run_query(sandbox: QuerySandbox, body: Mapping[str, Any], accepts_arrow: bool) -> Response:
    query = body.get("query")
    parameters = body.get("parameters", [])
    if not (isinstance(query, str) and isinstance(parameters, list)):
        raise InputError('Send JSON such as {"query": "FROM alerts WHERE run = ?", "parameters": [1]}.')
    table = sandbox.run_select(query, parameters)
    if accepts_arrow:
        buffer = pa.BufferOutputStream()
        with pa.ipc.new_stream(buffer, table.schema) as writer:
            writer.write_table(table)
        return Response(memoryview(buffer.getvalue()), media_type=ARROW_MEDIA_TYPE)
    text = StringIO()
    write_json([table], text)
    return Response(text.getvalue(), media_type=JSON_MEDIA_TYPE)
