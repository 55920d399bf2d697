"""The parsed model settings and the contents of the files that they name, which all streams of a run share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

from remwatch.connectors.parsing.actor_ids import IdRule, normalize_id
from remwatch.connectors.parsing.timestamps import parse_setting_time
from remwatch.connectors.sources.covariate_tables import read_allowed_dyads, read_dyads, read_periods
from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.durations import Memory
from remwatch.engine.data.interval_sets import FixedIntervals, WeeklySchedule
from remwatch.engine.data.population import DyadRow, DyadTable
from remwatch.engine.errors import SettingsError
from remwatch.engine.inference.moving_windows import round_width
from remwatch.engine.model.defaults import HALF_LIVES_PER_WINDOW, MONITOR_DEFAULTS
from remwatch.engine.model.effects import Effect
from remwatch.ingestion.loader import build_parse_options
from remwatch.modeling.term_loader import load_custom_terms
from remwatch.settings.analyses import ModelSettings

RISK_SETS_REQUIRING_ALL_EVENTS = ("all", "active")


@dataclass(frozen=True)
class ActorInputs:
    """The inputs that name actors, and therefore depend on a stream's id rule."""

    dyads: DyadTable | None
    allowed_dyads: DyadTable | None
    custom_terms: Mapping[str, Effect]  # by name


@dataclass(frozen=True)
class ModelInputs:
    """Everything apart from the events and the actor table that is needed to build a model.

    Attributes:
        settings: The model settings, with a monitor's defaults after `apply_monitor_defaults`.
        has_explicit_model: Whether the user gave the formula.
        risk_set: The setting `risk_set`, or the command's default.
        begin: The start of observation, if it is set.
        end: The end of observation, if it is set.
        hours: The observed hours of the week, or None if all are observed.
        periods: The observed periods, or None if all times are observed.
        terms_fingerprint: The text that represents the custom terms in a run key.
        raw: The tables and terms with their actor ids as the user wrote them.
        id_rule: The rule by which the ids in `normalized` are normalized.
        normalized: The tables and terms with their actor ids as the events have them.
    """

    settings: ModelSettings
    has_explicit_model: bool
    risk_set: str
    begin: float | None
    end: float | None
    hours: WeeklySchedule | None
    periods: FixedIntervals | None
    terms_fingerprint: str
    raw: ActorInputs
    id_rule: IdRule
    normalized: ActorInputs


def load_model_inputs(settings: ModelSettings, default_risk_set: str) -> ModelInputs:
    """Parse `settings` and read the files that they name. `default_risk_set` applies if `risk_set` is not set."""
    options = build_parse_options(settings)
    begin = None if settings.begin is None else parse_setting_time(settings.begin, options, "`begin`")
    end = None if settings.end is None else parse_setting_time(settings.end, options, "`end`")
    if begin is not None and end is not None and end <= begin:
        raise SettingsError("`end` must come after `begin`.")
    if settings.allowed is not None and settings.risk_set == "active":
        raise SettingsError("Give either `allowed` or `risk_set='active'`, not both.")

    dyads = None if settings.dyads is None else read_dyads(settings.dyads, options)
    allowed_dyads = None if settings.allowed is None else read_allowed_dyads(settings.allowed, options)
    hours = WeeklySchedule.parse(settings.hours, settings.timezone) if settings.hours else None
    periods = None if settings.observed is None else read_periods(settings.observed, options)
    custom_terms, terms_fingerprint = load_custom_terms(settings.terms)
    raw = ActorInputs(dyads, allowed_dyads, custom_terms)
    return ModelInputs(
        settings=settings,
        has_explicit_model=bool(settings.model),
        risk_set=settings.risk_set or default_risk_set,
        begin=begin,
        end=end,
        hours=hours,
        periods=periods,
        terms_fingerprint=terms_fingerprint,
        raw=raw,
        id_rule=options.ids,
        normalized=_normalize_inputs(raw, options.ids),
    )


def apply_id_rule(inputs: ModelInputs, id_rule: IdRule) -> ModelInputs:
    """Return `inputs` with dyad tables and custom terms that name actors as a stream with `id_rule` does."""
    if id_rule == inputs.id_rule:
        return inputs
    return replace(inputs, id_rule=id_rule, normalized=_normalize_inputs(inputs.raw, id_rule))


def apply_monitor_defaults(inputs: ModelInputs, network: str, width: Fraction | None) -> ModelInputs:
    """Return `inputs` with a monitor's default model for `network`, unless the user gave a formula.

    The default half-life follows from the window `width`.
    """
    settings = inputs.settings
    if settings.model or settings.likelihood == "rate":
        return inputs
    formula, likelihood = MONITOR_DEFAULTS[network]
    half_life = float(round_width(float(width or 1) / HALF_LIVES_PER_WINDOW))
    defaults = {"model": formula, "likelihood": likelihood, "memory": Memory(half_life=half_life)}
    unset_defaults = {name: value for name, value in defaults.items() if name not in settings.model_fields_set}
    return replace(inputs, settings=settings.model_copy(update=unset_defaults))


def parse_time(inputs: ModelInputs, text: str, setting_name: str) -> float:
    """Parse `text` with the time format and time zone of `inputs`. An error message starts with `setting_name`."""
    return parse_setting_time(text, build_parse_options(inputs.settings), setting_name)


def resolve_risk_set(inputs: ModelInputs, actors: ActorTable | None) -> str:
    """Return the type of risk set that `inputs` and `actors` define: "seen", "active", "allowed", "table" or "all"."""
    if inputs.settings.risk_set in ("seen", "active"):
        return inputs.settings.risk_set
    if inputs.normalized.allowed_dyads and inputs.normalized.allowed_dyads.rows:
        return "allowed"
    if actors:
        return "table"
    return inputs.risk_set


def _normalize_inputs(raw: ActorInputs, id_rule: IdRule) -> ActorInputs:
    custom_terms = {
        name: replace(term, update_function=partial(_call_update_function, term.update_function, id_rule))
        for name, term in raw.custom_terms.items()
    }
    return ActorInputs(
        _normalize_dyad_table(raw.dyads, id_rule), _normalize_dyad_table(raw.allowed_dyads, id_rule), custom_terms
    )


def _normalize_dyad_table(table: DyadTable | None, id_rule: IdRule) -> DyadTable | None:
    if not table:
        return None
    rows = (
        DyadRow(row.time, normalize_id(row.sender, id_rule), normalize_id(row.receiver, id_rule), row.values)
        for row in table.rows
    )
    return DyadTable(table.columns, tuple(rows))


def _call_update_function(function: Any, id_rule: IdRule, *arguments: object) -> Iterator[tuple[object, ...]]:
    """Call a custom term's update `function`, and normalize the ids that it yields."""
    for *actor_ids, value in function(*arguments) or ():
        normalized_ids = [normalize_id(item, id_rule) if isinstance(item, str) else item for item in actor_ids]
        yield *normalized_ids, value
