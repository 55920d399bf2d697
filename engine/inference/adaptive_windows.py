"""Data-driven window widths (Meijerink-Bosman, Leenders and Mulder 2022, Algorithm 2).

Around each centre, a window grows from the minimum width until a change test finds a change or the window reaches a
bound of the observation period. The candidate with the largest Bayes factor is selected.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import islice

import numpy as np

from remwatch.engine.data.period import Period, to_decimal_fraction
from remwatch.engine.errors import SettingsError
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.bayes_factor import LOG_BF_CHANGE_THRESHOLD, ChangeTest, split_into_segments
from remwatch.engine.inference.bayes_factor_approximation import ApproximateLogBf, approximate_log_bfs
from remwatch.engine.inference.fit import Fit, build_failed_fit, fit_period
from remwatch.engine.inference.fit_status import FitStatus
from remwatch.engine.inference.jobs import Executor, Job, run_on_threads
from remwatch.engine.inference.likelihood import build_likelihood
from remwatch.engine.inference.moving_windows import WindowBounds, check_window_limit
from remwatch.engine.runtime.thread_pool import split_range

SEGMENTS_PER_TEST = 3
# Centres are `min_width` / STEPS_PER_MIN_WIDTH apart, and a window grows by as much on each side.
STEPS_PER_MIN_WIDTH = 3
# Adjacent centres share segments and warm starts, so they are searched in one job.
CENTERS_PER_JOB = 32
# Approximation starts once a centre needs more candidates than this.
MIN_CANDIDATES_FOR_APPROXIMATION = 3
# When candidate n has no approximation, this multiple of n candidates per centre is approximated.
APPROXIMATION_LOOKAHEAD_FACTOR = 8
# An approximation decides a test only if it is this many error bounds from the threshold.
MIN_ERROR_BOUNDS_FROM_THRESHOLD = 3

# The warm-start slot of fits to a whole window. The slots of its segments are their indices.
_WHOLE_WINDOW_SLOT = SEGMENTS_PER_TEST


@dataclass(frozen=True)
class Candidate:
    """A tested window.

    Attributes:
        log_bf: The joint log Bayes factor; NaN if a segment has no estimate.
        error_bound: The bound on the error of `log_bf` if that is approximate, and 0 if it is exact.
    """

    period: Period
    log_bf: float
    status: str
    error_bound: float = 0.0

    @property
    def max_log_bf(self) -> float:
        """The upper bound on the log Bayes factor; minus infinity if the test failed."""
        return -math.inf if math.isnan(self.log_bf) else self.log_bf + self.error_bound


@dataclass(frozen=True)
class AdaptiveWindow:
    """The candidates around one centre, and the selected one with its fit: the narrowest, if all tests failed."""

    center: float
    candidates: list[Candidate]
    selected: Candidate
    fit: Fit

    @property
    def is_unstable(self) -> bool:
        """Whether the effects change even within the selected window."""
        return self.selected.log_bf < LOG_BF_CHANGE_THRESHOLD


def list_window_centers(observation: Period, min_width: Fraction) -> list[Fraction]:
    """Return the equally spaced centres whose windows of `min_width` lie within `observation`."""
    spacing = min_width / STEPS_PER_MIN_WIDTH
    center_count = math.floor((observation.length - min_width) / spacing) + 1
    if center_count < 1:
        raise SettingsError(
            f"`min_width` ({float(min_width):g}) is longer than the period ({float(observation.length):g})."
        )
    check_window_limit(center_count)
    first_center = to_decimal_fraction(observation.begin) + min_width / 2
    return [first_center + index * spacing for index in range(center_count)]


def fit_adaptive_windows(
    timeline: Timeline,
    observation: Period,
    min_width: Fraction,
    executor: Executor = run_on_threads,
    *,
    allow_approximation: bool = True,
) -> Iterator[AdaptiveWindow]:
    """Yield the selected window of at least `min_width` around each centre in `observation`.

    With `allow_approximation`, tests that cannot affect the selection are approximated if the plan permits that.
    """
    all_centers = list_window_centers(observation, min_width)
    begin, end = to_decimal_fraction(observation.begin), to_decimal_fraction(observation.end)
    use_approximation = allow_approximation and timeline.plan.approximates_bayes_factors
    jobs = []
    for job_range in split_range(len(all_centers), CENTERS_PER_JOB):
        centers = all_centers[job_range]
        # A window grows until one side reaches a bound, so the other side gets at most one step further than that.
        job_begin = max(begin, 2 * centers[0] - end - min_width)
        job_end = min(end, 2 * centers[-1] - begin + min_width)
        search = partial(_search_widths, observation, min_width, centers, use_approximation)
        jobs.append(Job(float(job_begin), float(job_end), search))
    for windows in executor(timeline, jobs):
        yield from windows


def _search_widths(
    observation: Period, min_width: Fraction, centers: list[Fraction], use_approximation: bool, timeline: Timeline
) -> list[AdaptiveWindow]:
    return list(_WidthSearch(timeline, observation, min_width, centers).select_windows(use_approximation))


class _WidthSearch:
    """The search around adjacent centres, which share a cache of fits and of approximate tests."""

    def __init__(self, timeline: Timeline, observation: Period, min_width: Fraction, centers: list[Fraction]) -> None:
        self._timeline = timeline
        self._observation = observation
        self._min_width = min_width
        self._remaining_centers = deque(centers)
        self._fits: dict[Period, Fit] = {}
        self._warm_starts: dict[int, Fit] = {}  # the last successful fit in each slot
        self._approximations: dict[WindowBounds, ApproximateLogBf] = {}

    def select_windows(self, use_approximation: bool) -> Iterator[AdaptiveWindow]:
        """Yield the selected window of each centre."""
        while self._remaining_centers:
            center = self._remaining_centers[0]
            yield self._select_window(center, self._test_candidates(center, use_approximation))
            self._remaining_centers.popleft()

    def _select_window(self, center: Fraction, candidates: list[Candidate]) -> AdaptiveWindow:
        tested = [candidate for candidate in candidates if not math.isnan(candidate.log_bf)]
        if tested:
            selected = max(tested, key=lambda candidate: candidate.log_bf)
            fit = self._fit_period(selected.period, _WHOLE_WINDOW_SLOT)
        else:
            selected = candidates[0]
            event_count = build_likelihood(self._timeline, selected.period).event_count
            fit = build_failed_fit(self._timeline.model, event_count, FitStatus.NO_TESTABLE_WIDTH, selected.status)
        return AdaptiveWindow(float(center), candidates, selected, fit)

    def _test_candidates(self, center: Fraction, use_approximation: bool) -> list[Candidate]:
        """Test growing windows around `center`, up to the first with a change.

        A test is exact if its error could affect where the search stops or which candidate is selected.
        """
        all_bounds = []
        candidates = []
        for index, bounds in enumerate(self._generate_bounds(center)):
            approximated = self._test_approximately(bounds, index) if use_approximation else None
            candidate = approximated or self._test_exactly(bounds)
            all_bounds.append(bounds)
            candidates.append(candidate)
            if candidate.log_bf < LOG_BF_CHANGE_THRESHOLD:
                break

        # Replace approximations by exact tests until the candidate with the highest upper bound is exact.
        while True:
            best_index = max(range(len(candidates)), key=lambda index: candidates[index].max_log_bf)
            best = candidates[best_index]
            if not best.error_bound:
                return candidates
            candidates[best_index] = self._test_exactly(all_bounds[best_index])
            is_within_bound = abs(candidates[best_index].log_bf - best.log_bf) <= best.error_bound
            if not is_within_bound:
                return self._test_candidates(center, use_approximation=False)

    def _test_approximately(self, bounds: WindowBounds, candidate_index: int) -> Candidate | None:
        """Return the approximate test of `bounds`, or None if it does not clearly show whether there is a change."""
        if candidate_index >= MIN_CANDIDATES_FOR_APPROXIMATION and bounds not in self._approximations:
            self._cache_approximations(candidate_index)
        if bounds not in self._approximations:
            return None
        log_bf, error_bound = self._approximations[bounds]
        if MIN_ERROR_BOUNDS_FROM_THRESHOLD * error_bound < abs(log_bf - LOG_BF_CHANGE_THRESHOLD):
            return Candidate(self._observation.get_subperiod(*bounds), log_bf, FitStatus.OK.value, error_bound)
        return None

    def _cache_approximations(self, tested_count: int) -> None:
        """Approximate the first candidates of all remaining centres; the current one has `tested_count` tests."""
        candidate_count = APPROXIMATION_LOOKAHEAD_FACTOR * tested_count
        all_bounds = [
            bounds
            for center in self._remaining_centers
            for bounds in islice(self._generate_bounds(center), candidate_count)
        ]
        *_, widest_tested = islice(self._generate_bounds(self._remaining_centers[0]), tested_count)
        expansion_fit = self._fit_period(self._observation.get_subperiod(*widest_tested), _WHOLE_WINDOW_SLOT)
        if not expansion_fit.is_ok:
            self._approximations.update(dict.fromkeys(all_bounds, ApproximateLogBf(0.0, error_bound=math.inf)))
            return
        tests = [self._split_window(bounds) for bounds in all_bounds]
        _baseline, coefficients = np.split(expansion_fit.estimates, [1])
        approximations = approximate_log_bfs(self._timeline, tests, coefficients)
        self._approximations.update(zip(all_bounds, approximations, strict=True))

    def _generate_bounds(self, center: Fraction) -> Iterator[WindowBounds]:
        """Yield growing windows around `center`. The last is clipped to the observation period."""
        min_time, max_time = to_decimal_fraction(self._observation.begin), to_decimal_fraction(self._observation.end)
        begin = center - self._min_width / 2
        end = center + self._min_width / 2
        step = self._min_width / STEPS_PER_MIN_WIDTH
        for _ in range(math.ceil(min(begin - min_time, max_time - end) / step)):
            yield WindowBounds(begin, end)
            begin -= step
            end += step
        yield WindowBounds(max(min_time, begin), min(max_time, end))

    def _split_window(self, bounds: WindowBounds) -> list[Period]:
        return split_into_segments(self._timeline, self._observation, bounds.begin, bounds.end, SEGMENTS_PER_TEST)

    def _test_exactly(self, bounds: WindowBounds) -> Candidate:
        fits = []
        for segment_index, segment in enumerate(self._split_window(bounds)):
            fit = self._fit_period(segment, segment_index)
            fits.append(fit)
            if not fit.is_ok:
                break
        test = ChangeTest(fits)
        return Candidate(self._observation.get_subperiod(*bounds), test.compute_joint_log_bf(), test.status)

    def _fit_period(self, period: Period, slot: int) -> Fit:
        """Return the cached fit of `period`. A new fit starts from the last one in `slot`, which overlaps it."""
        if period not in self._fits:
            self._fits[period] = fit_period(self._timeline, period, self._warm_starts.get(slot))
        fit = self._fits[period]
        if fit.is_ok:
            self._warm_starts[slot] = fit
        return fit
