"""The dashboard's API over an open store."""

import json
import threading
from collections.abc import Mapping
from enum import Enum
from io import StringIO
from pathlib import Path
from typing import Any

import pyarrow as pa
from starlette.responses import Response

from remwatch.engine.data.period import Period
from remwatch.engine.errors import InputError
from remwatch.formatting.tables import format_value, write_csv
from remwatch.monitoring.health import MonitorStatus
from remwatch.sql import dashboard_queries
from remwatch.sql.query_sandbox import QuerySandbox
from remwatch.sql.streams import StoredStream
from remwatch.web import view_models
from remwatch.web.application import JSON_MEDIA_TYPE
from remwatch.web.property_lists import render_monitor_health

MAX_PREVIEW_ROWS = 500
MAX_PREVIEW_CELL_CHARACTERS = 1000


class Operation(Enum):
    """The requests that the page makes, each with its path."""

    STATE = "/api/state"
    VIEW = "/api/view"
    ROWS = "/api/rows"
    CSV = "/api/csv"


class Dashboard:
    """A dashboard backend that reads the store through `sandbox`. `status` is that of its monitor, if one runs."""

    def __init__(self, store_path: Path | None, sandbox: QuerySandbox, status: MonitorStatus | None = None) -> None:
        self._store_path = store_path
        self._sandbox = sandbox
        self._status = status
        # However many pages are open, their refreshes take only one of the sandbox's concurrent queries.
        self._refresh_lock = threading.Lock()

    def handle_request(self, operation: Operation, body: Mapping[str, Any]) -> Response:
        """Run `operation` with the request's JSON `body`."""
        match operation:
            case Operation.STATE:
                with self._refresh_lock:
                    return _create_json_response(self._get_state())
            case Operation.VIEW:
                with self._refresh_lock:
                    return _create_json_response(self._get_view(body))
            case Operation.ROWS | Operation.CSV:
                return self._run_query(body.get("query"), is_preview=operation is Operation.ROWS)

    def _get_state(self) -> dict[str, Any]:
        """Return the small summary that the page polls. It requests a view only when `version` has changed."""
        streams = list(StoredStream.read_all(self._sandbox).values())
        runs = dashboard_queries.fetch_runs(self._sandbox)
        health = self._status.get_health() if self._status else None
        live_run_ids = self._status.run_ids if self._status else set()
        return {
            "store": self._store_path.name if self._store_path else None,
            "status": health["status"] if health else None,
            "monitor": render_monitor_health(health),
            "streams": view_models.list_streams_and_runs(streams, runs, live_run_ids),
            "version": json.dumps([dashboard_queries.count_rows(self._sandbox), runs], default=str),
        }

    def _get_view(self, body: Mapping[str, Any]) -> dict[str, Any]:
        stream = StoredStream.find(self._sandbox, str(body.get("stream") or ""))
        matching_runs = (run for run in dashboard_queries.fetch_runs(self._sandbox) if run["run"] == body.get("run"))
        return view_models.build_view(self._sandbox, stream, next(matching_runs, None), _parse_range(body.get("range")))

    def _run_query(self, query: object, is_preview: bool) -> Response:
        if not isinstance(query, str):
            raise InputError("Write a query.")
        row_limit = MAX_PREVIEW_ROWS + 1 if is_preview else None
        table = self._sandbox.run_select(query, (), row_limit)
        try:
            return _create_preview_response(table) if is_preview else _create_csv_response(table)
        except (OverflowError, ValueError, pa.ArrowException) as error:  # For example, the year 100,000.
            raise InputError(f"A value cannot be shown; cast its column to VARCHAR. ({error})") from None


def _parse_range(bounds: object) -> Period | None:
    match bounds:
        case None:
            return None
        case [int(begin) | float(begin), int(end) | float(end)] if -1e300 < begin < end < 1e300:
            return Period(float(begin), float(end))
    raise InputError("A range is two numbers, the lower first.")


def _create_preview_response(table: pa.Table) -> Response:
    columns = []
    for column in table[:MAX_PREVIEW_ROWS].columns:
        columns.append([_format_cell(value) for value in column.to_pylist()])
    content = {
        "names": table.column_names,
        "numeric": [_is_numeric(column_type) for column_type in table.schema.types],
        "rows": list(zip(*columns, strict=True)),
        "more": len(table) > MAX_PREVIEW_ROWS,
    }
    return _create_json_response(content)


def _create_csv_response(table: pa.Table) -> Response:
    text = StringIO()
    write_csv([table], text)
    return Response(text.getvalue(), media_type="text/csv")


def _create_json_response(content: object) -> Response:
    return Response(json.dumps(content, allow_nan=False, separators=(",", ":")), media_type=JSON_MEDIA_TYPE)


def _is_numeric(column_type: pa.DataType) -> bool:
    type_checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(is_of_type(column_type) for is_of_type in type_checks)


def _format_cell(value: object) -> str | None:
    if value is None:
        return None
    text = format_value(value)
    if len(text) > MAX_PREVIEW_CELL_CHARACTERS:
        return f"{text[:MAX_PREVIEW_CELL_CHARACTERS]}…"
    return text
