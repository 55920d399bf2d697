"""Compile the row kernels by calling them on empty arrays. Run as a process, it fills the cache for another one."""

import numpy as np

from remwatch.engine.runtime.arrays import SCRATCH_COLUMN_COUNT
from remwatch.engine.state.dtypes import CHANGE, SPELL
from remwatch.engine.state.standardization_kernels import RUNNING_VARIANCE
from remwatch.engine.state.statistic_kernels import FACTOR, PART, Program, describe_spells, draw_row, read_statistics
from remwatch.engine.summation.exact_kernels import sum_rows
from remwatch.engine.summation.moment_kernels import CACHED_TILE, SPELL_WEIGHT, sum_cached_rows


def compile_row_kernels() -> None:
    """Compile the kernels of row-by-row summation and of simulation, for the argument types of their real calls."""
    integers = np.zeros(0, np.int64)
    vector = np.zeros(0)
    matrix = np.zeros((0, 0))
    matrices = np.zeros((0, 0, 0))
    variances = np.zeros(0, RUNNING_VARIANCE)
    cached_tiles = np.zeros(0, CACHED_TILE)
    program = Program(integers, np.zeros(0, FACTOR), np.zeros(0, PART), integers, integers)
    replay_arguments = matrix, np.zeros(0, CHANGE), 0, program, np.zeros(0, SPELL)

    describe_spells(*replay_arguments, integers, variances, matrices, matrix, matrix)
    sum_rows(
        *replay_arguments,
        scalings=matrices,
        spell_weights=np.zeros(0, SPELL_WEIGHT),
        centering_offsets=matrix,
        coefficients=vector,
        recent_rows=integers,
        tile=matrix,
        moments=matrices,
        actor_column=0,
        actor_sums=matrix,
        row_cache=vector,
        cached_tiles=cached_tiles,
    )
    sum_cached_rows(vector, cached_tiles, vector, matrix, matrices)
    read_statistics(matrix, program, np.zeros(1, SPELL), variances, matrix, np.zeros((SCRATCH_COLUMN_COUNT, 0)), matrix)
    draw_row(np.zeros((2, 0)), vector, 0.0, vector)


if __name__ == "__main__":
    compile_row_kernels()
