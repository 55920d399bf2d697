"""The function `replay`, which produces recorded events to a Kafka topic."""

from threading import Event
from typing import Any

import numpy as np

from remwatch.connectors.formats.table_reader import TableSource
from remwatch.connectors.kafka.client import Topic
from remwatch.connectors.kafka.producer import generate_messages, produce_messages
from remwatch.engine.errors import SettingsError
from remwatch.ingestion.loader import is_event_store, read_event_data
from remwatch.progress import track_progress
from remwatch.settings.applicability import check_replay_settings
from remwatch.settings.sources import ReplaySettings


def replay(source: TableSource, topic: str, stop: Event | None = None, **settings: Any) -> int:
    """Produce the events of `source` to `topic` in time order, with their recorded times, and return their number.

    Args:
        source: A file, a table in memory or a store.
        topic: The topic, as kafka://HOST:PORT/TOPIC.
        stop: An event that another thread sets to stop early.
        **settings: The options of the command `remwatch replay`, such as `speed`, `rate` and `create`.

    Example:
        remwatch.replay("mail.csv", "kafka://localhost:9092/mail", rate=1000, create=3)
    """
    replay_settings = ReplaySettings.from_keywords(**settings)
    check_replay_settings(replay_settings, is_store=is_event_store(source))
    if replay_settings.speed and replay_settings.rate:
        raise SettingsError("Give either `speed` or `rate`, not both.")
    target_topic = Topic.from_url(topic, dict(replay_settings))
    data = read_event_data(source, replay_settings)
    events = data.events.sort_by("time")
    delays_seconds = _compute_delays(events["time"].to_numpy(), replay_settings)
    messages = generate_messages(events, data.has_datetimes, replay_settings.key)
    schedule = zip(delays_seconds, track_progress(messages, "Producing", len(events)), strict=True)
    return produce_messages(target_topic, schedule, replay_settings.create, stop or Event())


def _compute_delays(times: np.ndarray, settings: ReplaySettings) -> np.ndarray:
    """Return the seconds from the start of the replay at which each of the sorted `times` is produced."""
    if settings.speed:
        return np.asarray((times - times[:1]) / settings.speed)
    if settings.rate:
        return np.arange(len(times)) / settings.rate
    return np.zeros(len(times))
