"""The boundary between a topic's backlog and the events that are read as they arrive."""

import math
import time
from collections.abc import Mapping

from remwatch.connectors.sources.watermark import SourcePosition

DEFAULT_MAX_LAG_SECONDS = 60.0


class BacklogTracker:
    """A tracker of whether the reader at `position` has caught up, and at which event time.

    A busy topic is never read to its current end, so the target is always an end offset from an earlier poll. A reader
    that takes more than `max_lag_seconds` to reach its target has a backlog again.
    """

    def __init__(self, position: SourcePosition, max_lag_seconds: float = DEFAULT_MAX_LAG_SECONDS) -> None:
        self.end_time = math.inf  # the event time at which the backlog ends; infinite until all of it is read
        self._position = position
        self._max_lag_seconds = max_lag_seconds
        self._target_offsets: Mapping[int, int] = {}
        self._target_set_at = time.time()

    @property
    def is_caught_up(self) -> bool:
        """Whether the backlog has been read."""
        return self.end_time < math.inf

    def start_backlog(self, end_offsets: Mapping[int, int]) -> None:
        """Treat all messages before `end_offsets` as backlog."""
        self.end_time = math.inf
        self._target_offsets = end_offsets
        self.update_progress(end_offsets)

    def update_progress(self, end_offsets: Mapping[int, int]) -> None:
        """Update the state after a poll, given the topic's current `end_offsets`."""
        now = time.time()
        partitions = self._position.partitions
        if self.is_caught_up and now > self._target_set_at + self._max_lag_seconds:
            self.end_time = math.inf
            self._target_offsets = end_offsets
        if any(partition.next_offset < self._target_offsets.get(key, 0) for key, partition in partitions.items()):
            return
        if not self.is_caught_up:
            self.end_time = max(partition.clock for partition in partitions.values())
        self._target_offsets = end_offsets
        self._target_set_at = now
