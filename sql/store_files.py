"""The files that DuckDB uses for a store, created in advance so that they are private.

DuckDB creates files with mode 0666 and directories with mode 0755, less the umask, and has no setting for either. It
does reuse an empty write-ahead log (WAL) and an existing spill directory, and leaves their modes unchanged.
"""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from remwatch.sql.private_files import DIRECTORY_MODE, FILE_MODE, create_private_file, publish_file, restrict_to_owner


class WriterFiles:
    """The database file, the WAL and the spill directory of the store at `path`, for the process that writes it."""

    def __init__(self, path: Path) -> None:
        self.database_path = path.resolve()
        self.wal_path = Path(f"{self.database_path}.wal")
        self.spill_directory = Path(f"{self.database_path}.tmp")

    def create_database(self, config: dict[str, Any]) -> None:
        """Create an empty database with the DuckDB settings `config`.

        DuckDB rejects an empty file, so it writes the database inside a private directory, from which it is published.
        """
        path = self.database_path
        with tempfile.TemporaryDirectory(prefix=".remwatch-", dir=path.parent) as staging_directory:
            staged_path = Path(staging_directory, path.name)
            duckdb.connect(staged_path, config=config).close()
            staged_path.chmod(FILE_MODE)
            if not path.exists():
                self.wal_path.unlink(missing_ok=True)  # The WAL of a deleted store must not be replayed into this one.
                publish_file(staged_path, path)

    def restrict_existing(self) -> None:
        """Make a WAL or a spill directory private that a killed writer has left behind."""
        restrict_to_owner(self.wal_path)
        restrict_to_owner(self.spill_directory)

    def create_missing(self) -> None:
        """Create the WAL and the spill directory unless they exist.

        Call this before every statement that may commit, because any commit may checkpoint, which deletes the WAL.
        """
        with suppress(FileExistsError):
            create_private_file(self.wal_path).close()
        with suppress(FileExistsError):
            self.spill_directory.mkdir(DIRECTORY_MODE)

    def remove_empty_wal(self) -> None:
        """Remove a WAL that DuckDB has not written to. The caller must still hold the lock on the store."""
        with suppress(OSError):
            if self.wal_path.stat().st_size == 0:
                self.wal_path.unlink()

    def remove_spill_directory(self) -> None:
        """Remove the spill directory if it is empty."""
        with suppress(OSError):
            self.spill_directory.rmdir()


class SharedSpillDirectory:
    """A private temporary directory that exists while at least one read-only connection of this process uses it.

    Readers cannot spill beside the store, where they may lack write access. They share one directory because DuckDB
    requires identical settings of all connections that a process has to one file.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._directory: tempfile.TemporaryDirectory[str]

    @contextmanager
    def acquire(self) -> Iterator[str]:
        """Yield the path of the directory."""
        with self._lock:
            if self._reference_count == 0:
                self._directory = tempfile.TemporaryDirectory(prefix="remwatch-", ignore_cleanup_errors=True)
            self._reference_count += 1
        try:
            yield self._directory.name
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    self._directory.cleanup()
