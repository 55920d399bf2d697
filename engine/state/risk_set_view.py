"""The rows of one spell's risk set as arrays, for simulation, diagnostics and export. Fits need only their sums."""

import math
import threading
from typing import NamedTuple

import numpy as np

from remwatch.engine.model.opcodes import NONE, SENDER
from remwatch.engine.runtime.arrays import SCRATCH_COLUMN_COUNT, TILE_SIZE, Floats, Ints, Records
from remwatch.engine.state.statistic_kernels import OUTPUT_ROW_INDICES, OUTPUT_WEIGHTS, draw_row, read_statistics
from remwatch.engine.state.store import StateStore

_CACHE_LINE_BYTES = 64
_FLOAT_BYTES = 8


class _ThreadScratch(threading.local):
    buffer: Floats = np.empty(0)


_thread_scratch = _ThreadScratch()


class RiskSet(NamedTuple):
    """The rows at risk in one spell."""

    columns: Floats  # (statistic + 2, row): the output of `read_statistics`
    state: StateStore
    table: Floats  # the state table during the spell

    @property
    def statistics(self) -> Floats:
        """The statistics, of shape (statistic, row)."""
        return self.columns[:OUTPUT_WEIGHTS]

    @property
    def dyad_counts(self) -> Floats:
        """The number of dyads that share each row, which can be 0."""
        return np.asarray(self.columns[OUTPUT_WEIGHTS])

    def compute_log_rates(self, coefficients: Floats) -> Floats:
        """Return each row's linear predictor at `coefficients`, including the model's offset terms."""
        log_rates = np.asarray(coefficients @ self.statistics[: len(coefficients)])
        for offset in self.statistics[len(coefficients) :]:
            log_rates += offset
        return log_rates

    def get_actors(self, role: int, indices: Ints) -> Ints:
        """Return the actors in `role` of the rows at `indices`. The state store must separate rows by that role."""
        layout = self.state.layout
        table_rows = self.columns[OUTPUT_ROW_INDICES, indices].astype(np.int64)
        return np.asarray(self.table[layout.actor_columns[role], table_rows], np.int64) // layout.stride

    def draw_dyad(self, coefficients: Floats, random: np.random.Generator) -> tuple[float, int, int]:
        """Return the log of the total rate, and the sender and receiver of a dyad drawn in proportion to its rate.

        Both actors are NONE if no dyad is at risk. `table` must be the state store's current table.
        """
        state = self.state
        rates = np.empty(self.columns.shape[1])
        log_total_rate, index = draw_row(
            self.columns, state.model.append_offset_coefficients(coefficients), random.random(), rates
        )
        if index == NONE:
            return -math.inf, NONE, NONE
        row = int(self.columns[OUTPUT_ROW_INDICES, index])
        sender = int(self.table[state.layout.actor_columns[SENDER], row]) // state.layout.stride
        rank = int(random.random() * self.columns[OUTPUT_WEIGHTS, index])
        return log_total_rate, sender, state.find_receiver(sender, row, rank)


def read_risk_set(state: StateStore, table: Floats, spell: Records, scalings: Floats | None = None) -> RiskSet:
    """Read the risk set of `spell`, a (1,) SPELL array, from `table`, which must be at that spell's log position.

    Without `scalings`, of shape (factor, 2), the centres and scales are computed from the table.
    """
    model = state.model
    if scalings is None:
        scalings = np.full((len(model.factors), 2), math.nan)
    columns = np.empty((len(model.statistics) + 2, spell["row_count"][0]))
    no_variances = state.layout.running_variances[:0]
    read_statistics(table, state.program, spell, no_variances, scalings, get_scratch_tile(0), columns)
    return RiskSet(columns, state, table)


def get_scratch_arrays(table_shape: tuple[int, int], statistic_count: int) -> tuple[Floats, Floats]:
    """Return an uninitialised table and a tile for `statistic_count` statistics. This thread's next call reuses them.

    The buffer starts on a cache line, because a vector load that spans two lines costs twice as much.
    """
    tile_column_count = statistic_count + 2 + SCRATCH_COLUMN_COUNT
    table_size = math.prod(table_shape)
    total_size = table_size + tile_column_count * TILE_SIZE
    if len(_thread_scratch.buffer) < total_size:
        unaligned = np.empty(total_size + _CACHE_LINE_BYTES // _FLOAT_BYTES)
        padding_bytes = -unaligned.ctypes.data % _CACHE_LINE_BYTES
        _thread_scratch.buffer = unaligned[padding_bytes // _FLOAT_BYTES :]
    buffer = _thread_scratch.buffer
    table = buffer[:table_size].reshape(table_shape)
    tile = buffer[table_size:total_size].reshape(tile_column_count, TILE_SIZE)
    return table, tile


def get_scratch_tile(statistic_count: int) -> Floats:
    """Return a tile for `statistic_count` statistics, in the buffer of `get_scratch_arrays`."""
    _, tile = get_scratch_arrays((0, 0), statistic_count)
    return tile
