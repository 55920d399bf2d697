"""Assembly of a monitor's pipeline from the user's input and settings."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from remwatch.connectors.formats.table_reader import TableSource
from remwatch.connectors.sources.urls import is_live_source
from remwatch.delivery.dispatcher import AlertDispatcher
from remwatch.engine.errors import SettingsError
from remwatch.engine.model.specification import Model
from remwatch.ingestion.event_source import EventSource
from remwatch.ingestion.input_loader import PUSHED_INPUT, InputLoader, open_input
from remwatch.ingestion.push_source import PushSource
from remwatch.ingestion.stored_source import StoredSource
from remwatch.ingestion.stored_time_format import with_stored_time_format
from remwatch.modeling.alert_policy import check_plain_rule_settings
from remwatch.modeling.model_inputs import RISK_SETS_REQUIRING_ALL_EVENTS, apply_id_rule, load_model_inputs
from remwatch.monitoring.config import MonitorConfig
from remwatch.monitoring.live_runs import mark_runs_live
from remwatch.monitoring.pipeline import MonitorPipeline
from remwatch.monitoring.processor_pool import ProcessorPool
from remwatch.monitoring.snapshots import SnapshotCache
from remwatch.monitoring.startup import StartupModel
from remwatch.monitoring.stream_processor import ProcessorContext
from remwatch.progress import show_progress
from remwatch.settings.monitor import WatchSettings
from remwatch.sql.query_sandbox import QuerySandbox

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MonitorComponents:
    """A pipeline, the dispatcher whose workers must run while it does, and the model of its first stream."""

    pipeline: MonitorPipeline
    dispatcher: AlertDispatcher
    model: Model


def validate_settings(source: TableSource, settings: WatchSettings) -> None:
    """Raise `SettingsError` if `settings` conflict with each other or with the kind of `source`."""
    if source is PUSHED_INPUT or is_live_source(source):
        if settings.risk_set in RISK_SETS_REQUIRING_ALL_EVENTS:
            raise SettingsError("A live monitor cannot know the future. Drop `risk_set`, or use `actors` or `allowed`.")
        if settings.scheduler is not None:
            raise SettingsError(
                "`scheduler` replays a file or a store. To spread live streams over machines, run a monitor on each."
            )
    if settings.rule == "plain":
        check_plain_rule_settings(settings)


@contextmanager
def assemble_monitor(
    source: TableSource, settings: WatchSettings, config: MonitorConfig
) -> Iterator[MonitorComponents]:
    """Open the store, load `source` into it if it is bounded, and yield the components of its monitor."""
    settings = with_stored_time_format(settings, settings.store, source)
    inputs = load_model_inputs(settings, default_risk_set="seen")
    with open_input(source, settings, config.kafka, config.deduplication_window_events) as loader:
        writer = loader.writer
        database = writer.database
        # One transaction, so that invalid settings leave the store as it was.
        with show_progress("Storing"), database.transaction():
            loader.load_events()
            inputs = apply_id_rule(inputs, writer.id_rule)
            snapshots = SnapshotCache(database) if settings.store else None
            context = ProcessorContext(database, settings, inputs, config, snapshots, writer.has_multiple_streams)
            processors = ProcessorPool(context, writer.streams.values())
            processors.open_stored_streams()
            event_source = _open_event_source(loader, config)
            dispatcher = AlertDispatcher(database, settings, processors.get_run_ids, config.retry_policy)
            if loader.topic and any(worker.target == source for worker in dispatcher.outboxes):
                raise SettingsError("Alerts cannot go to the topic that is watched.")
            if event_source.backlog_end_time < math.inf:  # the source is live from the start
                mark_runs_live(dispatcher, event_source, processors, new_processors=processors)
            startup_model = StartupModel(settings, inputs, writer, processors)
            startup_model.validate(has_all_events=loader.is_bounded)

        startup_model.log_description()
        if loader.is_bounded:
            dispatcher.warn_if_replay_is_skipped()
        if not settings.store:
            logger.info("Nothing is kept. Set `store` to keep the events and the results.")
        sandbox = QuerySandbox(database, config.query_limits)
        pipeline = MonitorPipeline(context, event_source, writer, processors, dispatcher, sandbox)
        yield MonitorComponents(pipeline, dispatcher, startup_model.model)


def _open_event_source(loader: InputLoader, config: MonitorConfig) -> EventSource[Any]:
    writer = loader.writer
    if loader.topic:
        from remwatch.ingestion.kafka_source import KafkaSource  # the Kafka client is slow to import

        return KafkaSource.open(loader.topic, writer)
    if loader.is_bounded:
        return StoredSource(writer.database, config.replay_batch_events)
    return PushSource.open(writer)
