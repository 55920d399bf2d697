"""The stored state of a live source: its read position, its rejected messages and its inferred formats."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from remwatch.sql.database import Database

# The column of stored_feeds for each field of `SourcePosition`
_STATE_COLUMN_BY_FIELD = {
    "topic_id": "topic_id",
    "has_datetimes": "dated",
    "watermark": "watermark",
    "arrival_delay_seconds": "delay",
}
# The column of stored_offsets for each field of `PartitionState`
_PARTITION_COLUMN_BY_FIELD = {
    "partition_id": "partition_id",
    "next_offset": "next_offset",
    "leader_epoch": "leader_epoch",
    "reread_offset": "reread_offset",
    "clock": "clock",
    "mean_step": "stride",
    "pending_jump_time": "leap",
    "confirmation_count": "votes",
}


class StoredFeed:
    """The stored state of reading `topic` into the stream `stream_id`, or into one stream for each value of `key`.

    The constructor creates the row of stored_feeds if it is missing.
    """

    def __init__(self, database: Database, topic: str, stream_id: int | None, key: str | None) -> None:
        self._database = database
        self.id = _find_or_create_feed(database, topic, stream_id, key)
        query = f"SELECT {_build_select_list(_STATE_COLUMN_BY_FIELD)} FROM stored_feeds WHERE feed_id = ?"
        self.state: dict[str, Any] = database.fetch_rows(query, self.id)[0]
        self.live_since: float | None = database.fetch_value(
            "SELECT live_since FROM stored_feeds WHERE feed_id = ?", self.id
        )

    def read_partitions(self) -> pa.Table:
        """Return a table with a row for each partition and a column for each field of `PartitionState`."""
        query = f"SELECT {_build_select_list(_PARTITION_COLUMN_BY_FIELD)} FROM stored_offsets WHERE feed_id = ?"
        return self._database.execute(query, self.id)

    def count_rejected(self) -> int:
        """Count the stored rejected messages, including those of earlier runs."""
        return int(self._database.fetch_value("SELECT count(*) FROM stored_rejected WHERE feed_id = ?", self.id))

    def mark_live(self, event_time: float) -> None:
        """Store `event_time` as the time at which a monitor first caught up, unless one is stored already."""
        if self.live_since is None:
            self._database.execute("UPDATE stored_feeds SET live_since = ? WHERE feed_id = ?", event_time, self.id)
            self.live_since = event_time

    def save_position(self, state: dict[str, Any], partitions: pa.Table) -> None:
        """Store the position that was exported as `state` and `partitions`."""
        if state["topic_id"] != self.state["topic_id"]:
            self._database.execute("DELETE FROM stored_offsets WHERE feed_id = ?", self.id)
        if state != self.state:
            assignments = ", ".join(f"{_STATE_COLUMN_BY_FIELD[name]} = ?" for name in state)
            self._database.execute(f"UPDATE stored_feeds SET {assignments} WHERE feed_id = ?", *state.values(), self.id)
            self.state = state
        offsets = partitions.rename_columns([_PARTITION_COLUMN_BY_FIELD[name] for name in partitions.column_names])
        upsert = """MERGE INTO stored_offsets USING (SELECT *, ? AS feed_id FROM offsets) USING (feed_id, partition_id)
            WHEN MATCHED THEN UPDATE BY NAME WHEN NOT MATCHED THEN INSERT BY NAME"""
        self._database.execute(upsert, self.id, offsets=offsets)

    def delete_rejected(self, partition_id: int, start_offset: int, retained_prefix: str) -> None:
        """Delete the rejected messages of `partition_id` from `start_offset` on.

        Rows whose reason starts with `retained_prefix` are not deleted.
        """
        statement = """DELETE FROM stored_rejected
            WHERE feed_id = ? AND partition_id = ? AND message_offset >= ? AND NOT starts_with(reason, ?)"""
        self._database.execute(statement, self.id, partition_id, start_offset, retained_prefix)

    def insert_rejected(self, rejected: pa.Table) -> None:
        """Store the messages in `rejected`, which has `REJECTED_SCHEMA`."""
        self._database.insert_rows("stored_rejected", rejected, feed_id=self.id)


def _find_or_create_feed(database: Database, topic: str, stream_id: int | None, key: str | None) -> int:
    query = "SELECT feed_id FROM stored_feeds WHERE topic = ? AND stream_id IS NOT DISTINCT FROM ?"
    feed_id = database.fetch_value(query, topic, stream_id)
    if feed_id is None:
        insert = """INSERT INTO stored_feeds (feed_id, topic, stream_id, key)
            SELECT count(*) + 1, ?, ?, ? FROM stored_feeds RETURNING feed_id"""
        feed_id = database.fetch_value(insert, topic, stream_id, key)
    return int(feed_id)


def _build_select_list(column_by_field: Mapping[str, str]) -> str:
    return ", ".join(f"{column} AS {name}" for name, column in column_by_field.items())


def read_inferred_formats(database: Database, stream_id: int | None) -> dict[str, bool]:
    """Return the formats inferred from earlier batches of `stream_id`, which is None if a key selects the streams."""
    query = "SELECT question, answer FROM stored_precedents WHERE stream_id IS NOT DISTINCT FROM ?"
    return database.fetch_mapping(query, stream_id)


def insert_inferred_formats(database: Database, stream_id: int | None, formats: Mapping[str, bool]) -> None:
    """Store the newly inferred `formats` of `stream_id`, such as {"day first": True}."""
    for name, value in formats.items():
        database.execute("INSERT INTO stored_precedents VALUES (?, ?, ?)", stream_id, name, value)
