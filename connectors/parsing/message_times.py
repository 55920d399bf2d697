"""Parsing of the times of messages, each independently of the others."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.numeric_times import (
    MAX_TIME,
    SPREADSHEET_FORMAT,
    convert_spreadsheet_days,
    get_pattern,
    get_units,
    scale_numbers,
)
from remwatch.connectors.parsing.time_zones import (
    convert_datetime,
)
from remwatch.connectors.parsing.timestamp_formats import (
    MAX_SECONDS,
    MIN_SECONDS,
    parse_iso_text,
)
from remwatch.connectors.parsing.timestamp_texts import parse_time_texts
from remwatch.connectors.parsing.values import InvalidValueError, normalize_text
from remwatch.engine.runtime.arrays import Floats

# Dates of the form YYYYMMDDhhmm, which would otherwise be read as Unix milliseconds in 1976
_MIN_COMPACT_MINUTE = 1950_00_00_00_00
_MAX_COMPACT_MINUTE = 2100_00_00_00_00


@dataclass(frozen=True)
class ParsedValues:
    """Times that were parsed independently of each other."""

    times: Floats  # NaN where invalid
    is_datetime: NDArray[np.bool_]
    errors: dict[int, InvalidValueError] = field(default_factory=dict)  # by index


def parse_time_values(values: Sequence[Any], options: ParseOptions) -> ParsedValues:
    """Parse each of `values`, which are numbers, strings or datetimes, independently of the others.

    It accepts the same formats as `parse_time_column`. Numbers and ISO 8601 strings are parsed without a DuckDB query.
    """
    parser = _ValueParser(values, options)
    return parser.parse_values()


class _ValueParser:
    """Sorts Python values into numbers, datetimes and other text, and converts each group at once."""

    def __init__(self, values: Sequence[Any], options: ParseOptions) -> None:
        self._values = values
        self._options = options
        self._pattern = get_pattern(options)
        self._result = ParsedValues(np.full(len(values), np.nan), np.ones(len(values), bool))
        self._numbers: dict[int, float] = {}
        self._texts: dict[int, str] = {}

    def parse_values(self) -> ParsedValues:
        if not self._parse_uniform_values():
            for index, value in enumerate(self._values):
                self._classify_value(index, value)
            if self._numbers:
                self._convert_numbers(np.array(list(self._numbers)), np.array(list(self._numbers.values())))
            if self._texts:
                self._parse_texts()
        return self._result

    def _parse_uniform_values(self) -> bool:
        """Parse the values if all are numbers or all are ISO 8601 strings, and return whether they were."""
        if self._pattern:
            return False
        value_types = set(map(type, self._values))
        with suppress(ValueError, OverflowError, InvalidValueError):
            if value_types <= {int, float}:
                self._convert_numbers(np.arange(len(self._values)), np.array(self._values, np.float64))
                return True
            if value_types == {str}:
                seconds = np.array([convert_datetime(parse_iso_text(text), self._options) for text in self._values])
                if seconds.min() > MIN_SECONDS and seconds.max() < MAX_SECONDS:
                    self._result.times[:] = seconds
                    return True
        return False

    def _classify_value(self, index: int, value: Any) -> None:
        if isinstance(value, datetime):
            try:
                self._result.times[index] = convert_datetime(value, self._options, index)
            except InvalidValueError as error:
                self._result.errors[index] = error
        elif type(value) not in (str, int, float):
            self._result.errors[index] = InvalidValueError(index, "is neither a number nor a date")
        elif self._pattern:
            self._texts[index] = normalize_text(str(value))
        else:
            text = normalize_text(str(value))
            try:
                self._numbers[index] = float(text)
            except ValueError:
                self._classify_text(index, text)

    def _classify_text(self, index: int, text: str) -> None:
        with suppress(ValueError, OverflowError, InvalidValueError):
            seconds = convert_datetime(parse_iso_text(text), self._options)
            if MIN_SECONDS < seconds < MAX_SECONDS:
                self._result.times[index] = seconds
                return
        self._texts[index] = text

    def _convert_numbers(self, indices: NDArray[np.int64], numbers: Floats) -> None:
        def record_error(error: InvalidValueError) -> None:
            self._result.errors[int(indices[error.row])] = error

        if self._options.time_format == SPREADSHEET_FORMAT:
            self._result.times[indices] = convert_spreadsheet_days(numbers, self._options, record_error)
            return
        is_valid = np.abs(numbers) < MAX_TIME
        for row in np.flatnonzero(~is_valid).tolist():
            record_error(InvalidValueError(row, f"is not a number between {-MAX_TIME:g} and {MAX_TIME:g}"))
        if self._options.time_format is None:
            is_compact_date = (numbers >= _MIN_COMPACT_MINUTE) & (numbers < _MAX_COMPACT_MINUTE)
            for row in np.flatnonzero(is_compact_date).tolist():
                record_error(InvalidValueError(row, "could be a date or a number; add `time_format='%Y%m%d%H%M'`"))
            is_valid &= ~is_compact_date
        units = get_units(numbers, self._options.time_format)
        self._result.times[indices] = np.where(is_valid, scale_numbers(numbers, units), np.nan)
        self._result.is_datetime[indices] = units > 0

    def _parse_texts(self) -> None:
        indices = list(self._texts)

        def record_error(error: InvalidValueError) -> None:
            self._result.errors[indices[error.row]] = error

        texts = pa.chunked_array([list(self._texts.values())], pa.string())
        seconds = parse_time_texts(texts, self._pattern, self._options, record_error, infer_day_order=False)
        self._result.times[indices] = seconds
