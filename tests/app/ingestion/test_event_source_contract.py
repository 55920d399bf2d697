"""The contract of `EventSource`, checked for every implementation."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event

import pytest

import remwatch
from remwatch.connectors.kafka.config import KafkaConfig
from remwatch.connectors.sources.health import SourceStatus
from remwatch.ingestion.input_loader import PUSHED_INPUT, open_input
from remwatch.ingestion.kafka_source import KafkaSource
from remwatch.ingestion.push_source import PushSource
from remwatch.ingestion.stored_source import ReplayRange, StoredSource
from remwatch.settings.monitor import WatchSettings
from remwatch.sql.streams import advance_watermarks

from support import build_table_from_events, get_row_tuples, query_rows

EVENTS = [(float(time), f"a{time % 3}", f"b{time % 4}") for time in range(1, 31)]
LAST_TIME = 30.0
BATCH_SIZE = 7
LOG_QUERY = "SELECT time, sender, receiver FROM events WHERE NOT late ORDER BY time"


class Harness:
    """Opens a source that offers `EVENTS` to `store`. Each opening stands for a new process."""

    def __init__(self, store):
        self.store = store

    @contextmanager
    def open_source(self):
        """Yield the source and its event writer."""
        settings = WatchSettings.from_keywords(store=self.store, **self.get_settings())
        kafka_config = KafkaConfig(max_poll_records=BATCH_SIZE)
        with open_input(self.get_input(), settings, kafka_config, deduplication_window_events=100) as loader:
            with loader.writer.database.transaction():
                loader.load_events()
                source = self.create_source(loader)
            yield source, loader.writer

    def get_settings(self):
        return {}


class StoredHarness(Harness):
    def get_input(self):
        return build_table_from_events(EVENTS)

    def create_source(self, loader):
        [stream] = loader.writer.streams.values()
        source = StoredSource(loader.writer.database, BATCH_SIZE)
        source.select_range(ReplayRange(stream, stream.watermark, source.read_resume_watermark(stream)))
        return source


class PushHarness(Harness):
    def get_input(self):
        return PUSHED_INPUT

    def create_source(self, loader):
        source = PushSource.open(loader.writer)
        for start in range(0, len(EVENTS), BATCH_SIZE):
            source.push_events(build_table_from_events(EVENTS[start : start + BATCH_SIZE]))
        return source


class KafkaHarness(Harness):
    def __init__(self, store, broker):
        super().__init__(store)
        self._topic = broker.create_topic()
        self._topic.send(EVENTS, batch_size=1)  # a poll does not split the producer's batches

    def get_settings(self):
        return {"stop_at_end": True}

    def get_input(self):
        return self._topic.url

    def create_source(self, loader):
        return KafkaSource.open(loader.topic, loader.writer)


@dataclass
class Transcript:
    """The events and watermarks of the batches that were committed."""

    events: list = field(default_factory=list)
    watermarks: list = field(default_factory=list)


class SimulatedCrashError(Exception):
    pass


@pytest.fixture(params=["stored", "push", pytest.param("kafka", marks=pytest.mark.kafka)])
def harness(request, tmp_path):
    store = tmp_path / "events.duckdb"
    if request.param == "kafka":
        return KafkaHarness(store, request.getfixturevalue("broker"))
    return {"stored": StoredHarness, "push": PushHarness}[request.param](store)


def consume_batches(source, writer, stop=None, crash_after_time=math.inf):
    """Store the batches of `source` as a monitor does. Roll back the first one that passes `crash_after_time`."""
    [stream] = writer.streams.values()
    transcript = Transcript()
    for batch in filter(None, source.read_batches(stop or Event())):
        with writer.database.transaction():
            events = batch.events
            if not batch.stored_stream:
                events = writer.select_new_events(source, batch)
                writer.write_batch(source, batch, events)
            watermarks = source.update_watermarks(batch, {stream: events} if len(events) else {})
            advance_watermarks(writer.database, watermarks)
            if stream.watermark > crash_after_time:
                raise SimulatedCrashError
        source.commit_position()
        transcript.events += get_row_tuples(events.select(["time", "sender", "receiver"]))
        transcript.watermarks += watermarks.values()
    return transcript


def test_source_yields_each_event_once(harness):
    with harness.open_source() as (source, writer):
        transcript = consume_batches(source, writer)
    assert transcript.events == EVENTS
    assert query_rows(harness.store, LOG_QUERY) == EVENTS


def test_watermark_rises_in_steps_to_last_time(harness):
    with harness.open_source() as (source, writer):
        watermarks = consume_batches(source, writer).watermarks
    assert watermarks == sorted(watermarks)
    assert len(set(watermarks)) >= len(EVENTS) / BATCH_SIZE
    assert watermarks[-1] == LAST_TIME


def test_resume_watermark_equals_last_committed_watermark(harness):
    with harness.open_source() as (source, writer):
        consume_batches(source, writer)
    with harness.open_source() as (source, writer):
        [stream] = writer.streams.values()
        assert source.read_resume_watermark(stream) == LAST_TIME


def test_restart_after_completion_stores_nothing_twice(harness):
    for _ in range(2):
        with harness.open_source() as (source, writer):
            consume_batches(source, writer)
    assert remwatch.query(harness.store, "FROM events").num_rows == len(EVENTS)


def test_restart_after_rollback_stores_each_event_once(harness):
    with harness.open_source() as (source, writer), pytest.raises(SimulatedCrashError):
        consume_batches(source, writer, crash_after_time=LAST_TIME / 2)
    with harness.open_source() as (source, writer):
        [stream] = writer.streams.values()
        committed_watermark = stream.watermark
        transcript = consume_batches(source, writer)
    assert 0 < committed_watermark <= LAST_TIME / 2
    assert {event for event in EVENTS if event[0] > committed_watermark} <= set(transcript.events)
    assert query_rows(harness.store, LOG_QUERY) == EVENTS
    assert remwatch.query(harness.store, "FROM events WHERE late").num_rows == 0


def test_source_yields_nothing_once_stop_is_set(harness):
    stop = Event()
    stop.set()
    with harness.open_source() as (source, writer):
        assert consume_batches(source, writer, stop) == Transcript()


def test_health_is_ok_after_valid_events(harness):
    with harness.open_source() as (source, writer):
        consume_batches(source, writer)
        source.check_rejections()
        health = source.get_health()
    assert health.status is SourceStatus.OK
    assert health.error_message is None
    assert health.rejected_count == 0
    assert health.lag in (None, 0)
