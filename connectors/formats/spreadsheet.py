"""The spreadsheet file formats: xlsx, xls and ods."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import override

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from remwatch.connectors.formats.base import FileFormat, TableRequest
from remwatch.connectors.formats.header_detection import TextTable
from remwatch.connectors.formats.input_file import InputFile
from remwatch.connectors.formats.table_reader import TableReader
from remwatch.connectors.parsing.column_mapping import normalize_column_name
from remwatch.connectors.parsing.values import convert_value_to_text
from remwatch.engine.errors import DataError, InputError, LimitExceededError, format_names, suggest_name

MAX_UNCOMPRESSED_BYTES = 1 << 30
MAX_CELLS = 50_000_000  # in the bounding box of a sheet's values, all of which calamine allocates

_ZIP_SIGNATURE = b"PK\x03\x04"
_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_NONEMPTY_CELL = re.compile(rb'<c r="(?P<column>[A-Z]+)(?P<row>\d+)"[^>/]*>')


class WorkbookFormat(FileFormat):
    """A workbook, of which one worksheet is read."""

    has_named_tables = True

    @override
    def matches_prefix(self, prefix: bytes) -> bool:
        return prefix.startswith((_ZIP_SIGNATURE, _COMPOUND_FILE_SIGNATURE))

    @override
    def open_table(self, file: InputFile, request: TableRequest, table_name: str | None) -> TableReader:
        worksheets = _read_worksheets(file, table_name, request.default_name)
        if len(worksheets) == 1:
            return request.detect_header(worksheets[0])
        matching_readers = []
        for worksheet in worksheets:
            with suppress(InputError):
                reader = request.detect_header(worksheet)
                if request.is_header(reader.header):
                    matching_readers.append(reader)
        if len(matching_readers) != 1:
            titles = format_names(worksheet.title for worksheet in worksheets)
            raise DataError(f"{file.name} has the sheets {titles}. {request.selection_advice}")
        return matching_readers[0]


class _Worksheet(TextTable):
    def __init__(self, sheet: CalamineSheet, file: InputFile) -> None:
        self.title = sheet.name
        self._sheet = sheet
        super().__init__(f"{file.name}, sheet {sheet.name!r}")

    def iter_records(self) -> Iterator[list[str]]:
        for row in self._sheet.iter_rows(preserve_errors=True):
            # An error cell has its text, such as #N/A, in the attribute `value`.
            yield [convert_value_to_text(getattr(cell, "value", cell)) or "" for cell in row]

    def locate_record(self, record_index: int) -> str:
        return f"{self.name}, row {record_index + 1}"


def _read_worksheets(file: InputFile, table_name: str | None, default_name: str) -> list[_Worksheet]:
    """Return the non-empty worksheets among those that `_select_sheet_names` selects."""
    try:
        _check_size_limits(file)
        with file.path.open("rb") as content, CalamineWorkbook.from_filelike(content) as workbook:
            names = _select_sheet_names(workbook, file, table_name, default_name)
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{file.name} is not a readable workbook ({error}). Extract a zip file first.") from None
    worksheets = [_Worksheet(sheet, file) for sheet in sheets if sheet.height]
    if not worksheets:
        raise DataError(f"{file.name} is empty.")
    return worksheets


def _select_sheet_names(
    workbook: CalamineWorkbook, file: InputFile, table_name: str | None, default_name: str
) -> list[str]:
    """Return the sheet called `table_name` or else `default_name`. Without either, return all visible sheets."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    matching_names = [
        sheet.name
        for sheet in sheets
        if normalize_column_name(sheet.name) == normalize_column_name(table_name or default_name)
    ]
    if table_name and not matching_names:
        raise DataError(f"{file.name} has no sheet {table_name!r}. {suggest_name(table_name, workbook.sheet_names)}")
    if table_name in matching_names:
        return [table_name]
    return matching_names or [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]


def _check_size_limits(file: InputFile) -> None:
    """Raise LimitExceededError if the workbook `file` would need too much memory."""
    if not zipfile.is_zipfile(file.path):
        return
    with zipfile.ZipFile(file.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise LimitExceededError(f"{file.name} unpacks to more than the limit of 1 GB. Save the sheet as CSV.")
        for member_name in archive.namelist():
            if "worksheets/" in member_name:
                _check_cell_count(file, archive.read(member_name))


def _check_cell_count(file: InputFile, sheet_xml: bytes) -> None:
    last_row = 0
    column_labels = set()
    for cell in _NONEMPTY_CELL.finditer(sheet_xml):
        column_labels.add(cell["column"])
        last_row = int(cell["row"])
    last_column = max(column_labels, key=_parse_column_label, default=b"")
    if last_row * _parse_column_label(last_column) > MAX_CELLS:
        raise LimitExceededError(
            f"{file.name} has a sheet with values as far as column {last_column.decode()} and row {last_row:,}, which "
            f"exceeds the limit of {MAX_CELLS:,} cells. Delete the outlying cells, or save the sheet as CSV."
        )


def _parse_column_label(label: bytes) -> int:
    """Return the position of the column `label`: 1 for A, and 27 for AA."""
    position = 0
    for letter in label:
        position = 26 * position + letter - ord("A") + 1
    return position
