"""Streams keep one kind of time: outliers cannot decide it, and stored bare numbers are not mixed with dates."""

from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest

import remwatch
from remwatch.connectors.parsing.time_kind_vote import DECISIVE_MESSAGE_COUNT, TimeKindVote

from support import query_column, watch_until_end

START_TIME = 1_710_000_000
DYADS = [("a", "b"), ("b", "a"), ("a", "c"), ("c", "b"), ("b", "c")]


def create_messages(times):
    return [(time, *DYADS[index % len(DYADS)]) for index, time in enumerate(times)]


def create_rows(times):
    return [dict(zip(("time", "sender", "receiver"), message, strict=True)) for message in create_messages(times)]


def format_iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def read_times(store):
    return query_column(store, "SELECT time FROM events WHERE NOT late ORDER BY time")


def run_vote(kinds, batch_size):
    """Return the kind that is in use after `kinds` arrive in batches, rereading them after each switch."""
    vote = TimeKindVote()
    read_count = 0
    while read_count < len(kinds):
        batch = kinds[read_count : read_count + batch_size]
        read_count += len(batch)
        if not vote.is_final:
            vote.add_votes(sum(batch), len(batch) - sum(batch))
        if vote.is_outvoted:
            vote = vote.switch_kind()
            read_count = 0
    return vote.has_datetimes


@pytest.mark.parametrize("batch_size", [1, 2, 7, 1000])
@pytest.mark.parametrize("majority_kind", [True, False])
@pytest.mark.parametrize("outlier_count", [1, 3, DECISIVE_MESSAGE_COUNT - 1])
def test_vote_follows_majority_for_any_batch_size(batch_size, majority_kind, outlier_count):
    kinds = [not majority_kind] * outlier_count + [majority_kind] * (outlier_count + 1)
    assert run_vote(kinds, batch_size) is majority_kind


def test_vote_is_final_after_decisive_count():
    assert run_vote([False] * DECISIVE_MESSAGE_COUNT + [True] * 500, batch_size=1) is False


@pytest.mark.parametrize(
    ("outliers", "times", "format_time"),
    [
        ([1], range(START_TIME, START_TIME + 4), format_iso),
        ([1, 2, 3], range(START_TIME, START_TIME + 4), lambda seconds: 1000 * seconds),
        ([format_iso(START_TIME)], range(10, 14), int),
    ],
    ids=["number-before-iso", "numbers-before-milliseconds", "iso-before-numbers"],
)
def test_load_recovers_from_outliers_stored_by_earlier_runs(broker, tmp_path, outliers, times, format_time):
    topic = broker.create_topic()
    store = tmp_path / "store.duckdb"
    topic.send(create_messages(outliers))
    assert remwatch.load(topic.url, store).added == len(outliers)
    for message in create_messages(map(format_time, times)):
        topic.send([message])
        with suppress(remwatch.InputError):  # a run that rejects its only message reports an error
            remwatch.load(topic.url, store)
    assert read_times(store) == list(times)
    assert query_column(store, "SELECT reason LIKE '%like the others' FROM rejected") == [True] * len(outliers)


def test_running_monitor_recovers_from_outliers_and_resumes(broker, tmp_path):
    topic = broker.create_topic()
    store = tmp_path / "store.duckdb"
    settings = {"model": "inertia()", "width": 50, "lateness": 0}
    times = list(range(START_TIME, START_TIME + 300))
    topic.send(create_messages([1, 60, 120]))  # these end a window

    updates = remwatch.watch(topic.url, store=store, **settings)
    with closing(updates):
        assert max(next(updates).estimates["begin"].to_pylist()) < START_TIME
        topic.send(create_messages(map(format_iso, times[:200])))
        assert min(next(updates).estimates["begin"].to_pylist()) >= START_TIME - 50
    topic.send(create_messages(map(format_iso, times))[200:])
    watch_until_end(topic.url, store=store, stop_at_end=True, **settings)

    reference_store = tmp_path / "reference.duckdb"
    watch_until_end(topic.url, store=reference_store, stop_at_end=True, **settings)
    assert read_times(store) == times
    for query in ("SELECT begin FROM estimates ORDER BY ALL", "SELECT reason FROM rejected ORDER BY ALL"):
        assert query_column(store, query) == query_column(reference_store, query) != []


def test_topic_cannot_outvote_events_from_file(broker, tmp_path):
    store = tmp_path / "store.duckdb"
    remwatch.load(create_rows([1, 2]), store)
    topic = broker.create_topic()
    topic.send(create_messages([3, *map(format_iso, range(START_TIME, START_TIME + 5))]))
    assert remwatch.load(topic.url, store).rejected == 5
    assert read_times(store) == [1, 2, 3]


@pytest.fixture
def microseconds():
    return [(START_TIME + 60 * index) * 10**6 for index in range(40)]


@pytest.mark.slow
def test_file_continues_stream_of_unscaled_microseconds(tmp_path, microseconds):
    store = tmp_path / "store.duckdb"
    remwatch.load(create_rows(microseconds[:30]), store, time_format="number")
    assert remwatch.load(create_rows(microseconds), store).added == 10
    with pytest.raises(remwatch.InputError, match="has numbers as times"):
        remwatch.load(create_rows([START_TIME + 5000]), store)
    assert read_times(store) == microseconds
    remwatch.load(create_rows(microseconds), store, stream="new")
    assert query_column(store, "SELECT min(time) FROM events WHERE stream = 'new'") == [START_TIME]


def test_topic_continues_stream_of_unscaled_microseconds(broker, tmp_path, microseconds):
    topic = broker.create_topic()
    store = tmp_path / "store.duckdb"
    topic.send(create_messages(microseconds)[:5])
    remwatch.load(topic.url, store, time_format="number")
    topic.send(create_messages(microseconds)[5:])
    assert remwatch.load(topic.url, store).added == 35
    assert read_times(store) == microseconds


@pytest.mark.slow
def test_settings_stay_unscaled_for_stream_of_unscaled_microseconds(tmp_path, microseconds):
    store = tmp_path / "store.duckdb"
    remwatch.load(create_rows(microseconds), store, time_format="number")
    settings = {"model": "inertia()", "begin": microseconds[10], "end": microseconds[30]}
    expected = remwatch.fit(store, time_format="number", **settings)
    assert remwatch.fit(store, **settings).table == expected.table
