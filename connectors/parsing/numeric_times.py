"""Interpretation of times that are written as numbers: Unix times, spreadsheet days and bare numbers."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.time_zones import (
    SECONDS_PER_DAY,
    ErrorHandler,
    convert_local_times,
    raise_error,
)
from remwatch.connectors.parsing.timestamp_formats import (
    UnknownTimeFormatError,
    mask_out_of_range,
    matches_pattern,
)
from remwatch.connectors.parsing.values import InvalidValueError
from remwatch.engine.runtime.arrays import Floats

# The values of `time_format` that are not `strptime` patterns
NUMBER_FORMAT = "number"  # bare numbers
SPREADSHEET_FORMAT = "spreadsheet"  # days since 1900
BARE_LARGE_NUMBERS = "bare-large-numbers"  # the default, but Unix microseconds and nanoseconds stay bare numbers

# The unit of a Unix time follows from its magnitude. Seconds start in 1985, and the other units in 1973.
MIN_UNIX_SECONDS = 5e8
MIN_UNIX_MILLISECONDS = 1e11
MIN_UNIX_MICROSECONDS = 1e14
MIN_UNIX_NANOSECONDS = 1e17
MAX_TIME = 1e20  # exclusive, for Unix times and bare numbers alike

_UNIT_BOUNDS = (MIN_UNIX_SECONDS, MIN_UNIX_MILLISECONDS, MIN_UNIX_MICROSECONDS, MIN_UNIX_NANOSECONDS, MAX_TIME)
_UNITS_PER_SECOND = np.array([0, 1, 10**3, 10**6, 10**9, 0])  # below, between and above the bounds
_UNIT_NAMES = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}

_NUMBER_OPTION = f"`time_format={NUMBER_FORMAT!r}`"

_SPREADSHEET_EPOCH_DAY = 25_569
_SPREADSHEET_YEAR_2000_DAY = 36_526
_SPREADSHEET_YEAR_2040_DAY = 51_136
_SPREADSHEET_DECIMALS = 10  # of a day number, since spreadsheets keep 15 significant digits

# Patterns of dates that consist of digits only, with the factor by which each exceeds YYYYMMDD
_COMPACT_DATE_SCALES = {"%Y%m%d": 1, "%Y%m%d%H%M": 1e4, "%Y%m%d%H%M%S": 1e6, "%Y%m%d%H%M%S%g": 1e9}


def get_unix_unit(number: float) -> int | None:
    """Return the units per second of `number` as a Unix time, or None if it is outside the range of Unix times."""
    return int(get_units(np.array([number]), None)[0]) or None


def get_pattern(options: ParseOptions) -> str | None:
    """Return `options.time_format` if it is a `strptime` pattern, and otherwise None."""
    if options.time_format in (NUMBER_FORMAT, SPREADSHEET_FORMAT, BARE_LARGE_NUMBERS):
        return None
    return options.time_format


def get_units(numbers: Floats, time_format: str | None) -> NDArray[np.int64]:
    """Return the units per second of each of `numbers`, with 0 for a bare number."""
    units: NDArray[np.int64] = _UNITS_PER_SECOND[np.searchsorted(_UNIT_BOUNDS, numbers, side="right")]
    if time_format == NUMBER_FORMAT:
        units[:] = 0
    elif time_format == BARE_LARGE_NUMBERS:
        units[numbers >= MIN_UNIX_MICROSECONDS] = 0
    return units


def scale_numbers(numbers: Floats, units: NDArray[np.int64] | int) -> Floats:
    """Return `numbers` divided by `units` per second. Bare numbers, whose unit is 0, are unchanged."""
    # Nanoseconds exceed the precision of a float. As whole microseconds they equal the same time in any other format.
    return np.where(units == 10**9, np.round(numbers / 1e3) / 1e6, numbers / np.maximum(units, 1))


def reject_mixed_units(numbers: Floats) -> None:
    """Raise InvalidValueError if some of `numbers` are Unix times in a coarser unit than the largest."""
    largest = min(float(numbers.max()), math.nextafter(MAX_TIME, 0))
    is_coarser = (numbers >= MIN_UNIX_SECONDS) & (numbers < largest / 500)
    if is_coarser.any():
        row = int(is_coarser.argmax())
        row_unit = _UNIT_NAMES[get_unix_unit(numbers[row]) or 1]
        largest_unit = _UNIT_NAMES[get_unix_unit(largest) or 1]
        raise InvalidValueError(row, f"looks like Unix {row_unit}, while other times look like {largest_unit}")


def reject_possible_dates(numbers: Floats) -> None:
    """Raise InvalidValueError if `numbers` could be spreadsheet day numbers, or dates such as 20240131."""
    if _could_be_spreadsheet_days(numbers):
        advice = f"add `time_format={SPREADSHEET_FORMAT!r}` or {_NUMBER_OPTION}"
        raise InvalidValueError(0, f"could be a spreadsheet's date or a number; {advice}")
    reject_compact_dates(numbers)


def reject_compact_dates(numbers: Floats) -> None:
    """Raise InvalidValueError if all `numbers` could be dates in one format such as 20240131."""
    for pattern, scale in _COMPACT_DATE_SCALES.items():
        if numbers.min() >= 1950_00_00 * scale and numbers.max() < 2100_00_00 * scale:
            digits = pa.chunked_array([numbers.astype(np.int64)]).cast(pa.string())
            if matches_pattern(digits, pattern):
                raise InvalidValueError(
                    0, f"could be a date or a number; add `time_format={pattern!r}` or {_NUMBER_OPTION}"
                )


def _could_be_spreadsheet_days(numbers: Floats) -> bool:
    """Return whether `numbers` have the range and the fractions of day numbers.

    Day numbers mostly have long fractions, unlike jittered ties, and fall on whole milliseconds, unlike measurements.
    """
    if numbers.min() < _SPREADSHEET_YEAR_2000_DAY or numbers.max() >= _SPREADSHEET_YEAR_2040_DAY:
        return False
    if np.mean(numbers != numbers.round(3)) < 0.5:
        return False
    exact_decimals = (count for count in range(_SPREADSHEET_DECIMALS) if (numbers == numbers.round(count)).all())
    decimal_count = next(exact_decimals, _SPREADSHEET_DECIMALS)
    whole_milliseconds = (numbers * SECONDS_PER_DAY).round(3) / SECONDS_PER_DAY
    return bool(np.abs(numbers - whole_milliseconds).max() <= 10.0**-decimal_count)


def convert_spreadsheet_days(days: Floats, options: ParseOptions, on_error: ErrorHandler = raise_error) -> Floats:
    """Return the spreadsheet day numbers `days` in Unix seconds, with NaN for each row passed to `on_error`."""
    seconds = mask_out_of_range(((days - _SPREADSHEET_EPOCH_DAY) * SECONDS_PER_DAY).round(3))
    for row in np.flatnonzero(np.isnan(seconds)).tolist():
        on_error(UnknownTimeFormatError(row, "is not a spreadsheet's day number"))
    return convert_local_times(seconds, np.isfinite(seconds), options, on_error)
