"""The processor of one stream, which connects its rolling estimator to the event log, its run and its snapshots."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.events import EVENT_SCHEMA, get_max_time
from remwatch.engine.data.population import Population
from remwatch.engine.detection.scan_detector import TRAINING_EVENTS
from remwatch.engine.model.specification import Model
from remwatch.engine.rolling_estimator import EstimatorUpdate, RollingEstimator
from remwatch.engine.runtime.arrays import Floats
from remwatch.formatting.model_summary import SAMPLING_NOTE
from remwatch.ingestion.loader import apply_weight_setting
from remwatch.modeling.model_factory import build_population
from remwatch.modeling.model_inputs import ModelInputs
from remwatch.modeling.validation import require_datetimes
from remwatch.monitoring import log_messages
from remwatch.monitoring.backfill_job import BackfillResult, BackfillStep, run_backfill
from remwatch.monitoring.config import MonitorConfig
from remwatch.monitoring.estimator_factory import EstimatorFactory, EstimatorSetup
from remwatch.monitoring.results import News
from remwatch.monitoring.run_writer import RunWriter
from remwatch.monitoring.snapshots import SnapshotCache
from remwatch.monitoring.width_selector import WindowWidthSelector
from remwatch.settings.monitor import WatchSettings
from remwatch.sql.database import Database
from remwatch.sql.streams import LATE_REASON, StoredStream

MIN_STEP_EVENTS = 1000  # fewer are buffered until a result is due, since each call to the estimator has a fixed cost

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProcessorContext:
    """What all stream processors of a monitor share."""

    database: Database
    settings: WatchSettings
    inputs: ModelInputs
    config: MonitorConfig
    snapshots: SnapshotCache | None
    has_multiple_streams: bool


class StreamProcessor:
    """Passes the events of `stream` to a rolling estimator, and stores the results. Create it with `open`.

    `get_stream_start_times` returns the `first_time` of all of the monitor's streams.

    Attributes:
        event_counts: The number of stored events by exclusion reason. The reason None counts the included events.
        first_time: The time of the first on-time event. It is tracked only if streams share a false-alarm budget.
        outlier_count: The number of timestamp outliers that `finish` left out.
        unsaved_seconds: The estimation time that a restart would have to repeat.
    """

    def __init__(
        self,
        context: ProcessorContext,
        stream: StoredStream,
        actors: ActorTable | None,
        get_stream_start_times: Callable[[], Floats],
    ) -> None:
        self.stream = stream
        self.actors = actors
        self.event_counts: Counter[str | None] = Counter()
        self.first_time = math.inf
        self.outlier_count = 0
        self.unsaved_seconds = 0.0
        self._context = context
        self._database = context.database
        self._settings = context.settings
        self._get_stream_start_times = get_stream_start_times
        self._buffered_events: list[pa.Table] = []
        self._added_event_count = 0  # events that have left the buffer
        self._staged_backfill: BackfillResult | None = None
        self._width_selector: WindowWidthSelector | None = None
        self._setup: EstimatorSetup
        self._run: RunWriter
        count_actors = partial(stream.count_file_actors, context.database)
        self._factory = EstimatorFactory(context.settings, context.inputs, stream.network, count_actors)
        self.population = self._build_population()
        self._rebuild_estimator(context.settings.width)

    @classmethod
    def open(
        cls, context: ProcessorContext, stream: StoredStream, get_stream_start_times: Callable[[], Floats]
    ) -> StreamProcessor:
        """Return a processor that resumes the run of `stream`, or starts one. This requires an open transaction."""
        processor = cls(context, stream, stream.read_actors(context.database), get_stream_start_times)
        processor._open_run()
        processor._restore_snapshot()
        return processor

    @property
    def model(self) -> Model:
        """The model that is fitted to each window."""
        return self._estimator.model

    @property
    def watermark(self) -> float:
        """The estimator's watermark. During a replay, it is behind the stream's."""
        return self._estimator.watermark

    @property
    def is_armed(self) -> bool:
        """Whether the detector can raise alerts."""
        return self._estimator.is_armed

    @property
    def is_past_end_time(self) -> bool:
        """Whether the estimator has passed the setting `end`."""
        return self.watermark > self._end_time

    @property
    def event_count(self) -> int:
        """The number of stored events, including late and excluded ones. Any thread may read it."""
        return self.event_counts.copy().total()

    @property
    def run_id(self) -> int:
        """The id of the run that receives the results."""
        return self._run.run_id

    @property
    def final_window_count(self) -> int:
        """The number of stored windows that are not provisional."""
        return self._run.final_window_count

    @property
    def latest_estimates(self) -> dict[str, float]:
        """The estimates of the last window that could be fitted, by effect."""
        return self._run.latest_estimates

    def flag_new_events(self, events: pa.Table) -> pa.Table:
        """Return `events`, which are about to be stored, with the column `excluded`, and count them."""
        events = events.append_column("excluded", self._estimator.find_exclusion_reasons(events))
        self.event_counts += _count_by_reason(events)
        if self._shares_alarm_budget:
            self.first_time = _drop_late_events(events)["time"].to_numpy().min(initial=self.first_time)
        return events

    def update_stored_flags(self, events: pa.Table) -> None:
        """Correct the column `excluded` of the stored `events` where this model and actor table disagree with it."""
        reasons = self._estimator.find_exclusion_reasons(events)
        is_outdated = pc.not_equal(events["excluded"].fill_null(""), reasons.fill_null(""))
        if not pc.any(is_outdated).as_py():
            return
        outdated = events.filter(is_outdated)
        self.event_counts -= _count_by_reason(outdated)
        self.stream.write_exclusions(self._database, self.flag_new_events(outdated.drop_columns("excluded")))

    def advance(self, events: pa.Table | None, watermark: float) -> News | None:
        """Add the stored `events`, and store and return the new results up to `watermark`, if there are any."""
        if self._staged_backfill:
            return self._adopt_backfill(self._staged_backfill)
        if events is not None:
            self._buffered_events.append(self._prepare_events(events))
        if not self._is_step_due(watermark):
            return None
        start_time = time.perf_counter()
        had_width = bool(self._estimator.width)
        was_armed = self.is_armed
        update = self._run_step(watermark)
        saved = self._run.save_update(self.model, update)
        self.unsaved_seconds += time.perf_counter() - start_time
        if not had_width:
            self._save_selected_width()
        if self.is_armed != was_armed and not self._context.has_multiple_streams:
            self._log_detector_state()
        return saved

    def finish(self) -> News | None:
        """Store and return provisional results, as if the stream ended here."""
        events = self._take_buffered_events()
        self.outlier_count = self._estimator.queue_last_events(events)
        if self._width_selector:  # the estimator so far was temporary, and only shared its history with the selector
            events = pa.concat_tables([self._width_selector.get_buffered_events(), events])
            self._rebuild_estimator(self._width_selector.finish())
            self._estimator.queue_last_events(events)
        return self._run.save_update(self.model, self._estimator.finish())

    def read_unpublished_update(self) -> News | None:
        """Return the alerts that were committed, but not passed to the user before a crash, or None."""
        return self._run.read_unpublished_update(self.model)

    def mark_published(self) -> None:
        """Record that the user has received all stored alerts."""
        self._run.mark_published()

    def reload_actors(self) -> None:
        """Use the stream's stored actor table from its watermark on. This requires an open transaction."""
        self.actors = self.stream.read_actors(self._database)
        self.population = self._build_population()
        if self.watermark == -math.inf:  # all events are still buffered, so the table applies from the start
            self._rebuild_estimator(self._estimator.width)
        self._estimator.set_actor_table(self.population.actors)
        for events in self._read_stored_events(self.stream.watermark):
            self.update_stored_flags(events)

    def save_snapshot(self) -> None:
        """Save the estimator if it has changed and its model is final. All results so far must be committed."""
        snapshots = self._context.snapshots
        if snapshots and self.unsaved_seconds and not self._width_selector:
            released_count = self._added_event_count - len(self._estimator.queued_events)
            snapshots.save(self.run_id, self.model, (self._estimator, released_count))
        self.unsaved_seconds = 0.0

    def create_backfill_job(self, end_watermark: float) -> Callable[[], BackfillResult | None]:
        """Return a picklable job that estimates the stored events up to `end_watermark`. This changes no state."""
        steps = [
            BackfillStep(self._prepare_events(events), min(get_max_time(events), end_watermark))
            for events in self._read_stored_events(self.watermark)
        ]
        estimator = self._get_backfill_estimator(steps) if steps else None
        steps = [*steps, BackfillStep(EVENT_SCHEMA.empty_table(), end_watermark)] if estimator else []
        return partial(run_backfill, estimator, steps, self._has_datetimes, self._get_budget_start_times())

    def stage_backfill(self, result: BackfillResult) -> None:
        """Make the next call of `advance` continue from `result`, and store its results."""
        self._staged_backfill = result

    def log_initial_state(self) -> None:
        """Log the selected width and half-life, if they are known, and whether alerts can be raised yet."""
        if self._estimator.width and (self._setup.selected_half_life or not self._settings.width):
            self._log_window_settings()
        if self._setup.is_sampled:
            logger.info("%s", SAMPLING_NOTE)
        has_training_events = self.event_counts[None] >= TRAINING_EVENTS
        is_armed_after_replay = self.final_window_count and has_training_events and not self.is_armed
        if self._settings.rule == "scan" and not is_armed_after_replay:
            self._log_detector_state()

    @property
    def _estimator(self) -> RollingEstimator:
        return self._setup.estimator

    @property
    def _has_datetimes(self) -> bool:
        return bool(self.stream.has_datetimes)

    @property
    def _end_time(self) -> float:
        inputs = self._context.inputs
        return math.inf if inputs.end is None else inputs.end

    @property
    def _shares_alarm_budget(self) -> bool:
        policy = self._setup.policy
        return bool(policy.seconds_per_false_alarm)

    def _get_budget_start_times(self) -> Floats:
        return self._get_stream_start_times() if self._shares_alarm_budget else np.empty(0)

    def _build_population(self) -> Population:
        read_dyads = partial(self.stream.read_dyads, self._database)
        return build_population(self._context.inputs, self.stream.network, self.actors, read_dyads)

    def _rebuild_estimator(self, width: Fraction | None) -> None:
        """Replace the estimator with one for `width` that has seen no events."""
        self._setup = self._factory.build_estimator(self.population, width)
        self._width_selector = WindowWidthSelector(self._estimator.history) if self._setup.requires_width else None

    def _open_run(self) -> None:
        """Find or create the run, and apply the window width that an earlier start selected."""
        run_key = self._factory.build_run_key(self._setup, self.actors, self.population)
        self._run = RunWriter(
            self._database,
            self.stream,
            self.model.formula,
            run_key,
            self._settings.timezone,
            self._context.has_multiple_streams,
        )
        selected_width = self._run.read_selected_width()
        if selected_width:
            self._rebuild_estimator(selected_width)
        elif self._settings.width and self._setup.selected_half_life:
            self._run.save_selected_parameters(None, self._setup.selected_half_life)
        if self._shares_alarm_budget:
            self.first_time = self.stream.read_first_timely_time(self._database)

    def _restore_snapshot(self) -> None:
        """Continue from the run's snapshot, unless the store no longer matches it, as after a restore from a backup."""
        snapshots = self._context.snapshots
        snapshot = snapshots.load(self.run_id, self.model) if snapshots else None
        if snapshot is None:
            return
        estimator, event_count = snapshot
        if (
            estimator.next_window_index > self.final_window_count
            or estimator.watermark > self.stream.watermark
            or event_count != self.stream.count_timely_events_before(self._database, estimator.watermark)
        ):
            logger.debug("Ignoring the snapshot of run %d, which does not match the store.", self.run_id)
            return
        estimator.set_actor_table(self.population.actors)
        self._setup = replace(self._setup, estimator=estimator)
        self._width_selector = None
        self._added_event_count = event_count
        log_fields = {"restored_event_count": event_count}
        logger.debug("Restored %d events of run %d from its snapshot.", event_count, self.run_id, extra=log_fields)

    def _read_stored_events(self, start_time: float) -> Iterator[pa.Table]:
        config = self._context.config
        return self.stream.read_events_since(self._database, start_time, config.replay_batch_events)

    def _prepare_events(self, stored_events: pa.Table) -> pa.Table:
        """Return the on-time `stored_events` with the estimator's columns."""
        policy = self._setup.policy
        require_datetimes(self.model, self._has_datetimes, policy.quiet_intervals)
        return apply_weight_setting(_drop_late_events(stored_events).select(EVENT_SCHEMA.names), self._settings)

    def _take_buffered_events(self) -> pa.Table:
        events = pa.concat_tables([EVENT_SCHEMA.empty_table(), *self._buffered_events])
        self._buffered_events = []
        self._added_event_count += len(events)
        return events

    def _is_step_due(self, watermark: float) -> bool:
        """Return whether to pass the buffered events and `watermark` to the estimator now."""
        if watermark == -math.inf:
            return False
        buffered_count = sum(map(len, self._buffered_events))
        if watermark > self._end_time or self._estimator.has_results_due(buffered_count, watermark):
            return True
        if self._estimator.next_window_end == math.inf:  # the first events determine when the first window ends
            return buffered_count > 0
        return buffered_count >= MIN_STEP_EVENTS

    def _run_step(self, watermark: float) -> EstimatorUpdate:
        """Pass the buffered events to the width selector, or to the estimator once its width is known."""
        events = self._take_buffered_events()
        if self._width_selector:
            width = self._width_selector.add_events(events, watermark)
            if width is None:
                return EstimatorUpdate()
            events = self._width_selector.get_buffered_events()
            self._rebuild_estimator(width)
        return self._estimator.add_events(events, watermark, self._has_datetimes, self._get_budget_start_times())

    def _get_backfill_estimator(self, steps: Sequence[BackfillStep]) -> RollingEstimator | None:
        """Return an estimator to which a worker can apply `steps`, or None if they do not determine the width."""
        if not self._width_selector:
            return self._estimator
        temporary_estimator = self._factory.build_estimator(self.population, None).estimator
        selector = WindowWidthSelector(temporary_estimator.history)
        for step in steps:
            for start in range(0, len(step.events), MIN_STEP_EVENTS):
                events = step.events[start : start + MIN_STEP_EVENTS]
                width = selector.add_events(events, min(get_max_time(events), step.watermark))
                if width:
                    return self._factory.build_estimator(self.population, width).estimator
        return None

    def _adopt_backfill(self, result: BackfillResult) -> News | None:
        self._staged_backfill = None
        for events in self._read_stored_events(self.watermark):
            self.update_stored_flags(events)
        had_width = bool(self._estimator.width)
        estimator = result.estimator
        estimator.queued_events = result.queued_events
        if self._width_selector:
            self._rebuild_estimator(estimator.width)  # which derives the half-life
        self._setup = replace(self._setup, estimator=estimator)
        self._added_event_count += result.event_count
        self.unsaved_seconds += result.duration_seconds
        if not had_width:
            self._save_selected_width()
        return self._run.save_update(self.model, result.update)

    def _save_selected_width(self) -> None:
        if not self._estimator.width:
            return
        self._run.save_selected_parameters(self._estimator.width, self._setup.selected_half_life)
        if not self._context.has_multiple_streams:
            self._log_window_settings()

    def _log_window_settings(self) -> None:
        logger.info("%s", log_messages.describe_window_settings(self._setup, self._settings, self._has_datetimes))

    def _log_detector_state(self) -> None:
        logger.info("%s", log_messages.describe_detector_state(self._setup, self._settings, self._has_datetimes))


def _drop_late_events(events: pa.Table) -> pa.Table:
    return events.filter(pc.invert(events["late"]))


def _count_by_reason(events: pa.Table) -> Counter[str | None]:
    reasons = pc.if_else(events["late"], LATE_REASON, events["excluded"])
    return Counter({row["values"]: row["counts"] for row in pc.value_counts(reasons).to_pylist()})
