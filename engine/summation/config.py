"""The thresholds and error bounds of risk-set summation."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from remwatch.engine.state.store import StateConfig


class SizeThreshold(NamedTuple):
    """Spells reach the threshold if they have `min_rows` state rows each, and `min_row_spells` rows in total."""

    min_rows: int
    min_row_spells: int


class SpellSubsampling(NamedTuple):
    """How a subsampled likelihood groups consecutive spells into runs. It evaluates one spell of each run."""

    max_run_length: float  # in spells
    runs_per_log_spell_count: int  # the minimum number of runs while the number of past spells grows by the factor e


_EXACT_SUBSAMPLING = SpellSubsampling(32, 64)
_FACTORIZED_SUBSAMPLING = SpellSubsampling(math.inf, 16)


@dataclass(frozen=True)
class SummationConfig:
    """The tunable limits of the selector and of each strategy. Errors are in standard errors of the estimates."""

    state: StateConfig = field(default_factory=StateConfig)

    # Selection: limits on events times actors, above which sampling is preferred
    max_factorized_cost: float = 2e9
    max_shared_row_cost: float = 2e10
    # Selection, for models that need a row for each pair of actors. A pair cost is events times pairs.
    min_actors_to_factorize: int = 40
    min_pair_cost_to_rescale: float = 5e7
    max_pair_cost: float = 5e9
    max_pair_rows: int = 1_000_000

    # Subsampling saves time if the spells of a likelihood reach any of these thresholds.
    subsampling_thresholds: tuple[SizeThreshold, ...] = (
        SizeThreshold(min_rows=300, min_row_spells=50_000),
        SizeThreshold(min_rows=60, min_row_spells=400_000),
    )

    # Exact summation
    exact_subsampling: SpellSubsampling = _EXACT_SUBSAMPLING
    min_checkpoint_spacing: int = 1 << 13  # log entries

    # Incremental-row summation. Below these sizes it sums row by row.
    incremental_min_rows: int = 400
    incremental_min_events: float = 4000
    incremental_max_error_se: float = 2e-5

    # Factorised summation
    factorized_subsampling: SpellSubsampling = _FACTORIZED_SUBSAMPLING
    factorized_min_spells_per_task: int = 2000
    factorized_max_error_se: float = 1e-3

    # Sampled summation
    min_draws: int = 4  # for a spell of mean length
    max_draws: int = 64
    open_spell_relative_length: float = 100  # the assumed ratio of the open spell's length to the mean length
    sampled_steps_per_batch: int = 1 << 13


DEFAULT_CONFIG = SummationConfig()
