"""Estimation of stored streams on a Dask cluster. Only the monitor's own process reads and writes the store."""

from collections.abc import Callable, Iterator, Mapping
from threading import Event
from typing import TYPE_CHECKING

from remwatch.monitoring.backfill_job import BackfillResult
from remwatch.monitoring.stream_processor import StreamProcessor
from remwatch.progress import track_progress

if TYPE_CHECKING:
    from remwatch.distributed.dask_executor import DaskExecutor


def backfill_streams(
    end_watermarks: Mapping[StreamProcessor, float], executor: DaskExecutor, stop: Event
) -> Iterator[tuple[StreamProcessor, BackfillResult | None]]:
    """Estimate each stream up to its value in `end_watermarks` on `executor`, and yield results until `stop` is set.

    A result is None if the stream has to be replayed locally: it is too short to determine its window width, or its
    actor table was reloaded while the job ran.
    """
    submitted_populations = {}

    def create_jobs() -> Iterator[Callable[[], BackfillResult | None]]:
        for processor, end_watermark in end_watermarks.items():
            submitted_populations[processor] = processor.population
            yield processor.create_backfill_job(end_watermark)

    results = track_progress(executor.map(create_jobs(), stop), "Replaying streams", len(end_watermarks))
    for processor, result in zip(end_watermarks, results, strict=False):
        is_current = processor.population is submitted_populations[processor]
        yield processor, result if is_current else None
