"""Secrets, which come from the environment or a file and never from the command line."""

import os
from pathlib import Path

from remwatch.engine.errors import SettingsError


def read_secret(variable: str, file: Path | None) -> str:
    """Return the content of `file` or, if that is None, the environment variable `variable` ("" if it is unset)."""
    if file is None:
        return os.environ.get(variable, "")
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except OSError, UnicodeDecodeError:
        raise SettingsError(f"Cannot read the file {file}, which should hold a secret.") from None
