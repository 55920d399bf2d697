"""The kernel that updates the moments incrementally as rows change, for terms that each read one table column."""

import math

import numpy as np

from remwatch.engine.runtime.arrays import TILE_SIZE, Floats, Records
from remwatch.engine.runtime.intrinsics import pass_by_reference
from remwatch.engine.runtime.jit import kernel, subroutine
from remwatch.engine.runtime.vector_math import log1p
from remwatch.engine.state.dtypes import SCALAR_COLUMN, WEIGHT_COLUMN
from remwatch.engine.state.statistic_kernels import CENTER, LOGARITHMIC, SCALE, Program, replay_changes
from remwatch.engine.summation.moment_kernels import add_moments, copy_values, symmetrize_moments
from remwatch.engine.summation.rescaling_kernels import (
    RunningMoments,
    add_rescaled_moments,
    is_numerically_stable,
    prepare_rescaling,
    start_block,
    update_peaks,
)

_CHANGE_COST_IN_ROWS = 4  # the cost of applying one change to the moments, relative to summing one row


@kernel
def sum_rows_incrementally(
    table: Floats,
    log: Records,
    log_start: int,
    program: Program,
    spells: Records,
    scalings: Floats,
    spell_weights: Records,
    centering_offsets: Floats,
    running_moments: RunningMoments,
    max_variance: float,
    tile: Floats,
    moments: Floats,
) -> None:
    """Add to `moments` what `sum_rows` would add, to within the rescaling variance `max_variance`.

    `running_moments` are empty, and hold the coefficients. The other arguments are those of `sum_rows`.
    """
    running = pass_by_reference(running_moments)
    program_reference = pass_by_reference(program)
    replayed_count = 0
    block_stop = 0
    for index in range(len(spells)):
        spell = spells[index]
        spell_weight = spell_weights[index]
        offsets = centering_offsets[spell_weight.stratum]
        changes = log[replayed_count : spell.log_position - log_start]
        replayed_count = spell.log_position - log_start
        variance = math.inf
        if index < block_stop and _CHANGE_COST_IN_ROWS * len(changes) < spell.row_count:
            _apply_changes(table, changes, program_reference, running, tile)
            if is_numerically_stable(running):
                variance = prepare_rescaling(running, scalings[index])
        else:
            replay_changes(table, changes)

        # The first block is one spell, because no covariance is known yet. If the variance of a new block still
        # exceeds the limit, retry with a one-spell block.
        max_block_stop = len(spells) if index > 0 else 1
        while not variance <= 4 * max_variance:
            block_length = start_block(running, scalings[index:], spell_weights[index:max_block_stop], max_variance)
            _recompute_moments(table, spell.row_count, program_reference, scalings[index], offsets, running, tile)
            variance = prepare_rescaling(running, scalings[index])
            block_stop = index + block_length
            if block_length == 1:
                break
            max_block_stop = index + 1
        stratum_moments = moments[spell_weight.stratum]
        add_rescaled_moments(running, scalings[index], offsets, variance, spell_weight.weight, stratum_moments)
    symmetrize_moments(moments)


@subroutine
def _apply_changes(table: Floats, changes: Records, program: Program, running: RunningMoments, tile: Floats) -> None:
    """Apply `changes` to `table` and to `running`: remove each changed row from the moments, and add it again."""
    term_count = len(running.coefficients)
    tile_row_count = 0
    for change in changes:
        column = np.uint32(change.column)
        row = np.uint32(change.row)
        weight = table[WEIGHT_COLUMN, row] if column < len(table) + SCALAR_COLUMN else 0.0
        # The weights with which the row is added before the change and after it
        is_weight_change = column == len(table) + WEIGHT_COLUMN
        weight_deltas = (0.0, change.value - weight) if is_weight_change else (-weight, weight)
        for weight_delta in weight_deltas:
            if weight_delta != 0.0:
                for term in range(term_count):
                    tile[term, tile_row_count] = table[program.parts[term].column, row]
                tile[term_count, tile_row_count] = weight_delta
                tile_row_count += 1
            table[column, row] = change.value
        if tile_row_count >= TILE_SIZE - 1:
            _add_tile(program, running, tile, tile_row_count)
            update_peaks(running.peaks, tile, tile_row_count)
            tile_row_count = 0
    _add_tile(program, running, tile, tile_row_count)
    update_peaks(running.peaks, tile, tile_row_count)


@subroutine
def _recompute_moments(
    table: Floats,
    row_count: int,
    program: Program,
    scalings: Floats,
    centering_offsets: Floats,
    running: RunningMoments,
    tile: Floats,
) -> None:
    """Recompute `running` over the first `row_count` rows of `table`.

    Stored values are measured from those that correspond to `centering_offsets`, which keeps exp well scaled.
    """
    term_count = len(running.coefficients)
    for term in range(term_count):
        scale = scalings[term, SCALE]
        unscaled_offset = centering_offsets[term] / scale if scale > 1e-100 else 0.0
        running.shifts[term] = scalings[term, CENTER] + unscaled_offset
    running.moments[:] = 0.0
    for first_row in range(0, row_count, TILE_SIZE):
        tile_row_count = min(TILE_SIZE, row_count - first_row)
        for term in range(term_count):
            copy_values(table[program.parts[term].column, first_row:], tile[term], tile_row_count)
        copy_values(table[WEIGHT_COLUMN, first_row:], tile[term_count], tile_row_count)
        _add_tile(program, running, tile, tile_row_count)


@subroutine
def _add_tile(program: Program, running: RunningMoments, tile: Floats, row_count: int) -> None:
    """Transform the stored values in the first `row_count` rows of `tile`, and add those rows to `running`."""
    for term in range(len(running.coefficients)):
        values = tile[term]
        shift = running.shifts[term]
        if program.factors[term].scaling == LOGARITHMIC:
            for row in range(row_count):
                values[row] = log1p(values[row])
        for row in range(row_count):
            values[row] -= shift
    add_moments(tile, row_count, running.coefficients, running.moments)
