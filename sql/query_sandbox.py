"""A sandbox that runs untrusted queries, with resource limits, in the process of a monitor or a dashboard."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import override

import duckdb
import psutil
import pyarrow as pa

from remwatch.engine.errors import LimitExceededError, StoreError
from remwatch.sql.database import Database, QueryRunner
from remwatch.sql.query_validation import validate_query

_BATCH_SIZE_ROWS = 100_000
_POLL_INTERVAL_SECONDS = 0.05
_BYTES_PER_GB = 1 << 30


@dataclass(frozen=True)
class QueryLimits:
    """The resource limits of the queries in a `QuerySandbox`."""

    timeout_seconds: float = 30  # for running a query, and separately for waiting to start it
    max_rows: int = 1_000_000
    max_memory_bytes: int = _BYTES_PER_GB  # by which one query may grow the process's resident memory
    max_query_length: int = 100_000  # in characters
    max_concurrent_queries: int = 2


DEFAULT_LIMITS = QueryLimits()


class QuerySandbox(QueryRunner):
    """A thread-safe runner of single SELECT statements on `database`, within `limits`.

    The constructor locks the configuration of `database`, which cannot be undone while it is open.
    """

    def __init__(self, database: Database, limits: QueryLimits = DEFAULT_LIMITS) -> None:
        self.path = database.path
        self._database = database
        self._limits = limits
        self._query_slots = threading.Semaphore(limits.max_concurrent_queries)
        self._active_cursors: set[duckdb.DuckDBPyConnection] = set()
        self._lock = threading.Lock()
        # With one DuckDB thread, each query runs on its caller's thread and leaves the other cores to the monitor.
        database.execute("SET threads = 1")
        database.execute("SET allowed_configs = ['memory_limit', 'max_execution_time', 'operator_memory_limit']")
        database.execute("SET lock_configuration = true")

    @override
    def execute(self, statement: str, *parameters: object) -> pa.Table:
        return self.run_select(statement, parameters)

    def run_select(self, query: str, parameters: Sequence[object] = (), row_limit: int | None = None) -> pa.Table:
        """Return the result of `query` with `parameters`, truncated to `row_limit` rows if that is given.

        Raise `StoreError` for an invalid or forbidden query, and `LimitExceededError` if it exceeds a limit.
        """
        limits = self._limits
        if len(query) > limits.max_query_length:
            raise LimitExceededError(f"The query is longer than the limit of {limits.max_query_length:,} characters.")
        with (
            self._acquire_cursor() as cursor,
            _enforce_memory_limit(cursor, limits.max_memory_bytes) as memory_exceeded,
        ):
            try:
                validate_query(cursor, query)
                cursor.execute(f"SET max_execution_time = {round(1000 * limits.timeout_seconds)}")
                cursor.execute(f"SET operator_memory_limit = '{limits.max_memory_bytes // 4}B'")
                cursor.execute("BEGIN TRANSACTION READ ONLY")
                reader = cursor.sql(query, params=parameters).to_arrow_reader(row_limit or _BATCH_SIZE_ROWS)
                return self._read_rows(reader, row_limit)
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                if memory_exceeded.is_set():
                    limit_gb = limits.max_memory_bytes / _BYTES_PER_GB
                    message = f"The query needs more memory than its limit of {limit_gb:.2g} GB."
                    raise LimitExceededError(message) from None
                if "maximum execution time" in str(error):  # DuckDB's message; Arrow's reader loses the error's type.
                    message = f"The query took longer than its limit of {limits.timeout_seconds} s."
                    raise LimitExceededError(message) from None
                raise StoreError(str(error)) from None

    def run_if_idle(self, action: Callable[[], None]) -> bool:
        """Call `action` unless a query is running, and return whether it was called. No query starts meanwhile."""
        with self._lock:
            if self._active_cursors:
                return False
            action()
            return True

    def close(self) -> None:
        """Interrupt the running queries and wait for them to end, so that the store can be closed."""
        for _ in range(self._limits.max_concurrent_queries):
            while not self._query_slots.acquire(timeout=_POLL_INTERVAL_SECONDS):
                with self._lock:
                    for cursor in self._active_cursors:
                        cursor.interrupt()

    @contextmanager
    def _acquire_cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Wait for a free query slot, and yield a cursor that is registered as active."""
        if not self._query_slots.acquire(timeout=self._limits.timeout_seconds):
            raise LimitExceededError("Other queries are still running. Try again later.")
        with closing(self._database.create_cursor()) as cursor:
            with self._lock:
                self._active_cursors.add(cursor)
            try:
                yield cursor
            finally:
                with self._lock:
                    self._active_cursors.remove(cursor)
                self._query_slots.release()

    def _read_rows(self, reader: pa.RecordBatchReader, row_limit: int | None) -> pa.Table:
        max_rows = self._limits.max_rows
        batches = []
        row_count = 0
        for batch in reader:
            batches.append(batch)
            row_count += len(batch)
            if row_count > max_rows:
                raise LimitExceededError(f"The result has more rows than its limit of {max_rows:,}. Add a LIMIT.")
            if row_limit and row_count >= row_limit:
                break
        return pa.Table.from_batches(batches, reader.schema)[:row_limit]


@contextmanager
def _enforce_memory_limit(cursor: duckdb.DuckDBPyConnection, max_growth_bytes: int) -> Iterator[threading.Event]:
    """Interrupt `cursor`, and set the yielded event, if the process grows by more than `max_growth_bytes`.

    DuckDB's `memory_limit` is unsuitable: the writer shares it, and reaching it during a checkpoint is fatal.
    """
    process = psutil.Process()
    max_resident_bytes = process.memory_info().rss + max_growth_bytes
    query_finished = threading.Event()
    limit_exceeded = threading.Event()

    def poll_memory() -> None:
        while not query_finished.wait(_POLL_INTERVAL_SECONDS):
            if process.memory_info().rss > max_resident_bytes:
                limit_exceeded.set()
                cursor.interrupt()

    polling_thread = threading.Thread(target=poll_memory, daemon=True)
    polling_thread.start()
    try:
        yield limit_exceeded
    finally:
        query_finished.set()
        polling_thread.join()
