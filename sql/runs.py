"""Runs and their stored results. A monitor appends to its run, and a batch command replaces its run's results."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from remwatch.engine.errors import InputError, StoreError
from remwatch.sql.database import Database, is_store, open_for_writing
from remwatch.sql.remote_store import RemoteStore, open_query_runner
from remwatch.sql.streams import StoredStream

# The values of the column `series` for estimates that are not windows.
WHOLE_PERIOD_SERIES = "whole period"
GROUPS_SERIES = "groups"

_RESULT_NAMES = ("estimates", "tests", "alerts", "statistics")  # each has a table stored_<name>
_WRITE_PERMISSION_BITS = 0o222


class StoredRun:
    """The monitor run with the key (`stream_id`, `model`, `settings`), which is created if `database` has none.

    `version` is the remwatch version to record for a new run. `final_window_count` is the number of final windows
    that were stored when this object was created.
    """

    def __init__(self, database: Database, stream_id: int, model: str, settings: str, version: str) -> None:
        self._database = database
        self.id = _get_or_create_run(database, "watch", stream_id, model, settings, version)
        query = "SELECT coalesce(max(window_index) + 1, 0) FROM stored_estimates WHERE run = ? AND NOT provisional"
        self.final_window_count: int = database.fetch_value(query, self.id)
        self._may_have_provisional_rows = True

    def save_results(self, estimates: pa.Table, tests: pa.Table, provisional: bool) -> None:
        """Delete the run's provisional results, then append `estimates` and `tests` with the flag `provisional`."""
        for table, rows in (("stored_estimates", estimates), ("stored_tests", tests)):
            if self._may_have_provisional_rows:
                self._database.execute(f"DELETE FROM {table} WHERE run = ? AND provisional", self.id)
            self._database.insert_rows(table, rows, run=self.id, provisional=provisional)
        self._may_have_provisional_rows = provisional

    def fetch_selected_width(self) -> float | None:
        """Return the window width that the monitor selected automatically, or None if it has selected none."""
        width: float | None = self._database.fetch_value("SELECT width FROM stored_runs WHERE run = ?", self.id)
        return width

    def save_selected_parameters(self, width: float | None, half_life: float | None) -> None:
        """Store the automatically selected `width` and `half_life`. Pass None for a value that the user has set."""
        self._database.execute(
            "UPDATE stored_runs SET width = ?, half_life = ? WHERE run = ?", width, half_life, self.id
        )

    def fetch_latest_estimates(self) -> dict[str, float]:
        """Return each effect's estimate in the last final window that has one."""
        query = """SELECT effect, arg_max(estimate, window_index) FROM stored_estimates
            WHERE run = ? AND NOT provisional AND estimate IS NOT NULL GROUP BY effect"""
        return self._database.fetch_mapping(query, self.id)


@dataclass(frozen=True)
class StreamVersion:
    """The state of a stored stream when a batch command read it. A later change makes the command's run outdated."""

    path: Path
    stream_id: int
    event_count: int
    actors_stamp: str | None
    is_locked_by_monitor: bool

    @classmethod
    def from_source(cls, source: object, stream: str | None) -> StreamVersion | None:
        """Return the state of `stream` in `source`, or None unless `source` is a readable store with that stream.

        Errors are not raised here, because the code that reads the events reports them.
        """
        if not is_store(source):
            return None
        path = Path(str(source))
        query = """SELECT (SELECT count(*) FROM stored_events WHERE stream_id = $1) AS event_count,
            (SELECT min(stamp)::VARCHAR FROM stored_actors WHERE stream_id = $1) AS actors_stamp"""
        try:
            with open_query_runner(path) as store:
                stream_id = StoredStream.find(store, stream).stream_id
                state = store.fetch_rows(query, stream_id)[0]
        except InputError:
            return None
        return cls(path, stream_id, state["event_count"], state["actors_stamp"], isinstance(store, RemoteStore))


def save_batch_run(
    origin: StreamVersion,
    command: str,
    model: str,
    settings: str,
    version: str,
    results: Mapping[str, Iterable[pa.Table]],
) -> int:
    """Replace the results of the run (`command`, `model`, `settings`) of the stream `origin`, and return the run id.

    `results` maps "estimates", "tests", "alerts" or "statistics" to batches of rows. `version` is the remwatch version
    to record. Raise `StoreError` if the store cannot be written.
    """
    if origin.is_locked_by_monitor:
        raise StoreError(f"A monitor holds {origin.path}.")
    if not _is_writable(origin.path):
        raise StoreError(f"{origin.path} is read-only or gone.")
    with open_for_writing(origin.path) as database, database.transaction():
        run_id = _get_or_create_run(database, command, origin.stream_id, model, settings, version)
        statement = "UPDATE stored_runs SET version = ?, saved_at = ?, log_events = ?, actors_stamp = ? WHERE run = ?"
        saved_at = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
        database.execute(statement, version, saved_at, origin.event_count, origin.actors_stamp, run_id)
        for name in _RESULT_NAMES:
            database.execute(f"DELETE FROM stored_{name} WHERE run = ?", run_id)
            for rows in results.get(name, ()):
                database.insert_rows(f"stored_{name}", rows, run=run_id)
    return run_id


def _is_writable(path: Path) -> bool:
    """Return whether `path` can be written. The mode is checked too, because `os.access` ignores it for root."""
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & _WRITE_PERMISSION_BITS)


def _get_or_create_run(
    database: Database, command: str, stream_id: int, model: str, settings: str, version: str
) -> int:
    run_key = (command, stream_id, model, settings)
    query = "SELECT run FROM stored_runs WHERE (command, stream_id, model, settings) = (?, ?, ?, ?)"
    run_id = database.fetch_value(query, *run_key)
    if run_id is None:
        statement = """INSERT INTO stored_runs (run, command, stream_id, model, settings, version)
            SELECT count(*) + 1, ?, ?, ?, ?, ? FROM stored_runs RETURNING run"""
        run_id = database.fetch_value(statement, *run_key, version)
    return int(run_id)
