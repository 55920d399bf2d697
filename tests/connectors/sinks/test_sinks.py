"""Tests of the behaviour that is specific to the webhook, Alertmanager and Kafka sinks."""

import json
from base64 import b64encode
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from kafka import KafkaConsumer, TopicPartition

import remwatch
from remwatch.connectors.sinks.alertmanager import AlertmanagerSink, find_flush_delay
from remwatch.delivery.worker import DeliveryWorker
from remwatch.engine.errors import SettingsError

from broker import PASSWORD, USER
from fake_sinks import (
    FAST_RETRY_POLICY,
    WEBHOOK_SECRET,
    AlertmanagerProcess,
    AlertStore,
    capture_root_log,
    create_notification,
    format_states,
)
from monitor_process import wait_until
from support import build_table_from_events, watch_until_end

STREAM = 'sales "é"\r\nBcc: <b>x</b>'
ACTOR = "<!channel> @here <a href='x'>*Zoë*</a> & [pay](https://example.org) ana@example.org"
ALERT_COLUMNS = {"message": f"Mostly {ACTOR}.", "actors": [{"actor": ACTOR, "role": "sender", "share": 0.5}]}


@pytest.fixture
def store(tmp_path):
    return AlertStore(tmp_path, STREAM).add_alerts("a firing", **ALERT_COLUMNS)


def test_webhook_is_signed_with_each_secret_and_preserves_names(store, inbox, tmp_path):
    next_secret = b64encode(b"the secret that comes next.......").decode()
    secret_path = tmp_path / "secret"
    secret_path.write_text(f"{WEBHOOK_SECRET}\n{next_secret.rstrip('=')}\n")
    store.deliver_alerts(webhook=inbox.url, webhook_secret_file=secret_path)
    (alert,) = inbox.get_verified_alerts(WEBHOOK_SECRET)
    assert inbox.get_verified_alerts(next_secret) == [alert]
    assert alert["stream"] == STREAM
    assert {name: alert[name] for name in ALERT_COLUMNS} == ALERT_COLUMNS
    assert alert["log_bf"] is None  # JSON has no infinity
    assert json.loads(inbox.requests[0].body)["type"] == "alert.firing"


@pytest.mark.slow
def test_alertmanager_keeps_one_alert_per_incident_and_resolves_it(inbox, tmp_path):
    with AlertmanagerProcess(tmp_path, inbox) as alertmanager:
        sink = AlertmanagerSink(alertmanager.url, {}, flush_margin=timedelta(0))
        sink.send_notification(create_notification("firing"))
        wait_until(alertmanager.get_notified_alerts)
        sink.send_notification(create_notification("updated", effect="reciprocity()"))
        (alert,) = alertmanager.get_active_alerts()
        assert alert["labels"]["effect"] == "inertia()"
        assert alert["annotations"]["effect"] == "reciprocity()"
        sink.send_notification(create_notification("resolved", effect="reciprocity()"))
        wait_until(lambda: alertmanager.get_notified_alerts()[-1]["status"] == "resolved")
        assert alertmanager.get_active_alerts() == []


@pytest.mark.slow
@pytest.mark.parametrize("is_restarted", [False, True])
def test_alertmanager_notifies_of_incident_shorter_than_group_wait(inbox, tmp_path, is_restarted):
    with AlertmanagerProcess(tmp_path, inbox, group_wait="2s") as alertmanager:
        sink = AlertmanagerSink(alertmanager.url, {}, flush_margin=timedelta(seconds=3))
        sink.send_notification(create_notification("firing"))
        if is_restarted:
            sink = AlertmanagerSink(alertmanager.url, {}, flush_margin=timedelta(seconds=3))
        sink.send_notification(create_notification("resolved"))
        wait_until(lambda: len(alertmanager.get_notified_alerts()) == 2)
    assert [alert["status"] for alert in alertmanager.get_notified_alerts()] == ["firing", "resolved"]


@pytest.mark.slow
def test_alertmanager_notifies_of_short_incident_that_joins_existing_group(inbox, tmp_path):
    with AlertmanagerProcess(tmp_path, inbox, group_by=["alertname"], group_interval="3s") as alertmanager:
        sink = AlertmanagerSink(alertmanager.url, {})
        sink.send_notification(create_notification("firing", incident_id="long"))
        wait_until(alertmanager.get_notified_alerts)
        for state in ("firing", "resolved"):
            sink.send_notification(create_notification(state, incident_id="short"))
        wait_until(lambda: len(inbox.requests) >= 2)
    notified = [(alert["labels"]["incident"], alert["status"]) for alert in alertmanager.get_notified_alerts()]
    assert ("short", "firing") in notified


@pytest.mark.slow
def test_alertmanager_flush_delay_is_longest_of_all_routes(inbox, tmp_path):
    with AlertmanagerProcess(tmp_path, inbox, routes=[{"group_wait": "1h30m"}]) as alertmanager:
        AlertmanagerSink(alertmanager.url, {}).send_notification(create_notification("resolved"))
        (alert,) = alertmanager.get_active_alerts()
    duration = datetime.fromisoformat(alert["endsAt"]) - datetime.fromisoformat(alert["startsAt"])
    assert timedelta(minutes=90) < duration < timedelta(minutes=100)


@pytest.mark.parametrize(
    ("config", "expected_seconds"),
    [
        ("", 300),
        ("route:\n  group_interval: 500ms\n", 30),
        ("route:\n  group_wait: 1s\n  routes:\n  - group_interval: 2s\n", 300),
        ("route:\n  group_wait: 1s\n  group_interval: 1m30s\n", 90),
    ],
)
def test_find_flush_delay_uses_defaults_that_root_route_does_not_override(config, expected_seconds):
    assert find_flush_delay(config) == timedelta(seconds=expected_seconds)


@pytest.mark.slow
def test_alertmanager_notifies_of_incident_that_ended_during_outage(store, inbox, tmp_path):
    store.add_alerts("a resolved", **ALERT_COLUMNS)
    with AlertmanagerProcess(tmp_path, inbox) as alertmanager:
        store.deliver_alerts(alertmanager=f"{alertmanager.url}/api/v2/alerts")
        alert = wait_until(alertmanager.get_notified_alerts)[0]
    labels = {"alertname": "remwatch", "incident": "a", "stream": STREAM, "effect": "inertia()", "direction": "up"}
    assert alert["status"] == "firing"
    assert alert["labels"] == labels
    assert alert["annotations"]["delayed"] == "true"
    assert json.loads(alert["annotations"]["actors"]) == ALERT_COLUMNS["actors"]


@pytest.mark.slow
def test_alertmanager_receives_open_incidents_after_monitor_restart(inbox, tmp_path):
    store = AlertStore(tmp_path).add_alerts("a firing", "b firing", "a updated", "b resolved")
    alertmanager = AlertmanagerProcess(tmp_path, inbox)
    with alertmanager:
        store.deliver_alerts(alertmanager=alertmanager.url)
    with alertmanager, store.run_dispatcher(alertmanager=alertmanager.url):
        active_alerts = wait_until(alertmanager.get_active_alerts)
    assert format_states(alert["annotations"] for alert in active_alerts) == ["a updated"]


@pytest.mark.slow
def test_alertmanager_receives_open_incidents_after_its_own_restart(inbox, tmp_path):
    alertmanager = AlertmanagerProcess(tmp_path, inbox)
    sink = AlertmanagerSink(alertmanager.url, {})
    sink.resend_interval_seconds = 0.1
    with closing(DeliveryWorker("alertmanager", sink, FAST_RETRY_POLICY)) as worker:
        worker.start()
        worker.add_notification(1, create_notification("firing"))
        for _ in range(2):
            with alertmanager:
                active_alerts = wait_until(alertmanager.get_active_alerts)
                wait_until(lambda: not worker.pending)
            assert format_states(alert["annotations"] for alert in active_alerts) == ["a firing"]


def test_kafka_oversized_alert_is_bypassed(broker, tmp_path):
    store = AlertStore(tmp_path).add_alerts("a firing", message="x" * 2_000_000).add_alerts("b firing")
    store.deliver_alerts_until(lambda worker: worker.delivered_count == 1, alert_topic=broker.create_topic().url)
    assert store.read_deliveries("status, problem") == [
        ("pending", "Kafka rejected the record with MessageSizeTooLargeError."),
        ("delivered", None),
    ]


def test_kafka_receives_alerts_in_order_once_topic_exists(broker, store, monkeypatch):
    monkeypatch.setenv("REMWATCH_KAFKA_PASSWORD", PASSWORD)
    settings = {
        "alert_topic": f"kafka://{broker.address_by_listener['SASL_PLAINTEXT']}/paging",
        "sasl": "plain",
        "user": USER,
    }
    store.add_alerts("a updated", "a resolved")
    with store.run_dispatcher(**settings) as dispatcher:
        (worker,) = dispatcher.outboxes
        wait_until(lambda: worker.failure_count)
        topic = broker.create_topic(name="paging")
        wait_until(lambda: not worker.pending)
    with closing(KafkaConsumer(bootstrap_servers=broker.address, consumer_timeout_ms=30_000)) as consumer:
        consumer.assign([TopicPartition(topic.name, 0)])
        consumer.seek_to_beginning()
        records = [next(consumer) for _ in range(3)]
    alerts = [json.loads(record.value) for record in records]
    assert format_states(alerts) == ["a firing", "a updated", "a resolved"]
    assert records[0].key.decode() == STREAM
    assert alerts[0]["actors"] == ALERT_COLUMNS["actors"]


def test_kafka_sink_on_source_topic_is_rejected(broker):
    topic = broker.create_topic()
    with pytest.raises(remwatch.InputError, match="the topic that is watched"):
        watch_until_end(topic.url, alert_topic=topic.url)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"webhook": "https://127.0.0.1/s3cret"}, "`webhook`: A base64 secret is required"),
        ({"webhook": "127.0.0.1/s3cret"}, "`webhook`: Expected a URL"),
        ({"alert_topic": "kafka://me:s3cret@127.0.0.1/alerts"}, "`alert_topic`: .*kafka://HOST:PORT/TOPIC"),
        ({"apprise": "nothing://s3cret"}, "`apprise`: apprise cannot use this URL"),
        ({"apprise": "env:NOT_SET"}, "env:NOT_SET is empty or not set"),
        ({"apprise": "file:missing.txt"}, "Cannot read the file missing.txt"),
    ],
)
def test_watch_rejects_invalid_sink_without_quoting_secret(settings, expected_message, monkeypatch):
    monkeypatch.setenv("REMWATCH_WEBHOOK_SECRET", "s3cret, s3cret!")
    with pytest.raises(SettingsError, match=expected_message) as raised, capture_root_log() as log:
        watch_until_end(build_table_from_events([(1.0, "a", "b")]), **settings)
    assert "s3cret" not in str(raised.value) + log.getvalue()
