"""Moving-window fits (Meijerink-Bosman, Leenders and Mulder 2022, Algorithm 1), for stored and live histories."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from remwatch.engine.data.period import Period, to_decimal_fraction
from remwatch.engine.errors import LimitExceededError
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.bayes_factor import ChangeTest
from remwatch.engine.inference.fit import Fit, fit_consecutive_periods
from remwatch.engine.inference.jobs import FITS_PER_JOB, Executor, Job, run_on_threads

MAX_WINDOWS = 1_000_000
# Of a gap between events, only this many windows are fitted and reported.
MAX_WINDOWS_PER_GAP = 10_000
# A gap in which this many events were expected is an outage, not chance.
MIN_OUTAGE_EVENTS = 30
DEFAULT_WIDTH_EVENTS = 1000
# A history with fewer events than that is divided into this many widths.
SHORT_HISTORY_WIDTHS = 3


class WindowBounds(NamedTuple):
    """The exact begin and end times of a window."""

    begin: Fraction
    end: Fraction


@dataclass(frozen=True)
class Window:
    """A fitted window.

    Attributes:
        end: The nominal end, which may be after the end of observation.
        events_before_begin: The number of events in the whole history before `begin`.
        events_before_end: The number of events in the whole history before `end`.
        has_outage: Whether the window has a gap between events that is too long to be chance.
    """

    index: int
    begin: float
    end: float
    fit: Fit
    events_before_begin: int
    events_before_end: int
    has_outage: bool


@dataclass(frozen=True)
class WindowTest:
    """The change test whose segments are `windows`: adjacent windows that do not overlap, oldest first."""

    windows: list[Window]
    test: ChangeTest


class MovingWindowFitter:
    """Fits windows of a fixed width in order, each once.

    Window i begins at `begin + i * step`, where `step` is `width * (1 - overlap)`.

    Attributes:
        next_index: The index of the first window that has not been fitted or skipped.
    """

    def __init__(self, timeline: Timeline, begin: float, width: Fraction, overlap: Fraction) -> None:
        self.timeline = timeline
        self.width = width
        self.step = width * (1 - overlap)
        self.next_index = 0
        self._begin = to_decimal_fraction(begin)
        self._last_fit: Fit | None = None
        self._last_event_time = begin  # before the next window

    def get_bounds(self, index: int) -> WindowBounds:
        """Return the bounds of window `index`."""
        begin = self._begin + index * self.step
        return WindowBounds(begin, begin + self.width)

    def count_windows_ending_before(self, time: float) -> int:
        """Return the number of windows that end before `time`."""
        window_count = max(0, math.ceil((to_decimal_fraction(time) - self._begin - self.width) / self.step))
        # Event times are compared with bounds rounded to floats, so this count must use the rounded bounds too.
        if window_count and float(self.get_bounds(window_count - 1).end) >= time:
            return window_count - 1
        return window_count

    def count_windows_covering(self, observation: Period) -> int:
        """Return the number of windows up to and including the first that reaches the end of `observation`."""
        return self.count_windows_ending_before(observation.end) + 1

    def fit_windows(
        self, stop_index: int, observation: Period, executor: Executor = run_on_threads
    ) -> Iterator[Window]:
        """Fit and yield the windows from `next_index` up to `stop_index`, clipped to `observation`."""
        if stop_index <= self.next_index:
            return
        index_ranges = self._skip_long_gaps(stop_index)
        check_window_limit(sum(map(len, index_ranges)))
        # Jobs are aligned to multiples of their size, so warm starts do not depend on how the calls are batched.
        job_indices = groupby(chain(*index_ranges), lambda index: index // FITS_PER_JOB)
        jobs = [self._build_job(list(indices), observation) for _, indices in job_indices]
        for windows in executor(self.timeline, jobs):
            self._last_fit = windows[-1].fit
            yield from windows
        self.next_index = stop_index

    def _build_job(self, indices: list[int], observation: Period) -> Job[list[Window]]:
        bounds = {index: self.get_bounds(index) for index in indices}
        continues_earlier_job = indices[0] % FITS_PER_JOB != 0
        warm_start = self._last_fit if continues_earlier_job else None
        begin = float(bounds[indices[0]].begin)
        end = float(bounds[indices[-1]].end)
        return Job(begin, end, partial(_fit_window_sequence, observation, bounds, warm_start))

    def _skip_long_gaps(self, stop_index: int) -> list[range]:
        """Return the ranges of window indices to fit before `stop_index`, at most `MAX_WINDOWS_PER_GAP` per gap.

        Without this limit, one wrong timestamp or a long outage would add millions of empty windows.
        """
        new_times = self.timeline.get_distinct_event_times(float(self.get_bounds(self.next_index).begin), math.inf)
        times = np.concatenate([[self._last_event_time], new_times, [math.inf]])
        next_begin = float(self.get_bounds(stop_index).begin)
        self._last_event_time = times[times < next_begin].max(initial=self._last_event_time)

        index_ranges = []
        start_index = self.next_index
        for gap_index in np.flatnonzero(np.diff(times) > MAX_WINDOWS_PER_GAP * float(self.step)):
            gap_begin, gap_end = times[gap_index : gap_index + 2]
            first_skipped = math.floor((to_decimal_fraction(gap_begin) - self._begin) / self.step) + MAX_WINDOWS_PER_GAP
            index_ranges.append(range(start_index, min(first_skipped, stop_index)))
            first_after_gap = self.count_windows_ending_before(gap_end) if gap_end < math.inf else stop_index
            start_index = max(start_index, first_skipped, first_after_gap)
        return [*index_ranges, range(start_index, stop_index)]


def _fit_window_sequence(
    observation: Period, bounds_by_index: dict[int, WindowBounds], warm_start: Fit | None, timeline: Timeline
) -> list[Window]:
    periods = [observation.get_subperiod(*bounds) for bounds in bounds_by_index.values()]
    fits = fit_consecutive_periods(timeline, periods, warm_start)
    windows = []
    for (index, bounds), period, fit in zip(bounds_by_index.items(), periods, fits, strict=True):
        begin, end = float(bounds.begin), float(bounds.end)
        window = Window(
            index,
            begin,
            end,
            fit,
            events_before_begin=timeline.count_events_before(begin),
            events_before_end=timeline.count_events_before(end),
            has_outage=_has_outage(timeline, period),
        )
        windows.append(window)
    return windows


def _has_outage(timeline: Timeline, period: Period) -> bool:
    """Return whether the rate in the rest of `period` predicts over `MIN_OUTAGE_EVENTS` events in its longest gap."""
    times = timeline.get_distinct_event_times(period.begin, period.end)
    gaps = timeline.compute_exposures(np.concatenate([[period.begin], times, [period.end]]))
    longest_gap = gaps.max()
    return bool(longest_gap * len(times) > MIN_OUTAGE_EVENTS * (gaps.sum() - longest_gap))


def check_window_limit(window_count: int) -> None:
    """Raise `LimitExceededError` if `window_count` exceeds `MAX_WINDOWS`."""
    if window_count > MAX_WINDOWS:
        raise LimitExceededError(
            f"The period has {window_count:,} windows of this width; the limit is {MAX_WINDOWS:,}. Choose a larger "
            "width (with a unit, as in 6h, it is converted to seconds), or check for a timestamp far from the others."
        )


def choose_default_width(history: EventHistory) -> Fraction | None:
    """Return the rounded duration of the first `DEFAULT_WIDTH_EVENTS` events, or None until that is known.

    It depends only on the start of the stream, so that a live run and a stored history get the same windows.
    """
    timeline = history.timeline
    if history.begin == math.inf:  # no event has passed the watermark yet
        return None
    stop_event = timeline.count_events_before(history.begin) + DEFAULT_WIDTH_EVENTS
    last_spell = timeline.spells[:]["first_event"].searchsorted(stop_event) - 1
    first_spell_after_begin = timeline.find_spell(history.begin, after_events=True)
    end = timeline.spell_ends[max(last_spell, first_spell_after_begin) :][0]
    if end < math.inf:
        return round_width(end - history.begin)
    length = history.get_observation_period().length
    if history.is_closed and length > 0:
        return round_width(float(length) / SHORT_HISTORY_WIDTHS)
    return None


def round_width(width: float) -> Fraction:
    """Round `width` to two significant digits."""
    return Fraction(f"{width:.1e}")
