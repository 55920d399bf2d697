"""The batches that a live source passes to the monitor, and their schemas."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from remwatch.engine.data.events import EVENT_SCHEMA

# `stream` is the value of the key field, or null if no key is set.
INCOMING_EVENT_SCHEMA = pa.schema([*EVENT_SCHEMA, ("stream", pa.string()), ("late", pa.bool_())])
REJECTED_SCHEMA = pa.schema(
    [("partition_id", pa.int32()), ("message_offset", pa.int64()), ("reason", pa.string()), ("payload", pa.binary())]
)
LOSS_REASON_PREFIX = "lost: "  # marks a stored row that records lost offsets rather than a message


@dataclass(frozen=True, slots=True)
class RejectedMessage:
    """A message that holds no event."""

    partition_id: int
    offset: int
    reason: str
    payload: bytes | None  # None for a tombstone


@dataclass(frozen=True)
class TopicBatch:
    """The result of one poll, which is stored in one transaction."""

    events: pa.Table  # INCOMING_EVENT_SCHEMA
    rejected: pa.Table  # REJECTED_SCHEMA
    reread_offsets: dict[int, int]  # by partition id: rejected messages stored from here on are read again
    watermark: float  # any later event with an earlier time is late
    state: dict[str, Any] = field(repr=False)  # `SourcePosition.export_state` after this batch
    partitions: pa.Table = field(repr=False)  # `SourcePosition.export_partitions` after this batch


def build_rejected_table(messages: Sequence[RejectedMessage]) -> pa.Table:
    """Return `messages` as a table with `REJECTED_SCHEMA`."""
    columns = {
        "partition_id": [message.partition_id for message in messages],
        "message_offset": [message.offset for message in messages],
        "reason": [message.reason for message in messages],
        "payload": [message.payload or b"" for message in messages],
    }
    return pa.table(columns, schema=REJECTED_SCHEMA)
