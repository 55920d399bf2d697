"""The Kafka sink, which produces alerts to a topic."""

from collections.abc import Mapping
from typing import Any, override

from kafka.errors import InvalidRecordError, MessageSizeTooLargeError

from remwatch.connectors.kafka.client import KafkaConnectionError, Topic
from remwatch.connectors.kafka.producer import open_producer
from remwatch.connectors.sinks.base import (
    DEFAULT_TIMEOUT_SECONDS,
    AlertSink,
    DeliveryError,
    FailureType,
    Notification,
    encode_json,
)


class KafkaSink(AlertSink):
    """Produces each notification with its stream's name as the key, so that a stream's alerts stay in order."""

    def __init__(self, url: str, settings: Mapping[str, Any], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._topic = Topic.from_url(url, settings)
        self._timeout_seconds = timeout_seconds
        self.target = url

    @override
    def send_notification(self, notification: Notification) -> None:
        key = notification.alert["stream"].encode()
        value = encode_json(notification.build_payload())
        try:
            # Alerts are too infrequent to keep a connection open.
            with open_producer(self._topic, delivery_timeout_ms=round(1000 * self._timeout_seconds)) as producer:
                try:
                    producer.send(self._topic.name, value, key).get(self._timeout_seconds)
                except (InvalidRecordError, MessageSizeTooLargeError) as error:
                    message = f"Kafka rejected the record with {type(error).__name__}."
                    raise DeliveryError(message, FailureType.REJECTED) from None
        except KafkaConnectionError as error:
            raise DeliveryError(str(error)) from None
