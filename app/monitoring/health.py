"""A monitor's state, as it is reported by /health, on the dashboard and in the log."""

import logging
from collections.abc import Sequence
from typing import Any

from remwatch.connectors.sources.health import SourceHealth, SourceStatus
from remwatch.connectors.sources.rejections import REREAD_ADVICE
from remwatch.delivery.worker import DeliveryWorker
from remwatch.formatting.model_summary import describe_exclusions
from remwatch.ingestion.event_source import EventSource
from remwatch.monitoring.metrics import MonitorMetrics
from remwatch.monitoring.processor_pool import ProcessorPool
from remwatch.sql.streams import LATE_REASON

logger = logging.getLogger(__name__)


class MonitorStatus:
    """The state of a monitor's `processors`, its `source` and its delivery `workers`. Any thread may read it."""

    def __init__(
        self,
        processors: ProcessorPool,
        source: EventSource[Any],
        workers: Sequence[DeliveryWorker],
        metrics: MonitorMetrics,
    ) -> None:
        self._processors = processors
        self._source = source
        self._workers = workers
        self._metrics = metrics

    @property
    def run_ids(self) -> set[int]:
        """The ids of the runs that the monitor writes to."""
        return set(self._processors.get_run_ids())

    def get_health(self) -> dict[str, Any]:
        """Return the JSON object that /health serves."""
        processors = list(self._processors)
        health = self._source.get_health()
        is_armed = bool(processors) and all(processor.is_armed for processor in processors)
        return {
            "status": health.status.value,
            "problem": health.error_message,
            "lag": health.lag,
            "silent_seconds": None if health.silent_seconds is None else round(health.silent_seconds, 1),
            "streams": len(processors),
            "detector": "armed" if is_armed else "learning",
            "events": sum(processor.event_count for processor in processors),
            "late": sum(processor.event_counts[LATE_REASON] for processor in processors),
            "rejected": health.rejected_count,
            "caught_up": health.is_caught_up,
            "receivers": {worker.name: worker.get_health() for worker in self._workers},
        }

    def render_metrics(self) -> bytes:
        """Return the text that /metrics serves."""
        return self._metrics.render_text()


class StateChangeLogger:
    """Logs when `source` becomes silent or rejects every message, and when `processors` first exclude events."""

    def __init__(self, processors: ProcessorPool, source: EventSource[Any]) -> None:
        self._processors = processors
        self._source = source
        self._was_silent = False
        self._was_rejecting = False
        self._logged_reasons: set[str] = set()

    def log_changes(self) -> None:
        """Log what has changed since the last call."""
        health = self._source.get_health()
        self._log_silence(health)
        self._log_rejections(health)
        self._log_new_exclusions()

    def _log_silence(self, health: SourceHealth) -> None:
        if health.status is SourceStatus.SILENT and not self._was_silent:
            logger.warning("The feed is silent: no new event for %.0f s.", health.silent_seconds)
            self._was_silent = True
        elif health.status is SourceStatus.OK and self._was_silent:
            logger.warning("The feed is no longer silent.")
            self._was_silent = False

    def _log_rejections(self, health: SourceHealth) -> None:
        summary = health.rejection_summary
        if summary and not self._was_rejecting:
            logger.error("%s %s", summary.format_message(), REREAD_ADVICE)
        elif self._was_rejecting and not summary:
            logger.warning("Messages are accepted again.")
        self._was_rejecting = summary is not None

    def _log_new_exclusions(self) -> None:
        counts = self._processors.count_exclusions()
        new_counts = {reason: count for reason, count in counts.items() if reason not in self._logged_reasons}
        if new_counts:
            logger.warning("Leaving out %s; any more will only be counted.", describe_exclusions(new_counts))
            self._logged_reasons |= new_counts.keys()
