"""Sets of time intervals: fixed intervals, weekly schedules and their complements.

The functions here take a set as its `bounds`: an ascending array [start, stop, start, stop, ...] in which each pair is
a half-open interval [start, stop). An array of odd length ends with an unbounded interval.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from remwatch.engine.errors import SettingsError
from remwatch.engine.runtime.arrays import Floats

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 24 * SECONDS_PER_HOUR
SECONDS_PER_WEEK = 7 * SECONDS_PER_DAY
WEEKDAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
ALL_WEEKDAYS = range(7)

_FULL_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FIRST_MONDAY_OF_EPOCH = datetime(1970, 1, 5)
# Unix times within the years that `datetime` supports
_MIN_TIMESTAMP = -6e10
_MAX_TIMESTAMP = 2e11
_TIME_OF_DAY_PATTERN = r"\d\d?(?::[0-5]\d)?"
_TIME_RANGE_PATTERN = re.compile(f"{_TIME_OF_DAY_PATTERN}-{_TIME_OF_DAY_PATTERN}")

type _Interval = tuple[float, float]


@dataclass(frozen=True)
class FixedIntervals:
    """A fixed list of intervals, stored as their bounds."""

    bounds: tuple[float, ...]

    @classmethod
    def from_intervals(cls, intervals: Iterable[_Interval]) -> Self:
        """Build the union of the (start, stop) pairs in `intervals`."""
        return cls(_merge_intervals(intervals))

    def get_bounds(self, begin: float, end: float) -> Floats:
        """Return the bounds of all intervals, whatever `begin` and `end` are."""
        return np.array(self.bounds)


@dataclass(frozen=True)
class WeeklySchedule:
    """Intervals that repeat every week, stored as bounds in seconds from Monday 00:00 in the time zone `zone`."""

    week_bounds: tuple[float, ...]
    zone: str

    @classmethod
    def from_weekdays(cls, weekdays: Iterable[int], start: float, stop: float, zone: str) -> Self:
        """Build the schedule from `start` to `stop`, in seconds after midnight, on `weekdays` (0 is Monday)."""
        return cls(_merge_intervals(_build_daily_intervals(weekdays, start, stop)), zone)

    @classmethod
    def parse(cls, text: str, zone: str) -> Self:
        """Parse `text` such as "Mon-Fri 8:30-18, Sat 9-12".

        A time range applies to the weekdays before it, or to every day if there are none. Weekdays without a time range
        are included whole.
        """
        text = re.sub(r"\s*[-\N{EN DASH}]\s*", "-", text).strip(" ,;")
        intervals: list[_Interval] = []
        weekdays: list[int] = []
        has_time_range = False
        for token in re.split(r"[\s,;]+", text):
            if _TIME_RANGE_PATTERN.fullmatch(token):
                start, stop = _parse_time_range(token)
                intervals += _build_daily_intervals(weekdays or ALL_WEEKDAYS, start, stop)
                has_time_range = True
            elif has_time_range:
                weekdays = parse_weekdays(token)
                has_time_range = False
            else:
                weekdays += parse_weekdays(token)
        if not has_time_range:
            intervals += _build_daily_intervals(weekdays, 0, SECONDS_PER_DAY)
        return cls(_merge_intervals(intervals), zone)

    def get_bounds(self, begin: float, end: float) -> Floats:
        """Return the bounds, as Unix times, in whole weeks that cover `begin` to `end`."""
        weeks = range(_get_week_index(begin) - 1, _get_week_index(end) + 1)
        bounds = np.concatenate([_compute_bounds_in_week(self, week) for week in weeks])
        # A local time that daylight saving time skips would otherwise be out of order.
        return np.maximum.accumulate(bounds)

    def overlaps(self, other: WeeklySchedule) -> bool:
        """Return whether this schedule and `other`, which has the same time zone, share any time."""
        return len(intersect_bounds(np.array(self.week_bounds), np.array(other.week_bounds))) > 0


@dataclass(frozen=True)
class Complement:
    """All times that are not in `interval_set`."""

    interval_set: IntervalSet

    def get_bounds(self, begin: float, end: float) -> Floats:
        """Return bounds that are valid from `begin` to `end`."""
        return np.append(-np.inf, self.interval_set.get_bounds(begin, end))


IntervalSet = FixedIntervals | WeeklySchedule | Complement


def parse_weekdays(token: str) -> list[int]:
    """Return the weekdays (0 is Monday) that `token` names, such as "Sat" or "Fri-Mon"."""
    endpoints = [_find_weekday(prefix) for prefix in token.lower().split("-")]
    first, last = endpoints[0], endpoints[-1]
    if len(endpoints) > 2 or first is None or last is None:
        raise SettingsError(f"{token!r} is neither days, such as Sat or Mon-Fri, nor hours, such as 8:30-18:00.")
    day_count = (last - first) % 7 + 1
    return [(first + offset) % 7 for offset in range(day_count)]


def contains_times(bounds: Floats, times: Floats) -> NDArray[np.bool_]:
    """Return, for each of `times`, whether it is in the set with these `bounds`."""
    return np.asarray(bounds.searchsorted(times, "right") % 2 == 1)


def intersect_bounds(first_bounds: Floats, second_bounds: Floats) -> Floats:
    """Return the bounds of the intersection of two sets."""
    candidates = np.union1d(first_bounds, second_bounds)
    is_in_both = contains_times(first_bounds, candidates) & contains_times(second_bounds, candidates)
    changes_membership = np.diff(is_in_both, prepend=False)
    return candidates[changes_membership]


def measure_length_before(bounds: Floats, times: Floats) -> Floats:
    """Return the total length of the set before each of `times`. The `bounds` must be finite."""
    if len(bounds) == 0:
        return np.zeros(len(times))
    return np.interp(times, bounds, _compute_cumulative_lengths(bounds))


def find_equal_split_times(bounds: Floats, part_count: int) -> Floats:
    """Return the `part_count - 1` times that split the set into parts of equal total length."""
    cumulative_lengths = _compute_cumulative_lengths(bounds)
    target_lengths = cumulative_lengths[-1] * np.arange(1, part_count) / part_count
    return np.asarray(np.interp(target_lengths, cumulative_lengths, bounds))


def _compute_cumulative_lengths(bounds: Floats) -> Floats:
    """Return the total length of the set before each of its `bounds`."""
    lengths = np.diff(bounds, prepend=0.0)
    lengths[::2] = 0.0  # the gaps between intervals
    return lengths.cumsum()


def _find_weekday(prefix: str) -> int | None:
    """Return the only weekday whose name starts with `prefix`, or None if there is not exactly one."""
    matches = [weekday for weekday, name in enumerate(_FULL_WEEKDAY_NAMES) if name.startswith(prefix)]
    return matches[0] if len(matches) == 1 else None


def _parse_time_range(token: str) -> _Interval:
    """Return the start and stop of `token`, such as "8:30-18", in seconds after midnight."""
    start, stop = map(_parse_time_of_day, token.split("-"))
    if max(start, stop) > SECONDS_PER_DAY:
        raise SettingsError(f"The time range {token!r} is invalid: times of day must be between 0:00 and 24:00.")
    return start, stop


def _parse_time_of_day(text: str) -> int:
    hours, _, minutes = text.partition(":")
    return int(hours) * SECONDS_PER_HOUR + int(minutes or 0) * 60


def _build_daily_intervals(weekdays: Iterable[int], start: float, stop: float) -> list[_Interval]:
    """Return intervals in seconds from Monday 00:00. If `stop <= start`, each one ends on the next day."""
    if stop <= start:
        stop += SECONDS_PER_DAY
    intervals: list[_Interval] = []
    for weekday in weekdays:
        midnight = weekday * SECONDS_PER_DAY
        intervals.append((midnight + start, min(midnight + stop, SECONDS_PER_WEEK)))
        if midnight + stop > SECONDS_PER_WEEK:  # Sunday night continues on Monday
            intervals.append((0, midnight + stop - SECONDS_PER_WEEK))
    return intervals


def _merge_intervals(intervals: Iterable[_Interval]) -> tuple[float, ...]:
    """Return the bounds of the union of `intervals`."""
    non_empty = [(start, stop) for start, stop in intervals if start < stop]
    bounds: list[float] = []
    for start, stop in sorted(non_empty):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        else:
            bounds += [start, stop]
    return tuple(bounds)


def _get_week_index(timestamp: float) -> int:
    clipped = min(max(timestamp, _MIN_TIMESTAMP), _MAX_TIMESTAMP)
    return int(clipped // SECONDS_PER_WEEK)


@lru_cache(maxsize=10_000)
def _compute_bounds_in_week(schedule: WeeklySchedule, week_index: int) -> Floats:
    monday = _FIRST_MONDAY_OF_EPOCH.replace(tzinfo=ZoneInfo(schedule.zone)) + timedelta(weeks=week_index)
    return np.array([(monday + timedelta(seconds=offset)).timestamp() for offset in schedule.week_bounds])
