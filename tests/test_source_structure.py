"""Rules of the architecture that import-linter cannot express."""

import re

from support import REPOSITORY_ROOT

SQL_ON_STORED_TABLE = re.compile(r"\b(FROM|JOIN|INTO|UPDATE) stored_|[\"']stored_(events|alerts|estimates|tests)[\"']")


def test_sql_on_stored_tables_is_only_in_the_sql_package():
    paths_with_sql = []
    for package in ("app", "connectors", "engine", "sql"):
        for path in (REPOSITORY_ROOT / package).rglob("*.py"):
            if SQL_ON_STORED_TABLE.search(path.read_text("utf-8")):
                paths_with_sql.append(path)
    assert {path.parent for path in paths_with_sql} == {REPOSITORY_ROOT / "sql"}
