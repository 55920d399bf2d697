"""The interface of decoders, which turn a topic's records into events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from remwatch.engine.data.events import EVENT_SCHEMA

MAX_STREAMS = 10_000
# `position` is the record's offset, and `stream` is the value of the key field, or null without one.
DECODED_SCHEMA = pa.schema([*EVENT_SCHEMA, ("stream", pa.string())])

# The offset, the timestamp in milliseconds, the key and the payload
Record = tuple[int, int, bytes | None, bytes | None]


class InvalidMessageError(Exception):
    """A message holds no event. The text of the error is the reason that is stored with the rejected message."""


@dataclass(frozen=True)
class DecoderLimits:
    """Limits on a single message, on the number of streams, and on the size of a decoder's unit of work."""

    max_payload_bytes: int = 256 * 1024
    max_streams: int = MAX_STREAMS
    max_future_seconds: float = 365 * 86_400
    records_per_chunk: int = 500


@dataclass(frozen=True)
class RejectedRecord:
    """A record that holds no event."""

    offset: int
    payload: bytes | None
    reason: str


@dataclass(frozen=True)
class DecodedBatch:
    """The outcome of decoding: each record yields either one event per receiver, or one rejected message."""

    events: pa.Table  # DECODED_SCHEMA, in offset order
    rejected: list[RejectedRecord]  # in offset order


class MessageDecoder(Protocol):
    """Decodes the records of one topic. An invalid record never affects the other records."""

    def update_time_kind(self, records: Sequence[Record]) -> bool | None:
        """Count `records` in the `TimeKindVote`, and return whether times are datetimes, or None if that is unknown.

        Call it once with the records of all partitions, before `decode_records`.
        """

    def decode_records(self, records: Sequence[Record]) -> DecodedBatch:
        """Decode `records`, which belong to one partition and are in offset order."""
