"""The on-disk cache of compiled kernels.

A cache file holds a pickle and machine code, so whoever can write it can run code in this process. The cache therefore
lives in a directory that is private to the user. If there is no such directory, kernels are compiled in each process.
"""

import logging
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.misc.appdirs import user_cache_dir

logger = logging.getLogger(__name__)

_ROOT_USER_ID = 0


@cache
def find_cache_directory() -> Path | None:
    """Return the first usable private cache directory, creating it if necessary, or None if there is none."""
    for parent in _iterate_parent_directories():
        try:
            return _create_private_directory(parent)
        except OSError as error:
            level = logging.WARNING if parent == numba.config.CACHE_DIR else logging.DEBUG
            logger.log(level, "Compiled kernels cannot be cached in %s: %s", parent, error)
    logger.warning("Kernels are compiled at every start. Set NUMBA_CACHE_DIR to a directory that only you can write.")
    return None


def _iterate_parent_directories() -> Iterator[str | Path]:
    """Yield the candidate locations of the cache, in order of preference."""
    if numba.config.CACHE_DIR:
        yield numba.config.CACHE_DIR
    yield Path(__file__).parent / "__pycache__"
    user_directory = Path(user_cache_dir("numba", appauthor=False))
    if user_directory.is_absolute():  # A user without a home directory gets a literal "~".
        yield user_directory
    try:
        yield tempfile.gettempdir()
    except FileNotFoundError:
        logger.debug("There is no writable temporary directory.")


def _create_private_directory(parent: str | Path) -> Path:
    """Return this user's cache directory in `parent`. Raise `OSError` unless it is writable and private."""
    parent = Path(os.path.realpath(parent))
    parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    if sys.platform == "win32":
        directory = parent / "remwatch-kernels"
        directory.mkdir(mode=0o700, exist_ok=True)  # On Windows, this mode sets an access list for the user alone.
    else:
        for ancestor in (parent, *parent.parents):
            _check_entries_are_protected(ancestor)
        directory = parent / f"remwatch-kernels-{os.geteuid()}"
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(f"{directory} is not a directory that is private to user {os.geteuid()}")
    tempfile.TemporaryFile(dir=directory).close()
    return directory


def _check_entries_are_protected(directory: Path) -> None:
    """Raise `PermissionError` if another user, apart from root, can replace this user's entries in `directory`."""
    status = directory.stat()
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX
    if is_shared or status.st_uid not in (_ROOT_USER_ID, os.geteuid()):
        raise PermissionError(f"other users can write to {directory}")


def enable_caching(dispatcher: Any, directory: Path) -> None:
    """Make the numba function `dispatcher` load its compiled code from `directory`, and save it there."""

    class Locator(InTreeCacheLocator):  # type: ignore[misc]
        def get_cache_path(self) -> str:
            return str(directory)

        def ensure_cache_path(self) -> None:
            # If a cleaner of temporary files has removed the private parent, it must not be recreated as public.
            directory.mkdir(mode=0o700, exist_ok=True)

        @classmethod
        def from_function(cls, function: Callable[..., Any], source_path: str) -> Locator:
            return cls(function, source_path)

    class Serializer(CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = (Locator,)

    class Cache(FunctionCache):  # type: ignore[misc]
        _impl_class = Serializer

        def save_overload(self, signature: Any, compile_result: Any) -> None:
            try:
                super().save_overload(signature, compile_result)
            except OSError as error:
                logger.warning("A compiled kernel cannot be saved in %s: %s", directory, error)

    dispatcher._cache = Cache(dispatcher.py_func)
