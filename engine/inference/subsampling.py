"""Subsampling of spells, for a likelihood that is much cheaper than the exact one and close to it.

Consecutive spells are grouped into short runs. The whole risk set is summed only in the middle spell of each run, with
the weight of the entire run. Recency statistics change too fast for that, so the rows of the dyads that interacted
last are still summed in every spell.
"""

from typing import NamedTuple

import numpy as np

from remwatch.engine.runtime.arrays import Floats, Ints
from remwatch.engine.summation.config import SpellSubsampling


class SpellRuns(NamedTuple):
    """Runs of consecutive spells. Each array has shape (runs,), and positions index the likelihood's spells."""

    starts: Ints
    middles: Ints  # the weighted median spell
    weights: Floats  # summed over the run


def split_into_runs(spell_indices: Ints, weights: Floats, subsampling: SpellSubsampling) -> SpellRuns:
    """Group `spell_indices`, which have `weights`, into the runs that `subsampling` prescribes."""
    # Early in a history each event changes the statistics more, so run lengths grow with the spell index.
    log_ages = np.log1p(spell_indices) * subsampling.runs_per_log_spell_count
    run_fractions = np.maximum(np.diff(log_ages, prepend=log_ages[0]), 1 / subsampling.max_run_length)
    run_indices = np.floor(run_fractions.cumsum())
    starts = np.flatnonzero(np.diff(run_indices, prepend=-1))
    stops = np.append(starts[1:], len(weights))
    run_weights = np.add.reduceat(weights, starts)
    middles = weights.cumsum().searchsorted(run_weights.cumsum() - run_weights / 2)
    return SpellRuns(starts, middles.clip(starts, stops - 1), run_weights)
