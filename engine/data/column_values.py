"""Interpretation and validation of the text values in actor and dyad tables."""

import math
import re
import unicodedata
from collections.abc import Sequence

from remwatch.engine.errors import DataError, FormulaError, suggest_name

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_NUMBER_PATTERN = re.compile(r"true|false|[-+]?[\d.]+(e[-+]?\d+)?")
# A number with thousands separators, such as 1,234.5 or 1.234,5
_GROUPED_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}(([,' ]\d{3})+([.,]\d+)?|(\.\d{3})+,\d+)")


def parse_finite_number(text: str | None) -> float | None:
    """Return `text` as a finite number, or None if it is not one. TRUE and FALSE are 1 and 0."""
    if not text:
        return None
    if text.lower() in _BOOLEAN_VALUES:
        return _BOOLEAN_VALUES[text.lower()]
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def is_categorical(values: Sequence[str]) -> bool:
    """Return whether most of `values` are not numbers. A numeric column with a few typos thus stays numeric."""
    non_numeric_count = sum(parse_finite_number(value) is None for value in values)
    return non_numeric_count > len(values) / 2


def get_levels(values: Sequence[str]) -> list[str]:
    """Return the distinct `values`, sorted by numeric value (0 for text) and then alphabetically."""
    return sorted(set(values), key=lambda value: (parse_finite_number(value) or 0.0, value))


def normalize_spelling(text: str) -> str:
    """Return a comparison key for `text` that ignores Unicode form, case, whitespace and trailing periods."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(folded.split()).rstrip(".")


def find_column_index(column: str, columns: Sequence[str], table_name: str) -> int:
    """Return the index of `column` in `columns`. Case is ignored unless two columns differ only in case."""
    matches = [index for index, name in enumerate(columns) if name.casefold() == column.casefold()]
    if len(matches) == 1:
        return matches[0]
    if column not in columns:
        raise FormulaError(f"The {table_name} table has no column {column!r}. {suggest_name(column, columns)}")
    return columns.index(column)


def validate_column(values: Sequence[str | None], column: str, table_name: str) -> None:
    """Raise `DataError` if the `values` of `column` would give a model unintended categories."""
    distinct_values = list(dict.fromkeys(value for value in values if value))
    location = f"In the {table_name} table, {column!r}"
    _reject_spelling_variants(distinct_values, location)
    _reject_thousands_separators(distinct_values, location)


def _reject_spelling_variants(distinct_values: Sequence[str], location: str) -> None:
    first_spellings: dict[str, str] = {}
    for value in distinct_values:
        first_spelling = first_spellings.setdefault(normalize_spelling(value), value)
        if first_spelling != value and not _NUMBER_PATTERN.fullmatch(value.lower()):
            raise DataError(f"{location} is both {first_spelling!r} and {value!r}. Use one spelling, or rename one.")


def _reject_thousands_separators(distinct_values: Sequence[str], location: str) -> None:
    grouped_numbers = [value for value in distinct_values if _GROUPED_NUMBER_PATTERN.fullmatch(value)]
    if not grouped_numbers:
        return
    if all(_NUMBER_PATTERN.fullmatch(re.sub("[,' ]", "", value)) for value in distinct_values):
        raise DataError(
            f"{location} is {grouped_numbers[0]!r}, which may have a thousands separator. "
            "Set `decimal_mark='comma'` or `decimal_mark='point'`."
        )
