"""A monitor's Prometheus metrics. They are collected on a server thread, at any time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, override

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from remwatch.connectors.sources.health import SourceStatus
from remwatch.delivery.worker import DeliveryWorker
from remwatch.engine.data.events import LACKS_ATTRIBUTE, OUTSIDE_RISK_SET, SELF_EVENT
from remwatch.ingestion.event_source import EventSource
from remwatch.monitoring.processor_pool import ProcessorPool
from remwatch.sql.streams import LATE_REASON


class MonitorMetrics(Collector):
    """The metrics of a monitor's `processors`, its `source` and its delivery `workers`."""

    def __init__(self, processors: ProcessorPool, source: EventSource[Any], workers: Sequence[DeliveryWorker]) -> None:
        self._processors = processors
        self._source = source
        self._workers = workers
        self._registry = CollectorRegistry()
        self._refit_seconds = Histogram(
            "remwatch_refit_seconds", "Time to fit, test and store the windows of one batch.", registry=self._registry
        )
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def record_refit(self, duration_seconds: float) -> None:
        """Record that one stream took `duration_seconds` to produce the results of a batch."""
        self._refit_seconds.observe(duration_seconds)

    def render_text(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self._registry)

    @override
    def collect(self) -> Iterator[Metric]:
        yield from self._collect_stream_metrics()
        yield from self._collect_delivery_metrics()
        yield from self._collect_source_metrics()

    def _collect_stream_metrics(self) -> list[Metric]:
        events = CounterMetricFamily("remwatch_events", "Events stored.", labels=["stream"])
        late = CounterMetricFamily("remwatch_late_events", "Events that came too late for fits.", labels=["stream"])
        excluded = GaugeMetricFamily("remwatch_excluded_events", "Timely events left out.", labels=["stream", "reason"])
        effects = GaugeMetricFamily("remwatch_effect", "The latest estimate.", labels=["stream", "effect"])
        watermark = GaugeMetricFamily("remwatch_watermark", "How far event time has come.", labels=["stream"])
        armed = GaugeMetricFamily("remwatch_armed", "1 once the detector has stopped learning.", labels=["stream"])
        for processor in self._processors:
            stream = processor.stream
            events.add_metric([stream.name], processor.event_count)
            armed.add_metric([stream.name], processor.is_armed)
            late.add_metric([stream.name], processor.event_counts[LATE_REASON])
            for reason in (SELF_EVENT, OUTSIDE_RISK_SET, LACKS_ATTRIBUTE):
                excluded.add_metric([stream.name, reason], processor.event_counts[reason])
            for effect, estimate in processor.latest_estimates.items():
                effects.add_metric([stream.name, effect], estimate)
            if stream.watermark > -math.inf:
                watermark.add_metric([stream.name], stream.watermark)
        return [events, late, excluded, effects, watermark, armed]

    def _collect_delivery_metrics(self) -> Iterator[Metric]:
        health_by_sink = {worker.name: worker.get_health() for worker in self._workers}
        for family_class, key, description in (
            (CounterMetricFamily, "delivered", "Alerts that the receiver has taken."),
            (CounterMetricFamily, "failures", "Failed attempts since the start."),
            (GaugeMetricFamily, "pending", "Alerts that wait for the receiver."),
            (GaugeMetricFamily, "waiting_seconds", "The age of the oldest alert that waits."),
        ):
            family = family_class(f"remwatch_receiver_{key}", description, labels=["receiver"])
            for sink_name, health in health_by_sink.items():
                family.add_metric([sink_name], health[key])
            yield family

    def _collect_source_metrics(self) -> Iterator[Metric]:
        health = self._source.get_health()
        if health.silent_seconds is None:  # the source has no connection
            return
        status = health.status
        is_connected = status not in (SourceStatus.STARTING, SourceStatus.DISCONNECTED)
        is_rejecting = status is SourceStatus.REJECTING
        yield CounterMetricFamily("remwatch_rejected_messages", "Messages without an event.", health.rejected_count)
        yield GaugeMetricFamily("remwatch_lag_messages", "Messages not yet read.", health.lag or 0)
        yield GaugeMetricFamily("remwatch_connected", "1 while Kafka answers.", is_connected)
        yield GaugeMetricFamily("remwatch_rejecting", "1 while every message is rejected.", is_rejecting)
        yield GaugeMetricFamily("remwatch_silent", "1 while the feed is silent.", status is SourceStatus.SILENT)
        yield GaugeMetricFamily("remwatch_silent_seconds", "Since the last new event.", health.silent_seconds)
        yield GaugeMetricFamily("remwatch_caught_up", "1 while events are read as they come.", health.is_caught_up)
