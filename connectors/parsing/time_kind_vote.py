"""The majority vote by which a topic's messages decide whether its times are datetimes or bare numbers."""

from dataclasses import dataclass

DECISIVE_MESSAGE_COUNT = 100


@dataclass
class TimeKindVote:
    """The number of messages with each kind of time, and the kind that is in use.

    The majority of the first batch selects a provisional kind, which becomes final once `DECISIVE_MESSAGE_COUNT`
    messages have it. If the other kind takes the lead before that, the caller discards what it has stored and reads the
    topic again with the vote that `switch_kind` returns. Datetimes win a tie.
    """

    has_datetimes: bool | None = None  # None until there is a valid message
    datetime_count: int = 0
    number_count: int = 0
    # The winner's count at the last switch. Messages that are read again cannot exceed it, so they cannot switch back.
    previous_majority: int = 0
    is_fixed: bool = False  # by stored events that cannot be read again

    @property
    def is_final(self) -> bool:
        """Whether the kind in use can no longer change."""
        count = self.datetime_count if self.has_datetimes else self.number_count
        return self.is_fixed or count >= DECISIVE_MESSAGE_COUNT

    @property
    def is_outvoted(self) -> bool:
        """Whether the provisional kind has lost the majority."""
        if self.has_datetimes is None or self.is_final:
            return False
        if self.has_datetimes:
            return self.number_count > max(self.datetime_count, self.previous_majority)
        return self.datetime_count >= max(self.number_count, self.previous_majority, 1)

    def add_votes(self, datetime_count: int, number_count: int) -> None:
        """Count a batch with `datetime_count` datetimes and `number_count` bare numbers."""
        self.datetime_count += datetime_count
        self.number_count += number_count
        if self.has_datetimes is None and (datetime_count or number_count):
            self.has_datetimes = datetime_count >= number_count

    def switch_kind(self) -> TimeKindVote:
        """Return the vote with which to read the topic again after `is_outvoted`."""
        return TimeKindVote(not self.has_datetimes, previous_majority=max(self.datetime_count, self.number_count))
