"""Checks of a fitted model: its predictions, its residuals, simulations from it, and its event counts by actor."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from remwatch.batch.check_results import Checks, CheckSection, SegmentResiduals
from remwatch.batch.data_checks import Check, run_data_checks
from remwatch.batch.dataset import ModelDataset
from remwatch.engine.data.period import Period
from remwatch.engine.errors import InputError
from remwatch.engine.inference import diagnostics
from remwatch.engine.inference.fit import Fit, fit_period
from remwatch.engine.inference.likelihood import Likelihood, build_likelihood
from remwatch.engine.model.formula import parse_formula
from remwatch.engine.model.opcodes import RECEIVER, SENDER
from remwatch.engine.runtime.arrays import Floats, Ints
from remwatch.engine.simulation.goodness_of_fit import MotifSimulation
from remwatch.engine.summation.base import ActorSums
from remwatch.formatting.values import format_timestamp, pluralize_count
from remwatch.progress import show_progress, track_progress

HELD_OUT_PROPORTION = 0.2
MIN_PREDICTED_EVENTS = 200
MAX_PREDICTED_EVENTS = 2000
PREDICTION_COST_PER_ROW = 5  # in reads of one row of statistics
TAIL_PROBABILITY = 0.025  # on each side of a check's interval
MAX_LISTED_ACTORS_PER_ROLE = 5

_MIN_EXPECTED_COUNT = 1e-300  # keeps the deviance finite
_MIN_LISTED_DEVIANCE = 1e-9
_ROLE_REMARKS = {SENDER: "as sender", RECEIVER: "as receiver"}
_MODELED_ROLES = {"choice": (RECEIVER,), "rate": (SENDER,)}  # Other likelihoods model both.


@show_progress("Checking")
def run_checks(dataset: ModelDataset, fit: Fit, simulation_count: int, seed: int) -> Checks:
    """Check the events of `dataset`, and its `fit` if that has an estimate.

    `simulation_count` histories are simulated from the fit, with the random `seed`.
    """
    sections = [CheckSection("data", "The events as they were read.", list(run_data_checks(dataset)))]
    residuals = None
    if fit.is_ok:
        likelihood = build_likelihood(dataset.history.timeline, dataset.observation_period)
        coefficients = _get_term_coefficients(dataset, fit)
        residuals = SegmentResiduals(*diagnostics.sum_residuals_by_segment(likelihood, coefficients))
        sections.append(_check_predictions(dataset, likelihood, fit))
        sections.append(_check_residuals(dataset, residuals))
        sections.extend(_run_risk_set_checks(dataset, likelihood, coefficients, simulation_count, seed))
    else:
        sections.append(CheckSection("model", f"It cannot be fitted: {fit.status}. {fit.advice}", []))
    return Checks(
        pa.concat_tables(section.table for section in sections),
        dataset.build_notes() + [section.explanation for section in sections if not section.checks],
        period=dataset.observation_period,
        sections=tuple(sections),
        residuals=residuals,
        has_datetimes=dataset.has_datetimes,
    )


def _get_term_coefficients(dataset: ModelDataset, fit: Fit) -> Floats:
    """Return the estimates of `fit` without the baseline."""
    return fit.estimates[1:] if dataset.model.has_baseline else fit.estimates


def _run_risk_set_checks(
    dataset: ModelDataset, likelihood: Likelihood, coefficients: Floats, simulation_count: int, seed: int
) -> Iterator[CheckSection]:
    """Yield the checks by simulation and by actor. They need more distinct rows than a fit, and may exceed a limit."""
    if not dataset.history.plan.supports(ActorSums):
        reason = "These checks, and those by simulation, need the whole risk set."
        yield CheckSection("actors", f"Not checked. {reason}", [])
        return
    try:
        if simulation_count:
            yield _check_simulations(dataset, likelihood, coefficients, simulation_count, seed)
        yield _check_actor_counts(dataset, coefficients)
    except InputError as error:
        yield CheckSection("actors", f"Not checked. {error}", [])


def _check_predictions(dataset: ModelDataset, likelihood: Likelihood, whole_period_fit: Fit) -> CheckSection:
    """Score the prediction of the last events from a fit of the earlier ones."""
    timeline = likelihood.timeline
    times = timeline.get_event_times(likelihood.event_indices)
    split_time = float(times[int(len(times) * (1 - HELD_OUT_PROPORTION))])
    split_text = format_timestamp(split_time, dataset.has_datetimes)
    training_period = replace(dataset.observation_period, end=split_time, includes_end=False)
    fit = fit_period(timeline, training_period, whole_period_fit)
    if not fit.is_ok:
        return CheckSection("prediction", f"The events before {split_text} cannot be fitted: {fit.status}.", [])

    held_out_indices = likelihood.event_indices[times >= split_time]
    affordable_count = diagnostics.MAX_ROWS_READ // (PREDICTION_COST_PER_ROW * timeline.row_count + 1)
    max_event_count = min(MAX_PREDICTED_EVENTS, max(MIN_PREDICTED_EVENTS, affordable_count))
    event_indices = held_out_indices[:: math.ceil(len(held_out_indices) / max_event_count)]
    scores = diagnostics.score_predictions(timeline, _get_term_coefficients(dataset, fit), event_indices)
    reference = _score_frequency_model(dataset, training_period, event_indices)

    remark = f"{scores.uniform_log_score:.2f} by chance"
    checks = [Check("log score", scores.log_score, reference.log_score, remark=remark)]
    for index, cutoff in enumerate(diagnostics.RECALL_CUTOFFS):
        checks.append(Check(f"recall at {cutoff}", scores.recall[index], reference.recall[index]))
    explanation = (
        f"Who interacts in {len(event_indices):,} of the {pluralize_count(len(held_out_indices), 'event')} from "
        f"{split_text} on, by a fit of the earlier ones. Expected is what past frequency alone achieves. "
        "Higher is better."
    )
    return CheckSection("prediction", explanation, checks)


def _score_frequency_model(
    dataset: ModelDataset, training_period: Period, event_indices: Ints
) -> diagnostics.PredictionScores:
    """Score the predictions of a model whose only term is the log of the past number of events."""
    effect = "outdegree_sender" if dataset.model.likelihood == "rate" else "inertia"
    terms = parse_formula(f"{effect}(scaling='log', weighted=FALSE)")
    timeline = dataset.replay_history(replace(dataset.model, formula_terms=terms, cluster=None)).timeline
    estimates = _get_term_coefficients(dataset, fit_period(timeline, training_period))
    return diagnostics.score_predictions(timeline, np.nan_to_num(estimates, nan=1.0), event_indices)


def _check_residuals(dataset: ModelDataset, residuals: SegmentResiduals) -> CheckSection:
    """Compare each effect's largest residual with a limit that is Bonferroni-corrected for the number of segments."""
    segment_count = len(residuals.z_scores)
    limit = NormalDist().inv_cdf(1 - TAIL_PROBABILITY / segment_count)
    checks = []
    for effect, z_scores in zip(dataset.model.effects, residuals.z_scores.T, strict=True):
        segment = int(np.abs(z_scores).argmax())
        begin = format_timestamp(residuals.bounds[segment], dataset.has_datetimes)
        end = format_timestamp(residuals.bounds[segment + 1], dataset.has_datetimes)
        checks.append(Check(effect, z_scores[segment], 0, -limit, limit, f"{begin} to {end}"))
    explanation = (
        f"Observed less expected statistics in standard errors, in the worst of {segment_count} parts of the history."
    )
    return CheckSection("residuals", explanation, checks)


def _check_simulations(
    dataset: ModelDataset, likelihood: Likelihood, coefficients: Floats, simulation_count: int, seed: int
) -> CheckSection:
    """Compare the observed motif counts with those of simulated histories."""
    simulation = MotifSimulation(
        dataset.history, dataset.population, dataset.events, likelihood.event_indices, simulation_count
    )
    generators = np.random.default_rng(seed).spawn(simulation_count)
    simulated_counts = [
        simulation.simulate_counts(coefficients, generator)
        for generator in track_progress(generators, "Simulating", simulation_count)
    ]
    checks = []
    for motif, observed_count in simulation.observed_counts.items():
        counts = [counts_by_motif[motif] for counts_by_motif in simulated_counts]
        low, high = np.quantile(counts, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], method="inverted_cdf")
        remark = ""
        if observed_count > high:
            remark = "the model makes too few"
        elif observed_count < low:
            remark = "the model makes too many"
        checks.append(Check(motif, observed_count, float(np.mean(counts)), low, high, remark))
    explanation = (
        f"The last {pluralize_count(simulation.event_count, 'event')}, beside "
        f"{pluralize_count(simulation_count, 'simulation')} of who interacts at their times."
    )
    return CheckSection("simulation", explanation, checks)


def _check_actor_counts(dataset: ModelDataset, coefficients: Floats) -> CheckSection:
    """List the actors whose event counts deviate most. An undirected network has one count for both roles."""
    model = replace(dataset.model, cluster=None)
    observed_counts: dict[str, Floats] = {}  # by the remark that names the role
    expected_counts: dict[str, Floats] = {}
    for role in _MODELED_ROLES.get(model.likelihood, (SENDER, RECEIVER)):
        history = dataset.replay_history(model, [role])
        likelihood = build_likelihood(history.timeline, dataset.observation_period)
        observed, expected = diagnostics.count_events_by_actor(likelihood, coefficients, role)
        remark = _ROLE_REMARKS[role] if model.directed else ""
        observed_counts[remark] = observed_counts.get(remark, 0) + observed
        expected_counts[remark] = expected_counts.get(remark, 0) + np.maximum(expected, _MIN_EXPECTED_COUNT)
    actor_ids = history.actor_index.get_names()
    checks: list[Check] = []
    for remark, observed in observed_counts.items():
        checks.extend(_find_largest_deviations(actor_ids, observed, expected_counts[remark], remark))
    return CheckSection("actors", "Those whose numbers of events are furthest from what the model expects.", checks)


def _find_largest_deviations(actor_ids: list[str], observed: Floats, expected: Floats, remark: str) -> Iterator[Check]:
    """Yield the actors with the largest Poisson deviance between their `observed` and `expected` counts."""
    deviances = observed * np.log(np.where(observed > 0, observed / expected, 1)) - observed + expected
    for actor in np.argsort(-deviances, kind="stable")[:MAX_LISTED_ACTORS_PER_ROLE]:
        if deviances[actor] > _MIN_LISTED_DEVIANCE:
            yield Check(actor_ids[actor], observed[actor], expected[actor], remark=remark)
