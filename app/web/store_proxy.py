"""The dashboard backend of `serve`, for a store that a monitor may lock at any time."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from starlette.responses import PlainTextResponse, Response

from remwatch.sql.database import Database, StoreLockedError
from remwatch.sql.query_sandbox import QuerySandbox
from remwatch.sql.remote_store import CONNECTION_ERRORS, MonitorAddress, RemoteStore, open_query_runner
from remwatch.web.dashboard import Dashboard, Operation


class _CachedState(NamedTuple):
    store_version: object
    response: Response


class StoreProxy:
    """Read the store at `store_path` or, while a monitor has locked it, forward each request to that monitor.

    A DuckDB reader locks out writers, so the store is open only while a request is in progress. Concurrent requests
    share one connection, because a process can open the file only once.
    """

    def __init__(self, store_path: Path) -> None:
        self._store_path = store_path
        self._lock = threading.Lock()
        self._open_resources = ExitStack()
        self._connection: QuerySandbox | MonitorAddress | None = None
        self._active_request_count = 0
        self._cached_state: _CachedState | None = None

    def handle_request(self, operation: Operation, body: Mapping[str, Any]) -> Response:
        """Run `operation` with the request's JSON `body`."""
        store_version = self._get_store_version()
        cached_state = self._cached_state
        if operation is Operation.STATE and cached_state and cached_state.store_version == store_version:
            return cached_state.response
        try:
            with self._share_connection() as connection:
                if isinstance(connection, MonitorAddress):
                    return _forward_request(connection, operation, body)
                response = Dashboard(self._store_path, connection).handle_request(operation, body)
        except StoreLockedError:
            return PlainTextResponse("Another process is writing to the store.", HTTPStatus.SERVICE_UNAVAILABLE)
        if operation is Operation.STATE:
            self._cached_state = _CachedState(store_version, response)
        return response

    def close(self) -> None:
        """Interrupt the running queries and close the store."""
        with self._lock:
            self._open_resources.close()

    def _get_store_version(self) -> object:
        """Return a value that changes when the store is written or a monitor locks it."""
        resolved_path = self._store_path.resolve()
        file_versions = []
        for suffix in ("", ".wal", ".monitor"):
            with suppress(OSError):
                stat = Path(f"{resolved_path}{suffix}").stat()
                file_versions.append((suffix, stat.st_ino, stat.st_size, stat.st_mtime_ns))
        return file_versions

    @contextmanager
    def _share_connection(self) -> Iterator[QuerySandbox | MonitorAddress]:
        with self._lock:
            if not (self._active_request_count and self._connection):
                self._connection = self._connect()
            self._active_request_count += 1
            connection = self._connection
        try:
            yield connection
        finally:
            with self._lock:
                self._active_request_count -= 1
                if not self._active_request_count:
                    self._open_resources.close()

    def _connect(self) -> QuerySandbox | MonitorAddress:
        store = self._open_resources.enter_context(open_query_runner(self._store_path))
        if isinstance(store, RemoteStore):
            return store.address
        assert isinstance(store, Database)
        return self._open_resources.enter_context(closing(QuerySandbox(store)))


def _forward_request(monitor_address: MonitorAddress, operation: Operation, body: Mapping[str, Any]) -> Response:
    try:
        response, content = monitor_address.post(operation.value, json.dumps(body))
    except CONNECTION_ERRORS:
        return PlainTextResponse("The monitor that holds the store does not answer.", HTTPStatus.SERVICE_UNAVAILABLE)
    return Response(content, response.status, media_type=response.headers["Content-Type"])
