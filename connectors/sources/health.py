"""The state of an event source, as /health and the metrics report it."""

from dataclasses import dataclass
from enum import StrEnum

from remwatch.connectors.sources.rejections import RejectionSummary


class SourceStatus(StrEnum):
    """The value of `status` in /health."""

    STARTING = "starting"
    OK = "ok"
    SILENT = "silent"
    REJECTING = "rejecting"
    DISCONNECTED = "disconnected"


@dataclass(frozen=True)
class SourceHealth:
    """The state of a source at one time. The defaults describe a source that has no connection and rejects nothing."""

    status: SourceStatus = SourceStatus.OK
    connection_error: str | None = None  # set while the source is unreachable
    rejection_summary: RejectionSummary | None = None  # set while every message is rejected
    rejected_count: int = 0  # in the store, including earlier runs
    lag: int | None = None  # unread messages; None until the source has responded
    silent_seconds: float | None = None  # since the last new event
    is_caught_up: bool | None = None

    @property
    def error_message(self) -> str | None:
        """Why no events arrive, if a fault is known. It quotes no message, since /health needs no token."""
        if self.connection_error or self.rejection_summary is None:
            return self.connection_error
        return self.rejection_summary.format_message(redact_values=True)
