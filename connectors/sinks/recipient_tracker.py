"""Tracks which recipients of an apprise URL have accepted a notification, so that a retry skips them.

An apprise plugin asks `is_delivered` before it sends to a recipient, and calls `mark_delivered` afterwards. Both use a
context variable, which apprise sets only for the retries within one call and offers no public way to set.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from apprise import NotifyBase
from apprise.plugins.base import _delivery_memo, _delivery_tracker

# The index of the part of a split message, and the type and repr of the plugin's key for the recipient.
type RecipientSlot = tuple[int | None, tuple[type, str]]


class RecipientTracker:
    """The set of recipients of `service` that have accepted the notification `delivery_id`.

    It holds digests, called receipts, because a recipient may be a secret such as an integration key.
    """

    def __init__(self, service: NotifyBase, delivery_id: str, receipts: Iterable[str] = ()) -> None:
        self.receipts = set(receipts)
        self._delivery_id = delivery_id
        self._masked_url = service.url(privacy=True)  # type: ignore[no-untyped-call]
        self._plugin_state: dict[Any, Any] = {}  # such as idempotency keys, which a plugin reuses on a retry

    def __contains__(self, slot: RecipientSlot) -> bool:
        return self._compute_receipt(slot) in self.receipts

    def add(self, slot: RecipientSlot) -> None:
        """Record that the recipient in `slot` has received the alert."""
        self.receipts.add(self._compute_receipt(slot))

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make plugins use this tracker for the duration of the block."""
        with _delivery_tracker.set(cast(set[Any], self)), _delivery_memo.set(self._plugin_state):
            yield

    def _compute_receipt(self, slot: RecipientSlot) -> str:
        part_index, (key_type, key_repr) = slot
        # A string names a recipient, even after the URL is corrected. Other keys may be indices into the URL.
        scope = None if key_type is str else self._masked_url
        return hashlib.sha256(ascii((self._delivery_id, scope, part_index, key_repr)).encode()).hexdigest()
