"""The interface of file formats. A format is one module, and one entry in `FILE_FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from remwatch.connectors.formats.header_detection import TextTable
from remwatch.connectors.formats.input_file import InputFile
from remwatch.connectors.formats.table_reader import TableReader


@dataclass(frozen=True)
class TableRequest:
    """Describes the table to find in a source that may hold several tables, or text above the header."""

    default_name: str  # selects a worksheet or a database table unless the user names one
    selection_advice: str  # a sentence that tells the user how to name one
    is_header: Callable[[list[str]], bool]
    detect_header: Callable[[TextTable], TableReader]


class FileFormat(Protocol):
    """Recognizes the files of one format by their content, and opens them as tables."""

    has_named_tables: bool

    def matches_prefix(self, prefix: bytes) -> bool:
        """Return whether a file that starts with `prefix`, after decompression, has this format."""

    def open_table(self, file: InputFile, request: TableRequest, table_name: str | None) -> TableReader:
        """Open the table of `file` that `request` describes, or raise DataError.

        `table_name` is the user's choice, and is None unless `has_named_tables` is true.
        """
