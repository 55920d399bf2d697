"""Expresses the change in a term's effect as an observed and an expected value that a user can interpret."""

import math
from typing import NamedTuple

import numpy as np

from remwatch.engine.detection.base import EffectSize
from remwatch.engine.detection.score_residuals import MessageBatch
from remwatch.engine.model.effects import Family
from remwatch.engine.model.terms import Term
from remwatch.engine.runtime.arrays import Floats
from remwatch.engine.runtime.jit import kernel, subroutine
from remwatch.engine.state.statistic_kernels import fill_rates

# The candidate measures of a statistic, most interpretable first.
PATTERN_PROPORTION = 0  # the proportion of messages that show the term's pattern
ABOVE_AVERAGE_PROPORTION = 1  # the proportion in which the statistic exceeds its mean over the risk set
MEAN_STATISTIC = 2
MEASURE_COUNT = 3
# The first measure is used whose standardized change falls short of the largest by at most this fraction.
MAX_RELATIVE_SHORTFALL = 0.6

# Messages are sampled evenly, so that at most about this many state rows are read.
MAX_ROWS_READ = 20_000_000
MIN_SAMPLED_MESSAGES = 100
MAX_SAMPLED_MESSAGES = 1500

# An event shows the pattern of a rank term at rank 1, and that of a count term from half an event on.
MIN_PATTERN_INVERSE_RANK = 0.99
MIN_PATTERN_COUNT = 0.5


class _Pattern(NamedTuple):
    """An event shows the pattern if its statistic is at least `threshold`. `description` is a verb phrase."""

    threshold: float
    description: str


def measure_effect_size(
    term_index: int, reference: MessageBatch, changed: MessageBatch, coefficients: Floats, sign: float
) -> EffectSize:
    """Return the most interpretable measure that shows the change with `sign` in the term `term_index`.

    The expected value is the model's prediction for `changed` at `coefficients`, plus its mean error on `reference`.
    """
    term = changed.timeline.model.terms[term_index]
    pattern = _get_pattern(term)
    reference_observed, reference_predicted = _measure_messages(reference, term_index, pattern.threshold, coefficients)
    changed_observed, changed_predicted = _measure_messages(changed, term_index, pattern.threshold, coefficients)
    observed = changed_observed.mean(axis=0)
    expected = changed_predicted.mean(axis=0) + (reference_observed - reference_predicted).mean(axis=0)

    standard_deviations = np.maximum((changed_observed - changed_predicted).std(axis=0), 1e-12)
    standardized_changes = sign * (observed - expected) / standard_deviations
    for proportion in (PATTERN_PROPORTION, ABOVE_AVERAGE_PROPORTION):
        if not 0 < expected[proportion] < 1:
            standardized_changes[proportion] = 0.0
    largest = standardized_changes.max()
    selected = int(np.argmax(standardized_changes >= largest - abs(largest) * MAX_RELATIVE_SHORTFALL))

    if selected == MEAN_STATISTIC:
        return EffectSize("mean", term.label, observed[selected], expected[selected])
    description = "are of that kind (in a pair above average)"
    if selected == PATTERN_PROPORTION:
        description = pattern.description
    return EffectSize("share", description, observed[selected], expected[selected])


def _get_pattern(term: Term) -> _Pattern:
    """Return the pattern of `term`. Its threshold is infinite if the term's statistic does not identify one."""
    factor, *other_factors = term.factors
    effect = factor.effect
    if other_factors or not effect.pattern or factor.scaling not in ("none", "log"):
        return _Pattern(math.inf, "")
    threshold = MIN_PATTERN_INVERSE_RANK if effect.family is Family.RANK else MIN_PATTERN_COUNT
    if factor.scaling == "log":
        threshold = math.log1p(threshold)
    has_finite_memory = min(factor.memory) < math.inf
    description = effect.pattern.format(
        past="a recent" if has_finite_memory else "an earlier", variable=factor.variable
    )
    return _Pattern(threshold, description)


def _measure_messages(
    messages: MessageBatch, term_index: int, threshold: float, coefficients: Floats
) -> tuple[Floats, Floats]:
    """Return the observed and the predicted measures of a sample of `messages`, each with shape (sample, measures)."""
    timeline = messages.timeline
    rows_per_message = int(timeline.spells.take(messages.spell_indices)["row_count"].mean()) + 1
    affordable_count = max(MIN_SAMPLED_MESSAGES, MAX_ROWS_READ // rows_per_message)
    sample_size = min(messages.message_count, MAX_SAMPLED_MESSAGES, affordable_count)
    sample = np.arange(sample_size) * messages.message_count // sample_size
    event_values = timeline.observed.take(messages.event_indices)[:, term_index].copy()
    values_per_message = np.split(event_values, messages.starts[1:])

    all_coefficients = timeline.model.append_offset_coefficients(coefficients)
    observed = np.empty((sample_size, MEASURE_COUNT))
    predicted = np.empty((sample_size, MEASURE_COUNT))
    for index, risk_set in enumerate(timeline.generate_risk_sets(messages.spell_indices[sample])):
        _measure_message(
            np.ascontiguousarray(risk_set.columns),
            np.ascontiguousarray(risk_set.dyad_counts),
            all_coefficients,
            term_index,
            threshold,
            values_per_message[sample[index]],
            np.empty(len(risk_set.dyad_counts)),
            observed[index],
            predicted[index],
        )
    return observed, predicted


@kernel
def _measure_message(
    columns: Floats,
    dyad_counts: Floats,
    coefficients: Floats,
    term_index: int,
    threshold: float,
    event_values: Floats,
    rates: Floats,
    observed: Floats,
    predicted: Floats,
) -> None:
    """Write the measures of one message to `observed`, and their expectation over its risk set to `predicted`.

    Args:
        columns: Shape (columns, rows). The risk set, whose first columns are the statistics.
        dyad_counts: Shape (rows,). The number of dyads that share each row.
        coefficients: Shape (statistics,), with 1 for offsets.
        term_index: The statistic to measure.
        threshold: The value from which the statistic shows the pattern.
        event_values: Shape (events,). The statistic of each of the message's events.
        rates: Shape (rows,). Scratch space.
        observed: Shape (measures,). Output.
        predicted: Shape (measures,). Output.
    """
    row_values = columns[term_index]
    value_sum = 0.0
    dyad_count = 0.0
    for row in range(len(dyad_counts)):
        if dyad_counts[row] != 0.0:  # an unused row may hold NaN
            value_sum += dyad_counts[row] * row_values[row]
        dyad_count += dyad_counts[row]
    average = value_sum / dyad_count
    fill_rates(columns, coefficients, rates)
    _compute_weighted_measures(row_values, rates, threshold, average, predicted)
    no_weights = rates[:0]
    _compute_weighted_measures(event_values, no_weights, threshold, average, observed)


@subroutine
def _compute_weighted_measures(
    values: Floats, weights: Floats, threshold: float, average: float, measures: Floats
) -> None:
    """Write the measures of `values` to `measures`. If `weights` is empty, all values have equal weight."""
    pattern_weight = 0.0
    above_average_weight = 0.0
    weighted_sum = 0.0
    total_weight = 0.0
    for index in range(len(values)):
        weight = weights[index] if len(weights) else 1.0
        if values[index] >= threshold:
            pattern_weight += weight
        if values[index] > average + 1e-9:
            above_average_weight += weight
        if weight != 0.0:
            weighted_sum += weight * values[index]
        total_weight += weight
    measures[PATTERN_PROPORTION] = pattern_weight / total_weight
    measures[ABOVE_AVERAGE_PROPORTION] = above_average_weight / total_weight
    measures[MEAN_STATISTIC] = weighted_sum / total_weight
