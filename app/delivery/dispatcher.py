"""The alert dispatcher, which connects each sink's outbox in the store to its delivery worker."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from threading import Event

from remwatch.connectors.sinks.base import AlertSink, Notification
from remwatch.delivery.retry_policy import DEFAULT_RETRY_POLICY, RetryPolicy
from remwatch.delivery.sink_registry import SINK_CLASSES, create_sinks
from remwatch.delivery.worker import DeliveryWorker
from remwatch.engine.errors import ServiceUnavailableError
from remwatch.formatting.tables import escape_control_characters
from remwatch.formatting.values import pluralize_count
from remwatch.settings.monitor import WatchSettings
from remwatch.sql.database import Database, Row
from remwatch.sql.outbox import (
    DELIVERED,
    PENDING,
    SKIPPED,
    Outbox,
    count_deliveries,
    read_live_runs,
    register_sinks,
    write_live_runs,
)
from remwatch.sql.streams import DEFAULT_STREAM

logger = logging.getLogger(__name__)

_DRAIN_POLL_SECONDS = 0.02


class AlertDispatcher:
    """Dispatches alerts from the outbox to one worker per sink in `settings`.

    `get_run_ids` returns the ids of the monitor's current runs, which grow as streams appear. The constructor writes to
    `database` and requires an open transaction. Only the monitor's own thread may call the methods.
    """

    def __init__(
        self,
        database: Database,
        settings: WatchSettings,
        get_run_ids: Callable[[], Sequence[int]],
        policy: RetryPolicy = DEFAULT_RETRY_POLICY,
    ) -> None:
        self.outboxes: dict[DeliveryWorker, Outbox] = {}
        self._database = database
        self._settings = settings
        self._get_run_ids = get_run_ids
        self._policy = policy
        self._live_since = read_live_runs(database)
        self._has_undispatched_rows = True
        for setting_name in SINK_CLASSES:
            sinks = create_sinks(settings, setting_name)
            targets = {url: sink.target for url, sink in sinks.items()}
            names = register_sinks(database, setting_name.replace("_", "-"), targets)
            for url, name in names.items():
                self._add_sink(name, sinks[url])
        self._initial_skipped_counts = count_deliveries(database, SKIPPED)

    def _add_sink(self, name: str, sink: AlertSink) -> None:
        """Create the worker of `sink`, and append to its outbox the alerts that were raised without it."""
        run_ids = self._get_run_ids()
        outbox = Outbox(self._database, name)
        delivered_count = count_deliveries(self._database, DELIVERED)[name]
        last_delivered = map(_build_notification, outbox.read_last_delivered(run_ids))
        worker = DeliveryWorker(name, sink, self._policy, delivered_count, last_delivered)
        self.outboxes[worker] = outbox
        disabled_reason = outbox.read_disabled_reason()
        if disabled_reason:
            worker.disable_sink(disabled_reason)
        if self._settings.deliver_history:
            outbox.delete_skipped(run_ids)
        outbox.append_alerts(run_ids, lambda _: self._settings.deliver_history, is_delayed=lambda _: True)

    def mark_runs_live(self, live_since: Mapping[int, float]) -> None:
        """Make each run's alerts deliverable after its event time in `live_since`, which is keyed by run id.

        A run that is already live keeps its time. This requires an open transaction.
        """
        new_runs = {run_id: since for run_id, since in live_since.items() if run_id not in self._live_since}
        if new_runs:
            write_live_runs(self._database, new_runs)
            self._live_since |= new_runs

    def enqueue_alerts(self, backlog_until: float) -> None:
        """Append new alerts to each outbox, marking those up to the event time `backlog_until` as delayed.

        Call this in the transaction that stores the alerts.
        """

        def is_deliverable(alert: Row) -> bool:
            return self._settings.deliver_history or alert["time"] > self._live_since.get(alert["run"], math.inf)

        for outbox in self.outboxes.values():
            outbox.append_alerts(self._get_run_ids(), is_deliverable, lambda alert: alert["time"] <= backlog_until)
        self._has_undispatched_rows = True

    def dispatch_pending(self) -> None:
        """Pass the committed outbox rows to the workers. Call this outside a transaction."""
        if not self._has_undispatched_rows:
            return
        for worker, outbox in self.outboxes.items():
            for row in outbox.read_pending(worker.last_position):
                worker.add_notification(row["position"], _build_notification(row), row["attempts"])
        self._has_undispatched_rows = False

    def write_results(self) -> None:
        """Write the workers' results to the outboxes. After a crash, deliveries that were not written are repeated."""
        if not any(worker.results for worker in self.outboxes):
            return
        with self._database.transaction():
            for worker, outbox in self.outboxes.items():
                for _ in range(len(worker.results)):  # a worker may append faster than the store writes
                    outbox.write_result(worker.results.popleft())

    @contextmanager
    def run_workers(self, stop: Event) -> Iterator[None]:
        """Run the workers for the duration of the block, and then drain their queues, only briefly if `stop` is set.

        Raise `ServiceUnavailableError` if alerts are still pending and there is no store to retain them.
        """
        self._log_sinks()
        self.dispatch_pending()
        for worker in self.outboxes:
            worker.start()
        try:
            yield
        except BaseException:
            with suppress(Exception):  # the store itself may have failed
                self._drain_queues(is_stopping=lambda: True)
            raise
        else:
            self._drain_queues(stop.is_set)
        finally:
            for worker in self.outboxes:
                worker.close()
            undelivered = _format_counts({worker.name: len(worker.pending) for worker in self.outboxes})
            if undelivered and self._settings.store:
                logger.warning("Not yet delivered: %s. They remain in the store for the next start.", undelivered)
        if undelivered and not self._settings.store:
            raise ServiceUnavailableError(f"Not delivered: {undelivered}. Set `store` to keep them for the next start.")
        self._log_skipped_alerts()

    def warn_if_replay_is_skipped(self) -> None:
        """Warn that a replayed file or store delivers no alerts, unless one of its runs has been live."""
        has_live_run = any(run_id in self._live_since for run_id in self._get_run_ids())
        if self.outboxes and not self._settings.deliver_history and not has_live_run:
            logger.warning("A replay is history, so no receiver gets its alerts. Set `deliver_history` to send them.")

    def _drain_queues(self, is_stopping: Callable[[], bool]) -> None:
        """Wait until the queues are empty, or until no sink has accepted an alert for the drain timeout."""
        for worker in self.outboxes:
            worker.reset_backoff()
            if worker.pending and worker.error_message and worker.next_attempt_time < math.inf:
                logger.info("Retrying %s for a few more seconds.", worker.name)
        deadline = time.monotonic() + self._policy.drain_timeout_seconds
        delivered_count = self._count_delivered()
        while self._has_attempt_before(deadline):
            time.sleep(_DRAIN_POLL_SECONDS)
            if is_stopping():
                deadline = min(deadline, time.monotonic() + self._policy.stop_timeout_seconds)
            elif self._count_delivered() > delivered_count:
                deadline = time.monotonic() + self._policy.drain_timeout_seconds
                delivered_count = self._count_delivered()
            self.write_results()
        self.write_results()

    def _has_attempt_before(self, deadline: float) -> bool:
        if time.monotonic() >= deadline:
            return False
        return any(worker.pending and worker.next_attempt_time < deadline for worker in self.outboxes)

    def _count_delivered(self) -> int:
        return sum(worker.delivered_count for worker in self.outboxes)

    def _log_sinks(self) -> None:
        """Log the configured sinks, and the pending alerts of sinks that are no longer configured."""
        if self.outboxes:
            logger.info("Alerts go to %s.", ", ".join(f"{worker.name} ({worker.target})" for worker in self.outboxes))
        orphaned_counts = count_deliveries(self._database, PENDING)
        for worker in self.outboxes:
            del orphaned_counts[worker.name]
        if orphaned_counts:
            logger.warning("Pending until their receivers are configured again: %s.", _format_counts(orphaned_counts))

    def _log_skipped_alerts(self) -> None:
        skipped_counts = count_deliveries(self._database, SKIPPED) - self._initial_skipped_counts
        if skipped_counts:
            message = "Sent to no receiver, as history: %s. Set `deliver_history` to send them."
            logger.warning(message, pluralize_count(max(skipped_counts.values()), "alert"))


def _format_counts(counts_by_sink: Mapping[str, int]) -> str:
    return ", ".join(f"{pluralize_count(count, 'alert')} for {name}" for name, count in counts_by_sink.items() if count)


def _build_notification(row: Row) -> Notification:
    """Return the notification for the outbox row `row`."""
    alert = row["alert"]
    text = alert["message"]
    if alert["stream"] != DEFAULT_STREAM:
        text = f"In {alert['stream']}: {text}"
    return Notification(
        id=row["delivery_id"],
        alert=alert,
        queued_at=row["queued_at"],
        firing_alert=row["firing_alert"],
        firing_queued_at=row["firing_queued_at"],
        text=escape_control_characters(text),
        delayed=row["delayed"],
        receipts=frozenset(row["receipts"] or ()),
    )
