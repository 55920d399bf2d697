"""The kernel that sums the moments over the risk set row by row, while it replays the change log."""

import math

import numpy as np

from remwatch.engine.runtime.arrays import ACTOR_SCRATCH, TILE_SIZE, Floats, Ints, Records
from remwatch.engine.runtime.jit import kernel, subroutine, to_int64
from remwatch.engine.state.dtypes import SCALAR_COLUMN, WEIGHT_COLUMN
from remwatch.engine.state.statistic_kernels import (
    CENTER,
    SCALE,
    Program,
    Transform,
    get_remaining_rows,
    read_term,
    replay_changes,
    try_read_simple_factor,
)
from remwatch.engine.summation.moment_kernels import add_moments, copy_values, symmetrize_moments


@subroutine
def _insert_recent_row(last_times: Floats, row: int, recent_rows: Ints) -> None:
    """Insert or move `row` in `recent_rows`, which is sorted by descending `last_times` and padded with NONE."""
    oldest_row = recent_rows[len(recent_rows) - 1]
    if oldest_row >= 0 and last_times[row] < last_times[oldest_row]:
        return
    displaced = row
    for index in range(len(recent_rows)):
        if displaced != row or recent_rows[index] < 0 or last_times[row] >= last_times[recent_rows[index]]:
            displaced, recent_rows[index] = recent_rows[index], displaced
            if displaced == row or displaced < 0:
                break


@subroutine
def _update_recent_rows(table: Floats, column: int, changes: Records, row_count: int, recent_rows: Ints) -> None:
    """Update `recent_rows` from the last times in `column`, for the first `row_count` rows and for `changes`."""
    for row in range(row_count):
        if table[WEIGHT_COLUMN, row] > 0.0 and table[column, row] > -math.inf:
            _insert_recent_row(table[column], row, recent_rows)
    for change in changes:
        if change.column == column and change.value > -math.inf:
            _insert_recent_row(table[column], change.row, recent_rows)


@subroutine
def _copy_recent_rows(table: Floats, last_time_columns: Ints, recent_rows: Ints, first_scratch_row: int) -> None:
    """Copy each of `recent_rows` to two scratch rows: one unchanged, and one with negated weight and no recency."""
    for column in range(len(table) + SCALAR_COLUMN):
        values = table[column]
        copies = table[column, first_scratch_row:]
        for index in range(len(recent_rows)):
            value = values[np.uint32(recent_rows[index])] if recent_rows[index] >= 0 else 0.0
            copies[2 * index] = value
            copies[2 * index + 1] = value
    for row in range(first_scratch_row + 1, table.shape[1], 2):
        table[WEIGHT_COLUMN, row] = -table[WEIGHT_COLUMN, row]
        for column in last_time_columns:
            table[column, row] = -math.inf


@subroutine
def _add_actor_sums(tile: Floats, row_count: int, term_count: int, actor_sums: Floats) -> None:
    """Add each row's contribution to S0 and S1 to its actor's entry of `actor_sums`. Call it after `add_moments`."""
    rates = tile[term_count + 1]
    actor_offsets = tile[ACTOR_SCRATCH]
    for row in range(row_count):
        sums = actor_sums[np.uint32(actor_offsets[row])]
        sums[0] += rates[row]
        for term in range(len(sums) - 1):
            sums[1 + term] += rates[row] * tile[term, row]


@kernel
def sum_rows(
    table: Floats,
    log: Records,
    log_start: int,
    program: Program,
    spells: Records,
    scalings: Floats,
    spell_weights: Records,
    centering_offsets: Floats,
    coefficients: Floats,
    recent_rows: Ints,
    tile: Floats,
    moments: Floats,
    actor_column: int,
    actor_sums: Floats,
    row_cache: Floats,
    cached_tiles: Records,
) -> int:
    """Add the moments of each spell's risk set to those of its stratum, and return the number of cached tiles.

    Args:
        table: (column, row) state table at the log position `log_start`, followed by `2 * len(recent_rows)` scratch
            rows. It is updated in place.
        log: CHANGE entries from `log_start` on.
        log_start: The log position of `log[0]`.
        program: The model's program.
        spells: (spell,) SPELL, ascending.
        scalings: (spell, factor, 2) centres and scales.
        spell_weights: (spell,) strata and weights.
        centering_offsets: (stratum, term), subtracted from the statistics.
        coefficients: (term,).
        recent_rows: Scratch space for the most recently active rows, filled with NONE; empty if they have no weight.
        tile: Scratch space.
        moments: (stratum, term + 2, term + 2). The sums are added to it.
        actor_column: The column of the actor offsets that index `actor_sums`.
        actor_sums: (actor offset, 1 + estimated term). Unless it is empty, S0 and S1 are also added to it by actor.
        row_cache: Receives the statistics and weights for `sum_cached_rows`, unless `cached_tiles` is empty.
        cached_tiles: CACHED_TILE records, which receive the sizes and strata of the cached tiles.
    """
    term_count = len(coefficients)
    first_scratch_row = table.shape[1] - 2 * len(recent_rows)
    replayed_count = 0
    tile_row_count = 0
    cached_tile_count = 0
    cache_offset = 0
    for index in range(len(spells)):
        spell = spells[index]
        spell_weight = spell_weights[index]
        stratum = spell_weight.stratum
        changes = log[replayed_count : spell.log_position - log_start]
        replay_changes(table, changes)
        replayed_count = spell.log_position - log_start
        if len(recent_rows) > 0:
            # The first spell scans the table, because the start of the log depends on how the events were batched.
            scanned_row_count = spell.row_count if index == 0 else 0
            scanned_changes = changes[:0] if index == 0 else changes
            _update_recent_rows(table, program.last_time_columns[0], scanned_changes, scanned_row_count, recent_rows)
            _copy_recent_rows(table, program.last_time_columns, recent_rows, first_scratch_row)

        is_last_of_stratum = index + 1 == len(spells) or spell_weights[index + 1].stratum != stratum
        first_row = to_int64(spell.first_row)
        stop_row = to_int64(spell.stop_row)
        weight = spell_weight.weight
        is_reading_recent_rows = False
        while True:
            if not is_reading_recent_rows and (first_row == stop_row or weight == 0.0):
                first_row = first_scratch_row
                stop_row = table.shape[1]
                weight = spell_weight.recency_weight
                is_reading_recent_rows = True
            is_spell_done = first_row == stop_row or weight == 0.0

            # A tile collects rows across spells, until it is full or the stratum ends.
            if tile_row_count == TILE_SIZE or (is_spell_done and is_last_of_stratum and tile_row_count > 0):
                add_moments(tile, tile_row_count, coefficients, moments[stratum])
                if len(actor_sums) > 0:
                    _add_actor_sums(tile, tile_row_count, term_count, actor_sums)
                if len(cached_tiles) > 0:
                    cached_tiles[cached_tile_count].row_count = tile_row_count
                    cached_tiles[cached_tile_count].stratum = stratum
                    cached_tile_count += 1
                    for column in range(term_count + 1):
                        copy_values(tile[column], row_cache[cache_offset:], tile_row_count)
                        cache_offset += tile_row_count
                tile_row_count = 0
            if is_spell_done:
                break

            row_count = min(stop_row - first_row, TILE_SIZE - tile_row_count)
            for term in range(term_count):
                out = tile[term, tile_row_count : tile_row_count + row_count]
                first_factor = program.term_bounds[term]
                offset = centering_offsets[stratum, term]
                transform = Transform(
                    scalings[index, first_factor, CENTER], scalings[index, first_factor, SCALE], offset
                )
                factor = program.factors[first_factor]
                is_product = program.term_bounds[term + 1] > first_factor + 1
                # `read_term` handles all terms, but the inlined special case saves a call.
                if is_product or not try_read_simple_factor(
                    table, program.parts, factor, spell, first_row, transform, out
                ):
                    read_term(table, program, term, spell, scalings[index], first_row, offset, tile, out)
            dyad_counts = table[WEIGHT_COLUMN, first_row:]
            tile_weights = tile[term_count, tile_row_count:]
            for row in range(row_count):
                tile_weights[row] = weight * dyad_counts[row]
            if len(actor_sums) > 0:
                for row in range(row_count):
                    tile[ACTOR_SCRATCH, tile_row_count + row] = table[actor_column, first_row + row]
            first_row, stop_row = get_remaining_rows(program.previous_pages, first_row + row_count, stop_row)
            tile_row_count += row_count
    symmetrize_moments(moments)
    return cached_tile_count
