"""Running means and variances over the risk set, for scaling='std'. Their sums are updated from the change log.

`table` is a (column, row) state table, of which the first `table_size` rows are in use. An actor's offset is its index
times the number of scalar slots per actor.
"""

import math

import numpy as np

from remwatch.engine.model.opcodes import NONE, RECEIVER, SENDER
from remwatch.engine.runtime.arrays import Floats, Records
from remwatch.engine.runtime.jit import inlined, subroutine, to_int64
from remwatch.engine.state.dtypes import SCALAR_COLUMN, WEIGHT_COLUMN

# The sums of one factor. They run over the rows of `column` or, if there is a `slot`, over the actors in `role`.
# Integers are summed separately, because their sums are exact and so do not depend on where the replay began.
RUNNING_VARIANCE = np.dtype(
    [
        ("column", "i8"),  # NONE if the factor is not tracked
        ("slot", "i8"),
        ("role", "i8"),
        ("first_actor_slot", "i8"),
        ("presence_slot", "i8"),
        ("stride", "i8"),
        ("can_scan_table", "i8"),  # the table holds the whole risk set, so a scan of it can replace the sums
        ("has_absent_actors", "i8"),
        ("count", "f8"),
        ("fractional_count", "f8"),
        ("peak", "f8"),  # the largest sum of squares since the last recomputation; infinity forces one
        ("private_actor_columns", "i8", 2),  # by role; NONE unless rows are private
        ("sum", "f8", 2),  # indexed by _INTEGER and _FRACTIONAL
        ("sum_of_squares", "f8", 2),
    ]
)
_INTEGER = 0
_FRACTIONAL = 1

# A sum of squares below this proportion of its peak has lost too many digits to cancellation, and is recomputed.
MIN_PROPORTION_OF_PEAK = 1e-6
# A smaller table is scanned unless the sums are exact. That is fast, and its rounding does not depend on the batches.
MIN_ROWS_FOR_INEXACT_SUMS = 4096


@subroutine
def replay_with_variances(table: Floats, changes: Records, variances: Records) -> None:
    """Apply `changes` (CHANGE) to `table`, and update the sums of `variances` (RUNNING_VARIANCE)."""
    for change in changes:
        column = to_int64(change.column)
        row = to_int64(change.row)
        for sums in variances:
            _accumulate_entry(table, sums, column, row, -1.0)
        table[np.uint32(column), np.uint32(row)] = change.value
        for sums in variances:
            _accumulate_entry(table, sums, column, row, 1.0)


@subroutine
def standardize_from_sums(table: Floats, table_size: int, sums: np.void, spell: np.void) -> tuple[float, float]:
    """Return a factor's mean and 1 / its standard deviation in `spell`, or NaNs if the table must be scanned."""
    if sums["column"] == NONE:
        return math.nan, math.nan
    if sums["sum_of_squares"][_INTEGER] + sums["sum_of_squares"][_FRACTIONAL] < MIN_PROPORTION_OF_PEAK * sums["peak"]:
        _recompute_sums(table, table_size, sums)
    dyad_count = spell["dyad_count"]
    if dyad_count <= 1.0:
        return 0.0, 0.0

    total = sums["sum"][_INTEGER]
    sum_of_squares = sums["sum_of_squares"][_INTEGER]
    if sums["fractional_count"] != 0.0:
        total += sums["sum"][_FRACTIONAL]
        sum_of_squares += sums["sum_of_squares"][_FRACTIONAL]
    mean = total / sums["count"]  # All present actors have equally many dyads, so this also holds for actor values.
    variance = (sum_of_squares / sums["count"] - mean * mean) * dyad_count / (dyad_count - 1.0)

    is_inexact = sums["fractional_count"] != 0.0 or sum_of_squares > 2.0**52
    if sums["can_scan_table"]:
        if is_inexact and spell["row_count"] < MIN_ROWS_FOR_INEXACT_SUMS:
            return math.nan, math.nan
        if variance < 1e-3 * mean * mean:  # The subtraction has cancelled three digits.
            return math.nan, math.nan
    if not variance > 1e-11 * mean * mean + 1e-290:  # The factor is constant, up to rounding.
        return mean, 0.0
    return mean, 1.0 / math.sqrt(variance)


@subroutine
def _recompute_sums(table: Floats, table_size: int, sums: np.void) -> None:
    sums["count"] = 0.0
    sums["fractional_count"] = 0.0
    sums["peak"] = 0.0
    for category in (_INTEGER, _FRACTIONAL):
        sums["sum"][category] = 0.0
        sums["sum_of_squares"][category] = 0.0
    if sums["slot"] == NONE:
        for row in range(table_size):
            _accumulate_row(table, sums, row, 1.0)
    else:
        last_offset = table_size - sums["first_actor_slot"] - sums["stride"]
        for actor_offset in range(0, last_offset + 1, sums["stride"]):
            _accumulate_actor(table, sums, actor_offset, 1.0)


@inlined
def _accumulate_entry(table: Floats, sums: np.void, column: int, row: int, sign: float) -> None:
    """Add `sign` times the contribution of the row or the actor that `table[column, row]` belongs to."""
    if sums["column"] == NONE:
        return
    is_actor_value = sums["slot"] != NONE
    if column < len(table) + SCALAR_COLUMN:
        if not is_actor_value and (column == sums["column"] or column == len(table) + WEIGHT_COLUMN):
            _accumulate_row(table, sums, row, sign)
    elif row >= sums["first_actor_slot"] and (is_actor_value or sums["private_actor_columns"][SENDER] != NONE):
        actor_offset = (row - sums["first_actor_slot"]) // sums["stride"] * sums["stride"]
        slot = row - actor_offset
        is_presence = SENDER <= slot - sums["presence_slot"] <= RECEIVER
        if is_actor_value and (is_presence or slot == sums["slot"]):
            _accumulate_actor(table, sums, actor_offset, sign)
        elif is_presence and sign > 0 and (sums["has_absent_actors"] or table[SCALAR_COLUMN, row] == 0.0):
            # The actor's private rows leave the risk set or return to it, so the sums must be recomputed.
            sums["has_absent_actors"] = 1
            sums["peak"] = math.inf


@inlined
def _accumulate_row(table: Floats, sums: np.void, row: int, sign: float) -> None:
    weight = table[WEIGHT_COLUMN, row]
    value = table[sums["column"], row]
    sums["count"] += sign * weight
    if sums["private_actor_columns"][SENDER] != NONE:
        # A private row has the stored weight 0. It counts once if both of its actors are present.
        weight = 1.0
        for role in range(2):
            actor_offset = sums["stride"] * to_int64(table[sums["private_actor_columns"][role], row])
            weight *= table[SCALAR_COLUMN, sums["presence_slot"] + role + actor_offset]
        sums["has_absent_actors"] |= weight == 0.0 and value != 0.0
    _accumulate_value(sums, sign * weight, value)


@inlined
def _accumulate_actor(table: Floats, sums: np.void, actor_offset: int, sign: float) -> None:
    weight = sign * table[SCALAR_COLUMN, actor_offset + sums["presence_slot"] + sums["role"]]
    sums["count"] += weight
    _accumulate_value(sums, weight, table[SCALAR_COLUMN, actor_offset + sums["slot"]])


@inlined
def _accumulate_value(sums: np.void, weight: float, value: float) -> None:
    category = _INTEGER if value == np.floor(value) and abs(value) < 2.0**24 else _FRACTIONAL
    sums["fractional_count"] += category * weight  # A branch here would be hard to predict.
    sums["sum"][category] += weight * value
    sums["sum_of_squares"][category] += weight * value * value
    sums["peak"] = max(sums["peak"], sums["sum_of_squares"][category])
