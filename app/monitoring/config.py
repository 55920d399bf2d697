"""The batch sizes, intervals and limits of a monitor, which are not user settings."""

from dataclasses import dataclass

from remwatch.connectors.kafka.config import DEFAULT_KAFKA_CONFIG, KafkaConfig
from remwatch.delivery.retry_policy import DEFAULT_RETRY_POLICY, RetryPolicy
from remwatch.sql.query_sandbox import DEFAULT_LIMITS, QueryLimits


@dataclass(frozen=True)
class MonitorConfig:
    """Tuning values of `watch`, `Monitor` and `load`."""

    replay_batch_events: int = 16_384  # read from the log per transaction
    # A live message's id is looked up among the stored events with its timestamp, and among this many latest events.
    deduplication_window_events: int = 100_000
    maintenance_interval_seconds: float = 0.5  # between two runs of the tasks other than snapshots
    snapshot_interval_seconds: float = 2.0  # of estimation time between snapshots, which a restart may have to repeat
    min_unsaved_seconds_at_shutdown: float = 0.2  # of estimation time, below which no final snapshot is saved
    memory_release_interval_events: int = 300_000
    kafka: KafkaConfig = DEFAULT_KAFKA_CONFIG
    query_limits: QueryLimits = DEFAULT_LIMITS
    retry_policy: RetryPolicy = DEFAULT_RETRY_POLICY


DEFAULT_CONFIG = MonitorConfig()
