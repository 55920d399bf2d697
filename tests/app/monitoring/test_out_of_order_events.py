"""Topics with reordered, late and duplicate messages give the same stored results as a sorted file."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.api.store import load_with_config
from remwatch.connectors.kafka.config import KafkaConfig
from remwatch.monitoring.config import MonitorConfig

from support import (
    DEFAULT_CONFIG,
    build_table_from_events,
    get_row_tuples,
    query_column,
    query_rows,
    read_stored_results,
    watch_until_end,
)

SETTINGS = {"model": "inertia(scaling='std') + reciprocity(scaling='std')", "width": 1500}
SMALL_POLL_CONFIG = MonitorConfig(kafka=KafkaConfig(max_poll_records=1))


@pytest.fixture(scope="module")
def events(stepped):
    table, _ = stepped
    return get_row_tuples(table[:3000])


@pytest.fixture(scope="module")
def expected_estimates(events):
    return compute_batch_estimates(events)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.duckdb"


def compute_batch_estimates(events):
    return remwatch.windows(build_table_from_events(events), **SETTINGS).table["estimate"].to_pylist()


def watch_topic(topic, store, config=DEFAULT_CONFIG, **settings):
    watch_until_end(topic.url, config, store=store, stop_at_end=True, **SETTINGS, **settings)


def read_estimates(store):
    return query_column(store, "SELECT estimate FROM estimates ORDER BY stream, window_index, term")


def assert_event_counts(store, total_count, late_count):
    assert query_rows(store, "SELECT count(*), count(*) FILTER (late) FROM events") == [(total_count, late_count)]


@pytest.mark.parametrize("seed", range(3))
def test_reordering_within_lateness_changes_no_estimate(broker, store, events, expected_estimates, seed):
    rng = np.random.default_rng(seed)
    topic = broker.create_topic(partitions=1 + 2 * seed)
    arrivals = sorted(events, key=lambda event: event[0] + rng.uniform(0, 100))
    for messages in (arrivals[:1111], arrivals[1111:]):
        topic.send(messages)
        watch_topic(topic, store, SMALL_POLL_CONFIG, lateness=100)
    assert read_estimates(store) == expected_estimates
    assert_event_counts(store, total_count=3000, late_count=0)


def test_empty_and_lagging_partitions_make_no_event_late(broker, store, events, expected_estimates):
    config = MonitorConfig(kafka=KafkaConfig(max_poll_records=1, max_read_ahead_messages=400))
    topic = broker.create_topic(partitions=4)
    for partition, messages in enumerate([events[2000:], events[1000:2000], events[:1000]]):
        topic.send(messages, partition)
    watch_topic(topic, store, config)
    assert read_estimates(store) == expected_estimates
    assert_event_counts(store, total_count=3000, late_count=0)


def test_late_events_are_flagged_and_used_only_by_batch_analyses(broker, store, events, expected_estimates):
    late_events = [(50.0, "1", "2"), (60.0, "3", "2")]
    topic = broker.create_topic()
    topic.send(events[:2000] + late_events + events[2000:])
    watch_topic(topic, store)
    assert read_estimates(store) == expected_estimates
    assert_event_counts(store, total_count=3002, late_count=2)
    assert remwatch.fit(store).table.equals(remwatch.fit(build_table_from_events(events + late_events)).table)


@pytest.mark.parametrize("outlier_index", [0, 1500, 3000])
def test_far_future_timestamp_changes_no_estimate(broker, store, events, expected_estimates, outlier_index):
    topic = broker.create_topic()
    topic.send([*events[:outlier_index], (1.7e12, "1", ["2", "3"]), *events[outlier_index:]])
    watch_topic(topic, store)
    assert read_estimates(store) == expected_estimates
    assert_event_counts(store, total_count=3002, late_count=0)


def test_message_id_removes_duplicates_across_partitions_and_runs(broker, store, events, expected_estimates):
    config = replace(SMALL_POLL_CONFIG, deduplication_window_events=50)
    messages = [
        {"id": index, "time": time, "from": sender, "to": receiver}
        for index, (time, sender, receiver) in enumerate(events)
    ]
    topic = broker.create_topic(partitions=3)
    for partition in (0, 2):  # here the duplicates are late, and may be read before their originals
        topic.send(messages[2998:] + messages[100:200], partition)
    topic.send(messages + messages[2900:], partition=1)
    watch_topic(topic, store, config, message_id="id")
    assert read_estimates(store) == expected_estimates
    assert_event_counts(store, total_count=3000, late_count=0)

    topic.send(messages[:10], partition=1)
    assert load_with_config(config, topic.url, store, message_id="id").added == 0

    last_message = messages[-1]
    resent_message = last_message | {"time": last_message["time"] + 1, "to": [last_message["to"], "new actor"]}
    topic.send([resent_message, resent_message], partition=1)
    assert remwatch.load(topic.url, store, message_id="id").added == 1


def test_topic_that_overlaps_stored_history_adds_no_duplicates(broker, store, tmp_path, events):
    events = sorted([*events, events[1700], events[1999]])  # true repeats; the history ends between the second pair
    remwatch.load(build_table_from_events(events[:2001]), store)
    topic = broker.create_topic(partitions=2)
    for messages in (events[1500:1701], events[1701:]):
        topic.send(messages)
        watch_topic(topic, store)
    reference_store = tmp_path / "reference.duckdb"
    watch_until_end(build_table_from_events(events), store=reference_store, **SETTINGS)
    assert read_stored_results(store) == read_stored_results(reference_store)
    assert_event_counts(store, total_count=3002, late_count=0)
    assert remwatch.load(build_table_from_events(events), store).added == 0


def test_key_splits_topic_into_independent_streams(broker, store, events):
    events_by_team = {"a": events, "b": get_row_tuples(remwatch.simulate(events=4000, seed=5).events[2000:])}
    rows = sorted((*event, team) for team, team_events in events_by_team.items() for event in team_events)
    messages = [
        {"time": time, "from": sender, "to": receiver, "where": {"team": team}} for time, sender, receiver, team in rows
    ]
    topic = broker.create_topic(partitions=3)
    for batch in (messages[:1000], messages[1000:3500], messages[3500:]):
        topic.send(batch)
        watch_topic(topic, store, key="where.team")
    # The last window differs: the other stream advances the watermark, so that window is not cut at the last event.
    rows_per_window = 3
    for team, team_events in events_by_team.items():
        expected = compute_batch_estimates(team_events)[:-rows_per_window]
        query = f"SELECT estimate FROM estimates WHERE stream = '{team}' ORDER BY window_index, term"
        assert query_column(store, query)[: len(expected)] == expected


def test_topic_without_store_gives_same_estimates(broker, events, expected_estimates):
    topic = broker.create_topic(partitions=2)
    topic.send(events)
    updates = watch_until_end(topic.url, stop_at_end=True, **SETTINGS)
    assert pa.concat_tables(update.estimates for update in updates)["estimate"].to_pylist() == expected_estimates
