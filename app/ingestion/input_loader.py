"""Connection of a user's input (a file, a table, a store, a topic or pushed batches) to the store that receives it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from remwatch.connectors.formats.input_file import STANDARD_INPUT
from remwatch.connectors.formats.table_reader import TableSource, is_path
from remwatch.connectors.kafka.config import KafkaConfig
from remwatch.connectors.sources.urls import is_live_source
from remwatch.engine.data.events import DIRECTED
from remwatch.engine.errors import SettingsError, StoreError
from remwatch.ingestion.event_writer import EventWriter, IngestionSettings
from remwatch.ingestion.loader import (
    EventData,
    build_parse_options,
    build_sql_filter,
    read_actor_table,
    read_event_data,
)
from remwatch.progress import show_progress
from remwatch.settings.applicability import check_ingestion_settings, check_monitored_columns
from remwatch.sql import event_log
from remwatch.sql.database import is_store, open_for_writing, open_in_memory
from remwatch.sql.streams import StoredStream

if TYPE_CHECKING:
    from remwatch.connectors.kafka.client import Topic

PUSHED_INPUT = object()  # the input of a monitor that a program feeds

# The parse options in a file's digest, in order. `ids` is omitted, since a stream has only one rule.
_DIGEST_OPTION_NAMES = (
    "time",
    "sender",
    "receiver",
    "time_format",
    "message_id",
    "key",
    "weight",
    "type",
    "timezone",
    "clock_change",
    "decimal_mark",
    "receiver_separator",
    "two_mode",
    "actor_id",
)


class InputLoader:
    """Opens the streams of `writer` for `source`, and stores its events if it is bounded. Create it with `open_input`.

    Attributes:
        topic: The topic that `source` names, or None for another kind of input.
        is_bounded: Whether all events of `source` are available from the start.
    """

    def __init__(self, source: TableSource, writer: EventWriter, topic: Topic | None, data: EventData | None) -> None:
        self.writer = writer
        self.topic = topic
        self.is_bounded = _is_bounded(source)
        self._source = source
        self._data = data  # the events, if they were read before the store was opened

    def load_events(self) -> int:
        """Open or create the streams, store the new events of a bounded input, and return their number.

        Call it once, in a transaction.
        """
        writer = self.writer
        stream_name = writer.settings.stream
        existing = StoredStream.read_all(writer.database)
        writer.adopt_stream_properties([stream for stream in existing.values() if stream_name in (None, stream.name)])

        is_in_place = _is_target_store(self._source, writer.settings.store)
        data = self._read_unloaded_events() if self.is_bounded and not is_in_place else None
        writer.set_id_rule(data.id_rule if data else writer.id_rule)  # a copy of a stored stream keeps its rule
        writer.actors = data.actors if data else read_actor_table(writer.settings, writer.network)

        is_whole_store = is_in_place and len(existing) > 1 and not stream_name
        writer.has_multiple_streams = bool(writer.settings.key) or is_whole_store
        streams = list(existing.values()) if writer.has_multiple_streams else [self._find_stream(existing, is_in_place)]
        for stream in streams:
            writer.open_stream(stream, data.network if data else DIRECTED)
        return writer.write_file(data) if data else 0

    def _read_unloaded_events(self) -> EventData | None:
        """Return the input's events and record its digest, or return None if the same file has been loaded before."""
        writer = self.writer
        data = self._data
        self._data = None  # so that the memory is released after loading
        digest = _compute_file_digest(self._source, writer.settings)
        if digest:
            if event_log.is_file_loaded(writer.database, digest):
                return None
            event_log.mark_file_loaded(writer.database, digest)
        return data or read_event_data(self._source, writer.settings, writer.network)

    def _find_stream(self, existing: dict[str, StoredStream], is_in_place: bool) -> StoredStream:
        """Return the single stream that the settings select. It is created if missing, unless `is_in_place`."""
        writer = self.writer
        settings = writer.settings
        if is_in_place:
            stream = StoredStream.find(writer.database, settings.stream)
            check_monitored_columns(settings, stream.read_optional_values(writer.database))
            return stream
        name = StoredStream.resolve_name(writer.database, settings.stream)
        return existing.get(name) or StoredStream.create(writer.database, name, writer.id_rule)


@contextmanager
def open_input(
    source: TableSource, settings: IngestionSettings, kafka_config: KafkaConfig, deduplication_window_events: int
) -> Iterator[InputLoader]:
    """Open `settings.store`, or an in-memory store without one, and yield a loader for the events of `source`."""
    _validate_settings(source, settings)
    is_new_store = not (settings.store and settings.store.exists())
    with show_progress("Reading"):  # before the store is created, so that an invalid source leaves no empty store
        topic = _connect_topic(source, settings, kafka_config) if is_live_source(source) else None
        data = read_event_data(source, settings) if is_new_store and _is_bounded(source) else None
    with open_for_writing(settings.store) if settings.store else open_in_memory() as database:
        loader = InputLoader(source, EventWriter(database, settings, deduplication_window_events), topic, data)
        del data  # this generator must not keep the events in memory
        yield loader


def _validate_settings(source: TableSource, settings: IngestionSettings) -> None:
    filter_names = build_sql_filter(settings).setting_names
    if filter_names and not _is_bounded(source):
        raise SettingsError(
            f"A live stream is read whole. Drop {filter_names}, or store it and take a slice of the store."
        )
    if filter_names and _is_target_store(source, settings.store):
        raise SettingsError(
            f"A slice cannot go into the store that it comes from. Drop {filter_names}, or change `store`."
        )
    if settings.store and "?" in str(settings.store.resolve()):  # DuckDB would cut off the path of its log there
        raise StoreError(f"DuckDB cannot write a store whose path holds a question mark: {settings.store.resolve()}")
    check_ingestion_settings(settings, is_topic=is_live_source(source), is_bounded=_is_bounded(source))
    if settings.key and settings.stream:
        raise SettingsError("With `key`, the key's values name the streams. Drop `stream`.")


def _connect_topic(url: str, settings: IngestionSettings, config: KafkaConfig) -> Topic:
    from remwatch.connectors.kafka.client import Topic  # the Kafka client is slow to import

    topic = Topic.from_url(url, dict(settings), config)
    topic.require_existence()
    return topic


def _is_bounded(source: TableSource) -> bool:
    return source is not PUSHED_INPUT and not is_live_source(source)


def _is_target_store(source: TableSource, store: Path | None) -> bool:
    return store is not None and is_store(source) and Path(source).resolve() == store.resolve()


def _compute_file_digest(source: TableSource, settings: IngestionSettings) -> str | None:
    """Return a digest of the event file `source` and its parse options, or None for another kind of source.

    The hashed text is part of the store format.
    """
    if not is_path(source) or source == STANDARD_INPUT or is_store(source) or not Path(source).is_file():
        return None
    try:
        with Path(source).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError:  # the file reader reports it
        return None
    parse_options = build_parse_options(settings)
    options = {name: getattr(parse_options, name) for name in _DIGEST_OPTION_NAMES} | {"precedents": None}
    sql_filter = {"table": settings.table, "query": settings.query, "where": settings.where}
    digest.update(json.dumps([options, sql_filter, settings.stream]).encode())
    return digest.hexdigest()
