"""Access to one stream in a store: its properties, its actor table and its events."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from remwatch.engine.data.actor_table import ActorInterval, ActorTable
from remwatch.engine.errors import DataError, SettingsError, format_names, suggest_name
from remwatch.sql.database import Database, QueryRunner
from remwatch.sql.time_range import TimeRange

DEFAULT_STREAM = "default"
LATE_REASON = "late"
PAGE_ROWS = 500_000  # below the row limit of a query that a running monitor answers

_SELECT_EVENTS = "SELECT * EXCLUDE (stream_id, feed_id) FROM stored_events WHERE stream_id = ?"


@dataclass(eq=False)
class StoredStream:
    """A row of `stored_streams`."""

    stream_id: int
    name: str
    network: str
    has_datetimes: bool | None
    watermark: float
    last_file_event_time: float
    id_rule: Literal["auto", "exact"]

    @classmethod
    def _from_row(cls, row: dict[str, Any]) -> StoredStream:
        return cls(
            stream_id=row["stream_id"],
            name=row["name"],
            network=row["network"],
            has_datetimes=row["dated"],
            watermark=row["watermark"],
            last_file_event_time=row["files_until"],
            id_rule=row.get("id_rule", "exact"),  # a store of format 1 that is opened read-only has no such column
        )

    @classmethod
    def read_all(cls, store: QueryRunner) -> dict[str, StoredStream]:
        """Return the streams in `store` by name, oldest first."""
        rows = store.execute("FROM stored_streams ORDER BY stream_id").to_pylist()
        return {row["name"]: cls._from_row(row) for row in rows}

    @classmethod
    def resolve_name(cls, store: QueryRunner, name: str | None) -> str:
        """Return `name`, or by default the name of the only stream in `store`."""
        names = [name] if name else list(cls.read_all(store))
        if len(names) > 1:
            raise SettingsError(f"{store.path} holds the streams {format_names(names)}. Pick one with `stream`.")
        return names[0] if names else DEFAULT_STREAM

    @classmethod
    def find(cls, store: QueryRunner, name: str | None) -> StoredStream:
        """Return the stream `name`, or by default the only one. Raise `SettingsError` if `store` has no such stream."""
        name = cls.resolve_name(store, name)
        streams = cls.read_all(store)
        if name not in streams:
            raise SettingsError(f"{store.path} has no stream {name!r}. {suggest_name(name, streams)}")
        return streams[name]

    @classmethod
    def create(cls, database: Database, name: str, id_rule: str) -> StoredStream:
        """Add an empty stream called `name` that reads ids by `id_rule`."""
        insert = """INSERT INTO stored_streams (stream_id, name, id_rule)
            SELECT count(*) + 1, ?, ? FROM stored_streams RETURNING *"""
        return cls._from_row(database.execute(insert, name, id_rule).to_pylist()[0])

    def require_id_rule(self, id_rule: str | None) -> None:
        """Raise `SettingsError` if `id_rule` is given and differs from the stream's."""
        if id_rule not in (None, self.id_rule):
            raise SettingsError(
                f"The stream {self.name!r} was stored with `ids={self.id_rule!r}`, so it cannot be used with "
                f"`ids={id_rule!r}`: one person would become two actors. Keep the stream's rule, or load the original "
                "events into a new store."
            )

    def read_event_pages(self, store: QueryRunner, condition: str) -> Iterator[pa.Table]:
        """Yield, in pages, the events that meet the SQL `condition` on the columns of the view `events`."""
        max_rowid = store.fetch_value("SELECT max(rowid) FROM stored_events") or 0
        for start in range(0, max_rowid + 1, PAGE_ROWS):
            yield self.run_query(
                store,
                f"""SELECT * EXCLUDE (stream, time_at) FROM (
                    SELECT e.* EXCLUDE (stream_id, feed_id), name AS stream,
                        CASE WHEN dated THEN make_timestamp((time * 1e6)::BIGINT) END AS time_at
                    FROM stored_events e JOIN stored_streams USING (stream_id)
                    WHERE stream_id = {self.stream_id} AND e.rowid >= {start} AND e.rowid < {start + PAGE_ROWS}
                ) AS events WHERE {condition}""",
            )

    def run_query(self, store: QueryRunner, query: str) -> pa.Table:
        """Run a user's `query`, in which the views `events` and `actors` show only this stream."""
        condition = f"stream = (SELECT name FROM stored_streams WHERE stream_id = {self.stream_id})"
        views = f"events AS (FROM main.events WHERE {condition}), actors AS (FROM main.actors WHERE {condition})"
        return store.execute(f"WITH {views} {query}")

    def read_first_time(self, store: QueryRunner) -> float:
        """Return the time of the first event."""
        return float(store.fetch_value("SELECT min(time) FROM stored_events WHERE stream_id = ?", self.stream_id))

    def read_first_timely_time(self, store: QueryRunner) -> float:
        """Return the time of the first event that did not arrive late, or infinity if there is none."""
        query = "SELECT coalesce(min(time), 'infinity') FROM stored_events WHERE stream_id = ? AND NOT late"
        return float(store.fetch_value(query, self.stream_id))

    def read_optional_values(self, store: QueryRunner) -> pa.Table:
        """Return one row with a stored `weight`, `type` and `message_id`, each null if no event has one."""
        query = """SELECT any_value(weight) AS weight, any_value(type) AS type, any_value(message_id) AS message_id
            FROM stored_events WHERE stream_id = ? HAVING count(*) > 0"""
        return store.execute(query, self.stream_id)

    def read_dyads(self, database: Database) -> pa.Table:
        """Return the distinct pairs of sender and receiver."""
        return database.execute(
            "SELECT DISTINCT sender, receiver FROM stored_events WHERE stream_id = ?", self.stream_id
        )

    def count_file_actors(self, store: QueryRunner) -> int:
        """Count the actors in events from files. A count over a topic's events would change with each restart."""
        names = "SELECT unnest([sender, receiver]) AS name FROM stored_events WHERE stream_id = ? AND feed_id IS NULL"
        return int(store.fetch_value(f"SELECT count(DISTINCT name) FROM ({names})", self.stream_id))

    def read_events_since(self, database: Database, time: float, rows: int) -> Iterator[pa.Table]:
        """Yield the events from `time` on, in time order and in batches of `rows`."""
        return database.fetch_batches(
            f"{_SELECT_EVENTS} AND time >= ? ORDER BY time", self.stream_id, time, batch_size=rows
        )

    def count_timely_events_before(self, store: QueryRunner, time: float) -> int:
        """Count the events before `time` that did not arrive late."""
        query = "SELECT count(*) FROM stored_events WHERE stream_id = ? AND time < ? AND NOT late"
        return int(store.fetch_value(query, self.stream_id, time))

    def read_last_time(self, store: QueryRunner, files_only: bool = False) -> float:
        """Return the time of the last event that is not a timestamp outlier, among those from files if `files_only`."""
        return TimeRange.from_store(store, self.stream_id, files_only).end_time

    def write_exclusions(self, database: Database, events: pa.Table) -> None:
        """Write the column `excluded` of `events` to the stored events with the same time, sender and receiver."""
        database.execute(
            """UPDATE stored_events e SET excluded = f.excluded
            FROM (SELECT DISTINCT time, sender, receiver, excluded FROM flagged) f
            WHERE stream_id = ? AND e.time = f.time AND e.sender = f.sender AND e.receiver = f.receiver""",
            self.stream_id,
            flagged=events,
        )

    def read_actors(self, store: QueryRunner) -> ActorTable | None:
        """Return the stored actor table, or None if the stream has none."""
        query = "SELECT actor, since, until, attributes, mode FROM stored_actors WHERE stream_id = ?"
        rows = store.execute(query, self.stream_id).to_pylist()
        if not rows:
            return None
        intervals = []
        for row in rows:
            values = tuple(value for _, value in row["attributes"])
            intervals.append(ActorInterval(row["actor"], row["since"], row["until"], values, row["mode"]))
        return ActorTable.from_intervals([name for name, _ in rows[0]["attributes"]], intervals)

    def update_actors(self, database: Database, new_actors: ActorTable) -> bool:
        """Apply `new_actors` from the watermark on, as earlier results are final.

        Return whether that changed an existing actor table.
        """
        old_actors = self.read_actors(database)
        actors = old_actors.merge_update(new_actors, self.watermark) if old_actors else new_actors
        if actors == old_actors:
            return False
        actor_ids, since, until, value_rows, modes = zip(*actors.intervals, strict=True)
        attribute_maps = [list(zip(actors.columns, values, strict=True)) for values in value_rows]
        attributes = pa.array(attribute_maps, pa.map_(pa.string(), pa.string()))
        rows = pa.table({"actor": actor_ids, "since": since, "until": until, "attributes": attributes, "mode": modes})
        database.execute("DELETE FROM stored_actors WHERE stream_id = ?", self.stream_id)
        database.insert_rows("stored_actors", rows, stream_id=self.stream_id)
        return old_actors is not None

    def record_time_kind(self, database: Database, has_datetimes: bool) -> None:
        """Store `has_datetimes` with the first events. Afterwards, raise `DataError` if it differs."""
        if self.has_datetimes is None:
            self._update_column(database, "dated", has_datetimes)
            self.has_datetimes = has_datetimes
        elif self.has_datetimes != has_datetimes:
            stored_kind = "dates" if self.has_datetimes else "numbers"
            new_kind = "dates" if has_datetimes else "numbers"
            raise DataError(f"The stream {self.name!r} has {stored_kind} as times, and these events have {new_kind}.")

    def set_network(self, database: Database, network: str) -> None:
        """Store `network` as the stream's network type."""
        self._update_column(database, "network", network)
        self.network = network

    def advance_last_file_event_time(self, database: Database) -> None:
        """Move `files_until` up to the last stored event that came from a file."""
        self.last_file_event_time = max(self.last_file_event_time, self.read_last_time(database, files_only=True))
        self._update_column(database, "files_until", self.last_file_event_time)

    def _update_column(self, database: Database, column: str, value: object) -> None:
        database.execute(f"UPDATE stored_streams SET {column} = ? WHERE stream_id = ?", value, self.stream_id)


def advance_watermarks(database: Database, watermarks: Mapping[StoredStream, float]) -> None:
    """Raise the watermark of each stream to at least its value in `watermarks`, with one statement per value."""
    streams_by_watermark = defaultdict(list)
    for stream, watermark in watermarks.items():
        if stream.watermark < watermark:
            streams_by_watermark[watermark].append(stream)
    for watermark, streams in streams_by_watermark.items():
        stream_ids = ", ".join(str(stream.stream_id) for stream in streams)
        database.execute(f"UPDATE stored_streams SET watermark = ? WHERE stream_id IN ({stream_ids})", watermark)
        for stream in streams:
            stream.watermark = watermark


def count_events(store: QueryRunner) -> dict[int, Counter[str | None]]:
    """Count the events in `store` by stream id and exclusion reason. The reason None counts the included events."""
    counts: dict[int, Counter[str | None]] = defaultdict(Counter)
    query = f"""SELECT stream_id, if(late, '{LATE_REASON}', excluded) AS reason, count(*) AS n
        FROM stored_events GROUP BY ALL"""
    for row in store.execute(query).to_pylist():
        counts[row["stream_id"]][row["reason"]] = row["n"]
    return counts
