"""The population: everything that is known about actors and dyads apart from their events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.column_values import find_column_index, validate_column
from remwatch.engine.errors import FormulaError


class DyadRow(NamedTuple):
    """The covariates of one dyad from `time` on.

    `values` has one entry per column of the table: the covariate as text, or None to keep the previous value.
    """

    time: float
    sender: str
    receiver: str
    values: tuple[str | None, ...]


@dataclass(frozen=True)
class DyadTable:
    """The names of the dyadic covariates, and the rows that set their values."""

    columns: tuple[str, ...]
    rows: tuple[DyadRow, ...]

    def get_column(self, name: str) -> list[str | None]:
        """Return the validated values of the covariate `name`, one per row."""
        index = find_column_index(name, self.columns, "dyad")
        values = [row.values[index] for row in self.rows]
        validate_column(values, name, "dyad")
        return values


@dataclass(frozen=True)
class Population:
    """The tables that define the risk set and the exogenous covariates.

    Attributes:
        actors: The actor table. If it is None, or lists no actor of a mode, those actors enter the risk set after
            their first event.
        joins_by_event: Whether the actors in `actors` also enter only after their first event.
        allowed: The only (sender, receiver) dyads that can be at risk, or None for all dyads.
        dyads: The table of dyadic covariates.
        allowed_since: The time at which each dyad of `allowed` enters the risk set, or None if all always are in it.
    """

    actors: ActorTable | None = None
    joins_by_event: bool = False
    allowed_dyads: tuple[tuple[str, str], ...] | None = None
    dyads: DyadTable | None = None
    allowed_since: tuple[float, ...] | None = None

    def get_values(self, variable: str, roles: Sequence[int] | None, label: str) -> list[str]:
        """Return the non-missing values of the column `variable`.

        Args:
            variable: The name of the column.
            roles: The roles of the actors whose values to return, or None to read the dyad table.
            label: The term that needs the values, for error messages.
        """
        if roles is None:
            if self.dyads is None:
                raise FormulaError(f"{label} needs a dyad table. Provide one with `dyads`.")
            return [value for value in self.dyads.get_column(variable) if value is not None]

        if self.actors is None or not self.actors.columns:
            raise FormulaError(f"{label} needs an actor table with attributes. Provide one with `actors`.")
        if not set(roles) <= self.actors.roles:
            raise FormulaError(
                f"{label} needs actors of a mode that the actor table does not list. "
                "Set the table's column 'mode' to 1 for senders and 2 for receivers."
            )
        rows = zip(self.actors.intervals, self.actors.get_column(variable), strict=True)
        return [value for interval, value in rows if value is not None and interval.has_any_role(roles)]
