"""Reading from and replaying to a real broker: offsets, invalid messages, transactions, logins and TLS."""

import pyarrow as pa
import pytest
from kafka import TopicPartition

import remwatch
from remwatch import InputError
from remwatch.connectors.kafka.config import KafkaConfig
from remwatch.monitoring.config import MonitorConfig

from broker import PASSWORD, USER, encode_payload
from monitor_process import wait_until
from support import (
    build_table_from_events,
    generate_basic_case,
    parse_csv_rows,
    query_column,
    query_rows,
    read_stored_results,
    watch_until_end,
)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.duckdb"


def create_events(times):
    return [(float(time), "a", "b") for time in times]


def read_times(store):
    return query_column(store, "SELECT time FROM events ORDER BY time")


def watch_with_connect_timeout(url, timeout_seconds, **settings):
    watch_until_end(url, MonitorConfig(kafka=KafkaConfig(connect_timeout_seconds=timeout_seconds)), **settings)


def test_workplace_results_are_equal_from_topic_store_and_batch(broker, workplace, store, tmp_path):
    events_path, settings = workplace
    settings = settings | {"width": "2h"}
    reference_store = tmp_path / "reference.duckdb"
    remwatch.load(events_path, reference_store)
    watch_until_end(reference_store, store=reference_store, **settings)
    topic = broker.create_topic(partitions=3)
    topic.send(
        {"time": float(row["time"]), "actor1": int(row["actor1"]), "actor2": row["actor2"]}
        for row in parse_csv_rows(events_path.read_text())
    )
    watch_until_end(topic.url, store=store, stop_at_end=True, **settings)

    results = read_stored_results(store)
    assert results == read_stored_results(reference_store)
    assert len(results["tests"]) == (174 - 6) * 6
    assert len(results["alerts"]) > 0
    expected = remwatch.windows(events_path, **settings).table
    actual = remwatch.query(store, "FROM estimates ORDER BY window_index, term").select(expected.column_names)
    assert actual.cast(expected.schema).equals(expected)


def test_load_resumes_from_stored_offsets(broker, store):
    events = generate_basic_case(1).events
    topic = broker.create_topic(partitions=2)
    topic.send(events[:40])
    assert remwatch.load(topic.url, store).added == 40
    topic.send(events[40:])
    assert remwatch.load(topic.url, store).added == 20
    assert remwatch.load(topic.url, store).added == 0
    assert query_rows(store, "SELECT time, sender, receiver FROM events ORDER BY ALL") == sorted(events)


def test_load_rejects_invalid_messages_and_keeps_adjacent_ones(broker, store):
    invalid_messages = [
        b"",
        None,
        b"{",
        b"\xff",
        b'{"time": 1} {"time": 2}',
        b"[1]",
        {"time": 1, "sender": "a"},
        ("soon", "a", "b"),
    ]
    messages = []
    for time, invalid_message in enumerate(invalid_messages):
        messages += [(time, "a", "b"), invalid_message]
    topic = broker.create_topic()
    topic.send(messages)
    result = remwatch.load(topic.url, store)
    assert (result.added, result.rejected) == (8, 8)
    rejected = remwatch.query(store, "FROM rejected ORDER BY message_offset")
    assert rejected["message_offset"].to_pylist() == list(range(1, 16, 2))
    assert "no field 'receiver'" in rejected["reason"][6].as_py()


def test_missing_topic_raises_and_creates_neither_topic_nor_store(broker, store, tmp_path, caplog):
    with caplog.at_level("INFO", "remwatch"), pytest.raises(InputError, match="has no topic 'misspelt'"):
        watch_until_end(f"kafka://{broker.address}/misspelt", store=store)
    assert "Model:" not in caplog.text
    assert not list(tmp_path.iterdir())
    with broker.open_admin_client() as admin:
        assert "misspelt" not in admin.list_topics()


@pytest.mark.slow
def test_unreachable_broker_raises_with_address(refusing_address):
    with pytest.raises(InputError, match=f"No Kafka broker answers at {refusing_address}"):
        watch_with_connect_timeout(f"kafka://{refusing_address}/events", timeout_seconds=1)


def test_load_reads_every_compression_codec(broker, store):
    topic = broker.create_topic()
    for index, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        topic.send(create_events(range(100 * index, 100 * (index + 1))), compression_type=codec)
    remwatch.load(topic.url, store)
    assert read_times(store) == list(range(400))


def test_load_reads_committed_transactions_and_does_not_wait_for_open_one(broker, store):
    topic = broker.create_topic()
    with topic.open_producer(transactional_id=topic.name) as producer:

        def send_in_new_transaction(time):
            producer.begin_transaction()
            producer.send(topic.name, encode_payload((time, "a", "b"))).get(30)

        producer.init_transactions()
        for time, end_transaction in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
            send_in_new_transaction(time)
            end_transaction()
        send_in_new_transaction(4)
        wait_until(lambda: remwatch.load(topic.url, store).held == 2)
        producer.commit_transaction()
    wait_until(lambda: remwatch.load(topic.url, store).held == 3)
    assert read_times(store) == [0, 2, 4]


@pytest.mark.parametrize("listener", ["SASL_PLAINTEXT", "SASL_SSL", "SSL"])
def test_secured_listener_works_and_password_is_neither_logged_nor_stored(
    broker, store, tmp_path, monkeypatch, caplog, listener
):
    topic = broker.create_topic()
    password_path = tmp_path / "password"
    password_path.write_text(f"{PASSWORD}\n")
    monkeypatch.setenv("REMWATCH_KAFKA_PASSWORD", PASSWORD)
    security_by_listener = {
        "SASL_PLAINTEXT": {"sasl": "PLAIN", "user": USER},
        "SASL_SSL": {"sasl": "scram-sha-512", "user": USER, "password_file": password_path, "tls_ca": broker.ca_file},
        "SSL": {"tls_ca": broker.ca_file, "tls_cert": broker.client_certificate},
    }
    security = security_by_listener[listener]
    url = f"kafka://{broker.address_by_listener[listener]}/{topic.name}"
    with caplog.at_level("DEBUG"):
        assert remwatch.replay(build_table_from_events(create_events(range(50))), url, **security) == 50
        watch_until_end(url, store=store, stop_at_end=True, **security)
    assert read_times(store) == list(range(50))
    assert PASSWORD not in caplog.text
    assert PASSWORD.encode() not in store.read_bytes()


@pytest.mark.parametrize(
    ("listener", "security", "expected_message"),
    [
        ("SASL_PLAINTEXT", {"sasl": "plain", "user": USER}, "refused the login"),
        ("SASL_PLAINTEXT", {}, "whether it needs `tls` or `sasl`"),
        ("SSL", {"tls": True}, "certificate verify failed"),
    ],
)
def test_failed_login_or_handshake_raises_with_cause(broker, monkeypatch, listener, security, expected_message):
    monkeypatch.setenv("REMWATCH_KAFKA_PASSWORD", "wrong-secret")
    url = f"kafka://{broker.address_by_listener[listener]}/events"
    with pytest.raises(InputError, match=expected_message) as raised:
        watch_with_connect_timeout(url, timeout_seconds=2, **security)
    assert "wrong-secret" not in str(raised.value)


def test_tls_accepts_ca_made_by_plain_openssl(broker, store):
    topic = broker.create_topic()
    topic.send(create_events(range(10)))
    url = f"kafka://{broker.address_by_listener['OPENSSL']}/{topic.name}"
    assert remwatch.load(url, store, tls_ca=broker.openssl_ca_file).added == 10


def test_tls_refuses_wrong_host_name(broker):
    address = broker.address_by_listener["OPENSSL"].replace("127.0.0.1", "localhost")
    with pytest.raises(InputError, match="Hostname mismatch"):
        watch_with_connect_timeout(f"kafka://{address}/events", timeout_seconds=3, tls_ca=broker.openssl_ca_file)


def test_tls_refuses_certificate_from_another_ca(broker):
    address = broker.address_by_listener["OPENSSL"]
    with pytest.raises(InputError, match="certificate verify failed"):
        watch_with_connect_timeout(f"kafka://{address}/events", timeout_seconds=3, tls_ca=broker.ca_file)


def test_url_with_password_is_rejected_without_being_quoted(refusing_address):
    with pytest.raises(InputError, match="no user or password") as raised:
        watch_until_end(f"kafka://me:secret@{refusing_address}/events")
    assert "secret" not in str(raised.value)


def test_offsets_deleted_by_retention_raise_until_loss_is_accepted(broker, store):
    topic = broker.create_topic()
    topic.send(create_events(range(10)))
    remwatch.load(topic.url, store)
    topic.send(create_events(range(10, 30)))
    with broker.open_admin_client() as admin:
        admin.delete_records({TopicPartition(topic.name, 0): 25})
    with pytest.raises(InputError, match="deleted offsets 10 to 24 of partition 0 before they were read"):
        remwatch.load(topic.url, store)
    assert remwatch.load(topic.url, store, accept_loss=True).added == 5
    [reason] = query_column(store, "SELECT reason FROM rejected")
    assert "offsets 10 to 24" in reason


def test_recreated_topic_raises_until_loss_is_accepted(broker, store):
    topic = broker.create_topic()
    topic.send(create_events(range(10)))
    remwatch.load(topic.url, store)
    with broker.open_admin_client() as admin:
        admin.delete_topics([topic.name])
    broker.create_topic(name=topic.name).send(create_events(range(10, 30)))
    with pytest.raises(InputError, match="deleted and made anew"):
        remwatch.load(topic.url, store)
    remwatch.load(topic.url, store, accept_loss=True)
    assert read_times(store) == list(range(30))


def test_load_commits_stored_offsets_to_consumer_group(broker, tmp_path):
    topic = broker.create_topic(partitions=2)
    topic.send(create_events(range(11)))
    remwatch.load(topic.url, tmp_path / "mirrored.duckdb")
    with broker.open_admin_client() as admin:
        offsets = admin.list_group_offsets("remwatch-mirrored")["remwatch-mirrored"]
    assert {key.partition: committed.offset for key, committed in offsets.items()} == {0: 6, 1: 5}


def test_replay_creates_topic_only_on_request_and_follows_speed(broker, store):
    url = f"kafka://{broker.address}/replayed"
    events = build_table_from_events(create_events(range(11)))
    with pytest.raises(InputError, match="has no topic 'replayed'"):
        remwatch.replay(events, url)
    remwatch.replay(events, url, speed=10, create=2)
    remwatch.load(url, store, time="kafka:timestamp")
    send_times = read_times(store)
    assert len(send_times) == 11
    assert max(send_times) - min(send_times) > 0.5  # 1 s, minus the time that the first message waited for the broker


def test_replay_preserves_old_dates_ids_and_keys(broker, store):
    events = pa.table({"when": ["1975-05-01 12:00:00.25"], "from": ["007"], "to": ["7"], "id": ["m"], "team": ["red"]})
    topic = broker.create_topic()
    remwatch.replay(events, topic.url, time="when", message_id="id", key="team")
    remwatch.load(topic.url, store, message_id="message_id", key="team")
    query = "SELECT concat_ws(' ', stream, time_at, sender, receiver, message_id) FROM events"
    assert query_column(store, query) == ["red 1975-05-01 12:00:00.25 007 7 m"]
