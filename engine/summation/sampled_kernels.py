"""The kernel that sums the moments over a stored sample of each spell's risk set."""

import numpy as np

from remwatch.engine.runtime.arrays import TILE_SIZE, Floats, Records
from remwatch.engine.runtime.jit import kernel
from remwatch.engine.summation.moment_kernels import add_moments, symmetrize_moments

# A spell's rows in the sample: from `first_row` on, its counted events, and then the draws that hit a dyad at risk
EXTENT = np.dtype([("first_row", "i8"), ("event_count", "i4"), ("hit_count", "i4"), ("draw_count", "i4")])


@kernel
def sum_sample(
    sample: Records,
    sample_start: int,
    extents: Records,
    spell_weights: Records,
    centering_offsets: Floats,
    includes_events: bool,
    power: int,
    coefficients: Floats,
    tile: Floats,
    moments: Floats,
) -> None:
    """Add the moments of each spell's sample to those of its stratum.

    Args:
        sample: (row, term + 1) float32 statistics and sampling weights.
        sample_start: The index in the whole sample of `sample[0]`.
        extents: (spell,) EXTENT.
        spell_weights: (spell,) strata and weights.
        centering_offsets: (stratum, term), subtracted from the statistics.
        includes_events: Whether a spell's events count as additional draws.
        power: 1 or 2, the power to which the weights are raised.
        coefficients: (term,), already multiplied by `power`.
        tile: Scratch space.
        moments: (stratum, term + 2, term + 2). The sums are added to it.
    """
    term_count = len(coefficients)
    tile_row_count = 0
    for index in range(len(extents)):
        extent = extents[index]
        stratum = spell_weights[index].stratum
        offsets = centering_offsets[stratum]
        case_count = extent.event_count if includes_events else 0
        stop_row = extent.first_row - sample_start + extent.event_count + extent.hit_count
        weight_per_draw = spell_weights[index].weight / (extent.draw_count + case_count)
        for row in range(stop_row - extent.hit_count - case_count, stop_row):
            for term in range(term_count):
                tile[term, tile_row_count] = sample[row, term] - offsets[term]
            weight = weight_per_draw * sample[row, term_count]
            tile[term_count, tile_row_count] = weight if power == 1 else weight * weight
            tile_row_count += 1
            if tile_row_count == TILE_SIZE:
                add_moments(tile, tile_row_count, coefficients, moments[stratum])
                tile_row_count = 0
        if index + 1 == len(extents) or spell_weights[index + 1].stratum != stratum:
            add_moments(tile, tile_row_count, coefficients, moments[stratum])
            tile_row_count = 0
    symmetrize_moments(moments)
