"""The likelihoods and their derivatives, compared with the reference implementation and with finite differences."""

import numpy as np
import pytest

from remwatch.engine.inference.likelihood import build_likelihood

import reference
from histories import SMALL_BUFFERS, build_history
from support import generate_basic_case, generate_full_case, list_seeds


def build_random_likelihood(seed):
    """Return a likelihood, its case, the reference implementation's spells, and random coefficients.

    The bounds of the period fall on events or between them.
    """
    rng = np.random.default_rng(seed)
    case = generate_basic_case(seed, term_count=4)
    begin, end = (case.events[index][0] + rng.choice([0, 0.1]) for index in (10, 50))
    begin, end = [(None, None), (begin, end), (-10.0, case.events[-1][0] + 3)][seed % 3]
    history = build_history(case, begin, end, batch_starts=np.sort(rng.integers(0, 60, 5)))
    coefficients = rng.normal(0, 0.05, len(case.terms))
    return (
        build_likelihood(history.timeline, history.get_observation_period()),
        case,
        case.compute_spells(begin, end),
        coefficients,
    )


@pytest.mark.parametrize("seed", list_seeds(48))
def test_loglik_and_derivatives_match_reference(seed):
    likelihood, case, spells, coefficients = build_random_likelihood(seed)
    evaluation = likelihood.evaluate(coefficients)
    estimates, covariance = likelihood.compute_estimates(
        evaluation, np.zeros_like(coefficients), np.linalg.inv(evaluation.information)
    )
    loglik, gradient, information = reference.evaluate_likelihood(case.likelihood, spells, estimates)
    assert likelihood.event_count == sum(len(observed) for _, _, observed, *_ in spells)
    assert evaluation.loglik == pytest.approx(loglik, rel=1e-11)
    np.testing.assert_allclose(evaluation.gradient, gradient[-len(coefficients) :], atol=1e-7)
    if case.likelihood == "interval":
        assert gradient[0] == pytest.approx(0, abs=1e-8)  # the baseline is profiled out
        covariance = covariance[1:, 1:]
    np.testing.assert_allclose(
        covariance, np.linalg.inv(information)[-len(coefficients) :, -len(coefficients) :], rtol=1e-6
    )


@pytest.mark.parametrize("seed", list_seeds(120))
def test_random_model_matches_reference_for_any_batch_boundaries(seed):
    rng = np.random.default_rng(seed)
    case = generate_full_case(1000 + seed, term_count=5)
    begin, end = [(None, None), (case.events[5][0], case.events[-5][0] + 0.1), (-10.0, None)][seed % 3]
    history = build_history(
        case, begin, end, batch_starts=np.sort(rng.integers(0, len(case.events), 12)), config=SMALL_BUFFERS
    )
    likelihood = build_likelihood(history.timeline, history.get_observation_period())
    spells = case.compute_spells(begin, end)
    coefficients = rng.normal(0, 0.002, len(case.terms))
    evaluation = likelihood.evaluate(coefficients)
    term_count = len(coefficients)
    estimates, _ = likelihood.compute_estimates(evaluation, np.zeros_like(coefficients), np.eye(term_count))
    loglik, gradient, information = reference.evaluate_likelihood(case.likelihood, spells, estimates)
    if case.likelihood == "interval":
        information = information[1:, 1:] - np.outer(information[0, 1:], information[0, 1:]) / information[0, 0]
    assert likelihood.event_count == sum(len(spell.events) for spell in spells)
    assert evaluation.loglik == pytest.approx(loglik, rel=1e-9)
    np.testing.assert_allclose(evaluation.gradient, gradient[-term_count:], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(evaluation.information, information, rtol=1e-6, atol=1e-5)
    assert likelihood.compute_null_loglik() == pytest.approx(likelihood.evaluate(np.zeros_like(coefficients)).loglik)


@pytest.mark.parametrize("seed", list_seeds(16))
def test_gradient_and_hessian_match_finite_differences(seed):
    likelihood, _, _, coefficients = build_random_likelihood(seed)
    evaluation = likelihood.evaluate(coefficients)
    step = 1e-5
    for term, displacement in enumerate(step * np.eye(len(coefficients))):
        forward = likelihood.evaluate(coefficients + displacement)
        backward = likelihood.evaluate(coefficients - displacement)
        # The error of a central difference is about `step` squared times the third derivative.
        assert (forward.loglik - backward.loglik) / (2 * step) == pytest.approx(
            evaluation.gradient[term], rel=1e-5, abs=1e-5
        )
        np.testing.assert_allclose(
            (backward.gradient - forward.gradient) / (2 * step), evaluation.information[term], rtol=1e-5, atol=1e-5
        )


def test_evaluation_with_overflowing_rates_is_not_finite():
    likelihood, _, _, coefficients = build_random_likelihood(0)
    with np.errstate(all="ignore"):
        assert not likelihood.evaluate(1e6 + coefficients).is_finite
