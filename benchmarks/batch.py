"""Timings of commands on real streams, as a Markdown table.

Usage: batch.py [startup] [workplace] [email]
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from dense import PUBLISHED_ESTIMATES, PUBLISHED_LOGLIK, evaluate_workplace_likelihood
from measure import (
    DATA_DIRECTORY,
    WORKPLACE_DIRECTORY,
    WORKPLACE_EVENTS,
    WORKPLACE_SETTINGS,
    build_options,
    measure_command,
    measure_seconds,
    print_timing,
    print_timing_header,
    run_selected,
)

import remwatch

# By name: the file, and the number of its time column.
EMAIL_STREAMS = {
    "CollegeMsg": ("collegemsg/CollegeMsg.txt", 3),
    "Manufacturing e-mail": ("manufacturing/out.radoslaw_email_email", 4),
    "EU e-mail": ("eu_email/email-Eu-core-temporal.txt.gz", 3),
}


def benchmark_startup(output_directory: Path) -> None:
    """Time the help, and the demo with an empty and with a full kernel cache."""
    print_timing("`--help`", *measure_command("--help", run_count=5))
    demo_arguments = ["demo", "--out", output_directory / "demo.html"]
    cache_directory = str(output_directory / "cache")
    print_timing("`demo`, compiling every kernel", *measure_command(*demo_arguments, NUMBA_CACHE_DIR=cache_directory))
    print_timing("`demo`, compiled", *measure_command(*demo_arguments, NUMBA_CACHE_DIR=cache_directory))


def benchmark_workplace(output_directory: Path) -> None:
    """Time each command on the paper's workplace contacts, beside one dense pass in NumPy."""

    def run_dense_pass() -> None:
        loglik, _, _ = evaluate_workplace_likelihood(WORKPLACE_DIRECTORY, PUBLISHED_ESTIMATES)
        np.testing.assert_allclose(loglik, PUBLISHED_LOGLIK, atol=1e-3)

    dense_seconds = measure_seconds(run_dense_pass)
    print_timing("Workplace: one dense NumPy pass (the baseline)", dense_seconds)

    fit = partial(remwatch.fit, WORKPLACE_EVENTS, **WORKPLACE_SETTINGS)
    fit()
    print_timing("Workplace: `remwatch.fit`, from the file", measure_seconds(fit, run_count=5))
    options = build_options(WORKPLACE_SETTINGS)
    print_timing("Workplace: `fit`", *measure_command("fit", WORKPLACE_EVENTS, *options, run_count=3))
    print_timing("Workplace: `test -k 2..10`", *measure_command("test", WORKPLACE_EVENTS, *options))

    window_options = ["--width", "2h", "--width", "6h", "--min-width", "1h", "--out", output_directory / "report.html"]
    for command in (["analyze"], ["analyze", "--as-published"]):
        cost = measure_command(*command, WORKPLACE_EVENTS, *options, *window_options, run_count=3)
        note = f"{cost.seconds / dense_seconds:.2f} dense passes"
        print_timing(f"Workplace: `{' '.join(command)}`", *cost, note)

    store = output_directory / "workplace.duckdb"
    print_timing("Workplace: `load`", *measure_command("load", WORKPLACE_EVENTS, "--store", store))
    cost = measure_command("watch", store, "--store", store, *options, "--width", "2h")
    print_timing("Workplace: `watch --width 2h`", *cost)
    query = "SELECT sender, count(*) FROM events GROUP BY ALL"
    print_timing("Workplace: `sql`", *measure_command("sql", store, query, run_count=3))


def benchmark_email(output_directory: Path) -> None:
    """Time `fit` and `watch` with their default models on three archives of messages."""
    for name, (relative_path, time_column) in EMAIL_STREAMS.items():
        arguments = [DATA_DIRECTORY / relative_path, "--sender", 1, "--receiver", 2, "--time", time_column]
        print_timing(f"{name}: `fit`, default model", *measure_command("fit", *arguments))
        print_timing(f"{name}: `watch`, default model", *measure_command("watch", *arguments))


if __name__ == "__main__":
    print_timing_header()
    benchmarks = {"startup": benchmark_startup, "workplace": benchmark_workplace, "email": benchmark_email}
    with tempfile.TemporaryDirectory() as directory:
        run_selected(benchmarks, Path(directory))
