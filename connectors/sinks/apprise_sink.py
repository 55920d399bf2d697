"""The apprise sink, which reaches chat, e-mail and paging services."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, override

from remwatch.connectors.sinks.base import (
    DEFAULT_TIMEOUT_SECONDS,
    AlertSink,
    DeliveryError,
    FailureType,
    HttpStatusError,
    Notification,
    PartialDeliveryError,
)
from remwatch.engine.errors import SettingsError

try:
    from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
    from apprise.conversion import convert_between
    from apprise.plugins.email import NotifyEmail
    from apprise.utils.parse import parse_urls

    from remwatch.connectors.sinks.pagers import Pager, find_pager
    from remwatch.connectors.sinks.recipient_tracker import RecipientTracker
except ImportError:
    raise SettingsError("apprise 2.5 or later is required. Install it with: pip install 'remwatch[apprise]'") from None

# These services interpret neither mentions nor links.
_VERBATIM_SERVICES = {"E-Mail", "JSON", "XML", "Form"}
# These services render plain text as Markdown, and apprise escapes only the text that it converts.
_MARKDOWN_SERVICES = {"Discord", "Fluxer", "Guilded", "Mattermost", "Stoat"}
_MENTION_OR_LINK = re.compile(r"(?<![^\W_])@|<|\](?=\()|:(?=//)")
_LOGGED_HTTP_STATUS = re.compile(r"error=(\d{3})\b")


class AppriseSink(AlertSink):
    """Sends each notification as a title and a body. The URL's options `cto` and `rto` set the timeouts."""

    def __init__(self, url: str, settings: Mapping[str, Any], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        for name in ("apprise", "urllib3"):  # both loggers quote URLs, and both have a NullHandler
            logging.getLogger(name).propagate = False
        self._service = _create_service(url)
        self._pager = find_pager(self._service)
        self._trackers: dict[str, RecipientTracker] = {}  # by delivery id, while the notification is pending
        self.target = str(self._service.service_name)

    def accepts_state(self, state: str) -> bool:
        """Return False for a `state` that could open a second page for an incident."""
        if not self._pager or state == "firing":
            return True
        return state == "resolved" and self._pager.key_attribute is not None

    @override
    def send_notification(self, notification: Notification) -> None:
        with self._track_recipients(notification):
            if not self._pager:
                notify_type = NotifyType.SUCCESS if notification.is_resolution else NotifyType.WARNING
                self._notify_service(self._service, notification, notify_type)
            elif notification.is_resolution:
                self._resolve_page(self._pager, notification)
            else:
                service = self._pager.configure_trigger(self._service, notification.incident_id)
                self._notify_service(service, notification, self._pager.trigger_type)
        if self._pager and notification.overtaken_by:  # the resolution arrived before the page existed
            self._resolve_page(self._pager, notification.overtaken_by)

    def _resolve_page(self, pager: Pager, resolution: Notification) -> None:
        service = pager.configure_resolution(self._service, resolution.incident_id)
        if pager.opsgenie_urls:
            pager.close_opsgenie_alert(service, self._escape_text(resolution.text))
        else:
            self._notify_service(service, resolution, NotifyType.SUCCESS)

    @contextmanager
    def _track_recipients(self, notification: Notification) -> Iterator[None]:
        """Skip the recipients that have accepted `notification`, and report them if the block fails for others."""
        if notification.id not in self._trackers:
            self._trackers[notification.id] = RecipientTracker(self._service, notification.id, notification.receipts)
        tracker = self._trackers[notification.id]
        try:
            with tracker.activate():
                yield
        except DeliveryError as error:
            if tracker.receipts:
                message = f"Only some recipients have accepted the alert. {error}"
                raise PartialDeliveryError(message, frozenset(tracker.receipts)) from None
            raise
        del self._trackers[notification.id]

    def _notify_service(self, service: NotifyBase, notification: Notification, notify_type: NotifyType) -> None:
        body = self._escape_text(notification.text)
        result = Apprise(service, service.asset).notify(
            body, _format_title(notification), notify_type, NotifyFormat.TEXT
        )
        if result:
            return
        # apprise reports an HTTP status only in its log, which may also quote the URL.
        status_match = _LOGGED_HTTP_STATUS.search(" ".join(entry.message for entry in result.logs()))
        if status_match:
            raise HttpStatusError(int(status_match[1]))
        raise DeliveryError("apprise failed to send. To see why, run: apprise -vv -b test URL", FailureType.UNKNOWN)

    def _escape_text(self, text: str) -> str:
        """Return `text` with Markdown escaped, and with a zero-width space inside each mention and link."""
        if self.target not in _VERBATIM_SERVICES:
            text = _MENTION_OR_LINK.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)
        if self.target in _MARKDOWN_SERVICES and self._service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.TEXT:
            text = convert_between(NotifyFormat.TEXT, NotifyFormat.MARKDOWN, text)  # type: ignore[no-untyped-call]
        return text


def _create_service(url: str) -> NotifyBase:
    url_count = len(parse_urls(url))  # type: ignore[no-untyped-call]
    if url_count > 1:
        raise SettingsError(f"One value contains {url_count} URLs. Give each URL as a value of its own.")
    # With a `service_timeout`, apprise sends from a thread pool that blocks the exit of the process.
    asset = AppriseAsset(
        service_timeout=0, async_mode=False, http_redirects=False, app_id="remwatch", app_desc="remwatch"
    )
    service = Apprise.instantiate(url, asset)
    if not service:
        raise SettingsError("apprise cannot use this URL. To see why, run: apprise --dry-run -vv URL")
    service.retry = 0  # the worker retries; apprise's own retries would replace the `RecipientTracker`
    if isinstance(service, NotifyEmail):
        _move_copies_to_targets(service)
    return service


def _move_copies_to_targets(service: NotifyEmail) -> None:
    """Send a separate mail to each Cc and Bcc address of `service`.

    apprise counts a mail as failed if the server rejects one of its addresses, although the others have received it.
    """
    to_addresses = {address for _, address in service.targets}
    for address in sorted((service.cc | service.bcc) - to_addresses):
        service.targets.append((service.names.get(address, False), address))
    service.cc.clear()
    service.bcc.clear()


def _format_title(notification: Notification) -> str:
    """Return the title of `notification`. It contains no user data, because few services escape titles."""
    title = f"remwatch alert {notification.incident_id}: {notification.state}"
    return f"{title}, delayed" if notification.delayed else title
