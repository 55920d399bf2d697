"""Log messages and a second compiler process for the first run on a machine, when the kernel cache is empty."""

import logging
import subprocess
import sys
from functools import cache
from typing import Any

from numba.core import event

from remwatch.engine.runtime.kernel_cache import find_cache_directory

# Compiling this kernel takes about as long as compiling all row kernels.
_SLOWEST_KERNEL_NAME = "apply_steps"

logger = logging.getLogger(__name__)


@cache
def announce_compilation() -> None:
    """Log each kernel that numba compiles from now on, and compile the row kernels in a second process meanwhile."""
    event.register("numba:compile", _CompilationListener())


class _CompilationListener(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self._kernel_count = 0
        self._precompiler: subprocess.Popen[bytes] | None = None

    def on_start(self, compilation: Any) -> None:
        dispatcher = compilation.data["dispatcher"]
        function = dispatcher.py_func
        is_kernel = function.__module__.startswith("remwatch.") and dispatcher.targetoptions.get("nogil")
        if not is_kernel:
            return
        if self._kernel_count == 0:
            logger.info("Compiling the kernels for this machine. This happens once, and takes some seconds.")
        self._kernel_count += 1
        logger.info("  %d. %s", self._kernel_count, function.__name__.strip("_").replace("_", " "))
        # The second process passes its results to this one through the cache.
        if function.__name__ == _SLOWEST_KERNEL_NAME and find_cache_directory() is not None:
            command = [sys.executable, "-P", "-m", "remwatch.engine.precompile"]
            self._precompiler = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def on_end(self, compilation: Any) -> None:
        if self._precompiler and compilation.data["dispatcher"].py_func.__name__ == _SLOWEST_KERNEL_NAME:
            self._precompiler.wait()
