"""The per-user secret key that authenticates snapshots.

The key is kept in the user's state directory and not beside a store, so whoever supplies a store and its cache cannot
supply the key too.
"""

import os
import secrets
import sys
import tempfile
from pathlib import Path

from remwatch.sql.private_files import DIRECTORY_MODE, GROUP_AND_OTHER_BITS, create_private_file, publish_file

KEY_SIZE_BYTES = 32


def load_snapshot_key() -> bytes:
    """Return the user's key, and create it if there is none.

    Raise `OSError` if the key cannot be created or read, or if another user may know it.
    """
    path = _get_state_directory() / "remwatch" / "snapshot.key"
    if not path.exists():
        _create_key(path)
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        key = file.read()
    if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & GROUP_AND_OTHER_BITS):
        raise PermissionError(f"{path} is not private to this user. Delete it to have a new key created.")
    if len(key) != KEY_SIZE_BYTES:
        raise OSError(f"{path} has {len(key)} bytes, not {KEY_SIZE_BYTES}. Delete it to have a new key created.")
    return key


def _get_state_directory() -> Path:
    """Return the directory that the XDG Base Directory Specification assigns to state. It ignores relative paths."""
    configured_directory = Path(os.environ.get("XDG_STATE_HOME", ""))
    if configured_directory.is_absolute():
        return configured_directory
    try:
        home_directory = Path.home()
    except RuntimeError:
        raise FileNotFoundError("The user has no home directory.") from None
    if not (home_directory.is_absolute() and home_directory.is_dir()):
        raise FileNotFoundError(f"The home directory {home_directory} does not exist.")
    return home_directory / ".local" / "state"


def _create_key(path: Path) -> None:
    """Write a random key to `path`. Of several processes that do so at once, the first one succeeds."""
    path.parent.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging_directory:
        staged_path = Path(staging_directory, path.name)
        with create_private_file(staged_path) as file:
            file.write(secrets.token_bytes(KEY_SIZE_BYTES))
            file.flush()
            os.fsync(file.fileno())
        publish_file(staged_path, path)
