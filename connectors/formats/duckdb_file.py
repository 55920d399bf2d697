"""Execution of a user's SQL on their own DuckDB file, or on an in-memory table."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from remwatch.connectors.formats.table_reader import TableReader, TableSource, is_path, open_arrow_stream
from remwatch.engine.errors import DataError, SettingsError, format_names, suggest_name

_CONNECTION_CONFIG: dict[str, Any] = {"python_enable_replacements": False, "autoinstall_known_extensions": False}


@dataclass(frozen=True)
class SqlFilter:
    """The settings that select a subset of a source."""

    table: str | None = None
    query: str | None = None
    where: str | None = None

    def __post_init__(self) -> None:
        if self.where:
            with translate_sql_errors("`where`"):
                duckdb.SQLExpression(self.where)  # a single expression cannot escape from its parentheses
        if self.query:
            with translate_sql_errors("`query`"):
                statement_types = [statement.type for statement in duckdb.extract_statements(self.query)]
            if statement_types != [duckdb.StatementType.SELECT]:
                raise SettingsError("`query` must be a single SELECT.")

    @property
    def setting_names(self) -> str:
        """The names of the settings that are given, for an error message."""
        return " and ".join(f"`{name}`" for name, value in vars(self).items() if value)

    @property
    def condition(self) -> str:
        """`where` as a parenthesized SQL expression."""
        return f"({self.where or 'true'}\n)"  # the newline ends a trailing comment

    def build_query(self, quoted_table_name: str) -> str:
        """Return a query that applies `where` to the result of `query`, or else to the table `quoted_table_name`."""
        source = f"({_strip_semicolon(self.query)}\n)" if self.query else quoted_table_name
        return f"FROM {source} WHERE {self.condition}"


def has_duckdb_suffix(source: TableSource) -> bool:
    """Return whether `source` has a DuckDB suffix. Reading its first bytes would release this process's lock on it."""
    return is_path(source) and Path(source).suffix.lower() in (".duckdb", ".ddb", ".db")


def is_user_database(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a DuckDB file that can be opened, has tables, and is not a store."""
    with suppress(duckdb.Error), closing(_connect_read_only(path)) as connection:
        tables = _list_tables(connection)
        return bool(tables) and "remwatch_format" not in tables
    return False


@contextmanager
def open_database_table(
    path: str | os.PathLike[str], sql_filter: SqlFilter, default_name: str, selection_advice: str, timezone: str
) -> Iterator[TableReader]:
    """Open the rows that `sql_filter` selects from the DuckDB file `path`, evaluated in `timezone`.

    If `sql_filter` names no table and has no query, the only table is read, or else the one called `default_name`. If
    there is neither, the error ends with `selection_advice`.
    """
    with translate_sql_errors(str(path)), closing(_connect_read_only(path)) as connection:
        connection.execute("SET SESSION TimeZone = ?", [timezone])
        tables = _list_tables(connection)
        if len(tables) == 1:
            [default_name] = tables
        table_name = sql_filter.table or default_name
        quoted_name = next((tables[name] for name in tables if name.casefold() == table_name.casefold()), "")
        if not (quoted_name or sql_filter.query):
            if sql_filter.table:
                raise DataError(f"{path} has no table {table_name!r}. {suggest_name(table_name, tables)}")
            raise DataError(
                f"{path} is not a remwatch store, and has the tables {format_names(tables)}. {selection_advice}"
            )
        yield open_arrow_stream(connection.sql(sql_filter.build_query(quoted_name)))


def query_events(events: pa.Table, query: str, setting: str, timezone: str) -> pa.Table:
    """Run `query` in `timezone` with access to the table `events` only. An error names `setting`."""
    config: dict[str, Any] = _CONNECTION_CONFIG | {"enable_external_access": False, "temp_directory": ""}
    with translate_sql_errors(setting), closing(duckdb.connect(config=config)) as connection:
        connection.execute("SET SESSION TimeZone = ?", [timezone])
        connection.register("events", events)
        return connection.sql(query).to_arrow_table()


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    escaped_name = name.replace('"', '""')
    return f'"{escaped_name}"'


@contextmanager
def translate_sql_errors(subject: str) -> Iterator[None]:
    """Convert DuckDB errors to a DataError whose message starts with `subject`."""
    try:
        yield
    except duckdb.Error as error:
        reason = str(error).partition("\n\nLINE")[0].strip()  # the excerpt would show the enclosing statement
        raise DataError(f"{subject}: {reason}") from None


def _connect_read_only(path: str | os.PathLike[str]) -> duckdb.DuckDBPyConnection:
    resolved_path = Path(path).expanduser().resolve()
    spill_directory = _get_private_directory(resolved_path) / "spill"
    config = _CONNECTION_CONFIG | {"temp_directory": str(spill_directory)}
    return duckdb.connect(resolved_path, read_only=True, config=config)


@cache
def _get_private_directory(database_path: Path) -> Path:
    """Return the directory in which queries on `database_path` spill to disk. Only this user can read it.

    It is cached, because DuckDB requires concurrent connections to one file to have the same configuration.
    """
    directory = tempfile.mkdtemp(prefix="remwatch-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def _list_tables(connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """Map the short name of each table and view to its fully qualified, quoted name."""
    query = "SELECT table_catalog, table_schema, table_name FROM information_schema.tables"
    tables = {}
    for catalog, schema, name in sorted(connection.execute(query).fetchall()):
        short_name = name if schema == "main" else f"{schema}.{name}"
        tables[short_name] = ".".join(map(quote_identifier, (catalog, schema, name)))
    return tables


def _strip_semicolon(query: str) -> str:
    encoded_query = query.encode()  # token offsets count bytes
    for offset, _ in duckdb.tokenize(query):
        if encoded_query.startswith(b";", offset):
            return encoded_query[:offset].decode()
    return query
