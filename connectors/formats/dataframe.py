"""Readers for in-memory tables. Only the requested columns are converted, so the others may hold any objects."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

import pyarrow as pa

from remwatch.connectors.formats.table_reader import MAX_EVENTS, TableReader, open_arrow_stream
from remwatch.connectors.parsing.column_mapping import TIME_INDEX_COLUMN
from remwatch.connectors.parsing.values import convert_value_to_text
from remwatch.engine.errors import DataError


def open_dataframe(source: Any) -> TableReader:
    """Return a reader for the in-memory table `source`.

    pandas and polars objects are recognized by their attributes, since neither library needs to be installed.
    """
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return _open_pandas(source)
    if hasattr(source, "collect_schema"):
        return _open_polars(source.lazy())
    if hasattr(source, "__arrow_c_stream__"):
        return open_arrow_stream(source)
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        names = dict.fromkeys(name for row in source for name in row)
        source = {name: [row.get(name) for row in source] for name in names}
    if not (isinstance(source, Mapping) and all(isinstance(values, Sized) for values in source.values())):
        raise DataError(
            f"Cannot read a {type(source).__name__}. Give a path, a pandas, polars or Arrow table, a DuckDB relation, "
            "a dict of columns or a list of dicts."
        )
    lengths = sorted(set(map(len, source.values())))
    if len(lengths) > 1:
        raise DataError(f"The table's columns differ in length: {lengths}.")
    return _open_columns(list(map(str, source)), list(source.values()))


def _open_pandas(frame: Any) -> TableReader:
    """Return a reader for `frame`. Its index levels come first, unless they are row numbers or repeat a column."""
    names = []
    columns = []
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None:
            if values.dtype.kind in "iu":
                continue
            name = TIME_INDEX_COLUMN if values.dtype.kind in "mM" else ""
        elif name in frame.columns:
            continue
        names.append(str(name))
        columns.append(values.to_series())
    names += map(str, frame.columns)
    columns += [frame.iloc[:, index] for index in range(len(frame.columns))]
    return _open_columns(names, list(map(_normalize_series, columns)))


def _normalize_series(series: Any) -> Any:
    """Return `series` with None for missing objects, and timestamps for periods."""
    if series.dtype == object:
        return series.where(series.notna(), None)
    if str(series.dtype).startswith("period"):
        return series.dt.to_timestamp()
    return series


def _open_polars(lazy_frame: Any) -> TableReader:
    from polars.exceptions import PolarsError

    header = lazy_frame.collect_schema().names()

    def read_batches(column_indices: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [header[index] for index in column_indices]
        try:
            frame = lazy_frame.select(list(dict.fromkeys(names))).head(MAX_EVENTS + 1).collect()
        except PolarsError as error:
            raise DataError(f"The table: {error}") from None
        yield [frame[name].to_arrow() for name in names]

    return TableReader(header, read_batches)


def _open_columns(names: list[str], columns: list[Any]) -> TableReader:
    def read_batches(column_indices: Sequence[int]) -> Iterator[list[pa.Array]]:
        arrays = [_convert_to_arrow(columns[index]) for index in column_indices]
        for batch in pa.table(arrays, names=list(map(str, column_indices))).to_batches():
            yield batch.columns

    return TableReader(names, read_batches, row_count=len(columns[0]) if columns else 0)


def _convert_to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """Return `values` as a typed Arrow array if possible, and otherwise as text."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if not _mixes_naive_datetimes(values):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    return pa.array(map(convert_value_to_text, values), pa.string())


def _mixes_naive_datetimes(values: Any) -> bool:
    """Return whether only some of `values` are naive datetimes. Arrow would give all of them the zone of the first."""
    if str(getattr(values, "dtype", "object")) != "object":
        return False
    is_naive = {getattr(value, "tzinfo", False) is None for value in values}
    return len(is_naive) > 1
