"""The query sandbox, and queries on a store that a monitor has locked."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch import InputError
from remwatch.api.monitor import watch_with_config
from remwatch.engine.errors import LimitExceededError
from remwatch.ingestion.loader import read_event_data
from remwatch.monitoring.config import MonitorConfig
from remwatch.settings.sources import SourceSettings
from remwatch.sql.database import open_in_memory
from remwatch.sql.query_sandbox import QueryLimits, QuerySandbox
from remwatch.sql.streams import PAGE_ROWS

from support import REMWATCH_COMMAND, build_table_from_events, generate_basic_case


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("locked") / "s.duckdb"
    with closing(
        remwatch.watch(build_table_from_events(generate_basic_case(1).events), store=path, width=20)
    ) as updates:
        next(updates)
        yield path


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM main.events",
        "WITH e AS (FROM events, range(1)) SELECT count(*) FROM e;",
        "SELECT count FROM (SUMMARIZE events) LIMIT 1",
        "SELECT 60 FROM information_schema.tables WHERE table_name = 'alerts'",
    ],
)
@pytest.mark.slow
def test_select_through_monitor_returns_rows(store, query):
    assert remwatch.query(store, query)[0].to_pylist() == [60]


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM stored_events",
        "WITH deleted AS (DELETE FROM stored_events RETURNING *) FROM deleted",
        "SELECT 1; COMMIT; DELETE FROM stored_events",
        "COPY events TO '{store}.csv'",
        "ATTACH ':memory:' AS other",
        "SET threads = 8",
        "FROM checkpoint()",
        "SELECT (SELECT size FROM READ_BLOB('{store}'))",
        "FROM '{store}'",
        "FROM s.duckdb",
        "DESCRIBE '{store}'",
        "FROM query('FROM read_blob(''{store}'')')",
        "SELECT json_serialize_plan('FROM read_blob(''{store}'')')",
    ],
)
def test_write_or_file_access_is_rejected_and_lock_is_retained(store, query, monkeypatch):
    monkeypatch.chdir(store.parent)
    with pytest.raises(InputError, match=r"Through a monitor or the dashboard|read-only"):
        remwatch.query(store, query.format(store=store))
    assert remwatch.query(store, "SELECT count(*) FROM events")[0][0].as_py() == 60
    open_command = [REMWATCH_COMMAND[0], "-c", "import duckdb; duckdb.connect('s.duckdb', read_only=True)"]
    assert "lock" in subprocess.run(open_command, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("limits", "query", "message"),
    [
        (QueryLimits(timeout_seconds=0.2), "SELECT sum(hash(range)) FROM range(100000000000)", "took longer"),
        (QueryLimits(max_rows=1000), "FROM range(100000000000)", "more rows"),
        (QueryLimits(max_memory_bytes=100_000_000), "SELECT len(list(range)) FROM range(1000000000)", "more memory"),
        (QueryLimits(max_query_length=5), "SELECT 1", "limit of 5 characters"),
    ],
)
@pytest.mark.slow
def test_query_over_limit_raises(limits, query, message):
    with (
        open_in_memory() as database,
        closing(QuerySandbox(database, limits)) as sandbox,
        pytest.raises(LimitExceededError, match=message),
    ):
        sandbox.run_select(query)


@pytest.mark.slow
def test_monitor_applies_default_row_limit(store):
    with pytest.raises(InputError, match="limit of 1,000,000"):
        remwatch.query(store, "FROM range(100000000000)")


@pytest.mark.slow
def test_history_longer_than_row_limit_is_read_in_pages(tmp_path):
    store = tmp_path / "s.duckdb"
    times = np.arange(PAGE_ROWS + 10)
    history = pa.table({"time": times, "sender": pa.repeat("a", len(times)), "receiver": pa.repeat("b", len(times))})
    remwatch.load(history, store, stream="history")
    config = MonitorConfig(query_limits=QueryLimits(max_rows=PAGE_ROWS))
    events = build_table_from_events(generate_basic_case(1).events)
    with closing(watch_with_config(config, events, store=store, stream="live", width=20)) as updates:
        next(updates)
        with pytest.raises(InputError, match=f"limit of {PAGE_ROWS:,}"):
            remwatch.query(store, "FROM events")
        data = read_event_data(store, SourceSettings.from_keywords(stream="history"))
    np.testing.assert_array_equal(np.sort(data.events["time"]), times)


@pytest.mark.slow
def test_query_server_uses_loopback_and_private_token(store):
    file = store.with_suffix(".duckdb.monitor")
    address = json.loads(file.read_text())
    assert (address["host"], file.stat().st_mode & 0o777) == ("127.0.0.1", 0o600)

    def send_request(method, path, token):
        with closing(HTTPConnection(address["host"], address["port"])) as connection:
            connection.request(method, path, '{"query": "SELECT 1 AS one"}', {"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            return response.status, response.read()

    for method, path in [("POST", "/sql"), ("GET", "/metrics")]:
        status, _ = send_request(method, path, "invalid-token")
        assert status == 401
    _, body = send_request("POST", "/sql", address["token"])
    assert json.loads(body) == [{"one": 1}]
