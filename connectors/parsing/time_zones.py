"""Conversion of local times to Unix seconds, with detection of times that a clock change repeats or skips."""

from collections.abc import Callable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.values import InvalidValueError
from remwatch.engine.runtime.arrays import Floats

SECONDS_PER_DAY = 86_400
EPOCH = datetime(1970, 1, 1)

# Receives each invalid value of a column. It raises the error, or records it so that parsing continues.
type ErrorHandler = Callable[[InvalidValueError], None]


class ClockChangeError(InvalidValueError):
    """A local time occurs twice, or never, in its time zone."""


def raise_error(error: InvalidValueError) -> None:
    """Raise `error`. This is the `ErrorHandler` that stops at the first invalid value."""
    raise error from None


def convert_datetime(value: datetime, options: ParseOptions, row: int = 0) -> float:
    """Return `value` in Unix seconds, reading a naive `value` in `options.timezone`.

    Raises:
        ClockChangeError: For `row`, if `value` is repeated or skipped and `options.clock_change` is not set.
    """
    if value.tzinfo:
        return value.timestamp()
    if options.timezone == "UTC":
        return (value - EPOCH).total_seconds()
    zone = ZoneInfo(options.timezone)
    first_fold = value.replace(tzinfo=zone, fold=0).timestamp()
    second_fold = value.replace(tzinfo=zone, fold=1).timestamp()
    if first_fold != second_fold and not options.clock_change:
        cause = "comes twice" if first_fold < second_fold else "does not exist"
        raise ClockChangeError(
            row,
            f"{cause} in {options.timezone}, where the clock changes; "
            "write it with its offset, or add `clock_change='earlier'` or `clock_change='later'`",
        )
    if options.clock_change == "earlier":
        return min(first_fold, second_fold)
    return max(first_fold, second_fold)


def convert_local_times(
    seconds: Floats, is_local: NDArray[np.bool_], options: ParseOptions, on_error: ErrorHandler = raise_error
) -> Floats:
    """Return `seconds` with the rows in `is_local`, which were parsed as UTC, moved to `options.timezone`.

    The UTC offset is looked up once per day. Only rows near a clock change are converted individually.
    """
    if options.timezone == "UTC" or not is_local.any():
        return seconds
    zone = ZoneInfo(options.timezone)
    rows = np.flatnonzero(is_local)
    days, day_indices = np.unique(seconds[rows] // SECONDS_PER_DAY, return_inverse=True)
    offsets_before = _get_utc_offsets(days - 1, zone)
    offsets_after = _get_utc_offsets(days + 2, zone)
    converted = seconds.copy()
    converted[rows] -= offsets_before[day_indices]
    for row in rows[(offsets_before != offsets_after)[day_indices]].tolist():
        try:
            converted[row] = convert_datetime(EPOCH + timedelta(seconds=seconds[row]), options, row)
        except ClockChangeError as error:
            on_error(error)
            converted[row] = np.nan
    return converted


def _get_utc_offsets(days: Floats, zone: ZoneInfo) -> Floats:
    """Return the UTC offset of `zone`, in seconds, at the start of each of `days` since the epoch."""
    offsets = [datetime.fromtimestamp(day * SECONDS_PER_DAY, zone).utcoffset() for day in days]
    return np.array(offsets, "timedelta64[s]").astype(float)
