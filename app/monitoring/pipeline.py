"""The monitor's pipeline, which takes each batch from its source to stored events, stored results and sent alerts."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from threading import Event
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from remwatch.delivery.dispatcher import AlertDispatcher
from remwatch.formatting.model_summary import REJECTED, TIMESTAMP_OUTLIER, describe_exclusions
from remwatch.formatting.values import pluralize_count
from remwatch.ingestion.event_source import EventSource, SourceBatch
from remwatch.ingestion.event_writer import EventWriter
from remwatch.ingestion.stored_source import ReplayRange, StoredSource, create_watermark_batch
from remwatch.monitoring.actor_reload import ActorFileReloader
from remwatch.monitoring.backfill import backfill_streams
from remwatch.monitoring.health import MonitorStatus, StateChangeLogger
from remwatch.monitoring.live_runs import mark_runs_live
from remwatch.monitoring.maintenance import MemoryReleaser, PeriodicTask, SnapshotScheduler
from remwatch.monitoring.metrics import MonitorMetrics
from remwatch.monitoring.processor_pool import ProcessorPool
from remwatch.monitoring.results import News
from remwatch.monitoring.stream_processor import ProcessorContext, StreamProcessor
from remwatch.progress import hide_progress
from remwatch.sql.query_sandbox import QuerySandbox
from remwatch.sql.streams import StoredStream, advance_watermarks

if TYPE_CHECKING:
    from remwatch.distributed.dask_executor import DaskExecutor

logger = logging.getLogger(__name__)


class MonitorPipeline:
    """Stores the batches of `source` through `writer`, estimates them with `processors`, and dispatches the alerts.

    Pass each item of `read_batches` to `process_batch`, and call `finish` at the end. Methods that yield `News` are
    generators, which have to be exhausted.

    Attributes:
        sandbox: Runs the queries of other threads on the store.
        status: The state that /health and /metrics report.
    """

    def __init__(
        self,
        context: ProcessorContext,
        source: EventSource[Any],
        writer: EventWriter,
        processors: ProcessorPool,
        dispatcher: AlertDispatcher,
        sandbox: QuerySandbox,
    ) -> None:
        database = context.database
        config = context.config
        workers = list(dispatcher.outboxes)
        self.source = source
        self.sandbox = sandbox
        self._metrics = MonitorMetrics(processors, source, workers)
        self.status = MonitorStatus(processors, source, workers, self._metrics)
        self._database = database
        self._writer = writer
        self._processors = processors
        self._dispatcher = dispatcher
        self._log_source = StoredSource(database, config.replay_batch_events)
        self._unreplayed = set(processors)  # those that have yet to process the events stored before the start
        self._state_logger = StateChangeLogger(processors, source)
        self._snapshots = SnapshotScheduler(processors, config)
        actor_reloader = ActorFileReloader(writer, processors, context.inputs)
        memory_releaser = MemoryReleaser(database, sandbox, processors, context.settings, config)
        self._tasks = [
            PeriodicTask(self._snapshots.save_if_due, interval_seconds=0),
            PeriodicTask(self._state_logger.log_changes, config.maintenance_interval_seconds),
            PeriodicTask(actor_reloader.reload_if_changed, config.maintenance_interval_seconds),
            PeriodicTask(memory_releaser.release_if_due, config.maintenance_interval_seconds),
        ]

    @property
    def is_past_end_time(self) -> bool:
        """Whether there are streams, and all of them have passed the setting `end`."""
        return len(self._processors) > 0 and all(processor.is_past_end_time for processor in self._processors)

    def read_batches(self, stop: Event, executor: DaskExecutor | None = None) -> Iterator[SourceBatch[Any] | None]:
        """Yield the stored events that have not been processed, and then the source's batches, until `stop` is set.

        None is yielded while the source waits for events. With `executor`, stored streams are estimated on it.
        """
        if self._unreplayed:
            yield from self._replay_log(stop, executor)
        if not self._unreplayed:
            yield from self.source.read_batches(stop)

    def process_batch(self, batch: SourceBatch[Any] | None) -> Iterator[News]:
        """Commit `batch`, yield its results, and run the maintenance that is due.

        The order of the steps makes results exactly-once: steps 1 to 4 commit together or not at all, and nothing
        outside the store refers to the batch before that commit.
        """
        if batch is not None:
            source = self._log_source if batch.stored_stream else self.source
            with self._database.transaction():
                # 1. Store the new events, and the source's position after them.
                events_by_stream = self._store_events(batch)
                # 2. Advance the watermarks. From now on, earlier events are late.
                watermarks = source.update_watermarks(batch, events_by_stream)
                advance_watermarks(self._database, watermarks)
                # 3. Estimate up to the watermarks, and store the results.
                updates = self._advance_processors(events_by_stream, watermarks)
                # 4. Append the alerts to the outbox of each sink.
                self._enqueue_alerts(updates)
            logger.debug("Committed a batch of %d events with %d updates.", len(batch.events), len(updates))
            # 5. Let the source acknowledge its position.
            source.commit_position()
            # 6. Pass the alerts to the sinks, and the results to the caller.
            yield from self._publish_updates(updates)
        # 7. Store the outcomes of deliveries, save snapshots and run the other periodic tasks.
        self._dispatcher.write_results()
        for task in self._tasks:
            task.run_if_due()

    def publish_recovered_alerts(self) -> Iterator[News]:
        """Yield the alerts that an earlier process committed, but did not pass to its caller."""
        updates = [processor.read_unpublished_update() for processor in self._processors]
        yield from self._publish_updates(filter(None, updates))

    def log_state_changes(self) -> None:
        """Log changes of state now, without waiting for the periodic task."""
        self._state_logger.log_changes()

    def finish(self) -> Iterator[News]:
        """Save the final snapshots, and store and yield provisional results as if the streams ended here."""
        self._snapshots.save_at_shutdown()
        with self._database.transaction():
            updates = [
                processor.finish()
                for processor in self._processors
                if processor not in self._unreplayed or processor.is_past_end_time
            ]
        self._log_summary()
        yield from self._publish_updates(filter(None, updates))
        self.source.check_rejections()

    def _replay_log(self, stop: Event, executor: DaskExecutor | None) -> Iterator[SourceBatch[float]]:
        """Yield each stream's stored events from the watermark of its estimator on, or stage a backfill of them."""
        end_watermarks = {
            processor: self.source.read_resume_watermark(processor.stream) for processor in self._processors
        }
        if executor:
            backfills = backfill_streams(end_watermarks, executor, stop)
        else:
            backfills = ((processor, None) for processor in end_watermarks)
        for processor, backfill in backfills:
            end_watermark = end_watermarks[processor]
            if backfill:
                processor.stage_backfill(backfill)
                yield create_watermark_batch(processor.stream, end_watermark)
            else:
                replay_range = ReplayRange(processor.stream, processor.watermark, end_watermark, processor.event_count)
                self._log_source.select_range(replay_range)
                yield from self._log_source.read_batches(stop)
                if not self._log_source.is_exhausted:
                    return
            self._unreplayed.remove(processor)

    def _store_events(self, batch: SourceBatch[Any]) -> dict[StoredStream, pa.Table]:
        """Store the new events of `batch` with their exclusion flags, and return them by stream.

        The events of a replayed batch are stored already, and only their flags are updated.
        """
        if batch.stored_stream:
            if not len(batch.events):
                return {}
            self._get_processor(batch.stored_stream).update_stored_flags(batch.events)
            return {batch.stored_stream: batch.events}

        new_events = self._writer.select_new_events(self.source, batch)
        new_processors = self._processors.open_new_streams()
        events_by_stream = {
            stream: self._get_processor(stream).flag_new_events(events)
            for stream, events in self._writer.split_by_stream(new_events).items()
        }
        if events_by_stream:
            new_events = pa.concat_tables(events_by_stream.values())
        self._writer.write_batch(self.source, batch, new_events)
        if batch.is_reset:
            self._processors.reopen_streams()
        mark_runs_live(self._dispatcher, self.source, self._processors, new_processors)
        return events_by_stream

    def _advance_processors(
        self, events_by_stream: Mapping[StoredStream, pa.Table], watermarks: Mapping[StoredStream, float]
    ) -> list[News]:
        updates = []
        for stream, watermark in watermarks.items():
            start_time = time.perf_counter()
            update = self._get_processor(stream).advance(events_by_stream.get(stream), watermark)
            if update:
                self._metrics.record_refit(time.perf_counter() - start_time)
                updates.append(update)
        return updates

    def _enqueue_alerts(self, updates: Iterable[News]) -> None:
        if any(len(update.alerts) for update in updates):
            self._dispatcher.enqueue_alerts(self.source.backlog_end_time)

    def _publish_updates(self, updates: Iterable[News]) -> Iterator[News]:
        """Start the delivery of committed alerts, and yield `updates`, each of which is published once taken."""
        self._dispatcher.dispatch_pending()
        for update in updates:
            with hide_progress():
                yield update
            if len(update.alerts):
                self._processors[update.stream].mark_published()

    def _get_processor(self, stream: StoredStream) -> StreamProcessor:
        return self._processors[stream.name]

    def _log_summary(self) -> None:
        exclusion_counts = {
            **self._processors.count_exclusions(),
            TIMESTAMP_OUTLIER: sum(processor.outlier_count for processor in self._processors),
            REJECTED: self.source.get_health().rejected_count,
        }
        message = f"Watched {pluralize_count(self._processors.count_events(), 'event')}."
        exclusions = describe_exclusions(exclusion_counts)
        if exclusions:
            message += f" Left out: {exclusions}."
        logger.info("%s", message)
