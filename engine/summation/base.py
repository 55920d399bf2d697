"""The interface of the strategies that sum moments over the risk set, their optional capabilities, and the plan.

Every strategy implements `SummationStrategy`, and declares what else it can do by also deriving from subclasses of
`Capability`. A caller lists the capabilities that it needs, and `selection.select_plan` returns a suitable plan.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from remwatch.engine.data.population import Population
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import AppendBuffer, Floats, Ints, Records
from remwatch.engine.runtime.thread_pool import split_range
from remwatch.engine.state.layout import RowLayout
from remwatch.engine.state.risk_set_view import RiskSet
from remwatch.engine.state.store import NO_PROBES, StateStore
from remwatch.engine.summation.config import SpellSubsampling, SummationConfig

CONVERGENCE_TOLERANCE = 1e-11  # the Newton decrement at which a fit with exact sums has converged
# The number of state rows per spell is estimated from this many final spells.
ROW_COUNT_SAMPLE_SPELLS = 8

# A function from the terms' coefficients to [[S0, S1'], [S1, S2]], of shape (stratum, 1 + term, 1 + term)
type PreparedSums = Callable[[Floats], Floats]


class TimelineBuffers(NamedTuple):
    """The buffers that a timeline shares with its summation strategy."""

    spells: AppendBuffer
    events: AppendBuffer
    event_statistics: AppendBuffer


class SpellDesign(NamedTuple):
    """The spells to sum over, and how each of them enters the sums."""

    spells: Ints  # (spell,) ascending timeline indices
    spell_weights: Records  # (spell,) SPELL_WEIGHT, with ascending strata from 0
    centering_offsets: Floats  # (stratum, statistic), subtracted from the statistics
    conditions_on_events: bool = False  # whether the likelihood models only who interacts, given that events occur


class Partition(NamedTuple):
    """Consecutive spells that one thread sums. The strata in `spell_weights` are renumbered from 0."""

    spell_weights: Records
    compute_moments: PreparedSums


class SummationStrategy(ABC):
    """A method of computing S0, S1 and S2 over the risk sets of a timeline's spells.

    Attributes:
        row_layout: The layout that `state` must have.
        min_newton_decrement: A smaller Newton decrement is within the error of the sums.
    """

    row_layout: ClassVar[RowLayout]
    min_newton_decrement = CONVERGENCE_TOLERANCE

    def __init__(self, state: StateStore, buffers: TimelineBuffers, plan: SummationPlan) -> None:
        self.state = state
        self.model = state.model
        self.plan = plan
        self._buffers = buffers

    @classmethod
    @abstractmethod
    def supports_model(cls, model: Model, population: Population) -> bool:
        """Return whether this strategy can sum the risk sets of `model` in `population`."""

    def iterate_batches(self, steps: Records) -> Iterator[tuple[Records, Records]]:
        """Yield `steps` in batches, each with its probes. Apply each batch and call `append_spells` before the next."""
        yield steps, NO_PROBES

    @abstractmethod
    def append_spells(self, first_spell: int, event_rows: Ints) -> None:
        """Process the spells from `first_spell`, which was the open spell, and append their events' statistics.

        `event_rows` holds each new event's row, or NONE.
        """

    @abstractmethod
    def prepare_sums(self, design: SpellDesign) -> PreparedSums:
        """Return the function that sums the moments of `design` by stratum."""

    def prepare_partitions(self, design: SpellDesign, run_starts: Ints) -> list[Partition]:
        """Prepare the parts of `split_design` for repeated evaluation."""
        parts = self.split_design(design, run_starts)
        return [Partition(part.spell_weights, self.prepare_sums(part)) for part in parts]

    def split_design(self, design: SpellDesign, run_starts: Ints) -> list[SpellDesign]:
        """Split `design` into parts that are large enough for a thread, at some of the positions `run_starts`."""
        run_bounds = np.append(run_starts, len(design.spells))
        parts = []
        for run_range in split_range(len(run_starts), self._compute_runs_per_task(design, len(run_starts))):
            spell_range = slice(run_bounds[run_range.start], run_bounds[run_range.stop])
            spell_weights = design.spell_weights[spell_range].copy()
            first_stratum, last_stratum = spell_weights["stratum"][[0, -1]]
            spell_weights["stratum"] -= first_stratum
            centering_offsets = design.centering_offsets[first_stratum : last_stratum + 1]
            parts.append(
                SpellDesign(design.spells[spell_range], spell_weights, centering_offsets, design.conditions_on_events)
            )
        return parts

    def plan_subsampling(self, spells: Ints) -> SpellSubsampling | None:
        """Return how to subsample `spells` for an approximate likelihood, or None if that would not save time."""
        row_count = self._estimate_row_count(spells)
        for threshold in self.plan.config.subsampling_thresholds:
            if row_count >= threshold.min_rows and row_count * len(spells) >= threshold.min_row_spells:
                return self.plan.subsampling
        return None

    @abstractmethod
    def _compute_runs_per_task(self, design: SpellDesign, run_count: int) -> int:
        """Return the maximum number of the `run_count` runs of `design` that one task should sum."""

    def _create_moments(self, design: SpellDesign) -> Floats:
        """Return the zeros to which `add_moments` adds the moments of each stratum of `design`."""
        size = len(self.model.statistics) + 2
        return np.zeros((len(design.centering_offsets), size, size))

    def _estimate_row_count(self, spells: Ints) -> int:
        return int(self._buffers.spells.take(spells[-ROW_COUNT_SAMPLE_SPELLS:])["row_count"].max())


class Capability:
    """The base class of the interfaces that only some strategies implement."""


class RowAccess(Capability, ABC):
    """The rows of single risk sets can be read, as attribution, prediction and export require."""

    @abstractmethod
    def iterate_risk_sets(self, spells: Ints) -> Iterator[RiskSet]:
        """Yield the risk set of each of the ascending `spells`."""


class ActorSums(Capability, ABC):
    """S0 and S1 can be summed by actor, as clustered errors and checks of actors require."""

    @abstractmethod
    def sum_by_actor(self, design: SpellDesign, coefficients: Floats, role: int) -> Floats:
        """Return S0 and S1 of `design` at `coefficients` by the actor in `role`, of shape (actor, 1 + term).

        The state store must keep separate rows for different actors in `role`.
        """


class Eviction(Capability, ABC):
    """The memory of old spells can be freed, as an unbounded stream requires."""

    @abstractmethod
    def evict_before(self, spell: int) -> None:
        """Free the memory that only spells before the index `spell` need."""


class SamplingCovariance(Capability, ABC):
    """The sums are random estimates, and their covariance can be computed."""

    @abstractmethod
    def compute_sampling_covariance(self, design: SpellDesign, coefficients: Floats) -> Floats:
        """Return the covariance of (S0, S1) of `design` at `coefficients`, of shape (stratum, 1 + term, 1 + term)."""


@dataclass(frozen=True)
class SummationPlan:
    """How the risk sets of one model are summed.

    Attributes:
        strategy: The class that computes the sums.
        subsampling: How a large likelihood is subsampled for the first Newton steps, or None if it never is.
        approximates_bayes_factors: Whether adaptive windows may use the series approximation of Bayes factors.
        seed: The random seed of sampled summation.
        config: The thresholds and error bounds.
    """

    strategy: type[SummationStrategy]
    subsampling: SpellSubsampling | None
    approximates_bayes_factors: bool
    seed: int
    config: SummationConfig

    @property
    def is_sampled(self) -> bool:
        """Whether the sums are estimated from a random sample of the risk set."""
        return self.supports(SamplingCovariance)

    def supports(self, capability: type[Capability]) -> bool:
        """Return whether the strategy has `capability`."""
        return issubclass(self.strategy, capability)


def trim_moments(moments: Floats, term_count: int) -> Floats:
    """Return the part of a kernel's `moments` that belongs to the constant and the `term_count` estimated terms."""
    return moments[:, : 1 + term_count, : 1 + term_count]
