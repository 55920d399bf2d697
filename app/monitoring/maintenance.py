"""Periodic tasks that a monitor runs between batches, outside any transaction: snapshots and the release of memory."""

import logging
import time
from collections.abc import Callable

from remwatch.monitoring.config import MonitorConfig
from remwatch.monitoring.processor_pool import ProcessorPool
from remwatch.settings.monitor import WatchSettings
from remwatch.sql.database import Database
from remwatch.sql.query_sandbox import QuerySandbox
from remwatch.sql.retention import delete_old_rows

MIN_ESTIMATION_TO_SNAPSHOT_TIME_RATIO = 20  # limits snapshots to about 5% of the time
DASHBOARD_RETAINED_ROWS = 100_000  # per result table of an in-memory store

logger = logging.getLogger(__name__)


class PeriodicTask:
    """An `action` that is run at most once in `interval_seconds`."""

    def __init__(self, action: Callable[[], None], interval_seconds: float) -> None:
        self._action = action
        self._interval_seconds = interval_seconds
        self._last_run_time = time.monotonic()

    def run_if_due(self) -> None:
        """Run the action if the interval has passed since it last finished."""
        if time.monotonic() >= self._last_run_time + self._interval_seconds:
            self._action()
            self._last_run_time = time.monotonic()


class SnapshotScheduler:
    """Saves the snapshots of `processors` according to the estimation time that a restart would have to repeat."""

    def __init__(self, processors: ProcessorPool, config: MonitorConfig) -> None:
        self._processors = processors
        self._config = config
        self._last_duration_seconds = 0.0

    def save_if_due(self) -> None:
        """Save snapshots if the unsaved work exceeds the interval, and far exceeds the cost of saving."""
        min_interval_seconds = MIN_ESTIMATION_TO_SNAPSHOT_TIME_RATIO * self._last_duration_seconds
        self._save_if_above(max(self._config.snapshot_interval_seconds, min_interval_seconds))

    def save_at_shutdown(self) -> None:
        """Save the final snapshots, unless repeating the unsaved work would be quick."""
        self._save_if_above(self._config.min_unsaved_seconds_at_shutdown)

    def _save_if_above(self, max_unsaved_seconds: float) -> None:
        if sum(processor.unsaved_seconds for processor in self._processors) <= max_unsaved_seconds:
            return
        start_time = time.monotonic()
        for processor in self._processors:
            processor.save_snapshot()
        self._last_duration_seconds = time.monotonic() - start_time


class MemoryReleaser:
    """Bounds the memory of `database` while `processors` add events to it."""

    def __init__(
        self,
        database: Database,
        sandbox: QuerySandbox,
        processors: ProcessorPool,
        settings: WatchSettings,
        config: MonitorConfig,
    ) -> None:
        self._database = database
        self._sandbox = sandbox
        self._processors = processors
        self._settings = settings
        self._config = config
        self._event_count_at_last_release = processors.count_events()

    def release_if_due(self) -> None:
        """Release memory if enough events have been added, and no query is running."""
        event_count = self._processors.count_events()
        is_due = event_count > self._event_count_at_last_release + self._config.memory_release_interval_events
        # A running query would fail under a lowered memory limit, and would make a CHECKPOINT fail.
        if is_due and self._sandbox.run_if_idle(self._release_memory):
            self._event_count_at_last_release = event_count
            logger.debug("Released the store's memory after %d events.", event_count)

    def _release_memory(self) -> None:
        """Evict a store file's cache. From an in-memory store, delete what deduplication and dashboard do not need."""
        if self._settings.store:
            self._database.evict_cache()
        else:
            retained_result_count = DASHBOARD_RETAINED_ROWS if self._settings.serve else 0
            delete_old_rows(self._database, self._config.deduplication_window_events, retained_result_count)
