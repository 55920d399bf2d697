"""Batch results are saved in the store that their events came from."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import remwatch

from support import build_table_from_events, generate_events, get_row_tuples, query_rows, run_command

MODEL = "inertia(scaling='log')"
EVENTS = build_table_from_events(generate_events(np.random.default_rng(1), list("abcdef"), 400))


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "store.duckdb"
    remwatch.load(EVENTS[:300], path)
    return path


@pytest.mark.parametrize(
    ("command", "settings", "view", "columns"),
    [
        ("fit", {}, "estimates", "effect estimate se loglik events"),
        ("fit", {"by": "200"}, "estimates", "group begin end effect estimate status"),
        ("test", {"k": "2..3"}, "tests", "k effect log_bf"),
        ("test", {"by": "200"}, "tests", "k effect log_bf"),
        ("windows", {"width": 150}, "estimates", "window_index begin end events status effect estimate se"),
        ("windows", {"min_width": 150}, "estimates", "begin end effect estimate centre log_bf"),
    ],
)
def test_result_is_saved_once_with_its_settings(store, command, settings, view, columns):
    analysis = getattr(remwatch, command)
    result = analysis(store, MODEL, **settings)
    assert result.run == 1
    assert analysis(store, MODEL, **settings).run == 1
    stored_rows = get_row_tuples(remwatch.query(store, f"FROM {view}").select(columns.split()))
    expected_rows = get_row_tuples(result.table.select(columns.split()))
    assert sorted(stored_rows, key=str) == sorted(expected_rows, key=str)
    (run,) = remwatch.query(store, "FROM runs").to_pylist()
    assert (run["command"], run["model"], run["version"]) == (command, MODEL, remwatch.__version__)
    assert json.loads(run["settings"]).keys() >= {"likelihood", "risk_set", *settings}


def test_analysis_is_saved_as_one_run_with_several_series(store):
    analysis = remwatch.analyze(store, MODEL, width=[100, 200], min_width=150, k=2, simulations=0)
    row_counts = dict(query_rows(store, "SELECT series, count(*) FROM estimates GROUP BY ALL"))
    assert row_counts.keys() == {"whole period", "width 100", "width 200", "data-driven from 150"}
    assert row_counts == {
        name: len(table) for name, table in (analysis.series | {"whole period": analysis.fit.table}).items()
    }
    assert query_rows(store, "SELECT command, count(*) FROM runs JOIN tests USING (run) GROUP BY ALL") == [
        ("analyze", 3)
    ]


def test_statistics_are_saved_with_one_row_per_term(store):
    result = remwatch.stats(store, "inertia() + reciprocity()", at=20)
    wide = "PIVOT (SELECT time, sender, receiver, term, value FROM stats) ON term IN (1, 2) USING max(value)"
    assert query_rows(store, f"{wide} ORDER BY ALL") == get_row_tuples(result.table) != []


def test_different_settings_or_actors_create_separate_runs(store):
    more_actors = [pa.table({"actor": list(names)}) for names in ("abcdefg", "abcdefgh")]
    variants = [{}, {"memory": "decay:50"}, {"begin": 20}, *({"actors": table} for table in more_actors)]
    assert [remwatch.fit(store, MODEL, **settings).run for settings in variants] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "changes", [{"source": EVENTS}, {"source": EVENTS[:300], "actors": pa.table({"id": [*"abcdefg"]})}]
)
def test_run_is_outdated_by_new_events_or_actors_until_rerun(store, changes):
    outdated_query = (
        "SELECT DISTINCT outdated FROM (FROM estimates UNION ALL BY NAME FROM tests UNION ALL BY NAME FROM runs)"
    )
    remwatch.fit(store, MODEL, by="200")
    remwatch.load(EVENTS, store, stream="other")
    assert query_rows(store, outdated_query) == [(False,)]
    remwatch.load(store=store, stream="default", **changes)
    assert query_rows(store, outdated_query) == [(True,)]
    run = remwatch.fit(store, MODEL, by="200", stream="default").run
    assert query_rows(store, f"{outdated_query} WHERE run = {run}") == [(False,)]


@pytest.mark.slow
def test_result_is_not_saved_while_monitor_holds_store(store):
    remwatch.windows(store, MODEL, width=150)
    with remwatch.Monitor(MODEL, width=150, store=store) as monitor:
        assert len(monitor.results.estimates)
        assert "not saved. A monitor holds" in run_command("fit", store, "--model", MODEL).stderr
    assert query_rows(store, "SELECT command, outdated FROM runs ORDER BY run") == [
        ("windows", False),
        ("watch", False),
    ]


def test_sql_filter_is_part_of_run_key(store):
    filters = [{}, {"where": "time < 200"}, {"query": "SELECT time, sender, receiver FROM events WHERE sender != 'a'"}]
    for number, sql_filter in enumerate(filters, 1):
        assert remwatch.fit(store, MODEL, **sql_filter).run == number
        settings = json.loads(query_rows(store, f"SELECT settings FROM runs WHERE run = {number}")[0][0])
        assert {name: settings[name] for name in settings.keys() & {"where", "query", "table"}} == sql_filter


def test_user_database_is_not_modified(tmp_path):
    path = tmp_path / "user.duckdb"
    with duckdb.connect(path) as connection:
        connection.from_arrow(EVENTS).create("calls")
    original_bytes = path.read_bytes()
    assert remwatch.fit(path, MODEL, table="calls").run is None
    assert path.read_bytes() == original_bytes


def test_read_only_store_is_analysed_and_not_modified(store):
    store.chmod(0o444)
    original_bytes = store.read_bytes()
    result = remwatch.fit(store, MODEL)
    assert result.run is None
    assert result.notes[0].startswith("The results were not saved.")
    assert store.read_bytes() == original_bytes


def test_duckdb_relation_is_accepted_and_result_is_queryable(store):
    with duckdb.connect(store, read_only=True) as connection:
        result = remwatch.fit(connection.sql("SELECT time, sender, receiver FROM events"), MODEL)
        assert connection.from_arrow(result).select("effect").fetchall() == [("baseline",), (MODEL,)]
    assert query_rows(store, "FROM runs") == []
