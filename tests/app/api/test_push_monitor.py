"""`Monitor.feed` gives the same results as `watch`, however the events are split into batches."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import remwatch
from remwatch import InputError, Monitor
from remwatch.engine.data.interval_sets import SECONDS_PER_DAY
from remwatch.monitoring.config import MonitorConfig

from support import build_table_from_events, generate_events, query_column, read_stored_results, watch_until_end

MODEL = "inertia(scaling='log') + reciprocity(scaling='log')"
SETTINGS = {"model": MODEL, "width": 150}
EVENTS = build_table_from_events(generate_events(np.random.default_rng(1), list("abcdef"), 600, tie_probability=0.5))
FOUR_DAYS_FROM_JANUARY_31 = [1_706_659_200 + day * SECONDS_PER_DAY for day in range(4)]


def feed_in_batches(events, batch_starts=(), convert_batch=lambda table: table, **settings):
    """Feed `events` to a new monitor in batches that start at 0 and `batch_starts`, and return its results."""
    with Monitor(**settings) as monitor:
        for start, stop in pairwise([0, *batch_starts, len(events)]):
            monitor.feed(convert_batch(events[start:stop]))
    return monitor.results


def assert_results_equal_watch(results, events, **settings):
    updates = watch_until_end(events, **settings)
    assert len(results.estimates) > 0
    for table_name in ("estimates", "tests", "alerts"):
        for stream in {update.stream for update in updates}:
            expected = pa.concat_tables(getattr(update, table_name) for update in updates if update.stream == stream)
            actual = getattr(results, table_name).filter(pc.field("stream") == stream)
            assert actual.select(expected.column_names).equals(expected)
    expected_provisional_count = sum(len(update.estimates) for update in updates if update.provisional)
    assert sum(results.estimates["provisional"].to_pylist()) == expected_provisional_count


@pytest.mark.slow
def test_feed_raises_same_alerts_as_watch(stepped):
    events, settings = stepped
    results = feed_in_batches(events, [1, 2, 2, 777, 5000, 8999], **settings)
    assert "firing" in results.alerts["state"].to_pylist()
    assert_results_equal_watch(results, events, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("convert_batch", "ties"),
    [(pa.Table.to_pandas, "together"), (pl.DataFrame, "order"), (pa.Table.to_pydict, "spread")],
)
def test_batch_boundary_within_timestamp_changes_no_result(convert_batch, ties):
    events = EVENTS[:280]
    batch_starts = range(7, len(events), 7)
    assert sum(events["time"][start - 1] == events["time"][start] for start in batch_starts) >= 10
    settings = {"model": MODEL, "width": 75, "ties": ties}
    assert_results_equal_watch(feed_in_batches(events, batch_starts, convert_batch, **settings), events, **settings)


@pytest.mark.slow
def test_feed_with_dates_keys_and_timestamp_outlier_equals_watch():
    seconds = np.append(EVENTS["time"].to_numpy(), 1e7)
    frame = pa.concat_tables([EVENTS, EVENTS[:1]]).to_pandas()
    frame["time"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(seconds, "s")
    frame["team"] = ["x", "y"] * 300 + ["x"]
    outlier = frame[600:]
    events = pa.table(pd.concat([frame[:300], outlier, frame[300:600]], ignore_index=True))
    settings = {"model": MODEL, "width": "200s", "key": "team"}
    results = feed_in_batches(events, range(50, 600, 50), **settings)
    assert_results_equal_watch(results, events, **settings)
    assert results.estimates["begin_at"][0].as_py().date().isoformat() in ("2024-02-29", "2024-03-01")


@pytest.mark.slow
def test_feeding_stored_events_again_adds_no_duplicates(tmp_path):
    store = tmp_path / "s.duckdb"
    reference_store = tmp_path / "reference.duckdb"
    watch_until_end(EVENTS, store=reference_store, **SETTINGS)
    feed_in_batches(EVENTS[:250], [100], store=store, **SETTINGS)
    with Monitor(store=store, **SETTINGS) as monitor:
        for start in range(0, 600, 41):  # from the first event, as when a notebook cell is rerun
            monitor.feed(EVENTS[start : start + 41])
        assert query_column(store, "SELECT count(*) FROM events WHERE NOT late") == [600]
    assert read_stored_results(store) == read_stored_results(reference_store)
    query = "FROM events ORDER BY ALL"
    assert remwatch.query(store, query) == remwatch.query(reference_store, query)


@pytest.fixture
def reordered_events():
    """Return `EVENTS` with ten events moved back to index 310."""
    return pa.concat_tables([EVENTS[:290], EVENTS[300:320], EVENTS[290:300], EVENTS[320:]])


@pytest.mark.slow
def test_reordering_within_lateness_changes_no_result(reordered_events, caplog):
    results = feed_in_batches(reordered_events, [310], lateness=100, **SETTINGS)
    assert_results_equal_watch(results, EVENTS, **SETTINGS)
    assert "late" not in caplog.text


def test_reordering_beyond_lateness_is_logged(reordered_events, caplog):
    feed_in_batches(reordered_events, [310], **SETTINGS)
    assert "Leaving out 10 late events" in caplog.text


def test_invalid_batch_raises_and_changes_no_result():
    monitor = Monitor(**SETTINGS)
    assert not monitor.feed(EVENTS[:3])
    for batch in ({"time": ["2024-01-01"], "sender": ["a"], "receiver": ["b"]}, {"time": [1], "sender": ["a"]}):
        with pytest.raises(InputError):
            monitor.feed(batch)
    assert monitor.feed(EVENTS[3:])
    assert set(monitor.close().estimates["provisional"].to_pylist()) == {True}
    assert_results_equal_watch(monitor.results, EVENTS, **SETTINGS)


def test_feed_after_close_raises():
    with Monitor(**SETTINGS) as monitor:
        monitor.feed(EVENTS[:3])
    with pytest.raises(InputError, match="is closed"):
        monitor.feed(EVENTS)


@pytest.mark.slow
def test_numeric_times_stay_numeric_in_range_of_spreadsheet_dates():
    events = EVENTS.set_column(0, "time", pc.add(pc.multiply(EVENTS["time"], 60), 0.5))
    settings = {"model": MODEL, "width": 9000}
    assert_results_equal_watch(feed_in_batches(events, range(50, 600, 50), **settings), events, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("receiver", ["b", "c", "b;c", "x;y"], ["b", "c", "b", "c", "x", "y"]),
        ("receiver", ["b", "c", "b c", "x y"], ["b", "c", "b", "c", "x", "y"]),
        ("receiver", ["x y", "x", "y", "x y"], ["x y", "x", "y", "x y"]),
        ("time", ["31/01/2024", "01/02/2024", "02/02/2024", "03/02/2024"], FOUR_DAYS_FROM_JANUARY_31),
        ("time", ["01/31/2024", "02/01/2024", "02/02/2024", "02/03/2024"], FOUR_DAYS_FROM_JANUARY_31),
    ],
)
@pytest.mark.parametrize(
    ("restart_indices", "key"),
    [([], None), ([1, 2, 3], None), ([1, 2, 3], "sender")],
)
def test_formats_inferred_from_earlier_batches_apply_to_later_ones(
    tmp_path, column, values, expected, restart_indices, key
):
    events = pa.table({"time": [1, 2, 3, 4], "sender": ["a"] * 4, "receiver": ["b"] * 4} | {column: values})
    store = tmp_path / "s.duckdb"
    for start, stop in pairwise([0, *restart_indices, len(events)]):
        feed_in_batches(events[start:stop], range(1, stop - start), model=MODEL, width=10**6, store=store, key=key)
    assert query_column(store, f"SELECT {column} FROM events ORDER BY time, receiver") == expected


@pytest.mark.slow
def test_new_category_level_is_excluded_until_restart(tmp_path, caplog):
    store = tmp_path / "s.duckdb"
    actors_path = tmp_path / "actors.csv"
    actors_path.write_text("actor,team\na,x\nb,x\nc,y\nd,y\ne,y\n")
    settings = {"model": "send('team')", "width": 150, "actors": actors_path, "store": store}
    with Monitor.with_config(MonitorConfig(maintenance_interval_seconds=0), **settings) as monitor:
        monitor.feed(EVENTS[:100])
        actors_path.write_text(actors_path.read_text() + "f,z\n")
        for start in range(100, 300, 50):
            monitor.feed(EVENTS[start : start + 50])
    assert "changes the levels of a category" in caplog.text
    assert query_column(store, "SELECT DISTINCT excluded FROM events WHERE sender = 'f'") == ["outside the risk set"]
    estimates = feed_in_batches(EVENTS[300:], **settings).estimates.filter(pc.field("status") == "ok")
    assert estimates["effect"][-1].as_py() == "send('team', level='z')"


@pytest.mark.slow
def test_default_monitor_accepts_first_batch_of_one_event():
    assert_results_equal_watch(feed_in_batches(EVENTS, [1]), EVENTS)


@pytest.mark.slow
def test_garbage_collected_monitor_releases_store(tmp_path):
    store = tmp_path / "s.duckdb"
    Monitor(store=store, **SETTINGS).feed(EVENTS)
    assert remwatch.load(EVENTS, store).held == 600
