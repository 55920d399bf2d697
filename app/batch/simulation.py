"""Simulation of an event history from settings, and its result."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING, Any, override

import numpy as np
import pyarrow as pa

from remwatch.batch.simulation_parameters import build_parameter_function
from remwatch.connectors.formats.table_reader import write_table
from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.events import EVENT_SCHEMA, TWO_MODE
from remwatch.engine.data.period import Period
from remwatch.engine.errors import DataError, LimitExceededError, SettingsError
from remwatch.engine.simulation import scenarios
from remwatch.engine.simulation.simulator import simulate_events
from remwatch.engine.state.actor_classes import require_attributes
from remwatch.formatting.values import pluralize_count
from remwatch.ingestion.loader import read_actor_table, resolve_network
from remwatch.modeling.model_factory import build_model, build_population
from remwatch.modeling.model_inputs import load_model_inputs
from remwatch.modeling.validation import log_unused_inputs
from remwatch.plotting.traces import TimeAxis
from remwatch.progress import track_progress
from remwatch.results import Result, Tabular
from remwatch.settings.analyses import ModelSettings
from remwatch.settings.applicability import check_simulation_settings
from remwatch.settings.simulation import SimulationSettings

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

logger = logging.getLogger(__name__)

MAX_ACTORS = 2000
_EVENTS_PER_CHUNK = 65_536
_SIMULATED_EVENT_SCHEMA = pa.schema([EVENT_SCHEMA.field(name) for name in ("time", "sender", "receiver")])


@dataclass(frozen=True, repr=False)
class Simulation(Tabular):
    """A simulated history, which the analyses accept in place of its `events`.

    Attributes:
        events: The columns time, sender and receiver, and type if `outcome` is set.
        actors: The actor table that was given, or the random one.
        model: The formula from which the events were simulated.
    """

    events: pa.Table
    actors: Any
    model: str

    @override
    def to_arrow(self) -> pa.Table:
        return self.events

    def plot(self) -> Figure:
        """Return a Plotly figure of the number of events over time."""
        from remwatch.plotting.charts import plot_event_volume
        from remwatch.plotting.figures import stack_charts  # Plotly is slow to import.

        times = self.events["time"]
        axis = TimeAxis(Period(times[0].as_py(), times[-1].as_py()), has_datetimes=False)
        return stack_charts({"Events over time": plot_event_volume(times, axis)})

    def __repr__(self) -> str:
        return repr(self._to_result())

    def _repr_html_(self) -> str:
        return self._to_result()._repr_html_()

    def _to_result(self) -> Result:
        note = f"{pluralize_count(len(self.events), 'event')}, simulated from the model {self.model}."
        return Result(self.events, [note])


def run_simulation(settings: SimulationSettings) -> Simulation:
    """Simulate the history that `settings` describe, and write it if `out` is set."""
    check_simulation_settings(settings)
    generator = np.random.default_rng(settings.seed)
    has_random_actors = settings.actors is None or _is_count(settings.actors)
    actor_source = settings.actors
    if has_random_actors:
        actor_source = generate_random_actors(generator, int(settings.actors or scenarios.ACTOR_COUNT))

    inputs = load_model_inputs(_build_model_settings(settings, actor_source), "seen")
    network = resolve_network(inputs.settings)
    actors = read_actor_table(inputs.settings, network) or ActorTable((), ())
    if len(actors.keys) > MAX_ACTORS:
        raise LimitExceededError(f"A simulation needs up to {MAX_ACTORS:,} actors, not {len(actors.keys):,}.")
    if network == TWO_MODE and len(actors.roles) < 2:
        raise DataError("A simulation of a two-mode network needs an actor table with some of each mode.")
    population = build_population(inputs, network, actors, _SIMULATED_EVENT_SCHEMA.empty_table)
    model = build_model(inputs, network, population)
    log_unused_inputs(inputs, model)
    begin = inputs.begin or 0.0
    require_attributes(model, actors, begin)

    get_parameters = build_parameter_function(settings, model)
    rows = simulate_events(model, population, get_parameters, settings.events, begin, generator)
    events = _build_event_table(track_progress(rows, "Simulating", settings.events))
    if settings.outcome:
        events = events.append_column("type", pa.repeat(settings.outcome, len(events)))
    logger.info("Simulated from the model %s", model.formula)
    if settings.out:
        write_table(events, settings.out)
        if has_random_actors:
            actors_path = settings.out.with_stem(f"{settings.out.stem}-actors")
            write_table(actor_source, actors_path)
            logger.info("The actors are in %s.", actors_path)
    return Simulation(events, actor_source, model.formula)


def generate_random_actors(generator: np.random.Generator, count: int) -> pa.Table:
    """Return a table of `count` actors with a standard normal attribute z, drawn from `generator`."""
    if not 2 <= count <= MAX_ACTORS:
        raise SettingsError(f"A simulation needs 2 to {MAX_ACTORS:,} actors, not {count:,}.")
    actor_ids = [str(index + 1) for index in range(count)]
    return pa.table({"actor": actor_ids, "z": generator.standard_normal(count).round(6)})


def get_paper_formula(as_published: bool) -> str:
    """Return the formula of the paper's scenarios. With `as_published`, the difference in z is signed."""
    return scenarios.PUBLISHED_FORMULA if as_published else scenarios.FORMULA


def _is_count(value: object) -> bool:
    return isinstance(value, str | int | np.integer) and re.fullmatch(r"\d+", str(value)) is not None


def _build_model_settings(settings: SimulationSettings, actor_source: object) -> ModelSettings:
    shared_names = ModelSettings.model_fields.keys() & SimulationSettings.model_fields.keys()
    values = {name: getattr(settings, name) for name in shared_names}
    values["model"] = settings.model or get_paper_formula(settings.as_published)
    values["actors"] = actor_source
    values["as_published"] = False  # In a simulation, this setting selects only the formula.
    return ModelSettings.from_keywords(**values)


def _build_event_table(rows: Iterable[tuple[object, ...]]) -> pa.Table:
    """Convert (time, sender, receiver) `rows` to a table, chunk by chunk to limit the number of Python objects."""
    chunks = []
    for chunk_rows in batched(rows, _EVENTS_PER_CHUNK, strict=False):
        columns = list(zip(*chunk_rows, strict=True))
        chunks.append(pa.table(columns, schema=_SIMULATED_EVENT_SCHEMA))
    return pa.concat_tables(chunks)
