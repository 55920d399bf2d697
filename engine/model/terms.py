"""The terms of a model, and the context in which a formula's names are resolved."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from remwatch.engine.data.durations import FULL_MEMORY, Memory
from remwatch.engine.data.interval_sets import WeeklySchedule
from remwatch.engine.data.population import Population
from remwatch.engine.model.effects import Effect


@dataclass(frozen=True)
class Factor:
    """An effect with its arguments, such as `inertia(scaling='std')`.

    Attributes:
        label: The factor's text in the formula.
        effect: The catalog entry or custom effect.
        variable: The column of the actor table or dyad table that the effect reads.
        level: If set, `variable` is replaced by the indicator that it equals this value.
        scaling: "none", "std", "prop" or "log".
        unique: Whether each dyad counts at most once.
        weighted: Whether events count with their weights.
        memory: How long past events count.
        type: If set, only events of this type count.
        hours: For a calendar effect, the times at which the statistic is 1.
    """

    label: str
    effect: Effect
    variable: str | None = None
    level: str | None = None
    scaling: str = "none"
    unique: bool = False
    weighted: bool = True
    memory: Memory = FULL_MEMORY
    type: str | None = None
    hours: WeeklySchedule | None = None


@dataclass(frozen=True)
class Term:
    """The product of one or more `factors`. The coefficient of an `offset` is fixed at 1."""

    factors: tuple[Factor, ...]
    offset: bool = False

    @property
    def label(self) -> str:
        """The term's text in a formula."""
        product = ":".join(factor.label for factor in self.factors)
        return f"offset({product})" if self.offset else product

    @property
    def subject(self) -> str:
        """The noun phrase with which an alert names the events that became more or less frequent."""
        factor = self.factors[0]
        if len(self.factors) > 1 or not factor.effect.subject or factor.level is not None:
            return f"Events with a high {self.label}"
        subject = factor.effect.subject.format(variable=factor.variable)
        if factor.type:
            return f"{subject} of the type {factor.type!r}"
        return subject

    @property
    def meaning(self) -> str:
        """A sentence that interprets a positive coefficient."""
        factor, *moderators = self.factors
        effect = factor.effect
        if moderators:
            moderator_labels = " and ".join(moderator.label for moderator in moderators)
            return f"The effect of {factor.label} is larger where {moderator_labels} is."
        if factor.level is not None and effect.level_meaning:
            return effect.level_meaning.format(level=factor.level)
        if factor.memory.is_finite and effect.finite_memory_meaning:
            return effect.finite_memory_meaning
        return effect.meaning


@dataclass(frozen=True)
class FormulaContext:
    """Everything besides the effect catalog that is needed to parse a formula.

    Attributes:
        population: The tables whose columns terms may name.
        memory: The default memory of count effects.
        zone: The time zone of calendar effects.
        hours: The observed hours of the week, or None if all are observed.
        custom_effects: The user's effects, by name.
    """

    population: Population = field(default_factory=Population)
    memory: Memory = FULL_MEMORY
    zone: str = "UTC"
    hours: WeeklySchedule | None = None
    custom_effects: Mapping[str, Effect] = field(default_factory=dict)
