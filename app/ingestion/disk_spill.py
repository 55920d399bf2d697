"""Paging of event tables that may be larger than memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine.runtime.arrays import MAX_BYTES_IN_MEMORY, create_temporary_file


@dataclass(frozen=True)
class PagingConfig:
    """The limits on the memory that a table of events uses.

    Attributes:
        events_per_page: The number of events that are processed at a time.
        max_bytes_in_memory: The size above which a table is mapped from a temporary file.
    """

    events_per_page: int = 500_000
    max_bytes_in_memory: int = MAX_BYTES_IN_MEMORY


DEFAULT_PAGING = PagingConfig()


def concatenate_pages(pages: Iterable[pa.Table], paging: PagingConfig) -> pa.Table:
    """Concatenate one or more `pages`. A table that exceeds the limit of `paging` is mapped from a temporary file."""
    remaining_pages = iter(pages)
    buffered_pages = []
    size_bytes = 0
    for page in remaining_pages:
        buffered_pages.append(page)
        size_bytes += page.nbytes
        if size_bytes > paging.max_bytes_in_memory:
            return _spill_to_disk(chain(buffered_pages, remaining_pages), buffered_pages[0].schema, size_bytes)
    return pa.concat_tables(buffered_pages)


def split_into_pages(events: pa.Table, paging: PagingConfig) -> Iterator[pa.Table]:
    """Yield consecutive slices of `events`, of the page size in `paging`. An empty table has one page."""
    for start in range(0, max(len(events), 1), paging.events_per_page):
        yield events.slice(start, paging.events_per_page)


def split_into_time_pages(events: pa.Table, paging: PagingConfig) -> Iterator[tuple[pa.Table, float]]:
    """Yield the `events` of consecutive time ranges, each with its exclusive end. The last end is infinity.

    `events` may be in any order. The ranges have about the page size in `paging`.
    """
    if len(events) <= paging.events_per_page:
        yield events, math.inf
        return
    pages = list(split_into_pages(events, paging))
    page_ranges = [pc.min_max(page["time"]).as_py() for page in pages]
    # Each sampled time stands for `stride` events, so `stride` consecutive ones stand for a page.
    stride = math.isqrt(paging.events_per_page)
    sampled_times = np.sort(np.concatenate([page["time"].to_numpy()[::stride].copy() for page in pages]))
    breakpoints = np.unique(sampled_times[stride::stride]).tolist()
    for begin, end in pairwise([-math.inf, *breakpoints, math.inf]):
        parts = [events[:0]]
        for page, page_range in zip(pages, page_ranges, strict=True):
            if page_range["min"] < end and page_range["max"] >= begin:
                times = page["time"].to_numpy()
                parts.append(page.filter((begin <= times) & (times < end)))
        yield pa.concat_tables(parts), end


def _spill_to_disk(pages: Iterable[pa.Table], schema: pa.Schema, min_size_bytes: int) -> pa.Table:
    with create_temporary_file(min_size_bytes) as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for page in pages:
                writer.write_table(page)
        file.flush()
        return pa.ipc.open_stream(pa.py_buffer(np.memmap(file, mode="r"))).read_all()
