"""A minimal writer of Excel workbooks, and a helper to compare the events that are read from files."""

import zipfile
from datetime import datetime, timedelta
from string import ascii_uppercase
from xml.sax.saxutils import escape

_SPREADSHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_DOCUMENT_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE_NAMESPACE = "http://schemas.openxmlformats.org/package/2006/relationships"
_EXCEL_EPOCH = datetime(1899, 12, 30)
_CELL_STYLES = '<cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>'  # 0 is general, and 1 is a date and time


def to_triples(events):
    """Return the (time, sender, receiver) tuples of the loaded `events`."""
    return [tuple(row.values()) for row in events.table.select(["time", "sender", "receiver"]).to_pylist()]


def write_workbook(path, **sheets):
    """Write `sheets` to the .xlsx file `path`, and return `path`.

    Each sheet is a list of rows, or a dict of values by cell address. Text that starts with # is an error value.
    """
    sheet_elements = ""
    sheet_relationships = ""
    with zipfile.ZipFile(path, "w") as archive:
        for number, (name, sheet) in enumerate(sheets.items(), 1):
            target = f"worksheets/sheet{number}.xml"
            archive.writestr(f"xl/{target}", _format_worksheet(sheet))
            sheet_elements += f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
            sheet_relationships += _format_relationship(number, "worksheet", target)
        workbook_relationship = _format_relationship(1, "officeDocument", "xl/workbook.xml")
        for name, content in [("_rels/", workbook_relationship), ("xl/_rels/workbook.xml", sheet_relationships)]:
            archive.writestr(f"{name}.rels", f'<Relationships xmlns="{_PACKAGE_NAMESPACE}">{content}</Relationships>')
        namespaces = f'xmlns="{_SPREADSHEET_NAMESPACE}" xmlns:r="{_DOCUMENT_NAMESPACE}"'
        archive.writestr("xl/workbook.xml", f"<workbook {namespaces}><sheets>{sheet_elements}</sheets></workbook>")
        archive.writestr("xl/styles.xml", f'<styleSheet xmlns="{_SPREADSHEET_NAMESPACE}">{_CELL_STYLES}</styleSheet>')
    return path


def _format_relationship(number, relationship_type, target):
    return f'<Relationship Id="r{number}" Type="{_DOCUMENT_NAMESPACE}/{relationship_type}" Target="{target}"/>'


def _format_worksheet(sheet):
    values = sheet if isinstance(sheet, dict) else _index_by_address(sheet)
    cells = [_format_cell(address, value) for address, value in values.items() if value is not None]
    rows = "".join(f"<row>{cell}</row>" for cell in cells)
    return f'<worksheet xmlns="{_SPREADSHEET_NAMESPACE}"><sheetData>{rows}</sheetData></worksheet>'


def _index_by_address(rows):
    return {
        f"{ascii_uppercase[column_index]}{row_number}": value
        for row_number, row in enumerate(rows, 1)
        for column_index, value in enumerate(row)
    }


def _format_cell(address, value):
    if isinstance(value, datetime):
        return f'<c r="{address}" s="1"><v>{(value - _EXCEL_EPOCH) / timedelta(days=1)}</v></c>'
    if not isinstance(value, str):
        return f'<c r="{address}"><v>{value}</v></c>'
    if value.startswith("#"):
        return f'<c r="{address}" t="e"><v>{value}</v></c>'
    return f'<c r="{address}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
