"""The timeline: the spells and events that a state store has passed through, from which likelihoods are built."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from remwatch.engine.data.interval_sets import IntervalSet, intersect_bounds, measure_length_before
from remwatch.engine.data.period import Period
from remwatch.engine.model.opcodes import NONE, RECEIVER, SENDER
from remwatch.engine.runtime.arrays import AppendBuffer, Floats, Ints, Records
from remwatch.engine.state.dtypes import EVENT, SPELL
from remwatch.engine.state.risk_set_view import RiskSet
from remwatch.engine.state.store import StateStore
from remwatch.engine.summation.base import Eviction, RowAccess, SummationPlan, TimelineBuffers

# An event that is not `counted` updates the statistics, but is part of no likelihood ("history only").
TIMELINE_EVENT_DTYPE = np.dtype([("message", "i8"), ("actors", "i4", 2), ("counted", "?")])


class Timeline:
    """The sequence of spells of one stream, with its events and their statistics.

    A spell is an interval without a change of state. It ends at a timestamp with events, or at another change such as
    an actor leaving. The last spell is open and ends at infinity. Under the choice likelihood, each sender at a
    timestamp has a separate spell.

    Spell and event indices count from the start of the stream, and stay valid after `evict_before`.

    Attributes:
        plan: How the risk sets are summed. `state` has the row layout of its strategy.
        summation: The instance of that strategy.
        spells: One `SPELL` record per spell.
        spell_ends: The end time of each spell, contiguous for binary search.
        events: One `TIMELINE_EVENT_DTYPE` record per event.
        observed: Shape (events, statistics). The statistics of each event's dyad; 0 for history-only events.
    """

    def __init__(self, state: StateStore, plan: SummationPlan) -> None:
        self.plan = plan
        self.state = state
        self.model = state.model
        self.spell_ends = AppendBuffer(np.float64)
        self.spells = AppendBuffer(SPELL)
        self.events = AppendBuffer(TIMELINE_EVENT_DTYPE)
        self.observed = AppendBuffer(np.float64, len(self.model.statistics))
        self.summation = plan.strategy(state, TimelineBuffers(self.spells, self.events, self.observed), plan)
        self._last_event_time = -math.inf

        self.spell_ends.append(np.array([math.inf]))
        self.spells.append(state.initial_mark)
        self.spells[:]["end"] = math.inf
        self.summation.append_spells(0, np.zeros(0, np.int64))

    @property
    def row_count(self) -> int:
        """The number of state rows in the risk set of the open spell."""
        return int(self.spells[:]["row_count"][-1])

    def apply_steps(self, steps: Records) -> None:
        """Apply `steps` to the state store and record their spells and events.

        The steps are in time order, and the steps of one timestamp are never split across calls.
        """
        for chunk, probes in self.summation.iterate_batches(steps):
            self._apply_chunk(chunk, probes)

    def find_spell(self, time: float, after_events: bool = False) -> int:
        """Return the index of the first spell that ends at or after `time`; with `after_events`, strictly after."""
        return self.spell_ends.start + int(self.spell_ends[:].searchsorted(time, "right" if after_events else "left"))

    def find_spell_range(self, period: Period) -> tuple[int, int]:
        """Return the range `start:stop` of the spells that end in `period`. Spell `stop` contains the period's end."""
        start = self.find_spell(period.begin, after_events=not period.includes_begin)
        stop = self.find_spell(period.end, after_events=period.includes_end)
        return start, max(start, stop)

    def count_events_before(self, time: float, inclusive: bool = False) -> int:
        """Return the number of events before `time`; with `inclusive`, up to and including it."""
        return self._get_first_event(self.find_spell(time, after_events=inclusive))

    def find_event_spells(self, event_indices: Ints) -> Ints:
        """Return the index of the spell that each of `event_indices` ends."""
        return self.spells.start + self.spells[:]["first_event"].searchsorted(event_indices, "right") - 1

    def get_event_times(self, event_indices: Ints) -> Floats:
        """Return the time of each of `event_indices`."""
        return self.spell_ends.take(self.find_event_spells(event_indices))

    def get_distinct_event_times(self, begin: float, end: float) -> Floats:
        """Return the distinct event times in [`begin`, `end`), in ascending order."""
        spell_range = slice(self.find_spell(begin), self.find_spell(end))
        return np.unique(self.spell_ends[spell_range][self.spells[spell_range]["event_count"] > 0])

    def generate_risk_sets(self, spell_indices: Ints) -> Iterator[RiskSet]:
        """Yield the risk set of each of the ascending `spell_indices`. The plan must support `RowAccess`."""
        assert isinstance(self.summation, RowAccess), "The workload of the plan did not require RowAccess."
        return self.summation.iterate_risk_sets(spell_indices)

    def get_at_risk_bounds(self, begin: float, end: float, interval_sets: Sequence[IntervalSet] = ()) -> Floats | None:
        """Return the parts of [`begin`, `end`] that are not idle and lie in all `interval_sets`.

        The result alternates the begin and end times of those parts. It is None if nothing restricts the time at risk.
        """
        restrictions = [intervals.get_bounds(begin, end) for intervals in (*self.model.observed, *interval_sets)]
        if self.model.longest_gap < math.inf:
            restrictions.append(self._get_non_idle_bounds(begin, end))
        if not restrictions:
            return None
        return reduce(intersect_bounds, restrictions, np.array([begin, end]))

    def compute_exposures(self, breakpoints: Floats, interval_sets: Sequence[IntervalSet] = ()) -> Floats:
        """Return the time at risk within `interval_sets` between each two consecutive `breakpoints`."""
        at_risk_bounds = self.get_at_risk_bounds(breakpoints[0], breakpoints[-1], interval_sets)
        if at_risk_bounds is None:
            return np.diff(breakpoints)
        return np.diff(measure_length_before(at_risk_bounds, breakpoints))

    def evict_before(self, time: float) -> None:
        """Free the spells and events that only periods beginning before `time` would need.

        The change log is freed too only if the plan supports `Eviction`.
        """
        spell_index = self.find_spell(time)
        event_index = self._get_first_event(spell_index)
        if isinstance(self.summation, Eviction):
            self.summation.evict_before(spell_index)
        self.events.evict_before(event_index)
        self.observed.evict_before(event_index)
        self.spell_ends.evict_before(spell_index)
        self.spells.evict_before(spell_index)

    def _get_first_event(self, spell_index: int) -> int:
        return int(self.spells[spell_index : spell_index + 1]["first_event"][0])

    def _get_non_idle_bounds(self, begin: float, end: float) -> Floats:
        """Return the bounds of the intervals that are at most `longest_gap` after an event, or before the first."""
        spells = self.spells[self.find_spell(begin) : self.find_spell(end) + 1]
        spell_begins = np.append(begin, spells["end"][:-1])
        idle_begins = np.maximum(spells["previous_event_time"] + self.model.longest_gap, spell_begins)
        has_idle_time = (spells["first_event"] > 0) & (idle_begins < spells["end"])
        return np.append(-math.inf, np.column_stack([idle_begins, spells["end"]])[has_idle_time])

    def _apply_chunk(self, steps: Records, probes: Records) -> None:
        # `marks` and the arrays derived below have one entry per step, and a last one for the new open spell.
        marks = self.state.apply_steps(steps, probes=probes)
        is_event = steps["action"] == EVENT
        times = np.append(steps["time"], math.inf)
        ends_spell = np.append(steps["ends_spell"], True)

        event_times = np.where(is_event, steps["time"], -math.inf)
        last_event_times = np.maximum.accumulate(np.append(self._last_event_time, event_times))
        # Simultaneous steps share the previous event time of the first among them.
        group_starts = np.maximum.accumulate(np.where(ends_spell, np.arange(len(ends_spell)), 0))
        previous_times = last_event_times[group_starts]
        has_previous = previous_times > -math.inf
        self._last_event_time = last_event_times[-1]
        if self.model.likelihood == "choice":
            ends_spell[1:-1] |= is_event[1:] & (np.diff(steps["sender"]) != 0)

        spells = marks[ends_spell]
        spells["end"] = times[ends_spell]
        spells["previous_event_time"] = np.where(has_previous, previous_times, 0.0)[ends_spell]
        spells["first_event"] = self.events.stop + np.append(0, is_event.cumsum())[ends_spell]
        spells["event_count"][:-1] = np.diff(spells["first_event"])
        first_spell = self._replace_open_spell(spells)

        ends_idle_gap = times > np.where(has_previous, previous_times, math.inf) + self.model.longest_gap
        is_included = steps["is_outcome"] & ~ends_idle_gap[:-1]
        event_rows = np.where(is_included, marks["row"][:-1], NONE)[is_event].astype(np.int64)
        self._append_events(steps[is_event], event_rows)
        self.summation.append_spells(first_spell, event_rows)

    def _replace_open_spell(self, spells: Records) -> int:
        """Overwrite the open spell with the first of `spells`, append the others, and return the first one's index."""
        first_spell = self.spells.stop - 1
        self.spells.grow(len(spells) - 1)
        self.spells[first_spell:][:] = spells
        self.spell_ends.grow(len(spells) - 1)
        self.spell_ends[first_spell:][:] = spells["end"]
        return first_spell

    def _append_events(self, event_steps: Records, event_rows: Ints) -> None:
        events = self.events.grow(len(event_steps))
        events["message"] = event_steps["message"]
        events["counted"] = event_rows != NONE
        events["actors"][:, SENDER] = event_steps["sender"]
        events["actors"][:, RECEIVER] = event_steps["receiver"]
