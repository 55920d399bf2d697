"""The contract of the summation strategies and of each capability, checked against the reference implementation.

To test a new strategy, add a `Variant` of it to `VARIANTS`.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import NamedTuple

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.batch.dataset import ModelDataset
from remwatch.engine.data.period import Period
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.inference.fit_status import FitStatus
from remwatch.engine.inference.likelihood import Evaluation, build_likelihood, build_spell_weights
from remwatch.engine.inference.residuals import compute_expected_by_actor
from remwatch.engine.model.opcodes import SENDER
from remwatch.engine.summation.base import ActorSums, Eviction, RowAccess, SpellDesign, SummationStrategy
from remwatch.engine.summation.config import SummationConfig
from remwatch.engine.summation.exact import ExactSummation
from remwatch.engine.summation.factorized import FactorizedSummation
from remwatch.engine.summation.incremental_rows import IncrementalRowSummation
from remwatch.engine.summation.sampled import SampledSummation
from remwatch.engine.summation.selection import build_plan

import reference
from histories import build_full_likelihood, fit_history, load_dataset, replay_dataset
from support import build_case_settings, generate_full_case, lowercase_if_string

# The default error bounds, but incremental summation is used at any size
ALWAYS_INCREMENTAL = SummationConfig(incremental_min_rows=0, incremental_min_events=0)
# No rescaling error, several tasks and checkpoints, and so many draws that sums have a standard error of up to 1%
PRECISE = replace(
    ALWAYS_INCREMENTAL,
    min_checkpoint_spacing=1,
    incremental_max_error_se=0.0,
    factorized_max_error_se=0.0,
    factorized_min_spells_per_task=10,
    min_draws=20_000,
    max_draws=20_000,
    open_spell_relative_length=1,
)
BATCH_STARTS = [5, 6, 20, 30]
FAST_SEED_COUNT = 2
CAPABILITY_SEED_COUNT = 5


@dataclass(frozen=True)
class Variant:
    """A strategy, the random cases that it is tested on, and its tolerances on them."""

    name: str
    strategy: type[SummationStrategy]
    seed_count: int
    has_varying_scales: bool | None = None  # None for cases of either type
    event_count: int = 80
    max_term_count: int = 6
    coefficient_scale: float = 0.1
    loglik_tolerance: float = 1e-9
    derivative_tolerance: float = 1e-6

    @property
    def is_sampled(self):
        return self.strategy is SampledSummation


VARIANTS = [
    Variant("exact", ExactSummation, 10, coefficient_scale=0.002),
    Variant("incremental", IncrementalRowSummation, 25),
    Variant(
        "factorized",
        FactorizedSummation,
        40,
        has_varying_scales=False,
        loglik_tolerance=1e-10,
        derivative_tolerance=1e-7,
    ),
    Variant("factorized-rescaled", FactorizedSummation, 30, has_varying_scales=True),
    Variant("sampled", SampledSummation, 40, event_count=50, max_term_count=4, coefficient_scale=0.002),
]


class Problem(NamedTuple):
    case: reference.Case
    dataset: ModelDataset
    coefficients: np.ndarray


def list_parameters(capability=SummationStrategy, max_seed_count=math.inf):
    """Return (variant, seed) test parameters for the variants whose strategy has `capability`."""
    parameters = []
    for variant in VARIANTS:
        if issubclass(variant.strategy, capability):
            for seed in range(min(variant.seed_count, max_seed_count)):
                marks = [pytest.mark.slow] if seed >= FAST_SEED_COUNT else []
                parameters.append(pytest.param(variant, seed, id=f"{variant.name}-{seed}", marks=marks))
    return parameters


@cache
def generate_problem(variant, seed):
    """Return a random case with random terms among all that the strategy of `variant` supports."""
    rng = np.random.default_rng(seed)
    for case_seed in range(1001 * seed, 1001 * (seed + 1)):
        case = generate_full_case(case_seed, event_count=variant.event_count)
        dataset = load_dataset(**build_case_settings(case))
        term_indices = []
        for index, term in enumerate(dataset.model.formula_terms):
            model = replace(dataset.model, formula_terms=(term,))
            has_permitted_scales = variant.has_varying_scales is not False or not model.has_varying_scales
            if has_permitted_scales and variant.strategy.supports_model(model, dataset.population):
                term_indices.append(index)
        if not term_indices:
            continue
        term_count = max(rng.integers(1, variant.max_term_count + 1, size=2))
        term_indices = rng.permutation(term_indices)[:term_count]
        model = replace(dataset.model, formula_terms=tuple(dataset.model.formula_terms[i] for i in term_indices))
        if variant.has_varying_scales in (None, model.has_varying_scales):
            case.terms = [case.terms[index] for index in term_indices]
            coefficients = rng.normal(0, variant.coefficient_scale, len(term_indices))
            return Problem(case, replace(dataset, model=model), coefficients)
    raise AssertionError(f"The variant {variant.name!r} supports none of the cases of seed {seed}.")


def evaluate_reference(likelihood, spells, coefficients):
    """Return the reference implementation's `Evaluation`. The baseline of the interval likelihood is profiled out."""
    if likelihood != "interval":
        return Evaluation(coefficients, *reference.evaluate_likelihood(likelihood, spells, coefficients))
    event_count = sum(len(spell.events) for spell in spells)
    _, _, information = reference.evaluate_likelihood(likelihood, spells, np.append(0.0, coefficients))
    baseline = math.log(event_count / information[0, 0])
    loglik, gradient, information = reference.evaluate_likelihood(likelihood, spells, np.append(baseline, coefficients))
    profiled = information[1:, 1:] - np.outer(information[0, 1:], information[0, 1:]) / information[0, 0]
    return Evaluation(coefficients, loglik, gradient[1:], profiled)


def assert_evaluations_match(variant, actual, expected, event_count):
    if variant.is_sampled:
        standard_deviations = np.sqrt(np.abs(expected.information.diagonal())) + 1e-3
        assert actual.loglik == pytest.approx(expected.loglik, abs=0.02 * event_count)
        np.testing.assert_allclose((actual.gradient - expected.gradient) / standard_deviations, 0, atol=0.2)
        return
    tolerances = {"rtol": variant.derivative_tolerance, "atol": variant.derivative_tolerance}
    assert actual.loglik == pytest.approx(expected.loglik, rel=variant.loglik_tolerance)
    np.testing.assert_allclose(actual.gradient, expected.gradient, **tolerances)
    np.testing.assert_allclose(actual.information, expected.information, **tolerances)


# All strategies


@pytest.mark.parametrize(("variant", "seed"), list_parameters())
def test_likelihood_matches_reference_for_any_batch_boundaries(variant, seed):
    case, dataset, coefficients = generate_problem(variant, seed)
    spells = case.compute_spells()
    likelihood = build_full_likelihood(replay_dataset(dataset, variant.strategy, PRECISE))
    small_batches = replace(PRECISE, sampled_steps_per_batch=7)
    batched = build_full_likelihood(replay_dataset(dataset, variant.strategy, small_batches, batch_starts=BATCH_STARTS))
    if variant.strategy is IncrementalRowSummation:
        assert likelihood.timeline.summation.is_incremental(likelihood.spells)

    expected = evaluate_reference(case.likelihood, spells, coefficients)
    actual = batched.evaluate(coefficients)

    assert_evaluations_match(variant, actual, expected, likelihood.event_count)
    assert likelihood.evaluate(coefficients).loglik == pytest.approx(actual.loglik, rel=1e-9)
    exact = build_full_likelihood(replay_dataset(dataset))
    tolerance = 1e-6 if variant.is_sampled else 1e-7
    np.testing.assert_allclose(batched.timeline.observed[:], exact.timeline.observed[:], rtol=tolerance, atol=tolerance)
    if not variant.is_sampled:
        assert batched.compute_null_loglik() == pytest.approx(exact.compute_null_loglik())


@pytest.mark.parametrize(("variant", "seed"), list_parameters(max_seed_count=CAPABILITY_SEED_COUNT))
def test_partitions_evaluated_repeatedly_match_sums_of_whole_design(variant, seed):
    _, dataset, coefficients = generate_problem(variant, seed)
    likelihood = build_full_likelihood(replay_dataset(dataset, variant.strategy, PRECISE))
    compute_moments = likelihood.timeline.summation.prepare_sums(likelihood.design)
    for multiplier in (0, 1, -1):
        actual = likelihood.compute_moments(multiplier * coefficients)
        np.testing.assert_allclose(actual, compute_moments(multiplier * coefficients), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(("variant", "seed"), list_parameters(max_seed_count=FAST_SEED_COUNT))
def test_pickling_between_batches_does_not_change_likelihood(variant, seed):
    _, dataset, coefficients = generate_problem(variant, seed)
    expected = build_full_likelihood(replay_dataset(dataset, variant.strategy, batch_starts=[20]))
    history = EventHistory(dataset.model, dataset.population, plan=build_plan(variant.strategy, dataset.model))
    history.add_events(dataset.data.events[:20])

    restored = cloudpickle.loads(cloudpickle.dumps(history))
    restored.reorder_buffer.add_events(history.reorder_buffer.pending_events)  # A pickle omits them.
    restored.add_events(dataset.data.events[20:])
    restored.close()

    assert build_full_likelihood(restored).evaluate(coefficients).loglik == expected.evaluate(coefficients).loglik


# Capabilities


@pytest.mark.parametrize(("variant", "seed"), list_parameters(RowAccess, CAPABILITY_SEED_COUNT))
def test_rates_of_risk_set_rows_sum_to_exact_total_rate(variant, seed):
    _, dataset, coefficients = generate_problem(variant, seed)
    exact = build_full_likelihood(replay_dataset(dataset))
    spells = np.unique(exact.timeline.find_event_spells(exact.event_indices))
    spell_weights = build_spell_weights(np.arange(len(spells)), np.ones(len(spells)))
    design = SpellDesign(spells, spell_weights, np.zeros((len(spells), len(coefficients))))
    expected = exact.timeline.summation.prepare_sums(design)(coefficients)[:, 0, 0]

    risk_sets = replay_dataset(dataset, variant.strategy, PRECISE).timeline.generate_risk_sets(spells)
    actual = [risk_set.dyad_counts @ np.exp(risk_set.compute_log_rates(coefficients)) for risk_set in risk_sets]

    np.testing.assert_allclose(actual, expected, rtol=0.1 if variant.is_sampled else 1e-9)


@pytest.mark.parametrize(("variant", "seed"), list_parameters(ActorSums, CAPABILITY_SEED_COUNT))
def test_expected_events_by_sender_match_reference(variant, seed):
    problems = (generate_problem(variant, problem_seed) for problem_seed in count(3 * seed))
    case, dataset, coefficients = next(problem for problem in problems if problem.case.directed)
    expected = compute_reference_events_by_sender(case, coefficients)
    history = replay_dataset(dataset, variant.strategy, PRECISE, roles=[SENDER])

    sums, _ = compute_expected_by_actor(build_full_likelihood(history), coefficients, SENDER)

    actual = Counter()
    for name, event_count in zip(history.actor_index.get_names(), sums[:, 0], strict=True):
        actual[name] += event_count  # The two modes of a network share names.
    assert +actual == pytest.approx(+expected, rel=1e-7)


def compute_reference_events_by_sender(case, coefficients):
    """Return each sender's expected number of events, such that each stratum's total is its observed number."""
    spells = case.compute_spells()
    strata = [spells] if case.likelihood == "interval" else [[spell] for spell in spells if spell.events]
    event_counts = Counter()
    for stratum in strata:
        rates = Counter()
        for spell in stratum:
            weight = spell.exposure if case.likelihood == "interval" else 1.0
            for (sender, _), statistics in zip(spell.dyads, spell.statistics, strict=True):
                rates[lowercase_if_string(sender)] += weight * math.exp(statistics @ coefficients)
        event_count = sum(len(spell.events) for spell in stratum)
        for sender, rate in rates.items():
            event_counts[sender] += event_count * rate / rates.total()
    return event_counts


@pytest.mark.parametrize(("variant", "seed"), list_parameters(Eviction, CAPABILITY_SEED_COUNT))
def test_eviction_frees_log_and_does_not_change_later_likelihood(variant, seed):
    case, dataset, coefficients = generate_problem(variant, seed)
    timeline = replay_dataset(dataset, variant.strategy, PRECISE).timeline
    period = Period(case.events[-15][0], case.events[-1][0])
    expected = build_likelihood(timeline, period).evaluate(coefficients)

    timeline.evict_before(period.begin)

    actual = build_likelihood(timeline, period).evaluate(coefficients)
    assert timeline.state.log.start > 0
    assert (actual.loglik, actual.gradient.tolist()) == (expected.loglik, expected.gradient.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["interval", "ordinal"])
def test_standard_errors_of_sampled_fit_include_sampling_noise(likelihood):
    formula = " + ".join(f"{name}(scaling='log')" for name in ("inertia", "outdegree_sender", "indegree_receiver"))
    simulation = remwatch.simulate(model=formula, parameters=[-9, 1, 0.2, 0.2], actors=60, events=2000)
    dataset = load_dataset(simulation.events, model=formula, actors=simulation.actors, likelihood=likelihood)
    few_draws = SummationConfig(max_draws=4)

    exact = fit_history(replay_dataset(dataset))
    fits = [fit_history(replay_dataset(dataset, SampledSummation, few_draws, seed=seed)) for seed in range(40)]

    errors = np.array([fit.estimates - exact.estimates for fit in fits])
    stated_noise = np.sqrt(np.mean([fit.standard_errors**2 for fit in fits], axis=0) - exact.standard_errors**2)
    assert np.all(stated_noise > 0.5 * exact.standard_errors)  # With so few draws, the noise is substantial.
    # Over 40 seeds, the mean has a standard error of 1/6 of the noise, and the standard deviation one of 1/9.
    assert np.abs(errors.mean(axis=0) / stated_noise).max() < 0.6
    assert errors.std(axis=0) / stated_noise == pytest.approx(0.9, abs=0.4)


# Strategies that rescale running moments


def assert_fits_differ_within_bounds(actual, exact, min_error_se, max_error_se, max_se_error):
    """`min_error_se` proves that `actual` was approximated."""
    assert min_error_se < np.abs((actual.estimates - exact.estimates) / exact.standard_errors).max() < max_error_se
    np.testing.assert_allclose(actual.standard_errors, exact.standard_errors, rtol=max_se_error)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"likelihood": "ordinal", "memory": "decay:3000"}])
def test_factorized_fit_with_varying_scales_is_within_documented_bounds(settings):
    formula = " + ".join(f"{name}(scaling='std')" for name in ("inertia", "outdegree_sender", "indegree_receiver"))
    simulation = remwatch.simulate(model=formula, parameters=[-7, 0.05, 0.3, 0.3], actors=30, events=4000)
    dataset = load_dataset(simulation.events, "seen", model=formula, **settings)
    exact = fit_history(replay_dataset(dataset))
    actual = fit_history(replay_dataset(dataset, FactorizedSummation))
    assert_fits_differ_within_bounds(actual, exact, min_error_se=1e-9, max_error_se=0.002, max_se_error=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"likelihood": "ordinal", "memory": "window:300"}, {"memory": "decay:500"}])
def test_incremental_fit_with_varying_scales_is_within_documented_bounds(settings):
    simulation = remwatch.simulate(model="inertia(scaling='log')", parameters=[-8, 1], actors=40, events=6000)
    actors = pa.table({"actor": simulation.actors["actor"], "born": 1950 + np.arange(40) % 3})
    formula = "inertia(scaling='std') + transitivity(scaling='std') + reciprocity(scaling='std') + send('born')"
    dataset = load_dataset(simulation.events, model=formula, actors=actors, **settings)
    exact = fit_history(replay_dataset(dataset))
    actual = fit_history(replay_dataset(dataset, IncrementalRowSummation, ALWAYS_INCREMENTAL))
    assert_fits_differ_within_bounds(actual, exact, min_error_se=1e-12, max_error_se=0.0002, max_se_error=2e-5)


@pytest.mark.parametrize(
    ("strategy", "second_effect"), [(IncrementalRowSummation, "reciprocity"), (FactorizedSummation, "outdegree_sender")]
)
def test_rescaled_fit_without_repeated_dyads_reports_separation(strategy, second_effect):
    pairs = np.random.default_rng(0).permutation([(i, j) for i in range(30) for j in range(30) if i != j])[:600]
    events = pa.table({"time": np.arange(600.0), "sender": pairs[:, 0], "receiver": pairs[:, 1]})
    dataset = load_dataset(events, model=f"inertia() + {second_effect}(scaling='std')")
    fit = fit_history(replay_dataset(dataset, strategy, ALWAYS_INCREMENTAL))
    assert fit.status == FitStatus.SEPARATION.format_with_detail("inertia()")


@pytest.mark.parametrize("strategy", [IncrementalRowSummation, FactorizedSummation])
@pytest.mark.parametrize(
    ("formula", "coefficients"),
    [
        pytest.param(
            "inertia(memory='decay:0.3') + transitivity() + rank_sent()", [0.0, 0.0, 0.0], id="values-span-2^64"
        ),
        pytest.param(
            "inertia(memory='window:99') + inertia(memory='window:99.1')", [30.0, -30.0], id="huge-rate-within-event"
        ),
        pytest.param(
            "inertia(scaling='log') + reciprocity(scaling='log', memory='window:0.5')",
            [0.3, 0.0],
            id="value-expires-before-spell",
        ),
    ],
)
def test_running_moments_with_cancellation_keep_eight_digits(strategy, formula, coefficients):
    senders, receivers = np.random.default_rng(0).integers(30, size=(2, 480))
    events = pa.table({"time": np.arange(480.0), "sender": senders, "receiver": receivers})
    dataset = load_dataset(events, model=formula, likelihood="ordinal")
    expected = build_full_likelihood(replay_dataset(dataset)).evaluate(np.array(coefficients))
    actual = build_full_likelihood(replay_dataset(dataset, strategy, ALWAYS_INCREMENTAL)).evaluate(
        expected.coefficients
    )
    np.testing.assert_allclose(actual.information, expected.information, rtol=1e-8, atol=1e-30)


def test_factorized_sums_are_accurate_after_huge_rate_expires():
    case = generate_full_case(0, event_count=80)
    time, sender, receiver, *_ = case.events[30]
    case.events[30:30] = [(time, sender, receiver, 1, "call")] * 30  # raises the dyad's rate to e^60
    effects = ("inertia", "outdegree_sender", "indegree_receiver")
    case.terms = [reference.Term(name, memory="window:3") for name in effects]
    case.likelihood = "ordinal"
    dataset = load_dataset(**build_case_settings(case))
    coefficients = np.array([1.0, 0.5, 0.5])

    expected = build_full_likelihood(replay_dataset(dataset)).evaluate(coefficients)
    actual = build_full_likelihood(replay_dataset(dataset, FactorizedSummation)).evaluate(coefficients)

    assert actual.loglik == pytest.approx(expected.loglik, rel=1e-9)
    np.testing.assert_allclose(actual.gradient, expected.gradient, rtol=1e-8)
