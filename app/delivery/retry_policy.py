"""The delays and limits that govern the delivery of alerts."""

import math
from dataclasses import dataclass

from remwatch.connectors.sinks.base import DEFAULT_TIMEOUT_SECONDS, FailureType


@dataclass(frozen=True)
class RetryPolicy:
    """How failed deliveries are retried. The number of retries is unlimited."""

    initial_backoff_seconds: float = 1.0
    max_backoff_seconds: float = 60.0
    max_retry_after_seconds: float = 3600.0  # the cap on a sink's Retry-After header
    rejected_attempts_before_bypass: int = 3
    unknown_attempts_before_bypass: int = 8
    delayed_after_seconds: float = 60.0  # an alert that has been queued for longer is marked as delayed
    drain_timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS  # at the end of the source, since the last delivery
    stop_timeout_seconds: float = 5.0  # after a stop request; Docker kills a container after 10 s

    def get_attempts_before_bypass(self, failure_type: FailureType) -> float:
        """Return the number of failures of `failure_type` after which later alerts bypass the failing one."""
        match failure_type:
            case FailureType.REJECTED:
                return self.rejected_attempts_before_bypass
            case FailureType.UNKNOWN:
                return self.unknown_attempts_before_bypass
            case FailureType.PARTIAL:  # the other recipients must not wait
                return 1
            case _:
                return math.inf


DEFAULT_RETRY_POLICY = RetryPolicy()
