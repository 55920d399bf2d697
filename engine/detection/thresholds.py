"""Converts a false-alarm budget into the chi-squared thresholds of the scan."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from remwatch.engine.runtime.arrays import Floats, Ints

SCAN_INTERVAL_EVENTS = 32
# Each scan tests the most recent events for each of these counts ("spans").
SCAN_SPAN_EVENTS: Ints = np.array([64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096])

# The joint test's fraction of the budget. On an overdispersed stream a change is rarely confined to one term.
JOINT_FRACTION_IF_MODEL_FITS = 0.15
JOINT_FRACTION_IF_OVERDISPERSED = 0.5
# Shorter spans get less of the budget: a change that shows in them is large, and soon exceeds a higher threshold too.
MIN_FULL_BUDGET_SPAN_EVENTS = 384
# Tests of adjacent spans often fire together, so their rates may sum to this multiple of the budget.
SPAN_OVERLAP_FACTOR = 1.25

# The expected overshoot of a Gaussian random walk over a boundary, in standard deviations of one step.
OVERSHOOT_CONSTANT = 0.583
BISECTION_ITERATIONS = 40


class Thresholds(NamedTuple):
    """Chi-squared thresholds with shape (spans,), for a test of a single effect and for the joint test of all terms."""

    single: Floats
    joint: Floats


@lru_cache(maxsize=1000)
def compute_thresholds(
    events_per_false_alarm: float, term_count: int, tests_baseline: bool, fits_model: bool
) -> Thresholds:
    """Return thresholds at which all tests together raise one false alarm in `events_per_false_alarm` events."""
    span_weights = np.minimum(SCAN_SPAN_EVENTS / MIN_FULL_BUDGET_SPAN_EVENTS, 1) ** 2
    alarm_rates = SPAN_OVERLAP_FACTOR * (span_weights / span_weights.sum()) / events_per_false_alarm
    if term_count > 1:
        joint_fraction = JOINT_FRACTION_IF_MODEL_FITS if fits_model else JOINT_FRACTION_IF_OVERDISPERSED
        joint = _solve_thresholds(alarm_rates * joint_fraction, term_count)
    else:
        joint_fraction = 0.0
        joint = np.full(len(SCAN_SPAN_EVENTS), math.inf)
    single_test_count = max(term_count + int(tests_baseline), 1)
    single = _solve_thresholds(alarm_rates * (1 - joint_fraction) / single_test_count, degrees_of_freedom=1)
    return Thresholds(single, joint)


def _solve_thresholds(crossing_rates: Floats, degrees_of_freedom: int) -> Floats:
    """Return, by bisection, the level that each span's statistic crosses at `crossing_rates` per event."""
    lower = np.full(len(crossing_rates), degrees_of_freedom + 1.0)
    upper = np.full(len(crossing_rates), 10.0 * degrees_of_freedom + 500)
    for _ in range(BISECTION_ITERATIONS):
        levels = (lower + upper) / 2
        is_too_low = _compute_log_crossing_rates(levels, degrees_of_freedom) > np.log(crossing_rates)
        lower = np.where(is_too_low, levels, lower)
        upper = np.where(is_too_low, upper, levels)
    return upper


def _compute_log_crossing_rates(levels: Floats, degrees_of_freedom: int) -> Floats:
    """Return the log rate per event at which a moving sum's chi-squared crosses `levels` (Siegmund and Yakir 2007)."""
    half_degrees = degrees_of_freedom / 2
    log_level_times_density = half_degrees * np.log(levels / 2) - levels / 2 - math.lgamma(half_degrees)
    # The statistic is computed only at scans, which miss some of the crossings of the continuous process.
    step_size = np.sqrt(2 * levels * SCAN_INTERVAL_EVENTS / SCAN_SPAN_EVENTS)
    observed_fraction = np.maximum(np.exp(-OVERSHOOT_CONSTANT * step_size), 2 / (step_size**2 + 4))
    return np.asarray(np.log(2 * observed_fraction / SCAN_SPAN_EVENTS) + log_level_times_density)
