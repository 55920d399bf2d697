"""The class `Monitor`, to which a program pushes batches of events."""

import weakref
from collections.abc import Iterable, Sized
from contextlib import ExitStack
from threading import Event
from types import TracebackType
from typing import TYPE_CHECKING, Self, Unpack

from remwatch.api.monitor import start_monitor
from remwatch.connectors.formats.table_reader import TableSource
from remwatch.engine.errors import InputError
from remwatch.ingestion.input_loader import PUSHED_INPUT
from remwatch.ingestion.push_source import PushSource
from remwatch.monitoring.assembly import validate_settings
from remwatch.monitoring.config import DEFAULT_CONFIG, MonitorConfig
from remwatch.monitoring.results import Bulletin, News, create_empty_bulletin
from remwatch.settings._generated_keywords import WatchKeywords
from remwatch.settings.base import document_settings
from remwatch.settings.monitor import WatchSettings

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Monitor:
    """A monitor that a program feeds with batches of events.

    Its results are those of `watch`, wherever the batches are cut. Close it at the end, or use it in a `with` block.

    Attributes:
        results: One `Bulletin` of all that this monitor has reported.

    Example:
        with remwatch.Monitor("inertia + reciprocity", width="1d", store="mail.duckdb") as monitor:
            for batch in batches:
                for alert in monitor.feed(batch).alerts.to_pylist():
                    print(alert["message"])
        monitor.plot()
    """

    results: Bulletin

    @document_settings(WatchSettings)
    def __init__(self, model: str | None = None, **settings: Unpack[WatchKeywords]) -> None:
        """Start a monitor of the formula `model`. With the setting `store`, it resumes from that store."""
        self._start(DEFAULT_CONFIG, WatchSettings.from_keywords(model=model, **settings))

    @classmethod
    def with_config(cls, config: MonitorConfig, model: str | None = None, **settings: Unpack[WatchKeywords]) -> Self:
        """Start a monitor with the tuning values in `config`. This is internal, and not a stable interface."""
        monitor = cls.__new__(cls)
        monitor._start(config, WatchSettings.from_keywords(model=model, **settings))
        return monitor

    def feed(self, events: TableSource) -> Bulletin:
        """Process `events`, and return the windows that they finish and the alerts that they raise.

        `events` is a table or a file, and may be unsorted. If it cannot be read, `InputError` is raised and nothing
        changes. If its processing is interrupted, the monitor closes.
        """
        if not self._finalizer.alive:
            raise InputError("This monitor is closed. Make a new one; with the same store, it resumes.")
        if isinstance(events, Sized) and not len(events):
            return self._empty_bulletin
        self._source.push_events(events)
        try:
            return self._process_batches()
        except BaseException:
            self._finalizer()  # the store has rolled back to the last batch, and the estimators cannot
            raise

    def close(self) -> Bulletin:
        """Stop the monitor, and return the remaining windows. Those that the events do not fill are provisional."""
        if not self._finalizer.detach():
            return self._empty_bulletin
        with self._resources:
            self._source.end_input()
            return self._process_batches() + self._collect_updates(self._pipeline.finish())

    def plot(self, effect: str | None = None) -> Figure:
        """Return a Plotly figure of `effect` over time so far, or by default of all effects."""
        return self.results.plot(effect)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error:
            self._finalizer()
        else:
            self.close()

    def __repr__(self) -> str:
        return repr(self.results)

    def _repr_html_(self) -> str:
        return self.results._repr_html_()

    def _start(self, config: MonitorConfig, settings: WatchSettings) -> None:
        """Open the store, and process the events in it that have no results yet."""
        validate_settings(PUSHED_INPUT, settings)
        with ExitStack() as resources:
            components = resources.enter_context(start_monitor(PUSHED_INPUT, settings, config))
            self._pipeline = components.pipeline
            assert isinstance(self._pipeline.source, PushSource)
            self._source = self._pipeline.source
            self._empty_bulletin = create_empty_bulletin(components.model)
            self.results = self._empty_bulletin
            self._collect_updates(self._pipeline.publish_recovered_alerts())
            self._process_batches()
            self._resources = resources.pop_all()
        # A monitor that is garbage-collected without being closed must release its store.
        self._finalizer = weakref.finalize(self, self._resources.close)

    def _process_batches(self) -> Bulletin:
        """Process the batches that are available, and return their results."""
        bulletin = self._empty_bulletin
        for batch in self._pipeline.read_batches(Event()):
            bulletin += self._collect_updates(self._pipeline.process_batch(batch))
        self._pipeline.log_state_changes()
        return bulletin

    def _collect_updates(self, updates: Iterable[News]) -> Bulletin:
        """Return `updates` as one bulletin, and add it to `results`."""
        bulletin = self._empty_bulletin
        try:
            for update in updates:
                bulletin += Bulletin.from_news(update)
        finally:  # an update that has been taken counts as reported, even if a later step fails
            self.results += bulletin
        return bulletin
