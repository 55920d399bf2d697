"""The table reader that all file formats and in-memory tables provide, and helpers for table files."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.engine.errors import DataError, LimitExceededError

MAX_EVENTS = 100_000_000  # per source
ROWS_PER_BATCH = 4096

# A path, "-" for standard input, or an in-memory table
TableSource = Any


def _describe_row_number(row_index: int) -> str:
    return f"Row {row_index + 1}"


@dataclass(frozen=True)
class TableReader:
    """An open table of any format, whose columns have not been read yet."""

    header: list[str]
    read_batches: Callable[[Sequence[int]], Iterable[Sequence[pa.Array]]]  # takes the indices of the columns to read
    locate_row: Callable[[int], str] = _describe_row_number  # describes the location of a row for error messages
    row_count: int = 0  # 0 if it is unknown before reading
    network: str | None = None  # if the file declares it
    is_text: bool = False  # whether numbers are stored as text too
    has_optional_weights: bool = False  # whether a row may lack a weight, as a message may

    def adapt_options(self, options: ParseOptions) -> ParseOptions:
        """Return `options` for this table. Typed numbers have a decimal point even if text has a decimal comma."""
        if self.is_text or options.decimal_mark != "comma":
            return options
        return replace(options, decimal_mark="either")

    def read_columns(self, column_indices: Sequence[int], max_rows: int) -> list[pa.ChunkedArray]:
        """Return the columns at `column_indices`, or raise LimitExceededError if there are more than `max_rows`."""
        check_row_limit(max_rows, self.row_count)
        batches = []
        row_count = 0
        for batch in self.read_batches(column_indices):
            batches.append(batch)
            row_count += len(batch[0])
            check_row_limit(max_rows, row_count)
        if not batches:
            return [pa.chunked_array([], pa.string()) for _ in column_indices]
        return [pa.chunked_array(chunks) for chunks in zip(*batches, strict=True)]


def check_row_limit(max_rows: int, row_count: int) -> None:
    """Raise LimitExceededError if `row_count` exceeds `max_rows`."""
    if row_count > max_rows:
        raise LimitExceededError(f"The table has more than {max_rows:,} rows, which is the limit. Read a subset of it.")


def open_arrow_stream(source: Any) -> TableReader:
    """Return a reader for `source`, which is any object that exports an Arrow stream. It can be read only once."""
    stream = pa.RecordBatchReader.from_stream(source)

    def read_batches(column_indices: Sequence[int]) -> Iterator[list[pa.Array]]:
        for batch in stream:
            yield [batch.column(index) for index in column_indices]

    return TableReader(stream.schema.names, read_batches)


def write_table(table: pa.Table, path: Path) -> None:
    """Write `table` to `path`, as Parquet if the suffix is .parquet or .pq, and otherwise as CSV."""
    from pyarrow import csv, parquet

    with translate_file_errors(path):
        if path.suffix.lower() in (".parquet", ".pq"):
            parquet.write_table(table, path)
        else:
            csv.write_csv(table, path)


def is_path(source: TableSource) -> bool:
    """Return whether `source` names a file, as distinct from a table in memory."""
    return isinstance(source, str | os.PathLike)


@contextmanager
def translate_file_errors(source: TableSource) -> Iterator[None]:
    """Convert operating system errors and Arrow errors to a DataError that names `source`."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        source_name = source if is_path(source) else "The table"
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        raise DataError(f"{source_name}: {reason}") from None
