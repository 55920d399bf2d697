"""Actor attributes as the model reads them, and the classes of actors whose attributes are equal."""

import math
from collections.abc import Sequence

import numpy as np

from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.column_values import parse_finite_number
from remwatch.engine.errors import DataError, LimitExceededError, format_names
from remwatch.engine.model.effects import AttributeFunction
from remwatch.engine.model.opcodes import NONE, RECEIVER, SENDER
from remwatch.engine.model.specification import Model
from remwatch.engine.model.terms import Factor
from remwatch.engine.runtime.arrays import Floats

MAX_ROWS = 10_000_000  # distinct combinations of statistics in the risk set

# The value that each attribute factor reads from one actor: a number or a category
Profile = tuple[float | str, ...]


def get_attribute_factors(model: Model) -> list[tuple[Factor, AttributeFunction]]:
    """Return the factors of `model` that read an actor attribute, each with its attribute effect."""
    return [(factor, factor.effect.attribute) for factor in model.factors if factor.effect.attribute]


def build_profiles(model: Model, actors: ActorTable) -> list[Profile | None]:
    """Return a profile for each interval of `actors`, or None where it lacks a value that `model` needs."""
    columns = [_read_attribute(factor, attribute, actors) for factor, attribute in get_attribute_factors(model)]
    profiles: list[Profile | None] = []
    for index in range(len(actors.intervals)):
        values = (column[index] for column in columns)
        profile = tuple(value for value in values if value is not None)
        profiles.append(profile if len(profile) == len(columns) else None)
    return profiles


def require_attributes(model: Model, actors: ActorTable, begin: float = -math.inf, end: float = math.inf) -> None:
    """Raise `DataError` unless all `actors` at risk from `begin` to `end` have the values that `model` needs."""
    for factor, attribute in get_attribute_factors(model):
        name = str(factor.variable)
        rows = zip(actors.intervals, actors.get_column(name), _read_attribute(factor, attribute, actors), strict=True)
        unusable = [
            (interval.actor, text)
            for interval, text, value in rows
            if value is None and begin < interval.until and interval.since <= end
        ]
        actors_without_value = dict.fromkeys(actor for actor, text in unusable if text is None)
        if actors_without_value:
            raise DataError(f"The actor table has no {name!r} for {format_names(actors_without_value, max_count=30)}.")
        if unusable:
            actor, text = unusable[0]
            expected = "a number above -1" if factor.scaling == "log" else "a number"
            raise DataError(f"{name!r} must be {expected}, but is {text!r} for actor {actor!r}.")


def parse_covariate(factor: Factor, text: str | None) -> float | None:
    """Return the value of the table entry `text` in the numeric `factor`, or None if it is missing or invalid."""
    if factor.level is not None:
        return None if text is None else float(text == factor.level)
    number = parse_finite_number(text)
    if number is not None and factor.scaling == "log" and number <= -1:
        return None
    return number


def _read_attribute(factor: Factor, attribute: AttributeFunction, actors: ActorTable) -> list[float | str | None]:
    """Return the value of `factor` for each interval of `actors`: 0 if the actor never has a role that it reads."""
    values: list[float | str | None] = []
    for interval, text in zip(actors.intervals, actors.get_column(str(factor.variable)), strict=True):
        if not interval.has_any_role(attribute.roles):
            values.append(0.0)
        elif attribute.is_numeric:
            values.append(parse_covariate(factor, text))
        else:
            values.append(text)
    return values


class ActorClasses:
    """Number the classes of actors that no term of `model` distinguishes, separately for each role.

    A class keeps its index when more classes are added.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._category_codes: dict[str, float] = {}
        self._indices_by_role: tuple[dict[tuple[float, ...], int], ...] = {}, {}
        self._initial_statistics: Floats | None = None

    def classify_profile(self, profile: Profile | None, roles: Sequence[int]) -> tuple[int, int]:
        """Return the class of `profile` as sender and as receiver, or NONE for a role that is not in `roles`.

        A `profile` of None stands for an actor whose attributes no term reads.
        """
        sender_class = self._find_or_add_class(profile, SENDER) if SENDER in roles else NONE
        receiver_class = self._find_or_add_class(profile, RECEIVER) if RECEIVER in roles else NONE
        return sender_class, receiver_class

    def get_initial_statistics(self) -> Floats:
        """Return the attribute factors' values, of shape (sender class, receiver class, attribute factor).

        The result is the same object until a class is added.
        """
        if self._initial_statistics is None:
            factors = get_attribute_factors(self._model)
            placeholder = np.zeros((1, len(factors)))
            senders, receivers = (
                np.array(list(indices)) if indices else placeholder for indices in self._indices_by_role
            )
            check_row_limit(len(senders) * len(receivers))
            statistics = np.empty((len(senders), len(receivers), len(factors)))
            for index, (_, attribute) in enumerate(factors):
                statistics[:, :, index] = attribute.combine(senders[:, None, index], receivers[None, :, index])
            statistics += 0.0  # Rows are hashed by their bits, so -0.0 must become 0.0.
            self._initial_statistics = statistics
        return self._initial_statistics

    def _find_or_add_class(self, profile: Profile | None, role: int) -> int:
        values = tuple(
            self._encode_value(profile[index]) if profile and role in attribute.roles else 0.0
            for index, (_, attribute) in enumerate(get_attribute_factors(self._model))
        )
        indices = self._indices_by_role[role]
        if values not in indices:
            indices[values] = len(indices)
            self._initial_statistics = None
        return indices[values]

    def _encode_value(self, value: float | str) -> float:
        if isinstance(value, str):
            return self._category_codes.setdefault(value, len(self._category_codes))
        return value


def check_row_limit(row_count: int) -> None:
    """Raise `LimitExceededError` if `row_count` exceeds `MAX_ROWS`."""
    if row_count > MAX_ROWS:
        raise LimitExceededError(
            f"The risk set has {row_count:,} distinct rows of statistics; the limit is {MAX_ROWS:,}. "
            "Use fewer actors or terms, attributes with fewer distinct values, or `sums='sampled'`."
        )
