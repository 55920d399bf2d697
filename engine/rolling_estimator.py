"""The rolling estimator: fits each finished window of a stream, tests it for change, and runs a detector."""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from fractions import Fraction

import pyarrow as pa

from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.detection.base import Alert, Detector, StreamUpdate
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.inference.bayes_factor import ChangeTest
from remwatch.engine.inference.moving_windows import MovingWindowFitter, Window, WindowTest, choose_default_width
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Floats

WINDOWS_PER_TEST = 3


@dataclass(frozen=True)
class EstimatorUpdate:
    """New results of a rolling estimator. If `is_provisional`, further events would change them."""

    windows: list[Window] = field(default_factory=list)
    tests: list[WindowTest] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    is_provisional: bool = False

    def select_new_results(self, first_window_index: int, last_alert_time: float) -> EstimatorUpdate:
        """Return the windows and tests from `first_window_index` on, and the alerts after `last_alert_time`."""
        return EstimatorUpdate(
            [window for window in self.windows if window.index >= first_window_index],
            [test for test in self.tests if test.windows[-1].index >= first_window_index],
            [alert for alert in self.alerts if alert.time > last_alert_time],
            self.is_provisional,
        )


class RollingEstimator:
    """Runs moving-window fits, change tests and `detector` on a stream, and evicts what they no longer need.

    Attributes:
        width: The window width. If it is not given, it is None until it can be chosen from the start of the stream.
    """

    def __init__(self, history: EventHistory, width: Fraction | None, overlap: Fraction, detector: Detector) -> None:
        self.history = history
        self.width = width
        self.detector = detector
        self._overlap = overlap
        self._window_fitter: MovingWindowFitter | None = None
        # The difference in index between a window and the next one that does not overlap it.
        self._test_stride = math.ceil(1 / (1 - overlap))
        self._recent_windows: deque[Window] = deque(maxlen=(WINDOWS_PER_TEST - 1) * self._test_stride + 1)

    @property
    def model(self) -> Model:
        """The model that is fitted to each window."""
        return self.history.model

    @property
    def watermark(self) -> float:
        """The time before which all events have been applied."""
        return self.history.reorder_buffer.watermark

    @property
    def is_armed(self) -> bool:
        """Whether the detector has finished its training and can raise alerts."""
        return self.detector.is_armed

    @property
    def applied_event_count(self) -> int:
        """The number of events that have passed the watermark and were not excluded."""
        return self.history.timeline.events.stop

    @property
    def queued_events(self) -> pa.Table:
        """The events that wait for the watermark. They are not pickled with the estimator."""
        return self.history.reorder_buffer.pending_events

    @queued_events.setter
    def queued_events(self, events: pa.Table) -> None:
        self.history.reorder_buffer.pending_events = events

    @property
    def next_window_index(self) -> int:
        """The index of the first window that is not finished."""
        return self._window_fitter.next_index if self._window_fitter else 0

    @property
    def next_window_end(self) -> float:
        """The time that the watermark must pass before another window can be finished.

        Until the windows are determined, it is minus infinity if events are queued, and infinity otherwise.
        """
        if self._window_fitter:
            return float(self._window_fitter.get_bounds(self.next_window_index).end)
        return -math.inf if len(self.queued_events) else math.inf

    def has_results_due(self, added_event_count: int, watermark: float) -> bool:
        """Return whether `added_event_count` more events and `watermark` can finish a window or trigger a check."""
        if watermark > self.next_window_end:
            return True
        return added_event_count + len(self.queued_events) >= self.detector.events_until_next_check

    def find_exclusion_reasons(self, events: pa.Table) -> pa.Array:
        """Return why each of `events` is excluded from the model, or null if it is included."""
        return self.history.actor_index.find_exclusion_reasons(events)

    def set_actor_table(self, actors: ActorTable | None) -> None:
        """Use `actors` from the watermark on."""
        self.history.actor_index.set_actor_table(actors)

    def add_events(
        self, events: pa.Table, watermark: float, has_datetimes: bool, stream_start_times: Floats
    ) -> EstimatorUpdate:
        """Add `events`, and return the windows that end before `watermark`, their tests, and the alerts up to it.

        `has_datetimes` and `stream_start_times` are passed to the detector; see `StreamUpdate`.
        """
        self.history.add_events(events, watermark)
        fitter = self._get_window_fitter()
        update = EstimatorUpdate()
        if fitter:
            finished_until = min(self.watermark, self.history.get_observation_period().end)
            update = self._fit_windows(fitter, fitter.count_windows_ending_before(finished_until))
        alerts = self.detector.process_update(StreamUpdate(has_datetimes, update.tests, stream_start_times))
        if fitter:
            next_window_begin = float(fitter.get_bounds(fitter.next_index).begin)
            self.history.timeline.evict_before(min(next_window_begin, self.detector.oldest_required_time))
        return replace(update, alerts=alerts)

    def queue_last_events(self, events: pa.Table) -> int:
        """Queue the stream's last `events` for `finish`, drop the timestamp outliers, and return their number."""
        self.history.add_events(events, self.watermark)
        return self.history.drop_timestamp_outliers()

    def finish(self) -> EstimatorUpdate:
        """Fit the remaining windows as if the stream ended here. The results are provisional and raise no alerts."""
        self.history.close()
        fitter = self._get_window_fitter()
        if fitter is None:
            return EstimatorUpdate()
        update = self._fit_windows(fitter, fitter.count_windows_covering(self.history.get_observation_period()))
        return replace(update, is_provisional=True)

    def _get_window_fitter(self) -> MovingWindowFitter | None:
        """Return the window fitter, which is created as soon as the first event time and the width are known."""
        if self._window_fitter is None and self.history.first_time < math.inf:
            self.width = self.width or choose_default_width(self.history)
            if self.width:
                self._window_fitter = MovingWindowFitter(
                    self.history.timeline, self.history.begin, self.width, self._overlap
                )
        return self._window_fitter

    def _fit_windows(self, fitter: MovingWindowFitter, stop_index: int) -> EstimatorUpdate:
        """Fit the windows before `stop_index`, and test each against the preceding windows that do not overlap it."""
        windows = list(fitter.fit_windows(stop_index, self.history.get_observation_period()))
        tests = []
        for window in windows:
            self._recent_windows.append(window)
            if len(self._recent_windows) == self._recent_windows.maxlen:
                segments = list(self._recent_windows)[:: self._test_stride]
                tests.append(WindowTest(segments, ChangeTest([segment.fit for segment in segments])))
        return EstimatorUpdate(windows, tests)
