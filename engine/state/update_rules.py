"""The update rules: how a change of one edge value changes the stored values that terms read.

A new type of stored value needs a code in `opcodes` and a branch in `apply_rule`. The value of a path is the minimum
of its edge values. An actor's neighbours in the role SENDER are those to whom it has sent, and vice versa.
"""

from remwatch.engine.model.opcodes import (
    COUNT,
    IN_DEGREE,
    LAST_RECEIVED,
    LAST_SENT,
    LAST_TIME,
    NONE,
    OUT_DEGREE,
    RANK,
    RECEIVER,
    SENDER,
    SHARED_RECEIVERS,
    SHARED_SENDERS,
    THREE_PATHS,
    TOTAL,
    TOTAL_DEGREE,
    TWO_PATHS,
)
from remwatch.engine.runtime.intrinsics import prefetch
from remwatch.engine.runtime.jit import inlined, subroutine, to_int64
from remwatch.engine.state.dtypes import StateArrays
from remwatch.engine.state.hash_table import encode_dyad, get_home_slot
from remwatch.engine.state.table_kernels import ASSIGN, INCREMENT_RANK, increment_value, orient_dyad, update_value

# The position of the changed edge in a three-path i -> k <- h -> j
_FIRST_EDGE = 0
_LAST_EDGE = 1
_MIDDLE_EDGE = 2


@subroutine
def apply_rule(
    state: StateArrays, value_index: int, time: float, sender: int, receiver: int, old_value: float, new_value: float
) -> None:
    """Update the stored value `value_index` after the edge `sender` -> `receiver` has changed at `time`."""
    rule = state.value_specs[value_index].rule
    if rule == COUNT:
        increment_value(state, value_index, sender, receiver, new_value - old_value)
    elif rule == TOTAL:
        increment_value(state, value_index, 0, 0, new_value - old_value)
    elif rule in (OUT_DEGREE, IN_DEGREE, TOTAL_DEGREE):
        if rule != IN_DEGREE:
            increment_value(state, value_index, sender, 0, new_value - old_value)
        if rule != OUT_DEGREE:
            increment_value(state, value_index, receiver, 0, new_value - old_value)
    elif rule in (LAST_TIME, LAST_SENT, LAST_RECEIVED):
        actor = receiver if rule == LAST_RECEIVED else sender
        update_value(state, value_index, actor, receiver, ASSIGN, time)
    elif rule == RANK:
        _update_ranks(state, value_index, sender, receiver, old_value, new_value)
    elif rule == THREE_PATHS:
        _update_three_paths(state, value_index, sender, receiver, old_value, new_value)
    else:
        # Either actor of the edge can be the endpoint of a two-path, and the other one is then its intermediary.
        for role in (SENDER, RECEIVER):
            endpoint, intermediary = (sender, receiver) if role == SENDER else (receiver, sender)
            if rule == TWO_PATHS:
                list_head = _collect_path_deltas(state, value_index, intermediary, role, old_value, new_value, NONE)
                _apply_path_deltas(state, value_index, endpoint, role, list_head, NONE)
            elif rule == (SHARED_RECEIVERS if role == SENDER else SHARED_SENDERS):
                for endpoint_role in (SENDER, RECEIVER):
                    list_head = _collect_path_deltas(
                        state, value_index, intermediary, 1 - role, old_value, new_value, NONE
                    )
                    _apply_path_deltas(state, value_index, endpoint, endpoint_role, list_head, NONE)


@subroutine
def _collect_path_deltas(
    state: StateArrays,
    value_index: int,
    intermediary: int,
    role: int,
    old_value: float,
    new_value: float,
    list_head: int,
) -> int:
    """Extend a path that ends at `intermediary` to each of its neighbours in `role`.

    The path's value changes from `old_value` to `new_value`. Add the resulting change to each neighbour's
    `pending_delta`, push the neighbour onto the linked list at `list_head`, and return the new head.
    """
    edge_values = state.edge_values[state.value_specs[value_index].network]
    if old_value == new_value:
        return list_head
    for neighbor in state.neighbors[get_neighbor_slice(state, intermediary, role)]:
        delta = min(new_value, edge_values[neighbor.edge]) - min(old_value, edge_values[neighbor.edge])
        if delta != 0.0:
            actor_index = to_int64(neighbor.actor)
            actor = state.actors[actor_index]
            if actor.pending_delta == 0.0:  # The deltas of one change have one sign, so they never cancel.
                actor.next_pending = list_head
                list_head = actor_index
            actor.pending_delta += delta
    return list_head


@subroutine
def _apply_path_deltas(
    state: StateArrays, value_index: int, endpoint: int, role: int, list_head: int, excluded_actor: int
) -> None:
    """Add the pending deltas of the list at `list_head` to those actors' dyads with `endpoint`, which has `role`."""
    is_stored_as_sender = (role == SENDER) != state.value_specs[value_index].is_reversed
    prefetched_actor = list_head
    while prefetched_actor != NONE:
        if is_stored_as_sender:
            sender, receiver = orient_dyad(state, endpoint, prefetched_actor)
        else:
            sender, receiver = orient_dyad(state, prefetched_actor, endpoint)
        prefetch(state.dyads, get_home_slot(state.dyads, encode_dyad(sender, receiver)))
        prefetched_actor = state.actors[prefetched_actor].next_pending
    while list_head != NONE:
        actor = state.actors[list_head]
        if list_head != endpoint and list_head != excluded_actor:
            sender, receiver = (endpoint, list_head) if role == SENDER else (list_head, endpoint)
            increment_value(state, value_index, sender, receiver, actor.pending_delta)
        actor.pending_delta = 0.0
        list_head = actor.next_pending


@subroutine
def _update_three_paths(
    state: StateArrays, value_index: int, sender: int, receiver: int, old_value: float, new_value: float
) -> None:
    """Update the paths i -> k <- h -> j that contain the edge `sender` -> `receiver`."""
    edge_values = state.edge_values[state.value_specs[value_index].network]
    for edge_position in (_FIRST_EDGE, _LAST_EDGE, _MIDDLE_EDGE):
        role = RECEIVER if edge_position == _LAST_EDGE else SENDER
        actor, counterpart = (sender, receiver) if role == SENDER else (receiver, sender)
        list_head = NONE
        for neighbor in state.neighbors[get_neighbor_slice(state, counterpart, 1 - role)]:
            third_actor = to_int64(neighbor.actor)
            if third_actor == actor:
                continue
            old_path = min(old_value, edge_values[neighbor.edge])
            new_path = min(new_value, edge_values[neighbor.edge])
            if edge_position == _MIDDLE_EDGE:
                middle_list_head = _collect_path_deltas(state, value_index, actor, role, old_path, new_path, NONE)
                _apply_path_deltas(state, value_index, third_actor, role, middle_list_head, counterpart)
            else:
                list_head = _collect_path_deltas(state, value_index, third_actor, role, old_path, new_path, list_head)
        _apply_path_deltas(state, value_index, actor, role, list_head, counterpart)


@subroutine
def _update_ranks(
    state: StateArrays, value_index: int, sender: int, receiver: int, old_value: float, new_value: float
) -> None:
    """Give the dyad rank 1, and increment the ranks that preceded its own. Contacts of one timestamp share a rank."""
    spec = state.value_specs[value_index]
    timestamp_indices = state.edge_values[spec.network]
    role = RECEIVER if spec.is_reversed else SENDER
    actor = sender if role == SENDER else receiver
    for neighbor in state.neighbors[get_neighbor_slice(state, actor, role)]:
        timestamp_index = timestamp_indices[neighbor.edge]
        if 0.0 < timestamp_index < new_value and timestamp_index >= old_value:
            contact = to_int64(neighbor.actor)
            edge_sender, edge_receiver = (actor, contact) if role == SENDER else (contact, actor)
            update_value(state, value_index, edge_sender, edge_receiver, INCREMENT_RANK, 0.0)
    update_value(state, value_index, sender, receiver, ASSIGN, 1.0)


@inlined
def get_neighbor_slice(state: StateArrays, actor_index: int, role: int) -> slice:
    """Return the slice of `state.neighbors` that holds the edges in which the actor has `role`."""
    actor = state.actors[actor_index]
    return slice(actor.first_neighbor[role], actor.first_neighbor[role] + actor.neighbor_count[role])
