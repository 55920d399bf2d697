"""Queries on whether stored times are datetimes or bare numbers, and the reset of a feed that had the wrong kind."""

import json
import math
from collections.abc import Sequence

from remwatch.sql.database import Database, QueryRunner
from remwatch.sql.streams import StoredStream

_MAX_COUNTED_EVENTS = 100_000
_OUTVOTED_REASON = "the time is not of the same type as most others; the payload lists the events of this offset"


def read_vote_counts(database: Database, feed_id: int) -> dict[str, int] | None:
    """Return the row of `stored_time_kind_votes` for `feed_id`, or None if there is none."""
    rows = database.fetch_rows("SELECT * EXCLUDE (feed_id) FROM stored_time_kind_votes WHERE feed_id = ?", feed_id)
    return rows[0] if rows else None


def write_vote_counts(
    database: Database, feed_id: int, datetime_count: int, number_count: int, previous_majority: int
) -> None:
    """Replace the row of `stored_time_kind_votes` for `feed_id`."""
    database.execute("DELETE FROM stored_time_kind_votes WHERE feed_id = ?", feed_id)
    insert = "INSERT INTO stored_time_kind_votes VALUES (?, ?, ?, ?)"
    database.execute(insert, feed_id, datetime_count, number_count, previous_majority)


def count_stored_messages(database: Database, feed_id: int) -> int:
    """Return a lower bound on the number of messages whose events `feed_id` has stored. Small counts are exact."""
    query = "SELECT count(DISTINCT (position, time, sender)) FROM (FROM stored_events WHERE feed_id = ? LIMIT ?)"
    return int(database.fetch_value(query, feed_id, _MAX_COUNTED_EVENTS))


def has_other_sources(database: Database, feed_id: int, streams: Sequence[StoredStream]) -> bool:
    """Return whether a file, or a feed other than `feed_id`, has added events to any of `streams`."""
    if any(stream.last_file_event_time > -math.inf for stream in streams):
        return True
    query = """SELECT EXISTS (
        FROM stored_events WHERE list_contains(?::INTEGER[], stream_id) AND feed_id IS DISTINCT FROM ?
    )"""
    return bool(database.fetch_value(query, [stream.stream_id for stream in streams], feed_id))


def has_bare_numbers_from(store: QueryRunner, stream_name: str | None, min_time: float) -> bool:
    """Return whether most times of the stream `stream_name`, or of all if None, are bare numbers from `min_time` up."""
    streams = StoredStream.read_all(store).values()
    stream_ids = [
        stream.stream_id for stream in streams if stream.has_datetimes is False and stream_name in (None, stream.name)
    ]
    if not stream_ids:
        return False
    query = f"""SELECT 2 * count_if(time >= ?) > count(*) FROM stored_events
        WHERE stream_id IN ({", ".join(map(str, stream_ids))})"""
    return bool(store.fetch_value(query, min_time))


def reset_feed(database: Database, feed_id: int, streams: Sequence[StoredStream], has_datetimes: bool) -> None:
    """Reject the events that `feed_id` has stored in `streams`, so that its topic is read again with `has_datetimes`.

    Each partition is marked for rereading from its start. That replaces the rejected messages which the topic still
    has, and leaves the others in the store.
    """
    # An event does not record its partition, so it gets a row for each partition that has reached its offset.
    insert = """INSERT INTO stored_rejected
        SELECT feed_id, partition_id, position, ?, encode(to_json(list({
            'time': time, 'sender': sender, 'receiver': receiver, 'weight': weight, 'type': type, 'id': message_id
        }))::VARCHAR)
        FROM stored_events JOIN stored_offsets USING (feed_id)
        WHERE feed_id = ? AND position < next_offset GROUP BY feed_id, partition_id, position"""
    database.execute(insert, _OUTVOTED_REASON, feed_id)
    database.execute("DELETE FROM stored_events WHERE feed_id = ?", feed_id)
    update = """UPDATE stored_offsets SET reread_offset = 0, clock = '-inf', stride = 0, leap = 'inf', votes = 0
        WHERE feed_id = ?"""
    database.execute(update, feed_id)
    update = "UPDATE stored_feeds SET dated = ?, watermark = ?, live_since = NULL, delay = NULL WHERE feed_id = ?"
    database.execute(update, has_datetimes, -math.inf, feed_id)
    for stream in streams:
        stream.has_datetimes = has_datetimes
        stream.watermark = -math.inf
        update = "UPDATE stored_streams SET dated = ?, watermark = ? WHERE stream_id = ?"
        database.execute(update, stream.has_datetimes, stream.watermark, stream.stream_id)
        _retire_monitor_runs(database, stream.stream_id)


def _retire_monitor_runs(database: Database, stream_id: int) -> None:
    """Delete the windows of the monitor runs of `stream_id`, and change their keys so that none is resumed.

    The rows stay, because run numbers are consecutive and identify snapshots.
    """
    query = "SELECT run, settings FROM stored_runs WHERE command = 'watch' AND stream_id = ?"
    for run, settings in database.fetch_mapping(query, stream_id).items():
        retired_settings = json.dumps(json.loads(settings) | {"discarded": True})
        database.execute("UPDATE stored_runs SET settings = ? WHERE run = ?", retired_settings, run)
        for table in ("stored_estimates", "stored_tests"):
            database.execute(f"DELETE FROM {table} WHERE run = ?", run)
