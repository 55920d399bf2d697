"""The reader of a covariate table, which holds the table as text and hands out its columns."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from remwatch.connectors.formats.base import TableRequest
from remwatch.connectors.formats.duckdb_file import SqlFilter
from remwatch.connectors.formats.header_detection import open_table_with_header
from remwatch.connectors.formats.registry import open_table_reader
from remwatch.connectors.formats.table_reader import TableSource, is_path
from remwatch.connectors.parsing.column_mapping import (
    ParseOptions,
    find_column_index,
    normalize_column_name,
)
from remwatch.connectors.parsing.timestamps import parse_reference_times
from remwatch.connectors.parsing.values import (
    MISSING_VALUES,
    InvalidValueError,
    convert_column_to_text,
    convert_value_to_text,
    normalize_text,
    parse_numbers,
)
from remwatch.engine.errors import DataError, format_names

MAX_ROWS = 5_000_000

ID_NAMES = ("actor", "actorid", "id", "nodeid", "node")
FALLBACK_ID_NAMES = ("name", "user", "userid", "username", "person", "label", "email")
_RESERVED_ACTOR_COLUMNS = ("time", "joined", "left", "mode")
_TOTAL_ROW_IDS = ("total", "totals", "sum", "grandtotal")

TextColumn = list[str | None]
TextRow = tuple[str | None, ...]


class _Column(NamedTuple):
    name: str
    values: TextColumn


class CovariateTableReader:
    """Holds the table in `source` as text, and hands out its columns one by one.

    `description` names the table in errors. `default_table` is its name in a file with several tables. The header is
    the row that has one name from each list in `required_names`.
    """

    def __init__(
        self,
        source: TableSource,
        description: str,
        default_table: str,
        required_names: Sequence[Sequence[str | None]],
        options: ParseOptions,
    ) -> None:
        name_sets = [
            {normalize_column_name(name) for name in names if name and not name.isdecimal()} for names in required_names
        ]

        def is_header(record: list[str]) -> bool:
            return all(names.intersection(map(normalize_column_name, record)) for names in name_sets)

        source, table_name = _split_table_name(source)
        advice = f"Write {source}#NAME for the {description}." if is_path(source) else ""
        request = TableRequest(
            default_table, advice, is_header, lambda sheet: open_table_with_header(sheet, description, is_header)
        )
        with open_table_reader(source, request, SqlFilter(table_name), options.timezone) as table:
            raw_columns = table.read_columns(range(len(table.header)), MAX_ROWS) if table.header else []

        all_rows = zip(*(convert_column_to_text(column).to_pylist() for column in raw_columns), strict=True)
        non_empty_rows = {index: row for index, row in enumerate(all_rows) if any(row)}
        if not non_empty_rows:
            raise DataError(f"The {description} has no rows.")
        self._table = table
        self._description = description
        self._options = table.adapt_options(options)
        self._source_indices = list(non_empty_rows)
        self._rows = list(non_empty_rows.values())
        columns = zip(table.header, zip(*self._rows, strict=True), strict=True)
        self._columns = [_Column(normalize_text(name), list(values)) for name, values in columns if name or any(values)]

    @property
    def remaining_names(self) -> list[str]:
        """The names of the columns that have not been popped. A column without a name, such as an index, is omitted."""
        return [column.name for column in self._columns if column.name]

    def locate_row(self, row: int) -> str:
        """Return the location in the source of the non-empty row at index `row`."""
        with suppress(OSError):  # the temporary copy of a pipe has been deleted
            return self._table.locate_row(self._source_indices[row])
        return f"Row {row + 1}"

    def pop_id_column(self, selector: str | None) -> TextColumn:
        """Remove and return the column `selector`. By default that is the first, unless another is clearly the id."""
        names = [column.name for column in self._columns]
        if selector:
            return self._columns.pop(find_column_index("actor-id", selector, names)).values
        first_name, first_values = self._columns[0]
        if normalize_column_name(first_name) in ID_NAMES:
            return self._columns.pop(0).values

        row_count = len(first_values)
        row_numbers = [[str(number) for number in range(start, start + row_count)] for start in (0, 1)]
        is_row_index = not first_name and first_values in row_numbers
        allows_repeated_ids = any(normalize_column_name(name) in _RESERVED_ACTOR_COLUMNS for name in names[1:])
        has_invalid_repeats = len(set(first_values)) < row_count and not allows_repeated_ids
        candidates = list(ID_NAMES)
        if is_row_index or has_invalid_repeats or normalize_column_name(first_name) in _RESERVED_ACTOR_COLUMNS:
            candidates += FALLBACK_ID_NAMES
        return self.pop_column(*candidates) or self._columns.pop(0).values

    def pop_column(self, *candidates: str | None) -> TextColumn | None:
        """Remove and return the first of the columns named in `candidates` that exists."""
        names = [normalize_column_name(column.name) for column in self._columns]
        for candidate in filter(None, candidates):
            if names.count(normalize_column_name(candidate)) > 1:
                raise DataError(f"The {self._description} has two columns called {candidate!r}.")
            if normalize_column_name(candidate) in names:
                return self._columns.pop(names.index(normalize_column_name(candidate))).values
        return None

    def pop_required_column(self, *candidates: str | None) -> TextColumn:
        """Call `pop_column`, and raise `DataError` if none of the `candidates` exists."""
        values = self.pop_column(*candidates)
        if values is None:
            expected_name = next(name for name in candidates if name and not name.isdecimal())
            raise DataError(f"The {self._description} needs a column {expected_name!r}, under a header row.")
        return values

    def parse_remaining_columns(self, keeps_na: Sequence[bool] = ()) -> tuple[list[str], list[TextRow]]:
        """Return `remaining_names` and the rows of those columns. NA becomes None, except in rows where `keeps_na`."""
        names = self.remaining_names
        duplicate_names = sorted(name for name, count in Counter(names).items() if count > 1)
        if duplicate_names:
            raise DataError(f"The {self._description} has two columns called {format_names(duplicate_names)}.")
        if not names:
            return names, [()] * len(self._rows)

        parsed_columns = []
        for column in self._columns:
            if column.name:
                values = self.normalize_numbers(_replace_missing_values(column.values))
                for row, keeps_text in enumerate(keeps_na):
                    if keeps_text and values[row] is None:
                        values[row] = column.values[row]
                parsed_columns.append(values)
        return names, list(zip(*parsed_columns, strict=True))

    def validate_ids(self, values: TextColumn) -> list[str]:
        """Return `values` as ids. Raise `DataError` for a missing id or a final row of totals."""
        if None in values:
            row = values.index(None)
            raise DataError(
                f"{self.locate_row(row)}: a row of the {self._description} has no id: {list(self._rows[row])}."
            )
        ids = list(map(str, values))
        last_row = len(ids) - 1
        if normalize_column_name(ids[last_row]) in _TOTAL_ROW_IDS and ids.count(ids[last_row]) == 1:
            raise DataError(
                f"{self.locate_row(last_row)}: the {self._description} ends with {ids[last_row]!r}, which looks like "
                "a row of totals. Delete it, or move it up if it is an actor."
            )
        return ids

    def normalize_numbers(self, values: TextColumn) -> TextColumn:
        """Rewrite `values` with decimal points and no thousands separators, if all of them are numbers."""
        marks = "," if self._options.decimal_mark is None else ",.' "
        distinct_texts = list(dict.fromkeys(filter(None, values)))
        if not any(mark in text for text in distinct_texts for mark in marks):
            return values
        try:
            numbers = parse_numbers(pa.chunked_array([distinct_texts]), self._options.decimal_mark)
        except InvalidValueError:  # reported only if a model uses the column
            return values
        if numbers is None or not np.isfinite(numbers).all():
            return values
        normalized = dict(zip(distinct_texts, map(convert_value_to_text, numbers.tolist()), strict=True))
        return [value and normalized[value] for value in values]

    def parse_times(self, values: TextColumn | None, default: float) -> list[float]:
        """Parse `values` as times. Use `default` for a missing value, and for all rows if `values` is None."""
        texts = _replace_missing_values(values or [None] * len(self._rows))
        distinct_texts = list(dict.fromkeys(filter(None, texts)))
        if not distinct_texts:
            return [default] * len(texts)
        try:
            times = parse_reference_times(pa.chunked_array([distinct_texts]), self._options)
        except InvalidValueError as error:
            text = distinct_texts[error.row]
            location = self.locate_row(texts.index(text))
            raise DataError(f"{location}: in the {self._description}, the time {text!r} {error}.") from None
        times_by_text = dict(zip(distinct_texts, times, strict=True))
        return [times_by_text[text] if text else default for text in texts]


def _split_table_name(source: TableSource) -> tuple[TableSource, str | None]:
    """Split a `source` of the form FILE#NAME, which selects a workbook's sheet or a DuckDB file's table."""
    if not is_path(source) or Path(source).exists():
        return source, None
    path, _, table_name = str(source).rpartition("#")
    if path and Path(path).is_file():
        return path, table_name
    return source, None


def _replace_missing_values(values: TextColumn) -> TextColumn:
    return [None if value in MISSING_VALUES else value for value in values]
