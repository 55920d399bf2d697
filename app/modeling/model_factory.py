"""Construction of the engine's population and model from the model inputs."""

import math
from collections.abc import Callable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.events import TWO_MODE
from remwatch.engine.data.population import DyadTable, Population
from remwatch.engine.model.defaults import get_default_formula
from remwatch.engine.model.formula import parse_formula
from remwatch.engine.model.opcodes import RECEIVER, SENDER
from remwatch.engine.model.specification import Model
from remwatch.engine.model.terms import FormulaContext
from remwatch.modeling.model_inputs import ModelInputs

ROLE_COLUMNS = {SENDER: "sender", RECEIVER: "receiver"}

type Dyad = tuple[str, str]


def build_population(
    inputs: ModelInputs, network: str, actors: ActorTable | None, read_events: Callable[[], pa.Table]
) -> Population:
    """Build the population of a stream with the table `actors`.

    `read_events` returns all senders and receivers of the stream. It is called only if the risk set depends on them.
    """

    @cache
    def read_dyadic_events() -> pa.Table:
        events = read_events()
        if network == TWO_MODE:
            return events
        return events.filter(pc.not_equal(events["sender"], events["receiver"]))

    start_times = _get_start_times(inputs.normalized.allowed_dyads)
    dyads_at_risk = tuple(start_times)
    if inputs.risk_set == "active":
        distinct = read_dyadic_events().group_by(["sender", "receiver"]).aggregate([]).to_pydict()
        dyads_at_risk = tuple(sorted(zip(distinct["sender"], distinct["receiver"], strict=True)))

    def collect_actor_ids(role: int) -> set[str]:
        if dyads_at_risk:
            return {dyad[role] for dyad in dyads_at_risk}
        return set(pc.unique(read_dyadic_events()[ROLE_COLUMNS[role]]).to_pylist())

    joins_by_event = inputs.settings.risk_set == "seen"
    if inputs.risk_set == "all" or (dyads_at_risk and not joins_by_event):
        actors = _add_actors_of_unlisted_roles(actors, network, collect_actor_ids)
    allowed_since = None
    if any(time > -math.inf for time in start_times.values()):
        allowed_since = tuple(start_times.values())
    return Population(actors, joins_by_event, dyads_at_risk or None, inputs.normalized.dyads, allowed_since)


def build_model(inputs: ModelInputs, network: str, population: Population) -> Model:
    """Build the model of `inputs` for `network`. Its terms may name the columns of the tables in `population`."""
    settings = inputs.settings
    formula = settings.model or get_default_formula(network, settings.likelihood)
    custom_terms = inputs.normalized.custom_terms
    context = FormulaContext(population, settings.memory, settings.timezone, inputs.hours, custom_terms)
    return Model(
        parse_formula(formula, context),
        network,
        likelihood=settings.likelihood,
        as_published=settings.as_published,
        ties=settings.ties,
        cluster=settings.cluster,
        outcome=settings.outcome,
        observed=tuple(intervals for intervals in (inputs.hours, inputs.periods) if intervals),
        longest_gap=float(settings.longest_gap or math.inf),
    )


def build_model_for_actors(inputs: ModelInputs, network: str, actors: ActorTable | None) -> Model:
    """Build the model without reading events. Raise `InputError` if `actors` lacks an attribute that it uses."""
    return build_model(inputs, network, Population(actors, dyads=inputs.normalized.dyads))


def get_actor_mode(network: str, role: int) -> int:
    """Return the mode of the actors in `role`: 1 or 2 in a two-mode `network`, and otherwise 0."""
    if network != TWO_MODE:
        return 0
    return 1 if role == SENDER else 2


def _get_start_times(allowed_dyads: DyadTable | None) -> dict[Dyad, float]:
    """Return the earliest time of each dyad in `allowed_dyads`, sorted by dyad."""
    start_times: dict[Dyad, float] = {}
    for row in allowed_dyads.rows if allowed_dyads else ():
        dyad = row.sender, row.receiver
        start_times[dyad] = min(row.time, start_times.get(dyad, math.inf))
    return dict(sorted(start_times.items()))


def _add_actors_of_unlisted_roles(
    actors: ActorTable | None, network: str, collect_actor_ids: Callable[[int], set[str]]
) -> ActorTable:
    """Return `actors`, extended by `collect_actor_ids(role)` for each role in which the table lists nobody."""
    ids_by_mode: dict[int, set[str]] = {}
    for role in ROLE_COLUMNS:
        if not actors or role not in actors.roles:
            ids_by_mode.setdefault(get_actor_mode(network, role), set()).update(collect_actor_ids(role))
    table = actors or ActorTable((), ())
    for mode, actor_ids in ids_by_mode.items():
        table = table.with_added_actors(actor_ids, mode)
    return table
