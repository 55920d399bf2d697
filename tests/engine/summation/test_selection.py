"""The selection of a summation plan from the model, the size of the history and the required capabilities."""

import logging

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.engine.data.population import Population
from remwatch.engine.errors import SettingsError
from remwatch.engine.model.formula import parse_formula
from remwatch.engine.model.specification import Model
from remwatch.engine.summation.base import ActorSums, Eviction, RowAccess
from remwatch.engine.summation.exact import ExactSummation
from remwatch.engine.summation.factorized import FactorizedSummation
from remwatch.engine.summation.incremental_rows import IncrementalRowSummation
from remwatch.engine.summation.sampled import SampledSummation
from remwatch.engine.summation.selection import Workload, estimate_stream_workload, select_plan

DEGREES = "outdegree_sender() + indegree_receiver()"
STANDARDIZED_DEGREES = "outdegree_sender(scaling='std') + indegree_receiver()"
SMALL = Workload(10_000, 30)
LARGE = Workload(60_000, 2000)
LARGE_WITH_WINDOWS = Workload(60_000, 2000, has_many_windows=True)


def select_plan_for(formula, workload, requested=None, **model_settings):
    return select_plan(Model(parse_formula(formula), **model_settings), Population(), workload, requested)


@pytest.mark.parametrize(
    ("formula", "workload", "expected"),
    [
        (DEGREES, SMALL, ExactSummation),
        (DEGREES, LARGE, FactorizedSummation),
        (DEGREES, LARGE_WITH_WINDOWS, SampledSummation),
        (STANDARDIZED_DEGREES, LARGE, FactorizedSummation),
        (STANDARDIZED_DEGREES, Workload(5000, 50), ExactSummation),
        (STANDARDIZED_DEGREES, Workload(60_000, 2000, required=(RowAccess,)), SampledSummation),
        ("inertia() + indegree_receiver()", LARGE, ExactSummation),
        ("inertia() + indegree_receiver()", Workload(10_000_000, 100_000), SampledSummation),
        ("degree_min(scaling='std')", LARGE, ExactSummation),
        ("inertia(scaling='std') + reciprocity()", LARGE, IncrementalRowSummation),
    ],
)
def test_plan_is_sampled_only_if_exact_sums_are_too_slow(formula, workload, expected):
    assert select_plan_for(formula, workload).strategy is expected
    assert not select_plan_for(formula, workload, "exact").is_sampled


def test_ordinal_likelihood_is_sampled_only_on_request():
    default = select_plan_for(STANDARDIZED_DEGREES, LARGE_WITH_WINDOWS, likelihood="ordinal")
    requested = select_plan_for(STANDARDIZED_DEGREES, LARGE_WITH_WINDOWS, "sampled", likelihood="ordinal")
    assert (default.strategy, requested.strategy) == (FactorizedSummation, SampledSummation)


@pytest.mark.parametrize("capability", [RowAccess, ActorSums, Eviction])
@pytest.mark.parametrize("requested", [None, "exact"])
@pytest.mark.parametrize("has_many_windows", [False, True])
def test_plan_has_required_capability(capability, requested, has_many_windows):
    workload = Workload(60_000, 2000, has_many_windows, required=(capability,))
    assert select_plan_for(DEGREES, workload, requested).supports(capability)


@pytest.mark.parametrize("workload", [LARGE, LARGE_WITH_WINDOWS])
def test_clustering_by_sender_requires_actor_sums(workload):
    assert select_plan_for(DEGREES, workload, cluster="sender").supports(ActorSums)


@pytest.mark.parametrize(
    ("formula", "model_settings", "conflict"),
    [
        (DEGREES, {"likelihood": "choice"}, "the choice likelihood"),
        (DEGREES, {"cluster": "sender"}, "`cluster='sender'`"),
        ("degree_min(scaling='std')", {}, "degree_min"),
    ],
)
def test_requested_sampling_of_unsupported_model_raises(formula, model_settings, conflict):
    with pytest.raises(SettingsError, match=f"cannot be sampled with {conflict}"):
        select_plan_for(formula, SMALL, "sampled", **model_settings)


@pytest.mark.parametrize(
    ("formula", "workload", "model_settings", "is_subsampled", "approximates_bayes_factors"),
    [
        (DEGREES, SMALL, {}, True, True),
        ("inertia()", SMALL, {}, True, True),
        ("recency()", SMALL, {}, True, False),
        ("inertia()", SMALL, {"likelihood": "choice"}, False, False),
        (DEGREES, LARGE, {}, True, False),
        (DEGREES, LARGE_WITH_WINDOWS, {}, False, False),
    ],
)
def test_plan_permits_only_valid_approximations(
    formula, workload, model_settings, is_subsampled, approximates_bayes_factors
):
    plan = select_plan_for(formula, workload, **model_settings)
    assert (plan.subsampling is not None) == is_subsampled
    assert plan.approximates_bayes_factors == approximates_bayes_factors


def test_selected_plan_is_logged_at_debug_level(caplog):
    with caplog.at_level(logging.DEBUG, "remwatch.engine.summation.selection"):
        select_plan_for(DEGREES, LARGE)
    [record] = caplog.records
    assert record.levelno == logging.DEBUG
    assert "60000 events and 2000 actors: strategy=FactorizedSummation" in record.getMessage()


@pytest.mark.parametrize(("formula", "expected_actor_count"), [(DEGREES, 300), ("inertia()", 0)])
def test_stream_workload_counts_actors_only_for_models_with_row_per_pair(formula, expected_actor_count):
    workload = estimate_stream_workload(Model(parse_formula(formula)), Population(), lambda: 300)
    assert workload.actor_count == expected_actor_count


@pytest.mark.slow
def test_watch_of_large_network_with_row_per_pair_is_sampled(caplog):
    senders, receivers = np.random.default_rng(0).integers(3000, size=(2, 3000))
    events = pa.table({"time": np.arange(3000.0), "sender": senders, "receiver": receivers})
    formula = "outdegree_sender(scaling='log') + indegree_receiver(scaling='log')"
    with caplog.at_level("INFO", "remwatch"):
        estimates = pa.concat_tables(update.estimates for update in remwatch.watch(events, formula, width=1500))
    assert "The risk set was sampled" in caplog.text
    assert set(estimates["status"].to_pylist()) == {"ok"}
