"""Text that describes a model's settings, its risk set, and the events that it excludes."""

from collections.abc import Mapping
from fractions import Fraction

from remwatch.engine.data.durations import FULL_MEMORY
from remwatch.engine.data.events import LACKS_ATTRIBUTE, OUTSIDE_RISK_SET, SELF_EVENT
from remwatch.formatting.values import format_duration, pluralize_count
from remwatch.settings.analyses import ModelSettings
from remwatch.sql.streams import LATE_REASON

TIMESTAMP_OUTLIER = "timestamp outlier"
REJECTED = "rejected"
RISK_SET_DESCRIPTIONS = {
    "table": "the {actors} of the actor table",
    "all": "all {actors} in the data",
    "seen": "the actors seen so far, {actors} in the end",
    "active": "the {dyads} that ever interact",
    "allowed": "the {dyads} that are allowed",
}
SAMPLING_NOTE = (
    "The risk set was sampled. Standard errors and Bayes factors include that noise; `sums='exact'` avoids it."
)

# By reason: the noun that is counted, and the words that follow it.
_EXCLUSION_PHRASES = {
    LATE_REASON: ("late event", ""),
    SELF_EVENT: ("self-event", ""),
    OUTSIDE_RISK_SET: ("event", " outside the risk set"),
    LACKS_ATTRIBUTE: ("event", " whose actor lacks an attribute"),
    TIMESTAMP_OUTLIER: ("event", " far later than all the rest"),
    REJECTED: ("rejected message", ""),
}
_TIE_PHRASES = {"spread": "ties spread", "order": "ties in row order"}


def describe_conventions(settings: ModelSettings, has_datetimes: bool) -> str:
    """Describe the likelihood, and those `settings` that differ from their defaults."""
    phrases = [f"{settings.likelihood} likelihood"]
    if settings.as_published:
        phrases.append("as published")
    if settings.memory != FULL_MEMORY:
        window, half_life = settings.memory
        memory_type = "a window" if window < half_life else "a half-life"
        phrases.append(f"{memory_type} of {format_duration(Fraction(min(window, half_life)), has_datetimes)}")
    if settings.outcome:
        phrases.append(f"for events of the type {settings.outcome!r}")
    if settings.ties in _TIE_PHRASES:
        phrases.append(_TIE_PHRASES[settings.ties])
    if settings.longest_gap:
        phrases.append(f"idle after {format_duration(settings.longest_gap, has_datetimes)}")
    if settings.hours:
        phrases.append(f"idle outside {settings.hours} {settings.timezone}")
    if settings.observed is not None:
        phrases.append("idle outside the observed periods")
    if settings.cluster:
        phrases.append(f"standard errors clustered by {settings.cluster}")
    return ", ".join(phrases)


def describe_exclusions(counts_by_reason: Mapping[str, int]) -> str:
    """Describe `counts_by_reason`, as in "2 self-events, 1 event outside the risk set"."""
    phrases = []
    for reason, (noun, qualifier) in _EXCLUSION_PHRASES.items():
        if counts_by_reason.get(reason):
            phrases.append(pluralize_count(counts_by_reason[reason], noun) + qualifier)
    return ", ".join(phrases)
