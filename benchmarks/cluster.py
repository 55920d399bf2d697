"""The overhead of a Dask cluster, and an estimate of the speed-up from 100 workers, as a Markdown table.

Each workload runs locally on one thread, and on one worker with one thread, so the difference is the overhead. The
estimate treats the time outside tasks as serial, and schedules the tasks, each timed alone, on 100 workers.
"""

import heapq
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from unittest.mock import patch

import pyarrow as pa
from distributed import Client, LocalCluster
from joblib import parallel_config
from measure import WORKPLACE_EVENTS, WORKPLACE_SETTINGS, measure_seconds, print_table_header, print_table_row

import remwatch
from remwatch.distributed.dask_executor import DaskExecutor
from remwatch.engine.runtime.thread_pool import run_single_threaded

ESTIMATED_WORKER_COUNT = 100
STREAM_COUNT = 20
HISTORY_COUNT = 2


def create_workloads() -> dict[str, Callable[..., object]]:
    """Return, by label, calls that take an optional `scheduler`."""
    windows = partial(remwatch.windows, WORKPLACE_EVENTS, **WORKPLACE_SETTINGS)
    test = partial(remwatch.test, WORKPLACE_EVENTS, **WORKPLACE_SETTINGS)
    events = remwatch.simulate(events=10_000).events
    keyed_events = pa.concat_tables(
        events.append_column("site", pa.repeat(str(site), len(events))) for site in range(STREAM_COUNT)
    )

    def watch_streams(scheduler: Client | None = None) -> None:
        list(remwatch.watch(keyed_events, key="site", scheduler=scheduler))

    return {
        "Workplace: `windows --width 2h --overlap 0.95`": partial(windows, width="2h", overlap=0.95),
        "Workplace: `windows --min-width 1h`": partial(windows, min_width="1h"),
        "Workplace: `test -k 2..20`": partial(test, k="2..20"),
        f"`watch`, {STREAM_COUNT} streams of 10,000 events": watch_streams,
        f"`simulation-study --histories {HISTORY_COUNT}`": partial(remwatch.simulation_study, histories=HISTORY_COUNT),
    }


def measure_tasks(workload: Callable[..., object], client: Client) -> tuple[float, list[float]]:
    """Partition `workload` as for many workers, and run one task at a time. Return the serial and the task times."""
    task_seconds = []
    original_map = DaskExecutor.map

    def map_serially(executor: DaskExecutor, calls: Iterable[Callable[[], object]], *_: object) -> Iterator[object]:
        for call in calls:
            [(result, seconds)] = original_map(executor, [partial(_call_with_timing, call)])
            task_seconds.append(seconds)
            yield result

    with (
        patch.object(DaskExecutor, "map", map_serially),
        patch.object(DaskExecutor, "_count_threads", return_value=ESTIMATED_WORKER_COUNT),
    ):
        total_seconds = measure_seconds(partial(workload, scheduler=client))
    return total_seconds - sum(task_seconds), task_seconds


def compute_makespan(task_seconds: list[float]) -> float:
    """Return the time at which the last task ends, if each goes to the first idle worker."""
    idle_times = [0.0] * ESTIMATED_WORKER_COUNT
    for seconds in task_seconds:
        heapq.heapreplace(idle_times, idle_times[0] + seconds)
    return max(idle_times)


def benchmark_workload(label: str, workload: Callable[..., object], client: Client) -> None:
    """Print the table row of `workload`."""
    local_seconds = measure_seconds(workload)
    remote_seconds = measure_seconds(partial(workload, scheduler=client))
    serial_seconds, task_seconds = measure_tasks(workload, client)
    estimated_seconds = serial_seconds + compute_makespan(task_seconds)
    print_table_row(
        label,
        f"{local_seconds:.3g} s",
        f"{remote_seconds:.3g} s",
        f"{remote_seconds / local_seconds - 1:+.0%}",
        f"{serial_seconds:.2g} s",
        len(task_seconds),
        f"{estimated_seconds:.2g} s, {local_seconds / estimated_seconds:.2g} times as fast",
    )


def main() -> None:
    """Start a cluster of one worker, and run every workload."""
    logging.getLogger("remwatch").setLevel(logging.WARNING)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
        run_single_threaded(),
        parallel_config("sequential"),
    ):
        for scheduler in (None, client):  # Load the kernels in both processes.
            remwatch.simulation_study(histories=2, events=3000, scheduler=scheduler)
            list(remwatch.watch(remwatch.simulate(events=6000).events, scheduler=scheduler))
        estimate_heading = f"{ESTIMATED_WORKER_COUNT} workers, estimated"
        print_table_header("Work", "One thread", "One worker", "Overhead", "Serial", "Tasks", estimate_heading)
        for label, workload in create_workloads().items():
            benchmark_workload(label, workload, client)


def _call_with_timing(call: Callable[[], object]) -> tuple[object, float]:
    start_time = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start_time


if __name__ == "__main__":
    main()
