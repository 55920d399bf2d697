"""The functions `load` and `query`, which write events to a store and read from it."""

import os
from dataclasses import dataclass
from threading import Event
from typing import Any

import pyarrow as pa

from remwatch.connectors.formats.table_reader import TableSource
from remwatch.ingestion.event_source import EventSource
from remwatch.ingestion.event_writer import EventWriter
from remwatch.ingestion.input_loader import open_input
from remwatch.ingestion.stored_time_format import with_stored_time_format
from remwatch.monitoring.config import DEFAULT_CONFIG, MonitorConfig
from remwatch.progress import show_progress
from remwatch.settings.base import document_settings
from remwatch.settings.sources import LoadSettings
from remwatch.sql.remote_store import open_query_runner, run_query
from remwatch.sql.streams import count_events

CACHE_EVICTION_INTERVAL_EVENTS = 1_000_000


@dataclass(frozen=True)
class Loaded:
    """The outcome of `load`.

    Attributes:
        streams: The names of the streams that were loaded.
        added: The number of events that this call stored.
        held: The number of events that these streams now have.
        rejected: The number of a topic's messages that this call rejected.
    """

    streams: list[str]
    added: int
    held: int
    rejected: int


@document_settings(LoadSettings)
def load(source: TableSource, store: str | os.PathLike[str], stop: Event | None = None, **settings: Any) -> Loaded:
    """Add to `store` the events of `source` that it does not hold yet.

    Args:
        source: A file, a table in memory, another store, or a topic, which is read to its current end.
        store: The path of a .duckdb file, which is created if it is missing.
        stop: An event that another thread sets to stop reading a topic early.
        **settings: See below.

    Example:
        summary = remwatch.load("mail.csv", "mail.duckdb")
        print(summary.added)
    """
    return load_with_config(DEFAULT_CONFIG, source, store, stop, **settings)


def load_with_config(
    config: MonitorConfig,
    source: TableSource,
    store: str | os.PathLike[str],
    stop: Event | None = None,
    **settings: Any,
) -> Loaded:
    """Run `load` with the tuning values in `config`."""
    load_settings = with_stored_time_format(LoadSettings.from_keywords(store=store, **settings), store, source)
    with (
        show_progress("Loading"),
        open_input(source, load_settings, config.kafka, config.deduplication_window_events) as loader,
    ):
        writer = loader.writer
        with writer.database.transaction():
            added_count = loader.load_events()
        rejected_count = 0
        if loader.topic:
            from remwatch.ingestion.kafka_source import KafkaSource  # numba and the Kafka client are slow to import

            with writer.database.transaction():
                kafka_source = KafkaSource.open(loader.topic, writer)
            added_count = _store_batches(kafka_source, writer, stop or Event())
            rejected_count = kafka_source.run_rejected_count
        counts_by_stream_id = count_events(writer.database)
        stored_count = sum(counts_by_stream_id[stream.stream_id].total() for stream in writer.streams.values())
        return Loaded(list(writer.streams), added_count, stored_count, rejected_count)


def query(store: str | os.PathLike[str], sql: str) -> pa.Table:
    """Run the read-only statement `sql` on `store`, and return its result. If a monitor holds the store, it answers.

    Example:
        remwatch.query("mail.duckdb", "SELECT sender, count(*) FROM events GROUP BY ALL").to_pylist()
    """
    with open_query_runner(store) as query_runner:
        return run_query(query_runner, sql)


def _store_batches(source: EventSource[Any], writer: EventWriter, stop: Event) -> int:
    """Store the batches of `source` until it ends or `stop` is set, and return the number of new events."""
    database = writer.database
    added_count = 0
    cached_count = 0
    for batch in filter(None, source.read_batches(stop)):
        with database.transaction():
            new_events = writer.select_new_events(source, batch)
            writer.write_batch(source, batch, new_events)
        source.commit_position()
        added_count = 0 if batch.is_reset else added_count + len(new_events)
        cached_count += len(new_events)
        if cached_count >= CACHE_EVICTION_INTERVAL_EVENTS:
            database.evict_cache()
            cached_count = 0
    source.check_rejections()
    return added_count
