"""Jobs: units of work on a time range of a timeline, which can run on local threads or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from remwatch.engine.history.timeline import Timeline
from remwatch.engine.runtime.thread_pool import parallel_map

# Within a job each fit is warm-started from the previous one. Jobs are independent of each other.
FITS_PER_JOB = 8


@dataclass(frozen=True)
class Job[Result]:
    """A function of a timeline that reads only the time range from `begin` to `end`.

    The function may be pickled, so it must not hold a reference to a timeline.
    """

    begin: float
    end: float
    function: Callable[[Timeline], Result]


class Executor(Protocol):
    """Runs jobs, possibly in parallel."""

    def __call__[Result](self, timeline: Timeline, jobs: Sequence[Job[Result]], /) -> Iterator[Result]:
        """Run `jobs` on `timeline`, and yield their results in the order of `jobs`."""


def run_on_threads[Result](timeline: Timeline, jobs: Sequence[Job[Result]]) -> Iterator[Result]:
    """Run `jobs` on the local thread pool, and yield their results in order."""
    return parallel_map(lambda job: job.function(timeline), jobs)
