"""The rule that separates a run's history, whose alerts are only stored, from the part whose alerts are delivered."""

import math
from collections.abc import Iterable
from typing import Any

from remwatch.delivery.dispatcher import AlertDispatcher
from remwatch.ingestion.event_source import EventSource
from remwatch.monitoring.stream_processor import StreamProcessor


def mark_runs_live(
    dispatcher: AlertDispatcher,
    source: EventSource[Any],
    processors: Iterable[StreamProcessor],
    new_processors: Iterable[StreamProcessor],
) -> None:
    """Tell `dispatcher` from which event time to deliver the alerts of each run. This requires an open transaction.

    The streams of `new_processors` have no history if a monitor has caught up with `source` before. For the rest of
    `processors`, history ends where `source` first catches up. Events from files are always history.
    """
    if source.live_since is not None:
        dispatcher.mark_runs_live(_get_live_times(new_processors, source.live_since))
    if source.backlog_end_time < math.inf:
        dispatcher.mark_runs_live(_get_live_times(processors, source.backlog_end_time))


def _get_live_times(processors: Iterable[StreamProcessor], since: float) -> dict[int, float]:
    return {processor.run_id: max(since, processor.stream.last_file_event_time) for processor in processors}
