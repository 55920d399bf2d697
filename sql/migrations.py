"""The store's format versions, and the SQL scripts that upgrade a store from one to the next."""

from collections.abc import Iterator
from importlib.resources import files

_PACKAGE_DIRECTORY = files("remwatch.sql")
_SCHEMA_DIRECTORIES = sorted((_PACKAGE_DIRECTORY / "schema").iterdir(), key=str)  # one per format version
FORMAT_VERSION = len(_SCHEMA_DIRECTORIES)


def read_migration_scripts(from_version: int) -> Iterator[str]:
    """Yield the scripts that upgrade a store from the format `from_version` to `FORMAT_VERSION`, in order.

    An empty database has version 0. Views hold no data, so every upgrade ends by recreating all of them.
    """
    for directory in [*_SCHEMA_DIRECTORIES[from_version:], _PACKAGE_DIRECTORY / "views"]:
        for script in sorted(directory.iterdir(), key=str):
            yield script.read_text("utf-8")
