"""The settings as type checkers see them. Do not edit: tools/generate_keywords.py writes this file."""

from collections.abc import Sequence
from datetime import date, timedelta
from fractions import Fraction
from os import PathLike
from typing import Any, Literal, TypedDict

type DurationLike = str | float | Fraction | timedelta
type TimeLike = str | float | date


class SourceKeywords(TypedDict, total=False):
    time: str | int | None
    sender: str | int | None
    receiver: str | int | None
    weight: str | int | None
    type: str | int | None
    message_id: str | int | None
    timezone: str | None
    time_format: str | None
    clock_change: Literal["earlier", "later"] | None
    decimal_mark: Literal["comma", "point"] | None
    receiver_separator: str | None
    ids: Literal["auto", "exact"] | None
    where: str | None
    query: str | None
    table: str | None
    actors: Any
    actor_id: str | int | None
    undirected: bool | None
    two_mode: bool | None
    stream: str | None


class ModelKeywords(SourceKeywords, total=False):
    likelihood: Literal["interval", "ordinal", "choice", "rate"] | None
    memory: Any
    terms: Any
    dyads: Any
    outcome: str | None
    risk_set: Literal["all", "seen", "active"] | None
    allowed: Any
    ties: Literal["together", "spread", "order"] | None
    longest_gap: DurationLike | None
    hours: str | None
    observed: Any
    cluster: Literal["sender", "message"] | None
    sums: Literal["exact", "sampled"] | None
    seed: int | None
    begin: TimeLike | None
    end: TimeLike | None
    as_published: bool | None


class StatsKeywords(ModelKeywords, total=False):
    all_dyads: bool | None


class FitKeywords(ModelKeywords, total=False):
    by: Any


class ClusterKeywords(TypedDict, total=False):
    scheduler: Any


class _SegmentKeywords(ClusterKeywords, ModelKeywords, total=False):
    k: Any


class TestKeywords(_SegmentKeywords, FitKeywords, total=False):
    pass


class _ModelCheckKeywords(ModelKeywords, total=False):
    simulations: int | None


class CheckKeywords(_ModelCheckKeywords, total=False):
    out: str | PathLike[str] | None


class _OverlapKeywords(ModelKeywords, total=False):
    overlap: str | float | Fraction | None


class MovingKeywords(ClusterKeywords, _OverlapKeywords, total=False):
    width: DurationLike | None


class WindowKeywords(MovingKeywords, total=False):
    min_width: DurationLike | None


class AlertKeywords(TypedDict, total=False):
    false_alarms_every: Any
    effects: Any
    min_change: str | float | Fraction | None
    quiet: Any


class AnalysisKeywords(AlertKeywords, _ModelCheckKeywords, _SegmentKeywords, _OverlapKeywords, total=False):
    width: DurationLike | Sequence[DurationLike] | None
    min_width: DurationLike | None
    out: str | PathLike[str] | None


class SimulationKeywords(TypedDict, total=False):
    model: str | None
    parameters: Any
    events: int | None
    seed: int | None
    actors: Any
    step_term: int | None
    step_size: float | None
    step_at: int | None
    as_published: bool | None
    begin: TimeLike | None
    likelihood: Literal["interval", "ordinal", "choice", "rate"] | None
    memory: str | None
    terms: Any
    dyads: Any
    allowed: Any
    timezone: str | None
    undirected: bool | None
    two_mode: bool | None
    outcome: str | None
    out: str | PathLike[str] | None


class IngestionKeywords(SourceKeywords, total=False):
    key: str | None


class KafkaKeywords(IngestionKeywords, total=False):
    tls: bool | None
    tls_ca: str | PathLike[str] | None
    tls_cert: str | PathLike[str] | None
    tls_key: str | PathLike[str] | None
    sasl: Literal["plain", "scram-sha-256", "scram-sha-512"] | None
    user: str | None
    password_file: str | PathLike[str] | None


class TopicKeywords(KafkaKeywords, total=False):
    lateness: DurationLike | None
    silence: DurationLike | None
    group: str | None
    accept_loss: bool | None


class SinkKeywords(TypedDict, total=False):
    webhook: Any
    alertmanager: Any
    alert_topic: Any
    apprise: Any
    webhook_secret_file: str | PathLike[str] | None
    deliver_history: bool | None


class DashboardKeywords(TypedDict, total=False):
    host: str | None
    port: int | None


class ServingKeywords(DashboardKeywords, total=False):
    serve: bool | None
    listen: Any


class WatchKeywords(ServingKeywords, SinkKeywords, AlertKeywords, TopicKeywords, MovingKeywords, total=False):
    rule: Literal["scan", "plain"] | None
    store: str | PathLike[str] | None
    stop_at_end: bool | None
