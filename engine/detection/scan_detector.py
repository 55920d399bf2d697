"""The default detector: it scores a history's events in blocks, scans the blocks for changes, and tracks incidents.

A block has about `SCAN_INTERVAL_EVENTS` events. A round has about `ROUND_EVENTS`, and all estimates (coefficients,
overdispersion, seasonality) are updated only between rounds. Both end at the first complete timestamp at which the
event count reaches a multiple of their size, so alerts do not depend on how the events were batched.
"""

import math
from collections import deque
from itertools import pairwise
from typing import override

import numpy as np

from remwatch.engine.data.durations import MIN_EVENTS_PER_ALARM
from remwatch.engine.data.interval_sets import Complement, measure_length_before
from remwatch.engine.data.period import Period
from remwatch.engine.detection.base import BASELINE_POSITION, Alert, AlertPolicy, Detector, StreamUpdate
from remwatch.engine.detection.block_statistics import score_blocks
from remwatch.engine.detection.incident_tracker import IncidentTracker
from remwatch.engine.detection.scan import MIN_REFERENCE_EVENTS, Scan
from remwatch.engine.detection.score_residuals import BURST_WINDOW_MESSAGES, NO_RECENT_SENDERS, MessageBatch
from remwatch.engine.detection.seasonality import WeeklySeasonality
from remwatch.engine.detection.thresholds import SCAN_INTERVAL_EVENTS
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.inference.likelihood import select_included_events
from remwatch.engine.runtime.arrays import Flags, Floats, Ints, Records

ROUND_EVENTS = 512
# The first events give the initial coefficients, and are not scanned.
WARM_UP_EVENTS = 2 * ROUND_EVENTS
# The documented number of events by which the detector is armed. It arms two scans earlier.
TRAINING_EVENTS = 4000
FIRST_ARMED_EVENT = TRAINING_EVENTS - 2 * SCAN_INTERVAL_EVENTS
# Scans enter the overdispersion estimate with this delay, so that a change raises an alarm before it is learned.
OVERDISPERSION_DELAY_EVENTS = 768
# The timeline must retain this many events, from which alerts are described.
RETAINED_EVENTS = 8192
# After a gap of more than this multiple of the longest gap so far, the scan restarts with a new warm-up.
RESTART_GAP_RATIO = 10

MIN_WEEKS_FOR_SEASONAL_EXPOSURE = 1
MIN_WEEKS_FOR_RATE_TEST = 2
MAX_EVENTS_PER_FALSE_ALARM = 1e15
# Avoids a division by zero when all events so far are simultaneous.
MIN_DURATION = 1e-300


class ScanDetector(Detector):
    """Detects changes in `history` with a sequential scan of score residuals, and reports them by `policy`."""

    def __init__(self, history: EventHistory, policy: AlertPolicy) -> None:
        self._history = history
        self._timeline = history.timeline
        self._policy = policy
        self._interval_sets = [Complement(intervals) for intervals in policy.quiet_intervals]
        self._scan = Scan(len(history.model.terms), policy.model_may_fit)
        self._incident_tracker = IncidentTracker(history, policy, self._interval_sets, self._scan)
        self._has_datetimes = False
        self._seasonality: WeeklySeasonality | None = None

        # The position in the stream. Included events are neither history only nor in a quiet interval.
        self._last_block_end = -math.inf
        self._event_count = 0
        self._included_event_count = 0
        self._warm_up_end = WARM_UP_EVENTS  # in included events

        self._round_message_times: list[Floats] = []
        self._round_ends: deque[float] = deque([-math.inf], maxlen=RETAINED_EVENTS // ROUND_EVENTS + 2)
        self._recent_senders = NO_RECENT_SENDERS
        self._longest_gap = 0.0
        self._events_per_second = math.inf

    @property
    @override
    def is_armed(self) -> bool:
        has_reference = self._included_event_count >= self._warm_up_end + MIN_REFERENCE_EVENTS
        return has_reference and self._event_count >= FIRST_ARMED_EVENT

    @property
    @override
    def oldest_required_time(self) -> float:
        return max(self._round_ends[0], self._history.begin)

    @property
    @override
    def events_until_next_check(self) -> int:
        unprocessed_count = self._timeline.events.stop - self._event_count
        return SCAN_INTERVAL_EVENTS - self._included_event_count % SCAN_INTERVAL_EVENTS - unprocessed_count

    @override
    def process_update(self, update: StreamUpdate) -> list[Alert]:
        if update.has_datetimes:
            self._has_datetimes = True
            self._scan.enable_seasonality()
        if self.events_until_next_check > 0:
            return []
        event_indices = self._select_events(self._last_block_end, self._history.last_time)
        if not len(event_indices):
            return []
        times = self._timeline.get_event_times(event_indices)

        # Block i holds the new events `block_bounds[i]:block_bounds[i + 1]`. Later events wait for the next update.
        timestamp_stops = np.flatnonzero(np.diff(times, append=math.inf)) + 1
        block_stops = timestamp_stops[self._flag_multiples_reached(timestamp_stops, SCAN_INTERVAL_EVENTS)]
        block_bounds = np.append(0, block_stops)
        ends_round = self._flag_multiples_reached(block_stops, ROUND_EVENTS)

        gaps = np.diff(times, prepend=self._last_block_end if self._included_event_count else times[0])
        longest_gaps = np.maximum.accumulate(np.append(self._longest_gap, gaps))  # before each event, and after all
        is_after_warm_up = self._included_event_count + np.arange(len(times)) >= WARM_UP_EVENTS
        is_restart_gap = is_after_warm_up & (gaps > RESTART_GAP_RATIO * longest_gaps[:-1])
        has_restart = np.diff(is_restart_gap.cumsum()[block_stops - 1], prepend=0) > 0

        # Blocks are scored in groups, each within one round. A block with a restart forms a group of its own.
        is_group_bound = np.append(True, ends_round | has_restart) | np.append(has_restart, True)
        alerts: list[Alert] = []
        for first_block, stop_block in pairwise(np.flatnonzero(is_group_bound).tolist()):
            start = int(block_bounds[first_block])
            stop = int(block_bounds[stop_block])
            if has_restart[first_block]:
                self._restart_scan()
            elif self._included_event_count >= self._warm_up_end:
                blocks = self._build_blocks(event_indices[start:stop], block_bounds[first_block:stop_block] - start)
                alerts += self._scan_blocks(blocks, self._compute_events_per_false_alarm(update.stream_start_times))
            self._included_event_count += stop - start
            self._longest_gap = longest_gaps[stop]
            self._last_block_end = float(times[stop - 1])
            self._event_count = self._timeline.count_events_before(self._last_block_end, inclusive=True)
            if ends_round[stop_block - 1]:
                alerts += self._finish_round()
        return alerts

    def _select_events(self, after: float, until: float) -> Ints:
        """Return the indices of the included events in (`after`, `until`] that lie in the observation period."""
        observation = self._history.get_observation_period()
        period = Period(
            max(after, observation.begin),
            min(until, observation.end),
            includes_begin=after < observation.begin and observation.includes_begin,
            includes_end=until < observation.end or observation.includes_end,
        )
        return select_included_events(self._timeline, period, self._interval_sets)

    def _flag_multiples_reached(self, new_event_counts: Ints, step: int) -> Flags:
        """Flag the ascending `new_event_counts` at which the included event count reaches a new multiple of `step`."""
        multiples = (self._included_event_count + new_event_counts) // step
        return np.asarray(np.diff(multiples, prepend=self._included_event_count // step) > 0)

    def _restart_scan(self) -> None:
        round_start = self._included_event_count - self._included_event_count % ROUND_EVENTS
        self._warm_up_end = round_start + WARM_UP_EVENTS
        self._round_message_times = []
        self._scan.discard_all_blocks()

    def _build_blocks(self, event_indices: Ints, block_starts: Ints) -> Records:
        """Score the next events, `event_indices`, in blocks that begin at the positions `block_starts`."""
        timeline = self._timeline
        messages = MessageBatch.from_events(timeline, event_indices, self._recent_senders)
        message_times = timeline.spell_ends.take(messages.spell_indices)
        self._recent_senders = np.append(self._recent_senders, messages.senders)[-BURST_WINDOW_MESSAGES:]
        self._round_message_times.append(message_times)

        breakpoints = np.append(self._last_block_end, message_times)
        at_risk_bounds = self._get_at_risk_bounds(self._last_block_end, message_times[-1])
        waiting_times = np.diff(measure_length_before(at_risk_bounds, breakpoints))
        first_messages = messages.starts.searchsorted(block_starts)
        blocks = score_blocks(messages, first_messages, self._scan.coefficients, waiting_times)

        time_bounds = breakpoints[np.append(first_messages, messages.message_count)]
        blocks["begin"] = time_bounds[:-1]
        blocks["end"] = time_bounds[1:]
        blocks["last_event"] = [timeline.count_events_before(end, inclusive=True) for end in blocks["end"]]
        if self._seasonality and self._seasonality.observed_weeks >= MIN_WEEKS_FOR_SEASONAL_EXPOSURE:
            to_volume = self._seasonality.compute_cumulative_volume
            blocks["seasonal_exposure"] = np.diff(
                measure_length_before(to_volume(at_risk_bounds), to_volume(time_bounds))
            )
        elif self._has_datetimes:
            blocks["volume"] = 0
        return blocks

    def _get_at_risk_bounds(self, begin: float, end: float) -> Floats:
        """Return the bounds of the time at risk in [`begin`, `end`], as at least one possibly empty interval."""
        bounds = self._timeline.get_at_risk_bounds(begin, end, self._interval_sets)
        if bounds is None:
            return np.array([begin, end])
        if not len(bounds):
            return np.array([end, end])
        return bounds

    def _scan_blocks(self, blocks: Records, events_per_false_alarm: float) -> list[Alert]:
        alerts = []
        while len(blocks):
            result = self._scan.process_blocks(
                blocks, events_per_false_alarm, FIRST_ARMED_EVENT, self._should_test_rate()
            )
            if result.alarm is not None:
                alerts += self._incident_tracker.process_alarm(result.alarm)
            blocks = blocks[result.processed_block_count :]
        return alerts

    def _should_test_rate(self) -> bool:
        """Return whether the policy reports the baseline, and the seasonality or the model predicts the rate."""
        overdispersion = self._scan.rate_overdispersion
        if BASELINE_POSITION not in self._policy.positions or not overdispersion.has_enough_samples:
            return False
        if self._seasonality:
            return self._seasonality.observed_weeks >= MIN_WEEKS_FOR_RATE_TEST
        return overdispersion.fits_model

    def _compute_events_per_false_alarm(self, stream_start_times: Floats) -> float:
        """Return this stream's budget. A budget in seconds is shared by the streams that began before this round."""
        seconds = self._policy.seconds_per_false_alarm
        if not seconds:
            return max(self._policy.events_per_false_alarm, MIN_EVENTS_PER_ALARM)
        stream_count = max(int(np.sum(stream_start_times <= self._round_ends[-1])), 1)
        event_count = min(seconds * self._events_per_second * stream_count, MAX_EVENTS_PER_FALSE_ALARM)
        rounded_count = float(f"{event_count:.1e}")  # two significant digits, so that cached thresholds are reused
        return max(rounded_count, MIN_EVENTS_PER_ALARM)

    def _finish_round(self) -> list[Alert]:
        """Update all estimates from the round that ends with the last block, and review the open incident."""
        round_begin = self._round_ends[-1]
        round_end = self._last_block_end
        self._update_scan_estimates(round_begin, round_end)
        if self._has_datetimes and self._round_message_times:
            self._seasonality = self._seasonality or WeeklySeasonality(round_begin)
            message_times = np.concatenate(self._round_message_times)
            self._seasonality.update_estimate(message_times, self._get_at_risk_bounds(round_begin, round_end))
        self._round_message_times = []

        self._round_ends.append(round_end)
        retained_rounds = len(self._round_ends) - 1
        retained_duration = max(round_end - self.oldest_required_time, MIN_DURATION)
        self._events_per_second = retained_rounds * ROUND_EVENTS / retained_duration
        return self._incident_tracker.review_incident(round_end, self._event_count)

    def _update_scan_estimates(self, round_begin: float, round_end: float) -> None:
        scan = self._scan
        is_warming_up = not len(scan.blocks)
        if is_warming_up:
            if self._history.model.terms:
                event_indices = self._select_events(round_begin, round_end)
                scan.fit_initial_coefficients(MessageBatch.from_events(self._timeline, event_indices))
        elif self._event_count >= FIRST_ARMED_EVENT:
            scan.update_estimates(self._event_count - OVERDISPERSION_DELAY_EVENTS)
        else:
            scan.update_estimates(self._event_count)
            is_last_unarmed_round = self._event_count >= FIRST_ARMED_EVENT - ROUND_EVENTS
            if is_last_unarmed_round:
                scan.reset_spurious_overdispersion()
