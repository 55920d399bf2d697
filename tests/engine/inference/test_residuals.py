"""Score residuals and clustered standard errors, compared with the reference implementation."""

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.engine.inference import diagnostics
from remwatch.engine.inference.likelihood import build_likelihood
from remwatch.engine.inference.residuals import compute_expected_by_actor
from remwatch.engine.model.opcodes import SENDER

import reference
from histories import build_history
from reference import Term
from support import build_case_settings, build_table_from_events, generate_basic_case

LIKELIHOODS = ["interval", "ordinal", "choice", "rate"]


def build_case(likelihood):
    case = generate_basic_case(3, actor_count=9, event_count=200)
    case.likelihood = likelihood
    case.terms = [Term("inertia", scaling="log"), Term("receive", "age"), Term("recency")]
    if likelihood == "rate":
        case.terms = [Term("send", "age"), Term("indegree_sender", scaling="log")]
    return case


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("cluster", ["sender", "message"])
def test_clustered_standard_errors_match_reference(likelihood, cluster):
    case = build_case(likelihood)
    fit_table = remwatch.fit(cluster=cluster, **build_case_settings(case)).table
    expected = reference.compute_clustered_covariance(
        likelihood, case.compute_spells(), fit_table["estimate"].to_numpy(), cluster
    )
    np.testing.assert_allclose(fit_table["se"], np.sqrt(expected.diagonal()), rtol=1e-4)


def test_standard_errors_clustered_by_message_ignore_duplicated_events():
    simulation = remwatch.simulate(events=3000, seed=1)
    settings = {"model": "send('z') + difference('z')", "actors": simulation.actors, "cluster": "message"}
    original = remwatch.fit(simulation.events, **settings).table
    duplicated = remwatch.fit(pa.concat_tables([simulation.events] * 4), **settings).table
    np.testing.assert_allclose(duplicated["se"], original["se"], rtol=1e-5)


def test_fit_with_too_few_clusters_raises():
    events = build_table_from_events([(time, *dyad) for time, dyad in enumerate(["ab", "ba", "ba"] * 10)])
    with pytest.raises(remwatch.InputError, match="too few clusters: 2"):
        remwatch.fit(events, "inertia()", cluster="sender")


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_predictions_and_expected_counts_match_reference(likelihood):
    case = build_case(likelihood)
    history = build_history(case, cluster="sender")
    coefficients = np.linspace(0.1, 0.05, len(case.terms))
    model_likelihood = build_likelihood(history.timeline, history.get_observation_period())
    log_scores = []
    recalls = []
    expected = dict.fromkeys(history.actor_index.get_names(), 0.0)
    for exposure, statistics, observed, dyads, events in case.compute_spells():
        rates = np.exp(statistics @ coefficients)
        for (sender, _), rate in zip(dyads, rates, strict=True):
            expected[sender] += rate * (exposure if likelihood == "interval" else len(events) / rates.sum())
        for rate in np.exp(observed @ coefficients):
            tied_ranks = np.sum(rates > rate * (1 + 1e-9)) + np.arange(np.isclose(rates, rate, rtol=1e-9).sum())
            log_scores.append(np.log(rate / rates.sum()))
            recalls.append([np.mean(tied_ranks < k) for k in diagnostics.RECALL_CUTOFFS])
    predicted = diagnostics.score_predictions(history.timeline, coefficients, model_likelihood.event_indices)
    assert predicted.log_score == pytest.approx(np.mean(log_scores))
    np.testing.assert_allclose(predicted.recall, np.mean(recalls, axis=0))
    counts = np.array(list(expected.values()))
    sums_by_sender, _ = compute_expected_by_actor(model_likelihood, coefficients, SENDER)
    np.testing.assert_allclose(sums_by_sender[:, 0], counts * model_likelihood.event_count / counts.sum())
