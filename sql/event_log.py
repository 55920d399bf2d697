"""Statements on the event log that are not confined to one stream, and the digests of the files loaded into it."""

from collections.abc import Iterable

import pyarrow as pa

from remwatch.sql.database import Database
from remwatch.sql.streams import StoredStream


def insert_feed_events(database: Database, events: pa.Table, feed_id: int) -> None:
    """Append `events`, which come from the feed `feed_id`, to the log."""
    database.insert_rows("stored_events", events, feed_id=feed_id)


def detach_feed_events(database: Database, feed_id: int) -> None:
    """Mark the events of `feed_id` as loaded from a file, so that incoming events are deduplicated against them."""
    database.execute("UPDATE stored_events SET feed_id = NULL WHERE feed_id = ?", feed_id)


def read_max_position(database: Database) -> int:
    """Return the largest `position` in the log, or 0 if the log is empty."""
    return int(database.fetch_value("SELECT max(position) FROM stored_events") or 0)


def read_event_summary(database: Database, streams: Iterable[StoredStream]) -> pa.Table:
    """Return each combination of sender, receiver and type in `streams`, with its first time."""
    query = "SELECT min(time) AS time, sender, receiver, type FROM stored_events WHERE stream_id IN ? GROUP BY ALL"
    return database.execute(query, [stream.stream_id for stream in streams])


def is_file_loaded(database: Database, digest: str) -> bool:
    """Return whether the file with `digest` has been loaded."""
    return bool(database.fetch_value("FROM stored_files WHERE digest = ?", digest))


def mark_file_loaded(database: Database, digest: str) -> None:
    """Record that the file with `digest` has been loaded."""
    database.execute("INSERT INTO stored_files VALUES (?)", digest)
