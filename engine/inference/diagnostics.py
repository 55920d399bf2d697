"""Diagnostics of a fitted model: predictive accuracy and summaries of residuals."""

import math
from typing import NamedTuple

import numpy as np

from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.likelihood import Likelihood
from remwatch.engine.inference.residuals import compute_event_residuals, compute_expected_by_actor, sum_by_group
from remwatch.engine.runtime.arrays import Floats, Ints

RECALL_CUTOFFS = (1, 5, 10, 100)
# A check that would read more rows of statistics than this uses a sample.
MAX_ROWS_READ = 100_000_000

_RESIDUAL_SEGMENT_COUNT = 10
_LOG_RATE_TOLERANCE = 1e-9  # log rates that differ by no more than this are tied
_MIN_STANDARD_ERROR = 1e-9


class PredictionScores(NamedTuple):
    """How well a model predicts the dyad of an event, given that an event occurs, averaged over events.

    Attributes:
        log_score: The log probability of the observed dyad.
        uniform_log_score: The log score if all dyads at risk were equally likely.
        recall: For each k in `RECALL_CUTOFFS`, the probability that the observed dyad is among the k with the highest
            rates, with ties broken at random.
    """

    log_score: float
    uniform_log_score: float
    recall: Floats


def score_predictions(timeline: Timeline, coefficients: Floats, event_indices: Ints) -> PredictionScores:
    """Score the prediction of each event in `event_indices` from the history before it."""
    observed_log_rates = timeline.observed.take(event_indices) @ timeline.model.append_offset_coefficients(coefficients)
    risk_sets = timeline.generate_risk_sets(timeline.find_event_spells(event_indices))
    log_scores = []
    uniform_log_scores = []
    recalls = []
    for observed_log_rate, risk_set in zip(observed_log_rates, risk_sets, strict=True):
        is_at_risk = risk_set.dyad_counts > 0
        dyad_counts = risk_set.dyad_counts[is_at_risk]
        log_rate_ratios = risk_set.compute_log_rates(coefficients)[is_at_risk] - observed_log_rate

        max_log_ratio = log_rate_ratios.max()
        log_scores.append(-max_log_ratio - math.log(dyad_counts @ np.exp(log_rate_ratios - max_log_ratio)))
        uniform_log_scores.append(-math.log(dyad_counts.sum()))

        higher_count = dyad_counts @ (log_rate_ratios > _LOG_RATE_TOLERANCE)
        tied_count = max(dyad_counts @ (np.abs(log_rate_ratios) <= _LOG_RATE_TOLERANCE), 1.0)
        recalls.append(np.clip((np.array(RECALL_CUTOFFS) - higher_count) / tied_count, 0, 1))
    return PredictionScores(float(np.mean(log_scores)), float(np.mean(uniform_log_scores)), np.mean(recalls, axis=0))


def sum_residuals_by_segment(likelihood: Likelihood, coefficients: Floats) -> tuple[Floats, Floats]:
    """Sum the score residuals in up to ten segments with equal numbers of events.

    Returns:
        The segments' bounds, of shape (segments + 1,), and the sums divided by their standard errors, of shape
        (segments, effects).
    """
    timeline = likelihood.timeline
    residuals = compute_event_residuals(likelihood, coefficients)
    if not timeline.model.has_baseline:
        residuals = residuals[:, 1:]  # column 0 belongs to the baseline
    times = timeline.get_event_times(likelihood.event_indices)
    first_events = np.arange(_RESIDUAL_SEGMENT_COUNT) * len(times) // _RESIDUAL_SEGMENT_COUNT
    start_times = np.unique(times[first_events])
    segment_indices = start_times.searchsorted(times, "right") - 1

    sums = sum_by_group(segment_indices, residuals, len(start_times))
    standard_errors = np.sqrt(sum_by_group(segment_indices, residuals**2, len(start_times)))
    bounds = np.append(start_times, times[-1])
    return bounds, sums / np.maximum(standard_errors, _MIN_STANDARD_ERROR)


def count_events_by_actor(likelihood: Likelihood, coefficients: Floats, role: int) -> tuple[Floats, Floats]:
    """Return each actor's observed and expected number of events in `role`, by actor index.

    An undirected event counts for its lower actor index as the sender, and for the higher one as the receiver.
    """
    timeline = likelihood.timeline
    subsampled_likelihood = None
    if timeline.spells.take(likelihood.spells)["row_count"].sum() > MAX_ROWS_READ:
        subsampled_likelihood = likelihood.subsample_spells()
    expected_sums = compute_expected_by_actor(subsampled_likelihood or likelihood, coefficients, role)[0]
    expected_counts = expected_sums[:, 0]

    event_actors = timeline.events.take(likelihood.event_indices)["actors"]
    if not timeline.model.directed:
        event_actors = np.sort(event_actors, axis=1)
    observed_counts = np.bincount(event_actors[:, role], minlength=len(expected_counts))
    return observed_counts.astype(np.float64), expected_counts
