"""The contract of `AlertSink`, tested for every entry of `SINK_CLASSES`.

To cover a new sink, add an entry to `BACKEND_FACTORIES`.
"""

import socket
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name

import pytest
from kafka import KafkaConsumer, TopicPartition

from remwatch.connectors.sinks.base import AlertSink, DeliveryError
from remwatch.delivery.sink_registry import SINK_CLASSES
from remwatch.engine.errors import SettingsError
from remwatch.settings.monitor import WatchSettings
from remwatch.settings.sinks import SinkSettings, Urls

from fake_sinks import WEBHOOK_SECRET, AlertStore, RecordingHttpServer, capture_root_log, create_notification

URL_SECRET = "s3cret"


@dataclass
class Backend:
    """The service behind a sink. Its URLs contain `URL_SECRET` wherever they can hold a secret."""

    url: str
    failing_url: str  # a valid URL at which every delivery fails
    read_payloads: Callable[[], list[bytes]]  # returns what has arrived at `url`, in order


def create_http_backend(request, scheme="http"):
    inbox = request.getfixturevalue("inbox")
    failing_inbox = request.getfixturevalue("failing_inbox")

    def build_url(server):
        return f"{scheme}://user:{URL_SECRET}@127.0.0.1:{server.server_port}/{URL_SECRET}?token={URL_SECRET}"

    def read_payloads():
        return [recorded.body for recorded in inbox.requests if recorded.method == "POST"]

    return Backend(build_url(inbox), build_url(failing_inbox), read_payloads)


def create_kafka_backend(request):
    broker = request.getfixturevalue("broker")
    topic = broker.create_topic()

    def read_payloads():
        partition = TopicPartition(topic.name, 0)
        with closing(KafkaConsumer(bootstrap_servers=broker.address, consumer_timeout_ms=30_000)) as consumer:
            consumer.assign([partition])
            consumer.seek_to_beginning()
            record_count = consumer.end_offsets([partition])[partition]
            return [next(consumer).value for _ in range(record_count)]

    return Backend(topic.url, f"kafka://{broker.address}/missing-topic", read_payloads)


BACKEND_FACTORIES = {
    "webhook": create_http_backend,
    "alertmanager": create_http_backend,
    "alert_topic": create_kafka_backend,
    "apprise": partial(create_http_backend, scheme="json"),
}
# A fixture that is requested at run time, as `broker` is here, does not mark the test automatically.
SETTING_NAMES = [
    pytest.param(name, marks=pytest.mark.kafka) if name == "alert_topic" else name for name in SINK_CLASSES
]


@pytest.fixture(params=SETTING_NAMES)
def setting_name(request, monkeypatch):
    monkeypatch.setenv("REMWATCH_WEBHOOK_SECRET", WEBHOOK_SECRET)
    return request.param


@pytest.fixture
def failing_inbox():
    with RecordingHttpServer(status=503) as server:
        yield server


@pytest.fixture
def backend(setting_name, request):
    return BACKEND_FACTORIES[setting_name](request)


@pytest.fixture
def create_sink(setting_name):
    sink_class = resolve_name(SINK_CLASSES[setting_name])
    return lambda url: sink_class(url, dict(WatchSettings.from_keywords()))


def test_registry_has_entry_for_each_url_setting():
    url_settings = {name for name, annotation in SinkSettings.__annotations__.items() if annotation == Urls}
    assert url_settings == set(SINK_CLASSES)


def test_constructor_opens_no_connection_and_target_has_no_secret(create_sink, backend, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("The constructor opened a connection."))
        sink = create_sink(backend.url)
    assert isinstance(sink, AlertSink)
    assert sink.target
    assert URL_SECRET not in sink.target


@pytest.mark.slow
def test_constructor_rejects_invalid_url_without_quoting_it(setting_name, tmp_path):
    with capture_root_log() as log, pytest.raises(SettingsError, match=f"^`{setting_name}`: ") as raised:
        AlertStore(tmp_path).deliver_alerts(**{setting_name: f"unknown-scheme://{URL_SECRET}"})
    assert URL_SECRET not in str(raised.value) + log.getvalue()


def test_send_notification_delivers_each_state_once_and_in_order(create_sink, backend):
    sink = create_sink(backend.url)
    states = ["firing", "updated", "resolved"]
    with capture_root_log() as log:
        for state in states:
            sink.send_notification(create_notification(state, text=f"Text of {state}.", incident_id="4f1c0a9e77b2"))
    for state, payload in zip(states, backend.read_payloads(), strict=True):
        assert b"4f1c0a9e77b2" in payload
        assert f"Text of {state}.".encode() in payload
    assert URL_SECRET not in log.getvalue()


def test_send_notification_raises_delivery_error_without_secret(create_sink, backend):
    sink = create_sink(backend.failing_url)
    with capture_root_log() as log, pytest.raises(DeliveryError) as raised:
        sink.send_notification(create_notification("firing"))
    assert str(raised.value)
    assert URL_SECRET not in str(raised.value) + log.getvalue()


def test_resend_active_is_implemented_if_sink_has_resend_interval(create_sink, backend):
    sink = create_sink(backend.url)
    is_implemented = type(sink).resend_active is not AlertSink.resend_active
    assert is_implemented == (sink.resend_interval_seconds is not None)
    if is_implemented:
        sink.resend_active([create_notification("updated", incident_id="4f1c0a9e77b2")])
        assert b"4f1c0a9e77b2" in backend.read_payloads()[0]


@pytest.mark.slow
def test_dispatcher_delivers_stored_alerts_once_across_restarts(setting_name, backend, tmp_path):
    store = AlertStore(tmp_path).add_alerts("a firing", "a resolved")
    for _ in range(2):
        store.deliver_alerts(**{setting_name: backend.url})
    assert len(backend.read_payloads()) == 2
    assert store.read_deliveries("receiver, status") == [(setting_name.replace("_", "-"), "delivered")] * 2
