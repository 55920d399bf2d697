"""The Bayes factor test of static against dynamic effects (Meijerink-Bosman, Leenders and Mulder 2022, Eq 12).

A period is divided into K segments. Segment k has N_k events, estimates t_k and covariance V_k. With C the contrasts
between adjacent segments, which have J rows,

    log BF = log N(0; C t, C V C') - log N(0; 0, C W C'),    W_k = V_k / b_k,    b_k = J / (K N_k).

Positive values favour static effects.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np

from remwatch.engine.data.interval_sets import find_equal_split_times
from remwatch.engine.data.period import Period, to_decimal_fraction
from remwatch.engine.errors import SettingsError
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.fit import Fit, fit_consecutive_periods
from remwatch.engine.inference.fit_status import FitStatus
from remwatch.engine.inference.jobs import FITS_PER_JOB, Executor, Job, run_on_threads
from remwatch.engine.runtime.arrays import Floats, Ints
from remwatch.engine.runtime.thread_pool import split_range

# A log Bayes factor below this is strong evidence of a change.
LOG_BF_CHANGE_THRESHOLD = math.log(1 / 10)
MAX_SEGMENTS = 200


@dataclass(frozen=True)
class ChangeTest:
    """The test on `fits`, one per segment. Its log Bayes factors are NaN if any fit failed."""

    fits: Sequence[Fit]

    @property
    def status(self) -> str:
        """The text of the `status` column: "ok", or the first failed segment's number and status."""
        for segment_number, fit in enumerate(self.fits, 1):
            if not fit.is_ok:
                return f"segment {segment_number}: {fit.status}"
        return FitStatus.OK.value

    def compute_joint_log_bf(self) -> float:
        """Return the log Bayes factor of all effects together."""
        return self.compute_log_bf(range(self._effect_count))

    def compute_log_bf_per_effect(self) -> list[float]:
        """Return the log Bayes factor of each effect separately."""
        return list(self._compute_log_bfs(np.arange(self._effect_count)[:, None]).tolist())

    def compute_log_bf(self, effect_indices: Sequence[int]) -> float:
        """Return the joint log Bayes factor of `effect_indices`, or NaN if that is empty."""
        if not effect_indices:
            return math.nan
        return float(self._compute_log_bfs(np.array([effect_indices]))[0])

    @property
    def _effect_count(self) -> int:
        return len(self.fits[0].estimates)

    def _compute_log_bfs(self, effect_sets: Ints) -> Floats:
        """Return one log Bayes factor per row of `effect_sets`, which has shape (tests, effects per test)."""
        if not all(fit.is_ok for fit in self.fits):
            return np.full(len(effect_sets), math.nan)
        submatrices = effect_sets[:, :, None], effect_sets[:, None]
        estimates = np.stack([fit.estimates[effect_sets] for fit in self.fits], axis=1)
        covariances = np.stack([fit.covariance[submatrices] for fit in self.fits], axis=1)
        return compute_log_bayes_factors(estimates, covariances, np.array([fit.event_count for fit in self.fits]))


def compute_log_bayes_factors(estimates: Floats, covariances: Floats, event_counts: Floats) -> Floats:
    """Return the log Bayes factor of each test, with shape (...).

    Args:
        estimates: Shape (..., segments, effects).
        covariances: Shape (..., segments, effects, effects).
        event_counts: Shape (..., segments).
    """
    segment_count, effect_count = estimates.shape[-2:]
    prior_fractions = (segment_count - 1) * effect_count / (segment_count * event_counts)
    log_posterior = _compute_log_density_of_equality(estimates, covariances)
    log_prior = _compute_log_density_of_equality(
        np.zeros_like(estimates), covariances / prior_fractions[..., None, None]
    )
    return log_posterior - log_prior


def _compute_log_density_of_equality(means: Floats, covariances: Floats) -> Floats:
    """Return log N(0; C `means`, C `covariances` C') up to a constant, for contrasts C between independent segments.

    Integrating out the common value gives this form, which needs no matrix larger than one segment's covariance.
    """
    segment_axis = -3
    columns = means[..., None]
    precisions = np.linalg.inv(covariances)
    pooled_precision = precisions.sum(axis=segment_axis, keepdims=True)
    pooled_mean = np.linalg.solve(pooled_precision, (precisions @ columns).sum(axis=segment_axis, keepdims=True))
    deviations = columns - pooled_mean
    chi_squared = (deviations * (precisions @ deviations)).sum(axis=(-3, -2, -1))
    log_determinants = np.linalg.slogdet(np.concatenate([covariances, pooled_precision], axis=segment_axis)).logabsdet
    return np.asarray(-(chi_squared + log_determinants.sum(axis=-1)) / 2)


def run_change_tests(
    timeline: Timeline, observation: Period, segment_counts: Sequence[int], executor: Executor = run_on_threads
) -> Iterator[ChangeTest]:
    """Return an iterator of one test of `observation` for each of `segment_counts`."""
    for segment_count in segment_counts:
        if not 2 <= segment_count <= MAX_SEGMENTS:
            raise SettingsError(f"A change test needs 2 to {MAX_SEGMENTS} segments, but `k` is {segment_count}.")
    begin, end = to_decimal_fraction(observation.begin), to_decimal_fraction(observation.end)
    jobs = []
    for segment_count in segment_counts:
        segments = split_into_segments(timeline, observation, begin, end, segment_count)
        for job_range in split_range(len(segments), FITS_PER_JOB):
            periods = segments[job_range]
            jobs.append(Job(periods[0].begin, periods[-1].end, partial(fit_consecutive_periods, periods=periods)))
    fits = chain.from_iterable(executor(timeline, jobs))
    return (ChangeTest(list(islice(fits, segment_count))) for segment_count in segment_counts)


def split_into_segments(
    timeline: Timeline, observation: Period, begin: Fraction, end: Fraction, segment_count: int
) -> list[Period]:
    """Split the part of `observation` from `begin` to `end` into `segment_count` periods of equal time at risk."""
    # Integers over a common denominator are as exact as `Fraction`, and faster.
    begin_numerator = begin.numerator * end.denominator
    end_numerator = end.numerator * begin.denominator
    denominator = begin.denominator * end.denominator * segment_count
    bounds = [
        (begin_numerator * (segment_count - index) + end_numerator * index) / denominator
        for index in range(segment_count + 1)
    ]
    at_risk_bounds = timeline.get_at_risk_bounds(bounds[0], bounds[-1])
    if at_risk_bounds is not None and len(at_risk_bounds):
        bounds[1:-1] = find_equal_split_times(at_risk_bounds, segment_count).tolist()
    return [observation.get_subperiod(*pair, closed=timeline.model.as_published) for pair in pairwise(bounds)]
