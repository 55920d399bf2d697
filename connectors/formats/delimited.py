"""The delimited text format, with detection of the separator.

Arrow parses a file as long as its blocks are regular, and the `csv` module parses the rest. DuckDB's reader cannot
split at runs of spaces, and it skips empty lines, so that the line number of an invalid row would be unknown.
"""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, override

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from remwatch.connectors.formats.base import FileFormat, TableRequest
from remwatch.connectors.formats.header_detection import HEAD_RECORD_COUNT, TextTable, is_comment
from remwatch.connectors.formats.input_file import MAX_LINE_BYTES, InputFile
from remwatch.connectors.formats.table_reader import TableReader
from remwatch.engine.errors import DataError

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = "\t;|,"  # in order of preference; a comma comes last, since it may be a decimal mark
_MAX_SAMPLED_LINE_CHARACTERS = 10_000

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass
class DelimitedFormat(FileFormat):
    """Text with one record per line, parsed in blocks of about `block_characters`. It has no signature."""

    has_named_tables = False
    block_characters: int = 1 << 20

    @override
    def matches_prefix(self, prefix: bytes) -> bool:
        return True

    @override
    def open_table(self, file: InputFile, request: TableRequest, table_name: str | None) -> TableReader:
        return request.detect_header(_DelimitedTable(file, self.block_characters))


class _DelimitedTable(TextTable):
    is_text = True

    def __init__(self, file: InputFile, block_characters: int) -> None:
        self._file = file
        self._block_characters = block_characters
        with file.open_text() as lines:
            sample = [line[:_MAX_SAMPLED_LINE_CHARACTERS] for line in islice(lines, HEAD_RECORD_COUNT) if line.strip()]
        uncommented_sample = [line for line in sample if not is_comment(line.split())]
        self._separator = _detect_separator(uncommented_sample or sample)
        super().__init__(file.name)

    def iter_records(self) -> Iterator[list[str]]:
        with self._file.open_text() as lines:
            try:
                yield from _create_reader(lines, self._separator)
            except csv.Error as error:
                raise DataError(f"{self._locate_syntax_error()}: {error}. Is a quote left open?") from None

    def read_batches(self, first_index: int, width: int, column_indices: Sequence[int]) -> Iterator[list[pa.Array]]:
        with self._file.open_text() as lines:
            self._skip_records(lines, first_index)
            while block := lines.read(self._block_characters) + lines.readline():
                table = _parse_regular_block(block, self._separator, width, column_indices)
                if table is None:
                    yield from super().read_batches(first_index, width, column_indices)
                    return
                first_index += len(table)
                yield [table[str(index)].combine_chunks() for index in column_indices]

    def locate_record(self, record_index: int) -> str:
        with self._file.open_text() as lines:
            return f"{self.name}, line {self._skip_records(lines, record_index) + 1}"

    def _skip_records(self, lines: Iterable[str], record_count: int) -> int:
        """Consume `record_count` records from `lines`, and return the number of lines that they span."""
        reader = _create_reader(lines, self._separator)
        for _ in islice(reader, record_count):
            pass
        return reader.line_num

    def _locate_syntax_error(self) -> str:
        """Describe where the invalid record starts, which may be far above the line at which the reader fails."""
        valid_line_count = 0
        with self._file.open_text() as lines, suppress(csv.Error):
            reader = _create_reader(lines, self._separator)
            for _ in reader:
                valid_line_count = reader.line_num
        return f"{self.name}, line {valid_line_count + 1}"


def _create_reader(lines: Iterable[str], separator: str, strict: bool = True) -> Reader:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse_regular_block(block: str, separator: str, width: int, column_indices: Sequence[int]) -> pa.Table | None:
    """Parse `block` with Arrow. Return None unless it is regular and each line has `width` fields."""
    if not _is_regular(block, separator):
        return None
    content = block.encode()
    names = list(map(str, range(width)))
    try:
        return arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[index] for index in set(column_indices)],
            ),
        )
    except pa.ArrowInvalid:
        return None


def _is_regular(block: str, separator: str) -> bool:
    """Return whether `block` is free of comments, padding, multi-line fields and unbalanced quotes."""
    irregular_sequences = [f"#{separator}"]
    if separator == " ":
        irregular_sequences += ["  ", "\t", "\n ", "\r "]
    if block.startswith(" ") or any(sequence in block for sequence in irregular_sequences):
        return False
    if '"' not in block:
        return True
    field = f'(?:(?:"[^"\r\n]*")+|[^"{separator}\r\n]*)'
    return bool(pc.match_substring_regex(block, f"^(?:{field}[{separator}\r\n])*{field}$").as_py())


class _SeparatorScore(NamedTuple):
    """How well a separator splits a sample. Scores compare in field order."""

    is_tabular: bool  # most lines have the modal width, and it exceeds 2; two fields may be a list in one column
    modal_line_count: int  # lines with the most common width above 1


def _score_separator(lines: list[str], separator: str) -> _SeparatorScore:
    line_counts = Counter(len(record) for record in _create_reader(lines, separator, strict=False))
    line_count, width = max(((count, width) for width, count in line_counts.items() if width > 1), default=(0, 0))
    return _SeparatorScore(2 * line_count > len(lines) and width > 2, line_count)


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that gives the most `lines` one width. A space is chosen only if it is clearly better."""
    scores = {separator: _score_separator(lines, separator) for separator in _SEPARATORS}
    best_separator = max(scores, key=lambda separator: scores[separator])
    best = scores[best_separator]
    spaces = _score_separator(lines, " ")
    has_letters = any(character.isalpha() for line in lines for character in line)
    mixes_tabs_and_spaces = best_separator == "\t" and spaces.is_tabular and not best.is_tabular and not has_letters
    spaces_fit_better = spaces.modal_line_count > 2 * best.modal_line_count and 2 * spaces.modal_line_count >= len(
        lines
    )
    return " " if mixes_tabs_and_spaces or spaces_fit_better else best_separator
