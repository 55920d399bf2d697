"""The kernel that applies steps to the state store, and so keeps the networks and the risk set up to date.

Kernels cannot allocate. `apply_steps` therefore returns early when an array may overflow, and its caller grows the
arrays and calls it again. Subroutines that can stop in this way return False, and resume where they stopped.
"""

import math

import numpy as np

from remwatch.engine.model.opcodes import (
    LAST_RECEIVED,
    LAST_SENT,
    NONE,
    PER_PARTNER,
    PER_RECEIVER,
    PER_SENDER,
    RECEIVER,
    SENDER,
)
from remwatch.engine.runtime.arrays import Records
from remwatch.engine.runtime.intrinsics import pass_by_reference
from remwatch.engine.runtime.jit import kernel, subroutine, to_int64
from remwatch.engine.state.dtypes import (
    ALLOW_DYAD,
    ANY_EVENT,
    EVENT,
    EVENT_SUM,
    LAST_AMOUNT,
    PAGE_SIZE,
    PLACEHOLDER_RECEIVER,
    SET_ACTOR_CLASSES,
    SET_VALUE,
    StateArrays,
)
from remwatch.engine.state.hash_table import EMPTY_KEY, decode_dyad, encode_dyad, find_slot
from remwatch.engine.state.table_kernels import (
    ASSIGN,
    INCREMENT,
    MULTIPLY,
    apply_operation,
    find_history_row,
    find_or_insert_dyad,
    find_risk_set_row,
    get_scalar_column,
    hash_row,
    intern_scratch_row,
    is_at_risk,
    is_pending,
    load_initial_row,
    load_initial_row_for_classes,
    orient_dyad,
    register_decaying_entry,
    set_pending,
    start_dyad_history,
    update_row_counts,
    update_value,
    write_entry,
)
from remwatch.engine.state.update_rules import apply_rule, get_neighbor_slice

MAX_BASE_AGE_HALF_LIVES = 64


# Networks


@subroutine
def _add_event_to_network(state: StateArrays, network_index: int, event: np.void, sign: float) -> None:
    """Add `event` (STEP) to a network if `sign` is 1, or remove it if `sign` is -1."""
    network = state.networks[network_index]
    if network.event_type != NONE and network.event_type != event["code"]:
        return
    sender = to_int64(event["sender"])
    receiver = to_int64(event["receiver"])
    amount = sign * (event["value"] if network.is_weighted else 1.0)
    if network.half_life < math.inf:
        amount *= 2.0 ** ((event["time"] - network.base_time) / network.half_life)

    edge = _find_or_insert_edge(state, sender, receiver)
    old_value = state.edge_values[network_index, edge]
    if network.aggregation == EVENT_SUM:
        new_value = apply_operation(old_value, INCREMENT, amount)
    elif network.aggregation == ANY_EVENT:
        event_counts = state.edge_values[len(state.networks) + network_index]
        event_counts[edge] += sign
        new_value = min(event_counts[edge], 1.0)
    elif network.aggregation == LAST_AMOUNT:
        new_value = amount
    else:
        new_value = float(state.counters[0].timestamp_count)
    if new_value == old_value:
        return

    _set_edge_value(state, network_index, sender, receiver, new_value)
    if old_value == 0.0:
        register_decaying_entry(state, network_index, NONE, sender, receiver)
    for value_index in range(len(state.value_specs)):
        if state.value_specs[value_index].network == network_index:
            apply_rule(state, value_index, event["time"], sender, receiver, old_value, new_value)


@subroutine
def _set_edge_value(state: StateArrays, network_index: int, sender: int, receiver: int, value: float) -> None:
    state.edge_values[network_index, _find_or_insert_edge(state, sender, receiver)] = value
    if not state.config[0].is_directed:
        state.edge_values[network_index, _find_or_insert_edge(state, receiver, sender)] = value


@subroutine
def _find_or_insert_edge(state: StateArrays, sender: int, receiver: int) -> int:
    """Return the index of the edge `sender` -> `receiver`. A new edge makes the two actors neighbours."""
    dyad = state.dyads[find_or_insert_dyad(state, sender, receiver)]
    if dyad.edge == NONE:
        dyad.edge = state.counters[0].edge_count
        state.counters[0].edge_count += 1
        for role in (SENDER, RECEIVER):
            actor, counterpart = (sender, receiver) if role == SENDER else (receiver, sender)
            neighbor = state.neighbors[_allocate_neighbor(state, actor, role)]
            neighbor.actor = counterpart
            neighbor.edge = dyad.edge
    return to_int64(dyad.edge)


@subroutine
def _allocate_neighbor(state: StateArrays, actor_index: int, role: int) -> int:
    """Extend the actor's block of neighbours in `role` by one entry, and return that entry's index."""
    actor = state.actors[actor_index]
    counters = state.counters[0]
    neighbors = state.neighbors[get_neighbor_slice(state, actor_index, role)]
    is_block_full = len(neighbors) & (len(neighbors) - 1) == 0  # Capacities are powers of two.
    if is_block_full:
        for index in range(len(neighbors)):
            state.neighbors[counters.neighbor_slot_count + index] = neighbors[index]
        actor.first_neighbor[role] = counters.neighbor_slot_count
        counters.neighbor_slot_count += max(2 * len(neighbors), 1)
    actor.neighbor_count[role] += 1
    return to_int64(actor.first_neighbor[role]) + len(neighbors)


@subroutine
def _expire_events(state: StateArrays, time: float, is_new_timestamp: bool) -> bool:
    """Remove the events that have left a network's window by `time`. Return False if capacity runs out."""
    for network_index in range(len(state.networks)):
        network = state.networks[network_index]
        cutoff_time = math.inf if network.is_last_timestamp_only and is_new_timestamp else time - network.window
        while network.oldest_event < state.counters[0].retained_event_count:
            event = state.retained_events[network.oldest_event]
            if not event.time < cutoff_time:  # The cutoff is NaN if both the time and the window are infinite.
                break
            if not _has_capacity(state, event):
                return False
            _add_event_to_network(state, network_index, event, -1.0)
            network.oldest_event += 1
    return True


@subroutine
def _rebase_network(state: StateArrays, network_index: int, event: np.void) -> bool:
    """Move a decaying network's base time to `event` if its amounts could overflow. Return False if capacity runs out.

    All values of the network are rescaled, and those that have decayed to `min_value` become 0.
    """
    network = state.networks[network_index]
    age_half_lives = (event["time"] - network.base_time) / network.half_life
    if age_half_lives <= MAX_BASE_AGE_HALF_LIVES:
        return True
    if network.event_type != NONE and network.event_type != event["code"]:
        return True

    entries = state.decaying_entries[network_index]
    decay = 2.0**-age_half_lives
    while network.rescaled_count < network.decaying_count:
        if not _has_capacity(state, event):
            return False
        entry = entries[network.rescaled_count]
        value_index = to_int64(entry.value_index)
        sender = to_int64(entry.sender)
        receiver = to_int64(entry.receiver)
        if value_index == NONE:
            value = state.edge_values[network_index, _find_or_insert_edge(state, sender, receiver)] * decay
            _set_edge_value(state, network_index, sender, receiver, value if value > network.min_value else 0.0)
        else:
            value = update_value(state, value_index, sender, receiver, MULTIPLY, decay) * decay
            if value <= network.min_value:
                update_value(state, value_index, sender, receiver, ASSIGN, 0.0)
        if value > network.min_value:
            entries[network.surviving_count] = entry
            network.surviving_count += 1
        network.rescaled_count += 1

    network.decaying_count = network.surviving_count
    network.rescaled_count = 0
    network.surviving_count = 0
    network.base_time = event["time"]
    write_entry(state, get_scalar_column(state), network.base_slot, network.base_time)
    return True


# Actors


@subroutine
def _set_actor_classes(state: StateArrays, step: np.void) -> None:
    """Apply a SET_ACTOR_CLASSES step: the actor leaves the risk set, and enters it again with its new classes."""
    actor_index = to_int64(step["sender"])
    actor_classes = step["actor_classes"]
    actor = state.actors[actor_index]
    _update_presence(state, actor_index, -1)
    actor.has_classes = actor_classes[SENDER] != NONE or actor_classes[RECEIVER] != NONE
    actor.joins_by_event = step["value"] != 0.0
    if actor.has_classes:
        actor.actor_class[SENDER] = actor_classes[SENDER]
        actor.actor_class[RECEIVER] = actor_classes[RECEIVER]
        if actor.has_entered or not actor.joins_by_event:
            _update_presence(state, actor_index, 1)


@subroutine
def _update_presence(state: StateArrays, actor_index: int, sign: int) -> None:
    """Add the actor's dyads with all present actors to the risk set if `sign` is 1, or remove them if it is -1."""
    actor = state.actors[actor_index]
    config = state.config[0]
    counters = state.counters[0]
    is_entering = sign > 0
    if actor.is_present == is_entering or not actor.has_classes:
        return

    for role in range(2 if config.is_directed else 1):
        if actor.actor_class[role] == NONE:
            continue
        if actor.may_have_history:
            _update_dyad_weights(state, actor_index, role, sign)
        elif not config.has_allowed_list:
            _add_initial_dyads(state, actor_index, role)

    scalar_column = get_scalar_column(state)
    actor_offset = config.stride * actor_index
    for role in (SENDER, RECEIVER):
        if actor.actor_class[role] == NONE:
            continue
        group_index = actor_index if config.groups_by_actor[role] else actor.actor_class[role]
        state.groups[role, group_index].member_count += sign
        state.groups[role, group_index].actor_class = actor.actor_class[role]
        counters.group_count[role] = max(counters.group_count[role], group_index + 1)
        counters.present_count[role] += sign
        if config.presence_slot != NONE:
            write_entry(state, scalar_column, config.presence_slot + role + actor_offset, 1.0 if is_entering else 0.0)

    if config.has_proportions:
        receivers_per_sender = counters.present_count[RECEIVER] - (0 if config.is_two_mode else 1)
        write_entry(state, scalar_column, PER_SENDER, 1.0 / max(counters.present_count[SENDER], 1))
        write_entry(state, scalar_column, PER_RECEIVER, 1.0 / max(counters.present_count[RECEIVER], 1))
        write_entry(state, scalar_column, PER_PARTNER, 1.0 / max(receivers_per_sender, 1))
    if not actor.has_entered:
        for spec in state.value_specs:
            if spec.rule in (LAST_SENT, LAST_RECEIVED):
                write_entry(state, scalar_column, spec.location + actor_offset, -math.inf)

    actor.is_present = is_entering
    actor.has_entered = 1
    actor.may_have_history = 1
    counters.actor_count = max(counters.actor_count, actor_index + 1)


@subroutine
def _add_initial_dyads(state: StateArrays, actor_index: int, role: int) -> None:
    """Add the dyads in which a new actor has `role`. Without history, its dyads with one group share a row."""
    actor_class = state.actors[actor_index].actor_class[role]
    for group_index in range(state.counters[0].group_count[1 - role]):
        group = state.groups[1 - role, group_index]
        if group.member_count > 0:
            if role == SENDER:
                load_initial_row_for_classes(state, actor_index, group_index, actor_class, group.actor_class)
            else:
                load_initial_row_for_classes(state, group_index, actor_index, group.actor_class, actor_class)
            intern_scratch_row(state, hash_row(state.scratch_row), group.member_count, group.member_count)


@subroutine
def _update_dyad_weights(state: StateArrays, actor_index: int, role: int, sign: int) -> None:
    """Add `sign` to the row weight of each dyad in which the actor has `role` and the other actor is present."""
    for other_index in range(state.counters[0].actor_count):
        other = state.actors[other_index]
        if other_index == actor_index or not other.is_present or other.actor_class[1 - role] == NONE:
            continue
        sender, receiver = (actor_index, other_index) if role == SENDER else (other_index, actor_index)
        sender, receiver = orient_dyad(state, sender, receiver)
        if is_pending(state, sender, receiver):
            continue
        row = find_history_row(state, sender, receiver)
        if row == NONE or state.config[0].has_private_rows:
            if not state.config[0].has_allowed_list:
                load_initial_row(state, sender, receiver)
                intern_scratch_row(state, hash_row(state.scratch_row), sign, sign)
        elif sign < 0:
            update_row_counts(state, row, 0, -1)
        else:
            _enter_risk_set(state, sender, receiver, row)


@subroutine
def _enter_risk_set(state: StateArrays, sender: int, receiver: int, row: int) -> None:
    """Put an oriented dyad at risk, with the history in its `row` and its actors' current attributes."""
    load_initial_row(state, sender, receiver)
    for column in range(state.initial_statistics.shape[2], len(state.scratch_row)):
        state.scratch_row[column] = state.table[column, row]
    new_row = intern_scratch_row(state, hash_row(state.scratch_row), 1, 1)
    state.dyads[find_or_insert_dyad(state, sender, receiver)].row = new_row
    update_row_counts(state, row, -1, 0)


@subroutine
def _allow_dyad(state: StateArrays, sender: int, receiver: int, starts_later: bool) -> None:
    """Give an allowed dyad its row. If `starts_later`, it is pending until a call without `starts_later`."""
    sender, receiver = orient_dyad(state, sender, receiver)
    row = find_history_row(state, sender, receiver)
    if row == NONE:
        if starts_later:
            set_pending(state, sender, receiver, starts_later)
        row = start_dyad_history(state, sender, receiver, 1, is_at_risk(state, sender, receiver))
        state.dyads[find_or_insert_dyad(state, sender, receiver)].row = row
    elif not starts_later and is_pending(state, sender, receiver):
        set_pending(state, sender, receiver, starts_later)
        if is_at_risk(state, sender, receiver):
            _enter_risk_set(state, sender, receiver, row)


# Steps


@subroutine
def _has_capacity(state: StateArrays, step: np.void) -> bool:
    """Return whether all arrays can take `step`, by an upper bound on the number of dyads that it changes."""
    config = state.config[0]
    counters = state.counters[0]
    actor_capacity = len(state.actors)
    out_degree = state.actors[step["sender"]].neighbor_count[SENDER]
    in_degree = state.actors[step["receiver"]].neighbor_count[RECEIVER]
    three_path_bound = (out_degree + 1) * (in_degree + 1) + 2 * counters.edge_count
    max_changed_dyads = (
        (4 + 2 * config.neighbor_rule_count) * actor_capacity
        + config.three_path_rule_count * three_path_bound
        + 2 * len(state.value_specs)
        + 8
    )
    counters.max_changed_dyads = max(counters.max_changed_dyads, max_changed_dyads)
    owner_count = actor_capacity if config.is_paged else 1
    has_capacity = (
        counters.row_count + 2 * max_changed_dyads + PAGE_SIZE * owner_count <= len(state.row_links)
        and 2 * (counters.dyad_count + max_changed_dyads) <= len(state.dyads)
        and counters.edge_count + 2 <= state.edge_values.shape[1]
        and counters.neighbor_slot_count + 2 * max_changed_dyads <= len(state.neighbors)
        and counters.retained_event_count < len(state.retained_events)
        and counters.buffered_change_count + 2 * max_changed_dyads * len(state.table) <= len(state.log)
    )
    for network_index in range(len(state.decaying_entries)):
        if state.networks[network_index].decaying_count + max_changed_dyads > state.decaying_entries.shape[1]:
            return False
    return bool(has_capacity)


@kernel
def apply_steps(arrays: StateArrays, first_step: int, steps: Records, marks: Records, probes: Records) -> int:
    """Apply `steps[first_step:]` to `arrays` until capacity runs out, and return the index of the next step.

    Args:
        arrays: The state, which is updated in place.
        first_step: 0, or the result of the previous call with these steps.
        steps: (step,) STEP, in time order.
        marks: (step + 1,) SPELL. Receives the state that each step saw, and then the final state.
        probes: (probe,) PROBE, in step order. Receives the rows of the dyads.
    """
    state = pass_by_reference(arrays)
    config = state.config[0]
    counters = state.counters[0]
    for step_index in range(first_step, len(steps)):
        step = steps[step_index]
        is_event = step.action == EVENT
        if step.ends_spell and not counters.is_step_marked:
            if not _has_capacity(state, step):
                return step_index
            if config.reads_at_event and not _expire_events(state, step.time, False):
                return step_index
            _mark_spell(state, steps[step_index:], marks[step_index:])
            _resolve_probes(state, step_index, probes)
            counters.is_step_marked = 1
            if is_event:
                counters.timestamp_count += 1
        if is_event:
            if step.ends_spell and not _expire_events(state, step.time, True):
                return step_index
            for network_index in range(len(state.decaying_entries)):
                if not _rebase_network(state, network_index, step):
                    return step_index
        if not _has_capacity(state, step):
            return step_index
        _apply_step(state, step)
        counters.is_step_marked = 0
    _write_mark(state, 0, marks[len(steps)])
    _resolve_probes(state, len(steps), probes)
    return len(steps)


@subroutine
def _apply_step(state: StateArrays, step: np.void) -> None:
    sender = to_int64(step["sender"])
    receiver = to_int64(step["receiver"])
    action = step["action"]
    if action == EVENT:
        _update_presence(state, sender, 1)
        _update_presence(state, receiver, 1)
        for network_index in range(len(state.networks)):
            _add_event_to_network(state, network_index, step, 1.0)
        if state.config[0].expires_events:
            state.retained_events[state.counters[0].retained_event_count] = step
            state.counters[0].retained_event_count += 1
    elif action == SET_ACTOR_CLASSES:
        _set_actor_classes(state, step)
    elif action == SET_VALUE:
        update_value(state, to_int64(step["code"]), sender, receiver, ASSIGN, step["value"])
    elif action == ALLOW_DYAD:
        _allow_dyad(state, sender, receiver, step["value"] != 0.0)


@subroutine
def _mark_spell(state: StateArrays, steps: Records, marks: Records) -> None:
    """Write the marks of `steps[0]` and of the following events that end the same spell."""
    for index in range(len(steps)):
        step = steps[index]
        if index > 0 and (step.ends_spell or step.action != EVENT):
            break
        sender = to_int64(step.sender)
        _write_mark(state, sender, marks[index])
        if step.action == EVENT:
            receiver = PLACEHOLDER_RECEIVER if state.config[0].is_rate_likelihood else to_int64(step.receiver)
            marks[index].row = find_risk_set_row(state, sender, receiver)


@subroutine
def _resolve_probes(state: StateArrays, step_index: int, probes: Records) -> None:
    """Fill in the `probes` of the step `step_index` from the current state."""
    counters = state.counters[0]
    key_count = counters.history_key_count
    while counters.probe_count < len(probes) and probes[counters.probe_count].step == step_index:
        probe = probes[counters.probe_count]
        if probe.is_history_draw and key_count > 0:
            probe.sender, probe.receiver = decode_dyad(state.history_keys[to_int64(probe.weight * key_count)])
        sender = to_int64(probe.sender)
        receiver = to_int64(probe.receiver)
        probe.row = find_risk_set_row(state, sender, receiver)
        if key_count > 0 and probe.row != NONE and find_history_row(state, sender, receiver) != NONE:
            has_event = _has_edge(state, sender, receiver) or _has_edge(state, receiver, sender)
            probe.stratum_size = 0 if has_event else key_count
        counters.probe_count += 1


@subroutine
def _has_edge(state: StateArrays, sender: int, receiver: int) -> bool:
    dyad = state.dyads[find_slot(state.dyads, encode_dyad(sender, receiver))]
    return bool(dyad.key != EMPTY_KEY and dyad.edge != NONE)


@subroutine
def _write_mark(state: StateArrays, sender: int, mark: np.void) -> None:
    """Describe the current risk set in `mark` (SPELL). If the table is paged, that is the risk set of `sender`."""
    counters = state.counters[0]
    counters.marked_position = counters.log_position
    mark["log_position"] = counters.log_position
    if state.config[0].is_paged:
        owner = state.actors[sender]
        mark["first_row"] = max(owner.last_page, 0)
        mark["stop_row"] = mark["first_row"] + min(owner.row_count, PAGE_SIZE)
    else:
        owner = state.actors[0]
        mark["first_row"] = 0
        mark["stop_row"] = owner.row_count
    mark["row_count"] = owner.row_count
    mark["dyad_count"] = owner.dyad_count
    mark["row"] = NONE


@kernel
def find_receiver(arrays: StateArrays, sender: int, row: int, rank: int) -> int:
    """Return the receiver of the `rank`-th dyad (from 0) of `sender` that is at risk and has `row`, or NONE."""
    state = pass_by_reference(arrays)
    for receiver in range(state.counters[0].actor_count):
        if find_risk_set_row(state, sender, receiver) == row:
            if rank == 0:
                return receiver
            rank -= 1
    return NONE
