"""The Parquet file format. Only the requested columns are read."""

from collections.abc import Iterator, Sequence
from typing import override

import pyarrow as pa

from remwatch.connectors.formats.base import FileFormat, TableRequest
from remwatch.connectors.formats.input_file import InputFile
from remwatch.connectors.formats.table_reader import TableReader


class ParquetFormat(FileFormat):
    """A single Parquet file."""

    has_named_tables = False

    @override
    def matches_prefix(self, prefix: bytes) -> bool:
        return prefix.startswith(b"PAR1")

    @override
    def open_table(self, file: InputFile, request: TableRequest, table_name: str | None) -> TableReader:
        from pyarrow import parquet

        # Nanoseconds, the default unit for INT96, overflow silently outside the years 1677 to 2262.
        parquet_file = parquet.ParquetFile(file.path, pre_buffer=False, coerce_int96_timestamp_unit="us")
        header = parquet_file.schema_arrow.names
        int96_names = {column.path for column in parquet_file.schema if column.physical_type == "INT96"}

        def get_column(batch: pa.RecordBatch, name: str) -> pa.Array:
            column = batch.column(name)
            # Spark and Hive write instants as INT96 in UTC, but Arrow reads the type without a zone.
            return column.cast(pa.timestamp("us", "UTC")) if name in int96_names else column

        def read_batches(column_indices: Sequence[int]) -> Iterator[list[pa.Array]]:
            names = [header[index] for index in column_indices]
            for batch in parquet_file.iter_batches(columns=list(dict.fromkeys(names))):
                yield [get_column(batch, name) for name in names]

        def locate_row(row_index: int) -> str:
            return f"{file.name}, row {row_index + 1}"

        return TableReader(header, read_batches, locate_row, parquet_file.metadata.num_rows)
