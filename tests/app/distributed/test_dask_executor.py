"""Analyses on a real Dask cluster give the same results as on one machine."""

import math
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from distributed import Client
from joblib import parallel_config

import remwatch
from remwatch.batch.simulation_study import run_simulation_study
from remwatch.distributed.dask_executor import DaskConfig, connect_to_scheduler
from remwatch.engine.simulation.scenarios import get_gradual_parameters
from remwatch.settings.simulation import SimulationStudySettings

from dask_processes import DaskCluster
from monitor_process import wait_until
from support import read_stored_results, run_command, watch_until_end

MODEL = "inertia(scaling='std') + reciprocity(scaling='std')"
SHORT_CONNECT_TIMEOUT = DaskConfig(connect_timeout_seconds=0.3)
TERMS_SOURCE = """
import remwatch

@remwatch.term()
def replies(event, memory):
    memory[event.sender] = memory.get(event.sender, 0) + 1
    yield event.receiver, event.sender, memory[event.sender] % 3
"""


@pytest.fixture(scope="module")
def client(dask_cluster):
    with Client(dask_cluster.address, timeout=60, set_as_default=False) as connected_client:
        connected_client.wait_for_workers(2, timeout=60)
        yield connected_client


@pytest.fixture(scope="module")
def events(stepped):
    all_events, _ = stepped
    return all_events[:2500]


def build_keyed_events(events):
    """Return three streams: all `events`, enough of them to select a window width, and too few for that."""
    streams = {"long": events, "medium": events[:1500], "short": events[:300]}
    return pa.concat_tables(table.append_column("site", [[name] * len(table)]) for name, table in streams.items())


def serialize_rows(table):
    """Return all digits of `table` as text, so that NaN compares equal to itself."""
    return repr(table.to_pylist())


@pytest.mark.parametrize(
    ("analysis", "settings"),
    [
        (remwatch.windows, {"width": 400}),
        (remwatch.windows, {"min_width": 600}),
        (remwatch.test, {"k": "2..4,20"}),
        (remwatch.test, {"by": [1000, 2000]}),
    ],
)
def test_analysis_on_cluster_equals_local_result(client, events, analysis, settings):
    expected = analysis(events, MODEL, **settings)
    actual = analysis(events, MODEL, scheduler=client, **settings)
    assert serialize_rows(actual.table) == serialize_rows(expected.table)
    assert actual.notes == expected.notes
    assert client.status == "running"


def test_command_sends_custom_terms_to_workers(dask_cluster, client, events, tmp_path):
    terms_path = tmp_path / "terms.py"
    terms_path.write_text(TERMS_SOURCE)
    store = tmp_path / "events.duckdb"
    remwatch.load(events, store)
    arguments = "windows", store, "--model", "replies()", "--terms", terms_path, "--width", 500, "--format", "csv"
    expected = run_command(*arguments).stdout
    assert ",ok," in expected
    assert run_command(*arguments, "--scheduler", dask_cluster.address).stdout == expected


def test_simulation_study_on_cluster_equals_local_result(client):
    actors = pa.table({"actor": range(8), "z": np.linspace(-1.5, 1.5, 8)})

    def get_parameters(time, event_number):
        parameters = get_gradual_parameters(time, event_number).copy()
        parameters[0] += math.log(30 * 29 / (8 * 7))  # keeps the total rate of 30 actors
        return parameters

    scenarios = {"gradual": get_parameters}
    create_settings = partial(SimulationStudySettings.from_keywords, histories=2, events=3000, actors=actors)
    with parallel_config("sequential"):  # This avoids starting processes.
        expected = run_simulation_study(create_settings(), scenarios)
    actual = run_simulation_study(create_settings(scheduler=client), scenarios)
    assert serialize_rows(actual.table) == serialize_rows(expected.table)


@pytest.mark.parametrize("has_explicit_model", [False, True])
def test_resumed_backfill_on_cluster_equals_local_result(client, stepped, events, tmp_path, has_explicit_model):
    settings = {"key": "site"}
    if has_explicit_model:
        all_events, model_settings = stepped
        events = all_events[:7000]  # past the step change, so that there is an alert
        settings |= model_settings
    keyed_events = build_keyed_events(events)
    early_events = keyed_events.filter(pc.less(keyed_events["time"], events["time"][len(events) // 2]))

    def watch_in_two_runs(store, scheduler):
        for source in (early_events, keyed_events):
            watch_until_end(source, store=store, scheduler=scheduler, **settings)
        return read_stored_results(store)

    expected = watch_in_two_runs(tmp_path / "local.duckdb", None)
    actual = watch_in_two_runs(tmp_path / "cluster.duckdb", client)
    assert set(expected["estimates"]["stream"].to_pylist()) == {"long", "medium", "short"}
    assert len(expected["alerts"]) or not has_explicit_model
    for view, table in expected.items():
        assert serialize_rows(actual[view]) == serialize_rows(table), view


def test_stopped_backfill_resumes_without_loss(client, events, tmp_path):
    keyed_events = build_keyed_events(events)
    settings = {"model": MODEL, "width": 1000}
    expected_store = tmp_path / "local.duckdb"
    watch_until_end(keyed_events, store=expected_store, key="site", **settings)

    store = tmp_path / "cluster.duckdb"
    stop = Event()
    for _ in remwatch.watch(keyed_events, stop=stop, store=store, key="site", scheduler=client, **settings):
        stop.set()
    assert len(remwatch.query(store, "SELECT DISTINCT stream FROM estimates")) == 1
    watch_until_end(store, store=store, **settings)
    assert read_stored_results(store) == read_stored_results(expected_store)


def test_task_of_killed_worker_is_rerun(dask_cluster, client, events, tmp_path):
    worker = dask_cluster.workers[0]
    worker_pid = worker.pid
    marker_path = tmp_path / "task_started"

    @remwatch.term()
    def kill_worker(event, memory):
        import os
        import signal

        if os.getpid() == worker_pid:
            marker_path.touch()
            os.kill(worker_pid, signal.SIGKILL)
        yield event.receiver, event.sender, event.time % 2

    analysis = partial(remwatch.windows, events, f"{MODEL} + kill_worker()", terms=kill_worker, width=150)
    assert serialize_rows(analysis(scheduler=client).table) == serialize_rows(analysis().table)
    assert marker_path.exists()
    assert worker.wait(10) == -signal.SIGKILL


@pytest.mark.dask
def test_cluster_failures_raise_specific_errors(events, tmp_path):
    other_package = shutil.copytree(Path(remwatch.__file__).parent, tmp_path / "other" / "remwatch")
    with (other_package / "version.py").open("a") as file:
        file.write("__version__ = '9.9'\n")
    config = DaskConfig(worker_timeout_seconds=0.5)
    expect_failure = partial(pytest.raises, remwatch.ServiceUnavailableError)

    def generate_call_after(kill_process):
        kill_process()
        yield int

    with DaskCluster(tmp_path, workers=0) as cluster, Client(cluster.address, timeout=60) as client:
        with expect_failure(match="has no workers"), connect_to_scheduler(cluster.address, config):
            pass

        worker = cluster.add_worker(PYTHONPATH=str(other_package.parent))
        wait_until(client.nthreads)
        with expect_failure(match=r"A worker has remwatch 9\.9 .* this is remwatch 0\."):
            remwatch.test(events[:500], MODEL, scheduler=cluster.address)

        with connect_to_scheduler(cluster.address, config) as executor:
            with expect_failure(match="has no workers"):
                list(executor.map(generate_call_after(worker.kill)))
            client.close()
            with expect_failure(match="was lost"):
                list(executor.map(generate_call_after(cluster.scheduler.kill)))


@pytest.mark.parametrize(
    ("scheduler", "message"), [("udp://{address}", "Cannot reach"), ("", "is empty"), (8786, "give an address")]
)
def test_invalid_scheduler_creates_no_store(events, tmp_path, refusing_address, scheduler, message):
    if isinstance(scheduler, str):
        scheduler = scheduler.format(address=refusing_address)
    with pytest.raises(remwatch.InputError, match=message):
        watch_until_end(events, store=tmp_path / "store.duckdb", scheduler=scheduler)
    assert not list(tmp_path.iterdir())


def test_refused_connection_raises(refusing_address):
    with (
        pytest.raises(remwatch.ServiceUnavailableError, match="Cannot reach"),
        connect_to_scheduler(f"tcp://{refusing_address}", SHORT_CONNECT_TIMEOUT),
    ):
        pass


@pytest.mark.slow
def test_handshake_without_response_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        host, port = silent_server.getsockname()
        with (
            pytest.raises(remwatch.ServiceUnavailableError, match="no response"),
            connect_to_scheduler(f"{host}:{port}", SHORT_CONNECT_TIMEOUT),
        ):
            pass


def test_live_sources_refuse_scheduler(refusing_address):
    with pytest.raises(remwatch.InputError, match="run a monitor on each"):
        watch_until_end(f"kafka://{refusing_address}/events", scheduler=refusing_address)
    with pytest.raises(remwatch.InputError, match="run a monitor on each"):
        remwatch.Monitor(scheduler=refusing_address)


@pytest.mark.slow
def test_missing_dask_error_names_extra(refusing_address):
    program = "import runpy, sys; sys.modules['distributed'] = None; runpy.run_module('remwatch', run_name='__main__')"
    arguments = "test", "events.csv", "--scheduler", refusing_address
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert process.returncode == 2
    assert "pip install 'remwatch[dask]'" in process.stderr
