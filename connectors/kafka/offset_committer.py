"""Commits of the stored offsets to a consumer group, for lag monitoring tools. remwatch never reads them back."""

import logging
import math
import time

from kafka import KafkaAdminClient, OffsetAndMetadata
from kafka.errors import KafkaError, NoError

from remwatch.connectors.kafka.client import Topic

COMMIT_INTERVAL_SECONDS = 1.0
REFRESH_INTERVAL_SECONDS = 3600  # Kafka expires the offsets of an inactive group
RETRY_BACKOFF_SECONDS = 0.2
MAX_ATTEMPTS = 20  # a cluster takes some seconds to create its first group

logger = logging.getLogger(__name__)


class OffsetCommitter:
    """A committer of the offsets of `topic` to the consumer group `group`. It does nothing if `group` is None."""

    def __init__(self, topic: Topic, group: str | None) -> None:
        self._topic = topic
        self._group = group
        self._stored_offsets: dict[int, int] = {}
        self._committed_offsets: dict[int, int] = {}
        self._last_attempt_at = -math.inf
        self._failure_count = 0

    def record_offsets(self, stored_offsets: dict[int, int]) -> None:
        """Record `stored_offsets`, the next offset by partition id, which the store has committed."""
        self._stored_offsets = stored_offsets

    def commit_if_due(self, admin: KafkaAdminClient) -> None:
        """Commit the recorded offsets through `admin` if the interval since the last attempt has passed."""
        if not (self._group and self._stored_offsets):
            return
        is_committed = self._stored_offsets == self._committed_offsets
        interval_seconds = REFRESH_INTERVAL_SECONDS if is_committed else COMMIT_INTERVAL_SECONDS
        if time.monotonic() > self._last_attempt_at + interval_seconds:
            self._commit_offsets(admin)

    def flush_offsets(self, admin: KafkaAdminClient) -> None:
        """Commit the recorded offsets through `admin`, with up to `MAX_ATTEMPTS` consecutive failures."""
        if not self._group or self._stored_offsets == self._committed_offsets:
            return
        self._commit_offsets(admin)
        while 0 < self._failure_count < MAX_ATTEMPTS:
            time.sleep(RETRY_BACKOFF_SECONDS)
            self._commit_offsets(admin)

    def _commit_offsets(self, admin: KafkaAdminClient) -> None:
        offsets = {
            self._topic.get_partition(partition_id): OffsetAndMetadata(offset, metadata="", leader_epoch=None)
            for partition_id, offset in self._stored_offsets.items()
        }
        try:
            error_types = set(admin.alter_group_offsets(self._group, offsets).values()) - {NoError}
        except KafkaError as error:
            error_types = {type(error)}
        self._last_attempt_at = time.monotonic()
        if not error_types:
            self._committed_offsets = self._stored_offsets
            self._failure_count = 0
            logger.debug("Committed the offsets %s to the group %r.", self._stored_offsets, self._group)
            return
        self._committed_offsets = {}
        self._failure_count += 1
        if self._failure_count == MAX_ATTEMPTS:
            logger.warning("Cannot commit the offsets to the group %r: %s.", self._group, error_types.pop().__name__)
