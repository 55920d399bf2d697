"""The registry of file formats, and the selection of a reader for a source.

Files are recognized by their content. Only a DuckDB file is recognized by its name.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from remwatch.connectors.formats.base import FileFormat, TableRequest
from remwatch.connectors.formats.dataframe import open_dataframe
from remwatch.connectors.formats.delimited import DelimitedFormat
from remwatch.connectors.formats.duckdb_file import (
    SqlFilter,
    has_duckdb_suffix,
    open_database_table,
    translate_sql_errors,
)
from remwatch.connectors.formats.input_file import open_input_file
from remwatch.connectors.formats.json_lines import JsonFormat
from remwatch.connectors.formats.parquet import ParquetFormat
from remwatch.connectors.formats.spreadsheet import WorkbookFormat
from remwatch.connectors.formats.table_reader import TableReader, TableSource, is_path, translate_file_errors
from remwatch.engine.errors import SettingsError

# The first match is used. Delimited text matches any prefix, so it comes last.
FILE_FORMATS: tuple[FileFormat, ...] = (WorkbookFormat(), ParquetFormat(), JsonFormat(), DelimitedFormat())


def detect_format(prefix: bytes) -> FileFormat:
    """Return the format of a file that starts with `prefix`."""
    return next(file_format for file_format in FILE_FORMATS if file_format.matches_prefix(prefix))


@contextmanager
def open_table_reader(
    source: TableSource, request: TableRequest, sql_filter: SqlFilter, timezone: str
) -> Iterator[TableReader]:
    """Open the table of `source` that `request` and `sql_filter.table` describe.

    The query and the condition of `sql_filter` are applied, in `timezone`, only if `source` is a DuckDB file.
    """
    with translate_file_errors(source):
        if has_duckdb_suffix(source):
            with open_database_table(
                source, sql_filter, request.default_name, request.selection_advice, timezone
            ) as reader:
                yield reader
        elif is_path(source):
            with open_input_file(source) as file:
                file_format = detect_format(file.read_prefix())
                if not file_format.has_named_tables:
                    _reject_table_name(sql_filter.table)
                yield file_format.open_table(file, request, sql_filter.table)
        else:
            _reject_table_name(sql_filter.table)
            with translate_sql_errors("The table"):  # a DuckDB relation is executed while it is read
                yield open_dataframe(source)


def _reject_table_name(table_name: str | None) -> None:
    if table_name:
        raise SettingsError(f"Cannot select the table {table_name!r}: only a DuckDB file or a workbook holds several.")
