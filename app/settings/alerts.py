"""Settings that select the changes that raise alerts."""

import re
from datetime import timedelta
from fractions import Fraction
from typing import Annotated

from pydantic import BeforeValidator, PlainValidator

from remwatch.engine.data.durations import MIN_EVENTS_PER_ALARM, DurationWithUnit, parse_positive_duration
from remwatch.settings.base import Settings, as_list, define_setting

_THOUSANDS_SEPARATOR = re.compile(r"[,_](?=\d{3})")
_PROPORTION = re.compile(r"(?P<number>\d+\.?\d*|\.\d+) *(?P<percent_sign>%?)")


def _parse_false_alarm_interval(value: object) -> Fraction:
    """Parse `value` as a number of events or, if it has a unit, as a `DurationWithUnit`."""
    text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else _THOUSANDS_SEPARATOR.sub("", str(value))
    try:
        interval = parse_positive_duration(text)
    except ValueError:
        raise ValueError("expected a number of events, or a duration such as 30d") from None
    if not isinstance(interval, DurationWithUnit) and interval < MIN_EVENTS_PER_ALARM:
        raise ValueError(f"expected at least {MIN_EVENTS_PER_ALARM} events, or a duration such as 30d")
    return interval


def _parse_proportion(value: object) -> float:
    """Parse `value` as a percentage, or as a number from 0 to 1."""
    match = _PROPORTION.fullmatch(str(value).strip())
    if match and match["percent_sign"]:
        return float(match["number"]) / 100
    if match and float(match["number"]) <= 1:
        return float(match["number"])
    raise ValueError("expected a proportion such as 20% or 0.2")


Strings = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class AlertSettings(Settings):
    """The settings of the change detector, and the filters on its alerts."""

    false_alarms_every: Annotated[Fraction, PlainValidator(_parse_false_alarm_interval)] = define_setting(
        100_000,
        "N|DURATION",
        "The false-alarm budget: one false alarm per this number of events, or per a duration such as 30d.",
    )
    effects: Strings = define_setting(
        (),
        "EFFECT",
        "Raise alerts only for this effect, given as its name, its position in the model, or 'baseline'.",
        default_text="all effects",
    )
    min_change: Annotated[float, PlainValidator(_parse_proportion)] = define_setting(
        "0%",
        "PROPORTION",
        "Raise an alert only if the observed value differs from the expected value by at least this proportion.",
    )
    quiet: Strings = define_setting(
        (),
        "WHEN",
        "Exclude the events of these weekly hours, such as 'Sat-Sun', or of a period BEGIN..END from change detection.",
    )
