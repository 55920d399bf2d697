"""Partitioning of jobs by time: each worker gets a snapshot of the history, and the events that follow it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from remwatch.engine.data.population import Population
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.jobs import Job
from remwatch.engine.runtime.arrays import Floats
from remwatch.engine.runtime.thread_pool import split_range

if TYPE_CHECKING:
    from remwatch.distributed.dask_executor import DaskExecutor

PARTITIONS_PER_THREAD = 4  # More partitions balance the load better, and cost a snapshot each.
# After the end of a partition, one timestamp closes its last spell, and the next bounds the jitter of that one's ties.
LOOKAHEAD_TIMESTAMPS = 2


def open_executor(scheduler: object) -> AbstractContextManager[DaskExecutor | None]:
    """Connect to `scheduler`, which is an address or a Dask client. If it is None, so is the context's value."""
    if scheduler is None:
        return nullcontext()
    from remwatch.distributed.dask_executor import connect_to_scheduler  # Dask is optional, and slow to import.

    return connect_to_scheduler(scheduler)


@dataclass(frozen=True)
class PartitioningExecutor:
    """An `Executor` that runs jobs on a cluster, whose workers rebuild the parts of the timeline that they need.

    Attributes:
        cluster: The connection to the workers.
        events: The events from which the timeline was built.
        population: The population of the timeline.
        begin: The start of observation, if it is set.
        end: The end of observation, if it is set.
    """

    cluster: DaskExecutor
    events: pa.Table
    population: Population
    begin: float | None
    end: float | None

    def __call__[Result](self, timeline: Timeline, jobs: Sequence[Job[Result]]) -> Iterator[Result]:
        """Run `jobs` on copies of parts of `timeline`, and yield their results in the order of `jobs`."""
        indices_by_time = sorted(range(len(jobs)), key=lambda index: jobs[index].begin)
        sorted_jobs = [jobs[index] for index in indices_by_time]
        partition_count = PARTITIONS_PER_THREAD * self.cluster.thread_count
        partition_size = max(math.ceil(len(jobs) / partition_count), 1)
        partitions = [sorted_jobs[part] for part in split_range(len(jobs), partition_size)]
        history = EventHistory(timeline.model, self.population, self.begin, self.end, plan=timeline.plan)
        results = chain.from_iterable(self.cluster.map(create_partition_calls(history, self.events, partitions)))
        yield from _restore_order(indices_by_time, results)


def create_partition_calls[Result](
    history: EventHistory, events: pa.Table, partitions: Sequence[Sequence[Job[Result]]]
) -> Iterator[Callable[[], list[Result]]]:
    """Yield a call for each of the `partitions`, whose jobs must be sorted by their start time.

    `history` must be empty, and is advanced through `events`. All calls share it, so each must be pickled before the
    next is requested.
    """
    events = events.sort_by("time")
    times = events["time"].to_numpy()
    added_count = 0
    for jobs in partitions:
        begin = jobs[0].begin
        earlier_count = int(times.searchsorted(begin))
        if earlier_count > added_count:
            history.add_events(events[added_count:earlier_count], begin)
            history.timeline.evict_before(begin)
            added_count = earlier_count
        start = int(times.searchsorted(history.reorder_buffer.watermark))  # A snapshot omits the pending events.
        stop = _find_lookahead_stop(times, max(job.end for job in jobs))
        watermark = float(times[stop]) if stop < len(times) else math.inf
        partition_events = events.take(np.arange(start, stop))  # The pickle of a slice would hold the whole table.
        yield partial(_run_partition, history, partition_events, watermark, jobs)


def _find_lookahead_stop(times: Floats, end: float) -> int:
    """Return the index in the sorted `times` just past `LOOKAHEAD_TIMESTAMPS` distinct times after `end`."""
    stop = int(times.searchsorted(end, "right"))
    for _ in range(LOOKAHEAD_TIMESTAMPS):
        if stop < len(times):
            stop = int(times.searchsorted(times[stop], "right"))
    return stop


def _run_partition[Result](
    history: EventHistory, events: pa.Table, watermark: float, jobs: Sequence[Job[Result]]
) -> list[Result]:
    history.add_events(events, watermark)
    return [job.function(history.timeline) for job in jobs]


def _restore_order[Result](indices: Sequence[int], results: Iterable[Result]) -> Iterator[Result]:
    """Yield `results` in the order of their `indices`, each as soon as all earlier ones have arrived."""
    buffered_results: dict[int, Result] = {}
    next_index = 0
    for index, result in zip(indices, results, strict=True):
        buffered_results[index] = result
        while next_index in buffered_results:
            yield buffered_results.pop(next_index)
            next_index += 1
