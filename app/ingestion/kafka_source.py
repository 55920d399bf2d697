"""The event source that reads a Kafka topic, and keeps its position and its rejected messages in the store."""

import logging
import math
from collections.abc import Iterator, Mapping
from threading import Event
from typing import override

import pyarrow as pa

from remwatch.connectors.decoders.json_decoder import JsonMessageDecoder
from remwatch.connectors.kafka.client import Topic
from remwatch.connectors.kafka.reader import ReaderOptions, TopicReader
from remwatch.connectors.parsing.schemas import INCOMING_EVENT_SCHEMA, LOSS_REASON_PREFIX, TopicBatch
from remwatch.connectors.sources.health import SourceHealth
from remwatch.connectors.sources.rejections import REREAD_ADVICE
from remwatch.connectors.sources.watermark import SourcePosition
from remwatch.engine.errors import DataError
from remwatch.ingestion.event_source import EventSource, SourceBatch, compute_watermark
from remwatch.ingestion.event_writer import EventWriter, IngestionSettings
from remwatch.ingestion.loader import build_parse_options
from remwatch.ingestion.time_kind_votes import StoredTimeKindVote
from remwatch.settings.monitor import WatchSettings
from remwatch.sql.source_offsets import StoredFeed
from remwatch.sql.streams import StoredStream

logger = logging.getLogger(__name__)


class KafkaSource(EventSource[TopicBatch | None]):
    """Reads `topic` into the streams of `writer`, from the position in the store. Create it with `open`.

    The position of a batch is the result of its poll, or None for a reset. All streams share the topic's watermark.

    Attributes:
        run_rejected_count: The number of messages that this run has rejected.
    """

    _feed: StoredFeed
    _position: SourcePosition
    _time_kind: StoredTimeKindVote
    _reader: TopicReader

    def __init__(self, topic: Topic, writer: EventWriter) -> None:
        self.run_rejected_count = 0
        self._topic = topic
        self._writer = writer
        self._is_monitored = isinstance(writer.settings, WatchSettings)
        self._rejected_count = 0

    @classmethod
    def open(cls, topic: Topic, writer: EventWriter) -> KafkaSource:
        """Return a source that starts at the stored position of `topic`. This requires an open transaction."""
        source = cls(topic, writer)
        source._start_reader()
        return source

    @property
    @override
    def feed_id(self) -> int:
        return self._feed.id

    @property
    @override
    def backlog_end_time(self) -> float:
        return self._reader.backlog_end_time

    @property
    @override
    def live_since(self) -> float | None:
        return self._feed.live_since

    @override
    def read_batches(self, stop: Event) -> Iterator[SourceBatch[TopicBatch | None] | None]:
        while True:
            for poll in self._reader.read_batches(stop):
                if self._time_kind.is_outvoted:
                    break
                if poll is None:
                    yield None
                else:
                    yield SourceBatch(poll.events, bool(poll.state["has_datetimes"]), poll)
            else:
                return
            # The provisional kind of time was wrong. Saving this position starts a reader at the start of the topic.
            yield SourceBatch(INCOMING_EVENT_SCHEMA.empty_table(), has_datetimes=False, position=None, is_reset=True)

    @override
    def read_resume_watermark(self, stream: StoredStream) -> float:
        # The topic may still add events within the allowed lateness of those that were loaded from files.
        file_watermark = compute_watermark(stream, stream.last_file_event_time, self._reader.lateness)
        return max(file_watermark, self._position.watermark)

    @override
    def update_watermarks(
        self, batch: SourceBatch[TopicBatch | None], events_by_stream: Mapping[StoredStream, pa.Table]
    ) -> dict[StoredStream, float]:
        if batch.position is None:
            return {}
        topic_watermark = batch.position.watermark  # already allows for lateness
        return {stream: compute_watermark(stream, topic_watermark) for stream in self._writer.streams.values()}

    @override
    def save_position(self, batch: SourceBatch[TopicBatch | None]) -> None:
        poll = batch.position
        if poll is None:
            self._time_kind.switch_kind()
            self._start_reader()
            return
        self._feed.save_position(poll.state, poll.partitions)
        if self._reader.rejection_summary is None:  # otherwise the next run rereads these messages, and counts them
            self._time_kind.save_vote()
        self._save_rejected(poll)
        if self._is_monitored and self.backlog_end_time < math.inf:
            self._feed.mark_live(self.backlog_end_time)

    @override
    def commit_position(self) -> None:
        self._reader.commit_position()

    @override
    def get_health(self) -> SourceHealth:
        return self._reader.get_health(self._rejected_count)

    @override
    def check_rejections(self) -> None:
        summary = self._reader.rejection_summary
        if summary is None:
            return
        message = f"{summary.format_message()} {REREAD_ADVICE}"
        if not self._reader.has_accepted:
            raise DataError(f"No event was read from the topic. {message}")
        logger.warning("%s", message)

    def _start_reader(self) -> None:
        """Read the feed's state from the store, and create a reader that continues from it."""
        writer = self._writer
        settings = writer.settings
        self._feed = StoredFeed(writer.database, self._topic.name, writer.single_stream_id, settings.key)
        self._position = SourcePosition.restore(self._feed.state, self._feed.read_partitions())
        if self._position.has_datetimes is None:
            self._position.has_datetimes = writer.has_datetimes
        has_datetimes = self._position.has_datetimes
        if has_datetimes is not None:
            writer.require_time_kind(has_datetimes)
        self._time_kind = StoredTimeKindVote(writer.database, self._feed.id, writer.streams.values(), has_datetimes)
        self._rejected_count = self._feed.count_rejected()
        self.run_rejected_count = 0
        decoder = JsonMessageDecoder(build_parse_options(settings), self._time_kind.vote, writer.streams)
        options = ReaderOptions(
            lateness=writer.lateness,
            silence_seconds=float(settings.silence),
            stop_at_end=not isinstance(settings, WatchSettings) or settings.stop_at_end,
            accept_loss=settings.accept_loss,
            group=_resolve_group(settings),
        )
        self._reader = TopicReader(self._topic, decoder, self._position, options)

    def _save_rejected(self, poll: TopicBatch) -> None:
        """Store the rejected messages of `poll`, in place of any stored ones that are being read again."""
        for partition_id, offset in poll.reread_offsets.items():
            self._feed.delete_rejected(partition_id, offset, retained_prefix=LOSS_REASON_PREFIX)
        if poll.reread_offsets:
            self._rejected_count = self._feed.count_rejected()
        self._feed.insert_rejected(poll.rejected)
        if len(poll.rejected) and not self.run_rejected_count:
            logger.warning("A message was rejected, and any more will only be counted: %s.", poll.rejected["reason"][0])
        self._rejected_count += len(poll.rejected)
        self.run_rejected_count += len(poll.rejected)


def _resolve_group(settings: IngestionSettings) -> str | None:
    """Return the consumer group in `settings`, which by default is named after the store and the stream."""
    if settings.group:
        return settings.group
    if settings.store is None:
        return None
    return "-".join(filter(None, ["remwatch", settings.store.stem, settings.stream]))
