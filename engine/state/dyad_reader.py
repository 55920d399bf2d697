"""Compute the statistics of single dyads from a state store whose rows are detached from actors (see `layout`)."""

from typing import NamedTuple

import numpy as np

from remwatch.engine.model.opcodes import RECEIVER, SENDER
from remwatch.engine.runtime.arrays import TILE_SIZE, Floats, Records
from remwatch.engine.runtime.jit import kernel, to_int64
from remwatch.engine.state.dtypes import SPECIAL_COLUMN_COUNT
from remwatch.engine.state.risk_set_view import get_scratch_tile
from remwatch.engine.state.standardization_kernels import replay_with_variances
from remwatch.engine.state.statistic_kernels import Program, compute_scalings, read_term
from remwatch.engine.state.store import StateStore


class _TableLayout(NamedTuple):
    sender_column: int
    receiver_column: int
    stride: int  # scalar slots per actor
    size: int  # rows in use


class DyadReader:
    """Replay the change log of `state` into a private table, forwards only, and read dyads along the way."""

    def __init__(self, state: StateStore) -> None:
        self._state = state
        self._log_position = 0
        self._table = np.zeros((len(state.table), TILE_SIZE))  # The last TILE_SIZE rows are scratch space.
        self._variances = state.layout.running_variances.copy()

    def read_dyads(self, spells: Records, dyads: Records) -> tuple[Floats, Floats]:
        """Return the statistics of `dyads`, of shape (statistic, dyad), and the scalings, of shape (spell, factor, 2).

        `dyads` (PROBE) are sorted by `step`, which here is an index into `spells`.
        """
        state = self._state
        layout = state.layout
        _, table_size = state.table_shape
        self._ensure_capacity(table_size)
        statistics = np.empty((len(state.model.statistics), len(dyads)))
        scalings = np.empty((len(spells), len(state.model.factors), 2))
        _read_dyads(
            self._table,
            state.log[self._log_position :],
            self._log_position,
            state.program,
            spells,
            dyads,
            _TableLayout(layout.actor_columns[SENDER], layout.actor_columns[RECEIVER], layout.stride, table_size),
            self._variances,
            scalings,
            get_scratch_tile(0),
            statistics,
        )
        self._log_position = int(spells["log_position"][-1])
        return statistics, scalings

    def _ensure_capacity(self, row_count: int) -> None:
        capacity = self._table.shape[1] - TILE_SIZE
        if row_count > capacity:
            table = np.zeros((len(self._table), max(row_count, 2 * capacity) + TILE_SIZE))
            table[:, :capacity] = self._table[:, :capacity]
            self._table = table


@kernel
def _read_dyads(
    table: Floats,
    log: Records,
    log_start: int,
    program: Program,
    spells: Records,
    dyads: Records,
    layout: _TableLayout,
    variances: Records,
    scalings: Floats,
    tile: Floats,
    statistics: Floats,
) -> None:
    """Fill in `scalings` (spell, factor, 2) and `statistics` (statistic, dyad), as `DyadReader.read_dyads` describes.

    Each dyad's row is copied to the scratch rows at the end of `table`, where its actors are filled in. The other
    arguments are those of `describe_spells`.
    """
    first_scratch_row = table.shape[1] - TILE_SIZE
    replayed_count = 0
    read_count = 0
    for index in range(len(spells)):
        spell = spells[index]
        spell_scalings = scalings[index]
        replay_with_variances(table, log[replayed_count : spell.log_position - log_start], variances)
        replayed_count = spell.log_position - log_start
        compute_scalings(table, layout.size, program, spell, variances, tile, spell_scalings)
        while read_count < len(dyads) and dyads[read_count].step == index:
            count = 0
            while count < TILE_SIZE and read_count + count < len(dyads) and dyads[read_count + count].step == index:
                dyad = dyads[read_count + count]
                source_row = max(to_int64(dyad.row), 0)  # The caller ignores the result for a dyad without a row.
                scratch_row = first_scratch_row + count
                for column in range(len(table) - SPECIAL_COLUMN_COUNT):
                    table[column, scratch_row] = table[column, source_row]
                table[layout.sender_column, scratch_row] = layout.stride * dyad.sender
                table[layout.receiver_column, scratch_row] = layout.stride * dyad.receiver
                count += 1
            for term in range(len(statistics)):
                out = statistics[term, read_count : read_count + count]
                read_term(table, program, term, spell, spell_scalings, first_scratch_row, 0.0, tile, out)
            read_count += count
