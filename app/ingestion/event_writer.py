"""The write path into the event log: assignment to streams, late flags, deduplication and insertion."""

import logging
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.decoders.base import MAX_STREAMS
from remwatch.connectors.parsing.actor_ids import DEFAULT_ID_RULE, IdRule
from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.events import DIRECTED
from remwatch.engine.errors import LimitExceededError
from remwatch.formatting.values import format_timestamp
from remwatch.ingestion.event_source import EventSource, SourceBatch
from remwatch.ingestion.loader import EventData, replace_id_rule, resolve_network
from remwatch.progress import track_progress
from remwatch.settings.monitor import WatchSettings
from remwatch.settings.sources import LoadSettings
from remwatch.sql import deduplication, event_log
from remwatch.sql.database import Database
from remwatch.sql.streams import StoredStream

type IngestionSettings = LoadSettings | WatchSettings

_SETTINGS_WITH_IDS = ("actors", "dyads", "allowed", "terms")

logger = logging.getLogger(__name__)


class EventWriter:
    """Writes events to the streams of `database` that `settings` select. Methods that write need an open transaction.

    The id of a live message is looked up among the latest `deduplication_window_events` events.

    Attributes:
        settings: The settings with the id rule of the streams, once that is known. All input is read with these.
        streams: The open streams by name, in the order in which they were opened. A key adds streams as they appear.
        has_multiple_streams: Whether results have to name their stream.
        actors: The actor table as it was given. A stream's own table also reflects earlier versions.
    """

    def __init__(self, database: Database, settings: IngestionSettings, deduplication_window_events: int) -> None:
        self.database = database
        self.streams: dict[str, StoredStream] = {}
        self.has_multiple_streams = False
        self.actors: ActorTable | None = None
        self.network = resolve_network(settings)
        self.settings = settings
        self._deduplication_window_events = deduplication_window_events
        self._streams_by_id: dict[int, StoredStream] = {}

    @property
    def id_rule(self) -> IdRule:
        """The rule by which the streams normalize actor ids."""
        return self.settings.ids or DEFAULT_ID_RULE

    @property
    def lateness(self) -> float | None:
        """The allowed lateness in units of event time, or None for the default."""
        return None if self.settings.lateness is None else float(self.settings.lateness)

    @property
    def has_datetimes(self) -> bool | None:
        """Whether the times are datetimes, or None until there is an event."""
        for stream in self.streams.values():
            if stream.has_datetimes is not None:
                return stream.has_datetimes
        return None

    @property
    def single_stream_id(self) -> int | None:
        """The id of the stream to which all events go, or None if a key selects the streams."""
        return None if self.settings.key else next(iter(self._streams_by_id))

    def adopt_stream_properties(self, streams: Sequence[StoredStream]) -> None:
        """Use the network type and id rule of the existing `streams`. Raise `SettingsError` if the settings differ."""
        for stream in streams:
            self.network = resolve_network(self.settings, stream.network)
            stream.require_id_rule(self.settings.ids)
        if streams:
            self.set_id_rule(streams[0].id_rule)

    def set_id_rule(self, id_rule: IdRule) -> None:
        """Read all further input with `id_rule`, and give it to new streams."""
        self.settings = replace_id_rule(self.settings, id_rule)

    def open_stream(self, stream: StoredStream, network: str = DIRECTED) -> None:
        """Add `stream` to the open streams, and give it the actor table and, unless it has one, the type `network`."""
        if any(getattr(self.settings, name, None) is not None for name in _SETTINGS_WITH_IDS):
            stream.require_id_rule(self.id_rule)  # these settings are read once for all streams
        self.streams[stream.name] = stream
        self._streams_by_id[stream.stream_id] = stream
        network = resolve_network(self.settings, stream.network if network == DIRECTED else network)
        if network != stream.network:
            stream.set_network(self.database, network)
        self._write_actors(stream)

    def require_time_kind(self, has_datetimes: bool) -> None:
        """Raise `DataError` if a stream's kind of time is known, and is not the one that `has_datetimes` states."""
        for stream in self.streams.values():
            if stream.has_datetimes is not None:
                stream.record_time_kind(self.database, has_datetimes)

    def write_file(self, data: EventData) -> int:
        """Store the events of the complete file `data` that the log lacks, and return their number."""
        incoming, streams = self._assign_streams(data.events, data.has_datetimes)
        added_count = sum(track_progress(deduplication.insert_new_events(self.database, incoming), "Storing"))
        for stream in streams:
            stream.advance_last_file_event_time(self.database)
        logger.debug("Stored %d of the %d events of a file.", added_count, len(incoming))
        return added_count

    def select_new_events(self, source: EventSource[Any], batch: SourceBatch[Any]) -> pa.Table:
        """Return the events in the `batch` of `source` that the log lacks, with the columns `stream_id` and `late`."""
        assert source.feed_id is not None
        incoming, streams = self._assign_streams(batch.events, batch.has_datetimes)
        incoming = deduplication.drop_duplicate_messages(self.database, incoming, self._deduplication_window_events)
        if len(incoming) and pc.min(incoming["time"]).as_py() <= max(stream.last_file_event_time for stream in streams):
            return deduplication.drop_events_loaded_from_files(self.database, incoming, source.feed_id)
        return incoming

    def write_batch(self, source: EventSource[Any], batch: SourceBatch[Any], new_events: pa.Table) -> None:
        """Store the `new_events` that were selected from `batch`, and the position of `source` after it."""
        assert source.feed_id is not None
        event_log.insert_feed_events(self.database, new_events, source.feed_id)
        source.save_position(batch)
        logger.debug("Stored %d of the %d events of a batch.", len(new_events), len(batch.events))

    def split_by_stream(self, events: pa.Table) -> dict[StoredStream, pa.Table]:
        """Return the rows of `events` by stream, in the order of the column `stream_id`."""
        if not len(events):
            return {}
        stream_ids = events["stream_id"].to_numpy()
        if stream_ids.min() < stream_ids.max():
            order = stream_ids.argsort(kind="stable")
            events = events.take(order)
            stream_ids = stream_ids[order]
        boundaries = np.flatnonzero(np.diff(stream_ids)) + 1
        row_ranges = pairwise([0, *boundaries.tolist(), len(events)])
        return {self._streams_by_id[int(stream_ids[start])]: events[start:stop] for start, stop in row_ranges}

    def read_event_summary(self) -> pa.Table:
        """Return each stored combination of sender, receiver and type, with its first time."""
        return event_log.read_event_summary(self.database, self.streams.values())

    def update_actors(self, actors: ActorTable) -> bool:
        """Write `actors` to all streams, and return whether it differs from the previous table."""
        if actors == self.actors:
            return False
        self.actors = actors
        for stream in self.streams.values():
            self._write_actors(stream)
        return True

    def _write_actors(self, stream: StoredStream) -> None:
        if not self.actors:
            return
        has_changed = stream.update_actors(self.database, self.actors)
        if has_changed and stream.watermark > -math.inf:
            since = format_timestamp(stream.watermark, bool(stream.has_datetimes))
            logger.info("The new actor table of %r holds from %s on; earlier results stand.", stream.name, since)

    def _assign_streams(self, events: pa.Table, has_datetimes: bool) -> tuple[pa.Table, list[StoredStream]]:
        """Return `events` with stream ids and flagged as late where before a watermark, and the streams they go to."""
        if self.settings.key:
            encoded = events["stream"].combine_chunks().dictionary_encode()
            names = encoded.dictionary.to_pylist()
            name_indices = encoded.indices.to_numpy()
        else:
            names = list(self.streams) if len(events) else []
            name_indices = np.zeros(len(events), np.int8)
        self._create_missing_streams(names)
        streams = [self.streams[name] for name in names]
        for stream in streams:
            stream.require_id_rule(self.id_rule)
            stream.record_time_kind(self.database, has_datetimes)
        stream_ids = np.array([stream.stream_id for stream in streams], np.int32)[name_indices]
        watermarks = np.array([stream.watermark for stream in streams])[name_indices]
        is_before_watermark = pa.array(events["time"].to_numpy() < watermarks, pa.bool_())
        is_late = pc.or_(events["late"], is_before_watermark)
        events = events.drop_columns(["stream", "late"])
        return events.append_column("stream_id", [stream_ids]).append_column("late", is_late), streams

    def _create_missing_streams(self, names: Sequence[str]) -> None:
        missing_names = set(names) - self.streams.keys()
        stream_count = len(self.streams) + len(missing_names)
        if stream_count > MAX_STREAMS:
            raise LimitExceededError(f"`key` makes {stream_count:,} streams; the limit is {MAX_STREAMS:,}.")
        for name in sorted(missing_names):
            self.open_stream(StoredStream.create(self.database, name, self.id_rule))
