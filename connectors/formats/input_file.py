"""Access to a file, a named pipe or standard input as bytes or text, with transparent decompression."""

import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from remwatch.engine.errors import DataError, LimitExceededError

STANDARD_INPUT = "-"
MAX_LINE_BYTES = 10_000_000  # bytes

_PREFIX_SIZE_BYTES = 1000
_BUFFER_SIZE_BYTES = 1 << 16
_MAX_SIGNATURE_SIZE_BYTES = 10
_COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY&SY",
    "zstd": rb"\x28\xb5\x2f\xfd",
}


@dataclass(frozen=True)
class InputFile:
    """A regular file at `path` that can be read repeatedly. Error messages call it `name`."""

    path: Path
    name: str

    def read_prefix(self) -> bytes:
        """Return the first decompressed bytes, which identify the format even if the file has no suffix."""
        with self._open_decompressed() as stream:
            return bytes(stream.read(_PREFIX_SIZE_BYTES))

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """Open the decompressed content as UTF-8 text, without a byte order mark and with line endings unchanged."""
        reader = _LineLengthLimiter(self._open_decompressed(), self.name, MAX_LINE_BYTES)
        buffered_reader = io.BufferedReader(reader, _BUFFER_SIZE_BYTES)
        try:
            with io.TextIOWrapper(buffered_reader, encoding="utf-8-sig", newline="") as text_stream:
                yield text_stream
        except UnicodeDecodeError:
            raise DataError(f"{self.name} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.") from None

    def _open_decompressed(self) -> pa.NativeFile:
        compression = self._detect_compression()
        return pa.input_stream(self.path.open("rb"), compression=compression)

    def _detect_compression(self) -> str | None:
        with self.path.open("rb") as file:
            prefix = file.read(_MAX_SIGNATURE_SIZE_BYTES)
        for compression, signature in _COMPRESSION_SIGNATURES.items():
            if re.match(signature, prefix):
                return compression
        return None


@contextmanager
def open_input_file(source: str | os.PathLike[str]) -> Iterator[InputFile]:
    """Yield `source`, which is a path or `STANDARD_INPUT`, as an `InputFile`.

    A pipe is copied to a temporary file, because readers reread the header and search for an invalid row's line.
    """
    if source == STANDARD_INPUT:
        if sys.stdin.isatty():
            raise DataError("'-' stands for standard input, and nothing is piped into it.")
        with _copy_to_temporary_file(sys.stdin.fileno()) as copy_path:
            yield InputFile(copy_path, "Standard input")
        return
    path = Path(source).expanduser()
    if path.is_fifo():
        with _copy_to_temporary_file(path) as copy_path:
            yield InputFile(copy_path, str(source))
    else:
        yield InputFile(path, str(source))


@contextmanager
def _copy_to_temporary_file(pipe: Path | int) -> Iterator[Path]:
    """Yield the path of a private copy of `pipe`, which is a path or a file descriptor that stays open."""
    # Windows can neither reopen an open temporary file nor delete one that a reader still has open.
    with tempfile.TemporaryDirectory(prefix="remwatch-", ignore_cleanup_errors=True) as directory:
        copy_path = Path(directory, "input")
        with open(pipe, "rb", closefd=isinstance(pipe, Path)) as source, copy_path.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        yield copy_path


class _LineLengthLimiter(io.RawIOBase):
    """A reader of `stream` that raises `LimitExceededError` for a line longer than `max_line_bytes`.

    Without it, a file with no line breaks would be read into memory whole.
    """

    def __init__(self, stream: pa.NativeFile, file_name: str, max_line_bytes: int) -> None:
        self._stream = stream
        self._file_name = file_name
        self._max_line_bytes = max_line_bytes
        self._line_number = 1
        self._current_line_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        block = self._stream.read(len(buffer))
        last_break_index = max(block.rfind(b"\n"), block.rfind(b"\r"))
        if last_break_index < 0:
            self._current_line_bytes += len(block)
        else:
            self._current_line_bytes = len(block) - last_break_index - 1
        if self._current_line_bytes > self._max_line_bytes:
            raise LimitExceededError(
                f"{self._file_name}, line {self._line_number} is longer than the limit of "
                f"{self._max_line_bytes:,} bytes."
            )
        self._line_number += block.count(b"\n")
        buffer[: len(block)] = block
        return len(block)

    def close(self) -> None:
        self._stream.close()
        super().close()
