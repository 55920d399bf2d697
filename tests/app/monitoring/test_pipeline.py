"""The monitor on tables and stores: its results equal the batch results, for any batch size and across restarts."""

from contextlib import closing
from threading import Event

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import remwatch
from remwatch.api.monitor import watch_with_config
from remwatch.engine.data.events import OUTSIDE_RISK_SET
from remwatch.engine.inference.moving_windows import MAX_WINDOWS_PER_GAP
from remwatch.monitoring.config import MonitorConfig

from support import (
    build_case_settings,
    build_table_from_events,
    generate_basic_case,
    generate_events,
    generate_full_case,
    get_row_tuples,
    list_seeds,
    query_column,
    query_rows,
    read_stored_results,
    watch_until_end,
)

ESTIMATES_QUERY = "FROM estimates ORDER BY window_index, term"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.duckdb"


@pytest.fixture(scope="module")
def step_updates(stepped):
    """Return the updates of an uninterrupted run on `stepped`."""
    events, settings = stepped
    return watch_until_end(events, **settings)


def concat_results(updates, table_name):
    return pa.concat_tables(getattr(update, table_name) for update in updates)


def generate_event_table(event_count):
    return build_table_from_events(generate_events(np.random.default_rng(0), list("abcdefgh"), event_count))


def get_event_time(events, event_number):
    """Return the time of the event with the one-based `event_number`."""
    return events["time"][event_number - 1].as_py()


@pytest.mark.parametrize("seed", list_seeds(16))
def test_watch_estimates_equal_batch_windows_for_any_batch_size(seed):
    config = MonitorConfig(replay_batch_events=[1, 7, 100][seed % 3])
    case = generate_basic_case(seed, actor_count=8, event_count=300, term_count=3)
    bounds = [{}, {"begin": 50}, {"begin": -10, "end": 300}, {"end": 1000}][seed // 4]
    settings = build_case_settings(case) | bounds | {"width": 60}
    events = settings.pop("events")
    actual = concat_results(watch_until_end(events, config, **settings), "estimates")
    assert actual.equals(remwatch.windows(events, **settings).table)


@pytest.mark.parametrize("seed", list_seeds(30, fast_count=1))
def test_restarted_watch_estimates_equal_batch_windows_for_random_model(seed, store):
    config = MonitorConfig(replay_batch_events=17, min_unsaved_seconds_at_shutdown=0)
    case = generate_full_case(2000 + seed, event_count=400, term_count=2)
    settings = build_case_settings(case) | {"width": 150, "overlap": 0.5}
    settings["cluster"] = [None, "message", "sender" if case.directed else None][seed % 3]
    events = settings.pop("events")
    watch_until_end(events[:200], config, store=store, **settings)
    watch_until_end(events, config, store=store, **settings)
    expected = remwatch.windows(events, **settings).table
    actual = remwatch.query(store, ESTIMATES_QUERY)
    assert actual["status"].equals(expected["status"])
    for column in ("events", "estimate", "se"):
        np.testing.assert_allclose(
            np.array(actual[column], float), np.array(expected[column], float), rtol=1e-6, atol=1e-9
        )


@pytest.mark.slow
@pytest.mark.parametrize("event_count", [300, 4000])
def test_watch_and_windows_select_same_default_width(event_count):
    events = generate_event_table(event_count)
    updates = watch_until_end(events, MonitorConfig(replay_batch_events=333), model="inertia()")
    assert concat_results(updates, "estimates").equals(remwatch.windows(events, "inertia()").table)


@pytest.mark.slow
@pytest.mark.parametrize(("event_count", "batch_size"), [(300, 70), (4000, 333), (4000, 10_000)])
def test_default_model_derives_half_life_from_width_and_stores_both(event_count, batch_size, store):
    config = MonitorConfig(replay_batch_events=batch_size)
    events = generate_event_table(event_count)
    for stop_index in (150, event_count // 2, event_count):
        watch_until_end(events[:stop_index], config, store=store)
    actual = remwatch.query(store, ESTIMATES_QUERY)
    width = round(actual["end"][0].as_py() - actual["begin"][0].as_py(), 6)
    half_life = float(f"{width / 20:.1e}")  # to two significant digits
    [(model, *stored_parameters)] = query_rows(store, "SELECT model, width, half_life FROM runs")
    is_width_final = event_count > 1000
    assert stored_parameters == ([width, half_life] if is_width_final else [None, None])
    expected = remwatch.windows(events, model, likelihood="choice", memory=f"decay:{half_life}").table
    assert actual["estimate"].to_pylist() == pytest.approx(expected["estimate"].to_pylist())


def test_live_test_equals_batch_test_of_last_three_windows(stepped, step_updates):
    events, settings = stepped
    rows = concat_results(step_updates, "tests").to_pylist()
    assert rows[0]["window_index"] == 6
    live_rows = [row for row in rows if row["window_index"] == 10]
    begin, end = live_rows[0]["begin"], live_rows[0]["end"]
    assert end - begin == pytest.approx(3 * settings["width"])
    expected = remwatch.test(events, settings["model"], actors=settings["actors"], k=3, begin=begin, end=end).table
    assert [row["log_bf"] for row in live_rows] == pytest.approx(expected["log_bf"].to_pylist(), abs=0.01)


def test_scan_rule_reports_step_as_one_incident_that_resolves(stepped, step_updates):
    events, _ = stepped
    alerts = concat_results(step_updates, "alerts").to_pylist()
    assert [alert["state"] for alert in alerts] == ["firing", "updated", "resolved"]
    firing, updated, _ = alerts
    assert (firing["effect"], firing["term"], firing["direction"]) == ("difference('z')", 2, "down")
    assert 6001 < firing["event"] < 6300  # detecting a step of this size takes about 100 events
    assert abs(firing["onset_event"] - 6001) < 100
    for alert in alerts:
        assert alert["id"] == firing["id"]
        assert alert["time"] == get_event_time(events, alert["event"])
        assert alert["onset_time"] == get_event_time(events, alert["onset_event"])
    assert (updated["before"], updated["after"]) == pytest.approx((-0.2, -0.8), abs=0.15)  # three standard errors


@pytest.mark.slow
def test_plain_rule_reports_step_at_window_end(stepped):
    events, settings = stepped
    firing, resolved = concat_results(watch_until_end(events, rule="plain", **settings), "alerts").to_pylist()
    assert (firing["state"], firing["term"], firing["direction"]) == ("firing", 2, "down")
    assert 6001 < firing["event"] < 7000
    assert abs(firing["onset_event"] - 6001) < 800  # about the number of events in a window
    assert get_event_time(events, firing["event"]) < firing["time"] <= get_event_time(events, firing["event"] + 1)
    assert (resolved["id"], resolved["state"]) == (firing["id"], "resolved")


@pytest.mark.slow
def test_restart_replaces_provisional_results_and_repeats_no_alert(stepped, store, tmp_path):
    events, settings = stepped
    reference_store = tmp_path / "reference.duckdb"
    watch_until_end(events, store=reference_store, **settings)
    updates = []
    for event_count in (10, 3000, 6900, 9000, 9000):
        updates += watch_until_end(events[:event_count], store=store, **settings)
    assert read_stored_results(store) == read_stored_results(reference_store)
    assert concat_results(updates, "alerts")["state"].to_pylist() == ["firing", "updated", "resolved"]
    assert query_column(store, "SELECT count(*) FROM events") == [9000]


def test_stopped_replay_stores_only_final_windows(stepped, store):
    events, settings = stepped
    config = MonitorConfig(replay_batch_events=1000)
    stop = Event()
    for update in watch_with_config(config, events, store=store, stop=stop, **settings):
        assert not update.provisional
        stop.set()
    assert 0 < len(read_stored_results(store)["estimates"]) < 30


@pytest.mark.slow
def test_each_model_has_one_run(stepped, store):
    events, _ = stepped
    for source, model in ((events[:2000], "inertia()"), (store, "reciprocity()"), (store, "inertia()")):
        watch_until_end(source, model=model, store=store, width=2000)
    query = "SELECT model, count(*) AS row_count FROM estimates JOIN runs USING (run) GROUP BY run, model ORDER BY run"
    first_run, second_run = remwatch.query(store, query).to_pylist()
    assert (first_run["model"], second_run["model"]) == ("inertia()", "reciprocity()")
    assert first_run["row_count"] == second_run["row_count"]


@pytest.mark.slow
def test_self_events_and_unlisted_actors_are_stored_counted_and_excluded(stepped, store, caplog):
    all_events, settings = stepped
    events = all_events[:2000]
    excluded_events = build_table_from_events([(100.0, "3", "3"), (200.0, "unlisted", "3")])
    with caplog.at_level("INFO"):
        updates = watch_until_end(pa.concat_tables([events, excluded_events]), store=store, **settings)
    assert concat_results(updates, "estimates").equals(remwatch.windows(events, **settings).table)
    assert "Watched 2,002 events. Left out: 1 self-event, 1 event outside the risk set." in caplog.text
    count_by_reason = dict(query_rows(store, "SELECT excluded, count(*) FROM events GROUP BY ALL"))
    assert count_by_reason == {None: 2000, "self-event": 1, OUTSIDE_RISK_SET: 1}
    fit = remwatch.fit(store, settings["model"])
    assert fit.table.equals(remwatch.fit(events, settings["model"], actors=settings["actors"]).table)
    assert fit.notes[-1] == "Set aside: 1 self-event, 1 event outside the risk set."


@pytest.mark.slow
def test_unacknowledged_alert_is_repeated_once_at_next_start(stepped, store):
    events, settings = stepped
    config = MonitorConfig(replay_batch_events=1000)
    with closing(watch_with_config(config, events, store=store, **settings)) as updates:
        interrupted_update = next(update for update in updates if len(update.alerts))
    second_updates = watch_until_end(events, config, store=store, **settings)
    assert second_updates[0].alerts.equals(interrupted_update.alerts)
    third_updates = watch_until_end(events, config, store=store, **settings)
    assert len(concat_results(third_updates, "alerts")) == 0


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["scan", "plain"])
def test_gap_in_events_raises_no_alert(rule):
    simulation = remwatch.simulate(events=9000, seed=3)
    times = simulation.events["time"].to_numpy()
    events = simulation.events.set_column(0, "time", [np.where(times > times[5000], times + 7000, times)])
    model = f"{simulation.model} + recency()"
    updates = watch_until_end(events, model=model, actors=simulation.actors, width=3000, rule=rule)
    assert np.nanmin(concat_results(updates, "tests")["log_bf"]) < -20
    assert len(concat_results(updates, "alerts")) == 0


@pytest.mark.slow
def test_trailing_timestamp_outlier_changes_no_result_and_makes_no_event_late(stepped, store, tmp_path):
    events, settings = stepped
    outlier = build_table_from_events([(4e8, "1", "2")])
    for event_count in (3000, 5000):
        watch_until_end(pa.concat_tables([events[:event_count], outlier]), store=store, **settings)
    reference_store = tmp_path / "reference.duckdb"
    watch_until_end(events[:5000], store=reference_store, **settings)
    assert read_stored_results(store) == read_stored_results(reference_store)
    fit = remwatch.fit(store)
    assert fit.table.equals(remwatch.fit(reference_store).table)
    assert fit.notes[-1] == "Set aside: 1 event far later than all the rest."


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [7, 1000])
def test_very_long_gap_has_limited_number_of_windows(batch_size):
    gap_end = 10**8
    times = [*range(20), *range(gap_end, gap_end + 20)]
    events = build_table_from_events([(float(time), "a", "b") for time in times])
    updates = watch_until_end(events, MonitorConfig(replay_batch_events=batch_size), model="1", width=10, overlap=0)
    expected = [10 * index for index in range(MAX_WINDOWS_PER_GAP + 1)] + [gap_end - 10, gap_end, gap_end + 10]
    assert concat_results(updates, "estimates")["begin"].to_pylist() == expected


@pytest.mark.slow
def test_changed_actor_table_applies_from_watermark(stepped, store):
    events, settings = stepped
    incomplete_actors = settings["actors"].filter(pc.field("actor") != "7")
    watch_until_end(events[:3000], store=store, **settings | {"actors": incomplete_actors})
    earlier_estimates = remwatch.query(store, "FROM estimates WHERE NOT provisional ORDER BY ALL")
    watch_until_end(events[:6000], store=store, **settings)

    watermark = get_event_time(events, 3000)
    assert query_rows(store, "SELECT actor, since FROM actors WHERE since > 0") == [("7", watermark)]
    excluded = query_rows(store, "SELECT time, sender, receiver FROM events WHERE excluded IS NOT NULL ORDER BY time")
    assert excluded == [event for event in get_row_tuples(events[:2999]) if "7" in event]
    estimates = remwatch.query(store, "FROM estimates ORDER BY ALL")
    assert estimates[: len(earlier_estimates)].equals(earlier_estimates)
    actual = remwatch.query(store, ESTIMATES_QUERY)  # before `windows` adds its own run to the store
    expected = remwatch.windows(store, settings["model"], width=settings["width"]).table
    assert actual["estimate"] == expected["estimate"]


@pytest.mark.slow
def test_key_splits_table_into_independent_streams(stepped, store):
    events, _ = stepped
    events_by_team = {"red": events[:3000], "blue": remwatch.simulate(events=3000, seed=5).events}
    keyed_events = pa.concat_tables(
        team_events.append_column("team", [[team] * 3000]) for team, team_events in events_by_team.items()
    )
    updates = watch_until_end(keyed_events, model="inertia()", key="team", store=store, width=3000)
    for team, team_events in events_by_team.items():
        actual = concat_results([update for update in updates if update.stream == team], "estimates")
        assert actual.equals(remwatch.windows(team_events, "inertia()", width=3000).table)


def test_invalid_model_leaves_store_unchanged(stepped, store):
    events, settings = stepped
    remwatch.load(events[:10], store)
    with pytest.raises(remwatch.InputError, match="no column 'age'"):
        watch_until_end(events, store=store, model="send('age')", actors=settings["actors"])
    assert query_column(store, "SELECT count(*) FROM events") == [10]
    assert query_column(store, "SELECT count(*) FROM actors WHERE listed") == [0]
    assert query_column(store, "SELECT count(*) FROM runs") == [0]
