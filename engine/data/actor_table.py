"""The actor table: the intervals in which each actor is at risk, with its attributes in each interval."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from remwatch.engine.data.column_values import find_column_index, normalize_spelling, validate_column
from remwatch.engine.errors import DataError, LimitExceededError, format_names

MAX_ACTORS = 2_000_000

# The roles (0 is sender, 1 is receiver) of each mode. In a two-mode network, actors of mode 1 send and actors of
# mode 2 receive. In other networks, all actors have mode 0.
ROLES_BY_MODE = {0: (0, 1), 1: (0,), 2: (1,)}


def build_actor_key(actor: str, mode: int) -> str:
    """Return a key for `actor` that is unique across modes, so that user 5 and topic 5 are different actors.

    Keys of mode 2 start with a space, which no actor id does.
    """
    return f" {actor}" if mode == 2 else actor


class ActorInterval(NamedTuple):
    """An interval [since, until) in which `actor` is at risk and its attributes are constant.

    `values` has one entry per column of the table: the attribute as text, or None if it is missing.
    """

    actor: str
    since: float
    until: float
    values: tuple[str | None, ...]
    mode: int = 0

    @property
    def key(self) -> str:
        """The actor's key, which is unique across modes."""
        return build_actor_key(self.actor, self.mode)

    def has_any_role(self, roles: Iterable[int]) -> bool:
        """Return whether the actor's mode allows any of `roles`."""
        return any(role in ROLES_BY_MODE[self.mode] for role in roles)


@dataclass(frozen=True)
class ActorTable:
    """The names of the attribute columns, and all actors' intervals, sorted by actor key and then by time."""

    columns: tuple[str, ...]
    intervals: tuple[ActorInterval, ...]

    @classmethod
    def from_intervals(cls, columns: Iterable[str], intervals: Iterable[ActorInterval]) -> ActorTable:
        """Build a table from `intervals` in any order. Drop empty intervals and merge adjacent equal ones.

        Raises:
            DataError: Two intervals of one actor overlap.
        """
        non_empty = [interval for interval in intervals if interval.since < interval.until]
        non_empty.sort(key=lambda interval: (interval.key, interval.since))
        _reject_overlaps(non_empty)
        return cls(tuple(columns), _merge_adjacent(non_empty))

    @property
    def keys(self) -> list[str]:
        """The distinct actor keys, in table order."""
        return list(dict.fromkeys(interval.key for interval in self.intervals))

    @property
    def roles(self) -> set[int]:
        """The roles for which the table lists at least one actor."""
        modes = {interval.mode for interval in self.intervals}
        return {role for mode in modes for role in ROLES_BY_MODE[mode]}

    def get_column(self, attribute: str) -> list[str | None]:
        """Return the validated values of `attribute`, one per interval."""
        index = find_column_index(attribute, self.columns, "actor")
        values = [interval.values[index] for interval in self.intervals]
        validate_column(values, attribute, "actor")
        return values

    def with_added_actors(self, names: Iterable[str], mode: int) -> ActorTable:
        """Return a table that also lists `names` as actors of `mode` who are always at risk and have no attributes."""
        missing_values = (None,) * len(self.columns)
        added = [ActorInterval(name, -math.inf, math.inf, missing_values, mode) for name in names]
        return ActorTable.from_intervals(self.columns, [*self.intervals, *added])

    def merge_update(self, newer: ActorTable, time: float) -> ActorTable:
        """Return a table that equals this one before `time`, and `newer` from `time` on.

        A column that only `newer` has also applies before `time`, with each actor's earliest value. A value whose
        spelling changed keeps its old spelling, so that it remains the same category.
        """
        if time == -math.inf:
            return newer
        newer = newer._adopt_spellings(self)
        columns = tuple(dict.fromkeys(self.columns + newer.columns))

        def select_values(attributes: Mapping[str, str | None]) -> tuple[str | None, ...]:
            return tuple(attributes.get(column) for column in columns)

        intervals = []
        earliest_attributes: dict[str, dict[str, str | None]] = {}
        for interval in newer.intervals:
            attributes = newer._get_attributes(interval)
            earliest_attributes.setdefault(interval.key, attributes)
            intervals.append(interval._replace(since=max(interval.since, time), values=select_values(attributes)))
        for interval in self.intervals:
            attributes = earliest_attributes.get(interval.key, {}) | self._get_attributes(interval)
            intervals.append(interval._replace(until=min(interval.until, time), values=select_values(attributes)))
        return ActorTable.from_intervals(columns, intervals)

    def _get_attributes(self, interval: ActorInterval) -> dict[str, str | None]:
        return dict(zip(self.columns, interval.values, strict=True))

    def _adopt_spellings(self, reference: ActorTable) -> ActorTable:
        """Return a copy in which each spelling variant of a value in `reference` is replaced by that value."""
        reference_values = {
            (column, value)
            for interval in reference.intervals
            for column, value in zip(reference.columns, interval.values, strict=True)
            if value
        }
        spellings = {(column, normalize_spelling(value)): value for column, value in sorted(reference_values)}

        def get_spelling(column: str, value: str | None) -> str | None:
            if not value or (column, value) in reference_values:
                return value
            return spellings.get((column, normalize_spelling(value)), value)

        intervals = []
        for interval in self.intervals:
            values = tuple(map(get_spelling, self.columns, interval.values, strict=True))
            intervals.append(interval._replace(values=values))
        return ActorTable(self.columns, tuple(intervals))


def check_actor_limit(actor_count: int) -> None:
    """Raise `LimitExceededError` if `actor_count` exceeds `MAX_ACTORS`."""
    if actor_count > MAX_ACTORS:
        raise LimitExceededError(
            f"There are {actor_count:,} actors, and the limit is {MAX_ACTORS:,}. "
            "Check that the id columns are the intended ones."
        )


def _reject_overlaps(sorted_intervals: Sequence[ActorInterval]) -> None:
    duplicate_actors = dict.fromkeys(
        previous.actor
        for previous, current in pairwise(sorted_intervals)
        if previous.key == current.key and previous.until > current.since
    )
    if duplicate_actors:
        raise DataError(
            f"The actor table lists {format_names(duplicate_actors)} more than once. "
            "Name its id column with `actor_id`."
        )


def _merge_adjacent(sorted_intervals: Sequence[ActorInterval]) -> tuple[ActorInterval, ...]:
    merged: list[ActorInterval] = []
    for interval in sorted_intervals:
        if merged and _is_continuation(merged[-1], interval):
            merged[-1] = merged[-1]._replace(until=interval.until)
        else:
            merged.append(interval)
    return tuple(merged)


def _is_continuation(previous: ActorInterval, current: ActorInterval) -> bool:
    is_same_actor = previous.actor == current.actor and previous.mode == current.mode
    return is_same_actor and previous.until == current.since and previous.values == current.values
