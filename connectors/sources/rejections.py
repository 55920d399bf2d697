"""Detection of a topic whose messages are all rejected, which points to a wrong setting or a new message format."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from remwatch.connectors.parsing.schemas import RejectedMessage

MAX_REASON_GROUPS = 1000
REREAD_ADVICE = "Correct the settings and start again: the rejected messages are then read again."

# A quoted or bracketed value. It lacks its closing delimiter if the reason cut it short.
_VALUE_PATTERN = re.compile(r"""(?<!\w)'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?|[\[{].*""")
_NUMBER_PATTERN = re.compile(r"\d+")


@dataclass(frozen=True)
class RejectionSummary:
    """A sequence of consecutive rejected messages, and the most common reason among them."""

    message_count: int
    reason: str  # of the first message in the largest group; it may quote that message
    reason_count: int

    def format_message(self, redact_values: bool = False) -> str:
        """Return the summary as text. With `redact_values`, it quotes nothing from a message."""
        reason = _redact_values(self.reason) if redact_values else self.reason
        if self.message_count == 1:
            return f"The only message that was read was rejected: {reason}."
        return (
            f"The last {self.message_count:,} messages were all rejected. "
            f"The most common reason ({self.reason_count:,} of them): {reason}."
        )


class RejectionTracker:
    """A tracker of the rejected messages after the last accepted one.

    A reader is *rejecting* if all of its messages so far, or the last `max_consecutive_count`, were rejected.
    Tombstones are ignored, since they are normal in a compacted topic and no setting makes events of them.
    """

    def __init__(self, max_consecutive_count: int = 100) -> None:
        self.has_accepted = False
        self.summary: RejectionSummary | None = None  # set while rejecting; other threads read it
        self._max_consecutive_count = max_consecutive_count
        self._first_offsets: dict[int, int] = {}  # by partition id: where its trailing rejected messages start
        self._count_by_group: Counter[str] = Counter()
        self._reason_by_group: dict[str, str] = {}

    def record_batch(self, last_accepted_offsets: Mapping[int, int], rejected: Sequence[RejectedMessage]) -> None:
        """Record one poll: its `last_accepted_offsets` by partition id, and its `rejected` messages."""
        trailing = [
            message
            for message in rejected
            if message.payload is not None and message.offset > last_accepted_offsets.get(message.partition_id, -1)
        ]
        for partition_id in last_accepted_offsets:
            self._first_offsets.pop(partition_id, None)
        for message in trailing:
            self._first_offsets.setdefault(message.partition_id, message.offset)
        if last_accepted_offsets:
            self.has_accepted = True
            self._count_by_group.clear()
            self._reason_by_group.clear()
        # Partitions have no common order, so one that ends with an accepted message ends the sequence for all.
        if last_accepted_offsets.keys() <= self._first_offsets.keys():
            for message in trailing:
                self._count_reason(message.reason)
        self.summary = self._build_summary()

    def get_reread_offset(self, partition_id: int) -> int | None:
        """Return the offset from which the next run must reread `partition_id`, or None if it need not."""
        return self._first_offsets.get(partition_id) if self.summary else None

    def discard_offsets(self, partition_id: int, start_offset: int) -> None:
        """Drop the offsets of `partition_id` from `start_offset` on, which the topic has lost."""
        if self._first_offsets.get(partition_id, -1) >= start_offset:
            del self._first_offsets[partition_id]

    def _count_reason(self, reason: str) -> None:
        """Count `reason` in the group of reasons that differ from it only in their values."""
        group = _NUMBER_PATTERN.sub("", _redact_values(reason))
        if group not in self._reason_by_group and len(self._reason_by_group) >= MAX_REASON_GROUPS:
            group = ""
        self._reason_by_group.setdefault(group, reason)
        self._count_by_group[group] += 1

    def _build_summary(self) -> RejectionSummary | None:
        message_count = self._count_by_group.total()
        min_count = self._max_consecutive_count if self.has_accepted else 1
        if message_count < min_count:
            return None
        [(group, reason_count)] = self._count_by_group.most_common(1)
        return RejectionSummary(message_count, self._reason_by_group[group], reason_count)


def _redact_values(reason: str) -> str:
    return _VALUE_PATTERN.sub("...", reason)
