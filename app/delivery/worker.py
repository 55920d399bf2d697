"""The delivery worker: a thread that sends notifications to one sink, in order and with retries.

A notification that keeps failing for a reason of its own is bypassed: later ones are sent, while it stays queued and
is still retried. The worker never accesses the store.
"""

import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from threading import Event, Thread
from typing import Any

from remwatch.connectors.sinks.base import AlertSink, DeliveryError, FailureType, Notification, PartialDeliveryError
from remwatch.delivery.retry_policy import RetryPolicy
from remwatch.sql.outbox import DELIVERED, OMITTED, PENDING, DeliveryResult

logger = logging.getLogger(__name__)

_MIN_JITTER_FACTOR = 0.8


@dataclass(eq=False)
class PendingDelivery:
    """An entry of a worker's queue."""

    position: int  # in the outbox
    notification: Notification
    failure_count: int  # excludes outages, except those before a restart
    is_bypassed: bool = False


class DeliveryWorker:
    """Delivers a queue of notifications to `sink`.

    `delivered_count` and `last_delivered`, the latest delivered notification of each incident, restore the state of
    an earlier process. Another thread adds notifications and consumes `results`.
    """

    def __init__(
        self,
        name: str,
        sink: AlertSink,
        policy: RetryPolicy,
        delivered_count: int = 0,
        last_delivered: Iterable[Notification] = (),
    ) -> None:
        self.name = name
        self.target = sink.target
        self.pending: deque[PendingDelivery] = deque()
        self.results: deque[DeliveryResult] = deque()  # not yet written to the outbox
        self.last_position = 0
        self.delivered_count = delivered_count
        self.failure_count = 0
        self.error_message: str | None = None
        self._sink = sink
        self._policy = policy
        self._last_delivered = {notification.incident_id: notification for notification in last_delivered}
        # The resolutions that have been sent at least once, by incident id.
        self._sent_resolutions = {key: latest for key, latest in self._last_delivered.items() if latest.is_resolution}
        self._resolved_incidents = set(self._sent_resolutions)  # also has those whose resolution is queued
        self._is_blocked = False  # by a failing notification that later ones may not bypass
        self._outage_end = datetime.now(UTC)  # notifications queued before it are delayed
        self._backoff_seconds = policy.initial_backoff_seconds
        # The next three times are on the monotonic clock.
        self._backoff_until = 0.0
        self._retry_after_until = 0.0
        self._next_resend_time = math.inf if sink.resend_interval_seconds is None else 0.0
        self._wakeup = Event()
        self._is_disabled = False
        self._is_closed = False

    @property
    def next_attempt_time(self) -> float:
        """The earliest monotonic time of the next attempt. A new notification ignores the backoff of bypassed ones."""
        if self._is_disabled:
            return math.inf
        if self._is_blocked or all(delivery.is_bypassed for delivery in self.pending.copy()):
            return max(self._backoff_until, self._retry_after_until)
        return self._retry_after_until

    def get_health(self) -> dict[str, Any]:
        """Return this sink's entry in the response of `/health`."""
        pending = self.pending.copy()
        waiting_seconds = 0.0
        if pending:
            waiting_seconds = (datetime.now(UTC) - pending[0].notification.queued_at).total_seconds()
        return {
            "problem": self.error_message,
            "pending": len(pending),
            "waiting_seconds": round(waiting_seconds, 1),
            "delivered": self.delivered_count,
            "failures": self.failure_count,
        }

    def start(self) -> None:
        """Start the thread that sends the pending alerts."""
        Thread(target=self._run_loop, name=self.name, daemon=True).start()

    def add_notification(self, position: int, notification: Notification, attempt_count: int = 0) -> None:
        """Queue `notification`, which is at `position` in the outbox and has failed `attempt_count` times."""
        self.last_position = position
        if notification.is_resolution:
            self._resolved_incidents.add(notification.incident_id)
        if not self._sink.accepts_state(notification.state):
            self.results.append(DeliveryResult(position, OMITTED, notification.delayed))
            return
        self.pending.append(PendingDelivery(position, notification, attempt_count))
        self._wakeup.set()

    def reset_backoff(self) -> None:
        """Retry immediately, unless a Retry-After header forbids it."""
        self._backoff_seconds = self._policy.initial_backoff_seconds
        self._backoff_until = 0.0
        self._wakeup.set()

    def disable_sink(self, reason: str) -> None:
        """Make no more attempts, and report `reason` as the sink's error. Notifications are still queued."""
        self._is_disabled = True
        self.error_message = reason
        logger.warning(
            "%s (%s): %s Nothing more is sent to this URL, and its alerts stay pending. "
            "To resume, give a different URL, or append #2 to this one.",
            self.name,
            self.target,
            reason,
        )

    def close(self) -> None:
        """Stop the thread, without waiting for an attempt in progress."""
        self._is_closed = True
        self._wakeup.set()

    def _run_loop(self) -> None:
        while not self._is_closed and not self._is_disabled:
            active = [latest for key, latest in self._last_delivered.items() if key not in self._resolved_incidents]
            send_time = self.next_attempt_time if self.pending else math.inf
            resend_time = max(self._next_resend_time, self._retry_after_until) if active else math.inf
            now = time.monotonic()
            if send_time <= now:
                self._send_pending()
            elif resend_time <= now:
                self._resend_active(active)
            else:
                wait_seconds = min(send_time, resend_time) - now
                self._wakeup.wait(wait_seconds if wait_seconds < math.inf else None)
                self._wakeup.clear()

    def _send_pending(self) -> None:
        """Attempt each queued notification once, up to the first failure that blocks the queue."""
        for delivery in self.pending.copy():
            if self._is_closed:
                return
            error = self._attempt_delivery(delivery)
            if error and not self._try_bypass(delivery, error):
                if not self._is_blocked:
                    self._is_blocked = True
                    self._backoff_seconds = self._policy.initial_backoff_seconds
                self._start_backoff()
                return
        self._is_blocked = False
        if self._has_bypassed_deliveries():
            self._start_backoff()

    def _attempt_delivery(self, delivery: PendingDelivery) -> DeliveryError | None:
        """Send `delivery` once and record the result. Return the error if the attempt fails."""
        notification = replace(delivery.notification, delayed=self._is_delayed(delivery))
        if notification.is_resolution:
            self._sent_resolutions[notification.incident_id] = notification
        else:
            notification = replace(notification, overtaken_by=self._sent_resolutions.get(notification.incident_id))
        error = self._call_sink(self._sink.send_notification, notification)
        if isinstance(error, PartialDeliveryError):
            delivery.notification = replace(delivery.notification, receipts=error.receipts)
        if error:
            result = DeliveryResult(
                position=delivery.position,
                status=PENDING,
                delayed=notification.delayed,
                error_message=str(error),
                receipts=delivery.notification.receipts,
                disables_sink=error.failure_type is FailureType.GONE,
            )
            self.results.append(result)
            if result.disables_sink:  # only now, because this ends the drain that stores the result
                self.disable_sink(str(error))
            return error
        logger.debug("Delivered the alert %s to %s.", notification.id, self.name)
        self.results.append(DeliveryResult(delivery.position, DELIVERED, notification.delayed))
        self.delivered_count += 1
        self._last_delivered[notification.incident_id] = notification
        self.pending.remove(delivery)
        self._record_success()
        return None

    def _is_delayed(self, delivery: PendingDelivery) -> bool:
        if delivery.notification.delayed or delivery.failure_count > 0 or self._is_blocked:
            return True
        age_limit = datetime.now(UTC) - timedelta(seconds=self._policy.delayed_after_seconds)
        return delivery.notification.queued_at < max(self._outage_end, age_limit)

    def _try_bypass(self, delivery: PendingDelivery, error: DeliveryError) -> bool:
        """Count `error` against `delivery`, and return whether later notifications may now bypass it."""
        attempt_limit = self._policy.get_attempts_before_bypass(error.failure_type)
        if attempt_limit < math.inf:
            delivery.failure_count += 1
        if delivery.failure_count < attempt_limit:
            return False
        if not delivery.is_bypassed:
            message = "%s (%s) has not accepted the alert %s. Later alerts bypass it, and it will be retried."
            logger.warning(message, self.name, self.target, delivery.notification.id)
        delivery.is_bypassed = True
        return True

    def _has_bypassed_deliveries(self) -> bool:
        return any(delivery.is_bypassed for delivery in self.pending.copy())

    def _resend_active(self, notifications: list[Notification]) -> None:
        error = self._call_sink(self._sink.resend_active, notifications)
        if not error and not self.pending:
            self._record_success()
        assert self._sink.resend_interval_seconds is not None
        self._next_resend_time = time.monotonic() + self._sink.resend_interval_seconds

    def _call_sink[Argument](self, method: Callable[[Argument], None], argument: Argument) -> DeliveryError | None:
        """Call `method` with `argument`. If it fails, record and return the error."""
        try:
            method(argument)
        except DeliveryError as error:
            return self._record_failure(error)
        except Exception as error:  # a library's message may quote the URL
            message = f"Sending failed with {type(error).__name__}."
            return self._record_failure(DeliveryError(message, FailureType.UNKNOWN))
        return None

    def _record_failure(self, error: DeliveryError) -> DeliveryError:
        if not self.error_message and error.failure_type is not FailureType.GONE:
            logger.warning("Cannot deliver to %s (%s); retrying. %s", self.name, self.target, error)
        self.error_message = str(error)
        self.failure_count += 1
        retry_after_seconds = min(error.retry_after_seconds, self._policy.max_retry_after_seconds)
        self._retry_after_until = time.monotonic() + retry_after_seconds
        return error

    def _record_success(self) -> None:
        if self._is_blocked:
            self._is_blocked = False
            self._outage_end = datetime.now(UTC)
        if self.error_message and not self._has_bypassed_deliveries():
            logger.info("%s (%s) accepts alerts again.", self.name, self.target)
            self.error_message = None

    def _start_backoff(self) -> None:
        jitter_factor = random.uniform(_MIN_JITTER_FACTOR, 1.0)
        self._backoff_until = time.monotonic() + self._backoff_seconds * jitter_factor
        self._backoff_seconds = min(2 * self._backoff_seconds, self._policy.max_backoff_seconds)
