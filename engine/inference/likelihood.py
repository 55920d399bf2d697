"""The interval and ordinal likelihoods (Butts 2008), computed from the moments of the risk set.

Both compare the events of a stratum with the stratum's summed rates. With x a dyad's statistics and w a spell's weight,
the moments are S0 = sum w exp(b'x), S1 = sum w exp(b'x) x and S2 = sum w exp(b'x) x x', over spells and dyads at risk.
The ordinal likelihood has one stratum per timestamp. The interval likelihood has a single stratum, in which w is the
exposure; its baseline has a closed form and is profiled out. So both are functions of the terms' coefficients b alone.

Statistics are centred on the mean over the stratum's events. That keeps exp well scaled, and makes the sum of b'x over
those events zero.

The choice and rate likelihoods (Stadtfeld and Block 2017) are the ordinal likelihood on other risk sets.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from remwatch.engine.data.interval_sets import IntervalSet, contains_times
from remwatch.engine.data.period import Period
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.subsampling import split_into_runs
from remwatch.engine.runtime.arrays import Floats, Ints, Records
from remwatch.engine.runtime.thread_pool import parallel_map
from remwatch.engine.summation.base import Partition, SamplingCovariance, SpellDesign
from remwatch.engine.summation.moment_kernels import SPELL_WEIGHT


@dataclass(frozen=True)
class Evaluation:
    """A log-likelihood and its derivatives at `coefficients`. `information` is the negative Hessian."""

    coefficients: Floats
    loglik: float
    gradient: Floats
    information: Floats

    @property
    def is_finite(self) -> bool:
        """Whether the log-likelihood and the information are finite."""
        return math.isfinite(self.loglik + self.information.trace())


@dataclass(frozen=True)
class Likelihood(ABC):
    """The likelihood of some events of a timeline, as a function of the terms' coefficients.

    Attributes:
        event_indices: Shape (events,). The timeline indices of the included events.
        spells: Shape (spells,). The ascending timeline indices of the spells to sum over.
        spell_weights: Shape (spells,). Each spell's stratum and weight.
        centering_offsets: Shape (strata, statistics). The value that is subtracted from each statistic.
        run_starts: The positions in `spells` at which the work may be split between threads.
    """

    timeline: Timeline
    event_indices: Ints
    spells: Ints
    spell_weights: Records
    centering_offsets: Floats
    run_starts: Ints

    @property
    def event_count(self) -> int:
        """The number of included events."""
        return len(self.event_indices)

    @property
    def design(self) -> SpellDesign:
        """The spells with their weights and centering offsets."""
        return SpellDesign(self.spells, self.spell_weights, self.centering_offsets)

    @abstractmethod
    def evaluate(self, coefficients: Floats) -> Evaluation:
        """Return the log-likelihood and its derivatives at `coefficients`, which are not finite if rates overflow."""

    @abstractmethod
    def count_events_per_stratum(self) -> Floats:
        """Return the number of events in each stratum, with shape (strata,)."""

    def compute_null_loglik(self) -> float:
        """Return the log-likelihood with the coefficients of all terms at zero."""
        model = self.timeline.model
        has_offsets = len(model.statistics) > len(model.terms)
        if has_offsets or self.timeline.state.layout.is_detached:
            return self.evaluate(np.zeros(len(model.terms))).loglik
        # All rates are equal, so S0 is a weighted count of dyads.
        event_counts = self.count_events_per_stratum()
        weighted_dyad_counts = self.spell_weights["weight"] * self.timeline.spells.take(self.spells)["dyad_count"]
        s0 = np.bincount(self.spell_weights["stratum"], weighted_dyad_counts)
        return float(event_counts @ (np.log(event_counts / s0) - model.has_baseline))

    def compute_estimates(self, evaluation: Evaluation, step: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """Return the estimates of all effects, including any baseline, and their covariance.

        The terms' estimates are one small Newton `step` from `evaluation`, and `covariance` is their covariance.
        """
        return evaluation.coefficients + step, covariance

    def subsample_spells(self) -> Self | None:
        """Return an approximation that sums over a subsample of the spells, or None if that would not save time."""
        subsampling = self.timeline.summation.plan_subsampling(self.spells)
        if subsampling is None:
            return None
        weights = self.spell_weights["weight"]
        runs = split_into_runs(self.spells, weights, subsampling)
        spell_weights = np.zeros(len(weights), SPELL_WEIGHT)
        spell_weights["weight"][runs.middles] = runs.weights
        spell_weights["stratum"], centering_offsets = self._merge_strata(runs.starts)

        has_recency_terms = len(self.timeline.state.program.last_time_columns) > 0
        if has_recency_terms:
            spell_weights["recency_weight"] = weights - spell_weights["weight"]
            return replace(
                self, spell_weights=spell_weights, centering_offsets=centering_offsets, run_starts=runs.starts
            )
        return replace(
            self,
            spells=self.spells[runs.middles],
            spell_weights=spell_weights[runs.middles],
            centering_offsets=centering_offsets,
            run_starts=np.arange(len(runs.starts)),
        )

    @cached_property
    def partitions(self) -> list[Partition]:
        """The spells in consecutive groups that can be summed in parallel."""
        return self.timeline.summation.prepare_partitions(self.design, self.run_starts)

    def compute_moments(self, coefficients: Floats) -> Floats:
        """Return [[S0, S1'], [S1, S2]] at `coefficients`, with shape (strata, 1 + terms, 1 + terms)."""
        moments = list(parallel_map(lambda partition: partition.compute_moments(coefficients), self.partitions))
        if len(self.centering_offsets) == 1:  # only a sole stratum can span several partitions
            return sum(moments[1:], moments[0])
        return np.concatenate(moments)

    def _merge_strata(self, run_starts: Ints) -> tuple[Ints, Floats]:
        """Return each spell's stratum and each stratum's centering offsets, for runs that begin at `run_starts`."""
        return self.spell_weights["stratum"], self.centering_offsets


class IntervalLikelihood(Likelihood):
    """The profile likelihood of n events and their times: n (log(n / S0) - 1). A spell's weight is its exposure."""

    @override
    def evaluate(self, coefficients: Floats) -> Evaluation:
        (moments,) = self.compute_moments(coefficients)
        base_rate = self.event_count / moments[0, 0]
        expected = moments * base_rate
        information = expected[1:, 1:] - expected[0, 1:] * expected[1:, :1] / self.event_count
        loglik = self.event_count * (float(np.log(base_rate)) - 1)
        return Evaluation(coefficients, loglik, -expected[0, 1:], information)

    @override
    def count_events_per_stratum(self) -> Floats:
        return np.array([float(self.event_count)])

    @override
    def compute_estimates(self, evaluation: Evaluation, step: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        coefficients = evaluation.coefficients + step
        term_means, offset_means = np.split(self.centering_offsets[0], [len(coefficients)])
        # loglik / n + 1 is the log rate of a dyad whose statistics are the observed means.
        baseline = evaluation.loglik / self.event_count + 1 - coefficients @ term_means - offset_means.sum()
        jacobian = np.vstack([-term_means, np.eye(len(coefficients))])
        full_covariance = jacobian @ covariance @ jacobian.T
        full_covariance[0, 0] += 1 / self.event_count

        strategy = self.timeline.summation
        if isinstance(strategy, SamplingCovariance):
            # Propagate the sampling error of S0 and S1 to the estimates, by the delta method.
            (moments,) = self.compute_moments(coefficients)
            (sampling_covariance,) = strategy.compute_sampling_covariance(self.design, coefficients)
            s0_sensitivity = np.eye(len(full_covariance))[0] / self.event_count
            sensitivity = np.column_stack([s0_sensitivity, jacobian @ covariance])
            full_covariance += (
                sensitivity @ sampling_covariance @ sensitivity.T * (self.event_count / moments[0, 0]) ** 2
            )
        return np.append(baseline, coefficients), full_covariance


class OrdinalLikelihood(Likelihood):
    """The likelihood of who interacts: the sum over strata of -n log(S0 / n). A spell's weight is its event count n."""

    @property
    @override
    def design(self) -> SpellDesign:
        return super().design._replace(conditions_on_events=True)

    @override
    def evaluate(self, coefficients: Floats) -> Evaluation:
        @np.errstate(all="ignore")
        def sum_over_events(partition: Partition) -> Floats:
            """Return [[log(S0 / n), mean'], [mean, covariance]] of the statistics, summed over the events."""
            moments = partition.compute_moments(coefficients)
            event_counts = np.bincount(partition.spell_weights["stratum"], partition.spell_weights["weight"])
            s0 = moments[:, 0, 0]
            means = moments[:, 0, 1:] / s0[:, None]
            total: Floats = np.einsum("k,kij->ij", event_counts / s0, moments)
            total[1:, 1:] -= np.einsum("ki,kj->ij", event_counts[:, None] * means, means)
            total[0, 0] = np.sum(event_counts * np.log(s0 / event_counts))
            return total

        first, *others = parallel_map(sum_over_events, self.partitions)
        total = sum(others, first)
        return Evaluation(coefficients, -float(total[0, 0]), -total[0, 1:], total[1:, 1:])

    @override
    def count_events_per_stratum(self) -> Floats:
        return np.bincount(self.spell_weights["stratum"], self.spell_weights["weight"]).astype(np.float64)

    @override
    def _merge_strata(self, run_starts: Ints) -> tuple[Ints, Floats]:
        event_counts = self.spell_weights["weight"][:, None]
        weighted_offsets = np.add.reduceat(self.centering_offsets * event_counts, run_starts)
        centering_offsets = weighted_offsets / np.add.reduceat(event_counts, run_starts)
        run_lengths = np.diff(run_starts, append=len(event_counts))
        return np.arange(len(run_starts)).repeat(run_lengths), centering_offsets


def build_likelihood(timeline: Timeline, period: Period, interval_sets: Sequence[IntervalSet] = ()) -> Likelihood:
    """Build the model's likelihood for the part of `period` that lies in all `interval_sets`."""
    event_indices = select_included_events(timeline, period, interval_sets)
    observed = timeline.observed.take(event_indices)
    start, stop = timeline.find_spell_range(period)

    if timeline.model.has_baseline:
        exposures = _compute_spell_exposures(timeline, period, interval_sets)
        positions = np.flatnonzero(exposures > 0)
        mean = observed.sum(axis=0, keepdims=True) / max(len(event_indices), 1)
        spell_weights = build_spell_weights(0, exposures[positions])
        run_starts = np.arange(len(positions))
        return IntervalLikelihood(timeline, event_indices, start + positions, spell_weights, mean, run_starts)

    event_bounds = event_indices.searchsorted(timeline.spells[start : stop + 1]["first_event"])
    event_counts = np.diff(event_bounds).astype(np.float64)
    positions = np.flatnonzero(event_counts)
    means = np.add.reduceat(observed, event_bounds[positions]) / event_counts[positions, None]
    strata = np.arange(len(positions))
    spell_weights = build_spell_weights(strata, event_counts[positions])
    return OrdinalLikelihood(timeline, event_indices, start + positions, spell_weights, means, run_starts=strata)


def select_included_events(timeline: Timeline, period: Period, interval_sets: Sequence[IntervalSet] = ()) -> Ints:
    """Return the indices of the events in `period` and in all `interval_sets` that are not history only."""
    start, stop = timeline.find_spell_range(period)
    spells = timeline.spells[start : stop + 1]
    first_event, stop_event = spells["first_event"][[0, -1]]
    is_included = timeline.events[first_event:stop_event]["counted"]
    for intervals in (*timeline.model.observed, *interval_sets):
        is_inside = contains_times(intervals.get_bounds(period.begin, period.end), timeline.spell_ends[start:stop])
        is_included = is_included & is_inside.repeat(spells["event_count"][:-1])
    return np.asarray(first_event + np.flatnonzero(is_included))


def build_spell_weights(strata: Ints | int, weights: Floats) -> Records:
    """Return one record per spell with its stratum and its weight."""
    spell_weights = np.zeros(len(weights), SPELL_WEIGHT)
    spell_weights["stratum"] = strata
    spell_weights["weight"] = weights
    return spell_weights


def _compute_spell_exposures(timeline: Timeline, period: Period, interval_sets: Sequence[IntervalSet]) -> Floats:
    """Return the time at risk of each spell that overlaps `period`, within the period and all `interval_sets`."""
    start, stop = timeline.find_spell_range(period)
    spell_ends = timeline.spell_ends[start:stop]
    exposures = timeline.compute_exposures(np.concatenate([[period.begin], spell_ends, [period.end]]), interval_sets)
    if not timeline.model.as_published:
        return exposures

    # As published, an event at the period's begin waits one time unit, and exposure ends with the last event.
    event_spells = np.flatnonzero(timeline.spells[start:stop]["event_count"])
    if not len(event_spells):
        return np.zeros_like(exposures)
    if spell_ends[event_spells[0]] == period.begin:
        exposures[event_spells[0]] = 1.0
    exposures[event_spells[-1] + 1 :] = 0.0
    return exposures
