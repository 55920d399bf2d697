"""Topics whose logs are cut from 200 messages to 100 while a real broker is down, and then grow again."""

from contextlib import closing
from threading import Event
from types import SimpleNamespace

import duckdb
import pytest
from kafka import TopicPartition
from kafka.errors import LogTruncationError

import remwatch
from remwatch.connectors.kafka.client_patches import PatchedConsumer
from remwatch.engine.errors import DataError

from broker import Broker
from monitor_process import wait_until
from support import query_column

TRUNCATION_ERROR = "partition 0 was truncated: Kafka lost offsets 100 to 199 after they were read"
APPENDED_COUNTS = {"shorter": 50, "same-length": 100, "longer": 150, "running": 150, "intact": 150, "no-epoch": 150}


def send_events(topic, start_time, stop_time):
    topic.send((float(time), f"actor{time % 3}", f"actor{(time + 1) % 3}") for time in range(start_time, stop_time))


@pytest.fixture(scope="module")
def scenario(require_broker_tools, tmp_path_factory):
    """Return topics and stores by name, with a monitor and a consumer that stay open while the broker restarts."""
    directory = tmp_path_factory.mktemp("truncation")
    with Broker(directory) as broker:
        topics = {name: broker.create_topic(name=name) for name in APPENDED_COUNTS}
        stores = {name: directory / f"{name}.duckdb" for name in APPENDED_COUNTS}
        for name, topic in topics.items():
            send_events(topic, 0, 100)
            send_events(topic, 100, 200)
            if name != "running":
                remwatch.load(topic.url, stores[name])

        stop = Event()
        monitor = remwatch.watch(topics["running"].url, "1", stop, store=stores["running"], width=190)
        next(monitor)  # the first window ends at time 190, which is in the last record batch
        consumer = PatchedConsumer(bootstrap_servers=broker.address, auto_offset_reset="none")
        partition = TopicPartition("running", 0)
        consumer.assign([partition])
        consumer.seek_with_epoch(partition, 200, leader_epoch=0)
        consumer.poll_records(2, 1)

        broker.stop()
        for name in ("shorter", "same-length", "longer", "running"):
            broker.truncate_log(topics[name], 100)
        broker.start()
        for name, topic in topics.items():
            send_events(topic, 200, 200 + APPENDED_COUNTS[name])
        with closing(monitor), closing(consumer):
            yield SimpleNamespace(topics=topics, stores=stores, monitor=monitor, consumer=consumer)


@pytest.mark.parametrize("name", ["shorter", "same-length", "longer"])
def test_load_reports_truncation_and_with_accept_loss_reads_all_new_messages(scenario, name):
    url = scenario.topics[name].url
    store = scenario.stores[name]
    with pytest.raises(DataError, match=TRUNCATION_ERROR):
        remwatch.load(url, store)
    remwatch.load(url, store, accept_loss=True)
    assert remwatch.load(url, store).added == 0
    assert query_column(store, "SELECT time FROM events ORDER BY time") == list(range(200 + APPENDED_COUNTS[name]))
    assert query_column(store, "SELECT reason FROM rejected") == [f"lost: {TRUNCATION_ERROR}"]


def test_running_monitor_reports_truncation(scenario):
    with pytest.raises(DataError, match=TRUNCATION_ERROR):
        for _ in scenario.monitor:
            pass
    assert query_column(scenario.stores["running"], "SELECT max(time) FROM events") == [199]


def test_idle_consumer_raises_after_truncation(scenario):
    with pytest.raises(LogTruncationError):
        wait_until(lambda: scenario.consumer.poll_records(1, 1))


def test_new_leader_epoch_without_truncation_is_no_loss(scenario):
    store = scenario.stores["intact"]
    assert remwatch.load(scenario.topics["intact"].url, store).added == 150
    assert query_column(store, "SELECT leader_epoch > 0 FROM stored_offsets") == [True]


def test_offset_without_leader_epoch_resumes(scenario):
    store = scenario.stores["no-epoch"]
    with duckdb.connect(store) as connection:
        connection.execute("UPDATE stored_offsets SET leader_epoch = NULL")  # as migrated from format 1
    assert remwatch.load(scenario.topics["no-epoch"].url, store).added == 150
    assert query_column(store, "SELECT leader_epoch > 0 FROM stored_offsets") == [True]
