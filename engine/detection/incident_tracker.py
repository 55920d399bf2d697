"""Turns the scan's alarms into incidents, so that one change fires once, is updated, and resolves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from remwatch.engine.data.interval_sets import IntervalSet
from remwatch.engine.detection.alert_builder import build_firing_alert
from remwatch.engine.detection.base import BASELINE_POSITION, Alert, AlertPolicy
from remwatch.engine.detection.block_statistics import take_last_blocks
from remwatch.engine.detection.change_statistics import Alternative, ChangeStatistics
from remwatch.engine.detection.scan import MAX_REFERENCE_EVENTS, Scan
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.inference.bayes_factor import LOG_BF_CHANGE_THRESHOLD
from remwatch.engine.runtime.arrays import Floats, Records

# These three count the events since an incident's last alarm.
MIN_EVENTS_BEFORE_REVERSION = 256
FOLLOW_UP_AFTER_EVENTS = 768
RESOLVE_AFTER_EVENTS = 2560

# An effect has reverted if, over this many recent events, it is closer to its old value than to its changed value by
# the given number of standard errors, and no effect differs from its old value by the given z.
REVERSION_TEST_EVENTS = 1024
REVERSION_STANDARD_ERRORS = 1.5
MAX_REVERTED_Z = 3

# At the follow-up, another effect becomes the leading one only if its chi-squared is larger by this much.
LEADING_EFFECT_HYSTERESIS = 6.0
# An effect other than the leading one has changed if its z given the leading effect, or its z as a fraction of the
# leading effect's, exceeds these values.
MIN_CONDITIONAL_Z = 4.0
MIN_Z_RATIO = 0.85
# Two alarms have the same cause if the absolute cosine between their z vectors reaches this value.
MIN_RELATED_COSINE = 0.85


@dataclass
class Incident:
    """An open incident.

    Attributes:
        reference_blocks: The blocks before the onset.
        leading_position: The position of the effect that best explains the change.
        coefficient_change: The estimated change of that effect.
        last_alarm_z_scores: Shape (effects,).
        last_alert: None while the policy has suppressed all alerts of the incident.
        awaits_follow_up: Whether the incident has had only its first alarm, and no re-estimate with more events yet.
    """

    reference_blocks: Records
    leading_position: int
    coefficient_change: float
    last_alarm_z_scores: Floats
    last_alarm_event: int
    last_alert: Alert | None = None
    awaits_follow_up: bool = True


class IncidentTracker:
    """Tracks the open incident of a stream, of which there is at most one.

    While an incident is open, the blocks of `scan` start at the onset of its last alarm. Only events in all
    `interval_sets` are used to describe a change.
    """

    def __init__(
        self, history: EventHistory, policy: AlertPolicy, interval_sets: Sequence[IntervalSet], scan: Scan
    ) -> None:
        self._history = history
        self._policy = policy
        self._interval_sets = interval_sets
        self._scan = scan
        self._incident: Incident | None = None

    def process_alarm(self, alternative: Alternative) -> list[Alert]:
        """Open, update or resolve an incident for an alarm that the test of `alternative` raised at the last block."""
        scan = self._scan
        onset = scan.estimate_onset(alternative)
        before = take_last_blocks(scan.blocks[:onset], MAX_REFERENCE_EVENTS)
        after = scan.blocks[onset:]
        time = float(after[-1]["end"])
        event = int(after[-1]["last_event"])
        statistics = scan.compare_blocks(before, after)
        position = int(statistics.compute_chi_squared_per_effect(alternative is Alternative.RATE).argmax())
        is_confirmed = statistics.compute_log_bf(position) < LOG_BF_CHANGE_THRESHOLD
        if not is_confirmed:
            return []
        scan.record_alarm(event)

        alerts = []
        if self._incident is not None:
            if self._has_reverted(self._incident, after):
                return self._resolve_as_reverted(self._incident, after, time, event)
            if not _has_same_cause(self._incident, statistics, position, int(before[-1]["last_event"])):
                alerts += self._resolve_incident(self._incident, time, event)

        if self._incident is None:
            change = float(statistics.coefficient_changes[position])
            self._incident = Incident(before, position, change, statistics.z_scores, event)
        else:
            self._incident.last_alarm_z_scores = statistics.z_scores
            self._incident.last_alarm_event = event
            self._incident.awaits_follow_up = False
        scan.discard_blocks_before(onset)
        return alerts + self._emit_alert(self._incident, statistics, position)

    def review_incident(self, time: float, event: int) -> list[Alert]:
        """Resolve or update the open incident, if the blocks up to `time` and `event` call for that."""
        incident = self._incident
        if incident is None:
            return []
        blocks = self._scan.blocks
        if not len(blocks):  # the scan has restarted after a long gap
            return self._resolve_incident(incident, time, event)

        blocks_since_alarm = blocks[blocks["last_event"] > incident.last_alarm_event]
        events_since_alarm = blocks_since_alarm["event_count"].sum()
        recent_blocks = take_last_blocks(blocks_since_alarm, REVERSION_TEST_EVENTS)
        if events_since_alarm >= MIN_EVENTS_BEFORE_REVERSION and self._has_reverted(incident, recent_blocks):
            return self._resolve_as_reverted(incident, recent_blocks, time, event)
        if events_since_alarm >= RESOLVE_AFTER_EVENTS:
            return self._resolve_incident(incident, time, event)
        if events_since_alarm >= FOLLOW_UP_AFTER_EVENTS and incident.awaits_follow_up:
            return self._follow_up_incident(incident)
        return []

    def _follow_up_incident(self, incident: Incident) -> list[Alert]:
        """Re-estimate the leading effect of `incident` from all blocks since its onset."""
        statistics = self._scan.compare_blocks(incident.reference_blocks, self._scan.blocks)
        chi_squared = statistics.compute_chi_squared_per_effect(incident.leading_position == BASELINE_POSITION)
        chi_squared[incident.leading_position] += LEADING_EFFECT_HYSTERESIS
        incident.leading_position = int(chi_squared.argmax())
        incident.coefficient_change = float(statistics.coefficient_changes[incident.leading_position])
        incident.awaits_follow_up = False
        return self._emit_alert(incident, statistics, incident.leading_position)

    def _has_reverted(self, incident: Incident, recent_blocks: Records) -> bool:
        """Return whether, in `recent_blocks`, the effects are back at their values from before `incident`."""
        statistics = self._scan.compare_blocks(incident.reference_blocks, recent_blocks)
        change = statistics.coefficient_changes[incident.leading_position]
        z = statistics.z_scores[incident.leading_position]
        standard_error = abs(change / z) if z else np.inf
        max_remaining_change = (
            change * np.sign(incident.coefficient_change) + REVERSION_STANDARD_ERRORS * standard_error
        )
        is_closer_to_reference = max_remaining_change < abs(incident.coefficient_change) / 2

        z_scores = statistics.z_scores
        if incident.leading_position != BASELINE_POSITION:
            z_scores = np.delete(z_scores, BASELINE_POSITION)
        return bool(is_closer_to_reference and np.abs(z_scores).max() < MAX_REVERTED_Z)

    def _resolve_as_reverted(self, incident: Incident, recent_blocks: Records, time: float, event: int) -> list[Alert]:
        """Resolve `incident`, and make the blocks before it and `recent_blocks` the scan's reference."""
        self._scan.restore_reference(np.concatenate([incident.reference_blocks, recent_blocks]), event)
        return self._resolve_incident(incident, time, event, has_reverted=True)

    def _resolve_incident(self, incident: Incident, time: float, event: int, has_reverted: bool = False) -> list[Alert]:
        self._incident = None
        if incident.last_alert is None:
            return []
        return [replace(incident.last_alert, state="resolved", time=time, event=event, has_reverted=has_reverted)]

    def _emit_alert(self, incident: Incident, statistics: ChangeStatistics, leading_position: int) -> list[Alert]:
        """Return the firing or updated alert of `incident`, or none if the policy suppresses it.

        A suppressed incident is still tracked, and may fire later.
        """
        position = _select_reported_effect(statistics, leading_position, self._policy.positions)
        if position is None:
            if incident.last_alert is None:
                return []
            position = incident.last_alert.term
        alert = build_firing_alert(self._history, self._interval_sets, statistics, position)
        size = alert.size
        assert size is not None
        if incident.last_alert is not None:
            alert = replace(alert, incident=incident.last_alert.incident, state="updated")
        elif abs(size.observed - size.expected) < self._policy.min_relative_change * abs(size.expected):
            return []
        incident.last_alert = alert
        return [alert]


def _has_same_cause(incident: Incident, statistics: ChangeStatistics, position: int, onset_event: int) -> bool:
    """Return whether an alarm for the effect at `position`, with its onset at `onset_event`, belongs to `incident`."""
    if not statistics.score_overdispersion.fits_model:  # then one cause can move any effects, one after another
        return True
    if position == incident.leading_position or onset_event <= incident.last_alarm_event:
        return True
    previous_z, current_z = incident.last_alarm_z_scores, statistics.z_scores
    min_dot_product = MIN_RELATED_COSINE * np.linalg.norm(previous_z) * np.linalg.norm(current_z)
    return bool(abs(previous_z @ current_z) >= min_dot_product)


def _select_reported_effect(
    statistics: ChangeStatistics, leading_position: int, reported_positions: frozenset[int]
) -> int | None:
    """Return `leading_position` if it is among `reported_positions`, or else the one of those that changed most.

    Returns None if none of them changed by more than its correlation with the leading effect explains.
    """
    if leading_position in reported_positions:
        return leading_position
    z_scores = statistics.z_scores
    leading_z = z_scores[leading_position]
    correlations = np.zeros(len(z_scores))  # the baseline is uncorrelated with the terms
    if leading_position != BASELINE_POSITION:
        term_index = leading_position - 1
        standard_errors = np.sqrt(statistics.score_covariance.diagonal())
        correlations[1:] = statistics.score_covariance[term_index] / standard_errors / standard_errors[term_index]
    conditional_z = np.abs(z_scores - correlations * leading_z) / np.sqrt(np.maximum(1 - correlations**2, 1e-6))
    has_changed = (conditional_z > MIN_CONDITIONAL_Z) | (np.abs(z_scores) > MIN_Z_RATIO * abs(leading_z))
    changed_positions = [position for position in reported_positions if has_changed[position]]
    return max(changed_positions, key=lambda position: abs(z_scores[position]), default=None)
