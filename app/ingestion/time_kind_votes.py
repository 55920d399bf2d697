"""Persistence of a feed's `TimeKindVote`, and recovery when the vote changes its outcome."""

import logging
from collections.abc import Collection
from dataclasses import replace

from remwatch.connectors.parsing.time_kind_vote import TimeKindVote
from remwatch.sql import time_kinds
from remwatch.sql.database import Database
from remwatch.sql.streams import StoredStream

logger = logging.getLogger(__name__)


class StoredTimeKindVote:
    """The vote of the feed `feed_id`, which fills `streams` and whose times so far are described by `has_datetimes`.

    `streams` must be a live view, since a key adds streams. Methods that write require an open transaction.
    """

    def __init__(
        self, database: Database, feed_id: int, streams: Collection[StoredStream], has_datetimes: bool | None
    ) -> None:
        self._database = database
        self._feed_id = feed_id
        self._streams = streams
        counts = time_kinds.read_vote_counts(database, feed_id)
        if counts is None:  # a new feed, or one from a store of format 1
            message_count = time_kinds.count_stored_messages(database, feed_id)
            counts = {"datetime_count" if has_datetimes else "number_count": message_count}
        is_fixed = has_datetimes is not None and time_kinds.has_other_sources(database, feed_id, list(streams))
        self.vote = TimeKindVote(has_datetimes, is_fixed=is_fixed, **counts)
        self._saved_vote = replace(self.vote)

    @property
    def is_outvoted(self) -> bool:
        """Whether the provisional kind of time has lost the majority, so that `switch_kind` is due."""
        return self.vote.is_outvoted

    def save_vote(self) -> None:
        """Store the counts of `vote` if they have changed."""
        vote = self.vote
        if vote != self._saved_vote:
            time_kinds.write_vote_counts(
                self._database, self._feed_id, vote.datetime_count, vote.number_count, vote.previous_majority
            )
            self._saved_vote = replace(vote)

    def switch_kind(self) -> None:
        """Switch to the majority's kind of time, and delete what the feed has stored so that it is read again."""
        logger.warning(
            "So far, %d messages have dates as times and %d have bare numbers. Reading the topic again from its start, "
            "and rejecting the messages with %s.",
            self.vote.datetime_count,
            self.vote.number_count,
            "dates" if self.vote.has_datetimes else "bare numbers",
        )
        self.vote = self.vote.switch_kind()
        has_datetimes = bool(self.vote.has_datetimes)
        time_kinds.reset_feed(self._database, self._feed_id, list(self._streams), has_datetimes)
        self.save_vote()
