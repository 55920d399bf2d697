"""The kernel of factorised summation, where a dyad's rate is a dyad rate times a sender rate times a receiver rate.

Terms are ordered as dyad terms, sender terms, receiver terms. An actor's marginal is the moments over its dyads in one
role, of the dyad terms and the other role's terms. Times the actor's own rate, it is the actor's part of the total.
"""

import math
from typing import NamedTuple

import numpy as np

from remwatch.engine.model.opcodes import NONE, RECEIVER, SENDER
from remwatch.engine.runtime.arrays import TILE_SIZE, Floats, Ints, Records
from remwatch.engine.runtime.intrinsics import pass_by_reference
from remwatch.engine.runtime.jit import inlined, kernel, subroutine, to_int64
from remwatch.engine.runtime.vector_math import exp, log1p
from remwatch.engine.summation.moment_kernels import add_moments, symmetrize_moments
from remwatch.engine.summation.rescaling_kernels import (
    MIN_PROPORTION_OF_PEAK,
    RunningMoments,
    add_rescaled_moments,
    is_numerically_stable,
    prepare_rescaling,
    start_block,
    update_peaks,
)

# `location` is the table column of a dyad term, or the slot of an actor term among its actor's scalar slots.
TERM = np.dtype([("location", "i8"), ("is_logarithmic", "i8")])

_CHANGE_COST_IN_ROWS = 4  # the cost of applying one change to the moments, relative to summing one row
_RECOMPUTATION_OVERHEAD_IN_ROWS = 100


class Structure(NamedTuple):
    """The terms and the dyads with a history. For each role, the dyads are listed by actor in adjacency slots."""

    terms: Records  # (term,) TERM
    dyad_term_count: int
    role_term_bounds: Ints  # (3,) the terms of a role are `role_term_bounds[role]:role_term_bounds[role + 1]`
    scalar_column: int
    first_actor_slot: int
    stride: int  # scalar slots per actor
    presence_slot: int  # among an actor's scalar slots
    row_actors: Records  # (row, role) int32
    row_adjacency_slots: Records  # (row, role) int32
    counterparts: Records  # (role, adjacency slot) int32: the dyad's other actor
    adjacency_starts: Ints  # (role, actor + 1). An actor's slots are in the order of their first change.


class SpellInputs(NamedTuple):
    """The spells to sum over."""

    weights: Records  # (spell,) strata and weights
    log_positions: Ints  # (spell,)
    senders: Ints  # (spell,) the sender whose dyads are at risk, or NONE for all dyads
    scalings: Floats  # (spell, term, 2)
    centering_offsets: Floats  # (stratum, term)


class Workspace(NamedTuple):
    """The mutable arrays of the kernel."""

    coefficients: Floats  # (term,) shared with the running moments
    moments: Floats  # shared with the running moments
    values_by_row: Floats  # (row, dyad term)
    values_by_slot: Floats  # (role, dyad term, adjacency slot): the same values, contiguous for each actor
    adjacency_stops: Ints  # (role, actor) the end of the actor's slots that have had a change
    actor_values: Floats  # (term + 2, actor) as included in the sums; the last two entries are the presence by role
    pending_actor_values: Floats  # the same, with the latest changes
    changed_actors: Ints  # (role, actor) a list of the actors with pending changes
    changed_counts: Ints  # (role,) the lengths of those lists
    is_changed: Ints  # (role, actor)
    role_moments: Floats  # (role, term + 2, term + 2) the moments of the role's terms over all present actors
    role_peaks: Floats  # (role,) the largest S0 of `role_moments` since it was recomputed
    marginal: Floats  # (term + 2, term + 2) of one actor
    excluded_moments: Floats  # the part of `role_moments` that is not that actor's dyads without history
    marginal_coefficients: Floats  # (role, term) the coefficients of a marginal's terms
    tile: Floats


def create_workspace(structure: Structure, running: RunningMoments, tile: Floats) -> Workspace:
    """Return the workspace for a replay of the change log from its start."""
    term_count = len(structure.terms)
    actor_count = structure.adjacency_starts.shape[1] - 1
    moments_shape = term_count + 2, term_count + 2
    return Workspace(
        coefficients=running.coefficients,
        moments=running.moments,
        values_by_row=np.zeros((len(structure.row_actors), structure.dyad_term_count)),
        values_by_slot=np.zeros((2, structure.dyad_term_count, structure.counterparts.shape[1])),
        adjacency_stops=structure.adjacency_starts.copy(),
        actor_values=np.zeros((term_count + 2, actor_count)),
        pending_actor_values=np.zeros((term_count + 2, actor_count)),
        changed_actors=np.zeros((2, actor_count), np.int64),
        changed_counts=np.zeros(2, np.int64),
        is_changed=np.zeros((2, actor_count), np.int64),
        role_moments=np.zeros((2, *moments_shape)),
        role_peaks=np.zeros(2),
        marginal=np.zeros(moments_shape),
        excluded_moments=np.zeros(moments_shape),
        marginal_coefficients=np.zeros((2, term_count)),
        tile=tile,
    )


@kernel
def sum_factorized(
    structure_arrays: Structure,
    workspace_arrays: Workspace,
    running_moments: RunningMoments,
    log: Records,
    spells: SpellInputs,
    max_variance: float,
    moments: Floats,
) -> None:
    """Add the moments of each spell's risk set to those of its stratum.

    Args:
        structure_arrays: The terms and dyads.
        workspace_arrays: A new result of `create_workspace`.
        running_moments: The empty running moments of that workspace.
        log: All CHANGE entries, from position 0.
        spells: The spells, ascending.
        max_variance: The limit on the rescaling variance.
        moments: (stratum, term + 1, term + 1). The sums are added to it.
    """
    structure = pass_by_reference(structure_arrays)
    workspace = pass_by_reference(workspace_arrays)
    running = pass_by_reference(running_moments)
    recomputation_cost = len(structure.row_actors) + _RECOMPUTATION_OVERHEAD_IN_ROWS
    replayed_count = 0
    block_stop = 0
    for index in range(len(spells.weights)):
        changes = log[replayed_count : spells.log_positions[index]]
        replayed_count = spells.log_positions[index]
        sender = spells.senders[index]
        scalings = spells.scalings[index]
        is_incremental = (
            sender == NONE and index < block_stop and _CHANGE_COST_IN_ROWS * len(changes) < recomputation_cost
        )
        _apply_changes(structure, workspace, changes, is_incremental, running.peaks)
        for role in range(2):
            _apply_actor_changes(structure, workspace, role, is_incremental)
        variance = math.inf
        if is_incremental and is_numerically_stable(running) and not _has_unstable_role_moments(workspace):
            variance = prepare_rescaling(running, scalings)

        # The first block is one spell, because no covariance is known yet. If the variance of a new block still
        # exceeds the limit, retry with a one-spell block.
        max_block_stop = len(spells.weights) if index > 0 and sender == NONE else index + 1
        while not variance <= 4 * max_variance:
            block_weights = spells.weights[index:max_block_stop]
            block_length = start_block(running, spells.scalings[index:], block_weights, max_variance)
            _recompute_moments(structure, workspace, sender, index == 0 or sender == NONE)
            variance = prepare_rescaling(running, scalings)
            block_stop = index + block_length
            if block_length == 1:
                break
            max_block_stop = index + 1
        spell_weight = spells.weights[index]
        offsets = spells.centering_offsets[spell_weight.stratum]
        add_rescaled_moments(running, scalings, offsets, variance, spell_weight.weight, moments[spell_weight.stratum])
    symmetrize_moments(moments)


@inlined
def _has_unstable_role_moments(workspace: Workspace) -> bool:
    return not (
        workspace.role_moments[SENDER, 0, 0] >= MIN_PROPORTION_OF_PEAK * workspace.role_peaks[SENDER]
        and workspace.role_moments[RECEIVER, 0, 0] >= MIN_PROPORTION_OF_PEAK * workspace.role_peaks[RECEIVER]
    )


@subroutine
def _recompute_moments(structure: Structure, workspace: Workspace, sender: int, has_new_coefficients: bool) -> None:
    """Recompute the running moments over the dyads of `sender`, or over all dyads if it is NONE."""
    term_count = len(workspace.coefficients)
    dyad_term_count = structure.dyad_term_count
    if has_new_coefficients or _has_unstable_role_moments(workspace):
        for role in range(2):
            _recompute_role_moments(structure, workspace, role)
            marginal_coefficients = workspace.marginal_coefficients[role]
            for term in range(dyad_term_count):
                marginal_coefficients[term] = workspace.coefficients[term]
            other_role = 1 - role
            first_term = structure.role_term_bounds[other_role]
            for term in range(first_term, structure.role_term_bounds[other_role + 1]):
                marginal_coefficients[dyad_term_count + term - first_term] = workspace.coefficients[term]
    workspace.moments[:] = 0.0
    first_actor = 0 if sender == NONE else sender
    stop_actor = workspace.actor_values.shape[1] if sender == NONE else sender + 1
    for actor in range(first_actor, stop_actor):
        if workspace.actor_values[term_count + SENDER, actor] != 0.0:
            _compute_marginal(structure, workspace, SENDER, actor)
            _add_marginal(structure, workspace, SENDER, actor, 1.0)


@subroutine
def _apply_changes(
    structure: Structure, workspace: Workspace, changes: Records, is_incremental: bool, peaks: Floats
) -> None:
    """Apply `changes` to the dyads' values and, if `is_incremental`, to the moments. Actor changes become pending."""
    terms = structure.terms
    term_count = len(workspace.coefficients)
    dyad_term_count = structure.dyad_term_count
    scalar_column = structure.scalar_column
    values_by_row = workspace.values_by_row
    tile = workspace.tile
    tile_row_count = 0
    for change in changes:
        row = to_int64(change.row)
        if change.column == scalar_column:
            if row >= structure.first_actor_slot:
                _queue_actor_change(structure, workspace, row - structure.first_actor_slot, change.value)
            continue
        for term in range(dyad_term_count):
            if terms[term].location != change.column:
                continue
            value = log1p(change.value) if terms[term].is_logarithmic else change.value
            actors = structure.row_actors[row]
            if is_incremental:
                # One tile row removes the dyad with its old values, and the next adds it with the new value.
                sender_presence = workspace.actor_values[term_count + SENDER, actors[SENDER]]
                weight = sender_presence * workspace.actor_values[term_count + RECEIVER, actors[RECEIVER]]
                for other_term in range(term_count):
                    if other_term < dyad_term_count:
                        old_value = values_by_row[row, other_term]
                    else:
                        role = SENDER if other_term < structure.role_term_bounds[RECEIVER] else RECEIVER
                        old_value = workspace.actor_values[other_term, actors[role]]
                    tile[other_term, tile_row_count] = old_value
                    tile[other_term, tile_row_count + 1] = old_value
                tile[term, tile_row_count + 1] = value
                tile[term_count, tile_row_count] = -weight
                tile[term_count, tile_row_count + 1] = weight
                tile_row_count += 2
                if tile_row_count == TILE_SIZE:
                    add_moments(tile, tile_row_count, workspace.coefficients, workspace.moments)
                    update_peaks(peaks, tile, tile_row_count)
                    tile_row_count = 0
            values_by_row[row, term] = value
            for role in range(2):
                slot = structure.row_adjacency_slots[row, role]
                actor = actors[role]
                workspace.values_by_slot[role, term, slot] = value
                workspace.adjacency_stops[role, actor] = max(workspace.adjacency_stops[role, actor], slot + 1)
    if tile_row_count > 0:
        add_moments(tile, tile_row_count, workspace.coefficients, workspace.moments)
        update_peaks(peaks, tile, tile_row_count)


@inlined
def _queue_actor_change(structure: Structure, workspace: Workspace, slot_offset: int, value: float) -> None:
    """Record as pending that the scalar slot at `slot_offset` after the first actor's first slot has `value`."""
    actor = slot_offset // structure.stride
    slot = slot_offset % structure.stride
    term_count = len(workspace.coefficients)
    for index in range(structure.dyad_term_count, term_count + 2):
        if index < term_count:
            term = structure.terms[index]
            if slot != term.location:
                continue
            role = SENDER if index < structure.role_term_bounds[RECEIVER] else RECEIVER
            workspace.pending_actor_values[index, actor] = log1p(value) if term.is_logarithmic else value
        else:
            role = index - term_count
            if slot != structure.presence_slot + role:
                continue
            workspace.pending_actor_values[index, actor] = value
        if not workspace.is_changed[role, actor]:
            workspace.is_changed[role, actor] = 1
            workspace.changed_actors[role, workspace.changed_counts[role]] = actor
            workspace.changed_counts[role] += 1


@subroutine
def _apply_actor_changes(structure: Structure, workspace: Workspace, role: int, is_incremental: bool) -> None:
    """Apply the pending changes of the actors in `role`: remove each actor from the sums, and add it again."""
    presence_index = len(workspace.coefficients) + role
    for actor in workspace.changed_actors[role, : workspace.changed_counts[role]]:
        if is_incremental:
            _compute_marginal(structure, workspace, role, actor)
        for sign in (-1.0, 1.0):
            if sign > 0:
                workspace.actor_values[presence_index, actor] = workspace.pending_actor_values[presence_index, actor]
                for term in range(structure.role_term_bounds[role], structure.role_term_bounds[role + 1]):
                    workspace.actor_values[term, actor] = workspace.pending_actor_values[term, actor]
            _add_actor_moments(structure, workspace, role, actor, sign, workspace.role_moments[role])
            if is_incremental:
                _add_marginal(structure, workspace, role, actor, sign)
        workspace.is_changed[role, actor] = 0
        workspace.role_peaks[role] = max(workspace.role_peaks[role], workspace.role_moments[role, 0, 0])
    workspace.changed_counts[role] = 0


@subroutine
def _recompute_role_moments(structure: Structure, workspace: Workspace, role: int) -> None:
    workspace.role_moments[role] = 0.0
    for actor in range(workspace.actor_values.shape[1]):
        _add_actor_moments(structure, workspace, role, actor, 1.0, workspace.role_moments[role])
    workspace.role_peaks[role] = workspace.role_moments[role, 0, 0]


@subroutine
def _compute_actor_rate(structure: Structure, workspace: Workspace, role: int, actor: int) -> float:
    """Return the rate of `actor` in `role`, which is 0 if it is absent."""
    log_rate = 0.0
    for term in range(structure.role_term_bounds[role], structure.role_term_bounds[role + 1]):
        log_rate += workspace.coefficients[term] * workspace.actor_values[term, actor]
    is_present = workspace.actor_values[len(workspace.coefficients) + role, actor] != 0.0
    return exp(log_rate) if is_present else 0.0


@subroutine
def _add_actor_moments(
    structure: Structure, workspace: Workspace, role: int, actor: int, sign: float, moments: Floats
) -> None:
    """Add `sign` times the moments of the terms of `role` for `actor` to the upper triangle of `moments`."""
    first_term = structure.role_term_bounds[role]
    size = 1 + structure.role_term_bounds[role + 1] - first_term
    weight = sign * _compute_actor_rate(structure, workspace, role, actor)
    for a in range(size):
        for b in range(a, size):
            value_a = workspace.actor_values[first_term + a - 1, actor] if a > 0 else 1.0
            value_b = workspace.actor_values[first_term + b - 1, actor] if b > 0 else 1.0
            moments[a, b] += weight * value_a * value_b


@subroutine
def _compute_marginal(structure: Structure, workspace: Workspace, role: int, actor: int) -> None:
    """Write the marginal of `actor` in `role` to `workspace.marginal`."""
    other_role = 1 - role
    dyad_term_count = structure.dyad_term_count
    first_other_term = structure.role_term_bounds[other_role]
    other_term_count = structure.role_term_bounds[other_role + 1] - first_other_term
    presence_index = len(workspace.coefficients) + other_role
    coefficients = workspace.marginal_coefficients[role, : dyad_term_count + other_term_count]
    tile = workspace.tile
    marginal = workspace.marginal
    excluded = workspace.excluded_moments
    marginal[:] = 0.0
    excluded[:] = 0.0

    stop_slot = workspace.adjacency_stops[role, actor]
    for first_slot in range(structure.adjacency_starts[role, actor], stop_slot, TILE_SIZE):
        row_count = min(TILE_SIZE, stop_slot - first_slot)
        counterparts = structure.counterparts[role, first_slot:]
        for term in range(dyad_term_count):
            values = workspace.values_by_slot[role, term, first_slot:]
            out = tile[term]
            for row in range(row_count):
                out[row] = values[row]
        # The other role's terms are followed by its presence, which is the weight.
        for term in range(other_term_count + 1):
            values = workspace.actor_values[first_other_term + term if term < other_term_count else presence_index]
            out = tile[dyad_term_count + term]
            for row in range(row_count):
                out[row] = values[np.uint32(counterparts[row])]
        add_moments(tile, row_count, coefficients, marginal)
        add_moments(tile[dyad_term_count:], row_count, coefficients[dyad_term_count:], excluded)

    # The remaining dyads have no history. They are all actors of the other role, minus those above and `actor` itself.
    _add_actor_moments(structure, workspace, other_role, actor, 1.0, excluded)
    for a in range(other_term_count + 1):
        index_a = dyad_term_count + a if a > 0 else 0
        for b in range(a, other_term_count + 1):
            index_b = dyad_term_count + b if b > 0 else 0
            marginal[index_a, index_b] += workspace.role_moments[other_role, a, b] - excluded[a, b]


@subroutine
def _add_marginal(structure: Structure, workspace: Workspace, role: int, actor: int, sign: float) -> None:
    """Add `sign` times `workspace.marginal`, combined with the own terms of `actor`, to the running moments."""
    weight = sign * _compute_actor_rate(structure, workspace, role, actor)
    if weight == 0.0:
        return
    size = len(workspace.coefficients) + 1
    for a in range(size):
        multiplier_a, index_a = _locate_in_marginal(structure, workspace, role, actor, a - 1)
        for b in range(a, size):
            multiplier_b, index_b = _locate_in_marginal(structure, workspace, role, actor, b - 1)
            entry = workspace.marginal[min(index_a, index_b), max(index_a, index_b)]
            workspace.moments[a, b] += weight * multiplier_a * multiplier_b * entry


@inlined
def _locate_in_marginal(
    structure: Structure, workspace: Workspace, role: int, actor: int, term: int
) -> tuple[float, int]:
    """Return `term`, which is -1 for the constant, as a multiplier and an index into the marginal of `actor`."""
    if term < structure.dyad_term_count:
        return 1.0, term + 1
    if structure.role_term_bounds[role] <= term < structure.role_term_bounds[role + 1]:
        return workspace.actor_values[term, actor], 0
    return 1.0, structure.dyad_term_count + 1 + term - structure.role_term_bounds[1 - role]
