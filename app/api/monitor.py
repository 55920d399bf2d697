"""The function `watch`, and the startup of a monitor with its servers and delivery workers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Event
from typing import Unpack

from remwatch.connectors.formats.table_reader import TableSource
from remwatch.distributed.job_partitioning import open_executor
from remwatch.monitoring.assembly import MonitorComponents, assemble_monitor, validate_settings
from remwatch.monitoring.config import DEFAULT_CONFIG, MonitorConfig
from remwatch.monitoring.results import News
from remwatch.settings._generated_keywords import WatchKeywords
from remwatch.settings.base import document_settings
from remwatch.settings.monitor import WatchSettings


@document_settings(WatchSettings)
def watch(
    source: TableSource, model: str | None = None, stop: Event | None = None, **settings: Unpack[WatchKeywords]
) -> Iterator[News]:
    """Monitor `source`, and yield the results of each batch once they are stored.

    The monitor runs only while it is iterated.

    Args:
        source: A file, a table in memory, a store, or a topic as kafka://HOST:PORT/TOPIC.
        model: The model formula. The default depends on the type of network.
        stop: An event that another thread sets to end the monitor cleanly.
        **settings: See below.

    Example:
        for update in remwatch.watch("kafka://localhost:9092/mail", store="mail.duckdb"):
            for alert in update.alerts.to_pylist():
                print(alert["message"])
    """
    yield from watch_with_config(DEFAULT_CONFIG, source, model, stop, **settings)


def watch_with_config(
    config: MonitorConfig,
    source: TableSource,
    model: str | None = None,
    stop: Event | None = None,
    **settings: Unpack[WatchKeywords],
) -> Iterator[News]:
    """Run `watch` with the tuning values in `config`."""
    watch_settings = WatchSettings.from_keywords(model=model, **settings)
    validate_settings(source, watch_settings)
    stop = stop or Event()
    with (
        open_executor(watch_settings.scheduler) as executor,
        start_monitor(source, watch_settings, config, stop) as components,
    ):
        pipeline = components.pipeline
        yield from pipeline.publish_recovered_alerts()
        for batch in pipeline.read_batches(stop, executor):
            yield from pipeline.process_batch(batch)
            if pipeline.is_past_end_time:
                break
        yield from pipeline.finish()


@contextmanager
def start_monitor(
    source: TableSource, settings: WatchSettings, config: MonitorConfig, stop: Event | None = None
) -> Iterator[MonitorComponents]:
    """Assemble the monitor of `source`, and run its servers and delivery workers until the context exits.

    If there is a `stop` event, the dashboard outlasts the source until it is set.
    """
    with assemble_monitor(source, settings, config) as components, ExitStack() as services:
        pipeline = components.pipeline
        if settings.store or settings.listen or settings.serve:
            from remwatch.web.services import serve_monitor  # Starlette and uvicorn are slow to import

            services.enter_context(serve_monitor(settings, pipeline.sandbox, pipeline.status, stop))
        services.enter_context(components.dispatcher.run_workers(stop or Event()))
        yield components
