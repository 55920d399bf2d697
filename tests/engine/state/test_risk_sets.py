"""Risk set definitions, two-mode networks, and consistency between events and covariate tables."""

import numpy as np
import pyarrow as pa
import pytest

import remwatch

from support import build_table_from_events, get_row_tuples, parse_csv_rows, run_command, watch_until_end

EVENTS = build_table_from_events([(1, "a", "b"), (2, "b", "c"), (3, "a", "b"), (4, "c", "a")])


def fit_baseline(**settings):
    """Return the estimated log rate of `EVENTS` per dyad and time unit."""
    return remwatch.fit(EVENTS, "1", begin=0, **settings).table["estimate"][0].as_py()


def test_baseline_uses_exposure_of_risk_set():
    allowed = pa.table({"sender": list("abcd"), "receiver": list("bcaa")})
    actors = pa.table({"actor": list("abcdd"), "joined": [None, None, 2, 0, 3.5], "left": [None, 3, None, 1, None]})
    assert fit_baseline() == pytest.approx(np.log(4 / (4 * 6)))
    assert fit_baseline(risk_set="active") == pytest.approx(np.log(4 / (4 * 3)))
    assert fit_baseline(allowed=allowed) == pytest.approx(np.log(4 / (4 * 4)))
    assert fit_baseline(two_mode=True) == pytest.approx(np.log(4 / (4 * 9)))
    assert fit_baseline(actors=actors) == pytest.approx(np.log(4 / (6 + 2 + 6 + 0.5 * 2 + 0.5 * 6)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"allowed": pa.table({"from": list("ab"), "to": list("bc")})}, "from 'c' to 'a' at 4 .* not allowed"),
        ({"actors": pa.table({"id": list("abc"), "left": [9, 2, 9]})}, "from 'a' to 'b' at 3 .* has left"),
        ({"actors": pa.table({"id": list("ab")})}, r"from 'b' to 'c' at 2 .* lacks: 'c'\. So is 1 more"),
    ],
)
def test_event_outside_risk_set_raises_in_fit_and_is_excluded_in_watch(settings, message, tmp_path):
    with pytest.raises(remwatch.InputError, match=message):
        fit_baseline(**settings)
    watch_until_end(EVENTS, store=tmp_path / "s.duckdb", **settings)
    assert len(remwatch.query(tmp_path / "s.duckdb", "FROM events WHERE excluded = 'outside the risk set'")) >= 1


@pytest.mark.parametrize("risk_set", ["all", "active"])
def test_watch_with_risk_set_from_all_events_matches_windows(risk_set):
    events = remwatch.simulate(events=600).events
    settings = {"model": "inertia(scaling='std') + transitivity(scaling='std')", "risk_set": risk_set, "width": 900}
    estimates = pa.concat_tables(update.estimates for update in watch_until_end(events, **settings))
    assert estimates.equals(remwatch.windows(events, **settings).table)


def test_store_preserves_modes_weights_and_types(tmp_path):
    events = build_table_from_events(
        [(1, "1", "1", 2, "post"), (1, "1", "1", 1, "like"), (2, "2", "1", 0.5, "post"), (3, "2", "2", 1, None)]
    )
    store = tmp_path / "s.duckdb"
    users = pa.table({"user": ["1", "2"], "age": [30, 40]})
    assert remwatch.load(events[:1], store, two_mode=True, actors=users).added == 1
    assert remwatch.load(events, store).added == 3
    assert remwatch.load(events.select(range(3)), store).added == 0
    statistics = remwatch.stats(store, "send('age') + indegree_receiver(type='post') + inertia()").read_all()
    last_risk_set = statistics[-4:].drop_columns("event")
    assert get_row_tuples(last_risk_set) == [
        ("1", "1", 30, 2.5, 3),
        ("1", "2", 30, 0, 0),
        ("2", "1", 40, 2.5, 0.5),
        ("2", "2", 40, 0, 0),
    ]


@pytest.mark.slow
def test_fit_command_reads_two_mode_forum_data(shared):
    path = shared / "data" / "forum" / "fb-forum.edges"
    columns = ["--sender", 1, "--receiver", 2, "--time", 3]
    formula = "inertia(unique=TRUE) + four_cycle(unique=TRUE, scaling='log')"
    process = run_command("fit", path, *columns, "--two-mode", "--model", formula, "--format", "csv")
    assert "33,720 two-mode events" in process.stderr
    assert "all 1,421 actors" in process.stderr
    assert all(float(row["z"]) > 10 for row in parse_csv_rows(process.stdout)[1:])


@pytest.mark.parametrize("spelling", ["A", "a.", "\N{FULLWIDTH LATIN SMALL LETTER A}"])
def test_spelling_variant_of_actor_in_dyad_table_raises(spelling):
    with pytest.raises(remwatch.InputError, match="where the actor is 'a'"):
        fit_baseline(dyads=pa.table({"sender": [spelling], "receiver": ["b"], "z": [1]}))


def test_watch_with_spelling_variant_of_type_raises_and_stores_nothing(tmp_path):
    store = tmp_path / "s.duckdb"
    remwatch.load(build_table_from_events([(1, "a", "b", 1, "call")]), store)
    with pytest.raises(remwatch.InputError, match="the types 'call' and 'Call'"):
        list(remwatch.watch(build_table_from_events([(2, "b", "a", 1, "Call")]), "inertia(type='call')", store=store))
    assert len(remwatch.query(store, "FROM events")) == 1


def test_unknown_actors_in_dyad_table_are_logged(caplog):
    assert fit_baseline(dyads=pa.table({"sender": ["x"], "receiver": ["b"], "z": [1]})) == fit_baseline()
    assert "in no event: 'x'" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"dyads": pa.table({"time": [45365.5], "sender": ["a"], "receiver": ["b"], "z": [1]})},
        {"actors": pa.table({"actor": ["a", "b"], "joined": [0, 45365.5]})},
        {"observed": pa.table({"begin": [45365.5], "end": [45366]})},
    ],
)
@pytest.mark.parametrize("run_analysis", [remwatch.fit, watch_until_end])
def test_spreadsheet_serial_dates_with_datetime_events_raise(settings, run_analysis):
    events = build_table_from_events([(1.7e9 + second, "a", "b") for second in range(3)])
    with pytest.raises(remwatch.InputError, match=r"45365\.5, which looks like a spreadsheet's day number"):
        run_analysis(events, model="1", **settings)
