"""The stream processors of a monitor, and totals over them."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np

from remwatch.engine.runtime.arrays import Floats
from remwatch.monitoring.stream_processor import ProcessorContext, StreamProcessor
from remwatch.sql.streams import StoredStream, count_events


class ProcessorPool:
    """One processor for each of `streams`, which must be a live view since a key adds streams.

    Any thread may iterate over the pool and read its totals. Methods that open processors need an open transaction.
    """

    def __init__(self, context: ProcessorContext, streams: Collection[StoredStream]) -> None:
        self._context = context
        self._streams = streams
        self._processors: dict[str, StreamProcessor] = {}

    def __iter__(self) -> Iterator[StreamProcessor]:
        return iter(list(self._processors.values()))  # a copy, since the monitor's thread may add one

    def __len__(self) -> int:
        return len(self._processors)

    def __getitem__(self, stream_name: str) -> StreamProcessor:
        return self._processors[stream_name]

    def open_stored_streams(self) -> None:
        """Open the processors of the streams that exist at the start, and count their stored events."""
        processors = self.open_new_streams()
        counts_by_stream_id = count_events(self._context.database)
        for processor in processors:
            processor.event_counts = counts_by_stream_id[processor.stream.stream_id]

    def open_new_streams(self) -> list[StreamProcessor]:
        """Open a processor for each stream that has none, and return these processors."""
        new_processors = []
        for stream in islice(self._streams, len(self._processors), None):
            processor = StreamProcessor.open(self._context, stream, self._get_start_times)
            self._processors[stream.name] = processor
            new_processors.append(processor)
        return new_processors

    def reopen_streams(self) -> None:
        """Replace all processors, after the events that they processed have been deleted."""
        self._processors.clear()
        self.open_new_streams()

    def get_run_ids(self) -> list[int]:
        """Return the id of each processor's run."""
        return [processor.run_id for processor in self]

    def count_events(self) -> int:
        """Count the stored events of all streams."""
        return sum(processor.event_count for processor in self)

    def count_exclusions(self) -> Counter[str]:
        """Count the late and excluded events of all streams, by reason."""
        counts = sum((processor.event_counts for processor in self), Counter[str | None]())
        return Counter({reason: count for reason, count in counts.items() if reason})

    def _get_start_times(self) -> Floats:
        return np.array([processor.first_time for processor in self])
