"""The interface of change detectors: the `Detector` protocol, its input and its alerts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from remwatch.engine.data.interval_sets import IntervalSet
from remwatch.engine.inference.moving_windows import WindowTest
from remwatch.engine.runtime.arrays import Floats

# Detectors identify an effect by its position in the formula. The terms count from 1.
BASELINE_POSITION = 0


class EffectSize(NamedTuple):
    """The size of a change, as an observed and an expected value of `measure`.

    The measure is the proportion of messages that match `description` ("share"), the mean of the statistic that
    `description` names ("mean"), or the number of messages ("number").
    """

    measure: Literal["share", "mean", "number"]
    description: str
    observed: float
    expected: float


class ActorContribution(NamedTuple):
    """The proportion of a change that is due to the events of `actor` in `role`."""

    actor: str
    role: str
    share: float


class DyadContribution(NamedTuple):
    """The proportion of a change that is due to the events from `sender` to `receiver`."""

    sender: str
    receiver: str
    share: float


@dataclass(frozen=True)
class Alert:
    """A report that an incident has begun, has been updated or is resolved. Event numbers count from 1.

    Attributes:
        incident: The number of the event at which the incident fired, which identifies it within a stream.
        effect: The label of the effect that changed.
        term: That effect's position in the formula, or `BASELINE_POSITION`.
        before: The effect's estimate before the onset.
        after: Its estimate after the onset.
        time: The time at which the alert was raised.
        event: The number of events up to that time.
        onset_time: The estimated time at which the change began.
        onset_event: The number of the first event after the change.
        subject: A noun phrase for what went up or down, such as "Direct replies".
        has_reverted: Whether the incident is resolved because the effect is back at its earlier value.
    """

    incident: int
    state: Literal["firing", "updated", "resolved"]
    effect: str
    term: int
    direction: Literal["up", "down"]
    before: float
    after: float
    log_bf: float
    time: float
    event: int
    onset_time: float
    onset_event: int
    subject: str = ""
    size: EffectSize | None = None
    actors: Sequence[ActorContribution] = ()
    dyads: Sequence[DyadContribution] = ()
    has_reverted: bool = False


@dataclass(frozen=True)
class AlertPolicy:
    """Which changes to report, and how many false alarms to accept.

    Attributes:
        positions: The positions of the effects to report.
        events_per_false_alarm: The false-alarm budget, as a mean number of events between false alarms.
        seconds_per_false_alarm: If set, the budget as a mean duration instead, shared by all streams of a monitor.
        min_relative_change: The smallest |observed - expected| / |expected| to report.
        model_may_fit: If false, the scores are always treated as overdispersed relative to the model.
        quiet_intervals: Times whose events are ignored.
    """

    positions: frozenset[int]
    events_per_false_alarm: float = 100_000
    seconds_per_false_alarm: float | None = None
    min_relative_change: float = 0.0
    model_may_fit: bool = True
    quiet_intervals: tuple[IntervalSet, ...] = ()


@dataclass(frozen=True)
class StreamUpdate:
    """What a detector receives after events were added to its history.

    Attributes:
        has_datetimes: Whether event times are Unix times, so that they have a weekly seasonality.
        window_tests: The change tests that end with a newly finished window, oldest first.
        stream_start_times: The first event time of each stream that shares the false-alarm budget.
    """

    has_datetimes: bool
    window_tests: Sequence[WindowTest] = ()
    stream_start_times: Floats = field(default_factory=lambda: np.zeros(0))


class Detector(Protocol):
    """Detects changes in the effects of one stream.

    A detector that needs events is constructed with the stream's history, which it only reads. Its alerts must not
    depend on how the stream is cut into updates, and it must be picklable together with that history.
    """

    @property
    def is_armed(self) -> bool:
        """Whether the detector has seen enough events to start an incident."""

    @property
    def oldest_required_time(self) -> float:
        """The time before which the history may be evicted."""

    @property
    def events_until_next_check(self) -> float:
        """A lower bound on the number of further events before an update without window tests can raise an alert."""

    def process_update(self, update: StreamUpdate) -> list[Alert]:
        """Process `update` and the history's new events, and return the resulting alerts in time order."""
