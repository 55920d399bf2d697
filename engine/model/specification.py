"""The specification of a model: its terms, network type, likelihood and conventions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from remwatch.engine.data.events import DIRECTED, TWO_MODE, UNDIRECTED
from remwatch.engine.data.interval_sets import IntervalSet, WeeklySchedule
from remwatch.engine.errors import FormulaError, SettingsError
from remwatch.engine.model.effects import BASELINE_MEANING, Family
from remwatch.engine.model.terms import Factor, Term
from remwatch.engine.runtime.arrays import Floats


@dataclass(frozen=True)
class Model:
    """A validated relational event model.

    Attributes:
        formula_terms: All terms in formula order, including offsets.
        network: `DIRECTED`, `UNDIRECTED` or `TWO_MODE`.
        likelihood: What is modeled: the times and dyads of events ("interval"), their order ("ordinal"), the receiver
            given the sender ("choice"), or the sender ("rate").
        as_published: Whether to use the timing conventions of the published analyses.
        ties: How events with equal timestamps are treated.
        cluster: The unit by which robust standard errors are clustered, if any.
        outcome: If set, events of other types contribute to the statistics but not to the likelihood.
        observed: Interval sets. Dyads are at risk only at times that are in all of them.
        longest_gap: No dyad is at risk once this much time has passed since the previous event.

    Raises:
        SettingsError: A term or setting does not apply to the network type or the likelihood.
    """

    formula_terms: tuple[Term, ...]
    network: str = DIRECTED
    likelihood: Literal["interval", "ordinal", "choice", "rate"] = "interval"
    as_published: bool = False
    ties: Literal["together", "spread", "order"] = "together"
    cluster: Literal["sender", "message"] | None = None
    outcome: str | None = None
    observed: tuple[IntervalSet, ...] = ()
    longest_gap: float = math.inf

    def __post_init__(self) -> None:
        if not self.directed and self.likelihood in ("choice", "rate"):
            raise SettingsError(f"`likelihood={self.likelihood!r}` needs senders, and undirected events have none.")
        if not self.directed and self.cluster == "sender":
            raise SettingsError("`cluster='sender'` needs senders, and undirected events have none.")
        for factor in self.factors:
            self._validate_factor(factor)
        if not self.effects:
            raise FormulaError(
                f"The {self.likelihood} likelihood has no baseline, so its model needs at least one term."
            )

    def _validate_factor(self, factor: Factor) -> None:
        effect = factor.effect
        label = factor.label
        if self.directed and effect.networks == (UNDIRECTED,):
            raise FormulaError(f"{label} needs undirected events. Set `undirected=True`, or use transitivity().")
        if self.network == TWO_MODE and TWO_MODE not in effect.networks:
            raise FormulaError(f"{label} needs directed one-mode events. Remove the term or `two_mode=True`.")
        # Proportional inertia divides by the sender's out-degree, which undirected events do not have.
        is_proportional_inertia = effect.name == "inertia" and factor.scaling == "prop"
        if self.network == UNDIRECTED and (UNDIRECTED not in effect.networks or is_proportional_inertia):
            raise FormulaError(f"{label} needs directed events. Remove the term or `undirected=True`.")
        if self.network not in effect.networks:
            raise FormulaError(f"{label} supports only these network types: {', '.join(effect.networks)}.")
        if self.likelihood == "rate" and not effect.depends_only_on_sender:
            raise FormulaError(f"The rate likelihood compares senders, and {label} depends on the receiver.")

    @cached_property
    def terms(self) -> list[Term]:
        """The terms whose coefficients are estimated, which excludes offsets."""
        return [term for term in self.formula_terms if not term.offset]

    @cached_property
    def statistics(self) -> list[Term]:
        """The terms whose values are computed: the estimated terms, followed by the offsets."""
        offsets = [term for term in self.formula_terms if term.offset]
        return self.terms + offsets

    @cached_property
    def factors(self) -> list[Factor]:
        """The factors of all `statistics`, in order."""
        return [factor for term in self.statistics for factor in term.factors]

    def append_offset_coefficients(self, coefficients: Floats) -> Floats:
        """Return one coefficient per statistic: the estimated terms' `coefficients`, then 1 for each offset."""
        offset_count = len(self.statistics) - len(coefficients)
        if offset_count == 0:
            return np.ascontiguousarray(coefficients, np.float64)
        return np.append(coefficients, np.ones(offset_count))

    @property
    def directed(self) -> bool:
        """Whether events have a sender and a receiver, as they also do in a two-mode network."""
        return self.network != UNDIRECTED

    @property
    def has_baseline(self) -> bool:
        """Whether the first estimate is an intercept, the log baseline rate."""
        return self.likelihood == "interval"

    @property
    def has_interactions(self) -> bool:
        """Whether some term is a product of several factors."""
        return len(self.factors) != len(self.statistics)

    @property
    def has_varying_scales(self) -> bool:
        """Whether the scale of some factor changes from spell to spell."""
        return any(factor.scaling == "std" or factor.memory.half_life < math.inf for factor in self.factors)

    @property
    def reads_at_event(self) -> bool:
        """Whether recencies and memory windows are evaluated at the next event's time, not at the previous event's."""
        return self.as_published or self.likelihood != "interval"

    @property
    def decays_to_event(self) -> bool:
        """Whether exponential decay is evaluated at the next event's time, not at the previous event's."""
        return not self.as_published and self.likelihood != "interval"

    @property
    def requires_datetimes(self) -> bool:
        """Whether the model uses a weekly schedule, so that timestamps must be datetimes."""
        has_weekly_observation = any(isinstance(interval_set, WeeklySchedule) for interval_set in self.observed)
        has_calendar_factor = any(factor.hours is not None for factor in self.factors)
        return has_weekly_observation or has_calendar_factor

    @cached_property
    def labels(self) -> list[str]:
        """The labels of the estimated terms."""
        return [term.label for term in self.terms]

    @property
    def effects(self) -> list[str]:
        """The name of each estimate: "baseline" if there is one, then `labels`."""
        if self.has_baseline:
            return ["baseline", *self.labels]
        return list(self.labels)

    @property
    def positions(self) -> list[int]:
        """The position of each estimate in the formula: 0 for the baseline, and from 1 for the terms."""
        first_position = 0 if self.has_baseline else 1
        return list(range(first_position, len(self.terms) + 1))

    @property
    def is_gap_sensitive(self) -> list[bool]:
        """For each estimate, whether a long gap between events is enough to shift it."""
        if not self.has_baseline:
            return [False] * len(self.terms)
        term_flags = [any(map(_is_time_dependent, term.factors)) for term in self.terms]
        return [True, *term_flags]

    @property
    def meanings(self) -> list[str]:
        """For each estimate, a sentence that interprets a positive value."""
        term_meanings = [term.meaning for term in self.terms]
        if self.has_baseline:
            return [BASELINE_MEANING, *term_meanings]
        return term_meanings

    @property
    def formula(self) -> str:
        """The formula with all interactions and categorical variables expanded."""
        return " + ".join(term.label for term in self.formula_terms) or "1"


def _is_time_dependent(factor: Factor) -> bool:
    """Return whether the value of `factor` changes as time passes without events."""
    return factor.effect.family in (Family.RECENCY, Family.CALENDAR) or factor.memory.is_finite
