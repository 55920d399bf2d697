"""Descriptions of effects for which only the label is known, as in a stored run."""

from collections.abc import Sequence

from remwatch.engine.data.durations import FULL_MEMORY, Memory
from remwatch.engine.data.population import Population
from remwatch.engine.errors import InputError
from remwatch.engine.model.effects import BASELINE_MEANING
from remwatch.engine.model.formula import parse_formula
from remwatch.engine.model.terms import FormulaContext

CUSTOM_TERM_DESCRIPTION = "Pairs with a higher value of this term interact more."


class _WildcardLevels(list[str]):
    """A list of category levels that contains any level."""

    def __contains__(self, level: object) -> bool:
        return True


class _WildcardPopulation(Population):
    """A population that has any attribute and level that a label may name."""

    def get_values(self, variable: str, roles: Sequence[int] | None, label: str) -> list[str]:
        return _WildcardLevels()


def describe_effect(label: str, memory: Memory = FULL_MEMORY) -> str:
    """Return the meaning of a positive estimate of the effect `label`, in a model whose default memory is `memory`."""
    if label == "baseline":
        return BASELINE_MEANING
    try:
        terms = parse_formula(label, FormulaContext(_WildcardPopulation(), memory))
    except InputError:  # A custom term, which is not in the catalogue.
        return CUSTOM_TERM_DESCRIPTION
    return terms[0].meaning
