"""Kernels that replay the change log and compute the statistics of the risk set's rows.

A spell is the interval that a timestamp ends; the state table (see `dtypes`) is constant during it. Statistics
are computed a tile at a time (see `arrays`), in loops that vectorise.

A term is a product of factors. A factor combines parts, each of which reads a stored value, and is then scaled.
Throughout, `table` is a (column, row) state table, and `out` receives one value for each row from `first_row` on.
"""

import math
from typing import NamedTuple

import numpy as np

from remwatch.engine.model.opcodes import ABSOLUTE, ADD, DIVIDE, MAXIMUM, MINIMUM, NONE
from remwatch.engine.runtime.arrays import FACTOR_SCRATCH, PART_SCRATCH, TILE_SIZE, Floats, Ints, Records
from remwatch.engine.runtime.jit import inlined, kernel, ordered_subroutine, subroutine, to_int64
from remwatch.engine.runtime.vector_math import exp, log1p
from remwatch.engine.state.dtypes import PAGE_SIZE, SCALAR_COLUMN, WEIGHT_COLUMN
from remwatch.engine.state.standardization_kernels import replay_with_variances, standardize_from_sums

# Scalings of a factor
UNSCALED = 0
STANDARDIZED = 1
LOGARITHMIC = 2

# The last axis of a `scalings` array
CENTER = 0
SCALE = 1

# The last two columns of the output of `read_statistics`
OUTPUT_WEIGHTS = -2
OUTPUT_ROW_INDICES = -1

_MAX_PROPORTION = 2.0  # keeps the stale values of free rows finite

# A part reads a column, or a scalar slot. With both, it reads the slot of the actor whose offset the column holds.
PART = np.dtype(
    [
        ("operator", "i8"),
        ("column", "i8"),
        ("slot", "i8"),
        ("fallback_slot", "i8"),  # holds the result of a division by zero
        ("multiplier", "f8"),
    ]
)

FACTOR = np.dtype(
    [
        ("first_part", "i8"),
        ("stop_part", "i8"),
        ("scaling", "i8"),
        ("is_recency", "i8"),
        ("reads_at_end", "i8"),  # the current time is the spell's end, and otherwise the time of the previous event
        ("base_slot", "i8"),  # holds the base time of its decaying network
        ("half_life", "f8"),
    ]
)


class Program(NamedTuple):
    """The instructions that compute a model's statistics from the state table."""

    term_bounds: Ints  # (term + 1,) a term's factors are `term_bounds[term]:term_bounds[term + 1]`
    factors: Records  # (factor,) FACTOR
    parts: Records  # (part,) PART
    last_time_columns: Ints  # the columns that hold the time of a dyad's last event
    previous_pages: Ints  # see `StateArrays`; empty unless the table is paged


class Transform(NamedTuple):
    """The map from x to (x - center) * scale - offset, or for a logarithmic factor to log(1 + x * scale) - offset."""

    center: float
    scale: float
    offset: float


@ordered_subroutine
def _compute_recency(time: float, last_time: float) -> float:
    return 1.0 / (abs(time - last_time) + 1.0)  # abs keeps the stale values of free rows finite


@ordered_subroutine
def _transform_value(value: float, center: float, scale: float, offset: float) -> float:
    return (value - center) * scale - offset


@inlined
def get_remaining_rows(previous_pages: Ints, first_row: int, stop_row: int) -> tuple[int, int]:
    """Return the range `first_row:stop_row` or, if it is empty, the range of the owner's previous page."""
    if first_row == stop_row and len(previous_pages) > 0:
        page_start = previous_pages[stop_row // PAGE_SIZE - 1]
        if page_start != NONE:
            return page_start, page_start + PAGE_SIZE
    return first_row, stop_row


@subroutine
def _read_part(
    table: Floats, part: np.void, first_row: int, center: float, scale: float, offset: float, out: Floats
) -> None:
    """Write (x - `center`) * `scale` - `offset` to `out`, where x is the stored value that `part` reads."""
    if part["column"] == NONE:
        out[:] = _transform_value(table[SCALAR_COLUMN, part["slot"]], center, scale, offset)
        return
    column_values = table[part["column"], first_row:]
    if part["slot"] == NONE:
        for row in range(len(out)):
            out[row] = _transform_value(column_values[row], center, scale, offset)
    else:
        actor_values = table[SCALAR_COLUMN, part["slot"] :]
        for row in range(len(out)):
            out[row] = _transform_value(actor_values[np.uint32(column_values[row])], center, scale, offset)


@subroutine
def _combine_parts(table: Floats, parts: Records, first_row: int, operands: Floats, out: Floats) -> None:
    """Write the unscaled combination of `parts` to `out`. `operands` is scratch space of at least that length."""
    _read_part(table, parts[0], first_row, 0.0, 1.0, 0.0, out)
    for part in parts[1:]:
        is_binary = part.operator < ABSOLUTE
        if is_binary:
            _read_part(table, part, first_row, 0.0, part.multiplier, 0.0, operands[: len(out)])
        if part.operator == ADD:
            for row in range(len(out)):
                out[row] += operands[row]
        elif part.operator == MINIMUM:
            for row in range(len(out)):
                out[row] = operands[row] if operands[row] < out[row] else out[row]
        elif part.operator == MAXIMUM:
            for row in range(len(out)):
                out[row] = operands[row] if operands[row] > out[row] else out[row]
        elif part.operator == DIVIDE:
            fallback = table[SCALAR_COLUMN, part.fallback_slot]
            for row in range(len(out)):
                proportion = out[row] / operands[row]
                proportion = proportion if proportion < _MAX_PROPORTION else _MAX_PROPORTION
                out[row] = proportion if operands[row] > 0.0 else fallback
        elif part.operator == ABSOLUTE:
            for row in range(len(out)):
                out[row] = abs(out[row])
        else:  # POSITIVE
            for row in range(len(out)):
                out[row] = out[row] > 0.0


@subroutine
def _read_factor(
    table: Floats,
    parts: Records,
    factor: np.void,
    spell: np.void,
    first_row: int,
    transform: Transform,
    scratch: Floats,
    out: Floats,
) -> None:
    """Write the values of `factor` in `spell`, mapped by `transform`, to `out`."""
    center, scale, offset = transform
    if try_read_simple_factor(table, parts, factor, spell, first_row, transform, out):
        return
    _combine_parts(table, parts[factor["first_part"] : factor["stop_part"]], first_row, scratch, out)
    if factor["is_recency"]:
        time = spell["end"] if factor["reads_at_end"] else spell["previous_event_time"]
        for row in range(len(out)):
            out[row] = _compute_recency(time, out[row])
    if factor["scaling"] == LOGARITHMIC:
        for row in range(len(out)):
            out[row] = _transform_value(log1p(out[row] * scale), 0.0, 1.0, offset)
    else:
        for row in range(len(out)):
            out[row] = _transform_value(out[row], center, scale, offset)


@inlined
def try_read_simple_factor(
    table: Floats, parts: Records, factor: np.void, spell: np.void, first_row: int, transform: Transform, out: Floats
) -> bool:
    """Do the work of `_read_factor` in a single loop and return True, or return False if `factor` needs more."""
    center, scale, offset = transform
    part = parts[factor["first_part"]]
    if factor["stop_part"] > factor["first_part"] + 1 or factor["scaling"] == LOGARITHMIC:
        return False
    if not factor["is_recency"]:
        _read_part(table, part, first_row, center, scale, offset, out)
        return True
    if part.slot != NONE:
        return False
    time = spell["end"] if factor["reads_at_end"] else spell["previous_event_time"]
    last_times = table[part.column, first_row:]
    for row in range(len(out)):
        out[row] = _transform_value(_compute_recency(time, last_times[row]), center, scale, offset)
    return True


@subroutine
def read_term(
    table: Floats,
    program: Program,
    term: int,
    spell: np.void,
    scalings: Floats,
    first_row: int,
    offset: float,
    tile: Floats,
    out: Floats,
) -> None:
    """Write the statistic of `term` in `spell`, minus `offset`, to `out`, which has at most TILE_SIZE entries.

    `scalings` has the shape (factor, 2). Only the scratch columns of `tile` are used.
    """
    first_factor = program.term_bounds[term]
    stop_factor = program.term_bounds[term + 1]
    is_product = stop_factor > first_factor + 1
    for index in range(first_factor, stop_factor):
        transform = Transform(scalings[index, CENTER], scalings[index, SCALE], 0.0 if is_product else offset)
        values = out if index == first_factor else tile[FACTOR_SCRATCH, : len(out)]
        factor = program.factors[index]
        _read_factor(table, program.parts, factor, spell, first_row, transform, tile[PART_SCRATCH], values)
        if index > first_factor:
            product_offset = offset if index + 1 == stop_factor else 0.0
            for row in range(len(out)):
                out[row] = _transform_value(out[row], 0.0, values[row], product_offset)


@subroutine
def compute_scalings(
    table: Floats, table_size: int, program: Program, spell: np.void, variances: Records, tile: Floats, scalings: Floats
) -> None:
    """Write each factor's centre and scale in `spell` to `scalings`, of shape (factor, 2).

    `variances` (RUNNING_VARIANCE) must be up to date with the first `table_size` rows of `table`, or be empty.
    """
    for index in range(len(program.factors)):
        factor = program.factors[index]
        center = 0.0
        scale = 1.0
        if factor.scaling == STANDARDIZED:
            center = math.nan
            if len(variances) > 0:
                center, scale = standardize_from_sums(table, table_size, variances[index], spell)
            if math.isnan(center):
                center, scale = _standardize_by_scan(table, program, factor, spell, tile)
        elif factor.half_life < math.inf:
            scale = _compute_decay(table, factor, spell)
        scalings[index, CENTER] = center
        scalings[index, SCALE] = scale


@inlined
def _compute_decay(table: Floats, factor: np.void, spell: np.void) -> float:
    """Return the multiplier by which `factor` has decayed between its network's base time and `spell`."""
    time = spell["end"] if factor["reads_at_end"] else spell["previous_event_time"]
    return float(2.0 ** (min(table[SCALAR_COLUMN, factor["base_slot"]] - time, 0.0) / factor["half_life"]))


@subroutine
def _standardize_by_scan(
    table: Floats, program: Program, factor: np.void, spell: np.void, tile: Floats
) -> tuple[float, float]:
    """Return the mean of `factor` over the risk set, and 1 / its standard deviation, or 0 if it is constant.

    Values are measured from a pivot, the value of the first dyad at risk. The differences are exactly 0 for a constant
    factor, and large values do not cancel.
    """
    first_row = to_int64(spell["first_row"])
    stop_row = to_int64(spell["stop_row"])
    values = tile[FACTOR_SCRATCH]
    scratch = tile[PART_SCRATCH]
    pivot = math.nan
    total = 0.0
    sum_of_squares = 0.0
    while first_row < stop_row:
        weights = table[WEIGHT_COLUMN, first_row : min(stop_row, first_row + TILE_SIZE)]
        if math.isnan(pivot):
            for row in range(len(weights)):
                if weights[row] != 0.0:
                    identity = Transform(0.0, 1.0, 0.0)
                    _read_factor(table, program.parts, factor, spell, first_row + row, identity, scratch, values[:1])
                    pivot = values[0]
                    break
        if not math.isnan(pivot):
            from_pivot = Transform(pivot, 1.0, 0.0)
            _read_factor(table, program.parts, factor, spell, first_row, from_pivot, scratch, values[: len(weights)])
            for row in range(len(weights)):
                total += weights[row] * values[row]
                sum_of_squares += weights[row] * values[row] * values[row]
        first_row, stop_row = get_remaining_rows(program.previous_pages, first_row + len(weights), stop_row)

    dyad_count = spell["dyad_count"]
    if dyad_count == 0.0:
        return 0.0, 0.0
    squared_deviations = sum_of_squares - total * total / dyad_count
    # Sums of the same event weights can differ by rounding, which is not variation.
    is_varying = squared_deviations > 1e-26 * pivot * pivot * dyad_count + 1e-290
    mean = pivot + total / dyad_count
    return mean, math.sqrt((dyad_count - 1.0) / squared_deviations) if is_varying else 0.0


@kernel
def replay_changes(table: Floats, changes: Records) -> None:
    """Apply `changes` (CHANGE) to `table`, of shape (column, row)."""
    for change in changes:
        table[np.uint32(change.column), np.uint32(change.row)] = change.value


@kernel
def read_statistics(
    table: Floats, program: Program, spells: Records, variances: Records, scalings: Floats, tile: Floats, out: Floats
) -> None:
    """Compute the statistics of all rows in the risk set of one spell.

    Args:
        table: (column, row) state table at the spell's log position.
        program: The model's program.
        spells: (1,) SPELL.
        variances: (factor,) RUNNING_VARIANCE that are up to date with `table`, or an empty array.
        scalings: (factor, 2) centres and scales. If the first entry is NaN, they are computed in place.
        tile: Scratch space.
        out: (term + 2, row of the spell). Receives the statistics, the rows' weights and the rows' indices.
    """
    spell = spells[0]
    term_count = len(program.term_bounds) - 1
    if len(scalings) > 0 and math.isnan(scalings[0, CENTER]):
        compute_scalings(table, table.shape[1], program, spell, variances, tile, scalings)
    first_row = to_int64(spell.first_row)
    stop_row = to_int64(spell.stop_row)
    written_count = 0
    while first_row < stop_row:
        row_count = min(stop_row - first_row, TILE_SIZE)
        for term in range(term_count):
            values = out[term, written_count : written_count + row_count]
            read_term(table, program, term, spell, scalings, first_row, 0.0, tile, values)
        for row in range(row_count):
            out[OUTPUT_WEIGHTS, written_count + row] = table[WEIGHT_COLUMN, first_row + row]
            out[OUTPUT_ROW_INDICES, written_count + row] = first_row + row
        written_count += row_count
        first_row, stop_row = get_remaining_rows(program.previous_pages, first_row + row_count, stop_row)


@subroutine
def fill_rates(statistics: Floats, coefficients: Floats, rates: Floats) -> tuple[float, float]:
    """Write each row's weight times its rate to `rates`, relative to the largest rate at risk.

    `statistics` is the output of `read_statistics`. Return the log of the largest rate, and the sum of `rates`.
    """
    weights = statistics[OUTPUT_WEIGHTS]
    rates[:] = 0.0
    for term in range(len(coefficients)):
        for row in range(len(rates)):
            rates[row] += coefficients[term] * statistics[term, row]
    max_log_rate = -math.inf
    for row in range(len(rates)):
        if weights[row] > 0.0:
            max_log_rate = max(max_log_rate, rates[row])
    total = 0.0
    for row in range(len(rates)):
        rates[row] = weights[row] * exp(rates[row] - max_log_rate) if weights[row] > 0.0 else 0.0
        total += rates[row]
    return max_log_rate, total


@kernel
def draw_row(statistics: Floats, coefficients: Floats, uniform_variate: float, rates: Floats) -> tuple[float, int]:
    """Return the log of the total rate, and the index of a row drawn in proportion to its rate, or NONE.

    Args:
        statistics: (term + 2, row) output of `read_statistics`.
        coefficients: (term,).
        uniform_variate: A random number in [0, 1).
        rates: (row,) scratch space.
    """
    max_log_rate, total = fill_rates(statistics, coefficients, rates)
    remainder = uniform_variate * total
    drawn_index = NONE
    for row in range(len(rates)):
        if rates[row] > 0.0 and remainder >= 0.0:
            remainder -= rates[row]
            drawn_index = row
    return max_log_rate + math.log(total), drawn_index


@kernel
def describe_spells(
    table: Floats,
    log: Records,
    log_start: int,
    program: Program,
    spells: Records,
    event_rows: Ints,
    variances: Records,
    scalings: Floats,
    event_statistics: Floats,
    tile: Floats,
) -> None:
    """Replay the log through `spells`, and compute each spell's scalings and the statistics of its events.

    Args:
        table: (column, row) state table at the log position `log_start`. It is updated in place.
        log: CHANGE entries from `log_start` on.
        log_start: The log position of `log[0]`.
        program: The model's program.
        spells: (spell,) SPELL, consecutive.
        event_rows: (event,) the row of each event from the first spell's first event on, or NONE.
        variances: (factor,) RUNNING_VARIANCE in their initial state. They are updated in place.
        scalings: (spell, factor, 2). Receives the centres and scales.
        event_statistics: (event, term). Receives the statistics, or zeros for an event without a row.
        tile: Scratch space.
    """
    replayed_count = 0
    for index in range(len(spells)):
        spell = spells[index]
        changes = log[replayed_count : spell.log_position - log_start]
        # The first spell computes the sums from the table, so they need not track the changes before it.
        replay_with_variances(table, changes, variances if index > 0 else variances[:0])
        replayed_count = spell.log_position - log_start
        compute_scalings(table, table.shape[1], program, spell, variances, tile, scalings[index])
        first_event = spell.first_event - spells[0].first_event
        for event in range(first_event, first_event + spell.event_count):
            event_statistics[event] = 0.0
            if event_rows[event] == NONE:
                continue
            for term in range(event_statistics.shape[1]):
                out = event_statistics[event, term : term + 1]
                read_term(table, program, term, spell, scalings[index], event_rows[event], 0.0, tile, out)
