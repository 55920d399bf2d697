"""Builds the alert for a change that the scan found: estimates before and after it, its size and its contributors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from remwatch.engine.data.interval_sets import IntervalSet
from remwatch.engine.data.period import Period
from remwatch.engine.detection.attribution import rank_contributors
from remwatch.engine.detection.base import BASELINE_POSITION, Alert, EffectSize
from remwatch.engine.detection.block_statistics import ScoreTest, take_last_blocks
from remwatch.engine.detection.change_statistics import ChangeStatistics
from remwatch.engine.detection.effect_size import measure_effect_size
from remwatch.engine.detection.score_residuals import MessageBatch
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.likelihood import select_included_events
from remwatch.engine.runtime.arrays import Floats, Records

# Sizes and contributors are measured against this many events before the onset.
DESCRIPTION_REFERENCE_EVENTS = 2048
MIN_EXPOSURE = 1e-300


class _Change(NamedTuple):
    """The change of one effect, and each message's score for that effect."""

    effect_label: str
    subject: str
    before: float
    after: float
    size: EffectSize
    reference_scores: Floats  # scaled to the number of messages that was expected after the onset
    changed_scores: Floats


def build_firing_alert(
    history: EventHistory, interval_sets: Sequence[IntervalSet], statistics: ChangeStatistics, position: int
) -> Alert:
    """Return the alert for the effect at `position` in the single test `statistics`.

    Only the events of `history` that lie in all `interval_sets` are used.
    """
    timeline = history.timeline
    score_test = statistics.score_test
    blocks_before, blocks_after = np.split(score_test.sums.blocks, [score_test.split])
    reference = _load_messages(timeline, interval_sets, take_last_blocks(blocks_before, DESCRIPTION_REFERENCE_EVENTS))
    changed = _load_messages(timeline, interval_sets, blocks_after)
    sign = 1.0 if statistics.z_scores[position] > 0 else -1.0
    if position == BASELINE_POSITION:
        change = _describe_baseline_change(score_test, reference, changed)
    else:
        change = _describe_term_change(score_test, reference, changed, position - 1, sign)

    contributions = [(reference, -sign * change.reference_scores), (changed, sign * change.changed_scores)]
    actors, dyads = rank_contributors(history, contributions)
    last_block = blocks_after[-1]
    return Alert(
        incident=int(last_block["last_event"]),
        state="firing",
        effect=change.effect_label,
        term=position,
        direction="up" if sign > 0 else "down",
        before=change.before,
        after=change.after,
        log_bf=statistics.compute_log_bf(position),
        time=float(last_block["end"]),
        event=int(last_block["last_event"]),
        onset_time=float(timeline.get_event_times(changed.event_indices[:1])[0]),
        onset_event=int(changed.event_indices[0]) + 1,
        subject=change.subject,
        size=change.size,
        actors=actors,
        dyads=dyads,
    )


def _load_messages(timeline: Timeline, interval_sets: Sequence[IntervalSet], blocks: Records) -> MessageBatch:
    """Return the messages of the last contiguous run of `blocks`, which have a gap where an incident has reverted."""
    run_starts = np.flatnonzero(blocks["begin"][1:] != blocks["end"][:-1]) + 1
    last_run = blocks[run_starts.max(initial=0) :]
    period = Period(last_run[0]["begin"], last_run[-1]["end"], includes_begin=False, includes_end=True)
    return MessageBatch.from_events(timeline, select_included_events(timeline, period, interval_sets))


def _describe_baseline_change(score_test: ScoreTest, reference: MessageBatch, changed: MessageBatch) -> _Change:
    """Describe a change in the rate, whose size is the number of messages in `changed`."""
    count_name = "event_count" if changed.timeline.model.has_baseline else "volume"
    exposure_per_event = float(score_test.sum_before("exposure") / score_test.sum_before(count_name))
    before = -math.log(max(exposure_per_event, MIN_EXPOSURE)) - score_test.sums.log_exposure_unit
    after = before + float(score_test.log_rate_ratio)
    expected_count = changed.message_count * math.exp(before - after)
    return _Change(
        effect_label="baseline",
        subject="",
        before=before,
        after=after,
        size=EffectSize("number", "", changed.message_count, expected_count),
        reference_scores=np.full(reference.message_count, expected_count / reference.message_count),
        changed_scores=np.ones(changed.message_count),
    )


def _describe_term_change(
    score_test: ScoreTest, reference: MessageBatch, changed: MessageBatch, term_index: int, sign: float
) -> _Change:
    """Describe a change with `sign` in the term `term_index`, whose coefficient alone is refitted to `changed`."""
    term = changed.timeline.model.terms[term_index]
    coefficients = score_test.sums.coefficients + score_test.reference_step
    refitted = changed.refit_coefficients(coefficients, np.array([term_index]))

    def compute_weighted_scores(messages: MessageBatch) -> Floats:
        return messages.weights * messages.compute_scores(coefficients).residuals[:, term_index]

    weight_ratio = float(changed.weights.sum() / reference.weights.sum())
    return _Change(
        effect_label=term.label,
        subject=term.subject,
        before=float(coefficients[term_index]),
        after=float(refitted[term_index]),
        size=measure_effect_size(term_index, reference, changed, coefficients, sign),
        reference_scores=weight_ratio * compute_weighted_scores(reference),
        changed_scores=compute_weighted_scores(changed),
    )
