"""A store of format 1 that was filled from files with mixed-case addresses, Unix microseconds and INT96 times."""

import gzip

import pytest

import remwatch

from store_fixtures import FILE_MONITOR_SETTINGS, FIXTURE_DIRECTORY, INT96_FILE, INT96_SETTINGS
from support import query_column, query_rows, watch_until_end


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "store.duckdb"
    path.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / "format-1-files.duckdb.gz").read_bytes()))
    return path


def read_events(store, stream):
    query = f"SELECT time::BIGINT AS time, sender, receiver FROM events WHERE stream = '{stream}' ORDER BY time"
    return remwatch.query(store, query).to_pylist()


@pytest.mark.parametrize("stream", FILE_MONITOR_SETTINGS)
def test_reload_adds_no_events(store, stream):
    assert remwatch.load(read_events(store, stream), store, stream=stream).added == 0


def test_reload_of_int96_file_with_shifted_times_adds_no_events(store):
    assert remwatch.load(INT96_FILE, store, **INT96_SETTINGS).added == 0


@pytest.mark.slow
@pytest.mark.parametrize("stream", FILE_MONITOR_SETTINGS)
def test_monitor_resumes_run_and_resolves_open_incident(store, stream):
    alerts_query = f"SELECT run, id, state FROM alerts WHERE stream = '{stream}' ORDER BY number"
    runs = query_column(store, "SELECT run FROM runs ORDER BY run")
    [(run, incident_id, state)] = query_rows(store, alerts_query)
    assert state == "firing"

    events = read_events(store, stream)
    time_step = events[1]["time"] - events[0]["time"]
    for event in events[-900:] * 4:
        events.append(event | {"time": events[-1]["time"] + time_step})
    watch_until_end(events, store=store, stream=stream, **FILE_MONITOR_SETTINGS[stream])

    assert query_column(store, "SELECT run FROM runs ORDER BY run") == runs
    alerts = query_rows(store, alerts_query)
    assert alerts[0] == (run, incident_id, "firing")
    assert alerts[-1] == (run, incident_id, "resolved")
    assert read_events(store, stream) == events
