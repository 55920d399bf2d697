"""Custom terms, which users write as Python functions."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

from remwatch.engine.data.events import DIRECTED, TWO_MODE
from remwatch.engine.errors import FormulaError
from remwatch.engine.model.effects import ANY_NETWORK, EFFECTS_BY_NAME, Effect, Family, StatisticPart
from remwatch.engine.model.opcodes import DYAD, EXOGENOUS, RECEIVER, SENDER

_SCOPES = {"dyad": DYAD, "sender": SENDER, "receiver": RECEIVER}


class Event(NamedTuple):
    """An event, as a custom term's function receives it."""

    time: float
    sender: str
    receiver: str
    weight: float
    type: str | None


UpdateFunction = Callable[[Event, dict[Any, Any]], Iterable[tuple[Any, ...]]]


def term(of: Literal["dyad", "sender", "receiver"] = "dyad") -> Callable[[UpdateFunction], Effect]:
    """Return a decorator that turns a function `update(event, memory)` into a term with the function's name.

    The function is called with each event in order, and with a dict `memory` in which it can keep state. It yields the
    statistics that change; all start at 0. The first line of its docstring interprets a positive coefficient.

    Args:
        of: What the statistic belongs to. For "dyad", the function yields `(sender, receiver, value)`. For "sender"
            and "receiver", it yields `(actor, value)`.

    Example:
        >>> @remwatch.term(of="receiver")
        ... def popularity(event, memory):
        ...     "Actors who have received many events receive more."
        ...     memory[event.receiver] = memory.get(event.receiver, 0) + 1
        ...     yield event.receiver, memory[event.receiver]
        >>> events = remwatch.simulate(events=500, seed=1)
        >>> result = remwatch.fit(events, "popularity(scaling='log')", terms=popularity)
    """
    if of not in _SCOPES:
        raise FormulaError("Write @remwatch.term(of='dyad'), of='sender' or of='receiver'.")

    def build_effect(function: UpdateFunction) -> Effect:
        name = _get_function_name(function)
        if name in EFFECTS_BY_NAME:
            raise FormulaError(f"The name {name!r} belongs to a built-in term. Rename the custom term.")
        docstring = inspect.getdoc(_unwrap_partial(function)) or f"Events are likelier where {name} is high."
        return Effect(
            name=name,
            family=Family.CUSTOM,
            parts=(StatisticPart(EXOGENOUS, _SCOPES[of]),),
            formula="",
            meaning=docstring.splitlines()[0],
            networks=ANY_NETWORK if of == "dyad" else (DIRECTED, TWO_MODE),
            update_function=function,
        )

    return build_effect


def compute_custom_changes(effect: Effect, event: Event, memory: dict[Any, Any]) -> Iterator[tuple[list[str], float]]:
    """Call the function of the custom `effect` on `event`, and yield the actor ids and new value of each change.

    Raises:
        FormulaError: The function raises an exception, or yields a malformed change.
    """
    assert effect.update_function is not None
    id_count = 2 if effect.parts[0].scope == DYAD else 1
    try:
        for *actor_ids, value in effect.update_function(event, memory) or ():
            if len(actor_ids) != id_count or not math.isfinite(value):
                raise ValueError(f"it yielded {(*actor_ids, value)}; expected {id_count} ids and a finite number")
            yield [str(actor_id) for actor_id in actor_ids], float(value)
    except Exception as error:
        raise FormulaError(f"The custom term {effect.name} failed on {event}: {error!r}") from error


def _unwrap_partial(function: UpdateFunction) -> UpdateFunction:
    """Return the function inside an unnamed `functools.partial`, or else `function` itself."""
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return _unwrap_partial(function.func)
    return function


def _get_function_name(function: UpdateFunction) -> str:
    """Return the name of `function`. A callable object is named after its class."""
    function = _unwrap_partial(function)
    return str(getattr(function, "__name__", type(function).__name__))
