"""Throughput, latency, restarts and memory of the monitor on a real Kafka broker, as a Markdown table.

Usage, with tests/ on PYTHONPATH: live.py [throughput] [latency] [kills] [long_run] [steady]
"""

import subprocess
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from kafka import KafkaConsumer, TopicPartition
from measure import (
    REMWATCH_EXECUTABLE,
    WORKPLACE_EVENTS,
    WORKPLACE_SETTINGS,
    build_options,
    measure_command,
    measure_seconds,
    print_timing,
    print_timing_header,
    run_selected,
)
from pyarrow import csv, parquet

from broker import Broker, Topic, encode_payload
from monitor_process import MonitorProcess, wait_until
from support import get_row_tuples, read_store_contents

WATCH_OPTIONS = build_options(WORKPLACE_SETTINGS | {"width": "2h"})
PARTITION_COUNT = 3
LATENCY_EVENTS_PER_SECOND = 1000
KILL_COUNT = 50
SYNTHETIC_ACTOR_COUNT = 50


def read_workplace_events(copy_count: int) -> list[tuple[float, int, int]]:
    """Return the workplace contacts, repeated `copy_count` times end to end."""
    events = get_row_tuples(csv.read_csv(WORKPLACE_EVENTS).select(["time", "actor1", "actor2"]))
    duration = max(event_time for event_time, _, _ in events)
    repeated_events = []
    for copy_index in range(copy_count):
        offset = copy_index * duration
        repeated_events += [(event_time + offset, sender, receiver) for event_time, sender, receiver in events]
    return repeated_events


def benchmark_load(broker: Broker, output_directory: Path) -> None:
    """Measure the throughput of `load`, beside a consumer that parses nothing."""
    events = read_workplace_events(30)
    topic = broker.create_topic(partitions=PARTITION_COUNT)
    topic.send(
        {"time": event_time, "sender": sender, "receiver": receiver, "id": index, "team": sender % 100}
        for index, (event_time, sender, receiver) in enumerate(events)
    )
    baseline_seconds = measure_seconds(lambda: _consume_messages(topic, len(events)))
    _print_throughput("kafka-python alone, parsing nothing (the baseline)", len(events), baseline_seconds)
    for index, command in enumerate([["load"], ["load", "--message-id", "id"], ["load", "--key", "team"]]):
        cost = measure_command(*command, topic.url, "--store", output_directory / f"load-{index}.duckdb")
        _print_throughput(f"`{' '.join(command)}`", len(events), *cost)


def benchmark_throughput(broker: Broker, output_directory: Path) -> None:
    """Measure the throughput of `load` and of `watch` with the workplace model."""
    benchmark_load(broker, output_directory)
    for copy_count in (1, 10):
        events = read_workplace_events(copy_count)
        topic = broker.create_topic(partitions=PARTITION_COUNT)
        topic.send(events)
        store = output_directory / f"watch-{copy_count}.duckdb"
        cost = measure_command("watch", topic.url, "--store", store, "--stop-at-end", *WATCH_OPTIONS)
        _print_throughput("`watch`, workplace model", len(events), *cost)

    messages = []
    for event_time, sender, receiver in read_workplace_events(1):
        messages += [{"time": event_time, "sender": sender, "receiver": receiver, "site": site} for site in range(10)]
    topic = broker.create_topic(partitions=PARTITION_COUNT)
    topic.send(messages)
    store = output_directory / "sites.duckdb"
    cost = measure_command("watch", topic.url, "--store", store, "--stop-at-end", "--key", "site", *WATCH_OPTIONS)
    _print_throughput("`watch`, workplace model, as ten streams", len(messages), *cost)


def benchmark_latency(broker: Broker, output_directory: Path) -> None:
    """Measure the time from sending the message that takes every partition past a window's end, to its result."""
    events = read_workplace_events(2)
    topic = broker.create_topic(partitions=PARTITION_COUNT)
    store = output_directory / "latency.duckdb"
    command = [REMWATCH_EXECUTABLE, "watch", topic.url, "--store", store, "--format", "csv", *WATCH_OPTIONS]
    send_times = []
    result_times_by_window_end: dict[float, float] = {}
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as monitor,
        topic.open_producer() as producer,
    ):

        def record_result_times() -> None:
            end_column = next(monitor.stdout).split(",").index("end")
            for line in monitor.stdout:
                result_times_by_window_end.setdefault(float(line.split(",")[end_column]), time.monotonic())

        reader_thread = threading.Thread(target=record_result_times, daemon=True)
        reader_thread.start()
        wait_until(store.with_suffix(".duckdb.monitor").exists)
        start_time = time.monotonic() + 1
        for index, event in enumerate(events):
            time.sleep(max(0, start_time + index / LATENCY_EVENTS_PER_SECOND - time.monotonic()))
            send_times.append(time.monotonic())
            producer.send(topic.name, encode_payload(event), partition=index % PARTITION_COUNT)
        time.sleep(2)
        final_results = dict(result_times_by_window_end)  # Without the provisional windows of the shutdown.
        monitor.terminate()
        reader_thread.join()
    event_times = [event_time for event_time, _, _ in events]
    trigger_indices = np.searchsorted(event_times, list(final_results), "right") + PARTITION_COUNT - 1
    delays = np.array(list(final_results.values())) - np.array(send_times)[trigger_indices]
    note = f"median {1000 * np.median(delays):.0f} ms, worst {1000 * delays.max():.0f} ms, of {len(delays)} windows"
    print_timing("From a window's end to its result, 99th percentile", np.quantile(delays, 0.99), note=note)


def benchmark_kills(broker: Broker, output_directory: Path) -> None:
    """Kill the monitor and restart the broker while messages arrive, some late and some invalid."""
    random = np.random.default_rng(0)
    topic = broker.create_topic(partitions=PARTITION_COUNT)
    messages = read_workplace_events(6)
    _, sender, receiver = messages[0]
    for index in range(1000, len(messages), 5000):
        messages[index:index] = [b"{", (10.0, sender, receiver)]
    killed_store = output_directory / "killed.duckdb"
    reference_store = output_directory / "uninterrupted.duckdb"
    start_time = time.monotonic()
    for kill_index, chunk in enumerate(np.array_split(np.array(messages, object), KILL_COUNT)):
        with MonitorProcess(topic.url, killed_store, *WATCH_OPTIONS) as monitor:
            if kill_index == KILL_COUNT // 2:
                wait_until(lambda: monitor.get_health()["status"] == "ok")
                broker.stop()
                broker.start()
            producer_thread = threading.Timer(random.uniform(0.5, 2), topic.send, [chunk])
            producer_thread.start()
            time.sleep(random.uniform(0.3, 3))
        producer_thread.join()
    for store in (killed_store, reference_store):
        measure_command("watch", topic.url, "--store", store, "--stop-at-end", *WATCH_OPTIONS)
    assert read_store_contents(killed_store) == read_store_contents(reference_store)
    note = f"{len(messages):,} messages; all tables equal those of an uninterrupted run"
    print_timing(f"{KILL_COUNT} kills and a broker restart", time.monotonic() - start_time, note=note)


def benchmark_long_run(broker: Broker, output_directory: Path) -> None:
    """Start and restart the default model on ten million stored events, with windows of 30,000 events."""
    random = np.random.default_rng(0)
    event_count = 10_000_000
    senders = random.integers(SYNTHETIC_ACTOR_COUNT, size=event_count)
    receivers = (senders + random.integers(1, SYNTHETIC_ACTOR_COUNT, size=event_count)) % SYNTHETIC_ACTOR_COUNT
    events_path = output_directory / "long.parquet"
    store = output_directory / "long.duckdb"
    topic = broker.create_topic()
    events = pa.table({"time": np.arange(event_count), "sender": senders, "receiver": receivers})
    parquet.write_table(events, events_path)
    print_timing("`load`, 10 million events from Parquet", *measure_command("load", events_path, "--store", store))
    memory_samples: list[float] = []

    def watch_until_time(event_time: int) -> None:
        """Send two events up to `event_time`, which is also the index of the last, and wait until they are stored."""
        memory_samples.clear()
        topic.send([(event_time - 1, "1", "2"), (event_time, "1", "2")])
        with MonitorProcess(topic.url, store, "--width", 30_000) as monitor:
            while wait_until(monitor.get_health)["events"] < event_time + 1 or monitor.get_health()["status"] != "ok":
                memory_samples.append(_read_megabytes(monitor))
                time.sleep(0.1)

    seconds = measure_seconds(lambda: watch_until_time(event_count + 1))
    medians = ", ".join(f"{np.median(quarter):.0f}" for quarter in np.array_split(memory_samples, 4))
    note = f"{medians} MB in the four quarters of the run"
    print_timing("`watch`, first start on them", seconds, max(memory_samples), note)
    seconds = measure_seconds(lambda: watch_until_time(event_count + 3))
    print_timing("`watch`, from a kill until it has taken a new event", seconds, max(memory_samples))


def benchmark_steady_state(broker: Broker, output_directory: Path) -> None:
    """Measure the monitor's memory while four million events are produced."""
    random = np.random.default_rng(0)
    topic = broker.create_topic(partitions=PARTITION_COUNT)
    chunk_size = 500_000
    memory_samples = []
    start_time = time.monotonic()
    with MonitorProcess(topic.url, output_directory / "steady.duckdb", "--width", 30_000) as monitor:
        for first_time in range(0, 4_000_000, chunk_size):
            dyads = random.integers(SYNTHETIC_ACTOR_COUNT, size=(chunk_size, 2)).tolist()
            topic.send((event_time, *dyad) for event_time, dyad in enumerate(dyads, first_time))
            wait_until(lambda expected=first_time + chunk_size: monitor.get_health()["events"] == expected)
            memory_samples.append(_read_megabytes(monitor))
    note = f"{', '.join(f'{megabytes:.0f}' for megabytes in memory_samples[1::2])} MB after each million"
    seconds = time.monotonic() - start_time
    print_timing("`watch`, 4 million events as they are produced", seconds, max(memory_samples), note)


def _consume_messages(topic: Topic, message_count: int) -> None:
    with closing(KafkaConsumer(bootstrap_servers=topic.broker.address, auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic.name, partition) for partition in range(topic.partitions)])
        while message_count:
            message_count -= sum(map(len, consumer.poll(1000, 30_000).values()))


def _print_throughput(label: str, event_count: int, seconds: float, megabytes: float | None = None) -> None:
    print_timing(f"{label}, {event_count:,} events", seconds, megabytes, f"{event_count / seconds:,.0f} a second")


def _read_megabytes(monitor: MonitorProcess) -> float:
    return psutil.Process(monitor.process.pid).memory_info().rss / 2**20


if __name__ == "__main__":
    benchmarks = {
        "throughput": benchmark_throughput,
        "latency": benchmark_latency,
        "kills": benchmark_kills,
        "long_run": benchmark_long_run,
        "steady": benchmark_steady_state,
    }
    print_timing_header()
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory)) as running_broker:
        run_selected(benchmarks, running_broker, Path(directory))
