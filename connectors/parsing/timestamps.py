"""Parsing of the times in event tables, covariate tables and settings.

A time is a datetime, which is converted to Unix seconds, or a bare number in the user's own unit.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.parsing.column_mapping import InferredFormats, ParseOptions
from remwatch.connectors.parsing.numeric_times import (
    NUMBER_FORMAT,
    SPREADSHEET_FORMAT,
    convert_spreadsheet_days,
    get_pattern,
    get_units,
    reject_compact_dates,
    reject_mixed_units,
    reject_possible_dates,
    scale_numbers,
)
from remwatch.connectors.parsing.time_zones import (
    convert_local_times,
)
from remwatch.connectors.parsing.timestamp_formats import (
    UnknownTimeFormatError,
    mask_out_of_range,
    parse_iso_text,
)
from remwatch.connectors.parsing.timestamp_texts import parse_time_texts
from remwatch.connectors.parsing.values import InvalidValueError, normalize_text, parse_numbers
from remwatch.engine.errors import SettingsError
from remwatch.engine.runtime.arrays import Floats

_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?( ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?))?")


@dataclass(frozen=True)
class TimeColumn:
    """A column of times of one kind."""

    values: Floats
    has_datetimes: bool  # whether `values` are Unix seconds rather than bare numbers
    raw_numbers: Floats | None = None  # the unscaled values, if the column holds numbers


def parse_time_column(column: pa.ChunkedArray, options: ParseOptions) -> TimeColumn:
    """Parse `column`, which holds numbers, timestamps or text and has no nulls.

    The rows share one kind of time, one Unix unit and one order of day and month.

    Raises:
        InvalidValueError: For the first row that is invalid or ambiguous.
    """
    if pa.types.is_timestamp(column.type):
        return TimeColumn(_convert_timestamps(column, options), has_datetimes=True)
    if pattern := get_pattern(options):
        return TimeColumn(parse_time_texts(column.cast(pa.string()), pattern, options), has_datetimes=True)
    numbers = parse_numbers(column, options.decimal_mark)
    if options.time_format == SPREADSHEET_FORMAT:
        days = np.full(len(column), np.nan) if numbers is None else numbers
        return TimeColumn(convert_spreadsheet_days(days, options), has_datetimes=True)
    if numbers is None:
        return TimeColumn(parse_time_texts(column.cast(pa.string()), None, options), has_datetimes=True)
    _require_finite(numbers, "is not a number, as the other times are")
    return _convert_number_column(numbers, options)


def parse_reference_times(texts: pa.ChunkedArray, options: ParseOptions) -> list[float]:
    """Parse `texts` of a covariate table or a setting, which refer to events that are parsed with `options`.

    They may use the events' `time_format` or, from the first row on, the built-in formats. Each number is scaled by
    its own magnitude, because 0 for "from the start" may appear among Unix times.

    Raises:
        InvalidValueError: For the first row that is invalid or ambiguous.
    """
    if options.time_format == SPREADSHEET_FORMAT or get_pattern(options):
        try:
            return list(parse_time_column(texts, options).values.tolist())
        except UnknownTimeFormatError as error:
            if error.row > 0:
                raise
        options = replace(options, time_format=None)
    numbers = parse_numbers(texts, options.decimal_mark)
    if numbers is None:
        return list(parse_time_texts(texts, None, options).tolist())
    _require_finite(numbers, "is not a number, as the other times are")
    if options.time_format is None:
        reject_compact_dates(numbers)
    return list(scale_numbers(numbers, get_units(numbers, options.time_format)).tolist())


def parse_setting_time(text: str, options: ParseOptions, setting: str) -> float:
    """Parse `text`, the value of the setting that the phrase `setting` names, or raise SettingsError."""
    # A setting has a decimal point, and ISO 8601 takes precedence, however the input file is formatted.
    options = replace(options, decimal_mark=None)
    with suppress(ValueError):
        parse_iso_text(text.strip())
        options = replace(options, time_format=None)
    try:
        return parse_reference_times(pa.chunked_array([[normalize_text(text)]]), options)[0]
    except InvalidValueError as error:
        raise SettingsError(f"In {setting}, the time {text!r:.60} {error}.") from None


def combine_dates_and_times(times: pa.ChunkedArray, dates: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix `times` with the text column `dates` if they are times of day. Return other `times` unchanged."""
    if times.type != pa.string() or not _TIME_OF_DAY.fullmatch(pc.first(times).as_py() or ""):
        return times
    return pc.binary_join_element_wise(pc.replace_substring_regex(dates, r"[T ]00:00:00[.0]*Z?$", ""), times, " ")


def _convert_number_column(numbers: Floats, options: ParseOptions) -> TimeColumn:
    """Convert `numbers` with the unit of their median."""
    if options.time_format == NUMBER_FORMAT:
        return TimeColumn(numbers, has_datetimes=False, raw_numbers=numbers)
    inferred = options.inferred_formats or InferredFormats()
    if not inferred.has_bare_numbers:  # otherwise a small batch could resemble dates by chance
        reject_possible_dates(numbers)
    median = np.quantile(numbers, [0.5], method="higher")
    unit = int(get_units(median, options.time_format)[0])
    inferred.has_bare_numbers = not unit
    if not unit:
        return TimeColumn(numbers, has_datetimes=False, raw_numbers=numbers)
    reject_mixed_units(numbers)
    return TimeColumn(numbers if unit == 1 else scale_numbers(numbers, unit), has_datetimes=True, raw_numbers=numbers)


def _convert_timestamps(column: pa.ChunkedArray, options: ParseOptions) -> Floats:
    microseconds = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
    seconds = mask_out_of_range(microseconds.to_numpy() / 1e6)
    _require_finite(seconds, "is outside the range of valid dates")
    return convert_local_times(seconds, np.full(len(seconds), column.type.tz is None), options)


def _require_finite(values: Floats, reason: str) -> None:
    is_finite = np.isfinite(values)
    if not is_finite.all():
        raise InvalidValueError(int(is_finite.argmin()), reason)
