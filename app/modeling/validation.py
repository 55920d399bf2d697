"""Checks that the model and the covariate tables use the same event types, actor ids and time scale as the events."""

import logging
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.parsing.numeric_times import MIN_UNIX_SECONDS
from remwatch.engine.data.column_values import normalize_spelling
from remwatch.engine.data.interval_sets import FixedIntervals, IntervalSet, WeeklySchedule
from remwatch.engine.data.population import Population
from remwatch.engine.errors import DataError, SettingsError, format_names, suggest_name
from remwatch.engine.model.effects import Family
from remwatch.engine.model.specification import Model
from remwatch.modeling.model_inputs import ModelInputs

logger = logging.getLogger(__name__)

MIN_YEAR = 1900
MAX_SPREADSHEET_DAY = 80_000  # in 2119


def validate_consistency(model: Model, population: Population, events: pa.Table, has_datetimes: bool) -> None:
    """Raise `DataError` if `model` or `population` is inconsistent with `events`.

    `events` need only contain each sender, receiver and type, and the earliest time.
    """
    _validate_event_types(model, events)
    if has_datetimes and pc.min(events["time"]).as_py() >= MIN_UNIX_SECONDS:
        _refuse_years_and_day_numbers(model, population)
    _validate_dyad_ids(population, events)


def require_datetimes(model: Model, has_datetimes: bool, quiet_intervals: Iterable[IntervalSet] = ()) -> None:
    """Raise `SettingsError` if `model` or `quiet_intervals` use the calendar, unless the stream `has_datetimes`."""
    has_weekly_schedule = any(isinstance(intervals, WeeklySchedule) for intervals in quiet_intervals)
    if not has_datetimes and (model.requires_datetimes or has_weekly_schedule):
        raise SettingsError("Hours and weekdays need times that are dates, and these times are bare numbers.")


def log_unused_inputs(inputs: ModelInputs, model: Model) -> None:
    """Log a warning if `inputs` has a dyad table or custom terms, and `model` uses none of their contents."""
    families = {factor.effect.family for factor in model.factors}
    if inputs.raw.dyads and Family.COVARIATE not in families:
        columns = format_names(inputs.raw.dyads.columns)
        logger.warning("Not using `dyads`: the formula has no tie() term for any of its columns (%s).", columns)
    if inputs.raw.custom_terms and Family.CUSTOM not in families:
        names = format_names(inputs.raw.custom_terms)
        logger.warning("Not using `terms`: the formula has none of these terms (%s).", names)


def _refuse_years_and_day_numbers(model: Model, population: Population) -> None:
    """Raise `DataError` for a year or a spreadsheet's day number, which would count as a second in 1970."""
    intervals = population.actors.intervals if population.actors else ()
    dyad_rows = population.dyads.rows if population.dyads else ()
    periods = [time_set for time_set in model.observed if isinstance(time_set, FixedIntervals)]
    times_by_table = {
        "actor table": [time for interval in intervals for time in (interval.since, interval.until)],
        "dyad table": [row.time for row in dyad_rows],
        "list of allowed dyads": list(population.allowed_since or ()),
        "table of observed periods": [time for time_set in periods for time in time_set.bounds],
    }
    for table, times in times_by_table.items():
        for time in times:
            if MIN_YEAR <= time < MAX_SPREADSHEET_DAY:
                raise DataError(
                    f"The events have dates, but the {table} has the time {time:g}, "
                    "which looks like a spreadsheet's day number or a year. Save that column as dates."
                )


def _validate_dyad_ids(population: Population, events: pa.Table) -> None:
    """Log the dyad table's ids that name no actor. Raise `DataError` for one that is a variant of an actor's id."""
    if population.dyads is None:
        return
    known_ids = {actor_id for role in ("sender", "receiver") for actor_id in pc.unique(events[role]).to_pylist()}
    if population.actors:
        known_ids |= {interval.actor for interval in population.actors.intervals}
    dyad_ids = {actor_id for row in population.dyads.rows for actor_id in (row.sender, row.receiver)}
    unknown_ids = sorted(dyad_ids - known_ids)
    ids_by_normal_form = {normalize_spelling(actor_id): actor_id for actor_id in sorted(known_ids)}
    for actor_id in unknown_ids:
        similar_id = ids_by_normal_form.get(normalize_spelling(actor_id))
        if similar_id is not None:
            raise DataError(f"The dyad table has {actor_id!r}, where the actor is {similar_id!r}. Spell both alike.")
    if unknown_ids:
        logger.warning("The dyad table names actors that are in no event: %s.", format_names(unknown_ids))


def _validate_event_types(model: Model, events: pa.Table) -> None:
    for required_type in filter(None, [model.outcome, *(factor.type for factor in model.factors)]):
        event_types = pc.unique(events["type"]).drop_null().to_pylist()
        if required_type not in event_types:
            advice = "Name the column of types with `type`."
            if event_types:
                advice = suggest_name(required_type, event_types)
            raise DataError(f"No event has the type {required_type!r}. {advice}")
        for event_type in event_types:
            if event_type != required_type and normalize_spelling(event_type) == normalize_spelling(required_type):
                raise DataError(
                    f"Events have the types {required_type!r} and {event_type!r}. Spell them alike, or rename one."
                )
