"""Creation of files and directories that only their owner can access.

The mode is passed to the system call that creates the file, so the file is never wider at any time, and the umask of
the process is neither read nor changed. Windows ignores the mode of a file, which inherits its directory's access list.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

FILE_MODE = 0o600
DIRECTORY_MODE = 0o700
GROUP_AND_OTHER_BITS = 0o077


def create_private_file(path: Path) -> BinaryIO:
    """Create `path` and open it for writing. Raise `FileExistsError` if it exists, even as a dangling link."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, FILE_MODE))


def restrict_to_owner(path: Path) -> None:
    """Remove the group's and others' permissions from `path`, unless it is missing or a symbolic link."""
    with suppress(FileNotFoundError):
        mode = path.lstat().st_mode
        if mode & GROUP_AND_OTHER_BITS and not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(mode) & ~GROUP_AND_OTHER_BITS)


def publish_file(source: Path, target: Path) -> None:
    """Give the complete file `source` the name `target` atomically, unless another process has created `target`.

    The caller removes `source`, which must be on the same file system.
    """
    try:
        target.hardlink_to(source)
    except OSError:
        if not target.exists():  # The file system has no hard links, as with exFAT and some network shares.
            source.rename(target)
