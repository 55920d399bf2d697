"""Connections to a store: opening it for reading or writing, running statements, and transactions."""

import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from remwatch.engine.errors import StoreError
from remwatch.sql.migrations import FORMAT_VERSION, read_migration_scripts
from remwatch.sql.store_files import SharedSpillDirectory, WriterFiles

logger = logging.getLogger(__name__)

type Row = dict[str, Any]

STORE_SUFFIXES = (".duckdb", ".ddb", ".db")
LOCK_TIMEOUT_SECONDS = 3.0  # long enough for a short query in another process to finish
LOCK_RETRY_INTERVAL_SECONDS = 0.1

_CONFIG: dict[str, Any] = {
    "storage_compatibility_version": "v1.0.0",  # so that older DuckDB clients can open the file
    "enable_external_access": False,
    "python_enable_replacements": False,
    "autoinstall_known_extensions": False,
}
# DuckDB reports a lock conflict as a plain IOException, so only the text identifies it.
_LOCK_CONFLICT_MESSAGES = (
    "Could not set lock on file",  # POSIX
    "being used by another process",  # Windows, in English
    "File is already open in",  # Windows, in any language, if DuckDB can identify the other process
)
_STORAGE_ERRORS = (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException)
_READER_SPILL_DIRECTORY = SharedSpillDirectory()


def is_store(source: object) -> bool:
    """Return whether `source` is a path with one of `STORE_SUFFIXES`. The file is not inspected."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in STORE_SUFFIXES


class StoreLockedError(StoreError):
    """Another connection holds the lock on the store."""


class QueryRunner(ABC):
    """An object that runs queries on a store, directly or through the monitor that has locked it."""

    path: Path

    @abstractmethod
    def execute(self, statement: str, *parameters: object) -> pa.Table:
        """Execute `statement` with the positional `parameters`, and return its result."""

    def fetch_value(self, query: str, *parameters: object) -> Any:
        """Return the first column of the first row of `query`, or None if it has no rows."""
        result = self.execute(query, *parameters)
        return result.column(0)[0].as_py() if len(result) else None

    def fetch_rows(self, query: str, *parameters: object) -> list[Row]:
        """Return the rows of `query` as dictionaries keyed by column name."""
        rows: list[Row] = self.execute(query, *parameters).to_pylist()
        return rows

    def fetch_mapping(self, query: str, *parameters: object) -> dict[Any, Any]:
        """Return a dictionary from the first to the second column of `query`."""
        keys, values = self.execute(query, *parameters).columns
        return dict(zip(keys.to_pylist(), values.to_pylist(), strict=True))


class Database(QueryRunner):
    """An open `connection` to the store at `path`, for use by one thread.

    `writer_files` is None for a read-only or in-memory store.
    """

    def __init__(
        self, path: Path, connection: duckdb.DuckDBPyConnection, writer_files: WriterFiles | None = None
    ) -> None:
        self.path = path
        self._connection = connection
        self._writer_files = writer_files
        connection.execute("SET enable_progress_bar = false")  # Under `python -c`, DuckDB would print it to stdout.

    def create_cursor(self) -> duckdb.DuckDBPyConnection:
        """Return a separate connection for another thread. It must only read, or DuckDB may create a public WAL."""
        return self._connection.cursor()

    def execute(self, statement: str, *parameters: object, **tables: pa.Table) -> pa.Table:
        """Execute `statement` with the positional `parameters`. It can read each of `tables` by its keyword."""
        self._create_writer_files()
        for name, table in tables.items():
            self._connection.register(name, table)
        relation = self._connection.sql(statement, params=parameters)
        result = pa.table({}) if relation is None else relation.to_arrow_table()
        for name in tables:
            self._connection.unregister(name)
        return result

    def insert_rows(self, table: str, rows: pa.Table, **constants: object) -> None:
        """Insert `rows` into `table` by column name. Each of `constants` fills a further column with one value."""
        if len(rows) == 0:
            return
        constant_columns = "".join(f", ? AS {name}" for name in constants)
        statement = f"INSERT INTO {table} BY NAME SELECT *{constant_columns} FROM new_rows"
        self.execute(statement, *constants.values(), new_rows=rows)

    def fetch_batches(self, query: str, *parameters: object, batch_size: int) -> Iterator[pa.Table]:
        """Yield the result of `query` in batches of at most `batch_size` rows. Later commits do not affect it."""
        with self._connection.cursor() as cursor:
            for batch in cursor.sql(query, params=parameters).to_arrow_reader(batch_size):
                yield pa.Table.from_batches([batch])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the statements of the `with` block together, or roll them back if it raises."""
        self._connection.begin()
        try:
            yield
            self._create_writer_files()
        except BaseException:
            with suppress(duckdb.Error):
                self._connection.rollback()
            logger.debug("Rolled back a transaction on %s.", self.path)
            raise
        start_time = time.perf_counter()
        self._connection.commit()
        logger.debug("Committed a transaction to %s in %.1f ms.", self.path, 1000 * (time.perf_counter() - start_time))

    def evict_cache(self) -> None:
        """Evict DuckDB's cached blocks by briefly lowering `memory_limit`, up to which it would keep them."""
        self._create_writer_files()
        with suppress(duckdb.OutOfMemoryException):
            self._connection.execute("SET memory_limit = '32MB'")
        self._connection.execute("RESET memory_limit")

    def get_format_version(self) -> int:
        """Return the store's format version, or 0 for an empty database.

        Raise `StoreError` if the database is not a store, or if its version is above `FORMAT_VERSION`.
        """
        table_names = self.execute("SELECT table_name FROM information_schema.tables")["table_name"].to_pylist()
        if not table_names:
            return 0
        version = self.fetch_value("SELECT version FROM remwatch_format") if "remwatch_format" in table_names else None
        if not isinstance(version, int):
            raise StoreError(f"{self.path} is a DuckDB file, but not a remwatch store.")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has store format {version}, which is newer than this remwatch. Upgrade remwatch."
            )
        return version

    def migrate(self) -> None:
        """Upgrade the store to `FORMAT_VERSION` in one transaction."""
        version = self.get_format_version()
        if version == FORMAT_VERSION:
            return
        with self.transaction():
            for script in read_migration_scripts(version):
                self._connection.execute(script)
            self.execute("UPDATE remwatch_format SET version = ?", FORMAT_VERSION)
        logger.debug("Migrated %s from format %d to format %d.", self.path, version, FORMAT_VERSION)

    def _create_writer_files(self) -> None:
        if self._writer_files:
            with _translate_errors(self.path, OSError):
                self._writer_files.create_missing()


@contextmanager
def open_for_reading(path: str | os.PathLike[str]) -> Iterator[Database]:
    """Open the store at `path` read-only, without migrating it. Raise `StoreLockedError` at once if it is locked."""
    with _open_reader(_validate_path(path), lock_timeout_seconds=0) as database:
        if database.get_format_version() == 0:
            raise StoreError(f"{path} holds nothing yet. Fill it with remwatch load.")
        yield database


@contextmanager
def open_for_writing(
    path: str | os.PathLike[str], lock_timeout_seconds: float = LOCK_TIMEOUT_SECONDS
) -> Iterator[Database]:
    """Open the store at `path` for writing, and create or migrate it as needed.

    A file that is not a store is left unchanged. Raise `StoreLockedError` if the store is still locked after
    `lock_timeout_seconds`.
    """
    path = _validate_path(path)
    if path.exists():
        with _open_reader(path, lock_timeout_seconds) as database:
            # Validate read-only: merely opening another database for writing may change it.
            database.get_format_version()
    with _open_writer(path, lock_timeout_seconds) as database:
        database.migrate()
        yield database


@contextmanager
def open_in_memory() -> Iterator[Database]:
    """Open a new store that exists only in memory and never spills to disk."""
    with closing(duckdb.connect(config=_CONFIG | {"temp_directory": ""})) as connection:
        database = Database(Path("The store in memory"), connection)
        database.migrate()
        yield database


def _validate_path(path: str | os.PathLike[str]) -> Path:
    if not is_store(path):
        raise StoreError(f"{path} is not a store: a store's name ends in .duckdb.")
    return Path(path)


@contextmanager
def _open_reader(path: Path, lock_timeout_seconds: float) -> Iterator[Database]:
    if not path.exists():
        raise StoreError(f"{path}: No such file or directory")
    with _translate_errors(path, _STORAGE_ERRORS), _READER_SPILL_DIRECTORY.acquire() as spill_directory:
        connection = _connect(path, spill_directory, lock_timeout_seconds, read_only=True)
        with closing(connection):
            yield Database(path, connection)


@contextmanager
def _open_writer(path: Path, lock_timeout_seconds: float) -> Iterator[Database]:
    writer_files = WriterFiles(path)
    with _translate_errors(path, _STORAGE_ERRORS), ExitStack() as cleanup:
        if not path.exists():
            with _translate_errors(path, OSError):
                writer_files.create_database(_CONFIG)
        connection = _connect(path, str(writer_files.spill_directory), lock_timeout_seconds, read_only=False)
        cleanup.callback(writer_files.remove_spill_directory)  # Callbacks run in reverse order.
        cleanup.callback(connection.close)
        cleanup.callback(writer_files.remove_empty_wal)
        with _translate_errors(path, OSError):
            writer_files.restrict_existing()
        yield Database(path, connection, writer_files)


@contextmanager
def _translate_errors(path: Path, error_types: type[Exception] | tuple[type[Exception], ...]) -> Iterator[None]:
    """Raise any error of `error_types` as a `StoreError` that names `path`."""
    try:
        yield
    except error_types as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).splitlines()[0]
        raise StoreError(f"Cannot use the store {path}; what it held before is safe. {reason}") from None


def _connect(
    path: Path, spill_directory: str, lock_timeout_seconds: float, read_only: bool
) -> duckdb.DuckDBPyConnection:
    """Connect to `path`, and retry for `lock_timeout_seconds` while another connection has locked it."""
    config = _CONFIG | {"temp_directory": spill_directory}
    deadline = time.monotonic() + lock_timeout_seconds
    while True:
        try:
            return duckdb.connect(path.resolve(), read_only, config)
        except duckdb.ConnectionException:
            reason = "it is open elsewhere in this program; close that connection"
        except (duckdb.IOException, duckdb.PermissionException) as error:
            reason = str(error)
            # For an SQLite file, DuckDB tries to load an extension, which raises PermissionException.
            if "not a valid DuckDB database" in reason or isinstance(error, duckdb.PermissionException):
                raise StoreError(f"{path} is not a remwatch store, nor a DuckDB file. Nothing was changed.") from None
            if not any(message in reason for message in _LOCK_CONFLICT_MESSAGES):
                raise
        if time.monotonic() >= deadline:
            raise StoreLockedError(f"{path} is in use by another process. Nothing was changed. ({reason})")
        time.sleep(LOCK_RETRY_INTERVAL_SECONDS)
