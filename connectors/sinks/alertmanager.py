"""The Prometheus Alertmanager sink, which uses version 2 of the API."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, override

from remwatch.connectors.sinks.base import DEFAULT_TIMEOUT_SECONDS, AlertSink, DeliveryError, Notification, encode_json
from remwatch.connectors.sinks.http_client import HttpEndpoint

logger = logging.getLogger(__name__)

ALERT_TTL = timedelta(minutes=5)  # Alertmanager resolves an alert that is not resent within this time
DEFAULT_FLUSH_MARGIN = timedelta(seconds=10)  # allows for latency and for clock skew between the hosts

_ALERTS_PATH = "/api/v2/alerts"
_STATUS_PATH = "/api/v2/status"
_MAX_STATUS_BYTES = 1 << 24
# Alertmanager's defaults, for a root route that does not set the option.
_DEFAULT_GROUP_DELAYS = {"group_wait": "30s", "group_interval": "5m"}
_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}


class AlertmanagerSink(AlertSink):
    """Keeps one Alertmanager alert active for each open incident.

    Alertmanager notifies only when it flushes a group, and drops an alert that has been resolved before its first
    flush. The end of a short incident is therefore postponed until `flush_margin` after that flush.
    """

    resend_interval_seconds = 30.0

    def __init__(
        self,
        url: str,
        settings: Mapping[str, Any],
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
        flush_margin: timedelta = DEFAULT_FLUSH_MARGIN,
    ) -> None:
        self._endpoint = HttpEndpoint(url, timeout_seconds)
        self._base_path = self._endpoint.path.rstrip("/").removesuffix(_ALERTS_PATH)
        self._flush_margin = flush_margin
        self._active_since: dict[str, datetime] = {}  # when Alertmanager first accepted each open incident
        self.target = self._endpoint.host

    @override
    def send_notification(self, notification: Notification) -> None:
        resolution = notification if notification.is_resolution else notification.overtaken_by
        if not resolution:
            self.resend_active([notification])
            return
        flush_delay = self._fetch_flush_delay()
        now = datetime.now(UTC)
        active_since = self._active_since.pop(resolution.incident_id, now)
        ends_at = active_since + flush_delay + self._flush_margin
        alerts = [_build_alert(resolution, now)]
        if ends_at > now:
            # Of two future end times Alertmanager keeps the later, so the first entry is needed to cancel `ALERT_TTL`.
            alerts.append(_build_alert(resolution, ends_at))
        self._post_alerts(alerts)

    @override
    def resend_active(self, notifications: Sequence[Notification]) -> None:
        ends_at = datetime.now(UTC) + ALERT_TTL
        self._post_alerts([_build_alert(notification, ends_at) for notification in notifications])
        for notification in notifications:
            self._active_since.setdefault(notification.incident_id, datetime.now(UTC))

    def _post_alerts(self, alerts: list[dict[str, Any]]) -> None:
        try:
            self._endpoint.post_json(encode_json(alerts), path=self._base_path + _ALERTS_PATH)
        except DeliveryError:
            self._active_since.clear()  # Alertmanager may be restarting, which discards its alerts
            raise

    def _fetch_flush_delay(self) -> timedelta:
        """Return the longest time from the arrival of an alert to the next flush, by Alertmanager's configuration."""
        try:
            status = json.loads(self._endpoint.read_body(self._base_path + _STATUS_PATH, _MAX_STATUS_BYTES))
            config = str(status["config"]["original"])
        except DeliveryError, ValueError, LookupError, TypeError:  # a gateway may expose only the alerts path
            logger.debug("Cannot read the configuration of Alertmanager at %s; assuming its defaults.", self.target)
            config = ""
        return find_flush_delay(config)


def find_flush_delay(config: str) -> timedelta:
    """Return the longest `group_wait` or `group_interval` of any route in `config`.

    `config` is YAML as the status endpoint prints it, with the options of the root route indented by two spaces. A new
    group is flushed after `group_wait`, and an existing one every `group_interval`.
    """
    durations = []
    for option, default in _DEFAULT_GROUP_DELAYS.items():
        durations += re.findall(rf"^[ -]+{option}: (\w+)$", config, re.MULTILINE)
        if not re.search(rf"^  {option}: ", config, re.MULTILINE):
            durations.append(default)
    return max(map(_parse_duration, durations))


def _parse_duration(text: str) -> timedelta:
    """Parse `text`, a Prometheus duration such as '1m30s'."""
    parts = re.findall(r"(\d+)(ms|[smhdwy])", text)
    return timedelta(seconds=sum(int(count) * _SECONDS_BY_UNIT[unit] for count, unit in parts))


def _build_alert(notification: Notification, ends_at: datetime) -> dict[str, Any]:
    """Return the API object for `notification`. Labels identify an alert, so they come from the firing row."""
    labels = {"alertname": "remwatch", "incident": notification.incident_id}
    labels |= {name: notification.firing_alert[name] for name in ("stream", "effect", "direction")}
    payload = notification.build_payload()
    annotations = {name: _format_annotation(value) for name, value in payload.items() if value is not None}
    annotations["summary"] = notification.text
    return {
        "labels": labels,
        "annotations": annotations,
        "startsAt": min(notification.firing_queued_at, ends_at),
        "endsAt": ends_at,
    }


def _format_annotation(value: object) -> str:
    if isinstance(value, str):
        return value
    return encode_json(value).decode().strip('"')
