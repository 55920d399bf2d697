"""Checks for settings that cannot take effect with the given source or the other settings.

A setting is refused if ignoring it would give another result than the one requested. If it cannot change any result, it
is only logged, because one configuration file serves all commands and sources.
"""

import logging
from collections.abc import Iterable

import pyarrow as pa

from remwatch.connectors.parsing.column_mapping import NO_COLUMN, normalize_column_name
from remwatch.engine.errors import SettingsError
from remwatch.settings.analyses import ModelSettings, StatsSettings, WindowSettings
from remwatch.settings.base import Settings, is_repeatable
from remwatch.settings.monitor import WatchSettings
from remwatch.settings.simulation import SimulationSettings
from remwatch.settings.sinks import SinkSettings
from remwatch.settings.sources import LoadSettings, ReplaySettings, SourceSettings

logger = logging.getLogger(__name__)

_TOPIC_SETTINGS = ("silence", "group", "accept_loss")
_KAFKA_SECURITY_SETTINGS = ("tls", "tls_ca", "tls_cert", "tls_key", "sasl", "user", "password_file")
_REQUIRED_ROLES = ("time", "sender", "receiver")
_OPTIONAL_ROLES = ("weight", "type", "message_id")


def check_analysis_settings(settings: ModelSettings, *, is_store: bool) -> None:
    """Check the `settings` of a batch analysis, whose source is a store if `is_store`."""
    _check_actor_id(settings)
    _check_stream(settings, is_store=is_store)
    if isinstance(settings, WindowSettings) and settings.min_width:
        _refuse_settings(settings, ["overlap"], "with `min_width`, whose windows are a third of that width apart")
    if isinstance(settings, StatsSettings):
        _log_unused_settings(settings, ["cluster", "sums", "seed"], "statistics are exact and have no standard errors")


def check_ingestion_settings(settings: LoadSettings | WatchSettings, *, is_topic: bool, is_bounded: bool) -> None:
    """Check the `settings` of `load`, `watch` or `Monitor`. A file, a store or a table `is_bounded`."""
    _check_actor_id(settings)
    if is_bounded:
        _log_unused_settings(settings, ["lateness"], "the events of a file or a store are sorted by time")
    if not is_topic:
        _log_unused_settings(settings, _TOPIC_SETTINGS, "the source is not a Kafka topic")
    if not is_topic and not (isinstance(settings, WatchSettings) and settings.alert_topic):
        _log_unused_settings(settings, _KAFKA_SECURITY_SETTINGS, "no Kafka topic is used")
    if isinstance(settings, WatchSettings):
        sink_settings = [name for name, field in SinkSettings.model_fields.items() if is_repeatable(field)]
        if not settings.serve:
            _log_unused_settings(settings, ["host", "port"], "the dashboard needs `serve=True`")
        if not settings.webhook:
            _log_unused_settings(settings, ["webhook_secret_file"], "there is no `webhook`")
        if not any(getattr(settings, name) for name in sink_settings):
            _log_unused_settings(settings, ["deliver_history"], "no alert sink is given")


def check_replay_settings(settings: ReplaySettings, *, is_store: bool) -> None:
    """Check the `settings` of `replay`, whose source is a store if `is_store`."""
    _check_stream(settings, is_store=is_store)
    _log_unused_settings(settings, ["actors", "actor_id", "undirected"], "a topic holds only events")


def check_simulation_settings(settings: SimulationSettings) -> None:
    """Check the `settings` of `simulate`."""
    if settings.scenario != "step":
        _refuse_settings(settings, ["step_term", "step_size", "step_at"], "without the scenario 'step'")
    if settings.model:
        _log_unused_settings(settings, ["as_published"], "`model` replaces the paper's formula")


def check_stored_columns(settings: SourceSettings, events: pa.Table) -> None:
    """Raise `SettingsError` if `settings` select columns that differ from the roles of the stored `events`.

    A column name that the store does not know is that of the loaded file, so it needs only that the role was stored.
    """
    stored_roles = {normalize_column_name(role): role for role in _REQUIRED_ROLES + _OPTIONAL_ROLES}
    for role in stored_roles.values():
        column = getattr(settings, role)
        if column is None or (column == NO_COLUMN and role in ("weight", "type")):
            continue
        if stored_roles.get(normalize_column_name(column), role) != role:
            raise SettingsError(
                f"`{role}={column!r}` cannot reassign a column of a store. Select the columns with `query`."
            )
        if role in _OPTIONAL_ROLES and not settings.where and 0 < len(events) == events[role].null_count:
            raise SettingsError(
                f"`{role}={column!r}` cannot be applied, as these events were stored without a {role}. "
                "Load the original events into a new store with that setting."
            )


def check_monitored_columns(settings: SourceSettings, events: pa.Table) -> None:
    """Call `check_stored_columns` for a monitor of its own store, which cannot drop the types of stored `events`."""
    check_stored_columns(settings, events)
    if settings.type == NO_COLUMN and events["type"].null_count < len(events):
        raise SettingsError("`type='none'` cannot be applied to the events in `store`. Copy them to another store.")


def _check_actor_id(settings: SourceSettings) -> None:
    if settings.actors is None:
        _log_unused_settings(settings, ["actor_id"], "`actors` is not given")


def _check_stream(settings: SourceSettings, *, is_store: bool) -> None:
    if not is_store:
        _refuse_settings(settings, ["stream"], "with a source that is not a store; select events with `where`")


def _refuse_settings(settings: Settings, names: Iterable[str], condition: str) -> None:
    given_names = _format_given_settings(settings, names)
    if given_names:
        raise SettingsError(f"{given_names} cannot be used {condition}.")


def _log_unused_settings(settings: Settings, names: Iterable[str], reason: str) -> None:
    given_names = _format_given_settings(settings, names)
    if given_names:
        logger.warning("Not using %s: %s.", given_names, reason)


def _format_given_settings(settings: Settings, names: Iterable[str]) -> str:
    """Return those of the `names` that the user has set, in backticks. A flag that is off does not count."""
    given_names = [name for name in names if name in settings.model_fields_set and getattr(settings, name) is not False]
    return ", ".join(f"`{name}`" for name in given_names)
