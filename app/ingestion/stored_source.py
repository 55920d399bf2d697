"""The event source that replays the store's own log. Files are loaded first, and monitored through it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from threading import Event
from typing import override

import pyarrow as pa

from remwatch.engine.data.events import EVENT_SCHEMA, get_max_time
from remwatch.ingestion.event_source import EventSource, SourceBatch, compute_watermark
from remwatch.progress import show_progress
from remwatch.sql.database import Database
from remwatch.sql.streams import StoredStream


@dataclass(frozen=True)
class ReplayRange:
    """The events of `stream` from `start_time` on, after which its watermark is `end_watermark`."""

    stream: StoredStream
    start_time: float
    end_watermark: float
    event_count: int | None = None  # an estimate, for the progress bar


class StoredSource(EventSource[float]):
    """Yields ranges of the log in `database`, in time order and in batches of `batch_size` events.

    The position of a batch is the watermark after it.
    """

    def __init__(self, database: Database, batch_size: int) -> None:
        self._database = database
        self._batch_size = batch_size
        self._range: ReplayRange | None = None

    @property
    @override
    def feed_id(self) -> None:
        return None

    @property
    def is_exhausted(self) -> bool:
        """Whether all events of the selected range have been yielded."""
        return self._range is None

    def select_range(self, replay_range: ReplayRange) -> None:
        """Make `read_batches` yield the events of `replay_range`, and then an empty batch with its end watermark."""
        self._range = replay_range

    @override
    def read_batches(self, stop: Event) -> Iterator[SourceBatch[float]]:
        if self._range is None:
            return
        stream = self._range.stream
        end_watermark = self._range.end_watermark
        with show_progress("Replaying", self._range.event_count) as advance_progress:
            for events in stream.read_events_since(self._database, self._range.start_time, self._batch_size):
                if stop.is_set():
                    return
                yield _create_batch(stream, events, min(get_max_time(events), end_watermark))
                advance_progress(len(events))
        self._range = None
        yield create_watermark_batch(stream, end_watermark)

    @override
    def read_resume_watermark(self, stream: StoredStream) -> float:
        return compute_watermark(stream, stream.read_last_time(self._database))

    @override
    def update_watermarks(
        self, batch: SourceBatch[float], events_by_stream: Mapping[StoredStream, pa.Table]
    ) -> dict[StoredStream, float]:
        assert batch.stored_stream
        return {batch.stored_stream: batch.position}


def create_watermark_batch(stream: StoredStream, watermark: float) -> SourceBatch[float]:
    """Return a batch of a `StoredSource` that has no events, and advances `stream` to `watermark`."""
    return _create_batch(stream, EVENT_SCHEMA.empty_table(), watermark)


def _create_batch(stream: StoredStream, events: pa.Table, watermark: float) -> SourceBatch[float]:
    return SourceBatch(events, bool(stream.has_datetimes), watermark, stored_stream=stream)
