"""Rescale running moments to the centres and scales of each spell.

Scales that vary, as under scaling='std' or decay, change every rate at every event. Running moments are therefore kept
at the mean coefficients of a block of spells, and a series in their cumulants carries them to each spell's own. The
rescaling variance is the variance of the resulting shift in the log rates. With constant scales it is 0, and the sums
are exact. Each term has one factor, so a spell's `scalings` have the shape (term, 2).
"""

import math
from typing import NamedTuple

import numpy as np

from remwatch.engine.runtime.arrays import Floats, Records
from remwatch.engine.runtime.jit import inlined, subroutine
from remwatch.engine.state.statistic_kernels import CENTER, SCALE

# A sum's error is a few roundings of its peak. It is recomputed below this proportion, which keeps about 10 digits.
MIN_PROPORTION_OF_PEAK = 1e-4
MAX_RELATIVE_COEFFICIENT_SHIFT = 0.02  # of any one term within a block
MAX_SCALE_RATIO = 16  # within a block. This also bounds a term whose coefficient is 0.
MAX_BLOCK_SPELLS = 4096


class RunningMoments(NamedTuple):
    """The moments of the unscaled stored values minus `shifts`, and scratch space for rescaling them."""

    model_coefficients: Floats  # (term,) of the scaled statistics
    coefficients: Floats  # (term,) of the stored values: `model_coefficients` times the block's mean scales
    shifts: Floats  # (term,)
    moments: Floats  # (term + 2, term + 2); see `add_moments`
    peaks: Floats  # (term + 1,) the largest value so far of each diagonal entry of `moments`
    initial_scales: Floats  # (term,) at the block's first spell
    coefficient_shift: Floats  # (term,) from `coefficients` to those of the current spell
    means: Floats  # (term,)
    covariance: Floats  # (term, term)


def compute_max_variance(max_error_se: float, event_count: int) -> float:
    """Return the rescaling variance at which estimates err by about `max_error_se` standard errors at most."""
    return 5 * max_error_se / math.sqrt(event_count + 1)


def create_running_moments(model_coefficients: Floats) -> RunningMoments:
    """Return empty running moments for `model_coefficients`, of shape (term,)."""
    term_count = len(model_coefficients)
    return RunningMoments(
        model_coefficients=model_coefficients,
        coefficients=np.zeros(term_count),
        shifts=np.zeros(term_count),
        moments=np.zeros((term_count + 2, term_count + 2)),
        peaks=np.zeros(term_count + 1),
        initial_scales=np.zeros(term_count),
        coefficient_shift=np.zeros(term_count),
        means=np.zeros(term_count),
        covariance=np.eye(term_count),
    )


@subroutine
def is_numerically_stable(running: RunningMoments) -> bool:
    """Return whether the moments of `running` are finite and have not lost too many digits to cancellation."""
    is_stable = True
    for index in range(len(running.peaks)):
        is_stable &= math.inf > running.moments[index, index] >= MIN_PROPORTION_OF_PEAK * running.peaks[index]
    return is_stable


@subroutine
def update_peaks(peaks: Floats, tile: Floats, row_count: int) -> None:
    """Raise `peaks` to the contributions of the rows of `tile`. Call it after `add_moments`.

    A row that is added and removed between two spells also costs digits.
    """
    term_count = len(peaks) - 1
    for row in range(row_count):
        rate = abs(tile[term_count + 1, row])
        peaks[0] = max(peaks[0], rate)
        for term in range(term_count):
            peaks[1 + term] = max(peaks[1 + term], rate * tile[term, row] ** 2)


@subroutine
def start_block(running: RunningMoments, scalings: Floats, spell_weights: Records, max_variance: float) -> int:
    """Set the coefficients of `running` for a block of the first spells, and return the block's length.

    `scalings` has the shape (spell, term, 2), and `spell_weights` has a record for each spell that the block may
    include. The caller must then recompute the moments.
    """
    term_count = len(running.coefficients)
    weighted_shift_sum = running.means  # used as scratch space
    for term in range(term_count):
        running.coefficients[term] = running.model_coefficients[term] * scalings[0, term, SCALE]
        running.initial_scales[term] = scalings[0, term, SCALE]
        weighted_shift_sum[term] = 0.0
    spell_count = 0
    total_weight = 0.0
    while spell_count < min(len(spell_weights), MAX_BLOCK_SPELLS):
        weight = spell_weights[spell_count].weight
        if spell_count > 0:
            # The block is centred on its mean, so its ends may be twice as far apart.
            if not _compute_shift_variance(running, scalings[spell_count]) <= 4 * max_variance:
                break
            for term in range(term_count):
                weighted_shift_sum[term] += weight * running.coefficient_shift[term]
        total_weight += weight
        spell_count += 1
    if total_weight > 0.0:
        for term in range(term_count):
            running.coefficients[term] += weighted_shift_sum[term] / total_weight
    running.peaks[:] = 0.0
    return spell_count


@subroutine
def prepare_rescaling(running: RunningMoments, scalings: Floats) -> float:
    """Update the cumulants of `running` and its shift to one spell's `scalings`. Return the rescaling variance."""
    moments = running.moments
    term_count = len(running.coefficients)
    inverse_s0 = 1.0 / moments[0, 0] if moments[0, 0] != 0.0 else 0.0
    for index in range(term_count + 1):
        running.peaks[index] = max(running.peaks[index], moments[index, index])
    for a in range(term_count):
        running.means[a] = moments[0, 1 + a] * inverse_s0
        for b in range(a + 1):
            running.covariance[a, b] = moments[1 + b, 1 + a] * inverse_s0 - running.means[a] * running.means[b]
            running.covariance[b, a] = running.covariance[a, b]
    return _compute_shift_variance(running, scalings)


@inlined
def _compute_shift_variance(running: RunningMoments, scalings: Floats) -> float:
    """Set the coefficient shift to `scalings`, and return its variance, or infinity if a term is out of bounds."""
    shift = running.coefficient_shift
    variance = 0.0
    for a in range(len(running.coefficients)):
        shift[a] = running.model_coefficients[a] * scalings[a, SCALE] - running.coefficients[a]
        if abs(shift[a]) > MAX_RELATIVE_COEFFICIENT_SHIFT * abs(running.coefficients[a]):
            variance = math.inf
        initial_scale = running.initial_scales[a]
        if not initial_scale / MAX_SCALE_RATIO <= scalings[a, SCALE] <= MAX_SCALE_RATIO * initial_scale:
            variance = math.inf
        for b in range(a + 1):
            variance += (1 if a == b else 2) * shift[a] * shift[b] * running.covariance[a, b]
    return variance


@subroutine
def add_rescaled_moments(
    running: RunningMoments, scalings: Floats, centering_offsets: Floats, variance: float, weight: float, out: Floats
) -> None:
    """Add `weight` times the moments of one spell to the upper triangle of `out`, of at least (1 + term, 1 + term).

    They are the moments of the statistics under `scalings`, minus `centering_offsets` (term,). `variance` is the
    result of `prepare_rescaling`, which must be called first.
    """
    if running.moments[0, 0] == 0.0:
        return
    means = running.means
    term_count = len(running.coefficients)
    log_rate = variance / 2
    for a in range(term_count):
        intercept = (running.shifts[a] - scalings[a, CENTER]) * scalings[a, SCALE] - centering_offsets[a]
        log_rate += running.coefficient_shift[a] * means[a] + running.model_coefficients[a] * intercept
        for b in range(term_count):
            means[a] += running.covariance[a, b] * running.coefficient_shift[b]
        means[a] = means[a] * scalings[a, SCALE] + intercept
    rate = weight * running.moments[0, 0] * math.exp(log_rate)
    out[0, 0] += rate
    for a in range(term_count):
        out[0, 1 + a] += rate * means[a]
        for b in range(a, term_count):
            covariance = running.covariance[a, b] * scalings[a, SCALE] * scalings[b, SCALE]
            out[1 + a, 1 + b] += rate * (covariance + means[a] * means[b])
