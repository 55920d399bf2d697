"""The events, the model and the population of a batch analysis, validated against each other."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.formats.table_reader import TableSource
from remwatch.engine.data.actor_table import build_actor_key
from remwatch.engine.data.events import MAX_TIMESTAMP_OUTLIERS, OUTSIDE_RISK_SET, TWO_MODE, find_end_without_outliers
from remwatch.engine.data.period import Period
from remwatch.engine.data.population import Population
from remwatch.engine.errors import DataError, format_names
from remwatch.engine.history.event_history import EventHistory, build_observation_period
from remwatch.engine.inference.fit import Fit, fit_period
from remwatch.engine.model.effects import Family
from remwatch.engine.model.specification import Model
from remwatch.engine.state.actor_classes import require_attributes
from remwatch.engine.state.actor_index import ActorIndex
from remwatch.engine.summation.base import RowAccess, SummationPlan
from remwatch.engine.summation.selection import Workload, select_plan
from remwatch.formatting.model_summary import (
    RISK_SET_DESCRIPTIONS,
    SAMPLING_NOTE,
    TIMESTAMP_OUTLIER,
    describe_conventions,
    describe_exclusions,
)
from remwatch.formatting.values import format_timestamp, pluralize_count
from remwatch.ingestion.disk_spill import (
    DEFAULT_PAGING,
    PagingConfig,
    concatenate_pages,
    split_into_pages,
    split_into_time_pages,
)
from remwatch.ingestion.loader import EventData, is_event_store, read_event_data
from remwatch.ingestion.stored_time_format import with_stored_time_format
from remwatch.modeling.model_factory import ROLE_COLUMNS, build_model, build_population, get_actor_mode
from remwatch.modeling.model_inputs import ModelInputs, apply_id_rule, load_model_inputs, resolve_risk_set
from remwatch.modeling.validation import log_unused_inputs, require_datetimes, validate_consistency
from remwatch.progress import show_progress
from remwatch.settings.analyses import ModelSettings
from remwatch.settings.applicability import check_analysis_settings
from remwatch.sql.runs import StreamVersion


@dataclass(frozen=True)
class ModelDataset:
    """The input of a batch analysis.

    Attributes:
        inputs: The model settings and the tables that they name.
        data: The events as they were read.
        model: The model.
        population: The actors and dyads at risk.
        events: The events that are analysed.
        excluded_counts: The number of excluded events, by reason.
        origin: The state of the stream if the source is a store, and otherwise None.
        needs_rows: Whether the analysis reads single rows of the risk set, as checks and detectors do.
        has_many_windows: Whether the analysis fits many short periods.
        paging: The limits on the memory that tables of events use.
    """

    inputs: ModelInputs
    data: EventData
    model: Model
    population: Population
    events: pa.Table
    excluded_counts: Counter[str]
    origin: StreamVersion | None
    needs_rows: bool
    has_many_windows: bool
    paging: PagingConfig

    @classmethod
    def load(
        cls,
        source: TableSource,
        settings: ModelSettings,
        default_risk_set: str,
        *,
        strict: bool = True,
        needs_rows: bool = True,
        has_many_windows: bool = False,
        paging: PagingConfig = DEFAULT_PAGING,
    ) -> ModelDataset:
        """Read `source` with `settings`. An event outside the risk set is an error if `strict`, and else excluded.

        `default_risk_set` applies if `risk_set` is not set. The other keywords become the attributes of those names.
        """
        settings = with_stored_time_format(settings, source)
        check_analysis_settings(settings, is_store=is_event_store(source))
        inputs = load_model_inputs(settings, default_risk_set)
        with show_progress("Reading"):
            # The origin is read first, so that saved results count as stale if the log grows in between.
            origin = StreamVersion.from_source(source, settings.stream)
            data = read_event_data(source, settings, paging=paging)
        inputs = apply_id_rule(inputs, data.id_rule)
        events = data.events
        if not len(events) or (data.network != TWO_MODE and events["sender"].equals(events["receiver"])):
            raise DataError("The source holds no events between two different actors.")
        population = build_population(inputs, data.network, data.actors, lambda: events)
        model = build_model(inputs, data.network, population)
        _validate_model(inputs, data, model, population)
        log_unused_inputs(inputs, model)

        actor_index = ActorIndex(model, population)
        reasons = pa.chunked_array(
            [actor_index.find_exclusion_reasons(page) for page in split_into_pages(events, paging)]
        )
        if strict and (population.allowed_dyads or not data.has_stored_actors):
            _refuse_events_outside_risk_set(events.filter(pc.equal(reasons, OUTSIDE_RISK_SET)), data, population)
        included_events, excluded_counts = _exclude_events(
            events, reasons, paging, keeps_outliers=inputs.end is not None
        )
        dataset = cls(
            inputs=inputs,
            data=data,
            model=model,
            population=population,
            events=included_events,
            excluded_counts=excluded_counts,
            origin=origin,
            needs_rows=needs_rows,
            has_many_windows=has_many_windows,
            paging=paging,
        )
        dataset._validate_period()
        return dataset

    @property
    def has_datetimes(self) -> bool:
        """Whether the times are Unix times."""
        return self.data.has_datetimes

    @cached_property
    def history(self) -> EventHistory:
        """The events replayed with the summation strategy that suits the analysis."""
        settings = self.inputs.settings
        actor_ids = pa.chunked_array(self.events["sender"].chunks + self.events["receiver"].chunks)
        actor_count = pc.count_distinct(actor_ids).as_py()
        if self.population.actors:
            actor_count = max(actor_count, len(self.population.actors.keys))
        required = (RowAccess,) if self.needs_rows else ()
        workload = Workload(len(self.events), actor_count, self.has_many_windows, required)
        plan = select_plan(self.model, self.population, workload, settings.sums, settings.seed)
        return self.replay_history(self.model, plan=plan)

    def replay_history(
        self, model: Model, roles: Collection[int] = (), plan: SummationPlan | None = None
    ) -> EventHistory:
        """Replay the events under `model` and `plan`, by default exactly. Each row identifies its actors in `roles`."""
        with show_progress("Replaying the events"):
            history = EventHistory(model, self.population, self.inputs.begin, self.inputs.end, roles, plan)
            for page, end in split_into_time_pages(self.events, self.paging):
                history.add_events(page, end)
        return history

    def fit_model(self) -> Fit:
        """Fit the model to the whole observation period."""
        timeline = self.history.timeline
        with show_progress("Fitting"):
            return fit_period(timeline, self.observation_period)

    @cached_property
    def observation_period(self) -> Period:
        """The period to which the model is fitted."""
        return self.history.get_observation_period()

    @cached_property
    def unknown_actors(self) -> list[str]:
        """The ids in the events that the actor table lacks."""
        return _find_unknown_actors(self.data.events, self.data, self.population)

    def build_notes(self) -> list[str]:
        """Return the notes that state the events, the model and the risk set behind the results."""
        notes = [self._format_events_note(), self._format_model_note(), self._format_risk_set_note()]
        if self.history.plan.is_sampled:
            notes.append(SAMPLING_NOTE)
        return notes + self.exclusion_notes

    @property
    def exclusion_notes(self) -> list[str]:
        """A note on the excluded events, if there are any."""
        return [f"Set aside: {describe_exclusions(self.excluded_counts)}."] if self.excluded_counts else []

    def _format_events_note(self) -> str:
        events = pluralize_count(len(self.events), f"{self.model.network} event")
        begin = format_timestamp(self.observation_period.begin, self.has_datetimes)
        end = format_timestamp(self.observation_period.end, self.has_datetimes)
        zone = " UTC" if self.has_datetimes else ""
        return f"{events}, observed from {begin} to {end}{zone}."

    def _format_model_note(self) -> str:
        has_weights = pc.any(pc.not_equal(self.events["weight"], 1)).as_py()
        uses_weights = any(
            factor.effect.family is Family.COUNT and factor.weighted and not factor.unique
            for factor in self.model.factors
        )
        suffix = ", weighted" if has_weights and uses_weights else ""
        return f"Model: {self.model.formula}; {describe_conventions(self.inputs.settings, self.has_datetimes)}{suffix}."

    def _format_risk_set_note(self) -> str:
        risk_set = resolve_risk_set(self.inputs, self.data.actors)
        actors = self.population.actors
        actor_count = len(actors.keys) if actors and risk_set != "seen" else 0
        if not actor_count:
            actor_count = len(self.history.timeline.state.get_present_actors())
            if self.model.likelihood == "rate":
                actor_count -= 1  # the placeholder receiver
        dyads = {dyad if self.model.directed else frozenset(dyad) for dyad in self.population.allowed_dyads or ()}
        size = RISK_SET_DESCRIPTIONS[risk_set].format(
            actors=pluralize_count(actor_count, "actor"), dyads=pluralize_count(len(dyads), "dyad")
        )
        suffix = ", each from its time on" if self.population.allowed_since else ""
        return f"Risk set ({risk_set}): {size}{suffix}."

    def _validate_period(self) -> None:
        time_range = pc.min_max(self.events["time"]).as_py()
        first_time = time_range["min"]
        last_time = time_range["max"]
        period = build_observation_period(self.model, self.inputs.begin, self.inputs.end, first_time, last_time)
        if period.begin > last_time or period.end < first_time:
            first_text = format_timestamp(first_time, self.has_datetimes)
            last_text = format_timestamp(last_time, self.has_datetimes)
            raise DataError(f"The period holds no events: they run from {first_text} to {last_text}.")


def _validate_model(inputs: ModelInputs, data: EventData, model: Model, population: Population) -> None:
    """Raise `InputError` if `model` needs datetimes, event types or attributes that `data` or `population` lacks."""
    require_datetimes(model, data.has_datetimes)
    validate_consistency(model, population, data.events, data.has_datetimes)
    if population.actors:
        time_range = pc.min_max(data.events["time"]).as_py()
        first_time = time_range["min"] if inputs.begin is None else min(time_range["min"], inputs.begin)
        require_attributes(model, population.actors, first_time, time_range["max"])


def _refuse_events_outside_risk_set(outside: pa.Table, data: EventData, population: Population) -> None:
    if not len(outside):
        return
    event = outside.sort_by("time").slice(0, 1).to_pylist()[0]
    causes = []
    if data.actors:
        causes.append("one of its actors has not joined or has left")
    if population.allowed_dyads:
        causes.append("its dyad is not allowed at that time" if population.allowed_since else "its dyad is not allowed")
    unknown_ids = _find_unknown_actors(outside, data, population)
    if unknown_ids:
        causes = [f"the events name actors that the actor table lacks: {format_names(unknown_ids)}"]
    time_text = format_timestamp(event["time"], data.has_datetimes)
    message = (
        f"The event from {event['sender']!r} to {event['receiver']!r} at {time_text} "
        f"is outside the risk set: {', or '.join(causes)}."
    )
    other_count = len(outside) - 1
    if other_count:
        message += f" So {'is' if other_count == 1 else 'are'} {other_count:,} more."
    raise DataError(message)


def _find_unknown_actors(events: pa.Table, data: EventData, population: Population) -> list[str]:
    """Return the ids in `events` that the actor table lacks, in the roles for which it lists actors."""
    known_keys = set(population.actors.keys) if population.actors else set()
    unknown_ids: set[str] = set()
    for role in data.actors.roles if data.actors else ():
        mode = get_actor_mode(data.network, role)
        actor_ids = pc.unique(events[ROLE_COLUMNS[role]]).to_pylist()
        unknown_ids.update(actor_id for actor_id in actor_ids if build_actor_key(actor_id, mode) not in known_keys)
    return sorted(unknown_ids)


def _exclude_events(
    events: pa.Table, reasons: pa.ChunkedArray, paging: PagingConfig, *, keeps_outliers: bool
) -> tuple[pa.Table, Counter[str]]:
    """Return the `events` whose entry in `reasons` is null, and the number of the others by reason.

    Trailing timestamp outliers are excluded too, unless `keeps_outliers`.
    """
    is_included = reasons.is_null().to_numpy()
    included_count = int(is_included.sum())
    if not included_count:
        raise DataError("The source holds no events between two different actors at risk.")
    reason_counts = pc.value_counts(reasons.drop_null()).to_pylist()
    excluded_counts = Counter({row["values"]: row["counts"] for row in reason_counts})
    if not keeps_outliers:
        times = events["time"].to_numpy()
        distinct_times = np.unique(times[is_included])
        last_times = distinct_times[-(MAX_TIMESTAMP_OUTLIERS + 1) :].tolist()
        is_included = is_included & (times <= find_end_without_outliers(distinct_times[0], last_times, included_count))
        excluded_counts += Counter({TIMESTAMP_OUTLIER: included_count - int(is_included.sum())})
    if not excluded_counts:
        return events, excluded_counts
    pages = split_into_pages(events.append_column("is_included", pa.array(is_included)), paging)
    filtered_pages = (page.filter(page["is_included"]).drop_columns("is_included") for page in pages)
    return concatenate_pages(filtered_pages, paging), excluded_counts
