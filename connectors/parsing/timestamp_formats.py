"""The built-in formats of timestamps that are written as text, and their evaluation by DuckDB."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import product

import duckdb
import numpy as np
import pyarrow as pa

from remwatch.connectors.parsing.time_zones import (
    EPOCH,
)
from remwatch.connectors.parsing.values import InvalidValueError
from remwatch.engine.runtime.arrays import Floats

# The limits leave room for any UTC offset, and exclude the placeholders 0001-01-01 and 9999-12-31.
MIN_SECONDS = (datetime(1, 1, 3) - EPOCH).total_seconds()
MAX_SECONDS = (datetime(9999, 1, 3) - EPOCH).total_seconds()
_MIN_FOUR_DIGIT_YEAR_SECONDS = (datetime(1000, 1, 1) - EPOCH).total_seconds()

_TIME_OF_DAY_FORMATS = (
    "",
    " %H:%M",
    " %H:%M:%S",
    " %H:%M:%S.%n",
    " %I:%M %p",
    " %I:%M:%S %p",
    " %H:%M:%S%z",
    " %H:%M:%S.%n%z",
    " %H:%M%z",
)
# %y precedes %Y, which would read "24" as the year 24.
_NAMED_MONTH_FORMATS = (
    "%a %d %b %y",
    "%a %d %b %Y",
    "%d %b %y",
    "%d %b %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%b %d %Y",
    "%d %B %Y",
    "%B %d %Y",
    "%a %b %d %Y",
    "%A %B %d %Y",
    "%A %d %B %Y",
)
_COMPLETE_FORMATS = ("%Y%m%dT%H%M%S", "%Y%m%dT%H%M%S%z", "%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %Y %z")

_TRAILING_ZONE = r" ?([-+]\d\d(:?\d\d)?|[A-Za-z][A-Za-z_/]*)$"
# An offset determines the instant, so a zone name after it is redundant: "(PDT)", "[Europe/Paris]" or "CET".
ANNOTATED_OFFSET = r"(:\d\d(?:[.,]\d+)?) ?(?:GMT|UTC)?([-+]\d\d(?::?\d\d)?)(?: ?\(.*\)|(?:\[.*\])+| [A-Z]{3,5})?$"
_ANNOTATED_UTC = r"(\d) ?(?:GMT|UTC?|Z)(?: ?\(.*\)|(?:\[.*\])+)?$"
# SQL for the column `text`, with any zone reduced to a numeric offset that directly follows the time
_NORMALIZED_TEXT = rf"regexp_replace(regexp_replace(text, '{ANNOTATED_OFFSET}', '\1\2'), '{_ANNOTATED_UTC}', '\1+00')"


class UnknownTimeFormatError(InvalidValueError):
    """A value matches neither the given time format nor, without one, any of the built-in formats."""


@dataclass(frozen=True)
class TimestampFormat:
    """A family of `strptime` patterns that DuckDB evaluates."""

    patterns: tuple[str, ...]
    text_sql: str = "text"  # prepares the column `text` for the patterns
    first_attempt_sql: str = "NULL"  # a faster parser for common cases
    min_seconds: float = MIN_SECONDS

    def parse_texts(self, texts: pa.ChunkedArray, timezone: str = "UTC") -> Floats:
        """Return `texts` in Unix seconds, with NaN where none of the patterns matches."""
        naive_patterns = list(dict.fromkeys(re.sub(r" ?%[zZ]$", "", pattern) for pattern in self.patterns))
        # With a zone in the pattern, DuckDB reads 30 February as 1 March. So the date must also be valid without it.
        query = f"""SELECT epoch_us(coalesce(
                {self.first_attempt_sql},
                try_strptime({self.text_sql}, $naive_patterns)::TIMESTAMPTZ,
                CASE WHEN try_strptime(regexp_replace({self.text_sql}, '{_TRAILING_ZONE}', ''), $naive_patterns)
                    IS NOT NULL THEN try_strptime({self.text_sql}, $patterns)::TIMESTAMPTZ END
            )) FROM texts"""
        parameters = {"patterns": list(self.patterns), "naive_patterns": naive_patterns}
        with _get_connection().cursor() as cursor:
            cursor.register("texts", pa.table({"text": texts}))
            cursor.execute("SET SESSION TimeZone = ?", [timezone])
            microseconds = cursor.sql(query, params=parameters).to_arrow_table().column(0)
        return mask_out_of_range(np.array(microseconds, np.float64) / 1e6, self.min_seconds)


def _add_times_of_day(*date_patterns: str) -> tuple[str, ...]:
    return tuple(date + time for date, time in product(date_patterns, _TIME_OF_DAY_FORMATS))


def _build_date_format(patterns: tuple[str, ...]) -> TimestampFormat:
    """Return a format for dates that do not start with the year. Commas in the text are ignored."""
    return TimestampFormat(patterns, f"replace({_NORMALIZED_TEXT}, ',', '')", min_seconds=_MIN_FOUR_DIGIT_YEAR_SECONDS)


def build_numeric_format(first_field: str, second_field: str, separator: str) -> TimestampFormat:
    """Return the format of dates with the directives `first_field` and `second_field` and a year, in this order."""
    dates = (separator.join([first_field, second_field, year]) for year in ("%y", "%Y"))
    return _build_date_format(_add_times_of_day(*dates))


ISO_FORMAT = TimestampFormat(
    _add_times_of_day("%Y-%m-%d", "%Y/%m/%d"),
    _NORMALIZED_TEXT,
    first_attempt_sql=f"try_cast(text AS TIMESTAMPTZ), try_cast(replace({_NORMALIZED_TEXT}, ',', '.') AS TIMESTAMPTZ)",
)
NAMED_MONTH_FORMAT = _build_date_format(_add_times_of_day(*_NAMED_MONTH_FORMATS) + _COMPLETE_FORMATS)


def parse_iso_text(text: str) -> datetime:
    """Parse `text` as an extended ISO 8601 date with the standard library, or raise ValueError."""
    if text[4:5] != "-":  # the basic format would also match some Unix times
        raise ValueError(f"{text!r} does not start with a year and a hyphen")
    return datetime.fromisoformat(text.upper())  # RFC 3339 allows "t" and "z"


def matches_pattern(texts: pa.ChunkedArray, pattern: str) -> bool:
    """Return whether all `texts` are valid times in the `strptime` pattern `pattern`."""
    return bool(np.isfinite(TimestampFormat((pattern,)).parse_texts(texts)).all())


def mask_out_of_range(seconds: Floats, min_seconds: float = MIN_SECONDS) -> Floats:
    """Return `seconds` with NaN for values outside (`min_seconds`, `MAX_SECONDS`)."""
    return np.where((seconds > min_seconds) & (seconds < MAX_SECONDS), seconds, np.nan)


@cache
def _get_connection() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "temp_directory": ""})
