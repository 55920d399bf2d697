"""One test for each assumption that client_patches.py makes about the internals of kafka-python."""

import itertools
import logging
from contextlib import closing

import numpy as np
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError, LogTruncationError

import remwatch
from remwatch.connectors.kafka.client_patches import ConnectionErrorRecorder, PatchedConsumer

from broker import USER, encode_payload
from monitor_process import wait_until


def open_consumer(consumer_class, topic, **config):
    """Return a consumer of `consumer_class` at offset 0 of the first partition of `topic`."""
    consumer = consumer_class(
        bootstrap_servers=topic.broker.address, auto_offset_reset="none", isolation_level="read_committed", **config
    )
    consumer.assign([TopicPartition(topic.name, 0)])
    consumer.seek(TopicPartition(topic.name, 0), 0)
    return closing(consumer)


def poll_until_offset(consumer, end_offset):
    [partition] = consumer.assignment()
    records = []
    while consumer.position(partition) < end_offset:
        if isinstance(consumer, PatchedConsumer):
            records += consumer.poll_records(0.2, 500).get(0, [])
        else:
            polled = consumer.poll(200).get(partition, [])
            records += [(record.offset, record.timestamp, record.key, record.value) for record in polled]
    return records


@pytest.mark.parametrize("timestamp_type", ["CreateTime", "LogAppendTime"])
def test_kernel_decodes_same_records_as_client(broker, timestamp_type):
    rng = np.random.default_rng(0)
    topic = broker.create_topic(configs={"message.timestamp.type": timestamp_type})

    def draw_bytes():
        return rng.bytes(rng.choice([0, 1, 63, 64, 200, 9000])) if rng.random() < 0.9 else None

    with topic.open_producer(transactional_id=topic.name, compression_type="lz4", batch_size=50_000) as producer:
        producer.init_transactions()
        for end_transaction in (producer.commit_transaction, producer.abort_transaction, producer.commit_transaction):
            producer.begin_transaction()
            for _ in range(200):
                value = draw_bytes()
                headers = [("name", b"value")] * rng.integers(3)
                key = draw_bytes() or (b"" if value is None else None)
                producer.send(topic.name, value, key, headers, timestamp_ms=int(rng.integers(1.6e12, 1.7e12)))
            producer.flush()
            end_transaction()

    with open_consumer(KafkaConsumer, topic) as consumer:
        expected = poll_until_offset(consumer, 603)
    with open_consumer(PatchedConsumer, topic) as consumer:
        assert poll_until_offset(consumer, 603) == expected
    assert len(expected) == 400


def test_large_batch_bypasses_client_decoder(broker):
    topic = broker.create_topic()
    topic.send([b"value"] * 100, linger_ms=60_000)
    with open_consumer(PatchedConsumer, topic) as consumer:
        assert len(consumer.poll_records(30, max_records=1)[0]) == 100


def test_empty_control_batch_fails_client_but_not_load(broker, tmp_path):
    compaction = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    topic = broker.create_topic(configs=compaction | {"segment.ms": "1"})
    with topic.open_producer(transactional_id=topic.name) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic.name, encode_payload((0, "a", "b")), key=b"key").get(30)
        # A successor aborts the transaction under a new producer epoch. The cleaner keeps the marker's batch, which is
        # the only record of that epoch, but empties it.
        with topic.open_producer(transactional_id=topic.name) as successor:
            successor.init_transactions()
    times = itertools.count(1)

    def is_client_failing():
        # Each message rolls a segment, which the cleaner may then compact.
        topic.send([(next(times), "a", "b")])
        with open_consumer(KafkaConsumer, topic) as consumer:
            try:
                poll_until_offset(consumer, 3)
            except RuntimeError as error:
                return "StopIteration" in str(error)
        return False

    wait_until(is_client_failing, 120)
    remwatch.load(topic.url, tmp_path / "s.duckdb")
    assert remwatch.query(tmp_path / "s.duckdb", "SELECT max(time) FROM events")[0][0].as_py() == next(times) - 1


@pytest.mark.parametrize(("consumer_class", "expected_epoch"), [(KafkaConsumer, None), (PatchedConsumer, 0)])
def test_leader_epoch_survives_empty_fetch_only_with_patch(broker, consumer_class, expected_epoch):
    topic = broker.create_topic()
    topic.send([b"value"] * 3)
    partition = TopicPartition(topic.name, 0)
    # A fetch session omits an unchanged partition from all responses but the first. Without one, each has it empty.
    with open_consumer(consumer_class, topic, enable_incremental_fetch_sessions=False) as consumer:
        poll_until_offset(consumer, 3)
        assert consumer.poll(3000) == {}
        assert PatchedConsumer.get_position(consumer, partition) == (3, expected_epoch)


def test_validate_position_raises_only_beyond_end_of_epoch(broker):
    topic = broker.create_topic()
    topic.send([b"value"] * 3)
    partition = TopicPartition(topic.name, 0)
    with open_consumer(PatchedConsumer, topic) as consumer:
        consumer.validate_position(partition, 3, leader_epoch=0)
        assert consumer.get_position(partition) == (3, 0)
        with pytest.raises(LogTruncationError) as raised:
            consumer.validate_position(partition, 4, leader_epoch=0)
        assert raised.value.divergent_offsets[partition].offset == 3


def record_connection_error(address, **config):
    recorder = ConnectionErrorRecorder()
    logging.getLogger("kafka").addHandler(recorder)
    try:
        with pytest.raises(KafkaTimeoutError):
            KafkaAdminClient(bootstrap_servers=address, bootstrap_timeout_ms=3000, **config)
    finally:
        logging.getLogger("kafka").removeHandler(recorder)
    return recorder


@pytest.mark.slow
def test_refused_connection_is_timeout_with_logged_cause(refusing_address):
    recorder = record_connection_error(refusing_address)
    assert "refused" in recorder.cause.lower()
    assert not recorder.is_login_failure


def test_wrong_password_is_timeout_with_logged_login_failure(broker):
    recorder = record_connection_error(
        broker.address_by_listener["SASL_PLAINTEXT"],
        security_protocol="SASL_PLAINTEXT",
        sasl_mechanism="PLAIN",
        sasl_plain_username=USER,
        sasl_plain_password="wrong-secret",
    )
    assert recorder.is_login_failure
