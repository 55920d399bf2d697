"""The reader of a Kafka topic, which reads events from a stored position and reconnects after an outage."""

import logging
import math
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from threading import Event

import numpy as np
import pyarrow as pa
from kafka import KafkaAdminClient
from kafka.errors import LogTruncationError, OffsetOutOfRangeError

from remwatch.connectors.decoders.base import MessageDecoder, Record
from remwatch.connectors.kafka.client import KafkaConnectionError, Topic
from remwatch.connectors.kafka.client_patches import PatchedConsumer
from remwatch.connectors.kafka.offset_committer import OffsetCommitter
from remwatch.connectors.kafka.position_recovery import PositionRecovery
from remwatch.connectors.parsing.schemas import INCOMING_EVENT_SCHEMA, RejectedMessage, TopicBatch, build_rejected_table
from remwatch.connectors.sources.backlog import BacklogTracker
from remwatch.connectors.sources.health import SourceHealth, SourceStatus
from remwatch.connectors.sources.rejections import RejectionSummary, RejectionTracker
from remwatch.connectors.sources.watermark import SourcePosition, WatermarkTracker

MAX_REJECTED_PAYLOAD_BYTES = 1000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReaderOptions:
    """The user's settings for a `TopicReader`."""

    lateness: float | None  # in units of event time; None selects the default
    silence_seconds: float
    stop_at_end: bool
    accept_loss: bool
    group: str | None


@dataclass(frozen=True)
class _ReadAheadMark:
    """A partition's clock and offset at some poll. It is renewed once the slowest partition has passed `clock`."""

    clock: float
    offset: int


class TopicReader:
    """A reader of all partitions of `topic`, which advances `position` in place."""

    def __init__(self, topic: Topic, decoder: MessageDecoder, position: SourcePosition, options: ReaderOptions) -> None:
        self._topic = topic
        self._decoder = decoder
        self._position = position
        self._options = options
        self._config = topic.config
        self._watermark = WatermarkTracker(position, options.lateness, options.silence_seconds)
        self._backlog = BacklogTracker(position)
        self._rejections = RejectionTracker()
        self._recovery = PositionRecovery(topic, position, self._rejections, options.accept_loss)
        self._committer = OffsetCommitter(topic, options.group)
        self._stop_offsets: dict[int, int] | None = None  # with `stop_at_end`, the stable offsets at the start
        self._read_ahead_marks: dict[int, _ReadAheadMark] = {}
        self._last_progress: object = None  # None until the first batch
        self._lag: int | None = None
        self._connection_error: str | None = None

    @property
    def lateness(self) -> float:
        """The allowed lateness, in units of event time."""
        return self._watermark.lateness

    @property
    def backlog_end_time(self) -> float:
        """The event time at which the backlog ends, or infinity until all of it is read."""
        return self._backlog.end_time

    @property
    def rejection_summary(self) -> RejectionSummary | None:
        """The trailing rejected messages while every message is rejected, and None otherwise."""
        return self._rejections.summary

    @property
    def has_accepted(self) -> bool:
        """Whether any message has held an event."""
        return self._rejections.has_accepted

    def get_health(self, rejected_count: int) -> SourceHealth:
        """Return the reader's state, with the store's `rejected_count`. Any thread may call this."""
        return SourceHealth(
            status=self._get_status(),
            connection_error=self._connection_error,
            rejection_summary=self._rejections.summary,
            rejected_count=rejected_count,
            lag=self._lag,
            silent_seconds=self._watermark.silent_seconds,
            is_caught_up=self._backlog.is_caught_up,
        )

    def commit_position(self) -> None:
        """Acknowledge that the last batch is stored, so that its offsets may be committed to the consumer group."""
        self._committer.record_offsets(self._position.get_next_offsets())

    def read_batches(self, stop: Event) -> Iterator[TopicBatch | None]:
        """Yield batches until `stop` is set or the stop offsets are reached, and None while there is nothing new."""
        last_response_at = time.monotonic()
        is_done = False
        while not (is_done or stop.is_set()):
            try:
                # After a suppressed error, the next session finds out which offsets were lost, and reports them.
                with self._topic.translate_errors(), suppress(OffsetOutOfRangeError, LogTruncationError):
                    for batch in self._read_session(stop):
                        last_response_at = time.monotonic()
                        yield batch
                    is_done = True
            except KafkaConnectionError as error:
                never_connected = self._lag is None
                deadline = last_response_at + self._config.outage_timeout_seconds
                timed_out = self._options.stop_at_end and time.monotonic() > deadline
                if never_connected or timed_out:
                    raise
                if self._connection_error is None:
                    logger.warning("Lost Kafka, and will keep trying. %s", error)
                self._connection_error = str(error)
                self._watermark.reset_silence()
                yield None
                stop.wait(self._config.reconnect_backoff_seconds)

    def _get_status(self) -> SourceStatus:
        if self._connection_error:
            return SourceStatus.DISCONNECTED
        if self._lag is None:
            return SourceStatus.STARTING
        if self._rejections.summary:
            return SourceStatus.REJECTING
        return SourceStatus.SILENT if self._watermark.is_silent else SourceStatus.OK

    def _read_session(self, stop: Event) -> Iterator[TopicBatch | None]:
        """Connect, and yield batches until `stop` is set or the stop offsets are reached."""
        with self._topic.open_admin_client() as admin, closing(self._create_consumer()) as consumer:
            self._assign_partitions(admin, consumer)
            if self._connection_error:
                logger.info("Kafka answers again.")
                self._connection_error = None
            while not stop.is_set():
                started_at = time.monotonic()
                records = self._poll_records(consumer)
                # Metadata and end offsets are fetched after the poll, so that the watermark cannot pass a message
                # that was in the topic before the polled ones.
                metadata = self._topic.fetch_metadata(admin)
                has_new_partitions = len(metadata.partition_ids) > len(self._position.partitions)
                if metadata.topic_id != self._position.topic_id or has_new_partitions:
                    self._assign_partitions(admin, consumer)  # seeks back to before this poll
                    continue
                end_offsets = self._topic.fetch_end_offsets(admin, metadata.partition_ids)
                self._advance_offsets(consumer)
                yield self._build_batch(records, end_offsets)
                self._committer.commit_if_due(admin)
                if self._is_finished:
                    break
                self._pause_leading_partitions(consumer)
                if not self._lag:
                    stop.wait(started_at + self._config.min_batch_interval_seconds - time.monotonic())
            self._committer.flush_offsets(admin)

    @property
    def _is_finished(self) -> bool:
        return self._stop_offsets is not None and not self._find_unfinished_partitions()

    def _find_unfinished_partitions(self) -> set[int]:
        return {
            partition_id
            for partition_id, partition in self._position.partitions.items()
            if partition.next_offset < self._get_stop_offset(partition_id)
        }

    def _get_stop_offset(self, partition_id: int) -> float:
        return math.inf if self._stop_offsets is None else self._stop_offsets.get(partition_id, 0)

    def _create_consumer(self) -> PatchedConsumer:
        return PatchedConsumer(
            **self._topic.build_client_config(),
            auto_offset_reset="none",  # any other policy skips lost offsets silently
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            isolation_level="read_committed",
            fetch_max_wait_ms=round(1000 * self._config.poll_timeout_seconds),
            fetch_max_bytes=self._config.max_fetch_bytes,
            metrics_enabled=False,
        )

    def _assign_partitions(self, admin: KafkaAdminClient, consumer: PatchedConsumer) -> None:
        """Seek `consumer` to the position, and treat the messages that the topic now holds as backlog."""
        loss_count = self._recovery.loss_count
        try:
            self._recovery.assign_partitions(admin, consumer, rereads_rejected=self._last_progress is None)
        finally:
            if self._recovery.loss_count > loss_count:  # the offsets from before a loss may no longer exist
                self._stop_offsets = None
                self._read_ahead_marks.clear()
        backlog_end_offsets = self._stop_offsets or self._topic.fetch_stable_offsets(admin, self._position.partitions)
        if self._options.stop_at_end:
            self._stop_offsets = backlog_end_offsets
        self._backlog.start_backlog(backlog_end_offsets)

    def _poll_records(self, consumer: PatchedConsumer) -> dict[int, list[Record]]:
        """Poll `consumer`, and drop the records before the position or from the stop offset on."""
        selected = {}
        polled = consumer.poll_records(self._config.poll_timeout_seconds, self._config.max_poll_records)
        for partition_id, records in polled.items():
            start_index = bisect_left(records, (self._position.partitions[partition_id].next_offset,))
            stop_index = bisect_left(records, (self._get_stop_offset(partition_id),))
            selected[partition_id] = records[start_index:stop_index]
        return selected

    def _advance_offsets(self, consumer: PatchedConsumer) -> None:
        """Move to the position of `consumer`, which also passes transaction markers and aborted records."""
        for partition_id, partition in self._position.partitions.items():
            offset, leader_epoch = consumer.get_position(self._topic.get_partition(partition_id))
            offset = int(min(offset, self._get_stop_offset(partition_id)))
            if offset > partition.next_offset:
                partition.next_offset = offset
                partition.leader_epoch = leader_epoch

    def _build_batch(self, records: dict[int, list[Record]], end_offsets: dict[int, int]) -> TopicBatch | None:
        """Parse `records`, and advance the watermark. Return None if there is nothing to store."""
        position = self._position
        events, rejected = self._parse_records(records)
        for partition_id, partition in position.partitions.items():
            partition.reread_offset = self._rejections.get_reread_offset(partition_id)
        rejected = self._recovery.pop_losses() + rejected
        next_offsets = position.get_next_offsets()
        self._lag = sum(max(end_offsets[partition_id] - offset, 0) for partition_id, offset in next_offsets.items())
        is_complete = end_offsets == self._stop_offsets
        self._watermark.advance(end_offsets, is_complete, is_rejecting=self._rejections.summary is not None)
        self._backlog.update_progress(end_offsets)

        state = position.export_state()
        progress = (state, next_offsets)
        if progress == self._last_progress and not rejected:
            return None
        self._last_progress = progress
        logger.debug("Read %d events and %d rejected messages; the lag is %d.", len(events), len(rejected), self._lag)
        return TopicBatch(
            events=events,
            rejected=build_rejected_table(rejected),
            reread_offsets=self._recovery.pop_reread_offsets(),
            watermark=position.watermark,
            state=state,
            partitions=position.export_partitions(),
        )

    def _parse_records(self, records: dict[int, list[Record]]) -> tuple[pa.Table, list[RejectedMessage]]:
        """Return the events in `records`, flagged as late or not, and the messages that hold no event."""
        has_datetimes = self._decoder.update_time_kind(list(chain(*records.values())))
        tables = [INCOMING_EVENT_SCHEMA.empty_table()]
        rejected = []
        last_accepted_offsets = {}
        for partition_id, partition_records in records.items():
            decoded = self._decoder.decode_records(partition_records)
            for record in decoded.rejected:
                payload = None if record.payload is None else record.payload[:MAX_REJECTED_PAYLOAD_BYTES]
                rejected.append(RejectedMessage(partition_id, record.offset, record.reason, payload))
            table = decoded.events
            if not len(table):
                continue
            # Set only by accepted messages, so that a run with wrong settings does not fix it for later runs.
            self._position.has_datetimes = has_datetimes
            offsets = np.array(table["position"])
            last_accepted_offsets[partition_id] = int(offsets.max())
            is_late = self._watermark.observe_events(partition_id, np.array(table["time"]), offsets)
            tables.append(table.append_column("late", pa.array(is_late)))
        self._rejections.record_batch(last_accepted_offsets, rejected)
        return pa.concat_tables(tables), rejected

    def _pause_leading_partitions(self, consumer: PatchedConsumer) -> None:
        """Pause the partitions that are far ahead in event time, since their events can only wait in memory."""
        partitions = self._position.partitions
        leading = set()
        for partition_id, partition in partitions.items():
            mark = self._read_ahead_marks.get(partition_id)
            if mark is None or mark.clock <= self._watermark.slowest_clock:
                mark = _ReadAheadMark(partition.clock, partition.next_offset)
                self._read_ahead_marks[partition_id] = mark
            if partition.next_offset - mark.offset > self._config.max_read_ahead_messages / len(partitions):
                leading.add(partition_id)
        if self._stop_offsets and self._find_unfinished_partitions() <= leading:
            leading.clear()  # the other partitions will not advance any further
        consumer.pause(*map(self._topic.get_partition, leading))
        consumer.resume(*map(self._topic.get_partition, partitions.keys() - leading))
