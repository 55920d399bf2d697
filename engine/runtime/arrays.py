"""Array type aliases, the layout of a tile, and growable arrays."""

import math
import shutil
import tempfile
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from remwatch.engine.errors import LimitExceededError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Records = NDArray[Any]

# An `AppendBuffer` that is larger than this is mapped from a temporary file.
MAX_BYTES_IN_MEMORY = 1 << 30

# A tile is a (column, TILE_SIZE) array that fits the L1 cache. Its columns are the statistics, the weights, the rates,
# and the scratch columns below.
TILE_SIZE = 512  # rows
SCRATCH_COLUMN_COUNT = 3
ACTOR_SCRATCH = -3
FACTOR_SCRATCH = -2
PART_SCRATCH = -1


def create_temporary_file(size_bytes: int) -> IO[bytes]:
    """Create an anonymous temporary file. Raise `LimitExceededError` if less than `2 * size_bytes` is free."""
    directory = tempfile.gettempdir()
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < 2 * size_bytes:
        raise LimitExceededError(
            f"The event history needs {2 * size_bytes:,} bytes in {directory}, but {free_bytes:,} are free. "
            "Free some disk space, or set TMPDIR."
        )
    return tempfile.TemporaryFile()


def _allocate_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an uninitialised array, which is mapped from a temporary file if it is too large for memory."""
    size_bytes = math.prod(shape) * dtype.itemsize
    if size_bytes <= MAX_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with create_temporary_file(size_bytes) as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def ensure_capacity(array: NDArray[Any], min_size: int) -> NDArray[Any]:
    """Return `array`, or a zero-padded copy of it, with at least `min_size` entries on the last axis."""
    size = array.shape[-1]
    if min_size <= size:
        return array
    padded = np.zeros((*array.shape[:-1], max(min_size, 2 * size)), array.dtype)
    padded[..., :size] = array
    return padded


class AppendBuffer:
    """An append-only array whose entries keep their indices when older entries are dropped.

    The valid indices are `range(start, stop)`. A slice is a view, which the next `grow` or `append` may invalidate.
    """

    def __init__(self, dtype: DTypeLike, *entry_shape: int) -> None:
        self.start = 0
        self.stop = 0
        self._buffer = np.empty((0, *entry_shape), dtype)
        self._buffer_start = 0

    def __getitem__(self, indices: slice) -> NDArray[Any]:
        start = self.start if indices.start is None else indices.start
        stop = self.stop if indices.stop is None else indices.stop
        if start < self.start or stop > self.stop:
            raise IndexError(f"The slice {start}:{stop} is outside the retained range {self.start}:{self.stop}.")
        return self._buffer[start - self._buffer_start : stop - self._buffer_start]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_buffer": self[:].copy(), "_buffer_start": self.start}

    def take(self, indices: Ints) -> NDArray[Any]:
        """Return a copy of the entries at `indices`."""
        return self[:].take(indices - self.start, axis=0)

    def grow(self, count: int) -> NDArray[Any]:
        """Append `count` uninitialised entries, and return a view of them."""
        if self.stop + count > self._buffer_start + len(self._buffer):
            retained = self[:]
            self._buffer = _allocate_array((2 * len(retained) + count, *retained.shape[1:]), retained.dtype)
            self._buffer[: len(retained)] = retained
            self._buffer_start = self.start
        self.stop += count
        return self[self.stop - count :]

    def append(self, entries: NDArray[Any]) -> None:
        """Append a copy of `entries`."""
        self.grow(len(entries))[:] = entries

    def evict_before(self, index: int) -> None:
        """Drop the entries before `index`. Their memory is freed when the buffer is next reallocated."""
        self.start = max(self.start, index)
