"""Sum over a weighted sample of each spell's risk set, for networks on which exact sums are too slow.

The sums are unbiased over time. If a likelihood conditions on the events of a spell, they are added to the sample,
which gives the likelihood of a nested case-control study (Borgan, Goldstein and Langholz 1995).
"""

from collections.abc import Iterator
from typing import override

import numpy as np

from remwatch.engine.data.population import Population
from remwatch.engine.model.opcodes import NONE
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import AppendBuffer, Floats, Ints, Records
from remwatch.engine.runtime.thread_pool import prefetch_map
from remwatch.engine.state.dyad_reader import DyadReader
from remwatch.engine.state.layout import RowLayout, is_stored_value
from remwatch.engine.state.risk_set_view import RiskSet, get_scratch_tile
from remwatch.engine.state.store import NO_PROBES, StateStore
from remwatch.engine.summation.base import (
    Eviction,
    PreparedSums,
    RowAccess,
    SamplingCovariance,
    SpellDesign,
    SummationPlan,
    SummationStrategy,
    TimelineBuffers,
    trim_moments,
)
from remwatch.engine.summation.importance_sampler import DrawLimits, ImportanceSampler
from remwatch.engine.summation.sampled_kernels import EXTENT, sum_sample

_SAMPLING_WEIGHT = -1  # the last column of the sample, after the statistics

HISTORY_DRAW_PROBABILITY = 0.3  # in models where dyads without events can have a history
SPELLS_PER_TASK = 20_000


class SampledSummation(SummationStrategy, RowAccess, Eviction, SamplingCovariance):
    """Store the statistics of an importance sample of dyads for each spell, and sum over those."""

    row_layout = RowLayout.DETACHED

    def __init__(self, state: StateStore, buffers: TimelineBuffers, plan: SummationPlan) -> None:
        super().__init__(state, buffers, plan)
        config = plan.config
        self._reader = DyadReader(state)
        self._sampler = ImportanceSampler(
            seed=plan.seed,
            limits=DrawLimits(config.min_draws, config.max_draws, config.open_spell_relative_length),
            actor_count=len(state.actor_index.index_by_key),
            scales_with_spell_length=self.model.has_baseline,
            history_draw_probability=HISTORY_DRAW_PROBABILITY if state.layout.config["tracks_history_keys"][0] else 0.0,
        )
        self._sample = AppendBuffer(np.float32, len(self.model.statistics) + 1)
        self._extents = AppendBuffer(EXTENT)
        # For each spell of the current batch: the index of the step that ends it, and its number of draws
        self._spell_end_steps = np.zeros(0, np.int64)
        self._draw_counts = np.ones(1, np.int64)
        self._probes = NO_PROBES  # of the current batch. The state store fills them in.

    @classmethod
    @override
    def supports_model(cls, model: Model, population: Population) -> bool:
        return find_sampling_conflict(model, population) is None

    @override
    def iterate_batches(self, steps: Records) -> Iterator[tuple[Records, Records]]:
        spell_end_steps = np.append(np.flatnonzero(steps["ends_spell"]), len(steps))
        unaligned_starts = range(0, len(steps), self.plan.config.sampled_steps_per_batch)
        aligned_starts = spell_end_steps[spell_end_steps.searchsorted(unaligned_starts)]
        batch_bounds = np.unique([0, *aligned_starts, len(steps)])
        batches = np.split(steps, batch_bounds[1:-1])
        first_spells = self._buffers.spells.stop - 1 + spell_end_steps.searchsorted(batch_bounds)
        actor_count = len(self.state.actor_index.index_by_key)

        def draw_batch(index: int) -> tuple[Records, Ints]:
            return self._sampler.draw_probes(batches[index], int(first_spells[index]), actor_count)

        for batch, (probes, draw_counts) in zip(batches, prefetch_map(draw_batch, len(batches)), strict=True):
            self._spell_end_steps = np.flatnonzero(batch["ends_spell"])
            self._draw_counts = draw_counts
            self._probes = probes
            yield batch, probes
        self._probes = NO_PROBES

    @override
    def append_spells(self, first_spell: int, event_rows: Ints) -> None:
        probes = self._probes
        spells = self._buffers.spells[first_spell:]
        is_counted = event_rows != NONE
        # Dyads with a history but no event are a stratum of their own, which only history draws sample.
        is_in_own_stratum = probes["is_history_draw"] == (probes["stratum_size"] > 0)
        is_retained = (probes["row"] != NONE) & is_in_own_stratum
        is_retained[probes["is_event"]] = is_counted
        dyads = probes[is_retained]
        dyads["step"] = self._spell_end_steps.searchsorted(dyads["step"])
        statistics, _ = self._reader.read_dyads(spells, dyads)
        self.state.log.evict_before(int(spells["log_position"][-1]))
        event_statistics = self._buffers.event_statistics.grow(len(is_counted))
        event_statistics[~is_counted] = 0.0
        event_statistics[is_counted] = statistics[:, dyads["is_event"]].T

        if self._extents.stop > 0:  # The sample of the spell that was open is replaced.
            self._sample.stop = int(self._extents[first_spell:]["first_row"][0])
            self._extents.stop = first_spell
        row_counts = np.bincount(dyads["step"], minlength=len(spells))
        extents = self._extents.grow(len(spells))
        extents["first_row"] = self._sample.stop + row_counts.cumsum() - row_counts
        extents["draw_count"] = self._draw_counts
        extents["event_count"] = np.bincount(dyads["step"][dyads["is_event"]], minlength=len(spells))
        extents["hit_count"] = row_counts - extents["event_count"]

        orientation_count = 1 if self.model.directed else 2  # The sampler draws ordered pairs.
        sampler_weights = dyads["weight"] / (1 - self._sampler.history_draw_probability) / orientation_count
        history_weights = dyads["stratum_size"] / HISTORY_DRAW_PROBABILITY
        rows = self._sample.grow(len(dyads))
        rows[:, :_SAMPLING_WEIGHT] = statistics.T
        rows[:, _SAMPLING_WEIGHT] = np.where(dyads["stratum_size"] > 0, history_weights, sampler_weights)

    @override
    def prepare_sums(self, design: SpellDesign) -> PreparedSums:
        # The detector conditions on the events even if the model has a baseline, so the model cannot decide this.
        return self._prepare_power_sums(design, includes_events=design.conditions_on_events, power=1)

    @override
    def compute_sampling_covariance(self, design: SpellDesign, coefficients: Floats) -> Floats:
        """Return the sums with each draw's weighted rate squared, which slightly overestimate the covariance."""
        return self._prepare_power_sums(design, includes_events=False, power=2)(coefficients)

    def _prepare_power_sums(self, design: SpellDesign, includes_events: bool, power: int) -> PreparedSums:
        extents = self._extents.take(design.spells)
        sample = self._sample[:]
        sample_start = self._sample.start

        def compute_moments(coefficients: Floats) -> Floats:
            moments = self._create_moments(design)
            sum_sample(
                sample,
                sample_start,
                extents,
                design.spell_weights,
                design.centering_offsets,
                includes_events,
                power,
                power * self.model.append_offset_coefficients(coefficients),
                get_scratch_tile(len(self.model.statistics)),
                moments,
            )
            return trim_moments(moments, len(coefficients))

        return compute_moments

    @override
    def _compute_runs_per_task(self, design: SpellDesign, run_count: int) -> int:
        return SPELLS_PER_TASK

    @override
    def iterate_risk_sets(self, spells: Ints) -> Iterator[RiskSet]:
        for first_row, event_count, hit_count, draw_count in self._extents.take(spells).tolist():
            row_count = event_count + hit_count
            columns = self._sample[first_row : first_row + row_count].T.astype(np.float64)
            columns[_SAMPLING_WEIGHT] /= draw_count + event_count
            # Sampled rows have no index in a state table.
            yield RiskSet(np.vstack([columns, np.full(row_count, NONE)]), self.state, table=np.zeros((0, 0)))

    @override
    def evict_before(self, spell: int) -> None:
        self._sample.evict_before(int(self._extents[spell:]["first_row"][0]))
        self._extents.evict_before(spell)


def find_sampling_conflict(model: Model, population: Population) -> str | None:
    """Return a description of the first setting or term that rules out sampling, or None."""
    if model.likelihood in ("choice", "rate"):
        return f"the {model.likelihood} likelihood"
    if population.allowed_dyads is not None:
        return "a list of allowed dyads"
    for factor in model.factors:
        if factor.scaling == "std" and not is_stored_value(factor):
            return factor.label
    return None
