"""The contract of `FileFormat`. A new format needs an entry in `WRITERS`."""

import json
from contextlib import contextmanager

import pyarrow as pa
import pytest
from pyarrow import parquet

from remwatch.connectors.formats.base import TableRequest
from remwatch.connectors.formats.delimited import DelimitedFormat
from remwatch.connectors.formats.duckdb_file import SqlFilter
from remwatch.connectors.formats.header_detection import open_event_table
from remwatch.connectors.formats.input_file import InputFile
from remwatch.connectors.formats.json_lines import JsonFormat
from remwatch.connectors.formats.parquet import ParquetFormat
from remwatch.connectors.formats.registry import FILE_FORMATS, detect_format, open_table_reader
from remwatch.connectors.formats.spreadsheet import WorkbookFormat
from remwatch.connectors.formats.table_reader import ROWS_PER_BATCH
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.values import convert_column_to_text
from remwatch.engine.errors import DataError, InputError, LimitExceededError

from file_writers import write_workbook

HEADER = ["time", "sender", "receiver"]
ROWS = [["1", "007", "Zoë"], ["2", "NA", None], ["3", "Doe, J", "7"]]
REQUEST = TableRequest(
    "events", "Name one.", ParseOptions().matches_header, lambda table: open_event_table(table, ParseOptions())
)


def write_delimited(path, rows):
    lines = [",".join(f'"{value or ""}"' for value in row) for row in [HEADER, *rows]]
    path.write_text("\n".join(lines), "utf-8")


def write_json(path, rows):
    path.write_text("\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in rows))


def write_parquet(path, rows):
    parquet.write_table(pa.table(list(zip(*rows, strict=True)), HEADER), path)


def write_worksheet(path, rows):
    write_workbook(path, events=[HEADER, *rows])


WRITERS = {
    DelimitedFormat: write_delimited,
    JsonFormat: write_json,
    ParquetFormat: write_parquet,
    WorkbookFormat: write_worksheet,
}


@pytest.fixture(params=FILE_FORMATS, ids=lambda file_format: type(file_format).__name__)
def file_format(request):
    return request.param


@pytest.fixture
def write_file(file_format, tmp_path):
    def write_rows(rows):
        path = tmp_path / "export.dat"
        WRITERS[type(file_format)](path, rows)
        return InputFile(path, path.name)

    return write_rows


@contextmanager
def open_file(file, table_name=None):
    with open_table_reader(file.path, REQUEST, SqlFilter(table_name), "UTC") as reader:
        yield reader


def read_texts(reader, column_indices, max_rows=100_000):
    return [convert_column_to_text(column).to_pylist() for column in reader.read_columns(column_indices, max_rows)]


def test_registry_selects_format_by_prefix(file_format, write_file):
    assert detect_format(write_file(ROWS).read_prefix()) is file_format


def test_reader_returns_header_and_unchanged_values(file_format, write_file):
    reader = file_format.open_table(write_file(ROWS), REQUEST, None)
    assert reader.header == HEADER
    assert read_texts(reader, [0, 1, 2]) == [list(column) for column in zip(*ROWS, strict=True)]


def test_reader_returns_columns_in_requested_order(file_format, write_file):
    reader = file_format.open_table(write_file(ROWS), REQUEST, None)
    assert read_texts(reader, [1, 0, 1]) == [["007", "NA", "Doe, J"], ["1", "2", "3"], ["007", "NA", "Doe, J"]]


def test_reader_preserves_row_order_across_batches(file_format, write_file):
    times = [str(index) for index in range(ROWS_PER_BATCH + 5)]
    reader = file_format.open_table(write_file([[time, "a", "b"] for time in times]), REQUEST, None)
    assert read_texts(reader, [0]) == [times]


def test_reader_enforces_row_limit(file_format, write_file):
    reader = file_format.open_table(write_file(ROWS), REQUEST, None)
    with pytest.raises(LimitExceededError, match="more than 2 rows"):
        reader.read_columns([0], 2)


def test_row_locations_name_the_file_and_are_distinct(file_format, write_file):
    reader = file_format.open_table(write_file(ROWS), REQUEST, None)
    locations = {reader.locate_row(row_index) for row_index in range(len(ROWS))}
    assert len(locations) == len(ROWS)
    assert all(location.startswith("export.dat") for location in locations)


def test_unknown_table_name_is_rejected(write_file):
    with pytest.raises(InputError, match="'payroll'"), open_file(write_file(ROWS), "payroll"):
        pass


def test_truncated_file_raises_data_error(write_file):
    file = write_file(ROWS)
    file.path.write_bytes(file.path.read_bytes()[:-2])
    with pytest.raises(DataError, match=r"export\.dat"), open_file(file) as reader:
        read_texts(reader, [0, 1, 2])


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("irregular_line", "irregular_time"), [("", None), ("# a note", None), ('3,"a",b', "3")])
def test_delimited_reader_counts_lines_across_regular_and_irregular_blocks(
    saved, line_ending, irregular_line, irregular_time
):
    lines = ["Title", "time,sender,receiver", *["1,a,b", "", "22,c,d"] * 5, irregular_line, *["4,a,b"] * 5]
    file = InputFile(saved(line_ending.join(lines)), "events.csv")
    reader = DelimitedFormat(block_characters=13).open_table(file, REQUEST, None)
    expected_times = [*["1", None, "22"] * 5, irregular_time, *["4"] * 5]
    assert read_texts(reader, [0]) == [expected_times]
    assert reader.locate_row(len(expected_times) - 1) == f"events.csv, line {len(lines)}"
