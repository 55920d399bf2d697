"""Timing of calls and of whole processes. As a script, it times one call of the API, which it takes as JSON."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
DATA_DIRECTORY = SHARED_DIRECTORY / "data"
WORKPLACE_DIRECTORY = DATA_DIRECTORY / "workplace"
WORKPLACE_EVENTS = WORKPLACE_DIRECTORY / "events.csv"
WORKPLACE_SETTINGS = {
    "model": "same('department') + recencyContinue() + inertia(scaling='std') + sp(scaling='std')",
    "actors": WORKPLACE_DIRECTORY / "actors.csv",
    "undirected": True,
    "begin": 0,
}
REMWATCH_EXECUTABLE = Path(sys.executable).with_name("remwatch")
MEMORY_LIMIT_BYTES = 16 << 30


class Cost(NamedTuple):
    """The elapsed time of some work, and the peak memory of its process."""

    seconds: float
    megabytes: float


def measure_seconds(function: Callable[[], object], run_count: int = 1) -> float:
    """Return the median time of `run_count` calls of `function`."""
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def measure_process(arguments: Sequence[object], **environment: str) -> tuple[Cost, str]:
    """Run a process under a memory limit. Return its cost and the last line of its output."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        peak_megabytes = 0.0
        child = subprocess.Popen(list(map(str, arguments)), env=os.environ | environment, stdout=stdout, stderr=stderr)
        resource.prlimit(child.pid, resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        while child.poll() is None:
            peak_megabytes = max(peak_megabytes, _read_peak_megabytes(child.pid))
            time.sleep(0.01)
        cost = Cost(time.perf_counter() - start_time, peak_megabytes)
        if child.returncode:
            stderr.seek(0)
            raise RuntimeError(f"{arguments} failed: {stderr.read()[-1000:]}")
        stdout.seek(0)
        return cost, "".join(stdout.readlines()[-1:])


def measure_command(*arguments: object, run_count: int = 1, **environment: str) -> Cost:
    """Return the median time and the peak memory of `run_count` runs of a remwatch command."""
    costs = []
    for _ in range(run_count):
        cost, _ = measure_process([REMWATCH_EXECUTABLE, *arguments], **environment)
        costs.append(cost)
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def measure_api_call(function_name: str, *arguments: object, **settings: object) -> Cost:
    """Time the API function `function_name` in a new process, after a warm-up call unless that is slow."""
    call_as_json = json.dumps([function_name, arguments, settings], default=str)
    cost, last_line = measure_process([sys.executable, __file__, call_as_json])
    return cost._replace(seconds=float(last_line))


def build_options(settings: Mapping[str, object]) -> list[str]:
    """Return the command-line options for `settings`."""
    options = []
    for name, value in settings.items():
        option = f"--{name.replace('_', '-')}"
        options.append(option if value is True else f"{option}={value}")
    return options


def print_table_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_table_header(*headings: str) -> None:
    """Print the header of a Markdown table."""
    print_table_row(*headings)
    print_table_row(*("---" for _ in headings))


def print_timing_header() -> None:
    """Print the header for the rows of `print_timing`."""
    print_table_header("Work", "Time", "Peak memory", "")


def print_timing(label: str, seconds: float, megabytes: float | None = None, note: str = "") -> None:
    """Print one measurement as a table row."""
    memory = "" if megabytes is None else f"{megabytes:.0f} MB"
    print_table_row(label, f"{seconds:.3g} s", memory, note)


def run_selected(benchmarks: Mapping[str, Callable[..., None]], *arguments: object) -> None:
    """Call the `benchmarks` that the script's arguments name, or all of them, with `arguments`."""
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name](*arguments)


def _time_api_call(function_name: str, arguments: list[object], settings: dict[str, object]) -> float:
    import remwatch

    def call_function() -> None:
        if function_name == "load":  # Otherwise a repeated call would have nothing to store.
            Path(str(settings["store"])).unlink(missing_ok=True)
        result = getattr(remwatch, function_name)(*arguments, **settings)
        if isinstance(result, Iterator):
            list(result)

    warm_up_seconds = measure_seconds(call_function)
    if warm_up_seconds > 10:
        return warm_up_seconds
    return measure_seconds(call_function, run_count=1 if warm_up_seconds > 2 else 3)


def _read_peak_megabytes(pid: int) -> float:
    """Read Linux's status file, because a child's rusage would include this process's memory."""
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM"):
            _, kilobytes, _ = line.split()
            return int(kilobytes) / 1024
    return 0.0


if __name__ == "__main__":
    print(_time_api_call(*json.loads(sys.argv[1])))
