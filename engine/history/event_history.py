"""The event history: orders incoming events and applies them to a timeline, for batch analyses and the monitor."""

import math
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from remwatch.engine.data.events import EVENT_SCHEMA, find_end_without_outliers, get_max_time
from remwatch.engine.data.period import Period
from remwatch.engine.data.population import Population
from remwatch.engine.data.reorder_buffer import ReorderBuffer
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.model.specification import Model
from remwatch.engine.state.dtypes import EVENT
from remwatch.engine.state.store import StateStore
from remwatch.engine.summation.base import SummationPlan
from remwatch.engine.summation.selection import EXACT_WORKLOAD, select_plan

# With `ties='spread'`, events that share a timestamp are spaced out over at most this duration, in time units.
MAX_TIE_SPREAD = 1


class EventHistory:
    """A stream of events between named actors, applied in time order to `timeline`.

    Events may arrive in batches of any size, and results do not depend on the batch boundaries. Events that the actor
    index excludes are skipped.

    Attributes:
        first_time: The time of the first event that was released from the queue; infinity before that.
        last_time: The time of the last such event; minus infinity before that.
    """

    def __init__(
        self,
        model: Model,
        population: Population,
        begin: float | None = None,
        end: float | None = None,
        roles: Collection[int] = (),
        plan: SummationPlan | None = None,
    ) -> None:
        """Create an empty history that is observed from `begin` to `end`, by default from the first to the last event.

        For each of `roles` (`SENDER`, `RECEIVER`), dyads with different actors in that role never share a state row.
        `plan` must have been selected for `model`. By default the sums are exact.
        """
        self.model = model
        self.plan = plan or select_plan(model, population, EXACT_WORKLOAD)
        state = StateStore(model, population, roles, self.plan.strategy.row_layout, self.plan.config.state)
        self.timeline = Timeline(state, self.plan)
        self.reorder_buffer = ReorderBuffer(model.directed, keeps_row_order=model.ties != "together")
        self.actor_index = self.timeline.state.actor_index
        self.first_time = math.inf
        self.last_time = -math.inf
        self._begin = begin
        self._end = end

    @property
    def is_closed(self) -> bool:
        """Whether the end of the stream has been reached."""
        return self.reorder_buffer.watermark == math.inf

    @property
    def begin(self) -> float:
        """The time at which observation begins."""
        return float(self.first_time if self._begin is None else self._begin)

    def add_events(self, events: pa.Table, watermark: float | None = None) -> None:
        """Queue `events`, and apply all queued events before `watermark`, by default the last time in `events`."""
        self.reorder_buffer.add_events(events)
        if watermark is None:
            watermark = get_max_time(events)
        released = self._drop_excluded(self.reorder_buffer.release_events(self._delay_watermark_for_ties(watermark)))
        if len(released):
            self.first_time = min(self.first_time, released["time"][0].as_py())

        step_builder = self.timeline.state.step_builder
        calendar_range = self._get_calendar_range(released)
        event_steps = step_builder.build_event_steps(released, self.reorder_buffer.watermark)
        steps = step_builder.merge_steps(event_steps, released, self.reorder_buffer.watermark, calendar_range)
        self.last_time = steps["time"][steps["action"] == EVENT].max(initial=self.last_time)
        if self._end is not None:
            steps = steps[: steps["time"].searchsorted(self._end, "right")]
        if len(steps):
            self.timeline.apply_steps(steps)

    def close(self, last_events: pa.Table | None = None) -> None:
        """End the stream with `last_events`, and apply all queued events."""
        self.add_events(EVENT_SCHEMA.empty_table() if last_events is None else last_events, math.inf)

    def drop_timestamp_outliers(self) -> int:
        """Drop the queued events whose times are implausibly far after all others, and return their number."""
        queued = self.reorder_buffer.pending_events
        if not len(queued):
            return 0
        queued_times = queued["time"].to_numpy()
        distinct_times = np.unique(np.append(queued_times, self.last_time))
        last_times = distinct_times[distinct_times > -math.inf].tolist()
        event_count = self.timeline.events.stop + len(queued)
        end = find_end_without_outliers(min(self.first_time, last_times[0]), last_times, event_count)
        self.reorder_buffer.pending_events = queued.filter(queued_times <= end)
        return len(queued) - len(self.reorder_buffer.pending_events)

    def get_observation_period(self) -> Period:
        """Return the observation period, which extends to the watermark until the history is closed."""
        last_time = self.last_time if self.is_closed else self.reorder_buffer.watermark
        return build_observation_period(self.model, self._begin, self._end, self.first_time, last_time)

    def _drop_excluded(self, events: pa.Table) -> pa.Table:
        exclusion_reasons = self.actor_index.find_exclusion_reasons(events)
        if exclusion_reasons.null_count == len(events):
            return events
        return events.filter(exclusion_reasons.is_null())

    def _delay_watermark_for_ties(self, watermark: float) -> float:
        """Return `watermark`, or the last timestamp before it if that timestamp's ties cannot be spread yet.

        Spreading needs the next timestamp, unless that is known to be at least `MAX_TIE_SPREAD` later.
        """
        if self.model.ties != "spread":
            return watermark
        times = self._drop_excluded(self.reorder_buffer.pending_events)["time"].to_numpy()
        last_time = times[times < watermark].max(initial=-math.inf)
        return float(last_time) if last_time + MAX_TIE_SPREAD > watermark else watermark

    def _get_calendar_range(self, released: pa.Table) -> tuple[float, float]:
        """Return the time range in which calendar covariates are needed once `released` has been applied."""
        begin = min(self.first_time, self.begin)
        if self._end is not None:
            return begin, math.nextafter(self._end, math.inf)
        if self.is_closed:
            return begin, max(self.last_time, get_max_time(released)) + MAX_TIE_SPREAD
        return begin, self.reorder_buffer.watermark


def build_observation_period(
    model: Model, begin: float | None, end: float | None, first_time: float, last_time: float
) -> Period:
    """Return the period from `begin` to `end`, which default to the data's `first_time` and `last_time`."""
    return Period(
        float(first_time if begin is None else begin),
        float(last_time if end is None else end),
        # Without `begin` the first event's waiting time is unknown, so the interval likelihood cannot include it.
        includes_begin=begin is not None or not model.has_baseline,
        includes_end=end is None or end >= last_time,
    )
