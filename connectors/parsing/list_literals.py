"""Parsing of lists that JSON, Python or an SQL database has written as text. An empty or null item is None."""

import ast
import json
import re
from contextlib import suppress

from remwatch.connectors.parsing.values import convert_value_to_text, normalize_text

# An element and the delimiter after it, by the opening bracket: PostgreSQL uses braces, and DuckDB square brackets.
_ELEMENT_PATTERNS = {
    "{": re.compile(r'\s*+(?:"(?P<quoted>(?:[^"\\]|\\.)*+)"\s*+|(?P<unquoted>[^",{}]++))(?:,|\}$)'),
    "[": re.compile(r"\s*+(?:'(?P<quoted>(?:[^'\\]|\\.)*+)'\s*+|(?P<unquoted>[^\",\[\]]++))(?:,|\]$)"),
}
# Ids that have brackets of their own: a GUID, an IPv6 address, and a forum's placeholders for a removed account
_BRACKETED_ID = re.compile(
    r"\{[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\}|\[[0-9a-f]*+:[0-9a-f:.]++\]|\[(deleted|removed|unknown)\]",
    re.IGNORECASE,
)


def parse_list_literal(text: str) -> list[str | None] | None:
    """Parse `text` as a list in JSON or Python syntax, or return None if it is not one."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            items = parse(text)
            if isinstance(items, list):
                return [normalize_text(convert_value_to_text(item) or "") or None for item in items]
    return None


def parse_sql_array(text: str) -> list[str | None] | None:
    """Parse `text` as a flat array of PostgreSQL or DuckDB or as a Python set, or return None if it is not one.

    >>> parse_sql_array('{ben,"Roe, Cem",NULL}')
    ['ben', 'Roe, Cem', None]
    """
    if not text.startswith(("{", "[")) or not text.endswith(("}", "]")) or _BRACKETED_ID.fullmatch(text):
        return None
    if text == "{}":
        return []
    if text.startswith("{'"):
        return parse_list_literal(f"[{text[1:-1]}]")
    element_pattern = _ELEMENT_PATTERNS[text[0]]
    items = []
    position = 1
    while position < len(text):
        element = element_pattern.match(text, position)
        if element is None:
            return None
        items.append(_parse_element(element))
        position = element.end()
    return items


def _parse_element(element: re.Match[str]) -> str | None:
    if element["unquoted"] is None:
        return normalize_text(re.sub(r"\\(.)", r"\1", element["quoted"])) or None
    text = normalize_text(element["unquoted"])
    return None if text.upper() in ("", "NULL") else text
