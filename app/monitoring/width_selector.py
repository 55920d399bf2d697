"""Selection of the window width from a stream's first events, for a model whose half-life depends on that width."""

from fractions import Fraction

import pyarrow as pa

from remwatch.engine.data.events import EVENT_SCHEMA
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.inference.moving_windows import choose_default_width


class WindowWidthSelector:
    """Applies a stream's first events to the temporary `history`, and buffers them for the final estimator."""

    def __init__(self, history: EventHistory) -> None:
        self._history = history
        self._calibration_buffer = [EVENT_SCHEMA.empty_table()]

    def add_events(self, events: pa.Table, watermark: float) -> Fraction | None:
        """Add `events`, advance to `watermark`, and return the width, or None if it takes more events."""
        self._calibration_buffer.append(events)
        self._history.add_events(events, watermark)
        return choose_default_width(self._history)

    def finish(self) -> Fraction | None:
        """Return the width for a stream that ends here, or None if its events span no time."""
        self._history.close()
        return choose_default_width(self._history)

    def get_buffered_events(self) -> pa.Table:
        """Return all events that have been added."""
        return pa.concat_tables(self._calibration_buffer)
