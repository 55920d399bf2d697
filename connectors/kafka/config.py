"""The timeouts and batch sizes of Kafka clients, which are not user settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KafkaConfig:
    """Timeouts and batch sizes for connecting to a topic and reading it."""

    connect_timeout_seconds: float = 10  # also the timeout of each request
    poll_timeout_seconds: float = 0.2
    min_batch_interval_seconds: float = 0.04  # each batch costs a commit
    reconnect_backoff_seconds: float = 0.5
    outage_timeout_seconds: float = 120  # applies only with `stop_at_end`
    max_poll_records: int = 20_000
    max_fetch_bytes: int = 4 << 20
    max_read_ahead_messages: int = 300_000  # messages that wait in memory for a slower partition


DEFAULT_KAFKA_CONFIG = KafkaConfig()
