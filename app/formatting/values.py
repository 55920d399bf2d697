"""Text for timestamps, durations and counts."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction

from remwatch.engine.data.durations import DurationWithUnit

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Unix times that `datetime` can represent, with a margin.
_MIN_DATETIME_SECONDS = -6e10
_MAX_DATETIME_SECONDS = 2e11
_SECONDS_BY_UNIT = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


def format_timestamp(time: float, has_datetimes: bool) -> str:
    """Format `time` as a UTC date and time if the stream `has_datetimes`, and otherwise as a number."""
    if has_datetimes and _MIN_DATETIME_SECONDS < time < _MAX_DATETIME_SECONDS:
        return (_EPOCH + timedelta(seconds=time)).strftime("%Y-%m-%d %H:%M:%S")
    return f"{time:.12g}"


def format_page_timestamp(time: float, has_datetimes: bool) -> str:
    """Format `time` for a sentence on a page, as in "2024-01-17 18:00:00 UTC" or "time 1500"."""
    if has_datetimes:
        return f"{format_timestamp(time, has_datetimes)} UTC"
    if abs(time) >= 1000:
        time = round(time)
    return f"time {format_timestamp(time, has_datetimes)}"


def format_duration(length: Fraction, has_datetimes: bool) -> str:
    """Format `length` as the user wrote it or, if the stream `has_datetimes`, in the largest unit that it fills."""
    if isinstance(length, DurationWithUnit):
        return length.text
    if has_datetimes:
        for unit, seconds in _SECONDS_BY_UNIT.items():
            if length >= seconds:
                return f"{float(length / seconds):.3g} {unit}"
    return f"{float(length):.12g}"


def pluralize_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or the plural, as in "1,200 events"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_as_clause(sentence: str) -> str:
    """Return `sentence` without its initial capital and its final full stop."""
    return sentence[0].lower() + sentence[1:].removesuffix(".")
