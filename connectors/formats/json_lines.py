"""The JSON file formats: one object per line, or one array of objects. Fields are located as in Kafka messages."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched, islice
from typing import Any, override

import pyarrow as pa
from pydantic_core import from_json

from remwatch.connectors.formats.base import FileFormat, TableRequest
from remwatch.connectors.formats.header_detection import HEAD_RECORD_COUNT
from remwatch.connectors.formats.input_file import InputFile
from remwatch.connectors.formats.table_reader import ROWS_PER_BATCH, TableReader
from remwatch.connectors.parsing.column_mapping import MISSING_FIELD, get_nested_field, normalize_column_name
from remwatch.connectors.parsing.values import convert_value_to_text
from remwatch.engine.errors import DataError, LimitExceededError

MAX_FIELDS = 10_000
MAX_ARRAY_CHARACTERS = 500_000_000  # a file that is one array is parsed in memory

_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?P<array>\[\s*)?\{\s*["}]')
_LATER_JSON_LINE = re.compile(rb'\n\{"[^"\n]+":')  # so that an invalid first line is reported as invalid JSON


class JsonFormat(FileFormat):
    """JSON Lines, or a JSON array of objects."""

    has_named_tables = False

    @override
    def matches_prefix(self, prefix: bytes) -> bool:
        return bool(_JSON_START.match(prefix) or _LATER_JSON_LINE.search(prefix))

    @override
    def open_table(self, file: InputFile, request: TableRequest, table_name: str | None) -> TableReader:
        table = _JsonTable(file)
        return TableReader(table.header, table.read_batches, table.locate_row, has_optional_weights=True)


class _JsonTable:
    """The objects of a JSON file as rows, with a column for each field and each path to a nested field."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        start = _JSON_START.match(file.read_prefix())
        self._array = _parse_array(file) if start and start["array"] else None
        self.header = self._collect_header()

    def read_batches(self, column_indices: Sequence[int]) -> Iterator[list[pa.Array]]:
        for objects in batched(self._iter_objects(), ROWS_PER_BATCH, strict=False):
            yield [_extract_column(objects, self.header[index]) for index in column_indices]

    def locate_row(self, row_index: int) -> str:
        unit = "line" if self._array is None else "item"
        return f"{self._file.name}, {unit} {row_index + 1}"

    def _iter_objects(self) -> Iterator[dict[str, Any]]:
        values = _parse_lines(self._file) if self._array is None else self._array
        for row_index, value in enumerate(values):
            if type(value) is not dict:
                raise DataError(f"{self.locate_row(row_index)} is not a JSON object: {value!r:.100}.")
            yield value

    def _collect_header(self) -> list[str]:
        fields: dict[str, Any] = {}
        for json_object in self._iter_objects():  # a field may first appear in any row
            fields.update(json_object)
            if len(fields) > MAX_FIELDS:
                raise LimitExceededError(
                    f"{self._file.name} has more than {MAX_FIELDS:,} different fields, which is the limit."
                )
        if not fields:
            raise DataError(f"{self._file.name} is empty.")
        names = list(fields)
        for json_object in islice(self._iter_objects(), HEAD_RECORD_COUNT):
            names += _iter_paths(json_object)
        return list({normalize_column_name(name) or name: name for name in names}.values())


def _parse_lines(file: InputFile) -> Iterator[Any]:
    with file.open_text() as lines:
        for line_number, line in enumerate(lines, 1):
            try:
                yield {} if line.isspace() else from_json(line)
            except ValueError as error:
                reason = str(error).partition(" at line")[0]
                raise DataError(
                    f"{file.name}, line {line_number} is not a complete JSON object ({reason}): {line.strip()!r:.100}."
                ) from None


def _parse_array(file: InputFile) -> list[Any]:
    with file.open_text() as lines:
        text = lines.read(MAX_ARRAY_CHARACTERS + 1)
    if len(text) > MAX_ARRAY_CHARACTERS:
        raise LimitExceededError(
            f"{file.name} is one array of more than {MAX_ARRAY_CHARACTERS:,} characters. Save it as JSON Lines."
        )
    try:
        return list(from_json(text))
    except ValueError as error:
        raise DataError(f"{file.name} is not JSON: {error}.") from None


def _extract_column(objects: Sequence[dict[str, Any]], name: str) -> pa.Array:
    """Return the field or dotted path `name` of each of `objects` as text, with null where it is absent."""
    path = name.split(".")
    texts = []
    for json_object in objects:
        value = json_object[name] if name in json_object else get_nested_field(json_object, path)
        if type(value) is not str:
            value = None if value is MISSING_FIELD else convert_value_to_text(value)
        texts.append(value)
    return pa.array(texts, pa.string())


def _iter_paths(value: Any, prefix: str = "") -> Iterator[str]:
    """Yield the dotted path of each field that is nested in `value`."""
    if type(value) is list:
        for item in value:
            yield from _iter_paths(item, prefix)
    elif type(value) is dict:
        for name, child in value.items():
            yield prefix + name
            yield from _iter_paths(child, f"{prefix}{name}.")
