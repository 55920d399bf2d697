"""The part of a backfill that runs on a worker: estimation over one stream's stored events, without the store."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from remwatch.engine.rolling_estimator import EstimatorUpdate, RollingEstimator
from remwatch.engine.runtime.arrays import Floats


@dataclass(frozen=True)
class BackfillStep:
    """A batch of events, and the watermark after it."""

    events: pa.Table
    watermark: float


@dataclass(frozen=True)
class BackfillResult:
    """An estimator after a backfill, and all its results."""

    estimator: RollingEstimator
    queued_events: pa.Table  # of `estimator`, which is pickled without them
    update: EstimatorUpdate
    event_count: int
    duration_seconds: float


def run_backfill(
    estimator: RollingEstimator | None, steps: Sequence[BackfillStep], has_datetimes: bool, stream_start_times: Floats
) -> BackfillResult | None:
    """Apply `steps` to `estimator`, or return None if there is no estimator. See `RollingEstimator.add_events`."""
    if estimator is None:
        return None
    start_time = time.perf_counter()
    combined = EstimatorUpdate()
    for step in steps:
        update = estimator.add_events(step.events, step.watermark, has_datetimes, stream_start_times)
        combined.windows.extend(update.windows)
        combined.tests.extend(update.tests)
        combined.alerts.extend(update.alerts)
    event_count = sum(len(step.events) for step in steps)
    return BackfillResult(estimator, estimator.queued_events, combined, event_count, time.perf_counter() - start_time)
