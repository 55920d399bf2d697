"""Tables as aligned text, HTML, CSV and JSON. Each format escapes users' text, so that it is never interpreted."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import escape
from typing import Any, TextIO

import pyarrow as pa

from remwatch.engine.errors import DataError
from remwatch.settings.references import split_at_references

MAX_DISPLAYED_ROWS = 40
_CONVERSION_BATCH_ROWS = 10_000
# Floats in this range, such as Unix times, are shown without an exponent.
_MIN_FIXED_POINT_VALUE = 1e3
_MAX_FIXED_POINT_VALUE = 1e15
# The start of text that a spreadsheet would evaluate. A signed number is harmless.
_FORMULA_PREFIX = re.compile(r"[=@\t\r]|[-+](?![\d.]*$)")


def write_csv(tables: Iterable[pa.Table], output: TextIO, include_header: bool = True) -> None:
    """Write the rows of `tables`, which have the same columns, to `output` as one CSV table."""
    writer = csv.writer(output, lineterminator="\n")
    for table in tables:
        if include_header:
            writer.writerow(map(_escape_formula, table.column_names))
            include_header = False
        writer.writerows(map(_escape_formula, row) for row in _iterate_rows(table))


def write_json(tables: Iterable[pa.Table], output: TextIO) -> None:
    """Write the rows of `tables` to `output` as one JSON array, with an object on each line."""
    lines = (line for table in tables for line in format_json_lines(table))
    pending_line = next(lines, None)
    if pending_line is None:
        output.write("[]\n")
        return
    output.write("[\n")
    for line in lines:
        output.write(f"{pending_line},\n")
        pending_line = line
    output.write(f"{pending_line}\n]\n")


def format_json_lines(table: pa.Table) -> Iterator[str]:
    """Yield each row of `table` as a JSON object. NaN and infinite values become null."""
    for row in _iterate_rows(table):
        values = map(_replace_non_finite, row)
        yield json.dumps(dict(zip(table.column_names, values, strict=True)), default=str)


def format_text_table(table: pa.Table) -> str:
    """Return `table` as aligned text, with numeric columns aligned to the right."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = [escape_control_characters(name), *map(format_value, _convert_to_list(column))]
        width = max(map(len, cells))
        is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        align = str.rjust if is_numeric else str.ljust
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def format_html(*parts: str | pa.Table) -> str:
    """Return HTML for a notebook, with a paragraph for each string in `parts` and the first rows of each table."""
    blocks = []
    for part in parts:
        if isinstance(part, str):
            blocks.append(_format_html_paragraph(part))
        else:
            blocks.append(_format_html_table(part))
    # These classes stop MathJax from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def format_html_note(note: str) -> str:
    """Escape `note` for HTML, and turn its references to settings into code elements."""
    parts = []
    for part in split_at_references(note):
        if isinstance(part, str):
            parts.append(escape(part))
        else:
            parts.append(f"<code>{escape(part.text.strip('`'))}</code>")
    return "".join(parts)


def format_value(value: object) -> str:
    """Return `value` as the text of a table cell. Floats are rounded, and None is empty."""
    if value is None:
        return ""
    if not isinstance(value, float):
        return escape_control_characters(str(value))
    if _MIN_FIXED_POINT_VALUE <= abs(value) < _MAX_FIXED_POINT_VALUE:
        return f"{value:.2f}".removesuffix(".00")
    return f"{value:.5g}"


def truncate_table(table: pa.Table) -> tuple[pa.Table, list[str]]:
    """Return the first `MAX_DISPLAYED_ROWS` rows of `table`, and a list with a note if that omits any."""
    if len(table) <= MAX_DISPLAYED_ROWS:
        return table, []
    return table[:MAX_DISPLAYED_ROWS], [f"The first {MAX_DISPLAYED_ROWS} of {len(table):,} rows."]


def escape_control_characters(text: str) -> str:
    """Replace the unprintable characters in `text` with Python escapes, so that it cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character).strip("'") for character in text)


def _format_html_paragraph(text: str) -> str:
    return f"<p>{format_html_note(text)}</p>"


def _format_html_table(table: pa.Table) -> str:
    displayed_table, truncation_notes = truncate_table(table)
    header = _format_html_row("th", displayed_table.column_names)
    body = "".join(_format_html_row("td", row) for row in _iterate_rows(displayed_table))
    footer = "".join(map(_format_html_paragraph, truncation_notes))
    return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>{footer}"


def _format_html_row(cell_tag: str, values: Iterable[object]) -> str:
    cells = "".join(f"<{cell_tag}>{escape(format_value(value))}</{cell_tag}>" for value in values)
    return f"<tr>{cells}</tr>"


def _iterate_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(_CONVERSION_BATCH_ROWS):
        yield from zip(*map(_convert_to_list, batch.columns), strict=True)


def _convert_to_list(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Return the values of `column` as Python objects, or as text if they are times that Python cannot represent."""
    with suppress(ValueError, OverflowError):
        return list(column.to_pylist())
    if not pa.types.is_temporal(column.type):
        raise DataError(f"A value of the type {column.type} cannot be shown. Cast it to VARCHAR.")
    return _format_temporal_column(column)


def _format_temporal_column(column: pa.Array | pa.ChunkedArray) -> list[str | None]:
    """Format times that may have nanoseconds, years beyond 9999, or infinite values."""
    zone_suffix = ""
    if pa.types.is_timestamp(column.type) and column.type.tz:
        # Arrow needs the system's zone files to format any named zone, even UTC.
        column = column.cast(pa.timestamp(column.type.unit))
        zone_suffix = "Z"
    # DuckDB represents infinite times by the extremes of the integer type.
    max_value = 2 ** (column.type.bit_width - 1) - 1
    special_texts = {max_value: "infinity", -max_value: "-infinity", None: None}
    texts = []
    for time in column:
        if time.value in special_texts:
            texts.append(special_texts[time.value])
        else:
            texts.append(time.cast(pa.string()).as_py() + zone_suffix)
    return texts


def _replace_non_finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _escape_formula(value: object) -> object:
    """Prefix `value` with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{value}" if isinstance(value, str) and _FORMULA_PREFIX.match(value) else value
