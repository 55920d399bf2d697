"""Approximates thousands of change tests at once, so that the search for window widths needs few exact fits.

Around common coefficients, the moment S2 of a time interval is a power series in the step from those coefficients, and
S1 and S0 are its integrals. The series are additive over time, so the series of any segment is a difference of two
prefix sums, and all segments are fitted in one vectorized Newton iteration. The constant terms of the series are
exact. The higher-order terms are estimated from one spell per interval.

In array shapes, `pairs` is the size of the upper triangle of S2, and `monomials` the number of terms of the series.
"""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from remwatch.engine.data.period import Period
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.bayes_factor import compute_log_bayes_factors
from remwatch.engine.inference.likelihood import build_likelihood, build_spell_weights
from remwatch.engine.inference.residuals import sum_by_group
from remwatch.engine.runtime.arrays import Flags, Floats, Ints
from remwatch.engine.state.risk_set_view import RiskSet
from remwatch.engine.summation.base import SpellDesign

SERIES_DEGREE = 3
MIN_EVENTS_PER_SEGMENT = 50
MAX_NEWTON_ITERATIONS = 6
NEWTON_TOLERANCE = 1e-4
# The determinant of the information, relative to the product of its diagonal, below which it counts as singular.
MIN_RELATIVE_DETERMINANT = 1e-9

# The parts of the error bound on a log Bayes factor. The weights were calibrated on simulated histories.
MIN_ERROR_BOUND = 0.01
TRUNCATION_ERROR_WEIGHT = 10
SAMPLING_ERROR_WEIGHT = 2


class ApproximateLogBf(NamedTuple):
    """An approximate joint log Bayes factor, and a conservative bound on its error, which may be infinite."""

    log_bf: float
    error_bound: float


class _IntervalSums(NamedTuple):
    """Sums over time intervals, all additive."""

    observed: Floats  # (intervals, 1 + terms): the event count, and the events' summed centred statistics
    moments: Floats  # (intervals, 1 + terms, 1 + terms): the exact [[S0, S1'], [S1, S2]] at the expansion point
    series: Floats  # (intervals, pairs, monomials): the power series of S2


class _SegmentFits(NamedTuple):
    """Approximate fits. Where `is_valid` is false, the estimates are 0 and the covariance is the identity."""

    estimates: Floats  # (segments, 1 + terms): the baseline, and the steps from the expansion point
    covariances: Floats  # (segments, 1 + terms, 1 + terms)
    is_valid: Flags  # (segments,)


@np.errstate(all="ignore")
def approximate_log_bfs(
    timeline: Timeline, tests: Sequence[Sequence[Period]], coefficients: Floats
) -> list[ApproximateLogBf]:
    """Approximate each of `tests`, given as its segments, by a series expansion around `coefficients`."""
    term_count = len(coefficients)
    all_bounds = [(segment.begin, segment.end) for segments in tests for segment in segments]
    segment_bounds, segment_indices = np.unique(all_bounds, axis=0, return_inverse=True)
    segment_indices = segment_indices.reshape(len(tests), -1)
    sums = _sum_segments(timeline, _get_enclosing_period(tests), segment_bounds, coefficients)
    exact_s2 = sums.moments[:, 1:, 1:]

    # The sampled spells are assumed to be as inaccurate in the higher-order terms as they are in the constant terms.
    sampled_to_exact = (_unpack_symmetric(sums.series[:, :, 0]) / exact_s2).diagonal(axis1=1, axis2=2)
    sampling_errors = np.abs(sampled_to_exact - 1).max(axis=1)[segment_indices].max(axis=1)
    sums.series[:, :, 0] = exact_s2[:, *np.triu_indices(term_count)]

    # Each degree is warm-started from the previous one.
    steps = np.zeros((len(segment_bounds), term_count))
    event_counts = sums.observed[segment_indices, 0].clip(1)
    log_bfs_by_degree = {}
    for degree in (0, SERIES_DEGREE - 1, SERIES_DEGREE):
        fits = _fit_segments(sums, degree, steps)
        log_bfs = compute_log_bayes_factors(
            fits.estimates[segment_indices], fits.covariances[segment_indices], event_counts
        )
        log_bfs_by_degree[degree] = np.where(fits.is_valid[segment_indices].all(axis=1), log_bfs, math.nan)
        steps = fits.estimates[:, 1:]

    log_bfs = log_bfs_by_degree[SERIES_DEGREE]
    mean_squared_log_rate_changes = np.einsum("si,sij,sj->s", steps, exact_s2, steps) / sums.moments[:, 0, 0]
    error_bounds = (
        MIN_ERROR_BOUND
        + np.abs(log_bfs - log_bfs_by_degree[SERIES_DEGREE - 1])
        + TRUNCATION_ERROR_WEIGHT * mean_squared_log_rate_changes[segment_indices].max(axis=1) ** 2
        + SAMPLING_ERROR_WEIGHT * sampling_errors * (1 + np.abs(log_bfs - log_bfs_by_degree[0]))
    )
    error_bounds = np.nan_to_num(error_bounds, nan=math.inf, posinf=math.inf)
    return list(map(ApproximateLogBf, np.nan_to_num(log_bfs).tolist(), error_bounds.tolist(), strict=True))


def _get_enclosing_period(tests: Sequence[Sequence[Period]]) -> Period:
    first = min((segments[0] for segments in tests), key=lambda segment: segment.begin)
    last = max((segments[-1] for segments in tests), key=lambda segment: segment.end)
    return Period(first.begin, last.end, first.includes_begin, last.includes_end)


def _sum_segments(timeline: Timeline, period: Period, segment_bounds: Floats, coefficients: Floats) -> _IntervalSums:
    """Return the sums of possibly overlapping segments in `period`. `segment_bounds` has shape (segments, 2)."""
    breakpoints = np.unique(segment_bounds)
    starts, stops = breakpoints.searchsorted(segment_bounds).T
    segment_sums = []
    for interval_sums in _sum_intervals(timeline, period, breakpoints, coefficients):
        prefix_sums = np.cumulative_sum(interval_sums, axis=0, include_initial=True)
        segment_sums.append(prefix_sums[stops] - prefix_sums[starts])
    return _IntervalSums(*segment_sums)


def _sum_intervals(timeline: Timeline, period: Period, breakpoints: Floats, coefficients: Floats) -> _IntervalSums:
    """Return the sums of the intervals between consecutive `breakpoints`, which span `period`."""
    likelihood = build_likelihood(timeline, period)
    interval_count = len(breakpoints) - 1
    term_count = len(coefficients)
    (centering_offsets,) = likelihood.centering_offsets

    centered = timeline.observed.take(likelihood.event_indices) - centering_offsets
    event_values = np.column_stack([np.ones(likelihood.event_count), centered[:, :term_count]])
    event_times = timeline.get_event_times(likelihood.event_indices)
    event_intervals = breakpoints.searchsorted(event_times, "right").clip(max=interval_count) - 1
    observed = sum_by_group(event_intervals, event_values, interval_count)

    # Spells are split at the breakpoints, so that each piece lies in one spell and one interval.
    first_spell = timeline.find_spell(period.begin)
    spell_ends = timeline.spell_ends[first_spell : timeline.find_spell(period.end)]
    piece_bounds = np.union1d(spell_ends, breakpoints)
    exposures = timeline.compute_exposures(piece_bounds)
    piece_spells = first_spell + spell_ends.searchsorted(piece_bounds[1:])
    piece_intervals = breakpoints.searchsorted(piece_bounds[1:]) - 1
    spell_weights = build_spell_weights(piece_intervals, exposures)
    interval_offsets = np.tile(centering_offsets, (interval_count, 1))
    design = SpellDesign(piece_spells, spell_weights, interval_offsets)
    moments = timeline.summation.prepare_sums(design)(coefficients)

    interval_exposures = np.bincount(piece_intervals, exposures)
    midpoints = interval_exposures.cumsum() - interval_exposures / 2
    middle_pieces = exposures.cumsum().searchsorted(midpoints).clip(max=len(piece_spells) - 1)
    monomials = _list_monomials(term_count, SERIES_DEGREE)
    series = np.empty((interval_count, math.comb(term_count + 1, 2), len(monomials)))
    pairs = np.triu_indices(term_count)
    for index, risk_set in enumerate(timeline.generate_risk_sets(piece_spells[middle_pieces])):
        series[index] = _differentiate_s2(risk_set, interval_exposures[index], centering_offsets, coefficients, pairs)
    series /= [_compute_taylor_denominator(monomial) for monomial in monomials]
    return _IntervalSums(observed, moments, series)


def _differentiate_s2(
    risk_set: RiskSet, exposure: float, centering_offsets: Floats, coefficients: Floats, pairs: tuple[Ints, ...]
) -> Floats:
    """Return the partial derivatives of S2 of `risk_set` up to `SERIES_DEGREE`, shape (pairs, monomials)."""
    term_count = len(coefficients)
    is_at_risk = risk_set.dyad_counts > 0
    statistics = risk_set.statistics[:, is_at_risk] - centering_offsets[:, None]
    term_statistics = statistics[:term_count]
    log_rates = coefficients @ term_statistics + statistics[term_count:].sum(axis=0)
    rates = exposure * risk_set.dyad_counts[is_at_risk] * np.exp(log_rates)
    first_terms, second_terms = pairs
    products = statistics[first_terms] * statistics[second_terms] * rates
    return np.asarray(products @ _evaluate_monomials(term_statistics, SERIES_DEGREE).T)


def _fit_segments(sums: _IntervalSums, degree: int, initial_steps: Floats) -> _SegmentFits:
    """Fit all segments by Newton's method from `initial_steps`, with the series truncated after `degree`."""
    event_counts = sums.observed[:, 0]
    identity = np.eye(sums.observed.shape[1])
    is_valid = event_counts >= MIN_EVENTS_PER_SEGMENT
    steps = initial_steps
    for _ in range(MAX_NEWTON_ITERATIONS):
        moments = _extrapolate_moments(sums, degree, steps)
        base_rates = event_counts / moments[:, 0, 0]
        information = moments * base_rates[:, None, None]
        diagonal_products = np.abs(information.diagonal(axis1=1, axis2=2).prod(axis=1))
        is_valid &= np.linalg.det(information) > MIN_RELATIVE_DETERMINANT * diagonal_products
        covariances = np.linalg.inv(np.where(is_valid[:, None, None], information, identity))
        gradients = np.where(is_valid[:, None], sums.observed - information[:, 0], 0.0)
        newton_steps = np.einsum("sij,sj->si", covariances, gradients)
        steps = steps + newton_steps[:, 1:]
        is_converged = np.einsum("si,si->s", newton_steps, gradients) < NEWTON_TOLERANCE
        if is_converged.all():
            break

    estimates = np.column_stack([np.log(base_rates) + newton_steps[:, 0], steps])
    has_positive_variances = (covariances.diagonal(axis1=1, axis2=2) > 0).all(axis=1)
    is_valid &= is_converged & np.isfinite(estimates).all(axis=1) & has_positive_variances
    return _SegmentFits(
        np.where(is_valid[:, None], estimates, 0.0),
        np.where(is_valid[:, None, None], covariances, identity),
        is_valid,
    )


def _extrapolate_moments(sums: _IntervalSums, degree: int, steps: Floats) -> Floats:
    """Return each segment's [[S0, S1'], [S1, S2]] at `steps` from the expansion point, from the series to `degree`."""
    degrees = np.array([len(monomial) for monomial in _list_monomials(steps.shape[1], degree)])
    # Integrating a monomial of degree d along the step divides it by d + 1, and integrating again by d + 2.
    integration_factors = np.column_stack(
        [np.ones(len(degrees)), 1 / (degrees + 1), 1 / ((degrees + 1) * (degrees + 2))]
    )
    monomial_values = _evaluate_monomials(steps.T, degree).T
    integrals = sums.series[:, :, : len(degrees)] @ (monomial_values[:, :, None] * integration_factors)
    s2, integrated_once, integrated_twice = map(_unpack_symmetric, integrals.transpose(2, 0, 1))

    initial_s0 = sums.moments[:, 0, 0]
    initial_s1 = sums.moments[:, 0, 1:]
    s1 = initial_s1 + np.einsum("sij,sj->si", integrated_once, steps)
    mean_s1_along_step = initial_s1 + np.einsum("sij,sj->si", integrated_twice, steps)
    moments = np.empty(sums.moments.shape)
    moments[:, 0, 0] = initial_s0 + np.einsum("si,si->s", mean_s1_along_step, steps)
    moments[:, 0, 1:] = s1
    moments[:, 1:, 0] = s1
    moments[:, 1:, 1:] = s2
    return moments


def _list_monomials(term_count: int, max_degree: int) -> list[tuple[int, ...]]:
    """Return the monomials up to `max_degree`, lowest degree first, each as the indices of its factors."""
    terms = range(term_count)
    return [monomial for degree in range(max_degree + 1) for monomial in combinations_with_replacement(terms, degree)]


def _compute_taylor_denominator(monomial: tuple[int, ...]) -> int:
    return math.prod(math.factorial(monomial.count(term)) for term in set(monomial))


def _evaluate_monomials(values: Floats, max_degree: int) -> Floats:
    """Evaluate `_list_monomials` at `values` with shape (terms, n). The result has shape (monomials, n)."""
    term_count, column_count = values.shape
    products = np.ones((math.comb(term_count + max_degree, max_degree), column_count))
    filled_count = 1
    # Per term, the first row of the previous degree that has no factor with a lower index.
    starts = [0] * term_count
    for _ in range(max_degree):
        previous_degree_stop = filled_count
        for term in range(term_count):
            factors = products[starts[term] : previous_degree_stop]
            np.multiply(factors, values[term], out=products[filled_count : filled_count + len(factors)])
            starts[term] = filled_count
            filled_count += len(factors)
    return products


def _unpack_symmetric(triangles: Floats) -> Floats:
    """Expand upper `triangles` with shape (n, pairs) into symmetric matrices with shape (n, terms, terms)."""
    size = math.isqrt(2 * triangles.shape[1])
    pair_indices = np.zeros((size, size), np.int64)
    pair_indices[np.triu_indices(size)] = np.arange(triangles.shape[1])
    return triangles[:, np.maximum(pair_indices, pair_indices.T)]
