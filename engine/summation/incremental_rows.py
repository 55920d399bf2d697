"""Sum over the risk set by updating running moments as rows change, for terms that each read one table column.

The sums are exact unless scales vary, as under scaling='std' or decay (see `rescaling_kernels`).
"""

import math
from typing import override

from remwatch.engine.data.population import Population
from remwatch.engine.model.opcodes import DYAD
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Floats, Ints
from remwatch.engine.state.layout import is_affine_between_changes
from remwatch.engine.summation.base import PreparedSums, SpellDesign, trim_moments
from remwatch.engine.summation.config import SpellSubsampling
from remwatch.engine.summation.exact import ExactSummation, compute_spells_per_task
from remwatch.engine.summation.incremental_row_kernels import sum_rows_incrementally
from remwatch.engine.summation.rescaling_kernels import compute_max_variance, create_running_moments

MAX_MEAN_SPELL_DISTANCE = 4  # The spells of a subsampled likelihood are further apart.
# Under a finite memory the scales fluctuate, so blocks are short and save less than subsampling does.
FINITE_MEMORY_SUBSAMPLING = SpellSubsampling(128, 64)
# Under full memory, only long periods are subsampled, and coarsely.
FULL_MEMORY_MIN_SUBSAMPLED_SPELLS = 2001
FULL_MEMORY_MIN_RUN_COUNT = 32
FULL_MEMORY_RUNS_PER_LOG_SPELL_COUNT = 16


class IncrementalRowSummation(ExactSummation):
    """Sum at a cost that depends on the changed rows. Small or scattered risk sets are summed row by row."""

    @classmethod
    @override
    def supports_model(cls, model: Model, population: Population) -> bool:
        if model.likelihood == "choice" or model.has_interactions or not model.factors:
            return False
        return all(
            is_affine_between_changes(factor) and factor.effect.parts[0].scope == DYAD for factor in model.factors
        )

    def is_incremental(self, spells: Ints) -> bool:
        """Return whether `spells` are summed incrementally, because that is faster than summing row by row."""
        config = self.plan.config
        last_spell = self._buffers.spells[spells[-1] :][0]
        return bool(
            last_spell["first_event"] >= config.incremental_min_events
            and last_spell["row_count"] >= config.incremental_min_rows
            and spells[-1] - spells[0] < MAX_MEAN_SPELL_DISTANCE * len(spells)
        )

    @override
    def prepare_sums(self, design: SpellDesign) -> PreparedSums:
        if not self.is_incremental(design.spells):
            return super().prepare_sums(design)
        checkpoint, replay = self._prepare_replay(design)
        max_variance = compute_max_variance(self.plan.config.incremental_max_error_se, replay.spells["first_event"][-1])

        def compute_moments(coefficients: Floats) -> Floats:
            moments = self._create_moments(design)
            table, tile = self._load_scratch_table(checkpoint, len(self.model.statistics))
            running = create_running_moments(self.model.append_offset_coefficients(coefficients))
            sum_rows_incrementally(table, *replay, running, max_variance, tile, moments)
            return trim_moments(moments, len(coefficients))

        return compute_moments

    @override
    def plan_subsampling(self, spells: Ints) -> SpellSubsampling | None:
        subsampling = super().plan_subsampling(spells)
        if subsampling is None or not self.is_incremental(spells):
            return subsampling
        if any(min(factor.memory) < math.inf for factor in self.model.factors):
            return FINITE_MEMORY_SUBSAMPLING
        if len(spells) < FULL_MEMORY_MIN_SUBSAMPLED_SPELLS:
            return None
        return SpellSubsampling(len(spells) / FULL_MEMORY_MIN_RUN_COUNT, FULL_MEMORY_RUNS_PER_LOG_SPELL_COUNT)

    @override
    def _compute_runs_per_task(self, design: SpellDesign, run_count: int) -> int:
        cost_in_rows = min(self._estimate_row_count(design.spells), self.plan.config.incremental_min_rows)
        return compute_spells_per_task(cost_in_rows)

    @override
    def _prepare_cached_sums(self, design: SpellDesign) -> PreparedSums:
        if self.is_incremental(design.spells):
            return self.prepare_sums(design)
        return super()._prepare_cached_sums(design)
