"""The interface of an alert sink, with the notification that it is given and the error that it raises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from http import HTTPStatus
from typing import Any

from pydantic_core import to_json

from remwatch.engine.errors import ServiceUnavailableError

DEFAULT_TIMEOUT_SECONDS = 15.0

# A firewall that inspects the request body responds with 403 or 406.
_REJECTION_STATUSES = {400, 403, 406, 409, 413, 422}


@dataclass(frozen=True)
class Notification:
    """One row of an incident, addressed to one sink."""

    id: str  # the delivery id, which is the same on every attempt and for every sink
    alert: Mapping[str, Any]  # a row of the view `alerts`
    queued_at: datetime
    firing_alert: Mapping[str, Any]  # the first row of the incident
    firing_queued_at: datetime
    text: str  # the stream's name and the alert's message, without control characters
    delayed: bool
    receipts: frozenset[str] = frozenset()  # from the `PartialDeliveryError` of an earlier attempt
    overtaken_by: Notification | None = None  # the incident's resolution, if it has bypassed this notification

    @property
    def incident_id(self) -> str:
        """The id that all alerts of one incident share."""
        return str(self.alert["id"])

    @property
    def state(self) -> str:
        """The state of the alert: 'firing', 'updated' or 'resolved'."""
        return str(self.alert["state"])

    @property
    def is_resolution(self) -> bool:
        """Whether this alert ends its incident."""
        return self.state == "resolved"

    def build_payload(self) -> dict[str, Any]:
        """Return the documented JSON fields: the alert's columns except `run`, then `delivery_id` and `delayed`."""
        columns = {name: value for name, value in self.alert.items() if name != "run"}
        return columns | {"delivery_id": self.id, "delayed": self.delayed}


class FailureType(Enum):
    """The cause of a failed attempt, which determines how the worker retries."""

    OUTAGE = auto()  # any other notification would fail too
    REJECTED = auto()  # the sink rejects the content of this notification
    UNKNOWN = auto()  # either of the above
    PARTIAL = auto()  # some of the sink's recipients have accepted it
    GONE = auto()  # the sink asks not to be sent anything again


class DeliveryError(ServiceUnavailableError):
    """An attempt to send a notification failed.

    The message is logged, stored and served, so it must not contain any part of a URL that may be secret.
    """

    def __init__(
        self, message: str, failure_type: FailureType = FailureType.OUTAGE, retry_after_seconds: float = 0.0
    ) -> None:
        super().__init__(message)
        self.failure_type = failure_type
        self.retry_after_seconds = retry_after_seconds


class HttpStatusError(DeliveryError):
    """A sink responded with an HTTP status outside the range 200 to 299."""

    def __init__(self, status: int, retry_after_seconds: float = 0.0) -> None:
        message = f"HTTP status {status}."
        if 300 <= status < 400:
            message = f"HTTP status {status}, and redirects are not followed."
        failure_type = FailureType.OUTAGE if retry_after_seconds > 0 else _classify_status(status)
        super().__init__(message, failure_type, retry_after_seconds)
        self.status = status


class PartialDeliveryError(DeliveryError):
    """Only some recipients of a sink have accepted a notification.

    `receipts` are opaque strings that identify those recipients. They are stored, and are passed back in
    `Notification.receipts` so that the next attempt can skip them.
    """

    def __init__(self, message: str, receipts: frozenset[str]) -> None:
        super().__init__(message, FailureType.PARTIAL)
        self.receipts = receipts


def _classify_status(status: int) -> FailureType:
    if status in _REJECTION_STATUSES:
        return FailureType.REJECTED
    if status == HTTPStatus.INTERNAL_SERVER_ERROR:
        return FailureType.UNKNOWN
    return FailureType.OUTAGE


class AlertSink(ABC):
    """An external service that receives alerts. One thread at a time calls a sink.

    A sink makes one attempt per call. Queueing, ordering, retries and metrics are the job of its worker.
    """

    target: str  # the host, topic or service, without secrets
    resend_interval_seconds: float | None = None  # set it to have `resend_active` called

    @abstractmethod
    def __init__(self, url: str, settings: Mapping[str, Any], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        """Validate `url` and set `target`, without network access.

        `settings` holds all settings of the monitor by name, and `timeout_seconds` limits the wait for a response.
        Raise `SettingsError` if `url` is invalid. The message must not quote `url`.
        """

    @abstractmethod
    def send_notification(self, notification: Notification) -> None:
        """Send `notification` and return once the service has accepted it. Raise `DeliveryError` otherwise."""

    def accepts_state(self, state: str) -> bool:
        """Return whether alerts with `state` are sent to this sink. The others are recorded as omitted."""
        return True

    def resend_active(self, notifications: Sequence[Notification]) -> None:
        """Send `notifications` again: the latest delivered one of each open incident."""
        raise NotImplementedError


def encode_json(value: object) -> bytes:
    """Return `value` as UTF-8 JSON, with null in place of infinity and NaN."""
    return to_json(value, inf_nan_mode="null")
