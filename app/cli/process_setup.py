"""Process-wide settings that shorten a command's start and exit. Importing remwatch as a library applies none."""

import atexit
import gc
import os

# Importing numba allocates about 100,000 objects, which the default threshold would have the collector scan repeatedly.
_GC_THRESHOLD_OBJECTS = 100_000


def prepare_process() -> None:
    """Configure OpenBLAS, pydantic and the garbage collector. Call it before NumPy is imported."""
    # By default, idle OpenBLAS threads spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Pydantic would scan the metadata of every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.set_threshold(_GC_THRESHOLD_OBJECTS)
    atexit.register(gc.freeze)  # Skips the full collection at exit.
