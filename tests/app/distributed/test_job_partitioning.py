"""Jobs give the same results on a partition of the history as on the whole history."""

import pickle
from fractions import Fraction

import cloudpickle
import numpy as np
import pytest

from remwatch.batch.analyses import (
    compute_adaptive_windows,
    compute_change_tests,
    compute_moving_windows,
    create_job_executor,
)
from remwatch.batch.dataset import ModelDataset
from remwatch.distributed.job_partitioning import LOOKAHEAD_TIMESTAMPS, create_partition_calls
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.inference.jobs import Job, run_on_threads
from remwatch.engine.inference.moving_windows import MovingWindowFitter
from remwatch.engine.result_tables import build_window_table
from remwatch.engine.summation.factorized import FactorizedSummation
from remwatch.engine.summation.sampled import SampledSummation
from remwatch.engine.summation.selection import build_plan
from remwatch.settings.analyses import ModelSettings

from support import build_case_settings, generate_full_case, list_seeds

OVERLAP = Fraction(2, 3)


class InProcessCluster:
    """Runs each call from its pickle, as a worker does."""

    thread_count = 100

    def map(self, calls):
        return (pickle.loads(cloudpickle.dumps(call))() for call in calls)


def load_dataset(events, **settings):
    return ModelDataset.load(events, ModelSettings.from_keywords(**settings), "seen")


@pytest.mark.parametrize("seed", list_seeds(12))
def test_partitioned_results_equal_local_results_for_random_model(seed):
    case = generate_full_case(seed, event_count=150, term_count=2)
    times = [time for time, *_ in case.events]
    settings = build_case_settings(case)
    if seed % 3 == 0:
        settings |= {"begin": times[20], "end": times[-20]}
    dataset = load_dataset(**settings)
    duration = Fraction(max(times) - min(times))

    def run_analyses(executor):
        results = [
            compute_moving_windows(dataset, duration / 8, OVERLAP, executor),
            compute_adaptive_windows(dataset, duration / 16, executor),
            compute_change_tests(dataset, [2, 17], executor),
        ]
        return [repr(result.table.to_pylist()) for result in results]  # As text, NaN equals itself.

    assert run_analyses(create_job_executor(dataset, InProcessCluster())) == run_analyses(run_on_threads)


@pytest.mark.parametrize(("strategy", "tolerance"), [(FactorizedSummation, 1e-9), (SampledSummation, 0)])
def test_partitions_use_summation_strategy_of_timeline(stepped, strategy, tolerance):
    """The order of factorized sums depends on all dyads of a timeline, of which a partition has fewer."""
    events, _ = stepped
    dataset = load_dataset(events[:3000], model="inertia() + outdegree_sender()")
    history = dataset.replay_history(dataset.model, plan=build_plan(strategy, dataset.model))
    period = history.get_observation_period()

    def fit_windows(executor):
        fitter = MovingWindowFitter(history.timeline, period.begin, Fraction(500), OVERLAP)
        windows = fitter.fit_windows(fitter.count_windows_covering(period), period, executor)
        return build_window_table(dataset.model, list(windows))

    expected = fit_windows(run_on_threads)
    actual = fit_windows(create_job_executor(dataset, InProcessCluster()))
    assert "ok" in expected["status"].to_pylist()
    for column in ("estimate", "se"):
        np.testing.assert_allclose(actual[column], expected[column], rtol=tolerance)


def test_partition_call_contains_only_its_events(stepped):
    events, _ = stepped
    dataset = load_dataset(events, model="inertia(scaling='std') + reciprocity(scaling='std')")
    times = dataset.events["time"].to_pylist()
    job = Job(times[4000], times[4099], print)
    [call] = create_partition_calls(EventHistory(dataset.model, dataset.population), dataset.events, [[job]])
    history, partition_events, *_ = pickle.loads(pickle.dumps(call)).args
    assert partition_events["time"].to_pylist() == times[4000 : 4100 + LOOKAHEAD_TIMESTAMPS]
    assert not len(history.timeline.events[:])
    assert len(pickle.dumps(partition_events)) < dataset.events.nbytes / 10
