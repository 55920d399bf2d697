"""Tests of the dispatcher, its workers and the outbox: queues, retries and restarts, with a webhook as the sink."""

import json
import time
from contextlib import closing
from dataclasses import replace
from email.utils import formatdate
from threading import Event

import pytest

import remwatch
from remwatch.connectors.sinks.alertmanager import AlertmanagerSink
from remwatch.connectors.sinks.webhook import WebhookSink
from remwatch.delivery.retry_policy import RetryPolicy
from remwatch.delivery.worker import DeliveryWorker
from remwatch.engine.errors import ServiceUnavailableError
from remwatch.sql.database import open_for_writing
from remwatch.sql.outbox import Outbox, register_sinks

from fake_sinks import (
    FAST_RETRY_POLICY,
    WEBHOOK_SECRET,
    AlertStore,
    RecordingHttpServer,
    capture_root_log,
    create_notification,
    format_states,
    read_deliveries,
)
from monitor_process import MonitorProcess, wait_until
from support import get_row_tuples, watch_until_end

INCIDENT = ["a firing", "a updated", "a resolved"]


@pytest.fixture(autouse=True)
def webhook_secret(monkeypatch):
    monkeypatch.setenv("REMWATCH_WEBHOOK_SECRET", WEBHOOK_SECRET)


@pytest.fixture
def store(tmp_path):
    return AlertStore(tmp_path).add_alerts(*INCIDENT)


def read_alerts(store_path):
    return remwatch.query(store_path, "FROM alerts ORDER BY run, number").to_pylist()


@pytest.mark.slow
def test_file_replay_delivers_only_with_deliver_history(stepped, inbox, tmp_path, caplog):
    events, settings = stepped
    settings = settings | {"store": tmp_path / "s.duckdb", "webhook": inbox.url}
    with caplog.at_level("INFO"):
        updates = watch_until_end(events, **settings)
    expected = [alert for update in updates for alert in update.alerts.to_pylist()]
    assert expected
    assert not inbox.requests
    assert [record.levelname for record in caplog.records if "`deliver_history`" in record.message] == ["WARNING"] * 2
    assert read_deliveries(settings["store"], "status") == [("skipped",)] * len(expected)
    for _ in range(2):
        watch_until_end(events, deliver_history=True, **settings)
    assert [{name: alert[name] for name in expected[0]} for alert in inbox.get_verified_alerts()] == expected
    assert inbox.get_verified_alerts()[0]["delayed"]


@pytest.mark.slow
def test_monitor_feed_delivers_alerts_as_not_delayed(stepped, inbox):
    events, settings = stepped
    with remwatch.Monitor(webhook=inbox.url, **settings) as monitor:
        monitor.feed(events)
    assert format_states(inbox.get_verified_alerts()) == format_states(monitor.results.alerts.to_pylist()) != []
    assert not any(alert["delayed"] for alert in inbox.get_verified_alerts())


def test_failed_delivery_is_retried_in_order_with_same_id(store):
    with RecordingHttpServer(500, 400, 404, 408) as inbox:
        store.deliver_alerts(webhook=inbox.url)
    assert format_states(inbox.get_verified_alerts()) == INCIDENT
    ids = [request.headers["webhook-id"] for request in inbox.requests]
    assert ids == [ids[0]] * 4 + [alert["delivery_id"] for alert in inbox.get_verified_alerts()]
    assert len(set(ids)) == 3
    assert store.read_deliveries("status, attempts, problem, delivered_at IS NOT NULL") == [
        ("delivered", 5, "HTTP status 408.", True),
        ("delivered", 1, None, True),
        ("delivered", 1, None, True),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 500])
def test_repeatedly_rejected_alert_is_bypassed_and_stays_pending(store, inbox, caplog, status):
    inbox.status_by_substring[b"alert.updated"] = status
    store.add_alerts("b firing", "b updated", "b resolved")
    store.deliver_alerts_until(lambda worker: worker.delivered_count == 4, webhook=inbox.url)
    assert format_states(inbox.get_verified_alerts()) == ["a firing", "a resolved", "b firing", "b resolved"]
    assert "Not yet delivered: 2 alerts" in caplog.text
    assert caplog.text.count("Later alerts bypass it") == 2

    # The failure counts survive a restart, so the new alert is the third request.
    store.add_alerts("c firing")
    inbox.requests.clear()
    store.deliver_alerts_until(lambda worker: worker.delivered_count == 5, webhook=inbox.url)
    assert [request.status for request in inbox.requests[:3]] == [status, status, 200]

    inbox.status_by_substring.clear()
    store.deliver_alerts(webhook=inbox.url)
    assert format_states(inbox.get_verified_alerts())[-2:] == ["a updated", "b updated"]
    assert set(store.read_deliveries("status")) == {("delivered",)}


def test_backoff_of_bypassed_alert_delays_neither_new_alerts_nor_resends(inbox):
    inbox.status_by_substring[b"Invalid"] = 400
    sink = AlertmanagerSink(inbox.url, {})
    sink.resend_interval_seconds = 0.05
    with closing(DeliveryWorker("alertmanager", sink, RetryPolicy(initial_backoff_seconds=1000))) as worker:
        worker.start()
        worker.add_notification(1, create_notification("firing", text="Invalid."), attempt_count=5)
        wait_until(lambda: worker.results)
        worker.add_notification(2, create_notification("updated"))
        wait_until(lambda: len(inbox.requests) > 5)
    assert [(result.position, result.delayed) for result in worker.results] == [(1, True), (1, True), (2, False)]
    assert worker.error_message == "HTTP status 400."
    assert len(worker.pending) == 1


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 429, 503])
def test_long_outage_preserves_order(store, status):
    with RecordingHttpServer(*[status] * 12) as inbox:
        store.deliver_alerts(webhook=inbox.url)
    assert len({request.headers["webhook-id"] for request in inbox.requests[:13]}) == 1
    assert format_states(inbox.get_verified_alerts()) == INCIDENT


def test_backoff_doubles_and_alerts_queued_during_outage_are_delayed():
    policy = replace(FAST_RETRY_POLICY, max_backoff_seconds=60)
    with RecordingHttpServer(200, *[503] * 5) as inbox:
        sink = WebhookSink(inbox.url, {"webhook_secret_file": None})
        with closing(DeliveryWorker("webhook", sink, policy)) as worker:
            for position, state in enumerate(["firing", "updated", "updated"]):
                worker.add_notification(position, create_notification(state))
            worker.start()
            wait_until(lambda: len(inbox.get_verified_alerts()) == 3 and not worker.pending)
            worker.add_notification(3, create_notification("resolved"))
            wait_until(lambda: not worker.pending)
    assert [alert["delayed"] for alert in inbox.get_verified_alerts()] == [False, True, True, False]
    fifth_backoff_seconds = inbox.requests[6].received_at - inbox.requests[5].received_at
    assert fifth_backoff_seconds >= 0.8 * 16 * policy.initial_backoff_seconds  # jitter removes up to a fifth


@pytest.mark.slow
def test_retry_after_is_honoured_as_date_and_as_seconds(store):
    retry_time = int(time.time()) + 2
    header_values = [formatdate(retry_time, usegmt=True), "1", "soon"]
    with RecordingHttpServer(*((429, {"Retry-After": value}) for value in header_values)) as inbox:
        store.deliver_alerts(webhook=inbox.url)
    assert inbox.requests[1].received_at >= retry_time
    assert inbox.requests[2].received_at >= inbox.requests[1].received_at + 1
    assert len(inbox.get_verified_alerts()) == 3


@pytest.mark.slow
def test_unresponsive_sink_blocks_no_other_sink_and_catches_up_after_restart(store, inbox, caplog):
    short_drain_policy = replace(FAST_RETRY_POLICY, drain_timeout_seconds=3.0)
    with RecordingHttpServer() as unresponsive:
        unresponsive.responding.clear()
        store.deliver_alerts(short_drain_policy, webhook=[unresponsive.url, inbox.url])
        assert len(unresponsive.requests) == 1
        assert len(inbox.get_verified_alerts()) == 3
        assert "Not yet delivered: 3 alerts for webhook." in caplog.text
        store.deliver_alerts(webhook=inbox.url)
        assert "Pending until their receivers are configured again: 3 alerts for webhook." in caplog.text
        unresponsive.responding.set()
        store.deliver_alerts(webhook=[inbox.url, unresponsive.url], deliver_history=False)
    assert unresponsive.get_verified_alerts() == [inbox.get_verified_alerts()[0], *inbox.get_verified_alerts()]


@pytest.mark.slow
def test_corrected_url_takes_over_outbox(store, inbox, refusing_address):
    store.deliver_alerts_until(lambda worker: worker.failure_count > 1, webhook=f"http://{refusing_address}/hook")
    assert store.read_deliveries("status, problem")[0] == ("pending", "Connection refused.")
    store.deliver_alerts(webhook=inbox.url, deliver_history=False)
    assert format_states(inbox.get_verified_alerts()) == INCIDENT


@pytest.mark.slow
def test_status_410_disables_webhook_until_url_changes(store, caplog):
    reason = "Disabled after HTTP status 410."
    with RecordingHttpServer(200, 410) as inbox:
        for _ in range(2):
            caplog.clear()
            health = store.deliver_alerts(webhook=inbox.url)["webhook"]
            assert [request.status for request in inbox.requests] == [200, 410]
            assert health["problem"] == reason
            assert health["pending"] == 2
            assert reason in caplog.text
        assert store.read_deliveries("status, attempts, problem") == [
            ("delivered", 1, None),
            ("pending", 1, reason),
            ("pending", 0, None),
        ]
        health = store.deliver_alerts(webhook=f"{inbox.url}#2")["webhook"]
    assert health["problem"] is None
    assert format_states(inbox.get_verified_alerts()) == INCIDENT


def test_new_sink_skips_earlier_alerts(store, inbox):
    store.deliver_alerts(webhook=inbox.url, deliver_history=False)
    assert not inbox.requests
    assert store.read_deliveries("status") == [("skipped",)] * 3


@pytest.mark.slow
def test_outbox_skips_all_rows_of_incident_that_fired_in_history(tmp_path):
    store = AlertStore(tmp_path)
    for alerts in (["old firing", "old updated", "new firing"], ["old resolved", "new updated"], ["new resolved"]):
        store.add_alerts(*alerts)
        with open_for_writing(store.path) as database:
            register_sinks(database, "webhook", {"url": "target"})
            Outbox(database, "webhook").append_alerts([1], lambda alert: alert["time"] > 0, lambda _: False)
    assert store.read_deliveries("id, status") == [
        ("old", "skipped"),
        ("old", "skipped"),
        ("new", "pending"),
        ("old", "skipped"),
        ("new", "pending"),
        ("new", "pending"),
    ]


@pytest.mark.slow
def test_undelivered_alerts_without_store_raise_error(stepped):
    events, settings = stepped
    with (
        RecordingHttpServer(status=(503, {"Retry-After": "3600"})) as inbox,
        pytest.raises(ServiceUnavailableError, match=r"Not delivered: \d+ alerts? for webhook"),
    ):
        watch_until_end(events, webhook=inbox.url, deliver_history=True, **settings)


@pytest.mark.slow
def test_secrets_appear_in_neither_store_nor_log(store, tmp_path, monkeypatch):
    with RecordingHttpServer(status=401) as inbox, capture_root_log() as log:
        url = f"http://me:s3cret%40s3cret@127.0.0.1:{inbox.server_port}/s3cret?token=s3cret"
        monkeypatch.setenv("HOOK", url)
        url_path = tmp_path / "url.txt"
        url_path.write_text(f"{url}\n")
        sinks = {"webhook": "env:HOOK", "alertmanager": f"file:{url_path}", "apprise": url.replace("http", "json")}
        store.deliver_alerts_until(lambda worker: worker.failure_count > 1, **sinks)
    assert {request.path.partition("?")[0] for request in inbox.requests} == {"/s3cret", "/s3cret/api/v2/alerts"}
    assert {request.headers["authorization"] for request in inbox.requests} == {"Basic bWU6czNjcmV0QHMzY3JldA=="}
    assert store.read_deliveries("problem")[::3] == [("HTTP status 401.",)] * 3
    table_names = remwatch.query(store.path, "SELECT table_name FROM duckdb_tables()")[0].to_pylist()
    store_contents = str([get_row_tuples(remwatch.query(store.path, f"FROM {name}")) for name in table_names])
    assert "Cannot deliver to" in log.getvalue()
    for secret in ("s3cret", WEBHOOK_SECRET.removeprefix("whsec_")):
        assert secret not in store_contents + log.getvalue()


def test_topic_history_is_skipped_despite_stalled_watermark_or_new_model(broker, stepped, inbox, tmp_path):
    events, settings = stepped
    settings = settings | {"store": tmp_path / "s.duckdb", "webhook": inbox.url, "silence": "1s"}
    topic = broker.create_topic(partitions=2)
    topic.send(get_row_tuples(events), 0)  # the empty partition stalls the watermark until after the catch-up
    stop = Event()
    for update in remwatch.watch(topic.url, stop=stop, **settings):
        if len(update.alerts):
            stop.set()
    watch_until_end(topic.url, stop_at_end=True, **settings | {"likelihood": "ordinal"})
    assert set(read_deliveries(settings["store"], "run, status")) == {(1, "skipped"), (2, "skipped")}
    assert not inbox.requests


@pytest.mark.parametrize("key", [None, "kafka:key"])
def test_alerts_from_monitor_downtime_are_delivered_as_delayed(broker, stepped, inbox, tmp_path, key):
    events, settings = stepped
    settings = settings | {"store": tmp_path / "s.duckdb", "webhook": inbox.url, "stop_at_end": True, "key": key}
    topic = broker.create_topic()
    watch_until_end(topic.url, **settings)
    topic.send(get_row_tuples(events))
    watch_until_end(topic.url, **settings)
    assert format_states(inbox.get_verified_alerts()) == format_states(read_alerts(settings["store"])) != []
    assert all(alert["delayed"] for alert in inbox.get_verified_alerts())


def test_live_monitor_delivers_all_alerts_after_sink_outage_and_sigkill(broker, stepped, inbox, tmp_path):
    events, settings = stepped
    store_path = tmp_path / "s.duckdb"
    topic = broker.create_topic()
    topic.send(get_row_tuples(events[:3000]))
    remwatch.load(events[:1], store_path, actors=settings["actors"])
    undelivered_query = "SELECT count(*) FROM deliveries WHERE status <> 'delivered'"
    with RecordingHttpServer(status=503) as failing, RecordingHttpServer() as unresponsive:
        unresponsive.responding.clear()
        options = ["--model", settings["model"], "--width", settings["width"], "--format", "json"]
        for server in (inbox, failing, unresponsive):
            options += ["--webhook", f"{server.url}/s3cret"]
        with MonitorProcess(topic.url, store_path, *options) as monitor:
            wait_until(lambda: monitor.get_health()["caught_up"])
            topic.send(get_row_tuples(events[3000:]))
            monitor.wait_for_events(len(events))
            alert_count = len(read_alerts(store_path))
            wait_until(lambda: monitor.query_value(f"{undelivered_query} AND receiver = 'webhook'") == 0)
            wait_until(lambda: unresponsive.requests and len(failing.requests) > 1)
            status, health = monitor.get("/health")
            _, metrics = monitor.get("/metrics")
        sink_health = json.loads(health)["receivers"]
        assert status == 200
        assert sink_health["webhook-2"]["problem"] == "HTTP status 503."
        assert [entry["pending"] for entry in sink_health.values()] == [0, alert_count, alert_count]
        assert f'remwatch_receiver_delivered_total{{receiver="webhook"}} {alert_count}.0' in metrics
        assert f'remwatch_receiver_pending{{receiver="webhook-2"}} {alert_count}.0' in metrics

        failing.status = 200
        unresponsive.responding.set()
        with MonitorProcess(topic.url, store_path, *options) as monitor:
            wait_until(lambda: monitor.query_value(undelivered_query) == 0)
            monitor.stop()
    assert format_states(inbox.get_verified_alerts()) == format_states(read_alerts(store_path)) != []
    timely_alerts = inbox.get_verified_alerts()[:alert_count]
    assert not any(alert["delayed"] for alert in timely_alerts)
    delayed_alerts = [alert | {"delayed": True} for alert in timely_alerts]
    assert failing.get_verified_alerts()[:alert_count] == delayed_alerts
    assert unresponsive.get_verified_alerts()[: alert_count + 1] == [timely_alerts[0], *delayed_alerts]
    assert "s3cret" not in health + metrics + monitor.stderr + monitor.stdout
