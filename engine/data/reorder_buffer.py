"""The buffer that turns out-of-order events into a deterministic sequence."""

import math

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine.data.events import EVENT_SCHEMA

_OPTIONAL_SORT_COLUMNS = ("type", "weight", "message_id")


class ReorderBuffer:
    """Buffers events until the watermark passes their timestamp, then releases them sorted.

    Args:
        directed: If false, each event's sender and receiver are put in alphabetical order.
        keeps_row_order: Whether events with equal timestamps are ordered by `position` before their actors.

    Attributes:
        watermark: All events before this time have been released.
        waiting: The buffered events, in arrival order.
    """

    def __init__(self, directed: bool, keeps_row_order: bool) -> None:
        self.watermark = -math.inf
        self.pending_events = EVENT_SCHEMA.empty_table()
        self._directed = directed
        if keeps_row_order:
            self._sort_columns = ["time", "position", "sender", "receiver"]
        else:
            self._sort_columns = ["time", "sender", "receiver"]

    def __getstate__(self) -> dict[str, object]:
        """Omit the buffered events from snapshots, because they are replayed from the event log."""
        return {name: value for name, value in vars(self).items() if value is not self.pending_events}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.pending_events = EVENT_SCHEMA.empty_table()

    def add_events(self, events: pa.Table) -> None:
        """Buffer `events`. Raise `ValueError` if any of them is before the watermark."""
        events = events.select(EVENT_SCHEMA.names)
        if len(events) > 0:
            min_time = pc.min(events["time"]).as_py()
            if min_time < self.watermark:
                raise ValueError(f"Event time {min_time} is before the watermark {self.watermark}.")
        if not self._directed:
            events = _sort_actors(events)
        self.pending_events = pa.concat_tables([self.pending_events, events])

    def release_events(self, watermark: float) -> pa.Table:
        """Advance to `watermark`, then remove and return the events before it, sorted."""
        self.watermark = max(self.watermark, watermark)
        is_due = pc.less(self.pending_events["time"], self.watermark)
        released = self.pending_events.filter(is_due)
        self.pending_events = self.pending_events.filter(pc.invert(is_due)).combine_chunks()
        tie_breakers = [name for name in _OPTIONAL_SORT_COLUMNS if released[name].null_count < len(released)]
        return released.sort_by([(name, "ascending") for name in self._sort_columns + tie_breakers])


def _sort_actors(events: pa.Table) -> pa.Table:
    columns = {name: events[name] for name in EVENT_SCHEMA.names}
    columns["sender"] = pc.min_element_wise(events["sender"], events["receiver"])
    columns["receiver"] = pc.max_element_wise(events["sender"], events["receiver"])
    return pa.table(columns, schema=EVENT_SCHEMA)
