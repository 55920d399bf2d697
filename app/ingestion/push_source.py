"""The event source behind `Monitor.feed`, to which a program pushes its batches."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from threading import Event
from typing import override

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.formats.table_reader import TableSource
from remwatch.connectors.parsing.column_mapping import InferredFormats
from remwatch.connectors.parsing.numeric_times import NUMBER_FORMAT
from remwatch.connectors.parsing.schemas import INCOMING_EVENT_SCHEMA
from remwatch.connectors.sources.watermark import resolve_lateness
from remwatch.ingestion.event_source import EventSource, SourceBatch, compute_watermark
from remwatch.ingestion.event_writer import EventWriter
from remwatch.ingestion.loader import EventData, read_event_data
from remwatch.sql import event_log
from remwatch.sql.source_offsets import insert_inferred_formats, read_inferred_formats
from remwatch.sql.streams import StoredStream
from remwatch.sql.time_range import TimeRange

PUSH_FEED_ID = 0  # the ids of topics start at 1


@dataclass(frozen=True)
class PushPosition:
    """The formats that a pushed batch was the first to determine, and whether the batch ends the input."""

    new_formats: dict[str, bool] = field(default_factory=dict)
    is_final: bool = False


class PushSource(EventSource[PushPosition]):
    """A queue of pushed batches for the streams of `writer`. A stream's clock is its last time that is no outlier."""

    def __init__(self, writer: EventWriter, formats: InferredFormats, next_position: int) -> None:
        self._writer = writer
        self._formats = formats
        self._next_position = next_position
        self._batches: deque[SourceBatch[PushPosition]] = deque()
        self._time_ranges: dict[StoredStream, TimeRange] = {}
        self._backlog_end_time = -math.inf

    @classmethod
    def open(cls, writer: EventWriter) -> PushSource:
        """Return a source that continues after the stored events of `writer`. This requires an open transaction."""
        database = writer.database
        formats = InferredFormats(decisions=read_inferred_formats(database, writer.single_stream_id))
        formats.add_actors(writer.read_event_summary())
        source = cls(writer, formats, event_log.read_max_position(database) + 1)
        # Events from earlier runs count as a file's, so that pushing them again stores nothing twice.
        event_log.detach_feed_events(database, PUSH_FEED_ID)
        for stream in writer.streams.values():
            stream.advance_last_file_event_time(database)
            source._resume_stream(stream)
        return source

    @property
    @override
    def feed_id(self) -> int:
        return PUSH_FEED_ID

    @property
    @override
    def backlog_end_time(self) -> float:
        return self._backlog_end_time

    @property
    @override
    def live_since(self) -> float:
        return -math.inf

    def push_events(self, table: TableSource) -> None:
        """Parse `table`, and queue it as one batch. If that raises `InputError`, nothing has changed."""
        formats = replace(self._formats, decisions=dict(self._formats.decisions))
        data = self._parse_table(table, formats)
        new_formats = dict(formats.decisions.items() - self._formats.decisions.items())
        formats.add_actors(data.events)
        self._formats = formats
        events = self._assign_positions(data.events)
        self._batches.append(SourceBatch(events, data.has_datetimes, PushPosition(new_formats)))

    def end_input(self) -> None:
        """Queue a last batch, which advances the watermarks as if no lateness were allowed."""
        has_datetimes = bool(self._writer.has_datetimes)
        self._batches.append(
            SourceBatch(INCOMING_EVENT_SCHEMA.empty_table(), has_datetimes, PushPosition(is_final=True))
        )

    @override
    def read_batches(self, stop: Event) -> Iterator[SourceBatch[PushPosition]]:
        while self._batches and not stop.is_set():
            yield self._batches.popleft()

    @override
    def read_resume_watermark(self, stream: StoredStream) -> float:
        return self._compute_watermark(stream)

    @override
    def update_watermarks(
        self, batch: SourceBatch[PushPosition], events_by_stream: Mapping[StoredStream, pa.Table]
    ) -> dict[StoredStream, float]:
        if batch.position.is_final:
            return {stream: compute_watermark(stream, times.end_time) for stream, times in self._time_ranges.items()}
        for stream, events in events_by_stream.items():
            time_range = self._time_ranges.setdefault(stream, TimeRange(math.inf, 0, []))
            time_range.add_times(events["time"])
        return {stream: self._compute_watermark(stream) for stream in events_by_stream}

    @override
    def save_position(self, batch: SourceBatch[PushPosition]) -> None:
        insert_inferred_formats(self._writer.database, self._writer.single_stream_id, batch.position.new_formats)

    def _resume_stream(self, stream: StoredStream) -> None:
        time_range = TimeRange.from_store(self._writer.database, stream.stream_id)
        self._time_ranges[stream] = time_range
        self._backlog_end_time = max(self._backlog_end_time, compute_watermark(stream, time_range.end_time))

    def _compute_watermark(self, stream: StoredStream) -> float:
        lateness = resolve_lateness(self._writer.lateness, stream.has_datetimes)
        return compute_watermark(stream, self._time_ranges[stream].end_time, lateness)

    def _parse_table(self, table: TableSource, formats: InferredFormats) -> EventData:
        """Read the events of `table`, and add the formats that they determine to `formats`."""
        writer = self._writer
        overrides: dict[str, object] = {"actors": None}  # the actor table has been read already
        if writer.has_datetimes is False:  # otherwise a later batch could be read as datetimes because of its range
            overrides["time_format"] = NUMBER_FORMAT
        data = read_event_data(table, writer.settings.model_copy(update=overrides), writer.network, formats)
        writer.require_time_kind(data.has_datetimes)
        return data

    def _assign_positions(self, events: pa.Table) -> pa.Table:
        """Return `events` with positions that continue those of the previous batch, as in a single file."""
        positions = pc.add(events["position"], self._next_position)
        self._next_position = pc.max(positions).as_py() + 1
        return events.set_column(events.column_names.index("position"), "position", positions)
