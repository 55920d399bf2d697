"""The settings `where` and `query`, with files and stores as the source."""

import socket
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch import InputError
from remwatch.ingestion.loader import read_event_data
from remwatch.settings.sources import SourceSettings
from remwatch.sql.deduplication import INSERT_BATCH_SIZE_EVENTS
from remwatch.sql.streams import PAGE_ROWS

MAIL = """Sent,From,To,Minutes,Code
13/03/2024 09:00,007,7;NA,9,01
14/03/2024 09:00,7,007,10,1
01/04/2024 09:00,NA,7,"12,5",01
02/04/2024 09:00,07,NA,,1
"""
EVENTS = [("007", "7"), ("007", "NA"), ("7", "007"), ("NA", "7"), ("07", "NA")]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "mail.csv"
    path.write_text(MAIL)
    return path


@pytest.fixture
def store(file, tmp_path):
    path = tmp_path / "s.duckdb"
    remwatch.load(pa.table({"t": [1], "from": ["7"], "to": ["x"]}), path, stream="other")
    remwatch.load(file, path, time="sent", stream="mail")
    return path


def read_dyads(source, **settings):
    data = read_event_data(source, SourceSettings.from_keywords(**settings))
    assert data.has_datetimes
    events = data.events.sort_by([("time", "ascending"), ("position", "ascending")])
    return list(zip(events["sender"].to_pylist(), events["receiver"].to_pylist(), strict=True))


def read_times(source, **settings):
    return sorted(read_event_data(source, SourceSettings.from_keywords(**settings)).events["time"].to_pylist())


@pytest.mark.parametrize(
    ("where", "expected_indices"),
    [
        ("sender = '7'", [2]),
        ("receiver = 'NA' -- one of several", [1, 4]),
        ("time_at >= '2024-04-01'", [3, 4]),
        ("sender IN (SELECT receiver FROM events WHERE sender = '007')", [2, 3]),
    ],
)
def test_filter_selects_same_events_from_file_and_store(file, store, where, expected_indices):
    expected = [EVENTS[index] for index in expected_indices]
    assert read_dyads(file, time="sent", where=where) == expected
    assert read_dyads(store, stream="mail", where=where) == expected
    assert read_dyads(store, stream="mail", query=f"FROM events WHERE {where}") == expected
    assert read_dyads(store, stream="mail", table="events", where=where) == expected


@pytest.mark.parametrize(
    ("where", "expected_indices"),
    [("minutes > 9.5", [2, 3]), ("code = '1'", [2, 4]), ("month(sent) = 4 AND \"from\" LIKE '0%'", [4])],
)
def test_filter_reads_source_columns(file, where, expected_indices):
    expected = [EVENTS[index] for index in expected_indices]
    assert read_dyads(file, time="sent", where=where) == expected
    assert read_dyads(file, time="1", query=f'SELECT "to", "from", sent FROM events WHERE {where};') == expected


def test_filter_can_remove_invalid_rows(file):
    file.write_text("time,sender,receiver\n2024-01-01,a,\n2024-01-02,a,b\n,c,d\n")
    assert read_dyads(file, where="receiver IS NOT NULL AND time IS NOT NULL") == [("a", "b")]
    with pytest.raises(InputError, match="line 4 has no time"):
        read_dyads(file, where="receiver IS NOT NULL")
    file.write_text("day,pair\n2024-01-02,a>b\nTotal,1\n")
    query = "SELECT day AS time, pair[1] AS sender, pair[3] AS receiver FROM events WHERE day != 'Total'"
    assert read_dyads(file, query=query) == [("a", "b")]


def test_query_names_headerless_columns_by_role(file):
    file.write_text("1 2 1082040961 5\n3 4 1082155839 6\n")
    query = "SELECT time, receiver AS sender, sender AS receiver FROM events WHERE column4 = 6"
    assert read_dyads(file, sender=1, receiver=2, time=3, query=query) == [("4", "3")]


def test_store_timestamps_are_not_read_as_local_times(store):
    query = "SELECT time_at, sender, receiver FROM events"
    assert read_times(store, stream="mail", timezone="Asia/Tokyo", query=query) == read_times(store, stream="mail")


def test_load_with_different_filter_rereads_file(file, tmp_path):
    store = tmp_path / "parts.duckdb"
    assert remwatch.load(file, store, time="sent", where="minutes < 10").added == 2
    assert remwatch.load(file, store, time="sent", where="minutes < 11").added == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": "unknown > 1"}, '`where`: .*"unknown" not found'),
        ({"where": "true) UNION ALL (SELECT 1"}, "`where`: Parser Error"),
        ({"where": "false"}, "no events with this `where`"),
        ({"query": "FROM events LIMIT 0"}, "no events with this `query`"),
        ({"query": "DELETE FROM events"}, "single SELECT"),
        ({"query": "FROM events; FROM events"}, "single SELECT"),
        ({"query": "FROM 'other.csv'"}, "`query`: "),
        ({"table": "unknown"}, "unknown"),
    ],
)
def test_invalid_sql_raises_with_cause(file, store, settings, message):
    for source, source_settings in ((file, {"time": "sent"}), (store, {"stream": "mail"})):
        with pytest.raises(InputError, match=message):
            read_dyads(source, **source_settings, **settings)


def test_filter_on_topic_or_target_store_raises(store):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(InputError, match="live stream is read whole"):
        remwatch.load(f"kafka://127.0.0.1:{server.getsockname()[1]}/mail", store, where="true")
    with pytest.raises(InputError, match=r"store that it comes from. Drop `query`"):
        next(remwatch.watch(store, store=store, query="FROM events"))


def test_filter_applies_to_store_locked_by_monitor(stepped, tmp_path):
    events, settings = stepped
    store = tmp_path / "locked.duckdb"
    where = "sender < receiver"
    expected = read_times(events, where=where)
    assert 0 < len(expected) < len(events)
    with closing(remwatch.watch(events, store=store, **settings)) as updates:
        next(updates)
        assert read_times(store, where=where) == expected
        assert read_times(store, query=f"FROM events WHERE {where}") == expected


@pytest.mark.slow
def test_history_longer_than_insert_batch_and_page_retains_repeats(tmp_path):
    store = tmp_path / "s.duckdb"
    event_count = max(INSERT_BATCH_SIZE_EVENTS, PAGE_ROWS) + 10
    times = np.arange(event_count) // 3  # a group of equal events spans the boundary
    events = pa.table({"t": times, "from": pa.repeat("a", event_count), "to": pa.repeat("b", event_count)})
    assert remwatch.load(events[:2], store).added == 2
    assert remwatch.load(events, store).added == event_count - 2
    assert remwatch.load(events, store).added == 0
    assert read_times(store, where="time > 0") == times[times > 0].tolist()
