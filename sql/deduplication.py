"""Deduplication of incoming events against each other and against the event log.

Incoming events have the columns of `EVENT_SCHEMA`, plus `stream_id` and `late`. Events with a message id are matched by
that id. Others are matched as a multiset, so that an event which really occurred twice is stored twice.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.sql.database import Database

INSERT_BATCH_SIZE_EVENTS = 500_000  # bounds the memory for joining and sorting the events of a file

_KEY_COLUMNS = ("stream_id", "time", "sender", "receiver")
_KEY_SQL = ", ".join(_KEY_COLUMNS)
# Events that differ in an optional column are distinct. A null there matches any value.
_OPTIONAL_COLUMNS = ("type", "weight")
_OPTIONAL_COLUMNS_MATCH_SQL = " AND ".join(
    f"coalesce(numbered.{name} = existing.{name}, true)" for name in _OPTIONAL_COLUMNS
)


def drop_duplicates_within_file(events: pa.Table) -> pa.Table:
    """Return a file's `events` with only the earliest one per stream, message id and receiver.

    Events without a message id are all retained.
    """
    if not _has_values(events, "message_id"):
        return events
    sorted_events = events.sort_by([("time", "ascending"), ("sender", "ascending"), ("position", "ascending")])
    groups = sorted_events.group_by(["stream", "message_id", "receiver"], use_threads=False)
    first_positions = groups.aggregate([("position", "first")])["position_first"]
    is_first = pc.is_in(events["position"], first_positions)
    return events.filter(pc.or_(is_first, events["message_id"].is_null()))


def drop_duplicate_messages(database: Database, incoming: pa.Table, window_events: int | None) -> pa.Table:
    """Return the events of `incoming` whose message id and receiver are new to `database`, each once.

    An on-time event replaces a stored late duplicate, which is deleted, so the order of arrival does not matter.
    Only the latest `window_events` events and those with an incoming timestamp are searched, or all if it is None.
    """
    if not _has_values(incoming, "message_id"):
        return incoming
    min_row_id = 0
    if window_events is not None:
        max_row_id = database.fetch_value("SELECT coalesce(max(rowid), 0) FROM stored_events")
        min_row_id = max_row_id - window_events
    new_events = database.execute(
        """WITH existing AS (
            SELECT rowid AS row_id, stream_id, message_id, receiver, late FROM stored_events WHERE rowid >= $1
            UNION ALL
            SELECT rowid, stream_id, message_id, receiver, late FROM stored_events
            WHERE rowid < $1 AND time IN (SELECT time FROM incoming)
        )
        SELECT incoming.*, existing.row_id AS replaced_row_id
        FROM incoming LEFT JOIN existing
            ON existing.stream_id = incoming.stream_id
            AND existing.message_id = incoming.message_id
            AND existing.receiver = incoming.receiver
        WHERE existing.row_id IS NULL OR (existing.late AND NOT incoming.late)
        QUALIFY incoming.message_id IS NULL OR 1 = row_number() OVER (
            PARTITION BY incoming.stream_id, incoming.message_id, incoming.receiver
            ORDER BY incoming.late, time, sender, position
        )""",
        min_row_id,
        incoming=incoming,
    )
    if _has_values(new_events, "replaced_row_id"):
        statement = "DELETE FROM stored_events WHERE rowid IN (SELECT replaced_row_id FROM new_events)"
        database.execute(statement, new_events=new_events)
    return new_events.drop_columns("replaced_row_id")


def insert_new_events(database: Database, incoming: pa.Table) -> Iterator[int]:
    """Insert the events of the file `incoming` that `database` lacks, and yield the number inserted per time range.

    If `incoming` has an event m times and the log has it n times, max(m - n, 0) rows are inserted.
    """
    incoming = drop_duplicate_messages(database, incoming, window_events=None)
    pa.default_memory_pool().release_unused()  # Return the file reader's buffers to the operating system.
    times = incoming["time"].to_numpy()
    range_starts = np.unique(np.sort(times)[::INSERT_BATCH_SIZE_EVENTS]).tolist()
    for start_time, end_time in pairwise([*range_starts, np.inf]):
        is_in_range = (times >= start_time) & (times < end_time)
        yield _insert_time_range(database, incoming.filter(is_in_range))


def drop_events_loaded_from_files(database: Database, incoming: pa.Table, feed_id: int) -> pa.Table:
    """Return the events of the topic batch `incoming` that no file has already added to `database`.

    Each matching stored event is assigned to `feed_id`, so that it matches only one of the topic's events.
    """
    select_numbered = _build_occurrence_select(incoming)
    keys_match = " AND ".join(f"numbered.{name} = existing.{name}" for name in (*_KEY_COLUMNS, "occurrence"))
    matches = database.execute(
        f"""WITH numbered AS ({select_numbered} FROM incoming), existing AS (
            {select_numbered}, rowid AS row_id FROM stored_events
            WHERE feed_id IS NULL AND time IN (SELECT time FROM incoming)
        )
        SELECT numbered.* EXCLUDE (occurrence), if(numbered.message_id != existing.message_id, NULL, row_id) AS row_id
        FROM numbered LEFT JOIN existing ON {_OPTIONAL_COLUMNS_MATCH_SQL} AND {keys_match}""",
        incoming=incoming,
    )
    database.execute(
        """UPDATE stored_events SET feed_id = ?, message_id = coalesce(stored_events.message_id, matches.message_id)
        FROM matches WHERE stored_events.rowid = matches.row_id""",
        feed_id,
        matches=matches,
    )
    return matches.filter(matches["row_id"].is_null()).drop_columns("row_id")


def _insert_time_range(database: Database, incoming: pa.Table) -> int:
    """Insert the new events of `incoming`, which has all of a file's events in a time range. Return their number."""
    time_range = pc.min_max(incoming["time"]).as_py()
    bounds = (time_range["min"], time_range["max"])
    if database.fetch_value("SELECT count(*) FROM stored_events WHERE time BETWEEN ? AND ?", *bounds) == 0:
        statement = f"INSERT INTO stored_events BY NAME FROM incoming ORDER BY {_KEY_SQL}"
        database.execute(statement, incoming=_to_batch_reader(incoming))
        return len(incoming)
    new_events = database.execute(
        f"""WITH incoming AS MATERIALIZED (FROM incoming_batches),
        numbered AS ({_build_occurrence_select(incoming)} FROM incoming),
        existing AS (
            SELECT {_KEY_SQL}, type, weight, count(*) AS event_count, count(message_id) AS message_id_count
            FROM stored_events WHERE time BETWEEN ? AND ? GROUP BY ALL
        ), duplicates AS (
            SELECT stream_id, position FROM numbered JOIN existing USING ({_KEY_SQL})
            WHERE {_OPTIONAL_COLUMNS_MATCH_SQL}
            GROUP BY stream_id, position, occurrence
            -- An incoming message id is new at this point, so it can only match a stored event without an id.
            HAVING occurrence <= sum(if(message_id IS NULL, event_count, event_count - message_id_count))
        )
        FROM incoming ANTI JOIN duplicates USING (stream_id, position) ORDER BY {_KEY_SQL}""",
        *bounds,
        incoming_batches=_to_batch_reader(incoming),
    )
    database.execute("INSERT INTO stored_events BY NAME FROM new_events", new_events=_to_batch_reader(new_events))
    return len(new_events)


def _build_occurrence_select(incoming: pa.Table) -> str:
    """Return a SELECT clause that adds `occurrence`, which numbers equal events from 1.

    Events are equal if they agree in the key columns, and in the optional columns for which `incoming` has values.
    """
    optional_columns = [name for name in _OPTIONAL_COLUMNS if _has_values(incoming, name)]
    partition_columns = ", ".join([*_KEY_COLUMNS, *optional_columns])
    return f"SELECT *, row_number() OVER (PARTITION BY {partition_columns} ORDER BY late, position) AS occurrence"


def _has_values(table: pa.Table, column_name: str) -> bool:
    return bool(table[column_name].null_count < len(table))


def _to_batch_reader(table: pa.Table) -> pa.RecordBatchReader:
    """Wrap `table` in a reader, which frees consumed batches. DuckDB would retain a table until the commit."""
    return pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches()))
