"""Factorised running sums, for terms of a dyad, a sender or a receiver that change only at events.

A dyad's rate is then a product of three rates. When an actor's values change, its dyads with a history are summed one
by one, and all its other dyads at once. Each evaluation replays the log from its start, so this strategy suits a few
long periods, and not windows. The sums are exact unless scales vary, as under scaling='std' or decay.
"""

import math
from functools import cached_property
from typing import override

import numpy as np

from remwatch.engine.data.population import Population
from remwatch.engine.model.opcodes import GLOBAL, NONE, RECEIVER, SENDER
from remwatch.engine.model.specification import Model
from remwatch.engine.model.terms import Factor
from remwatch.engine.runtime.arrays import AppendBuffer, Floats, Ints
from remwatch.engine.state.dtypes import PROBE, SCALAR_COLUMN
from remwatch.engine.state.dyad_reader import DyadReader
from remwatch.engine.state.layout import RowLayout, is_affine_between_changes
from remwatch.engine.state.risk_set_view import get_scratch_tile
from remwatch.engine.state.statistic_kernels import LOGARITHMIC
from remwatch.engine.state.store import StateStore
from remwatch.engine.summation.base import (
    PreparedSums,
    SpellDesign,
    SummationPlan,
    SummationStrategy,
    TimelineBuffers,
    trim_moments,
)
from remwatch.engine.summation.factorized_kernels import TERM, SpellInputs, Structure, create_workspace, sum_factorized
from remwatch.engine.summation.rescaling_kernels import compute_max_variance, create_running_moments

MAX_TASK_COUNT = 4  # Each task must first replay the log up to its spells.
MIN_DECREMENT_WITH_RESCALING = 1e-4


class FactorizedSummation(SummationStrategy):
    """Sum over the risk set at a cost that depends on the changes, and not on the number of dyads."""

    row_layout = RowLayout.PRIVATE

    def __init__(self, state: StateStore, buffers: TimelineBuffers, plan: SummationPlan) -> None:
        super().__init__(state, buffers, plan)
        self._reader = DyadReader(state)
        self._scalings = AppendBuffer(np.float64, len(self.model.factors), 2)
        if self.model.has_varying_scales:
            self.min_newton_decrement = MIN_DECREMENT_WITH_RESCALING

        layout = state.layout
        factors = state.program.factors
        parts = state.program.parts[factors["first_part"]]
        is_dyadic = parts["slot"] == NONE
        is_of_receiver = ~is_dyadic & (parts["column"] == layout.actor_columns[RECEIVER])
        is_of_sender = ~is_dyadic & ~is_of_receiver
        term_groups = [np.flatnonzero(is_member) for is_member in (is_dyadic, is_of_sender, is_of_receiver)]
        self._term_order = np.concatenate(term_groups)
        self._role_term_bounds = np.cumsum([len(group) for group in term_groups])
        terms = np.zeros(len(parts), TERM)
        terms["location"] = np.where(is_dyadic, parts["column"], parts["slot"] - layout.global_slot_count)
        terms["is_logarithmic"] = factors["scaling"] == LOGARITHMIC
        self._terms = terms[self._term_order]

    @classmethod
    @override
    def supports_model(cls, model: Model, population: Population) -> bool:
        if not model.directed or model.likelihood == "rate" or population.allowed_dyads is not None:
            return False
        if model.has_interactions or not model.factors:
            return False
        if model.likelihood == "choice" and model.has_varying_scales:  # Each sender would have scales of its own.
            return False
        return all(map(_is_factorizable, model.factors))

    @override
    def append_spells(self, first_spell: int, event_rows: Ints) -> None:
        buffers = self._buffers
        spells = buffers.spells[first_spell:]
        dyads = np.zeros(len(event_rows), PROBE)
        dyads["step"] = np.arange(len(spells)).repeat(spells["event_count"])
        dyads["row"] = event_rows
        dyads["sender"], dyads["receiver"] = buffers.events[buffers.event_statistics.stop :]["actors"].T
        statistics, scalings = self._reader.read_dyads(spells, dyads)
        self._scalings.stop = first_spell
        self._scalings.append(scalings[:, self._term_order])
        buffers.event_statistics.append(np.where(event_rows != NONE, statistics, 0.0).T)
        vars(self).pop("_structure", None)

    @cached_property
    def _structure(self) -> Structure:
        """The terms and the adjacency lists of the current table. New spells invalidate it."""
        state = self.state
        layout = state.layout
        actor_count = len(state.actor_index.index_by_key)
        actors_by_role = state.table[layout.actor_columns, : state.row_count].astype(np.int32)
        private_rows = np.flatnonzero(actors_by_role[SENDER] != actors_by_role[RECEIVER])
        row_adjacency_slots = np.zeros((state.row_count, 2), np.int32)
        counterparts = np.zeros((2, len(private_rows)), np.int32)
        adjacency_starts = np.zeros((2, actor_count + 1), np.int64)
        for role in (SENDER, RECEIVER):
            actors = actors_by_role[role, private_rows]
            sorted_rows = private_rows[actors.argsort(kind="stable")]
            row_adjacency_slots[sorted_rows, role] = np.arange(len(private_rows))
            counterparts[role] = actors_by_role[1 - role, sorted_rows]
            adjacency_starts[role, 1:] = np.bincount(actors, minlength=actor_count).cumsum()
        return Structure(
            terms=self._terms,
            dyad_term_count=int(self._role_term_bounds[SENDER]),
            role_term_bounds=self._role_term_bounds,
            scalar_column=len(state.table) + SCALAR_COLUMN,
            first_actor_slot=layout.global_slot_count,
            stride=layout.stride,
            presence_slot=layout.presence_slot - layout.global_slot_count,
            row_actors=np.ascontiguousarray(actors_by_role.T),
            row_adjacency_slots=row_adjacency_slots,
            counterparts=counterparts,
            adjacency_starts=adjacency_starts,
        )

    @override
    def prepare_sums(self, design: SpellDesign) -> PreparedSums:
        spells = design.spells
        spell_weights = design.spell_weights
        centering_offsets = design.centering_offsets
        records = self._buffers.spells.take(spells)
        structure = self._structure
        term_count = len(self._terms)
        senders = np.full(len(spells), NONE)
        if self.model.likelihood == "choice":
            senders[:] = self._buffers.events.take(records["first_event"])["actors"][:, SENDER]
        inputs = SpellInputs(
            weights=spell_weights,
            log_positions=np.ascontiguousarray(records["log_position"]),
            senders=senders,
            scalings=self._scalings.take(spells),
            centering_offsets=centering_offsets.take(self._term_order, axis=1),
        )
        max_variance = compute_max_variance(self.plan.config.factorized_max_error_se, records["first_event"][-1])
        model_order = np.append(0, 1 + self._term_order.argsort())

        def compute_moments(coefficients: Floats) -> Floats:
            moments = np.zeros((len(centering_offsets), term_count + 1, term_count + 1))
            running = create_running_moments(self.model.append_offset_coefficients(coefficients)[self._term_order])
            workspace = create_workspace(structure, running, get_scratch_tile(term_count))
            sum_factorized(structure, workspace, running, self.state.log[:], inputs, max_variance, moments)
            return trim_moments(moments[:, model_order][:, :, model_order], len(coefficients))

        return compute_moments

    @override
    def _compute_runs_per_task(self, design: SpellDesign, run_count: int) -> int:
        return max(self.plan.config.factorized_min_spells_per_task, math.ceil(run_count / MAX_TASK_COUNT))


def _is_factorizable(factor: Factor) -> bool:
    if factor.effect.parts[0].scope == GLOBAL or factor.effect.attribute:
        return False
    return is_affine_between_changes(factor)
