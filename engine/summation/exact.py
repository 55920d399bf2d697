"""Sum over the risk set row by row, by replaying the change log. The other strategies are faster variants of this."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple, override

import numpy as np

from remwatch.engine.data.population import Population
from remwatch.engine.model.opcodes import NONE
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import TILE_SIZE, AppendBuffer, Floats, Ints, Records
from remwatch.engine.runtime.thread_pool import parallel_map, split_range
from remwatch.engine.state.dtypes import PAGE_SIZE
from remwatch.engine.state.layout import RowLayout
from remwatch.engine.state.risk_set_view import RiskSet, get_scratch_arrays, get_scratch_tile, read_risk_set
from remwatch.engine.state.statistic_kernels import Program, describe_spells, replay_changes
from remwatch.engine.state.store import StateStore
from remwatch.engine.summation.base import (
    ActorSums,
    Eviction,
    Partition,
    PreparedSums,
    RowAccess,
    SpellDesign,
    SummationPlan,
    SummationStrategy,
    TimelineBuffers,
    trim_moments,
)
from remwatch.engine.summation.exact_kernels import sum_rows
from remwatch.engine.summation.moment_kernels import CACHED_TILE, sum_cached_rows

ROWS_PER_TASK = 2_000_000
MIN_SPELLS_PER_TASK = 32
SPELL_OVERHEAD_IN_ROWS = 200
MAX_CACHED_VALUES = 1_500_000  # More would not stay in the processor's cache, and then a replay is as fast.
RECENT_ROW_COUNT = 16

_NO_ACTOR_SUMS = np.zeros((0, 0))
_NO_CACHED_VALUES = np.zeros(0)
_NO_CACHED_TILES = np.zeros(0, CACHED_TILE)


class ReplayArguments(NamedTuple):
    """The arguments with which the row kernels replay a design, in their order, after the table."""

    log: Records
    log_start: int
    program: Program
    spells: Records
    scalings: Floats
    spell_weights: Records
    centering_offsets: Floats

    @property
    def recent_row_count(self) -> int:
        """The number of most recently active rows that each spell sums separately."""
        return RECENT_ROW_COUNT if self.spell_weights["recency_weight"].any() else 0


class ExactSummation(SummationStrategy, RowAccess, ActorSums, Eviction):
    """Sum over the rows of the state table.

    A checkpoint, which is a copy of the table, is kept whenever the log has grown by half the table's size. A replay
    can therefore start near any spell.
    """

    row_layout = RowLayout.ATTACHED

    def __init__(self, state: StateStore, buffers: TimelineBuffers, plan: SummationPlan) -> None:
        super().__init__(state, buffers, plan)
        self._scalings = AppendBuffer(np.float64, len(self.model.factors), 2)
        self._checkpoint_positions = [0]
        self._checkpoints = [np.zeros((len(state.table), 0))]

    @classmethod
    @override
    def supports_model(cls, model: Model, population: Population) -> bool:
        return True

    @override
    def prepare_sums(self, design: SpellDesign) -> PreparedSums:
        checkpoint, replay = self._prepare_replay(design)

        def compute_moments(coefficients: Floats) -> Floats:
            moments = self._create_moments(design)
            self._sum_rows(checkpoint, replay, coefficients, moments)
            return trim_moments(moments, len(coefficients))

        return compute_moments

    @override
    def prepare_partitions(self, design: SpellDesign, run_starts: Ints) -> list[Partition]:
        parts = self.split_design(design, run_starts)
        prepare = self._prepare_cached_sums if len(parts) == 1 else self.prepare_sums
        return [Partition(part.spell_weights, prepare(part)) for part in parts]

    @override
    def sum_by_actor(self, design: SpellDesign, coefficients: Floats, role: int) -> Floats:
        layout = self.state.layout
        checkpoint, replay = self._prepare_replay(design)
        # The kernel indexes the sums by an actor's offset, which is its index times the stride.
        sums = np.zeros((len(self.state.actor_index.index_by_key) * layout.stride, 1 + len(coefficients)))
        moments = self._create_moments(design)
        self._sum_rows(checkpoint, replay, coefficients, moments, layout.actor_columns[role], sums)
        return sums[:: layout.stride]

    @override
    def iterate_risk_sets(self, spells: Ints) -> Iterator[RiskSet]:
        table = np.zeros((0, 0))
        position = 0
        for spell in spells:
            record = self._buffers.spells[spell : spell + 1]
            spell_position = int(record["log_position"][0])
            if len(table) == 0 or spell_position - position > table.size:
                table, position = self._copy_checkpoint(spell_position)
            replay_changes(table, self.state.log[position:spell_position])
            position = spell_position
            yield read_risk_set(self.state, table, record, self._scalings[spell : spell + 1][0])

    @override
    def evict_before(self, spell: int) -> None:
        index = bisect_right(self._checkpoint_positions, self._buffers.spells[spell:][0]["log_position"]) - 1
        del self._checkpoint_positions[:index]
        del self._checkpoints[:index]
        self.state.log.evict_before(self._checkpoint_positions[0])
        self._scalings.evict_before(spell)

    @override
    def append_spells(self, first_spell: int, event_rows: Ints) -> None:
        self._add_checkpoints()
        event_statistics = self._buffers.event_statistics.grow(len(event_rows))
        self._scalings.grow(self._buffers.spells.stop - self._scalings.stop)
        spells = self._buffers.spells[first_spell:]
        scalings = self._scalings[first_spell:]

        def describe_task(task: slice) -> None:
            first_event = spells["first_event"][task.start] - spells["first_event"][0]
            checkpoint, log_start = self._find_checkpoint(spells["log_position"][task.start])
            table, tile = self._load_scratch_table(checkpoint, 0)
            describe_spells(
                table,
                self.state.log[log_start:],
                log_start,
                self.state.program,
                spells[task],
                event_rows[first_event:],
                self.state.layout.running_variances.copy(),
                scalings[task],
                event_statistics[first_event:],
                tile,
            )

        may_scan_rows = any(factor.scaling == "std" for factor in self.model.factors)
        cost_in_rows = int(spells["row_count"].mean()) // 2 if may_scan_rows else 0
        tasks = split_range(len(spells), compute_spells_per_task(cost_in_rows))
        list(parallel_map(describe_task, tasks))

    @override
    def _compute_runs_per_task(self, design: SpellDesign, run_count: int) -> int:
        return compute_spells_per_task(self._estimate_row_count(design.spells))

    def _prepare_cached_sums(self, design: SpellDesign) -> PreparedSums:
        """Return what `prepare_sums` does. If the rows are few, the first call caches them for later calls."""
        checkpoint, replay = self._prepare_replay(design)
        statistic_count = len(self.model.statistics)
        row_count = int(replay.spells["row_count"].sum(where=design.spell_weights["weight"] != 0))
        row_count += 2 * replay.recent_row_count * len(design.spells)
        value_count = row_count * (statistic_count + 1)
        if value_count > MAX_CACHED_VALUES:
            return self.prepare_sums(design)
        row_cache = np.empty(value_count)
        cached_tiles = np.empty(row_count // TILE_SIZE + len(design.centering_offsets), CACHED_TILE)
        cached_tile_count = 0

        def compute_moments(coefficients: Floats) -> Floats:
            nonlocal cached_tile_count
            moments = self._create_moments(design)
            if cached_tile_count == 0:
                cached_tile_count = self._sum_rows(
                    checkpoint, replay, coefficients, moments, row_cache=row_cache, cached_tiles=cached_tiles
                )
            else:
                all_coefficients = self.model.append_offset_coefficients(coefficients)
                tile = get_scratch_tile(statistic_count)
                sum_cached_rows(row_cache, cached_tiles[:cached_tile_count], all_coefficients, tile, moments)
            return trim_moments(moments, len(coefficients))

        return compute_moments

    def _prepare_replay(self, design: SpellDesign) -> tuple[Floats, ReplayArguments]:
        """Return the checkpoint from which `design` is replayed, and the arguments of that replay."""
        spells = self._buffers.spells.take(design.spells)
        checkpoint, log_start = self._find_checkpoint(int(spells["log_position"][0]))
        replay = ReplayArguments(
            log=self.state.log[log_start:],
            log_start=log_start,
            program=self.state.program,
            spells=spells,
            scalings=self._scalings.take(design.spells),
            spell_weights=design.spell_weights,
            centering_offsets=design.centering_offsets,
        )
        return checkpoint, replay

    def _sum_rows(
        self,
        checkpoint: Floats,
        replay: ReplayArguments,
        coefficients: Floats,
        moments: Floats,
        actor_column: int = NONE,
        actor_sums: Floats = _NO_ACTOR_SUMS,
        row_cache: Floats = _NO_CACHED_VALUES,
        cached_tiles: Records = _NO_CACHED_TILES,
    ) -> int:
        """Run the kernel `sum_rows` on a copy of `checkpoint`, and return the number of cached tiles."""
        table, tile = self._load_scratch_table(checkpoint, len(self.model.statistics))
        all_coefficients = self.model.append_offset_coefficients(coefficients)
        recent_rows = np.full(replay.recent_row_count, NONE)
        return sum_rows(
            table,
            *replay,
            all_coefficients,
            recent_rows,
            tile,
            moments,
            actor_column,
            actor_sums,
            row_cache,
            cached_tiles,
        )

    def _load_scratch_table(self, checkpoint: Floats, statistic_count: int) -> tuple[Floats, Floats]:
        """Return this thread's scratch table, restored from `checkpoint`, and a tile for `statistic_count`."""
        table, tile = get_scratch_arrays(self._replay_table_shape, statistic_count)
        _restore_checkpoint(checkpoint, table)
        return table, tile

    def _add_checkpoints(self) -> None:
        spacing = max(self.plan.config.min_checkpoint_spacing, math.prod(self.state.table_shape) // 2)
        for position in range(self._checkpoint_positions[-1] + spacing, self.state.log.stop, spacing):
            table, log_start = self._copy_checkpoint(position)
            replay_changes(table, self.state.log[log_start:position])
            self._checkpoint_positions.append(position)
            self._checkpoints.append(table)

    @property
    def _replay_table_shape(self) -> tuple[int, int]:
        """The shape of the state table, rounded up to whole pages, with scratch rows for the recent rows."""
        column_count, row_count = self.state.table_shape
        padding = -row_count % PAGE_SIZE
        return column_count, row_count + padding + 2 * RECENT_ROW_COUNT

    def _find_checkpoint(self, position: int) -> tuple[Floats, int]:
        """Return the last checkpoint at or before the log position `position`, and its own position."""
        index = bisect_right(self._checkpoint_positions, position) - 1
        return self._checkpoints[index], self._checkpoint_positions[index]

    def _copy_checkpoint(self, position: int) -> tuple[Floats, int]:
        """Return the result of `_find_checkpoint`, with the checkpoint copied into a new table of the current size."""
        checkpoint, log_start = self._find_checkpoint(position)
        table = np.empty(self._replay_table_shape)
        _restore_checkpoint(checkpoint, table)
        return table, log_start


def _restore_checkpoint(checkpoint: Floats, table: Floats) -> None:
    row_count = checkpoint.shape[1]
    table[:, :row_count] = checkpoint
    table[:, row_count:] = 0.0


def compute_spells_per_task(row_count: int) -> int:
    """Return how many spells of about `row_count` rows each make a task that is large enough for a thread."""
    return max(MIN_SPELLS_PER_TASK, ROWS_PER_TASK // (row_count + SPELL_OVERHEAD_IN_ROWS))
