"""Timings on large networks, and the accuracy of sampled fits, as Markdown tables.

Usage: large.py [exact] [huge] [sampling]
"""

import tempfile
from pathlib import Path

import numpy as np
from measure import (
    DATA_DIRECTORY,
    build_options,
    measure_command,
    print_table_header,
    print_table_row,
    print_timing,
    print_timing_header,
    run_selected,
)
from pyarrow import parquet
from streams import generate_stream

import remwatch

EFFECT_NAMES = ("inertia", "reciprocity", "outdegree_sender", "indegree_receiver", "transitivity")
MODEL = " + ".join(f"{name}(scaling='log')" for name in EFFECT_NAMES)
COLLEGE_PATH = DATA_DIRECTORY / "collegemsg" / "CollegeMsg.txt"
EU_PATH = DATA_DIRECTORY / "eu_email" / "email-Eu-core-temporal.txt.gz"
EU_EVENT_COUNT = 332_334
COLUMN_SETTINGS = {"sender": 1, "receiver": 2, "time": 3}
SEED_COUNT = 20


def benchmark_exact_fits() -> None:
    """Time exact fits of two real networks, and the default monitor on the larger one."""
    column_options = build_options(COLUMN_SETTINGS)
    for name, path in (("CollegeMsg", COLLEGE_PATH), ("EU e-mail", EU_PATH)):
        for scaling in ("log", "std"):
            model = MODEL.replace("log", scaling)
            cost = measure_command("fit", path, *column_options, "--model", model, "--sums", "exact")
            print_timing(f"{name}: `fit`, `{scaling}`", *cost)
    cost = measure_command("watch", EU_PATH, *column_options)
    print_timing("EU e-mail: `watch`, default model", *cost, f"{EU_EVENT_COUNT / cost.seconds:,.0f} events a second")


def benchmark_huge_streams() -> None:
    """Time `load`, `fit` and `test` on one and on ten million synthetic events."""
    for event_count in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as directory:
            events_path = Path(directory) / "events.parquet"
            store = Path(directory) / "events.duckdb"
            parquet.write_table(generate_stream(event_count, actor_count=100_000), events_path)
            label = f"{event_count:,} events among 100,000 actors"
            print_timing(f"{label}: `load`", *measure_command("load", events_path, "--store", store))
            for command in ("fit", "test"):
                print_timing(f"{label}: `{command}`", *measure_command(command, store, "--model", MODEL))


def benchmark_sampling() -> None:
    """Compare sampled fits with exact ones. The bias is that of the worst effect, in sampled standard errors."""
    print()
    print_table_header(
        "Stream", "Likelihood", "Bias", "Standard errors over exact ones", "Intervals that hold the exact estimate"
    )
    simulation = remwatch.simulate(model=MODEL, parameters=[-12, 1, 0.5, 0.1, 0.1, 0.2], actors=300, events=20_000)
    for name, source, columns in (("Simulated", simulation.events, {}), ("CollegeMsg", COLLEGE_PATH, COLUMN_SETTINGS)):
        for likelihood in ("interval", "ordinal"):
            settings = {"model": MODEL, "likelihood": likelihood, **columns}
            exact = remwatch.fit(source, sums="exact", **settings).table
            sampled = [remwatch.fit(source, sums="sampled", seed=seed, **settings).table for seed in range(SEED_COUNT)]
            estimates = np.array([table["estimate"] for table in sampled])
            standard_errors = np.array([table["se"] for table in sampled])
            z_scores = (estimates - exact["estimate"].to_numpy()) / standard_errors
            max_bias = np.abs(z_scores.mean(axis=0)).max()
            max_error_ratio = (standard_errors.mean(axis=0) / exact["se"].to_numpy()).max()
            coverage = np.mean(np.abs(z_scores) < 1.96)
            print_table_row(name, likelihood, f"{max_bias:.2f}", f"{max_error_ratio:.2f}", f"{coverage:.0%}")


if __name__ == "__main__":
    print_timing_header()
    run_selected({"exact": benchmark_exact_fits, "huge": benchmark_huge_streams, "sampling": benchmark_sampling})
