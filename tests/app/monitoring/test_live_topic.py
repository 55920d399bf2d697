"""`remwatch watch` as a subprocess on a real broker: crashes, signals, outages, health and concurrent queries."""

import json
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pyarrow import csv

import remwatch

from broker import Broker, encode_payload
from monitor_process import MonitorProcess, wait_until
from support import (
    COMMAND_TIMEOUT_SECONDS,
    REMWATCH_COMMAND,
    get_row_tuples,
    parse_csv_rows,
    query_rows,
    read_store_contents,
    run_command,
    skip_or_fail_test,
    watch_until_end,
)

WIDTH = 3000
WIDTH_OPTION = ["--width", str(WIDTH)]


@pytest.fixture(scope="module")
def events(stepped):
    table, _ = stepped
    return get_row_tuples(table)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.duckdb"


def watch_topic(topic, store):
    watch_until_end(topic.url, store=store, width=WIDTH, stop_at_end=True)


def count_partitions(topic):
    with topic.broker.open_admin_client() as admin:
        [description] = admin.describe_topics([topic.name])
    return len(description["partitions"])


@pytest.mark.usefixtures("require_broker_tools")
def test_store_after_sigkills_and_broker_restart_equals_uninterrupted_run(events, store, tmp_path):
    rng = np.random.default_rng(0)
    messages = list(events)
    for index in range(500, 9000, 1000):
        messages[index:index] = [b"{", (10.0, "1", "2")]  # a malformed message and a late event
    options = [*WIDTH_OPTION, "--format", "json"]
    reference_store = tmp_path / "reference.duckdb"
    with Broker(tmp_path) as broker:  # not the shared one, so that no other test depends on the restart
        topic = broker.create_topic(partitions=3)
        for run_index, batch in enumerate(np.array_split(np.array(messages, object), 4)):
            with ThreadPoolExecutor() as executor, MonitorProcess(topic.url, store, *options) as monitor:
                monitor.wait_for_status("ok")
                if run_index == 2:
                    broker.stop()
                    wait_until(lambda: monitor.get("/health")[0] == 503)
                    broker.start()
                    monitor.wait_for_status("ok")
                sending = executor.submit(topic.send, batch)
                time.sleep(rng.uniform(0.05, 0.4))  # so that the kill comes while the monitor is working
            sending.result()
        with MonitorProcess(topic.url, store, *options, "--stop-at-end") as monitor:
            assert monitor.wait_for_exit() == 0
        watch_topic(topic, reference_store)
    assert read_store_contents(store) == read_store_contents(reference_store)
    assert "Lost Kafka, and will keep trying" in monitor.stderr
    assert "9 late events, 9 rejected messages" in monitor.stderr
    printed_alerts = {(alert["id"], alert["state"]) for alert in map(json.loads, monitor.stdout.splitlines())}
    assert printed_alerts
    assert printed_alerts == set(query_rows(store, "SELECT id, state FROM alerts"))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_ends_run_cleanly_with_provisional_results(broker, events, store, tmp_path, signal_number):
    topic = broker.create_topic()
    topic.send(events[:2000])
    with MonitorProcess(topic.url, store, *WIDTH_OPTION) as monitor:
        monitor.wait_for_events(2000)
        monitor.stop(signal_number)
    assert monitor.stdout.endswith("(provisional)\n")
    assert not list(tmp_path.glob("*.monitor"))
    assert not list(tmp_path.glob("*.wal"))


def test_failed_write_gives_clear_error_and_loses_no_event(broker, events, store, tmp_path):
    max_file_bytes = 50_000  # simulates a full disk
    topic = broker.create_topic()
    topic.send(events[:1000])
    watch_topic(topic, store)
    topic.send(events[1000:])
    result = subprocess.run(
        [*REMWATCH_COMMAND, "watch", topic.url, "--store", store, *WIDTH_OPTION, "--stop-at-end"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert result.returncode == 2
    assert "Cannot use the store" in result.stderr.splitlines()[-1]
    reference_store = tmp_path / "reference.duckdb"
    watch_topic(topic, store)
    watch_topic(topic, reference_store)
    assert read_store_contents(store) == read_store_contents(reference_store)


def test_idle_added_and_invalid_only_partitions_do_not_stall_watermark(broker, events, store):
    topic = broker.create_topic(partitions=2)
    topic.send(events[:2000], partition=0)
    with MonitorProcess(topic.url, store, *WIDTH_OPTION, "--silence", "2s") as monitor:

        def is_watermark_at(event_index):
            topic.send([b"invalid"], partition=1)
            event_time, _, _ = events[event_index]
            return monitor.query_value("SELECT watermark FROM stored_streams") == event_time

        wait_until(lambda: is_watermark_at(1999))
        with broker.open_admin_client() as admin:
            admin.create_partitions({topic.name: 3})
        wait_until(lambda: count_partitions(topic) == 3)
        topic.send(events[2000:3000], partition=2)
        topic.send(events[3000:4000], partition=0)
        wait_until(lambda: is_watermark_at(3999))
        health = monitor.get_health()
        assert (health["events"], health["late"]) == (4000, 0)


def test_live_monitor_reports_rejections_keeps_running_and_rereads_after_correction(broker, store):
    topic = broker.create_topic()
    topic.send({"time": time, "caller": "ann", "sender": ["ann"], "receiver": "ben"} for time in range(20))
    with MonitorProcess(topic.url, store, *WIDTH_OPTION) as monitor:
        wait_until(lambda: monitor.get_health()["rejected"] == 20)
        status_code, body = monitor.get("/health")
        health = json.loads(body)
        assert (status_code, health["status"]) == (200, "rejecting")
        assert "20 messages were all rejected" in health["problem"]
        assert "the sender" in health["problem"]
        assert "ann" not in health["problem"]
        _, metrics = monitor.get("/metrics")
        assert "remwatch_rejecting 1.0" in metrics
        wait_until(lambda: "Correct the settings" in monitor.stderr)
        monitor.process.terminate()
        assert monitor.wait_for_exit() == 2
    assert "No event was read from the topic" in monitor.stderr.splitlines()[-1]
    with MonitorProcess(topic.url, store, *WIDTH_OPTION, "--sender", "caller") as monitor:
        monitor.wait_for_events(20)
        health = monitor.get_health()
        assert (health["status"], health["problem"], health["rejected"]) == ("ok", None, 0)
        monitor.stop()


def test_silent_real_time_topic_is_reported_and_its_windows_still_close(broker, store):
    rng = np.random.default_rng(0)
    topic = broker.create_topic(partitions=2)
    options = ["--model", "inertia(scaling='std')", "--width", "1s", "--lateness", "1s", "--silence", "2s"]
    with MonitorProcess(topic.url, store, *options) as monitor:
        wait_until(monitor.get_health)
        times = np.sort(time.time() - rng.uniform(0, 5, 2000))
        topic.send((1000 * seconds, *map(str, rng.choice(9, 2, replace=False))) for seconds in times)
        wait_until(lambda: monitor.query_value('SELECT coalesce(max("begin"), 0) FROM estimates') > times.max() + 2)
        assert monitor.get_health()["status"] == "silent"
        assert monitor.query_value("SELECT count(*) FROM alerts") == 0
        wait_until(lambda: "The feed is silent" in monitor.stderr)
        topic.send([(time.time() + seconds, "1", "2") for seconds in (0.5, 0.6)], partition=0)
        wait_until(lambda: "no longer silent" in monitor.stderr)
        assert monitor.get_health()["late"] == 0


def test_edited_actor_file_is_reloaded_and_gives_same_estimates_as_replay(broker, stepped, events, store, tmp_path):
    _, settings = stepped
    topic = broker.create_topic()
    actors_path = tmp_path / "actors.csv"
    csv.write_csv(settings["actors"], actors_path)
    initial_actors = actors_path.read_text()
    options = ["--model", settings["model"], "--actors", actors_path, "--lateness", 50, *WIDTH_OPTION]
    with MonitorProcess(topic.url, store, *options) as monitor:
        last_time, _, _ = events[1999]
        topic.send([(100.0, "new", "1"), *events[100:2000], (last_time, "new", "1"), (last_time, "unknown", "1")])
        monitor.wait_for_events(1903)
        actors_path.write_text(initial_actors + "new,0.5\nnew,0.5\n")  # invalid: the actor is listed twice
        wait_until(lambda: "Keeping the old actor table" in monitor.stderr)
        actors_path.write_text(initial_actors + "new,0.5\nunknown,\n")
        query = "SELECT list(excluded ORDER BY time, sender) FROM events WHERE sender IN ('new', 'unknown')"
        wait_until(lambda: monitor.query_value(query) == ["outside the risk set", None, "lacks an attribute"])
        topic.send(events[2000:4000])
        monitor.wait_for_events(3903)
        monitor.stop()

    def read_estimates(condition):
        rows = query_rows(store, f'SELECT "begin", term, estimate FROM estimates WHERE {condition}')
        return {(begin, term): estimate for begin, term, estimate in rows}

    live_estimates = read_estimates("run = 1")
    watch_until_end(store, store=store, model=f"1 + {settings['model']}", width=WIDTH, overlap=0)
    replayed_estimates = read_estimates("run = 2 AND NOT provisional")
    assert len(replayed_estimates) >= 18
    assert {key: live_estimates[key] for key in replayed_estimates} == pytest.approx(replayed_estimates, abs=1e-6)


@pytest.fixture(scope="module")
def running_monitor(broker, events, tmp_path_factory):
    """Run a monitor that has read 3,000 timely events, one late event and one empty message."""
    topic = broker.create_topic()
    topic.send([*events[:3000], b"", (1.0, "1", "2")])
    with MonitorProcess(topic.url, tmp_path_factory.mktemp("live") / "s.duckdb", *WIDTH_OPTION) as monitor:
        monitor.wait_for_events(3001)
        yield monitor


def test_sql_command_and_fit_read_store_of_running_monitor(running_monitor):
    store = running_monitor.store
    result = run_command("sql", store, "SELECT count(*) AS late_count FROM events WHERE late", "--format", "csv")
    assert parse_csv_rows(result.stdout) == [{"late_count": "1"}]
    assert remwatch.fit(store, "1", begin=0).table["events"][0].as_py() == 3001


def test_second_writer_to_store_of_running_monitor_is_refused(running_monitor):
    store = running_monitor.store
    result = run_command("watch", store, "--store", store, expected_status=2)
    assert "is in use by another process" in result.stderr
    assert running_monitor.query_value("SELECT count(*) FROM events") == 3001


def test_metrics_pass_promtool_and_match_store(running_monitor):
    if not shutil.which("promtool"):
        skip_or_fail_test("This test requires promtool (apt install prometheus; brew install prometheus).")
    status_code, metrics = running_monitor.get("/metrics")
    assert status_code == 200
    result = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    values = dict(line.rsplit(" ", 1) for line in metrics.splitlines() if not line.startswith("#"))
    query = "SELECT arg_max(estimate, window_index) FROM estimates WHERE effect = 'rank_sent()'"
    expected = {
        'remwatch_events_total{stream="default"}': 3001,
        'remwatch_late_events_total{stream="default"}': 1,
        'remwatch_effect{effect="rank_sent()",stream="default"}': running_monitor.query_value(query),
        "remwatch_rejected_messages_total": 1,
        "remwatch_lag_messages": 0,
        "remwatch_connected": 1,
    }
    assert {name: float(values[name]) for name in expected} == expected
    assert float(values["remwatch_refit_seconds_count"]) > 0


def test_long_query_blocks_neither_ingestion_nor_shutdown(broker, store):
    topic = broker.create_topic()
    long_query = "SELECT count(*) FROM range(1000000) a, range(1000000) b WHERE hash(a.range, b.range) = 7"
    with MonitorProcess(topic.url, store) as monitor, topic.open_producer() as producer:
        monitor.wait_for_events(0)
        # A subprocess could start so late that it finds the store unlocked and runs the query itself.
        with ThreadPoolExecutor() as executor:
            query_future = executor.submit(remwatch.query, store, long_query)
            for event_count in range(1, 20):
                producer.send(topic.name, encode_payload((event_count, "a", "b"))).get(30)
                monitor.wait_for_events(event_count)
                time.sleep(0.1)
            assert not query_future.done()
            monitor.stop()
    assert isinstance(query_future.exception(), remwatch.InputError)
