"""Conversion of the values in a table to normalized text and to numbers."""

import json
import math
import string
import unicodedata
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine.runtime.arrays import Floats

MAX_ID_LENGTH = 1000  # characters of an id
MAX_EXACT_INTEGER = 2**53  # a float of this magnitude may have lost digits
MISSING_VALUES = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A")

_CHARACTER_REPLACEMENTS = str.maketrans(
    {
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{MINUS SIGN}": "-",
        "\N{ZERO WIDTH SPACE}": None,
        "\N{BYTE ORDER MARK}": None,
    }
)
_PADDING = string.whitespace + "\0"  # fixed-width exports pad with NUL
_DECIMAL_MARK_ADVICE = "add `decimal_mark='comma'` or `decimal_mark='point'`"
_NUMERIC_CODE_PATTERN = r"^[-+]?(0[0-9]|[0-9]{16})"  # digits that conversion to a number would lose
_NUMBER_PATTERN = r"^[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_GROUPED_NUMBER_PATTERN = r"^[-+]?[1-9][0-9]{0,2}([,.' ][0-9]{3})+([.,][0-9]+)?$"


class _NumberFormat(NamedTuple):
    decimal_mark: str
    thousands_separator: str


_NUMBER_FORMATS = {
    "comma": _NumberFormat(decimal_mark=",", thousands_separator="."),
    "point": _NumberFormat(decimal_mark=".", thousands_separator=","),
    "either": _NumberFormat(decimal_mark=",", thousands_separator=" "),
}


class InvalidValueError(Exception):
    """The value at index `row` of a column is invalid or ambiguous. `problem` is a predicate: "is not a number"."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self._problem = problem

    def __str__(self) -> str:
        return self._problem


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC, without surrounding whitespace and invisible characters."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_CHARACTER_REPLACEMENTS)
    return text.strip(_PADDING).strip()


def _normalize_text_column(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Apply `normalize_text` to the string column `texts`. Empty strings become null."""
    if pc.all(pc.string_is_ascii(texts)).as_py() is False:
        distinct_texts = pc.unique(texts)
        normalized = pa.array([text and normalize_text(text) for text in distinct_texts.to_pylist()], pa.string())
        texts = normalized.take(pc.index_in(texts, distinct_texts))
    texts = pc.ascii_trim(texts, _PADDING)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def convert_value_to_text(value: object) -> str | None:
    """Return a typed `value` as text, or None if it is missing.

    Whole numbers have no decimals, because spreadsheets and data frames turn the id 12 into 12.0.
    """
    match value:
        case None | str():
            return value
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return None
        case float() if value.is_integer() and abs(value) < MAX_EXACT_INTEGER:
            return str(int(value))
        case Decimal() if value.is_finite() and value == int(value):
            return str(int(value))
        case date():
            return value.isoformat()
        case timedelta():
            return convert_value_to_text(value.total_seconds())
        case bytes():
            return value.decode(errors="backslashreplace")
        case list() | tuple() | set() | np.ndarray():
            return json.dumps(list(map(convert_value_to_text, value)), ensure_ascii=False)
        case dict():
            return json.dumps(value, default=str, ensure_ascii=False)
    return str(value)


def cast_to_string(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast `column` to Arrow's string type. Timestamps with a time zone are written in UTC."""
    if pa.types.is_timestamp(column.type) and column.type.tz:
        # Arrow's own cast needs the system's time zone database, even for UTC.
        utc_texts = column.cast(pa.timestamp(column.type.unit)).cast(pa.string())
        return pc.binary_join_element_wise(utc_texts, "Z", "")
    return column.cast(pa.string())


def convert_column_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a `column` of any type to normalized text."""
    column = _decode_dictionary(column)
    if _is_string_type(column.type) or pa.types.is_integer(column.type) or pa.types.is_temporal(column.type):
        return _normalize_text_column(cast_to_string(column))
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        distinct_values = pc.unique(column)
        texts = pa.array(map(convert_value_to_text, distinct_values.to_pylist()), pa.string())
        return texts.take(pc.index_in(column, distinct_values))
    chunks = [pa.array(map(convert_value_to_text, chunk.to_pylist()), pa.string()) for chunk in column.chunks]
    return _normalize_text_column(pa.chunked_array(chunks, pa.string()))


def convert_to_numeric_or_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Keep a `column` of numbers or timestamps, and convert any other to text.

    NaN becomes null, and durations become seconds.
    """
    column = _decode_dictionary(column)
    if pa.types.is_duration(column.type):
        microseconds = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_integer(column.type) or pa.types.is_timestamp(column.type):
        return column
    return convert_column_to_text(column)


def infer_numeric_column(column: pa.ChunkedArray, decimal_mark: str | None) -> pa.ChunkedArray:
    """Convert a text `column` to numbers if all its values are numbers and none is a code such as 007."""
    column = _decode_dictionary(column)
    if not _is_string_type(column.type):
        return column
    texts = convert_column_to_text(column)
    distinct_texts = pc.unique(texts).drop_null()
    distinct_texts = distinct_texts.filter(pc.invert(pc.is_in(distinct_texts, pa.array(MISSING_VALUES))))
    if not len(distinct_texts) or pc.match_substring_regex(distinct_texts, _NUMERIC_CODE_PATTERN).true_count:
        return texts
    try:
        numbers = parse_numbers(pa.chunked_array([distinct_texts]), decimal_mark)
    except InvalidValueError:
        return texts
    if numbers is None or not np.isfinite(numbers).all():
        return texts
    are_integers = np.all((numbers == numbers.round()) & (np.abs(numbers) < MAX_EXACT_INTEGER))
    values = pa.array(numbers.astype(np.int64) if are_integers else numbers)
    return values.take(pc.index_in(texts, distinct_texts))


def parse_numbers(column: pa.ChunkedArray, decimal_mark: str | None = None) -> Floats | None:
    """Parse `column` as numbers, with NaN for invalid values. Return None if most values are not numbers.

    Raise `InvalidValueError` for a thousands separator or an ambiguous comma that `decimal_mark` does not resolve.
    """
    if decimal_mark and _is_string_type(column.type):
        column = _normalize_number_format(column, _NUMBER_FORMATS[decimal_mark])
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return np.array(column.cast(pa.float64(), safe=False))

    texts = cast_to_string(column)
    is_number = pc.match_substring_regex(texts, _NUMBER_PATTERN)
    is_grouped = pc.match_substring_regex(texts, _GROUPED_NUMBER_PATTERN)
    numeric_proportion = pc.mean(pc.or_(is_number, is_grouped).cast(pa.int8())).as_py() or 0
    if numeric_proportion < 0.5:
        return None
    first_grouped_row = pc.index(pc.and_not(is_grouped, is_number), True).as_py()
    if first_grouped_row >= 0:
        raise InvalidValueError(first_grouped_row, f"has thousands separators; {_DECIMAL_MARK_ADVICE}")
    has_comma = pc.and_(is_number, pc.match_substring(texts, ","))
    if pc.all(is_grouped.filter(has_comma)).as_py():
        problem = f"could have a decimal comma or a thousands separator; {_DECIMAL_MARK_ADVICE}"
        raise InvalidValueError(pc.index(has_comma, True).as_py(), problem)
    return np.array(pc.if_else(is_number, pc.replace_substring(texts, ",", "."), "nan").cast(pa.float64()))


def _normalize_number_format(texts: pa.ChunkedArray, number_format: _NumberFormat) -> pa.ChunkedArray:
    """Rewrite the `texts` that are numbers in `number_format` with a decimal point and no thousands separators."""
    separator = f"[{number_format.thousands_separator}' ]"
    pattern = rf"^[-+]?([1-9][0-9]{{0,2}}({separator}[0-9]{{3}})+|[0-9]+)([{number_format.decimal_mark}][0-9]+)?$"
    ungrouped = pc.replace_substring_regex(texts, separator, "")
    normalized = pc.replace_substring(ungrouped, number_format.decimal_mark, ".")
    return pc.if_else(pc.match_substring_regex(texts, pattern), normalized, texts)


def _is_string_type(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def _decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_dictionary(column.type):
        return column
    dtype = pa.string() if _is_string_type(column.type.value_type) else column.type.value_type
    return pa.chunked_array([chunk.dictionary.cast(dtype).take(chunk.indices) for chunk in column.chunks], dtype)
