"""Stores written by earlier releases. If a test fails, fix the code: a store fixture is never regenerated."""

import gzip
import json

import duckdb
import pyarrow as pa
import pytest

import remwatch
from remwatch.sql.database import open_for_writing, open_in_memory

from fake_sinks import WEBHOOK_SECRET
from store_fixtures import FIXTURE_DIRECTORY, MONITOR_SETTINGS, summarize_table
from support import get_row_tuples, query_rows, watch_until_end

RELEASED_FORMATS = [1]


@pytest.fixture(params=RELEASED_FORMATS, ids="format-{}".format)
def store(request, tmp_path):
    path = tmp_path / f"format-{request.param}.duckdb"
    path.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / f"{path.name}.gz").read_bytes()))
    return path


def migrate_store(store):
    with open_for_writing(store):
        pass


def test_fixture_has_rows_in_every_table(store):
    with duckdb.connect(store, read_only=True) as connection:
        tables = [name for (name,) in connection.sql("SELECT table_name FROM duckdb_tables()").fetchall()]
        assert len(tables) > 15
        assert [name for name in tables if not connection.sql(f"FROM {name}").fetchall()] == []


def test_views_are_unchanged_before_and_after_migration(store):
    expected = json.loads((FIXTURE_DIRECTORY / f"{store.stem}.json").read_text())

    def summarize_views():
        return {
            view: summarize_table(remwatch.query(store, f"FROM {view}").select(summary["columns"]))
            for view, summary in expected.items()
        }

    assert summarize_views() == expected
    migrate_store(store)
    assert summarize_views() == expected


def test_views_contain_expected_rows(store):
    event_counts = "SELECT stream, late, excluded, count(*), sum(weight) FROM events GROUP BY ALL ORDER BY ALL"
    assert query_rows(store, event_counts) == [
        ("fed", False, None, 1, None),
        ("forum", False, None, 301, None),
        ("messages", False, "self-event", 1, 1),
        ("messages", False, None, 6000, 6600),
        ("messages", True, None, 1, 2),
    ]
    teams = "SELECT attributes['team'] FROM actors WHERE (stream, actor) = ('messages', 'a') ORDER BY until"
    assert query_rows(store, teams) == [("support",), ("sales",)]
    assert query_rows(store, "SELECT command FROM runs WHERE outdated") == [("stats",)]
    assert query_rows(store, "SELECT state, term, direction, abs(onset_event - 5001) < 100 FROM alerts") == [
        ("firing", 3, "up", True)
    ]
    assert query_rows(store, "SELECT status FROM deliveries ORDER BY receiver") == [
        ("pending",),
        ("delivered",),
        ("skipped",),
    ]
    assert query_rows(store, "SELECT message_offset, payload FROM rejected") == [(6002, b"not JSON")]


def test_migrated_schema_equals_new_schema(store):
    """This fails if a table or a view changes without a new format version."""
    query = """SELECT table_name, column_name, data_type, is_nullable, comment FROM duckdb_columns()
        WHERE NOT internal ORDER BY table_name, column_index"""
    migrate_store(store)
    with open_in_memory() as new_database:
        assert query_rows(store, query) == get_row_tuples(new_database.execute(query))


@pytest.mark.slow
def test_fit_reuses_stored_run_and_reproduces_estimates(store):
    query = "SELECT run, estimate FROM estimates WHERE series = 'whole period' ORDER BY term"
    runs, estimates = zip(*query_rows(store, query), strict=True)
    result = remwatch.fit(store, "inertia(scaling='log')", stream="forum")
    assert result.run == runs[0]
    assert result.table["estimate"].to_pylist() == pytest.approx(estimates, abs=1e-4)


@pytest.mark.slow
def test_monitor_resumes_run_incident_and_outbox(store, inbox, monkeypatch):
    monkeypatch.setenv("REMWATCH_WEBHOOK_SECRET", WEBHOOK_SECRET)
    final_estimates = "SELECT * FROM estimates WHERE run = 1 AND NOT provisional ORDER BY window_index, term"
    runs = query_rows(store, "FROM runs")
    windows = query_rows(store, final_estimates)
    [firing_alert] = query_rows(store, "FROM alerts")
    last_events = "FROM events WHERE stream = 'messages' AND excluded IS NULL ORDER BY time DESC LIMIT 900"
    later_events = (
        f"SELECT time + 54000 * cycle AS time, sender, receiver FROM ({last_events}), range(1, 5) cycles(cycle)"
    )
    watch_until_end(remwatch.query(store, later_events), store=store, webhook=inbox.url, **MONITOR_SETTINGS)

    assert len(query_rows(store, "FROM runs")) == len(runs)
    assert query_rows(store, final_estimates)[: len(windows)] == windows
    assert len(query_rows(store, final_estimates)) > len(windows)
    assert query_rows(store, "FROM alerts WHERE number = 0") == [firing_alert]
    delivered_alerts = inbox.get_verified_alerts()
    assert (delivered_alerts[0]["state"], delivered_alerts[0]["delayed"]) == ("firing", True)
    assert [alert["id"] for alert in delivered_alerts if alert["state"] == "resolved"] == [delivered_alerts[0]["id"]]


def test_monitor_rejects_recreated_topic(store, broker):
    with pytest.raises(remwatch.InputError, match="deleted and made anew"):
        watch_until_end(broker.create_topic(name="messages").url, store=store, stop_at_end=True, **MONITOR_SETTINGS)


@pytest.mark.slow
def test_feed_uses_stored_day_first_format(store):
    with remwatch.Monitor("inertia()", store=store, stream="fed", width="1d") as monitor:
        monitor.feed(pa.table({"time": ["01/02/2024 09:30"], "sender": ["b"], "receiver": ["a"]}))
    assert query_rows(store, "SELECT max(time_at)::DATE::VARCHAR FROM events WHERE stream = 'fed'") == [("2024-02-01",)]
