"""Thread pools for independent tasks. Callers partition the work, so results never depend on the thread count."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba


class _ThreadState(threading.local):
    is_worker = False


_thread_state = _ThreadState()


def _mark_as_worker() -> None:
    _thread_state.is_worker = True


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, using all cores. On a worker thread, run sequentially."""
    if len(items) < 2 or _thread_state.is_worker:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, initializer=_mark_as_worker) as pool:
        yield from pool.map(function, items)


def prefetch_map[Result](function: Callable[[int], Result], count: int) -> Iterator[Result]:
    """Yield `function(index)` for `range(count)`, computing the next result on another thread in the meantime."""
    if count < 2 or _thread_state.is_worker:
        yield from map(function, range(count))
        return
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, 0)
        for index in range(1, count):
            result = future.result()
            future = pool.submit(function, index)
            yield result
        yield future.result()


@contextmanager
def run_single_threaded() -> Iterator[None]:
    """Run this module's maps sequentially within the block. Use it on a thread of an external pool, such as Dask's."""
    was_worker = _thread_state.is_worker
    _mark_as_worker()
    try:
        yield
    finally:
        _thread_state.is_worker = was_worker


def split_range(count: int, max_size: int) -> list[slice]:
    """Split `range(count)` into nearly equal slices of at most `max_size` indices."""
    slice_count = (count + max_size - 1) // max_size
    return [slice(count * index // slice_count, count * (index + 1) // slice_count) for index in range(slice_count)]
