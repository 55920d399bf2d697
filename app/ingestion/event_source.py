"""The interface through which a monitor and `load` read events, and the watermark rule that all sources share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from threading import Event

import pyarrow as pa

from remwatch.connectors.sources.health import SourceHealth
from remwatch.sql.streams import StoredStream


@dataclass(frozen=True)
class SourceBatch[Position]:
    """Events that are committed in one transaction, together with the source's `position` after them.

    Attributes:
        events: New events in `INCOMING_EVENT_SCHEMA`, or rows of the event log if `stored_stream` is set.
        has_datetimes: Whether the times in `events` are datetimes.
        position: The source's progress, which only the source interprets.
        stored_stream: The stream whose log already holds `events`, or None if they have yet to be stored.
        is_reset: Saving this position deletes all events that the source has stored, and it starts again.
    """

    events: pa.Table
    has_datetimes: bool
    position: Position
    stored_stream: StoredStream | None = None
    is_reset: bool = False


class EventSource[Position](ABC):
    """A source of events for the streams of one store.

    Before it requests the next batch, the caller stores the batch's events and calls `save_position` in one
    transaction, in which a monitor also calls `update_watermarks`. After the commit, it calls `commit_position`.
    """

    @property
    @abstractmethod
    def feed_id(self) -> int | None:
        """The id with which the log marks this source's events, or None if it adds none."""

    @property
    def backlog_end_time(self) -> float:
        """The event time up to which events are history and not live, or infinity until the source has caught up."""
        return math.inf

    @property
    def live_since(self) -> float | None:
        """The event time at which a monitor first caught up with this source, or None if none has."""
        return None

    @abstractmethod
    def read_batches(self, stop: Event) -> Iterator[SourceBatch[Position] | None]:
        """Yield the available batches until `stop` is set. A source that waits for events yields None in between."""

    @abstractmethod
    def read_resume_watermark(self, stream: StoredStream) -> float:
        """Return the watermark of `stream` before the first batch. A monitor replays the log up to it."""

    @abstractmethod
    def update_watermarks(
        self, batch: SourceBatch[Position], events_by_stream: Mapping[StoredStream, pa.Table]
    ) -> dict[StoredStream, float]:
        """Return the watermark of each stream that `batch` advances, given its deduplicated `events_by_stream`."""

    def save_position(self, batch: SourceBatch[Position]) -> None:  # noqa: B027
        """Write the position after `batch` to the store, in the transaction that stores its events."""

    def commit_position(self) -> None:  # noqa: B027
        """Acknowledge that the store has committed the last saved position."""

    def get_health(self) -> SourceHealth:
        """Return the current state. Any thread may call this."""
        return SourceHealth()

    def check_rejections(self) -> None:  # noqa: B027
        """At the end of a run, raise `DataError` if every message was rejected."""


def compute_watermark(stream: StoredStream, clock: float, lateness: float = 0.0) -> float:
    """Return the watermark of `stream` once its source has reached the event time `clock`.

    It trails `clock` by `lateness` and never decreases. An event that arrives with an earlier time is late.
    """
    return max(stream.watermark, clock - lateness)
