"""Parsing of timestamps that are written as text.

DuckDB parses whole columns, and the standard library retries the rows that DuckDB rejects. The format of each row is
chosen from that row's own text. Only the order of day and month can depend on other rows.
"""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from remwatch.connectors.parsing.column_mapping import DAY_FIRST, InferredFormats, ParseOptions
from remwatch.connectors.parsing.time_zones import (
    ClockChangeError,
    ErrorHandler,
    convert_datetime,
    convert_local_times,
    raise_error,
)
from remwatch.connectors.parsing.timestamp_formats import (
    ANNOTATED_OFFSET,
    ISO_FORMAT,
    MAX_SECONDS,
    MIN_SECONDS,
    NAMED_MONTH_FORMAT,
    TimestampFormat,
    UnknownTimeFormatError,
    build_numeric_format,
    parse_iso_text,
)
from remwatch.connectors.parsing.values import InvalidValueError
from remwatch.engine.runtime.arrays import Floats

_YEAR_FIRST = r"^\d{4}[-/]\d"
_RFC_2822_WITH_US_ZONE = re.compile(r"(\w{3}, +)?\d\d? [A-Za-z]{3} [12]\d{3} \d\d:\d\d(:\d\d)? [ECMP][SD]T")
_ZONE_ABBREVIATION = r"\d [A-FH-Za-fh-z][A-Za-z]{1,2}[Tt]$"  # not GMT; DuckDB would read BST as Bangladesh's


def parse_time_texts(
    texts: pa.ChunkedArray,
    pattern: str | None,
    options: ParseOptions,
    on_error: ErrorHandler = raise_error,
    infer_day_order: bool = True,
) -> Floats:
    """Return `texts` in Unix seconds, with NaN for each row that was passed to `on_error`.

    Args:
        texts: Strings without nulls.
        pattern: A `strptime` pattern, or None for the built-in formats.
        options: Supplies the time zone, the rule for clock changes, and the day order of earlier batches.
        on_error: Receives the error of each invalid row.
        infer_day_order: Whether the rows share one order of day and month. If not, each row must determine its own.
    """
    parser = _TextColumnParser(texts, options, on_error)
    if pattern:
        parser.apply_pattern(pattern)
    else:
        parser.apply_builtin_formats(infer_day_order)
    return parser.finish(pattern)


class _TextColumnParser:
    """Applies formats to subsets of a column's rows, and accumulates the results."""

    def __init__(self, texts: pa.ChunkedArray, options: ParseOptions, on_error: ErrorHandler) -> None:
        self._texts = texts
        self._options = options
        self._on_error = on_error
        self._seconds = np.full(len(texts), np.nan)  # local times as if they were UTC, until `finish`
        self._is_local = np.zeros(len(texts), bool)
        self._is_rejected = np.zeros(len(texts), bool)

    def apply_pattern(self, pattern: str) -> None:
        with suppress(duckdb.Error):  # a directive that only the standard library knows
            self._apply_format(TimestampFormat((pattern,)), np.ones(len(self._texts), bool))

    def apply_builtin_formats(self, infer_day_order: bool) -> None:
        for row in np.flatnonzero(self._match_rows(_ZONE_ABBREVIATION)).tolist():
            self._resolve_zone_abbreviation(row)
        is_year_first = self._match_rows(_YEAR_FIRST)
        self._apply_format(ISO_FORMAT, is_year_first)
        is_remaining = ~is_year_first
        for separator in "/-.":
            if not is_remaining.any():
                return
            is_numeric = self._match_rows(rf"^\d{{1,2}}[{separator}]\d{{1,2}}[{separator}]")
            self._apply_numeric_dates(separator, is_numeric, infer_day_order)
            is_remaining &= ~is_numeric
        self._apply_format(NAMED_MONTH_FORMAT, is_remaining)

    def finish(self, pattern: str | None) -> Floats:
        """Retry the unparsed rows with the standard library, and return all rows in Unix seconds."""
        unparsed_rows = np.flatnonzero(np.isnan(self._seconds) & ~self._is_rejected)
        for row in map(int, unparsed_rows):
            self._retry_row(row, pattern)
        return convert_local_times(self._seconds, self._is_local, self._options, self._on_error)

    def _resolve_zone_abbreviation(self, row: int) -> None:
        """Parse `row` if RFC 2822 defines its zone, and reject it unless it also has an offset."""
        text = self._texts[row].as_py()
        if _RFC_2822_WITH_US_ZONE.fullmatch(text):
            with suppress(ValueError):  # an invalid date, which `finish` reports
                self._seconds[row] = parsedate_to_datetime(text).timestamp()
        elif not re.search(ANNOTATED_OFFSET, text):
            advice = "write offsets, or give `timezone` and a `time_format` that ends in these letters"
            self._reject(InvalidValueError(row, f"abbreviates its zone, which is ambiguous; {advice}"))

    def _retry_row(self, row: int, pattern: str | None) -> None:
        text = self._texts[row].as_py()
        try:
            value = datetime.strptime(text, pattern) if pattern else parse_iso_text(text)
            seconds = convert_datetime(value, self._options, row)
        except ClockChangeError as error:
            self._reject(error)
            return
        except ValueError, OverflowError, re.PatternError:
            seconds = np.nan
        if MIN_SECONDS < seconds < MAX_SECONDS:
            self._seconds[row] = seconds
        elif pattern:
            self._reject(UnknownTimeFormatError(row, f"does not match `time_format={pattern!r}`"))
        else:
            reason = "is not a valid date in a known format such as 2024-03-01T09:30:00; give others with `time_format`"
            self._reject(UnknownTimeFormatError(row, reason))

    def _apply_numeric_dates(self, separator: str, is_selected: NDArray[np.bool_], infer_day_order: bool) -> None:
        """Parse the selected rows, which start with a day and a month in either order."""
        if not is_selected.any():
            return
        day_first = build_numeric_format("%d", "%m", separator)
        month_first = build_numeric_format("%m", "%d", separator)
        if separator == ".":  # month.day.year is not in use
            self._apply_format(day_first, is_selected)
            return
        inferred = (self._options.inferred_formats or InferredFormats()).decisions
        if DAY_FIRST in inferred:
            self._apply_format(day_first if inferred[DAY_FIRST] else month_first, is_selected)
            return

        day_first_seconds = self._parse_rows(day_first, is_selected)
        month_first_seconds = self._parse_rows(month_first, is_selected)
        is_day_first = np.isfinite(day_first_seconds)
        is_month_first = np.isfinite(month_first_seconds)
        day_first_lead = int(is_day_first.sum() - is_month_first.sum())
        if infer_day_order and (is_day_first != is_month_first).any():
            if day_first_lead:
                inferred[DAY_FIRST] = day_first_lead > 0
            if day_first_lead >= 0:
                self._store_results(day_first, day_first_seconds)
            else:
                self._store_results(month_first, month_first_seconds)
            return

        is_ambiguous = is_day_first & is_month_first & (day_first_seconds != month_first_seconds)
        for row in np.flatnonzero(is_ambiguous).tolist():
            self._reject(InvalidValueError(row, _describe_day_order_ambiguity(self._texts[row].as_py(), separator)))
        self._store_results(day_first, np.where(is_ambiguous, np.nan, day_first_seconds))
        self._store_results(month_first, np.where(is_day_first, np.nan, month_first_seconds))

    def _apply_format(self, timestamp_format: TimestampFormat, is_selected: NDArray[np.bool_]) -> None:
        self._store_results(timestamp_format, self._parse_rows(timestamp_format, is_selected))

    def _parse_rows(
        self, timestamp_format: TimestampFormat, is_selected: NDArray[np.bool_], timezone: str = "UTC"
    ) -> Floats:
        """Return a value for every row, with NaN for those that are not selected, are rejected or do not match."""
        is_selected = is_selected & ~self._is_rejected
        if is_selected.all():
            return timestamp_format.parse_texts(self._texts, timezone)
        seconds = np.full(len(self._texts), np.nan)
        if is_selected.any():
            seconds[is_selected] = timestamp_format.parse_texts(self._texts.filter(is_selected), timezone)
        return seconds

    def _store_results(self, timestamp_format: TimestampFormat, seconds: Floats) -> None:
        is_parsed = np.isfinite(seconds)
        np.copyto(self._seconds, seconds, where=is_parsed)
        if self._options.timezone != "UTC":
            # A text has no zone of its own if its value changes with the session's zone.
            self._is_local |= is_parsed & (seconds != self._parse_rows(timestamp_format, is_parsed, "Etc/GMT-1"))

    def _match_rows(self, regex: str) -> NDArray[np.bool_]:
        return np.array(pc.match_substring_regex(self._texts, regex), bool)

    def _reject(self, error: InvalidValueError) -> None:
        self._is_rejected[error.row] = True
        self._on_error(error)


def _describe_day_order_ambiguity(text: str, separator: str) -> str:
    """Return the reason for rejecting `text`, with a `time_format` for each order."""
    day_first = _find_day_first_pattern(re.sub(r"\d", "1", text), separator)
    month_first = day_first.replace(f"%d{separator}%m", f"%m{separator}%d")
    return f"could have the day or the month first; add `time_format={day_first!r}` or `time_format={month_first!r}`"


@lru_cache(maxsize=100)
def _find_day_first_pattern(sample: str, separator: str) -> str:
    """Return the day-first pattern that matches `sample`. Texts of one shape share a `sample`, and a cache entry."""
    day_first = build_numeric_format("%d", "%m", separator)
    texts = pa.chunked_array([[sample]])
    for pattern in day_first.patterns:
        if np.isfinite(replace(day_first, patterns=(pattern,)).parse_texts(texts)).all():
            return _restore_punctuation(pattern, sample)
    return separator.join(["%d", "%m", "%Y"])


def _restore_punctuation(pattern: str, sample: str) -> str:
    """Return `pattern` with the comma and the space that normalization removes from `sample`."""
    if ", " in sample:
        pattern = pattern.replace(" ", ", ", 1)
    if re.search(" [-+]", sample):
        pattern = pattern.replace("%z", " %z")
    return pattern
