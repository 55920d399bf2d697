"""Builds the detector's alert policy from the settings, and converts its alerts to table rows."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from remwatch.engine.data.durations import DurationWithUnit
from remwatch.engine.data.interval_sets import FixedIntervals, IntervalSet, WeeklySchedule
from remwatch.engine.detection.base import BASELINE_POSITION, Alert, AlertPolicy
from remwatch.engine.errors import SettingsError, suggest_name
from remwatch.engine.model.specification import Model
from remwatch.engine.result_tables import ALERT_SCHEMA, Row, build_table
from remwatch.formatting.alert_messages import format_alert_message
from remwatch.modeling.model_inputs import ModelInputs, parse_time
from remwatch.settings.alerts import AlertSettings

INCIDENT_ID_LENGTH = 12


def build_alert_policy(settings: AlertSettings, inputs: ModelInputs, model: Model) -> AlertPolicy:
    """Build the alert policy for `model` from `settings`. Quiet periods are parsed with the time format of `inputs`.

    The rate of events is monitored as the baseline, unless the user has selected a likelihood without one.
    """
    labels_by_position = dict(zip(model.positions, model.effects, strict=True))
    if "likelihood" not in settings.model_fields_set:
        labels_by_position[BASELINE_POSITION] = "baseline"
    selected_positions = {
        position for selector in settings.effects for position in _resolve_effects(selector, labels_by_position, model)
    }
    budget = float(settings.false_alarms_every)
    is_duration = isinstance(settings.false_alarms_every, DurationWithUnit)
    return AlertPolicy(
        frozenset(selected_positions or labels_by_position.keys()),
        events_per_false_alarm=math.inf if is_duration else budget,
        seconds_per_false_alarm=budget if is_duration else None,
        model_may_fit=inputs.has_explicit_model,
        min_relative_change=settings.min_change,
        quiet_intervals=tuple(_parse_quiet_intervals(text, inputs) for text in settings.quiet),
    )


def get_alert_conditions(settings: AlertSettings, policy: AlertPolicy) -> dict[str, Any]:
    """Return the settings that a run's alerts depend on. They are part of stored run keys, in this order."""
    budget = settings.false_alarms_every
    conditions: dict[str, Any] = {
        "false_alarms_every": f"{budget}s" if policy.seconds_per_false_alarm else float(budget)
    }
    if settings.effects:
        conditions["effects"] = sorted(policy.positions)
    if settings.min_change:
        conditions["min_change"] = settings.min_change
    if settings.quiet:
        conditions["quiet"] = sorted(settings.quiet)
    return conditions


def check_plain_rule_settings(settings: AlertSettings) -> None:
    """Raise `SettingsError` if `settings` changes any alert setting, since those apply only to the scan detector."""
    for name, default in AlertSettings.from_keywords():
        if getattr(settings, name) != default:
            raise SettingsError(f"`{name}` is not supported with `rule='plain'`. Remove one of the two.")


def build_alert_table(
    alerts: Sequence[Alert], has_datetimes: bool, timezone: str, run: object, first_number: int = 0
) -> pa.Table:
    """Return one row per alert, numbered from `first_number`.

    `run` is a JSON-serializable value that identifies everything the alerts depend on. Incident ids are derived from
    it, so an incident has the same id wherever it is detected.
    """
    rows = []
    for number, alert in enumerate(alerts, first_number):
        incident_id = hashlib.sha256(json.dumps([run, alert.incident]).encode()).hexdigest()[:INCIDENT_ID_LENGTH]
        rows.append(_build_alert_row(alert, incident_id, format_alert_message(alert, has_datetimes, timezone), number))
    return build_table(ALERT_SCHEMA, rows)


def _build_alert_row(alert: Alert, incident_id: str, message: str, number: int) -> Row:
    """Map `alert` to the documented and stored columns."""
    return {
        "id": incident_id,
        "state": alert.state,
        "effect": alert.effect,
        "term": alert.term,
        "direction": alert.direction,
        "before": alert.before,
        "after": alert.after,
        "log_bf": alert.log_bf,
        "time": alert.time,
        "event": alert.event,
        "onset_time": alert.onset_time,
        "onset_event": alert.onset_event,
        "message": message,
        "observed": alert.size.observed if alert.size else None,
        "expected": alert.size.expected if alert.size else None,
        "actors": [{"actor": actor, "role": role, "share": share} for actor, role, share in alert.actors],
        "dyads": [{"sender": sender, "receiver": receiver, "share": share} for sender, receiver, share in alert.dyads],
        "number": number,
    }


def _resolve_effects(selector: str, labels_by_position: dict[int, str], model: Model) -> list[int]:
    """Return the positions of the effects that `selector` matches.

    A selector is a position, a term as the formula spells it, the name of an effect, or a comma-separated list.
    """
    if "(" not in selector and "," in selector:
        parts = selector.split(",")
        return [position for part in parts for position in _resolve_effects(part, labels_by_position, model)]

    positions = []
    for position, label in labels_by_position.items():
        names = [str(position), label]
        if position != BASELINE_POSITION:
            for factor in model.terms[position - 1].factors:
                names += [factor.effect.name, factor.effect.remstats]
        if any(_normalize_effect_name(name) == _normalize_effect_name(selector) for name in names if name):
            positions.append(position)
    if not positions:
        hint = suggest_name(selector, labels_by_position.values())
        raise SettingsError(f"In `effects`, the model has no effect {selector!r}. {hint}")
    return positions


def _normalize_effect_name(name: str) -> str:
    """Remove whitespace, case, the type of quotes and an empty argument list from `name`."""
    return re.sub(r"\s|\(\)$", "", name).replace('"', "'").casefold()


def _parse_quiet_intervals(text: str, inputs: ModelInputs) -> IntervalSet:
    """Parse one value of the setting `quiet`: a weekly schedule, or a period as BEGIN..END."""
    if ".." not in text:
        return WeeklySchedule.parse(text, inputs.settings.timezone)
    begin, end = (parse_time(inputs, part.strip(), "`quiet`") for part in text.split("..", 1))
    if end <= begin:
        raise SettingsError(f"In `quiet`, the period {text!r} must end after it begins.")
    return FixedIntervals.from_intervals([(begin, end)])
