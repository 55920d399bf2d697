"""The simulation study of Meijerink-Bosman, Leenders and Mulder (2022): one replication, and a summary of many."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from remwatch.engine.data.events import build_event_table
from remwatch.engine.data.period import Period
from remwatch.engine.data.population import Population
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.adaptive_windows import fit_adaptive_windows
from remwatch.engine.inference.bayes_factor import run_change_tests
from remwatch.engine.inference.fit import Z_95, Fit, fit_period
from remwatch.engine.inference.moving_windows import MovingWindowFitter
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Floats
from remwatch.engine.simulation.simulator import ParameterFunction, simulate_events

SEGMENT_COUNTS = range(2, 11)
_MIN_ADAPTIVE_WIDTH = Fraction(1000)
_WINDOW_OVERLAP = Fraction(2, 3)

# The estimation methods: one fit of all events, adaptive windows, and moving windows of three fixed widths
STATIC = "static"
DATA_DRIVEN = "data-driven"
WINDOW_WIDTHS = {"large": 4000, "medium": 2000, "small": 1000}


class WindowSeries(NamedTuple):
    """One method's windows in one replication.

    `estimates` and `standard_errors` have the shape (windows, effects), and are NaN where the fit failed.
    """

    centers: Floats
    widths: Floats
    estimates: Floats
    standard_errors: Floats


class ReplicationResult(NamedTuple):
    """The results of one replication: a log Bayes factor for each of `SEGMENT_COUNTS`, and each method's windows."""

    log_bayes_factors: Floats
    series_by_method: dict[str, WindowSeries]


def run_replication(
    model: Model, population: Population, get_parameters: ParameterFunction, event_count: int, seed: Sequence[int]
) -> ReplicationResult:
    """Simulate `event_count` events from `model`, and analyze them with every method."""
    events = simulate_events(model, population, get_parameters, event_count, 0.0, np.random.default_rng(seed))
    times, senders, receivers = zip(*events, strict=True)
    history = EventHistory(model, population, begin=0.0)
    history.close(build_event_table(time=times, sender=senders, receiver=receivers))
    timeline = history.timeline
    period = history.get_observation_period()

    fixed_series = {method: _fit_moving_windows(timeline, period, width) for method, width in WINDOW_WIDTHS.items()}
    adaptive_series = _fit_adaptive_windows(timeline, period)
    # The static fit is repeated at the adaptive windows' centers, so that it is compared with the truth there.
    centers = adaptive_series.centers.tolist()
    static_series = _build_series(centers, [period.end] * len(centers), [fit_period(timeline, period)] * len(centers))
    log_bayes_factors = np.array(
        [test.compute_joint_log_bf() for test in run_change_tests(timeline, period, SEGMENT_COUNTS)]
    )
    return ReplicationResult(log_bayes_factors, {STATIC: static_series, **fixed_series, DATA_DRIVEN: adaptive_series})


@dataclass(frozen=True)
class MethodSummary:
    """One method's results over many replications, at the window centers that at least half of them reach.

    Attributes:
        centers: Shape (centers,).
        widths: Shape (replications, centers); NaN beyond the end of a replication.
        estimates: Shape (replications, centers, effects); NaN where there is no estimate.
        standard_errors: The same shape as `estimates`.
        true_parameters: Shape (centers, effects).
    """

    centers: Floats
    widths: Floats
    estimates: Floats
    standard_errors: Floats
    true_parameters: Floats

    @classmethod
    def from_series(cls, all_series: Sequence[WindowSeries], get_parameters: ParameterFunction) -> MethodSummary:
        """Summarize `all_series`, one per replication, whose true parameters `get_parameters` returns."""
        centers_by_length = sorted((series.centers for series in all_series), key=len)
        centers = centers_by_length[(len(all_series) - 1) // 2]
        return cls(
            centers,
            _stack_padded([series.widths for series in all_series], len(centers)),
            _stack_padded([series.estimates for series in all_series], len(centers)),
            _stack_padded([series.standard_errors for series in all_series], len(centers)),
            np.array([get_parameters(center, 1) for center in centers]),
        )

    @property
    def bias(self) -> Floats:
        """The mean estimate minus the true value, per center and effect (Equation 13 of the paper)."""
        return np.asarray(np.nanmean(self.estimates, axis=0) - self.true_parameters)

    @property
    def rms_standard_error(self) -> Floats:
        """The root mean square of the standard errors, per center and effect (Equation 14 of the paper)."""
        return np.asarray(np.sqrt(np.nanmean(self.standard_errors**2, axis=0)))

    @property
    def coverage(self) -> Floats:
        """The proportion of 95% confidence intervals that contain the true value, per effect."""
        is_covered = np.abs(self.estimates - self.true_parameters) < Z_95 * self.standard_errors
        interval_counts = np.isfinite(self.standard_errors).sum(axis=(0, 1))
        return np.asarray(is_covered.sum(axis=(0, 1)) / interval_counts)


def _fit_moving_windows(timeline: Timeline, period: Period, width: int) -> WindowSeries:
    moving_window = MovingWindowFitter(timeline, 0.0, Fraction(width), _WINDOW_OVERLAP)
    windows = list(moving_window.fit_windows(moving_window.count_windows_ending_before(period.end), period))
    centers = [(window.begin + window.end) / 2 for window in windows]
    return _build_series(centers, [width] * len(windows), [window.fit for window in windows])


def _fit_adaptive_windows(timeline: Timeline, period: Period) -> WindowSeries:
    windows = list(fit_adaptive_windows(timeline, period, _MIN_ADAPTIVE_WIDTH))
    centers = [window.center for window in windows]
    widths = [float(window.selected.period.length) for window in windows]
    return _build_series(centers, widths, [window.fit for window in windows])


def _build_series(centers: Sequence[float], widths: Sequence[float], fits: Sequence[Fit]) -> WindowSeries:
    estimates = np.array([fit.estimates for fit in fits])
    standard_errors = np.array([fit.standard_errors for fit in fits])
    return WindowSeries(np.array(centers), np.array(widths), estimates, standard_errors)


def _stack_padded(arrays: Sequence[Floats], length: int) -> Floats:
    """Stack `arrays` after truncating each, or padding it with NaN, to `length` along its first axis."""
    stacked = np.full((len(arrays), length, *arrays[0].shape[1:]), np.nan)
    for index, array in enumerate(arrays):
        stacked[index, : len(array)] = array[:length]
    return stacked
