"""Settings of the model and of the batch analyses."""

import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from remwatch.engine.data.durations import Memory, parse_memory
from remwatch.settings.alerts import AlertSettings
from remwatch.settings.base import PositiveDuration, Settings, TimestampText, as_list, define_setting
from remwatch.settings.sources import SourceSettings

_MAX_OVERLAP_DENOMINATOR = 1_000_000  # Rounds the float 2 / 3 to exactly two thirds.
_FRACTION = re.compile(r"\d+/[1-9]\d*|\d*\.?\d+")
_INTEGER_RANGE = re.compile(r"(?P<first>\d{1,4})(?:\.\.(?P<last>\d{1,4}))?")


def _parse_overlap(value: object) -> Fraction:
    text = str(value)
    if not _FRACTION.fullmatch(text) or Fraction(text) >= 1:
        raise ValueError("expected a proportion from 0 to below 1, such as 2/3 or 0.5")
    return Fraction(text).limit_denominator(_MAX_OVERLAP_DENOMINATOR)


def _parse_segment_counts(value: object) -> tuple[int, ...]:
    """Return the distinct integers in `value`, a sequence or comma-separated text of integers and ranges."""
    parts = value if isinstance(value, list | tuple | range) else str(value).split(",")
    counts: list[int] = []
    for part in parts:
        match = _INTEGER_RANGE.fullmatch(str(part).strip())
        if not match:
            raise ValueError("expected a number, a list such as 2,4,8, or a range such as 2..10")
        first = int(match["first"])
        last = int(match["last"] or first)
        counts += range(first, last + 1)
    if not counts:
        raise ValueError("the range is empty")
    return tuple(dict.fromkeys(counts))


def _parse_groups(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return as_list(value)


class ClusterSettings(Settings):
    """The settings of commands that can run on a Dask cluster."""

    scheduler: Any = define_setting(
        None, "ADDRESS", "Distribute the work over the Dask cluster with this scheduler, such as tcp://HOST:8786."
    )


class ModelSettings(SourceSettings):
    """The model, its risk set and its observation period."""

    model: str | None = define_setting(
        None,
        "FORMULA",
        "The model formula, such as \"same('team') + inertia(scaling='std')\".",
        default_text="a formula that suits the type of network",
    )
    likelihood: Literal["interval", "ordinal", "choice", "rate"] = define_setting(
        "interval",
        None,
        "The likelihood: 'interval' models the dyad and time of each event and adds a baseline, 'ordinal' only the "
        "order of events, 'choice' the receiver given the sender, and 'rate' only who sends next.",
    )
    memory: Annotated[Memory, PlainValidator(parse_memory)] = define_setting(
        "full",
        "full|window:D|decay:D",
        "How terms count past events, unless they set their own memory: 'full' counts all, 'window:7d' those of the "
        "last 7 days, and 'decay:7d' all with a half-life of 7 days.",
    )
    terms: Any = define_setting(None, "FILE", "A Python file that defines custom terms. The file is executed.")
    dyads: Any = define_setting(
        None, "FILE", "A table of dyad covariates, with the columns sender, receiver, optionally time, and the values."
    )
    outcome: str | None = define_setting(
        None, "TYPE", "Model only the events of this type. Other events still update the statistics."
    )
    risk_set: Literal["all", "seen", "active"] | None = define_setting(
        None,
        None,
        "Who is at risk: 'all' actors in the data, the actors 'seen' so far, or the 'active' dyads, which have at "
        "least one event.",
        default_text="the actor table, or else all in fit, check and stats, and seen in other commands",
    )
    allowed: Any = define_setting(
        None, "FILE", "A table of the only dyads that are at risk, with the columns sender, receiver, optionally time."
    )
    ties: Literal["together", "spread", "order"] = define_setting(
        "together",
        None,
        "How events with equal timestamps are treated: 'together' gives them the same statistics, 'spread' spaces "
        "them evenly in time, and 'order' applies them in row order.",
    )
    longest_gap: PositiveDuration | None = define_setting(
        None, "DURATION", "After this long without an event, no dyad is at risk until the next event."
    )
    hours: str | None = define_setting(
        None, "HOURS", "The weekly hours outside which no dyad is at risk, such as 'Mon-Fri 8:00-18:00'."
    )
    observed: Any = define_setting(
        None, "FILE", "A table of the periods outside which no dyad is at risk, with the columns begin and end."
    )
    cluster: Literal["sender", "message"] | None = define_setting(
        None, None, "Use cluster-robust standard errors, with the events clustered by 'sender' or by 'message'."
    )
    sums: Literal["exact", "sampled"] | None = define_setting(
        None,
        None,
        "Whether the likelihood's sums over the risk set are 'exact' or 'sampled'.",
        default_text="exact, unless the history is too large",
    )
    seed: Annotated[int, Field(ge=0, lt=2**63)] = define_setting(
        0, "N", "The random seed for sampling the risk set and for the simulations of the model checks."
    )
    begin: TimestampText | None = define_setting(
        None, "TIME", "The start of the observation period. Earlier events only update the statistics."
    )
    end: TimestampText | None = define_setting(None, "TIME", "The end of the observation period.")
    as_published: bool = define_setting(
        False, None, "Use the conventions of the paper and of remstats, to reproduce their results."
    )


class StatsSettings(ModelSettings):
    """The settings of `stats`."""

    at: TimestampText | None = define_setting(
        None, "TIME", "Export the statistics at this one time, for the dyads whose actors have interacted before it."
    )
    all_dyads: bool = define_setting(False, None, "With `at`, export every dyad that is at risk.")


class FitSettings(ModelSettings):
    """The settings of `fit`."""

    by: Annotated[tuple[TimestampText, ...], BeforeValidator(_parse_groups)] | None = define_setting(
        None,
        "GROUPS",
        "Fit the model to each group of events, and test whether the effects differ. The groups are 'weekday', "
        "'hour', or the periods between comma-separated times.",
    )


class _SegmentSettings(ClusterSettings, ModelSettings):
    k: Annotated[tuple[int, ...], PlainValidator(_parse_segment_counts)] = define_setting(
        "2..10", "K", "The numbers of segments that the change test compares: a number, a list (2,4,8) or a range."
    )


class TestSettings(_SegmentSettings, FitSettings):
    """The settings of `test`."""


class _ModelCheckSettings(ModelSettings):
    simulations: Annotated[int, Field(ge=0, le=1000)] = define_setting(
        20, "N", "The number of histories that are simulated to check the goodness of fit."
    )


class CheckSettings(_ModelCheckSettings):
    """The settings of `check`."""

    out: Path | None = define_setting(None, "FILE", "Also write the checks to this file, as an HTML report.")


class _OverlapSettings(ModelSettings):
    overlap: Annotated[Fraction, PlainValidator(_parse_overlap)] = define_setting(
        "2/3", "PROPORTION", "The proportion by which consecutive moving windows overlap."
    )


class MovingSettings(ClusterSettings, _OverlapSettings):
    """The settings of moving windows with one width."""

    width: PositiveDuration | None = define_setting(
        None,
        "DURATION",
        "The width of the moving window, such as 6h.",
        default_text="the duration of the first 1,000 events",
    )


class WindowSettings(MovingSettings):
    """The settings of `windows`."""

    min_width: PositiveDuration | None = define_setting(
        None, "DURATION", "Use data-driven windows of at least this width, in place of a moving window."
    )


class AnalysisSettings(AlertSettings, _ModelCheckSettings, _SegmentSettings, _OverlapSettings):
    """The settings of `analyze`."""

    width: Annotated[tuple[PositiveDuration, ...], BeforeValidator(as_list)] = define_setting(
        (),
        "DURATION",
        "The width of a moving window, such as 6h.",
        default_text="a tenth and a thirtieth of the observation period",
    )
    min_width: PositiveDuration | None = define_setting(
        None,
        "DURATION",
        "The minimum width of the data-driven windows.",
        default_text="a fifteenth of the observation period",
    )
    out: Path | None = define_setting(
        None, "FILE", "The path of the HTML report.", default_text="report.html on the command line"
    )
