"""Subroutines that change a stored value, and that find, share and free the rows of the state table.

`dtypes` describes the table. Senders and receivers are actor indices, and a `value_index` indexes `value_specs`.
"""

import math

import numpy as np

from remwatch.engine.model.opcodes import NONE, RECEIVER, SENDER
from remwatch.engine.runtime.arrays import Floats, Ints, Records
from remwatch.engine.runtime.jit import inlined, kernel, subroutine, to_int64
from remwatch.engine.state.dtypes import PAGE_SIZE, StateArrays
from remwatch.engine.state.hash_table import EMPTY_KEY, encode_dyad, find_slot, mix_hash

# Operations on a stored value
ASSIGN = 0
INCREMENT = 1
MULTIPLY = 2
INCREMENT_RANK = 3  # from 1 / rank to 1 / (rank + 1)

# When the last event leaves a window, only rounding error remains. Below this proportion of the event, it becomes 0.
_CANCELLATION_TOLERANCE = 1e-10

# An allowed dyad is pending until its start time: it has a row, which keeps its statistics, but is not at risk.
# The flag is the `row` of a second entry in `state.dyads`, whose sender has this offset, so other dyads pay no memory.
_PENDING_SENDER_OFFSET = 1 << 30


# Stored values


@inlined
def get_scalar_column(state: StateArrays) -> int:
    """Return the non-negative index of the table's scalar column."""
    return len(state.scratch_row) + 1


@subroutine
def increment_value(state: StateArrays, value_index: int, sender: int, receiver: int, amount: float) -> None:
    """Add `amount` to a stored value, and register the value for decay if it was 0."""
    old_value = update_value(state, value_index, sender, receiver, INCREMENT, amount)
    if old_value == 0.0:
        register_decaying_entry(state, state.value_specs[value_index].network, value_index, sender, receiver)


@subroutine
def apply_operation(old_value: float, operation: int, operand: float) -> float:
    """Return the result of `operation` on `old_value` and `operand`."""
    if operation == INCREMENT:
        total = old_value + operand
        return total if total > -_CANCELLATION_TOLERANCE * operand else 0.0
    if operation == INCREMENT_RANK:
        return 1.0 / (round(1.0 / old_value) + 1.0)
    return operand if operation == ASSIGN else old_value * operand


@subroutine
def update_value(
    state: StateArrays, value_index: int, sender: int, receiver: int, operation: int, operand: float
) -> float:
    """Apply `operation` to a stored value, and return the old value, or NaN if the dyad is not allowed.

    A value that is not dyadic belongs to the actor `sender`, which is 0 for a global value.
    """
    spec = state.value_specs[value_index]
    config = state.config[0]
    if not spec.is_dyadic:
        scalar_column = get_scalar_column(state)
        slot = spec.location + config.stride * sender
        old_value = state.table[scalar_column, slot]
        write_entry(state, scalar_column, slot, apply_operation(old_value, operation, operand))
        return float(old_value)

    if spec.is_reversed:
        sender, receiver = receiver, sender
    sender, receiver = orient_dyad(state, sender, receiver)
    if config.has_allowed_list and find_history_row(state, sender, receiver) == NONE:
        return math.nan
    dyad = state.dyads[find_or_insert_dyad(state, sender, receiver)]
    weight = is_at_risk(state, sender, receiver)

    if config.has_private_rows:
        if dyad.row == NONE:
            dyad.row = _allocate_row(state, 0)
            write_entry(state, config.private_actor_columns[SENDER], to_int64(dyad.row), float(sender))
            write_entry(state, config.private_actor_columns[RECEIVER], to_int64(dyad.row), float(receiver))
        old_value = state.table[spec.location, dyad.row]
        write_entry(state, spec.location, to_int64(dyad.row), apply_operation(old_value, operation, operand))
        return float(old_value)

    if dyad.row == NONE:
        # A dyad at risk is already counted in its initial row.
        dyad.row = start_dyad_history(state, sender, receiver, 1 - weight, 0)
    row = to_int64(dyad.row)
    for column in range(len(state.scratch_row)):
        state.scratch_row[column] = state.table[column, row]
    old_value = state.scratch_row[spec.location]
    state.scratch_row[spec.location] = apply_operation(old_value, operation, operand)
    row_hash = hash_row(state.scratch_row)
    if state.row_links[row].reference_count == 1 and _find_scratch_row(state, row_hash) == NONE:
        # No other dyad has the old values or the new ones, so the row changes in place.
        _unlink_row(state, row)
        write_entry(state, spec.location, row, state.scratch_row[spec.location])
        _link_row(state.row_links, state.row_buckets, row, row_hash)
    else:
        dyad.row = intern_scratch_row(state, row_hash, 1, weight)
        update_row_counts(state, row, -1, -weight)
    return float(old_value)


@subroutine
def write_entry(state: StateArrays, column: int, row: int, value: float) -> None:
    """Set `table[column, row]` to `value`, and log the change. `column` must not be negative."""
    state.table[column, row] = value
    counters = state.counters[0]
    change = state.log[counters.buffered_change_count]
    change.column = column
    change.row = row
    change.value = value
    counters.buffered_change_count += 1
    counters.log_position += 1


@subroutine
def register_decaying_entry(
    state: StateArrays, network_index: int, value_index: int, sender: int, receiver: int
) -> None:
    """If the network decays, record that a value has become nonzero, so that it is rescaled with the network."""
    network = state.networks[network_index]
    if network.half_life < math.inf:
        entry = state.decaying_entries[network_index, network.decaying_count]
        entry.value_index = value_index
        entry.sender = sender
        entry.receiver = receiver
        network.decaying_count += 1


# Dyads


@subroutine
def find_or_insert_dyad(state: StateArrays, sender: int, receiver: int) -> int:
    """Return the dyad's slot in `state.dyads`. A new entry has neither a row nor an edge."""
    key = encode_dyad(sender, receiver)
    slot = find_slot(state.dyads, key)
    dyad = state.dyads[slot]
    if dyad.key == EMPTY_KEY:
        dyad.key = key
        dyad.row = NONE
        dyad.edge = NONE
        state.counters[0].dyad_count += 1
    return slot


@subroutine
def orient_dyad(state: StateArrays, sender: int, receiver: int) -> tuple[int, int]:
    """Return the dyad as it is stored: in an undirected network, with the smaller actor index first."""
    if state.config[0].is_directed or sender < receiver:
        return sender, receiver
    return receiver, sender


@subroutine
def load_initial_row_for_classes(
    state: StateArrays, sender: int, receiver: int, sender_class: int, receiver_class: int
) -> None:
    """Fill the scratch row with the values of a dyad without history whose actors have the given classes."""
    sender, receiver = orient_dyad(state, sender, receiver)
    config = state.config[0]
    for column in range(len(state.scratch_row)):
        state.scratch_row[column] = state.default_row[column]
    for column in range(state.initial_statistics.shape[2]):
        state.scratch_row[column] = state.initial_statistics[max(sender_class, 0), max(receiver_class, 0), column]
    for role in (SENDER, RECEIVER):
        if config.actor_columns[role] != NONE:
            state.scratch_row[config.actor_columns[role]] = config.stride * (sender if role == SENDER else receiver)


@subroutine
def load_initial_row(state: StateArrays, sender: int, receiver: int) -> None:
    """Fill the scratch row with the values that the dyad would have without history."""
    sender_class = state.actors[sender].actor_class[SENDER]
    receiver_class = state.actors[receiver].actor_class[RECEIVER]
    load_initial_row_for_classes(state, sender, receiver, sender_class, receiver_class)


@subroutine
def start_dyad_history(state: StateArrays, sender: int, receiver: int, reference_delta: int, weight_delta: int) -> int:
    """Register that the dyad has a history. Return its initial row, after adding the deltas to that row's counts."""
    state.actors[sender].may_have_history = 1
    state.actors[receiver].may_have_history = 1
    if state.config[0].tracks_history_keys:
        counters = state.counters[0]
        state.history_keys[counters.history_key_count] = encode_dyad(sender, receiver)
        counters.history_key_count += 1
    load_initial_row(state, sender, receiver)
    return intern_scratch_row(state, hash_row(state.scratch_row), reference_delta, weight_delta)


@subroutine
def is_at_risk(state: StateArrays, sender: int, receiver: int) -> int:
    """Return 1 if both actors are present in their roles and the dyad is not pending, and otherwise 0."""
    if is_pending(state, sender, receiver):
        return 0
    sender_record = state.actors[sender]
    receiver_record = state.actors[receiver]
    return to_int64(
        sender_record.is_present
        and receiver_record.is_present
        and sender_record.actor_class[SENDER] != NONE
        and receiver_record.actor_class[RECEIVER] != NONE
    )


@subroutine
def is_pending(state: StateArrays, sender: int, receiver: int) -> bool:
    """Return whether the dyad is allowed only from a later time."""
    if not state.config[0].has_allowed_list:
        return False
    sender, receiver = orient_dyad(state, sender, receiver)
    flag = state.dyads[find_slot(state.dyads, encode_dyad(sender + _PENDING_SENDER_OFFSET, receiver))]
    return bool(flag.key != EMPTY_KEY and flag.row != NONE)


@subroutine
def set_pending(state: StateArrays, sender: int, receiver: int, pending: bool) -> None:
    """Set the pending flag of an oriented dyad to `pending`."""
    flag = state.dyads[find_or_insert_dyad(state, sender + _PENDING_SENDER_OFFSET, receiver)]
    flag.row = 1 if pending else NONE


@subroutine
def find_history_row(state: StateArrays, sender: int, receiver: int) -> int:
    """Return the dyad's row if it has a history, and otherwise NONE."""
    sender, receiver = orient_dyad(state, sender, receiver)
    dyad = state.dyads[find_slot(state.dyads, encode_dyad(sender, receiver))]
    return to_int64(dyad.row) if dyad.key != EMPTY_KEY else NONE


@subroutine
def find_risk_set_row(state: StateArrays, sender: int, receiver: int) -> int:
    """Return the dyad's row if it is at risk, and otherwise NONE. This may overwrite the scratch row."""
    if sender == receiver or not is_at_risk(state, sender, receiver):
        return NONE
    row = find_history_row(state, sender, receiver)
    if row != NONE or state.config[0].has_allowed_list:
        return row
    load_initial_row(state, sender, receiver)
    return _find_scratch_row(state, hash_row(state.scratch_row))


# Rows


@subroutine
def hash_row(values: Floats) -> np.uint64:
    """Return a hash of the bits of `values`, so 0.0 and -0.0 differ."""
    row_hash = np.uint64(0)
    for value in values:
        row_hash = mix_hash(row_hash + np.float64(value).view(np.uint64) + np.uint64(1))
    return row_hash


@subroutine
def _get_bucket(buckets: Ints, row_hash: np.uint64) -> int:
    return to_int64(row_hash) & (len(buckets) - 1)


@subroutine
def _find_scratch_row(state: StateArrays, row_hash: np.uint64) -> int:
    """Return the row that equals the scratch row, whose hash is `row_hash`, or NONE."""
    row = to_int64(state.row_buckets[_get_bucket(state.row_buckets, row_hash)])
    while row != NONE:
        is_equal = state.row_links[row].hash == row_hash
        for column in range(len(state.scratch_row)):
            is_equal = is_equal and state.table[column, row] == state.scratch_row[column]
        if is_equal:
            break
        row = state.row_links[row].next
    return row


@subroutine
def _link_row(links: Records, buckets: Ints, row: int, row_hash: np.uint64) -> None:
    """Insert `row` at the head of the hash chain of `row_hash`."""
    bucket = _get_bucket(buckets, row_hash)
    links[row].hash = row_hash
    links[row].next = buckets[bucket]
    buckets[bucket] = row


@subroutine
def _unlink_row(state: StateArrays, row: int) -> None:
    """Remove `row` from its hash chain."""
    bucket = _get_bucket(state.row_buckets, state.row_links[row].hash)
    predecessor = state.row_buckets[bucket]
    if predecessor == row:
        state.row_buckets[bucket] = state.row_links[row].next
        return
    while state.row_links[predecessor].next != row:
        predecessor = state.row_links[predecessor].next
    state.row_links[predecessor].next = state.row_links[row].next


@subroutine
def intern_scratch_row(state: StateArrays, row_hash: np.uint64, reference_delta: int, weight_delta: int) -> int:
    """Return the row that equals the scratch row, creating it if necessary, and add the deltas to its counts."""
    row = _find_scratch_row(state, row_hash)
    if row == NONE:
        config = state.config[0]
        owner = 0
        if config.is_paged:
            owner = to_int64(state.scratch_row[config.actor_columns[SENDER]]) // config.stride
        row = _allocate_row(state, owner)
        _link_row(state.row_links, state.row_buckets, row, row_hash)
        for column in range(len(state.scratch_row)):
            if state.table[column, row] != state.scratch_row[column]:
                write_entry(state, column, row, state.scratch_row[column])
    update_row_counts(state, row, reference_delta, weight_delta)
    return row


@subroutine
def _allocate_row(state: StateArrays, owner: int) -> int:
    """Pop a row from the free list of the actor `owner`, after adding a page if that list is empty."""
    actor = state.actors[owner]
    counters = state.counters[0]
    if actor.free_row == NONE:
        first_row = counters.row_count
        stop_row = first_row + PAGE_SIZE
        state.previous_pages[first_row // PAGE_SIZE] = actor.last_page
        actor.last_page = first_row
        actor.free_row = first_row
        actor.row_count += PAGE_SIZE
        counters.row_count = stop_row
        for row in range(first_row, stop_row):
            state.row_links[row].owner = owner
            state.row_links[row].next = row + 1 if row + 1 < stop_row else NONE
    row = to_int64(actor.free_row)
    actor.free_row = state.row_links[row].next
    return row


@subroutine
def update_row_counts(state: StateArrays, row: int, reference_delta: int, weight_delta: int) -> None:
    """Add the deltas to the reference count and the weight of `row`, and free the row if no dyad refers to it."""
    link = state.row_links[row]
    counters = state.counters[0]
    owner = state.actors[link.owner]
    if weight_delta != 0:
        weight_column = len(state.scratch_row)
        owner.dyad_count += weight_delta
        log_distance = counters.log_position - link.weight_log_position + 1
        if link.weight_log_position > counters.marked_position and log_distance <= counters.buffered_change_count:
            # No spell has seen the last change of this weight, so that log entry is amended.
            state.table[weight_column, row] += weight_delta
            state.log[counters.buffered_change_count - log_distance].value = state.table[weight_column, row]
        else:
            write_entry(state, weight_column, row, state.table[weight_column, row] + weight_delta)
            link.weight_log_position = counters.log_position
    link.reference_count += reference_delta
    if link.reference_count == 0:
        _unlink_row(state, row)
        link.next = owner.free_row
        owner.free_row = row


@kernel
def rehash_rows(links: Records, buckets: Ints) -> None:
    """Insert each row of `links` (ROW_LINK) that is in use into `buckets`, which must be filled with NONE."""
    for row in range(len(links)):
        if links[row].reference_count > 0:
            _link_row(links, buckets, row, links[row].hash)
