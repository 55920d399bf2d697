"""The sentences that describe an alert."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from remwatch.engine.detection.base import Alert, EffectSize
from remwatch.formatting.values import format_timestamp

_MAX_LISTED_ACTORS = 3
_MAX_LISTED_DYADS = 1
_MIN_LISTED_CONTRIBUTION = 0.05
_MAX_ZONED_TIME_SECONDS = 2e11
_TIME_SIGNIFICANT_DIGITS = 7
# Percentages get a decimal if either of them, or twice their difference, is below this proportion.
_MIN_ROUNDED_PROPORTION = 0.03


def format_alert_message(alert: Alert, has_datetimes: bool, timezone: str) -> str:
    """Describe `alert`. If the stream `has_datetimes`, times are shown in `timezone`."""
    onset_time = _format_time(alert.onset_time, has_datetimes, timezone)
    alert_time = _format_time(alert.time, has_datetimes, timezone)
    if alert.size is None:  # The Bayes factor rule has only the estimates.
        if alert.state == "resolved":
            return f"The effects are steady again at {alert_time}, after the change in {alert.effect}."
        return (
            f"The effect of {alert.effect} is {alert.direction} since about {onset_time}: "
            f"from {alert.before:.3g} to {alert.after:.3g} (log BF {alert.log_bf:.1f})."
        )
    subject = alert.subject or "Messages"
    if alert.has_reverted:
        return f"{subject} are back to normal at {alert_time}, after being {alert.direction} from {onset_time}."
    if alert.state == "resolved":
        return (
            f"{subject} went {alert.direction} at {onset_time}. "
            f"From {alert_time} on, the level since then counts as normal."
        )
    return (
        f"{subject} are {alert.direction} since {onset_time}: {_describe_size(alert.size)} "
        f"(log BF {alert.log_bf:.0f}). {_describe_contributors(alert)}"
    )


def _format_time(time: float, has_datetimes: bool, timezone: str) -> str:
    if has_datetimes and 0 < time < _MAX_ZONED_TIME_SECONDS:
        return datetime.fromtimestamp(time, UTC).astimezone(ZoneInfo(timezone)).strftime("%Y-%m-%d %H:%M %Z")
    if has_datetimes:
        return format_timestamp(time, has_datetimes)
    if abs(time) < 10**_TIME_SIGNIFICANT_DIGITS:
        rounded_time = float(f"{time:.{_TIME_SIGNIFICANT_DIGITS}g}")
    else:
        rounded_time = round(time)
    return f"time {format_timestamp(rounded_time, has_datetimes)}"


def _describe_size(size: EffectSize) -> str:
    if size.measure == "number":
        return f"{size.observed:,.0f} were sent, where {size.expected:,.0f} were expected"
    if size.measure == "mean":
        return f"the mean of {size.description} is {size.observed:.3g}, where {size.expected:.3g} was expected"
    difference = abs(size.observed - size.expected)
    needs_decimal = min(size.observed, size.expected, 2 * difference) < _MIN_ROUNDED_PROPORTION
    percent_format = ".1%" if needs_decimal else ".0%"
    return (
        f"{size.observed:{percent_format}} of messages {size.description}, "
        f"where {size.expected:{percent_format}} were expected"
    )


def _describe_contributors(alert: Alert) -> str:
    actors = [
        f"{role} {actor} ({contribution:.0%})"
        for actor, role, contribution in alert.actors
        if contribution >= _MIN_LISTED_CONTRIBUTION
    ]
    dyads = [
        f"the pair {sender}, {receiver} ({contribution:.0%})"
        for sender, receiver, contribution in alert.dyads
        if contribution >= _MIN_LISTED_CONTRIBUTION
    ]
    contributors = actors[:_MAX_LISTED_ACTORS] + dyads[:_MAX_LISTED_DYADS]
    if not contributors:
        return "No actor or pair stands out."
    return f"Largest parts of the change: {'; '.join(contributors)}."
