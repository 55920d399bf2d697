"""Timings of every feature at four sizes, and of many kinds of fit beside R and NumPy, as Markdown tables.

Usage: wide.py [features] [peers]
"""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cases import CASES, Case
from dense import estimate_dense_pass_seconds
from measure import (
    Cost,
    build_options,
    measure_api_call,
    measure_command,
    measure_process,
    print_table_header,
    print_table_row,
    run_selected,
)

import remwatch

MEDIUM_CASE = Case("Medium", event_count=10_000, actor_count=100)
FEATURE_CASES = (
    Case("Small", event_count=2000, actor_count=20),
    MEDIUM_CASE,
    replace(MEDIUM_CASE, event_count=100_000),
    replace(MEDIUM_CASE, actor_count=1000),
)


class FeatureCost(NamedTuple):
    """The cost of a feature inside Python, and as a whole command."""

    api: Cost
    command: Cost


class PeerFit(NamedTuple):
    """The time inside R and the peak memory of a fit, and its estimates."""

    cost: Cost
    estimates: list[float]


def benchmark_features() -> None:
    """Time every feature at each size, and report its growth from the medium size."""
    costs_by_feature = defaultdict(list)
    for case in FEATURE_CASES:
        with tempfile.TemporaryDirectory() as directory:
            for feature, cost in _measure_features(case, Path(directory)):
                costs_by_feature[feature].append(cost)
    sizes = [f"{case.event_count:,} events, {case.actor_count:,} actors" for case in FEATURE_CASES]
    print_table_header("Feature", *sizes, "Ten times the events", "Ten times the actors")
    for feature, costs in costs_by_feature.items():
        cells = [f"{api.seconds:.2g} s; {command.seconds:.2g} s, {command.megabytes:.0f} MB" for api, command in costs]
        _, medium_cost, *larger_costs = costs
        for cost in larger_costs:
            time_growth = cost.api.seconds / medium_cost.api.seconds
            memory_growth = cost.command.megabytes / medium_cost.command.megabytes
            cells.append(f"{time_growth:.1f}; {memory_growth:.1f}")
        print_table_row(feature, *cells)
    dense_times = [f"{estimate_dense_pass_seconds(case):,.2f} s" for case in FEATURE_CASES]
    print_table_row("One dense NumPy pass", *dense_times, "", "")
    print()


def benchmark_peers() -> None:
    """Time each case beside R, under remstats' conventions, and check that the estimates agree."""
    print_table_header(
        "Case", "Events", "Actors", "`remwatch.fit`", "As a command", "R", "R over `remwatch.fit`", "One dense pass"
    )
    for case in CASES:
        with tempfile.TemporaryDirectory() as directory:
            settings = case.write_files(Path(directory)) | {"as_published": True, "begin": 0}
            events_path = Path(directory) / "events.csv"
            api_cost = measure_api_call("fit", events_path, **settings)
            command_cost = measure_command("fit", events_path, *build_options(settings))
            peer_cells = ["not found", ""]
            if peer_fit := _fit_with_remstats(case, Path(directory)):
                table = remwatch.fit(events_path, **settings).table
                differences = np.abs(np.subtract(table["estimate"], peer_fit.estimates))
                np.testing.assert_array_less(differences / table["se"], 0.01)
                peer_cells = [_format_cost(peer_fit.cost), f"{peer_fit.cost.seconds / api_cost.seconds:,.0f}"]
        print_table_row(
            case.name,
            f"{case.event_count:,}",
            case.actor_count,
            f"{api_cost.seconds:.2g} s",
            _format_cost(command_cost),
            *peer_cells,
            f"{estimate_dense_pass_seconds(case):.2g} s",
        )


def _measure_features(case: Case, directory: Path) -> Iterator[tuple[str, FeatureCost]]:
    model_settings = case.write_files(directory)
    events = directory / "events.csv"
    store = directory / "events.duckdb"
    simulation_settings = {
        "model": case.model.replace("std", "log"),
        "parameters": "-8,0.3,0.3,0.1",
        "events": case.event_count,
        "actors": case.actor_count,
        "out": directory / "simulated.csv",
    }
    for feature, function_name, arguments, settings in (
        ("`load`", "load", [events], {"store": store}),
        ("`sql`", "query", [store, "SELECT sender, count(*) FROM events GROUP BY ALL"], {}),
        ("`stats --at`", "stats", [events], model_settings | {"at": 0.9 * case.event_count}),
        ("`fit`", "fit", [events], model_settings),
        ("`test`", "test", [events], model_settings),
        ("`windows --width`", "windows", [events], model_settings | {"width": 1000}),
        ("`windows --min-width`", "windows", [events], model_settings | {"min_width": case.event_count // 5}),
        ("`check`", "check", [events], model_settings),
        ("`analyze`, with its report", "analyze", [events], model_settings | {"out": directory / "report.html"}),
        ("`watch`, default model", "watch", [events], {}),
        ("`simulate`", "simulate", [], simulation_settings),
    ):
        command = "sql" if function_name == "query" else function_name
        command_cost = measure_command(command, *arguments, *build_options(settings))
        yield feature, FeatureCost(measure_api_call(function_name, *arguments, **settings), command_cost)


def _fit_with_remstats(case: Case, directory: Path) -> PeerFit | None:
    """Fit `case` in R, or return None if R or its packages are missing."""
    if not shutil.which("Rscript"):
        return None
    _, has_packages = measure_process(["Rscript", "-e", "cat(requireNamespace('remstimate', quietly = TRUE))"])
    if has_packages != "TRUE":
        return None
    arguments = [
        Path(__file__).with_name("remstats_fit.R"),
        directory / "events.csv",
        directory / "actors.csv",
        case.model,
        case.settings.get("likelihood", "interval"),
        case.settings.get("memory", "full"),
        "FALSE" if case.settings.get("undirected") else "TRUE",  # Whether the events are directed.
    ]
    cost, last_line = measure_process(["Rscript", *arguments])
    seconds, *estimates = map(float, last_line.split())
    return PeerFit(cost._replace(seconds=seconds), estimates)


def _format_cost(cost: Cost) -> str:
    return f"{cost.seconds:.3g} s, {cost.megabytes:,.0f} MB"


if __name__ == "__main__":
    run_selected({"features": benchmark_features, "peers": benchmark_peers})
