"""No setting and no column of a covariate table is ignored without an error or a log line."""

import logging

import pyarrow as pa
import pytest

import remwatch
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.sources.covariate_tables import read_actors, read_allowed_dyads, read_estimates, read_periods
from remwatch.engine.errors import DataError, SettingsError

from support import watch_until_end

EVENTS = pa.table({"time": [1, 2, 3], "from": list("aba"), "to": list("bab"), "kind": list("xyx"), "size": [1, 2, 3]})


@pytest.fixture
def store(tmp_path):
    remwatch.load(EVENTS, tmp_path / "store.duckdb", sender="from", type="kind")
    return tmp_path / "store.duckdb"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: remwatch.fit(EVENTS, stream="mail"), "`stream` cannot be used with a source that is not a store"),
        (lambda: remwatch.windows(EVENTS, min_width=1, overlap=0), "`overlap` cannot be used with `min_width`"),
        (lambda: remwatch.simulate(step_size=1, step_at=5), "`step_size`, `step_at` cannot be used without"),
    ],
)
def test_inapplicable_setting_is_refused(call, message):
    with pytest.raises(SettingsError, match=message):
        call()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"weight": "size"}, "stored without a weight"), ({"sender": "receiver"}, "cannot reassign a column")],
)
def test_column_setting_that_a_store_cannot_apply_is_refused(store, settings, message):
    with pytest.raises(SettingsError, match=message):
        remwatch.fit(store, "1", **settings)
    with pytest.raises(SettingsError, match=message):
        watch_until_end(store, store=store, **settings)


def test_store_accepts_the_column_settings_of_its_load(store, tmp_path):
    assert remwatch.load(store, tmp_path / "copy.duckdb", sender="from", type="kind").added == len(EVENTS)


def test_type_none_drops_stored_types(store, tmp_path):
    remwatch.load(store, tmp_path / "copy.duckdb", type="none")
    assert remwatch.query(tmp_path / "copy.duckdb", "FROM events")["type"].null_count == len(EVENTS)
    with pytest.raises(SettingsError, match="`type='none'` cannot be applied"):
        watch_until_end(store, store=store, type="none")


def test_topic_settings_with_a_table_are_logged(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "remwatch"):
        remwatch.load(EVENTS, tmp_path / "store.duckdb", group="team", tls=True, accept_loss=False)
    assert caplog.messages == [
        "Not using `group`: the source is not a Kafka topic.",
        "Not using `tls`: no Kafka topic is used.",
    ]


@pytest.mark.parametrize(
    ("read_table", "columns", "message"),
    [
        (read_allowed_dyads, {"sender": ["a"], "receiver": ["b"], "Until": [5]}, "cannot have a column 'Until'"),
        (read_allowed_dyads, {"sender": ["a"], "receiver": ["b"], "allowed": [0]}, "cannot have a column 'allowed'"),
        (read_periods, {"begin": [0], "end": [5], "actor": ["a"]}, "cannot have a column 'actor'"),
        (read_actors, {"actor": ["a"], "left": [5], "Left": [9]}, "two columns called 'left'"),
    ],
)
def test_column_that_would_be_ignored_is_refused(read_table, columns, message):
    with pytest.raises(DataError, match=message):
        read_table(pa.table(columns), ParseOptions())


def test_descriptive_column_is_logged(caplog):
    with caplog.at_level(logging.INFO, "remwatch"):
        read_periods(pa.table({"begin": [0], "end": [5], "note": ["day 1"]}), ParseOptions())
    assert caplog.messages == ["These columns of the table of observed periods are not used: 'note'."]


def test_parameters_of_several_groups_are_refused():
    with pytest.raises(DataError, match="several groups"):
        read_estimates(pa.table({"group": ["Mon", "Tue"], "effect": ["baseline"] * 2, "estimate": [1, 2]}))
