"""A change of a topic's kind of time loses no stored message that Kafka has deleted in the meantime."""

import json

import pytest
from kafka import TopicPartition

import remwatch
from remwatch.engine.errors import DataError

from support import query_column, query_rows

START_SECONDS = 1_710_000_000


def test_outvoted_and_rejected_messages_outlive_retention(broker, tmp_path):
    store = tmp_path / "store.duckdb"
    topic = broker.create_topic()
    topic.send([(1, "a", "b"), (2, "b", "a")])
    remwatch.load(topic.url, store)
    topic.send([(START_SECONDS, "a", "c")])
    with pytest.raises(DataError, match="No event was read"):
        remwatch.load(topic.url, store)
    with broker.open_admin_client() as admin:
        admin.delete_records({TopicPartition(topic.name, 0): 3})

    times = list(range(START_SECONDS + 1, START_SECONDS + 5))
    topic.send([(time, "c", "a") for time in times])
    remwatch.load(topic.url, store)

    assert query_column(store, "SELECT time FROM events WHERE NOT late ORDER BY time") == times
    rejected = dict(query_rows(store, "SELECT message_offset, payload FROM rejected"))
    assert sorted(rejected) == [0, 1, 2]
    [event] = json.loads(rejected[1])
    assert (event["time"], event["sender"], event["receiver"]) == (2, "b", "a")
    assert json.loads(rejected[2])["time"] == START_SECONDS
