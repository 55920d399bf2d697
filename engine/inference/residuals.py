"""Score residuals of a likelihood: observed minus expected statistics, per event or per actor.

Every result has 1 + terms columns. Column 0 is for the number of events, and the others are for the terms' statistics.
"""

from dataclasses import replace

import numpy as np

from remwatch.engine.inference.likelihood import Likelihood
from remwatch.engine.runtime.arrays import Floats, Ints
from remwatch.engine.runtime.thread_pool import parallel_map
from remwatch.engine.summation.base import ActorSums


def compute_event_residuals(likelihood: Likelihood, coefficients: Floats) -> Floats:
    """Return each included event's residual at `coefficients` and the profiled baseline, shape (events, 1 + terms).

    What is expected between two event times is divided equally among the events at the later one.
    """
    timeline = likelihood.timeline
    expected_per_spell = _compute_expected_per_spell(likelihood, coefficients)

    # A tie group is the included events that end the same spell.
    event_spells, tie_groups = np.unique(timeline.find_event_spells(likelihood.event_indices), return_inverse=True)
    next_events = likelihood.event_indices.searchsorted(timeline.spells.take(likelihood.spells)["first_event"])
    expected_per_group = sum_by_group(tie_groups.take(next_events, mode="clip"), expected_per_spell, len(event_spells))
    expected_per_event = expected_per_group / np.bincount(tie_groups)[:, None]
    return np.asarray(get_centered_observations(likelihood) - expected_per_event[tie_groups])


def compute_expected_by_actor(likelihood: Likelihood, coefficients: Floats, role: int) -> tuple[Floats, Likelihood]:
    """Return each actor's expected sums in `role`, shape (actors, 1 + terms), and the recentred `likelihood`.

    The statistics are centred on their expected means at `coefficients`, which are the centering offsets of the
    returned likelihood. The plan must support `ActorSums`, and the state store must separate rows by `role`.
    """
    strategy = likelihood.timeline.summation
    assert isinstance(strategy, ActorSums), "The workload of the plan did not require ActorSums."
    recentered = _center_on_expected_means(likelihood, coefficients)
    parts = strategy.split_design(recentered.design, recentered.run_starts)
    first, *others = parallel_map(lambda part: strategy.sum_by_actor(part, coefficients, role), parts)
    return sum(others, first), recentered


def get_centered_observations(likelihood: Likelihood) -> Floats:
    """Return 1 and the centred statistics of each included event of `likelihood`, shape (events, 1 + terms)."""
    timeline = likelihood.timeline
    first_events = timeline.spells.take(likelihood.spells)["first_event"]
    spell_positions = np.maximum(first_events.searchsorted(likelihood.event_indices, "right") - 1, 0)
    strata = likelihood.spell_weights["stratum"][spell_positions]
    centered = timeline.observed.take(likelihood.event_indices) - likelihood.centering_offsets[strata]
    return np.column_stack([np.ones(likelihood.event_count), centered[:, : len(timeline.model.terms)]])


def sum_by_group(groups: Ints, values: Floats, group_count: int) -> Floats:
    """Sum the rows of `values` by their index in `groups`. The result has shape (`group_count`, columns)."""
    return np.column_stack([np.bincount(groups, column, group_count) for column in values.T])


def _compute_expected_per_spell(likelihood: Likelihood, coefficients: Floats) -> Floats:
    """Return S0 and S1 of each spell, scaled so that S0 sums to the event count in each stratum."""
    strata = likelihood.spell_weights["stratum"]
    positions = np.arange(len(likelihood.spells))
    spell_weights = likelihood.spell_weights.copy()
    spell_weights["stratum"] = positions
    stratified_by_spell = replace(
        likelihood,
        spell_weights=spell_weights,
        centering_offsets=likelihood.centering_offsets[strata],
        run_starts=positions,
    )
    moments = _compute_first_moments(stratified_by_spell, coefficients)
    base_rates = likelihood.count_events_per_stratum() / np.bincount(strata, moments[:, 0])
    return np.asarray(moments * base_rates[strata, None])


def _center_on_expected_means(likelihood: Likelihood, coefficients: Floats) -> Likelihood:
    """Return a copy of `likelihood` in whose strata, at `coefficients`, S0 is the event count and S1 is 0."""
    moments = _compute_first_moments(likelihood, coefficients)
    means = moments[:, 1:] / moments[:, :1]
    centering_offsets = likelihood.centering_offsets.copy()
    centering_offsets[:, : len(coefficients)] += means

    scales = likelihood.count_events_per_stratum() / moments[:, 0] * np.exp(means @ coefficients)
    spell_weights = likelihood.spell_weights.copy()
    spell_weights["weight"] *= scales[spell_weights["stratum"]]
    spell_weights["recency_weight"] *= scales[spell_weights["stratum"]]
    return replace(likelihood, spell_weights=spell_weights, centering_offsets=centering_offsets)


def _compute_first_moments(likelihood: Likelihood, coefficients: Floats) -> Floats:
    """Return S0 and S1 of each stratum, shape (strata, 1 + terms)."""
    per_partition = parallel_map(lambda partition: partition.compute_moments(coefficients)[:, 0], likelihood.partitions)
    moments = np.concatenate(list(per_partition))
    if len(likelihood.centering_offsets) == 1:  # only a sole stratum can span several partitions
        return np.asarray(moments.sum(axis=0, keepdims=True))
    return moments
