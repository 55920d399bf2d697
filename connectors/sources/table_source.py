"""Reading of events from files and from tables in memory."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from remwatch.connectors.formats.base import TableRequest
from remwatch.connectors.formats.duckdb_file import SqlFilter, has_duckdb_suffix, query_events
from remwatch.connectors.formats.header_detection import open_event_table
from remwatch.connectors.formats.registry import open_table_reader
from remwatch.connectors.formats.table_reader import (
    MAX_EVENTS,
    TableReader,
    TableSource,
    open_arrow_stream,
)
from remwatch.connectors.parsing.column_mapping import NO_COLUMN, InferredFormats, ParseOptions
from remwatch.connectors.sources.event_table_builder import EventTableBuilder, ParsedEvents
from remwatch.engine.errors import DataError, InputError


def read_events(
    source: TableSource, options: ParseOptions, sql_filter: SqlFilter | None = None, max_events: int = MAX_EVENTS
) -> ParsedEvents:
    """Read the events of `source` with `options`, restricted to the table and the rows that `sql_filter` selects."""
    sql_filter = sql_filter or SqlFilter()
    request = TableRequest(
        "events", "Pick one with `table`.", options.matches_header, partial(open_event_table, options=options)
    )
    is_filtered_by_reader = has_duckdb_suffix(source)
    with open_table_reader(source, request, sql_filter, options.timezone) as rows:
        if sql_filter.query and not is_filtered_by_reader:
            rows, options = _apply_query(rows, options, sql_filter.query, max_events)
        condition = "" if is_filtered_by_reader else sql_filter.where or ""
        sql_indices = [
            index for index, name in enumerate(rows.header) if condition and name.casefold() in condition.casefold()
        ]
        builder = EventTableBuilder(rows, options, sql_indices, max_events)
        builder.parse_values()
        if condition:
            builder.filter_events(sql_filter.condition)
        if not len(builder.table):
            restriction = f" with this {sql_filter.setting_names}" if sql_filter.setting_names else ""
            raise DataError(f"The source holds no events{restriction}.")
        return builder.build_events()


def _apply_query(
    rows: TableReader, options: ParseOptions, query: str, max_events: int
) -> tuple[TableReader, ParseOptions]:
    """Run `query` on `rows`. Return its result, and the options for reading that as events."""
    # Formats that are inferred from the whole source apply to the result.
    options = replace(options, inferred_formats=InferredFormats())
    builder = EventTableBuilder(rows, options, list(range(len(rows.header))), max_events)
    result_options = options.resolve_positions(rows.header)
    with suppress(InputError):  # the query may repair a source that cannot be read as events
        builder.parse_values()
        result_options = replace(result_options, receiver_separator=NO_COLUMN)
    result = query_events(pa.table(builder.get_sql_columns()), query, "`query`", options.timezone)
    result_rows = replace(
        open_arrow_stream(result), locate_row=lambda row: f"Row {row + 1} of `query`", network=rows.network
    )
    return result_rows, result_options
