"""Everything that depends on the internals of kafka-python, and the reason why pyproject.toml caps its version.

tests/connectors/kafka/test_client_patches.py has a test for each of these assumptions:

- kafka-python decodes each record in Python, which takes about a third as long as all the rest of `watch`. So a
  kernel decodes large record batches. kafka-python still fetches them, checks their CRC and drops aborted ones.
- It raises on an empty control batch, which the log cleaner leaves in a compacted transactional topic.
- Its public API neither takes nor returns the leader epoch of a position, which detects log truncation (KIP-320).
- It drops that epoch after an empty fetch, so an idle consumer would not detect truncation.
- It reports every connection failure as a timeout, and only logs the cause.
"""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, override

import numpy as np
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError, KafkaTimeoutError
from kafka.record.default_records import DefaultRecord
from numpy.typing import NDArray

from remwatch.connectors.decoders.base import Record
from remwatch.engine.runtime.arrays import Ints
from remwatch.engine.runtime.jit import kernel, subroutine

MIN_RECORDS_FOR_KERNEL = 8
_RECORD_BATCH_MAGIC = 2  # the message format of Kafka 0.11 and later
_CONNECTION_ERROR_FORMATS = ("Connection failed: %s", "%s: Connection lost: %s")


class ConnectionErrorRecorder(logging.Handler):
    """A handler for the logger "kafka" that records the cause of the last connection failure."""

    cause = ""

    @property
    def is_login_failure(self) -> bool:
        """Whether the broker refused the credentials, or closed the connection as it does after a failed login."""
        return "Authentication" in self.cause or "disconnected" in self.cause

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if record.msg not in _CONNECTION_ERROR_FORMATS or not isinstance(record.args, tuple):
            return
        *_, error = record.args
        # The last attempt is cut short by the deadline, so its timeout must not replace an earlier cause.
        if not self.cause or "timed out" not in str(error).lower():
            self.cause = str(error)


class PatchedConsumer(KafkaConsumer):  # type: ignore[misc]
    """A `KafkaConsumer` with the patches of this module. Read it with `poll_records`, not with `poll`."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self._fetcher.PartitionRecords = self._create_partition_records

    def poll_records(self, timeout_seconds: float, max_records: int) -> dict[int, list[Record]]:
        """Return the next records by partition id, waiting at most `timeout_seconds`.

        A batch that the kernel decodes counts once towards `max_records`, and may start before the position.
        """
        polled = self.poll(1000 * timeout_seconds, max_records)
        self._fetcher.validate_offsets_if_needed()  # raises if a truncation was detected during the poll
        return {key.partition: list(_expand_batches(records)) for key, records in polled.items()}

    def get_position(self, partition: TopicPartition) -> tuple[int, int | None]:
        """Return the next offset of `partition`, and the leader epoch of the record before it if that is known."""
        position = self._subscription.position(partition)
        leader_epoch = position.leader_epoch if position.leader_epoch >= 0 else None
        return position.offset, leader_epoch

    def seek_with_epoch(self, partition: TopicPartition, offset: int, leader_epoch: int | None) -> None:
        """Seek to `offset`. With a `leader_epoch`, `poll_records` raises `LogTruncationError` after a truncation."""
        self._subscription.seek(partition, OffsetAndMetadata(offset, "", -1 if leader_epoch is None else leader_epoch))

    def validate_position(self, partition: TopicPartition, offset: int, leader_epoch: int) -> None:
        """Seek to `offset`, and check with the leader that its log still has `leader_epoch` up to that offset.

        Raise `LogTruncationError` if it does not. Every assigned partition must already have a position.
        """
        self.seek_with_epoch(partition, offset, leader_epoch)
        state = self._subscription.assignment[partition]
        state.request_position_validation()
        timeout_ms = self.config["request_timeout_ms"]
        self.position(partition, timeout_ms)  # waits for the validation
        if state.awaiting_validation:
            raise KafkaTimeoutError(f"The leader of {partition} did not validate offset {offset}")
        self.position(partition, timeout_ms)  # raises the error that the validation has cached

    def _create_partition_records(self, offset: int, partition: TopicPartition, *args: Any, **kwargs: Any) -> Any:
        records = _PartitionRecords(offset, partition, *args, **kwargs)
        records.leader_epoch = self._subscription.position(partition).leader_epoch
        return records


def _expand_batches(consumer_records: Iterable[Any]) -> Iterator[Record]:
    for record in consumer_records:
        if type(record.value) is _UndecodedBatch:
            yield from record.value.decode_records()
        else:
            yield record.offset, record.timestamp, record.key, record.value


class _PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """One partition's part of a fetch response."""

    def _unpack_records(self, partition: TopicPartition, memory_records: Any, *deserializers: None) -> Any:
        return super()._unpack_records(partition, _BatchReader(memory_records), *deserializers)

    def _contains_abort_marker(self, batch: Any) -> bool:
        return bool(batch.records_count > 0 and super()._contains_abort_marker(batch))


class _BatchReader:
    """A proxy for kafka-python's `MemoryRecords` that wraps each large batch in an `_UndecodedBatch`."""

    def __init__(self, memory_records: Any) -> None:
        self._memory_records = memory_records

    def next_batch(self) -> Any:
        batch = self._memory_records.next_batch()
        if batch is None or batch.magic != _RECORD_BATCH_MAGIC or batch.records_count < MIN_RECORDS_FOR_KERNEL:
            return batch
        return _UndecodedBatch(batch)


class _UndecodedBatch:
    """A proxy for a record batch. It appears to hold a single record, whose value is the proxy itself."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __len__(self) -> int:
        return int(self.records_count)  # kafka-python takes the length of each value

    def __iter__(self) -> Iterator[DefaultRecord]:
        yield DefaultRecord(0, self.last_offset, self.max_timestamp, self.timestamp_type, None, self, [])

    def decode_records(self) -> Iterator[Record]:
        batch = iter(self._batch)  # decompresses the batch
        body = bytes(batch._buffer[batch._pos :])
        timestamps, offsets = np.empty((2, self.records_count), np.int64)
        key_spans, value_spans = np.empty((2, 2, self.records_count), np.int64)
        if not _locate_fields(np.frombuffer(body, np.uint8), timestamps, offsets, key_spans, value_spans):
            raise CorruptRecordError(f"The batch at offset {self.base_offset} is malformed")
        offsets += self.base_offset
        if self.timestamp_type == self.LOG_APPEND_TIME:
            timestamps[:] = self.max_timestamp
        else:
            timestamps += self.first_timestamp
        keys = _slice_fields(body, key_spans)
        values = _slice_fields(body, value_spans)
        return zip(offsets.tolist(), timestamps.tolist(), keys, values, strict=True)


def _slice_fields(body: bytes, spans: Ints) -> list[bytes | None]:
    starts, stops = spans.tolist()
    return [body[start:stop] if stop >= start else None for start, stop in zip(starts, stops, strict=True)]


@subroutine
def _read_varint(body: NDArray[np.uint8], cursor: int) -> tuple[int, int]:
    """Return the zigzag-encoded integer at index `cursor` of `body`, and the index after it."""
    bits = 0
    shift = 0
    while 0 <= cursor < len(body) and shift < 64:
        byte = int(np.int64(body[cursor]))
        bits |= (byte & 0x7F) << shift
        cursor += 1
        shift += 7
        if byte < 0x80:
            break
    return ((bits >> 1) & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1), cursor


@kernel
def _locate_fields(
    body: NDArray[np.uint8], timestamp_deltas: Ints, offset_deltas: Ints, key_spans: Ints, value_spans: Ints
) -> bool:
    """Locate the fields of the n records in `body`, and return whether `body` is well formed.

    `timestamp_deltas` (n,), in milliseconds, and `offset_deltas` (n,) receive values relative to the batch header.
    `key_spans` and `value_spans` (2, n) receive start and stop indices into `body`; a null field has stop < start.
    """
    cursor = 0
    for index in range(len(offset_deltas)):
        record_length, cursor = _read_varint(body, cursor)
        record_end = cursor + record_length
        cursor += 1  # skips the attributes
        timestamp_deltas[index], cursor = _read_varint(body, cursor)
        offset_deltas[index], cursor = _read_varint(body, cursor)
        for spans in (key_spans, value_spans):
            field_length, cursor = _read_varint(body, cursor)  # -1 for null
            spans[0, index] = cursor
            spans[1, index] = cursor + field_length
            cursor += max(field_length, 0)
        if not 0 <= cursor < record_end <= len(body):
            return False
        cursor = record_end  # skips the headers
    return cursor == len(body)
