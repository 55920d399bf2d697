"""The dashboard's lists of labelled values: a monitor's health, a stream's extent and a run's settings."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from remwatch.formatting.values import format_duration, format_page_timestamp
from remwatch.plotting.rendering import render_macro
from remwatch.sql.database import Row
from remwatch.sql.streams import LATE_REASON, StoredStream

_LABELS_BY_KEY = {"lag": "Messages not yet read", "silent_seconds": "Seconds since a new event"}


def render_monitor_health(health: Mapping[str, Any] | None) -> str:
    """Render all fields of a monitor's `health`, or nothing if no monitor runs."""
    return _render_properties(health or {})


def render_stream_health(stream: StoredStream, event_counts: Sequence[Row], rejected_count: int) -> str:
    """Render the time range of `stream`, and how many of its events were late or rejected."""
    properties = []
    if event_counts:
        last_time = max(row["last"] for row in event_counts)
        times = {
            "First event": min(row["first"] for row in event_counts),
            "Latest event": last_time,
            "Monitored up to": min(stream.watermark, last_time),
        }
        for label, time in times.items():
            if math.isfinite(time):
                properties.append((label, format_page_timestamp(time, bool(stream.has_datetimes))))
    late_count = sum(row["events"] for row in event_counts if row["reason"] == LATE_REASON)
    properties.append(("Late events", f"{late_count:,}"))
    properties.append(("Rejected messages", f"{rejected_count:,}"))
    return render_macro("facts", properties)


def render_run_settings(run: Row, has_datetimes: bool) -> str:
    """Render the model and the settings of `run`, including the values that a monitor chose."""
    settings = json.loads(run["settings"])
    with suppress(KeyError, TypeError, ValueError):  # The run may have no width, several, or one with its own unit.
        settings["width"] = format_duration(Fraction(settings["width"]), has_datetimes)
    if run["width"]:
        settings["width"] = f"{format_duration(Fraction(run['width']), has_datetimes)} (chosen)"
    if run["half_life"]:
        settings["memory"] = f"half-life {format_duration(Fraction(run['half_life']), has_datetimes)} (chosen)"
    if run["saved_at"]:
        settings["saved_at"] = f"{run['saved_at']:%Y-%m-%d %H:%M:%S} UTC"
    return _render_properties({"model": run["model"], **settings})


def _render_properties(properties: Mapping[str, Any]) -> str:
    return render_macro("facts", list(_flatten_properties(properties)))


def _flatten_properties(properties: Mapping[str, Any], parent_label: str = "") -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each non-empty value in the nested JSON objects `properties`."""
    for key, value in properties.items():
        words = key.replace("_", " ")
        label = f"{parent_label}: {words}" if parent_label else _LABELS_BY_KEY.get(key, words.capitalize())
        if isinstance(value, Mapping):
            yield from _flatten_properties(value, label)
        elif value not in (None, "", [], ()):
            yield label, _format_property(value)


def _format_property(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int() | float():
            return f"{value:,.12g}"
        case list() | tuple():
            return ", ".join(map(_format_property, value))
    return str(value)
