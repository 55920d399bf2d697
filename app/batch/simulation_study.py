"""The paper's simulation study: replications of each scenario, summarized by estimation method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
from joblib import Parallel, delayed

from remwatch.batch.simulation import generate_random_actors, get_paper_formula
from remwatch.connectors.sources.covariate_tables import read_actors
from remwatch.distributed.job_partitioning import open_executor
from remwatch.engine.data.events import DIRECTED
from remwatch.engine.data.population import Population
from remwatch.engine.errors import SettingsError
from remwatch.engine.runtime.arrays import Floats
from remwatch.engine.simulation.scenarios import ACTOR_COUNT, PAPER_SCENARIOS
from remwatch.engine.simulation.simulator import ParameterFunction
from remwatch.engine.simulation.study import (
    SEGMENT_COUNTS,
    WINDOW_WIDTHS,
    MethodSummary,
    ReplicationResult,
    run_replication,
)
from remwatch.engine.state.actor_classes import require_attributes
from remwatch.modeling.model_factory import build_model_for_actors
from remwatch.modeling.model_inputs import load_model_inputs
from remwatch.progress import track_progress
from remwatch.results import Result
from remwatch.settings.analyses import ModelSettings
from remwatch.settings.simulation import SimulationStudySettings

_ALL_CORES = -1  # joblib's value of `n_jobs`


@dataclass(frozen=True, repr=False)
class SimulationStudyResult(Result):
    """The result of the simulation study, whose `table` has means over time.

    Attributes:
        log_bfs: By scenario, the log Bayes factors, of shape (histories, numbers of segments).
        methods: By scenario and method, the estimates over time.
    """

    log_bfs: dict[str, Floats] = field(default_factory=dict)
    methods: dict[str, dict[str, MethodSummary]] = field(default_factory=dict)


def run_simulation_study(
    settings: SimulationStudySettings, scenarios: Mapping[str, ParameterFunction] = PAPER_SCENARIOS
) -> SimulationStudyResult:
    """Simulate and analyse the histories that `settings` request, for each of the `scenarios`."""
    actor_source = settings.actors
    if actor_source is None:
        actor_source = generate_random_actors(np.random.default_rng(settings.seed), ACTOR_COUNT)
    actors = read_actors(actor_source)
    formula = get_paper_formula(settings.as_published)
    inputs = load_model_inputs(ModelSettings.from_keywords(model=formula), "seen")
    model = build_model_for_actors(inputs, DIRECTED, actors)
    require_attributes(model, actors)

    # The scenarios are interleaved, so that the progress bar estimates the remaining time correctly.
    calls = []
    for history_index in range(settings.histories):
        for scenario_index, get_parameters in enumerate(scenarios.values()):
            seed = settings.seed, scenario_index, history_index
            calls.append(partial(run_replication, model, Population(actors), get_parameters, settings.events, seed))
    replications = _run_replications(calls, settings.scheduler)
    _require_windows(replications)

    log_bfs = {}
    methods = {}
    for scenario_index, (name, get_parameters) in enumerate(scenarios.items()):
        scenario_replications = replications[scenario_index :: len(scenarios)]
        log_bfs[name] = np.array([replication.log_bayes_factors for replication in scenario_replications])
        methods[name] = _summarize_methods(scenario_replications, get_parameters)
    note = f"{settings.histories} histories of {settings.events:,} events for each scenario, from the model {formula}."
    return SimulationStudyResult(
        _build_summary_table(model.effects, methods),
        notes=[note],
        summary=_describe_tests(log_bfs),
        log_bfs=log_bfs,
        methods=methods,
    )


def _run_replications(calls: Sequence[Callable[[], ReplicationResult]], scheduler: object) -> list[ReplicationResult]:
    """Run `calls` on the Dask cluster of `scheduler`, or in local processes if that is None."""
    with open_executor(scheduler) as cluster:
        if cluster:
            results = cluster.map(calls)
        else:
            results = Parallel(_ALL_CORES, return_as="generator")(delayed(call)() for call in calls)
        return list(track_progress(results, "Simulating and fitting", len(calls)))


def _require_windows(replications: Sequence[ReplicationResult]) -> None:
    for replication in replications:
        if not all(len(series.centers) for series in replication.series_by_method.values()):
            max_width = max(WINDOW_WIDTHS.values())
            raise SettingsError(f"Some histories are shorter than a window of {max_width}. Increase `events`.")


def _summarize_methods(
    replications: Sequence[ReplicationResult], get_parameters: ParameterFunction
) -> dict[str, MethodSummary]:
    summaries = {}
    for method in replications[0].series_by_method:
        series = [replication.series_by_method[method] for replication in replications]
        summaries[method] = MethodSummary.from_series(series, get_parameters)
    return summaries


def _build_summary_table(effects: list[str], methods: dict[str, dict[str, MethodSummary]]) -> pa.Table:
    rows = []
    for scenario, summaries in methods.items():
        for method, summary in summaries.items():
            columns = {
                "estimate": np.nanmean(summary.estimates, axis=(0, 1)),
                "sd": np.nanstd(summary.estimates, axis=0, ddof=1).mean(axis=0),
                "se": summary.rms_standard_error.mean(axis=0),
                "absolute_bias": np.abs(summary.bias).mean(axis=0),
                "coverage": summary.coverage,
                "width": np.full(len(effects), np.nanmean(summary.widths)),
            }
            for index, effect in enumerate(effects):
                values = {name: column[index] for name, column in columns.items()}
                rows.append({"scenario": scenario, "method": method, "effect": effect, **values})
    return pa.Table.from_pylist(rows)


def _describe_tests(log_bfs: dict[str, Floats]) -> list[str]:
    lines = [f"Histories whose test favours constant effects, for K = {min(SEGMENT_COUNTS)} to {max(SEGMENT_COUNTS)}:"]
    for scenario, scenario_log_bfs in log_bfs.items():
        history_counts = np.sum(scenario_log_bfs > 0, axis=0)
        lines.append(f"{scenario}: {', '.join(map(str, history_counts))}")
    return lines
