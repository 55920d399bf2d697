"""Static validation of untrusted SQL, on the syntax tree that DuckDB's parser returns.

A read-only transaction is not sufficient: it still allows COPY, ATTACH and a second statement, and a query that reads
the store's own file releases the process's POSIX lock on it.
"""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from remwatch.engine.errors import StoreError

type SyntaxNode = dict[str, Any]

_ALLOWED_TABLE_FUNCTIONS = {
    "duckdb_columns",
    "duckdb_functions",
    "duckdb_memory",
    "duckdb_tables",
    "duckdb_views",
    "generate_series",
    "json_each",
    "json_tree",
    "pragma_table_info",
    "range",
    "unnest",
}
_FORBIDDEN_SCALAR_FUNCTIONS = {
    "json_serialize_plan",  # binds the query in its argument, which is not validated
    "sleep_ms",
    "write_log",
}


def validate_query(cursor: duckdb.DuckDBPyConnection, query: str) -> None:
    """Raise `StoreError` unless `query` is a single SELECT that accesses no file. `cursor` only parses it."""
    [(serialized_tree,)] = cursor.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(serialized_tree)
    if tree.get("error_type") == "parser":
        raise StoreError(f"Parser Error: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise StoreError("Through a monitor or the dashboard, a query must be a single SELECT.")
    for node in _iterate_nodes(tree):
        _validate_node(node)


def _validate_node(node: SyntaxNode) -> None:
    match node.get("type"):
        case "TABLE_FUNCTION":
            name = node["function"].get("function_name", "")
            is_allowed = name.lower() in _ALLOWED_TABLE_FUNCTIONS
        case "BASE_TABLE" | "SHOW_REF":
            name_parts = [node.get("catalog_name"), node.get("schema_name"), node["table_name"]]
            name = ".".join(part for part in name_parts if part)
            is_allowed = not _is_possible_file_name(name)
        case _:
            name = str(node.get("function_name", ""))
            is_allowed = name.lower() not in _FORBIDDEN_SCALAR_FUNCTIONS
    if not is_allowed:
        raise StoreError(f"Through a monitor or the dashboard, a query cannot use {name!r}.")


def _is_possible_file_name(qualified_name: str) -> bool:
    """Return whether DuckDB, finding no table `qualified_name`, could read a file of that name."""
    table_name = qualified_name.lower().removeprefix("main.").removeprefix("information_schema.")
    return "." in table_name or "/" in table_name


def _iterate_nodes(tree: SyntaxNode) -> Iterator[SyntaxNode]:
    """Yield every JSON object in `tree`, without recursion because the query determines the depth."""
    stack: list[Any] = [tree]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack.extend(value.values())
        elif isinstance(value, list):
            stack.extend(value)
