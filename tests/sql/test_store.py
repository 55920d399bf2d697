"""Loading events into a store, opening it, and reading it with SQL."""

import logging
import sqlite3
from contextlib import closing
from functools import partial

import duckdb
import pyarrow as pa
import pytest

import remwatch
from remwatch import InputError
from remwatch.engine.errors import StoreError
from remwatch.sql import dashboard_queries
from remwatch.sql.database import StoreLockedError, open_for_reading, open_for_writing

from support import build_case_settings, build_table_from_events, generate_basic_case, get_row_tuples, write_events

EVENTS = [(1.0, "a", "b"), (1.0, "a", "b"), (2.0, "b", "c"), (3.0, "c", "c")]


def read_events(store):
    return get_row_tuples(remwatch.query(store, "SELECT time, sender, receiver FROM events ORDER BY ALL"))


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "events.duckdb"
    remwatch.load(build_table_from_events(EVENTS), path)
    return path


def test_reload_adds_only_new_events_and_retains_repeats(store):
    assert remwatch.load(build_table_from_events(EVENTS[::-1]), store).added == 0
    new_events = [(1.0, "a", "b"), (4.0, "a", "c")]
    assert remwatch.load(build_table_from_events(EVENTS[:3] + new_events), store).added == 2
    assert read_events(store) == sorted(EVENTS + new_events)


@pytest.mark.parametrize(("column", "values"), [("weight", [1.0, 5.0]), ("type", ["call", "mail"])])
@pytest.mark.slow
def test_event_with_different_weight_or_type_is_not_duplicate(tmp_path, column, values):
    equal_events = build_table_from_events(EVENTS[:2])
    store = tmp_path / "s.duckdb"
    remwatch.load(equal_events[:1].append_column(column, [values[:1]]), store)
    assert remwatch.load(equal_events.append_column(column, [values[::-1]]), store).added == 1
    assert remwatch.load(equal_events, store).added == 0
    assert remwatch.query(store, f"SELECT {column} FROM events ORDER BY ALL")[0].to_pylist() == values


def test_topic_events_without_weights_match_weighted_file_events(broker, tmp_path):
    store = tmp_path / "s.duckdb"
    topic = broker.create_topic()
    remwatch.load(build_table_from_events(EVENTS[:2]).append_column("weight", [[1.0, 5.0]]), store)
    topic.send([*EVENTS[:2], {"time": 2, "sender": "b", "receiver": "c"}])
    assert remwatch.load(topic.url, store).added == 1


@pytest.mark.slow
def test_fit_on_store_uses_stored_actors_and_network_type(tmp_path):
    case = generate_basic_case(2, event_count=200, term_count=4)
    settings = build_case_settings(case)
    events = settings.pop("events")
    remwatch.load(events, tmp_path / "s.duckdb", actors=settings["actors"], undirected=True)
    assert remwatch.fit(tmp_path / "s.duckdb", case.formula).table.equals(remwatch.fit(events, **settings).table)


@pytest.mark.slow
def test_failed_load_leaves_store_unchanged(store):
    datetime_events = pa.table({"time": ["2024-01-01"], "sender": ["x"], "receiver": ["y"]})
    with pytest.raises(InputError, match="has numbers as times, and these events have dates"):
        remwatch.load(datetime_events, store, actors=pa.table({"actor": ["x", "y"]}))
    assert read_events(store) == EVENTS
    assert len(remwatch.query(store, "FROM actors WHERE listed")) == 0


@pytest.mark.slow
def test_streams_in_one_store_are_independent(store):
    name = "it's; DROP TABLE stored_events"
    assert remwatch.load(build_table_from_events(EVENTS[:3]), store, stream=name).held == 3
    with pytest.raises(InputError, match="Pick one with `stream`"):
        remwatch.fit(store, "1")
    assert remwatch.fit(store, "1", stream=name, begin=0).table["events"][0].as_py() == 3


@pytest.mark.parametrize(
    "query", ["DELETE FROM stored_events", "COPY events TO '{}/out.csv'", "FROM glob('{}/*')", "SELEC 1"]
)
@pytest.mark.slow
def test_query_cannot_write_or_access_files(store, query):
    with pytest.raises(InputError):
        remwatch.query(store, query.format(store.parent))
    assert read_events(store) == EVENTS
    assert list(store.parent.iterdir()) == [store]


def make_sql_modifier(statement):
    def modify_store(store):
        with duckdb.connect(store) as connection:
            connection.execute(statement)

    return modify_store


def replace_with_sqlite(store):
    store.unlink()
    with closing(sqlite3.connect(store)) as connection:
        connection.execute("CREATE TABLE events (time, sender, receiver)")


@pytest.mark.parametrize(
    ("modify_store", "message"),
    [
        (make_sql_modifier("UPDATE remwatch_format SET version = 999"), "store format 999"),
        (make_sql_modifier("DROP TABLE remwatch_format"), "not a remwatch store"),
        (make_sql_modifier("DELETE FROM remwatch_format"), "not a remwatch store"),
        (lambda store: store.write_text("time,sender,receiver\n1,a,b\n"), "not a remwatch store"),
        (lambda store: store.write_bytes(b""), "not a remwatch store"),
        (replace_with_sqlite, "not a remwatch store"),
    ],
)
@pytest.mark.slow
def test_unsupported_file_is_rejected_and_unchanged(store, modify_store, message):
    modify_store(store)
    original_content = store.read_bytes()
    for open_store in (
        partial(remwatch.load, build_table_from_events(EVENTS)),
        partial(remwatch.query, sql="FROM events"),
        remwatch.Monitor,
    ):
        with pytest.raises(InputError, match=message):
            open_store(store=store)
    assert store.read_bytes() == original_content
    assert list(store.parent.iterdir()) == [store]


@pytest.mark.slow
def test_actors_view_includes_listed_and_unlisted_actors(store):
    query = "SELECT stream, actor, mode, listed FROM actors ORDER BY ALL"
    users = pa.table({"actor": ["a", "z"], "mode": [1, 1]})
    remwatch.load(build_table_from_events([(1, "a", "a")]), store, stream="forum", two_mode=True, actors=users)
    assert get_row_tuples(remwatch.query(store, query)) == [
        *[("default", name, None, False) for name in "abc"],
        *[("forum", "a", 1, True), ("forum", "a", 2, False), ("forum", "z", 1, True)],
    ]


def test_all_views_and_columns_have_comments(store):
    query = """SELECT table_name, column_name, c.comment
        FROM duckdb_columns() c JOIN duckdb_views() v ON table_oid = view_oid WHERE NOT v.internal"""
    columns = remwatch.query(store, query).to_pylist()
    assert {"events", "actors", "estimates", "tests", "alerts"} <= {column["table_name"] for column in columns}
    assert [column for column in columns if not column["comment"]] == []
    assert len(remwatch.query(store, "FROM duckdb_views() WHERE NOT internal AND comment IS NULL")) == 0


@pytest.mark.slow
def test_file_message_id_deduplicates_per_receiver(tmp_path):
    def build_mail_table(*rows):
        return pa.table(list(zip(*rows, strict=True)), ["time", "from", "to", "id"])

    first_file = build_mail_table(
        (1, "a", "b", "m1"), (1, "a", "b", "m1"), (1, "a", "c", "m1"), (2, "a", "b", None), (2, "a", "b", None)
    )
    assert remwatch.load(first_file, tmp_path / "s.duckdb", message_id="id").added == 4
    second_file = build_mail_table((9, "a", "b", "m1"), (1, "a", "b", "m2"), (2, "a", "b", None))
    assert remwatch.load(second_file, tmp_path / "s.duckdb", message_id="id").added == 1


@pytest.mark.slow
def test_file_is_reread_only_after_content_or_settings_change(tmp_path):
    file = write_events(tmp_path / "e.csv", EVENTS)
    store = tmp_path / "s.duckdb"
    assert remwatch.load(file, store).added == 4
    with duckdb.connect(store) as connection:  # reading the file again would restore this event
        connection.execute("DELETE FROM stored_events WHERE time = 2")
    assert remwatch.load(file, store).added == 0
    assert remwatch.load(file, store, sender="receiver", receiver="sender").added == 3
    assert remwatch.load(write_events(file, [*EVENTS, (5, "a", "b")]), store).added == 2


@pytest.mark.parametrize(
    ("reason", "is_lock_conflict"),
    [
        ("The process cannot access the file because it is being used by another process.", True),
        ("Der Prozess kann nicht auf die Datei zugreifen.\n\nFile is already open in \npython.exe (PID 7)", True),
        ("Access is denied.", False),
    ],
)
def test_windows_open_error_is_classified(store, monkeypatch, reason, is_lock_conflict):
    """The messages follow the Windows branch of DuckDB's `LocalFileSystem::OpenFile`."""

    def fail_to_connect(*_):
        raise duckdb.IOException(f'IO Error: Cannot open file "C:\\a lock b\\s.duckdb": {reason}')

    monkeypatch.setattr(duckdb, "connect", fail_to_connect)
    with pytest.raises(StoreError) as raised, open_for_reading(store):
        pass
    assert isinstance(raised.value, StoreLockedError) == is_lock_conflict


def test_commit_is_logged_at_debug_level(store, caplog):
    with caplog.at_level(logging.DEBUG, "remwatch"), open_for_writing(store) as database, database.transaction():
        database.execute("DELETE FROM stored_events")
    [record] = caplog.records
    assert record.levelno == logging.DEBUG
    assert record.getMessage().startswith(f"Committed a transaction to {store}")


def test_series_are_ordered_by_width_with_data_driven_last(store):
    with open_for_writing(store) as database:
        for name, window_count, centre in [("adaptive", 2, 0.5), ("narrow", 5, None), ("wide", 3, None)]:
            database.execute(
                """INSERT INTO stored_estimates BY NAME SELECT 1 AS run, ? AS series, range AS window_index,
                    ?::DOUBLE AS centre, 0 AS "begin", 1 AS "end", 1 AS events, 'ok' AS status, 0 AS term,
                    'baseline' AS effect, false AS provisional FROM range(?)""",
                name,
                centre,
                window_count,
            )
        assert [row["series"] for row in dashboard_queries.fetch_series_summaries(database, 1)] == [
            "wide",
            "narrow",
            "adaptive",
        ]
