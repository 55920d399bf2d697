"""The Kafka producer, which writes events as the JSON messages that the Kafka source expects by default."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from threading import Event
from typing import Any

import pyarrow as pa
from kafka import KafkaProducer
from kafka.errors import TopicAlreadyExistsError
from pydantic_core import to_json

from remwatch.connectors.kafka.client import Topic
from remwatch.connectors.parsing.numeric_times import get_unix_unit

CONVERSION_BATCH_ROWS = 10_000
FLUSH_INTERVAL_MESSAGES = 50_000  # the producer's buffer is unbounded

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EVENT_FIELDS = ("time", "sender", "receiver", "weight", "type", "message_id")


def generate_messages(events: pa.Table, has_datetimes: bool, key: str | None) -> Iterator[dict[str, Any]]:
    """Yield a message for each row of `events`, with the stream's name in the field `key`.

    With `has_datetimes`, a time that would not be read back as Unix seconds is written as ISO 8601 text.
    """
    field_by_column = {name: name for name in _EVENT_FIELDS}
    if key:
        field_by_column["stream"] = key
    for batch in events.select(list(field_by_column)).to_batches(CONVERSION_BATCH_ROWS):
        for row in batch.to_pylist():
            if has_datetimes and get_unix_unit(row["time"]) != 1:
                row["time"] = (_UNIX_EPOCH + timedelta(seconds=row["time"])).isoformat()
            yield {field_by_column[column]: value for column, value in row.items() if value is not None}


@contextmanager
def open_producer(topic: Topic, partition_count: int | None = None, **config: Any) -> Iterator[KafkaProducer]:
    """Open a producer for `topic`, with the kafka-python options in `config`.

    A missing topic is created with `partition_count` partitions, and is an error if that is None.
    """
    with topic.translate_errors():
        with topic.open_admin_client() as admin:
            if partition_count:
                with suppress(TopicAlreadyExistsError):
                    admin.create_topics({topic.name: {"num_partitions": partition_count}}, wait_for_metadata=True)
            topic.fetch_metadata(admin)
        config |= {"allow_auto_create_topics": False, "metrics_enabled": False}
        with closing(KafkaProducer(**topic.build_client_config(), **config)) as producer:
            yield producer


def produce_messages(
    topic: Topic, schedule: Iterable[tuple[float, dict[str, Any]]], partition_count: int | None, stop: Event
) -> int:
    """Send the messages of `schedule` to `topic` until `stop` is set, and return how many were sent.

    `schedule` holds pairs of a delay from the start, in seconds, and a message. For `partition_count`, see
    `open_producer`.
    """
    sent_count = 0
    errors: list[Exception] = []
    with open_producer(topic, partition_count, linger_ms=10, batch_size=1 << 17) as producer:
        started_at = time.monotonic()
        for delay_seconds, message in schedule:
            if stop.wait(started_at + delay_seconds - time.monotonic()) or errors:
                break
            future = producer.send(topic.name, value=to_json(message), key=message["sender"].encode())
            future.add_errback(errors.append)
            sent_count += 1
            if sent_count % FLUSH_INTERVAL_MESSAGES == 0:
                producer.flush()
        producer.flush()
        if errors:
            raise errors[0]
    return sent_count
