"""The time range of a stored stream, excluding trailing timestamp outliers."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine.data.events import MAX_TIMESTAMP_OUTLIERS, find_end_without_outliers
from remwatch.sql.database import QueryRunner

_ROWS_READ_PER_OUTLIER = 1000  # allows for tied timestamps among the latest events


@dataclass
class TimeRange:
    """A summary of a stream's timestamps that can be updated without reading the event log again."""

    first_time: float
    event_count: int
    last_times: list[float]  # the largest distinct timestamps, ascending

    @classmethod
    def from_store(cls, store: QueryRunner, stream_id: int, files_only: bool = False) -> TimeRange:
        """Read the time range of `stream_id` from `store`. With `files_only`, ignore events from live sources."""
        from_clause = "FROM stored_events WHERE stream_id = ?"
        if files_only:
            from_clause += " AND feed_id IS NULL"
        summary_query = f"SELECT coalesce(min(time), 'infinity') AS first_time, count(*) AS event_count {from_clause}"
        summary = store.fetch_rows(summary_query, stream_id)[0]
        # On a large store, a top-N query is much faster than SELECT DISTINCT.
        row_limit = _ROWS_READ_PER_OUTLIER * MAX_TIMESTAMP_OUTLIERS
        latest_events = store.execute(f"SELECT time {from_clause} ORDER BY time DESC LIMIT {row_limit}", stream_id)
        last_times = sorted(set(latest_events["time"].to_pylist()))
        return cls(summary["first_time"], summary["event_count"], last_times)

    def add_times(self, times: pa.ChunkedArray) -> None:
        """Update the summary with the `times` of new events, of which there must be at least one."""
        self.first_time = min(self.first_time, pc.min(times).as_py())
        self.event_count += len(times)
        retained_count = MAX_TIMESTAMP_OUTLIERS + 1
        self.last_times = np.union1d(self.last_times, times.to_numpy())[-retained_count:].tolist()

    @property
    def end_time(self) -> float:
        """The last timestamp that is not an outlier, or negative infinity for an empty stream."""
        if self.event_count == 0:
            return -math.inf
        return find_end_without_outliers(self.first_time, self.last_times, self.event_count)
