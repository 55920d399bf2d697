"""Accumulate the moments S0, S1 and S2 over a tile of rows. Every summation strategy ends in these subroutines.

The moments are the matrix [[S0, S1'], [S1, S2]], the sum of w z z' with z = (1, x) and w = weight * exp(beta . x).
"""

import numpy as np

from remwatch.engine.runtime.arrays import Floats, Records
from remwatch.engine.runtime.jit import inlined, kernel, subroutine
from remwatch.engine.runtime.vector_math import exp

# How a spell enters the sums of its stratum. `weight` applies to its whole risk set, and `recency_weight` to only the
# part of the rates that recency adds to the most recently active dyads.
SPELL_WEIGHT = np.dtype([("stratum", "i8"), ("weight", "f8"), ("recency_weight", "f8")])

# A tile in the row cache
CACHED_TILE = np.dtype([("row_count", "i8"), ("stratum", "i8")])


@subroutine
def add_moments(tile: Floats, row_count: int, coefficients: Floats, moments: Floats) -> None:
    """Add the first `row_count` rows of `tile` to the upper triangle of `moments`.

    Args:
        tile: (at least term + 2, TILE_SIZE): a column per term, the weights, and a column that receives the rates w.
        row_count: The number of rows in use.
        coefficients: (term,).
        moments: (term + 2, term + 2). Terms are processed in pairs, to load each value less often. An odd last term
            is paired with the weights, so the last row and column hold garbage.
    """
    term_count = len(coefficients)
    weights = tile[term_count]
    rates = tile[term_count + 1]
    for row in range(row_count):
        rates[row] = 0.0
    for term in range(term_count):
        values = tile[term]
        coefficient = coefficients[term]
        for row in range(row_count):
            rates[row] += coefficient * values[row]
    total_rate = 0.0
    for row in range(row_count):
        rate = weights[row] * exp(rates[row])
        rate = rate if weights[row] != 0.0 else 0.0  # The stale values of a free row can overflow.
        rates[row] = rate
        total_rate += rate
    moments[0, 0] += total_rate

    # The terms a and b are one pair, and the terms c and d an earlier pair.
    s1 = moments[0, 1:]
    s2 = moments[1:, 1:]
    for a in range(0, term_count, 2):
        values_a, values_b = tile[a], tile[a + 1]
        sum_a = sum_b = sum_aa = sum_ab = sum_bb = 0.0
        for row in range(row_count):
            weighted_a = rates[row] * values_a[row]
            weighted_b = rates[row] * values_b[row]
            sum_a += weighted_a
            sum_b += weighted_b
            sum_aa += weighted_a * values_a[row]
            sum_ab += weighted_a * values_b[row]
            sum_bb += weighted_b * values_b[row]
        s1[a] += sum_a
        s1[a + 1] += sum_b
        _add_2x2_block(s2, a, a, sum_aa, sum_ab, 0.0, sum_bb)
        for c in range(0, a, 2):
            values_c, values_d = tile[c], tile[c + 1]
            sum_ca = sum_cb = sum_da = sum_db = 0.0
            for row in range(row_count):
                weighted_a = rates[row] * values_a[row]
                weighted_b = rates[row] * values_b[row]
                sum_ca += weighted_a * values_c[row]
                sum_cb += weighted_b * values_c[row]
                sum_da += weighted_a * values_d[row]
                sum_db += weighted_b * values_d[row]
            _add_2x2_block(s2, c, a, sum_ca, sum_cb, sum_da, sum_db)


@subroutine
def _add_2x2_block(
    matrix: Floats, top: int, left: int, top_left: float, top_right: float, bottom_left: float, bottom_right: float
) -> None:
    matrix[top, left] += top_left
    matrix[top, left + 1] += top_right
    matrix[top + 1, left] += bottom_left
    matrix[top + 1, left + 1] += bottom_right


@kernel
def sum_cached_rows(
    row_cache: Floats, cached_tiles: Records, coefficients: Floats, tile: Floats, moments: Floats
) -> None:
    """Add to `moments` what `sum_rows` would add at `coefficients`, from the rows that it has cached.

    Args:
        row_cache: For each cached tile in turn, its (term + 1, row_count) statistics and weights, flattened.
        cached_tiles: CACHED_TILE records.
        coefficients: (term,).
        tile: Scratch space.
        moments: (stratum, term + 2, term + 2).
    """
    cache_offset = 0
    for cached_tile in cached_tiles:
        for column in range(len(coefficients) + 1):
            copy_values(row_cache[cache_offset:], tile[column], cached_tile.row_count)
            cache_offset += cached_tile.row_count
        add_moments(tile, cached_tile.row_count, coefficients, moments[cached_tile.stratum])
    symmetrize_moments(moments)


@inlined
def copy_values(source: Floats, target: Floats, count: int) -> None:
    """Set `target[:count]` to `source[:count]`. numba's slice assignment would allocate a temporary array."""
    for index in range(count):
        target[index] = source[index]


@subroutine
def symmetrize_moments(moments: Floats) -> None:
    """Copy the upper triangle of each matrix in `moments`, of shape (stratum, n, n), to its lower triangle."""
    for matrix in moments:
        for row in range(len(matrix)):
            for column in range(row):
                matrix[row, column] = matrix[column, row]
