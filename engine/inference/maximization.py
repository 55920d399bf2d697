"""Maximizes a likelihood with few exact evaluations, or diagnoses why it has no unique maximum."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from remwatch.engine.inference.fit_status import FitStatus, NoEstimateError
from remwatch.engine.inference.likelihood import Evaluation, Likelihood
from remwatch.engine.inference.newton import Iterate, NewtonSolver, Objective
from remwatch.engine.runtime.arrays import Flags, Floats
from remwatch.engine.summation.base import CONVERGENCE_TOLERANCE

# The subsampled likelihood is maximized to this Newton decrement before the first exact evaluation.
SUBSAMPLED_TOLERANCE = 1e-3
MAX_CORRECTIONS = 3
# The error of a log Bayes factor is at most about the event count times the relative error of the information.
MAX_LOG_BF_ERROR = 0.003
# A squared step length above this multiple of the decrement suggests separation.
SUSPECT_STEP_PER_DECREMENT = 1e3
# A variance below this multiple of the squared mean is rounding error.
MIN_RELATIVE_VARIANCE = 1e-13
# In a diagnosis, terms are named from this variance inflation factor on.
MIN_NAMED_VARIANCE_INFLATION = 1e4


class _SubsampledResult(NamedTuple):
    iterate: Iterate
    is_maximum: bool  # if false, `iterate` is an exact evaluation from which to continue


@np.errstate(all="ignore")  # the line search rejects steps that overflow
def maximize_likelihood(likelihood: Likelihood, start: Floats | None, labels: Sequence[str]) -> Iterate:
    """Return the maximum of `likelihood`, whose terms have `labels`.

    `start` is an initial guess, such as the coefficients of an adjacent window. It affects only the running time.

    Raises:
        NoEstimateError: There is no unique finite maximum. The detail names the responsible terms.
    """
    event_count = likelihood.event_count
    zeros = np.zeros(len(labels))
    subsampled = likelihood.subsample_spells()
    null_iterate = Iterate.from_evaluation((subsampled or likelihood).evaluate(zeros))
    if subsampled is not None and not _is_well_conditioned(null_iterate, event_count):
        subsampled = None  # it may have missed the only spells in which a term varies
        null_iterate = Iterate.from_evaluation(likelihood.evaluate(zeros))
    _check_identifiable(null_iterate, event_count, labels)
    solver = NewtonSolver(event_count, null_iterate.evaluation.information)

    iterate = null_iterate
    if start is not None:
        warm_start = Iterate.from_evaluation((subsampled or likelihood).evaluate(start))
        is_improvement = warm_start.evaluation.loglik > null_iterate.evaluation.loglik
        if is_improvement and _is_well_conditioned(warm_start, event_count):
            iterate = warm_start
    if subsampled is not None:
        iterate, is_maximum = _maximize_by_subsampling(solver, likelihood, subsampled, iterate)
        if is_maximum:
            return iterate
        if not _is_well_conditioned(iterate, event_count):
            iterate = Iterate.from_evaluation(likelihood.evaluate(zeros))

    tolerance = likelihood.timeline.summation.min_newton_decrement
    iterate = _maximize_objective(solver, likelihood.evaluate, iterate, tolerance)
    if solver.is_separated(iterate):
        failure = FitStatus.SEPARATION
    elif not iterate.is_converged(tolerance):
        failure = FitStatus.NO_CONVERGENCE
    else:
        return iterate
    raise NoEstimateError(failure, _format_inflated_terms(iterate, solver.reference_information, labels))


def _maximize_by_subsampling(
    solver: NewtonSolver, exact: Likelihood, subsampled: Likelihood, start: Iterate
) -> _SubsampledResult:
    """Maximize `subsampled` from `start`, correcting it with evaluations of `exact`, usually one or two."""
    approximate = _maximize_objective(solver, subsampled.evaluate, start, SUBSAMPLED_TOLERANCE).evaluation
    tolerance = exact.timeline.summation.min_newton_decrement
    for _ in range(MAX_CORRECTIONS):
        exact_iterate = Iterate.from_evaluation(exact.evaluate(approximate.coefficients))
        if not _is_well_conditioned(exact_iterate, exact.event_count):
            break
        if exact_iterate.is_converged(tolerance) or solver.is_separated(exact_iterate):
            break
        objective = _build_corrected_objective(subsampled, approximate, exact_iterate.evaluation)
        maximum = _maximize_objective(solver, objective, exact_iterate, tolerance)
        if solver.is_separated(maximum) or not maximum.is_converged(tolerance):
            break
        # Only the change in the information is approximated, about as accurately as the information itself was.
        subsampling_error = _compute_information_distance(exact_iterate, approximate)
        information_change = _compute_information_distance(exact_iterate, maximum.evaluation)
        if subsampling_error * information_change * exact.event_count < MAX_LOG_BF_ERROR:
            return _SubsampledResult(maximum, is_maximum=True)
        approximate = subsampled.evaluate(maximum.evaluation.coefficients)
    return _SubsampledResult(exact_iterate, is_maximum=False)


def _maximize_objective(solver: NewtonSolver, objective: Objective, start: Iterate, tolerance: float) -> Iterate:
    """Maximize `objective` to `tolerance`, and to full precision if the result suggests separation."""
    iterate = solver.maximize(objective, start, tolerance)
    may_be_separated = solver.compute_squared_step_length(iterate) > SUSPECT_STEP_PER_DECREMENT * iterate.decrement
    if tolerance > CONVERGENCE_TOLERANCE and may_be_separated:
        return solver.maximize(objective, iterate, CONVERGENCE_TOLERANCE)
    return iterate


def _build_corrected_objective(subsampled: Likelihood, approximate: Evaluation, exact: Evaluation) -> Objective:
    """Return `subsampled` plus the quadratic that turns its evaluation `approximate` into `exact`."""
    gradient_error = exact.gradient - approximate.gradient
    information_error = exact.information - approximate.information

    def evaluate(coefficients: Floats) -> Evaluation:
        uncorrected = subsampled.evaluate(coefficients)
        displacement = coefficients - exact.coefficients
        gradient_decrease = information_error @ displacement
        correction = float((gradient_error - gradient_decrease / 2) @ displacement)
        return Evaluation(
            coefficients,
            uncorrected.loglik - approximate.loglik + exact.loglik + correction,
            uncorrected.gradient + gradient_error - gradient_decrease,
            uncorrected.information + information_error,
        )

    return evaluate


def _compute_information_distance(iterate: Iterate, other: Evaluation) -> float:
    """Return sqrt(trace(R R)) for R = inverse(A) (B - A), with A the information at `iterate` and B that of `other`."""
    relative_difference = iterate.covariance @ (other.information - iterate.evaluation.information)
    return math.sqrt(abs(np.sum(relative_difference * relative_difference.T)))


def _flag_constant_terms(evaluation: Evaluation, event_count: int) -> Flags:
    return evaluation.information.diagonal() <= MIN_RELATIVE_VARIANCE * evaluation.gradient**2 / event_count


def _is_well_conditioned(iterate: Iterate, event_count: int) -> bool:
    if iterate.is_singular or not iterate.evaluation.is_finite:
        return False
    return not _flag_constant_terms(iterate.evaluation, event_count).any()


def _check_identifiable(null_iterate: Iterate, event_count: int, labels: Sequence[str]) -> None:
    """Raise `NoEstimateError` unless the information at zero coefficients is finite and has full rank."""
    evaluation = null_iterate.evaluation
    if not evaluation.is_finite:
        raise NoEstimateError(FitStatus.NOT_FINITE)
    is_constant = _flag_constant_terms(evaluation, event_count)
    if is_constant.any():
        raise NoEstimateError(FitStatus.CONSTANT_TERM, ", ".join(compress(labels, is_constant)))
    if null_iterate.is_singular:
        collinear_terms = _format_inflated_terms(null_iterate, evaluation.information, labels)
        raise NoEstimateError(FitStatus.COLLINEAR_TERMS, collinear_terms)


def _format_inflated_terms(iterate: Iterate, null_information: Floats, labels: Sequence[str]) -> str:
    """Return the `labels` of the terms whose variance at `iterate` is most inflated relative to `null_information`."""
    log_inflations = np.nan_to_num(np.log(np.abs(iterate.covariance.diagonal() * null_information.diagonal())))
    largest = log_inflations.max()
    threshold = min(largest, max(largest / 2, math.log(MIN_NAMED_VARIANCE_INFLATION)))
    return ", ".join(compress(labels, log_inflations >= threshold))
