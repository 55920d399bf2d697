"""Weekly schedules, calendar effects, time zones and observed periods."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import remwatch
from remwatch.engine.data.interval_sets import WeeklySchedule, contains_times
from remwatch.monitoring.config import MonitorConfig

from support import watch_until_end

PARIS = ZoneInfo("Europe/Paris")
# Daylight saving time starts between these two.
BEGIN = datetime(2024, 3, 18, tzinfo=PARIS).timestamp()
END = datetime(2024, 4, 18, tzinfo=PARIS).timestamp()
DYAD_COUNT = 6


def to_local_times(timestamps):
    return [datetime.fromtimestamp(timestamp, PARIS) for timestamp in timestamps]


@pytest.fixture(scope="module")
def month():
    """One month of uniformly random events among three actors, and the settings to fit them."""
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(BEGIN, END, 3000)).round()
    senders = rng.integers(3, size=3000)
    receivers = (senders + rng.integers(1, 3, size=3000)) % 3
    events = pa.table({"time": times, "sender": senders, "receiver": receivers})
    return events, {"begin": BEGIN, "end": END, "timezone": "Europe/Paris", "actors": pa.table({"actor": range(3)})}


def compute_log_rate(events, is_selected):
    """Return the log of the events per dyad and second, in the hours whose local time satisfies `is_selected`."""
    hour_count = sum(map(is_selected, to_local_times(np.arange(BEGIN, END, 3600))))
    event_count = sum(map(is_selected, to_local_times(events["time"].to_pylist())))
    return np.log(event_count / (DYAD_COUNT * 3600 * hour_count))


def fit_estimates(events, formula, **settings):
    return remwatch.fit(events, formula, **settings).table["estimate"].to_numpy()


def is_office_hour(time):
    if time.weekday() < 5:
        return 8.5 <= time.hour + time.minute / 60 < 18
    return time.weekday() == 5 and 9 <= time.hour < 12


@pytest.mark.parametrize(
    ("text", "is_included"),
    [
        ("Mon-Fri 8:30-18:00, sat 9 - 12", is_office_hour),
        ("Monday,Wed 9-12,13-17", lambda time: time.weekday() in (0, 2) and 9 <= time.hour < 17 and time.hour != 12),
        ("Sun 22-6", lambda time: (time.weekday() == 6 and time.hour >= 22) or (time.weekday() == 0 and time.hour < 6)),
        ("Fri-Mon", lambda time: time.weekday() in (4, 5, 6, 0)),
        ("2-3", lambda time: time.hour == 2),
    ],
)
def test_weekly_schedule_follows_local_time(text, is_included):
    times = BEGIN + 900 * np.arange(35_000)
    bounds = WeeklySchedule.parse(text, "Europe/Paris").get_bounds(times[0], times[-1])
    assert contains_times(bounds, times).tolist() == [is_included(time) for time in to_local_times(times)]


def test_weekday_estimates_equal_empirical_log_rates(month):
    events, settings = month
    log_rates = np.array([compute_log_rate(events, lambda time, day=day: time.weekday() == day) for day in range(7)])
    monday = log_rates[0]

    expected_contrasts = [monday, *(log_rates[1:] - monday)]
    np.testing.assert_allclose(fit_estimates(events, "weekday()", **settings), expected_contrasts, atol=1e-6)
    np.testing.assert_allclose(fit_estimates(events, "1", by="weekday", **settings), log_rates)


def test_hour_estimates_equal_empirical_log_rates(month):
    events, settings = month
    night = compute_log_rate(events, lambda time: not 6 <= time.hour < 22)
    day = compute_log_rate(events, lambda time: 6 <= time.hour < 22)
    hourly = [compute_log_rate(events, lambda time, hour=hour: time.hour == hour) for hour in range(24)]

    np.testing.assert_allclose(fit_estimates(events, "hour(22, 6)", **settings), [day, night - day], atol=1e-6)
    assert fit_estimates(events, "1", hours="6-22", **settings) == pytest.approx([day])
    np.testing.assert_allclose(fit_estimates(events, "1", by="hour", **settings), hourly)


def test_watch_with_calendar_terms_matches_windows(month):
    events, settings = month
    settings = settings | {"model": "hour(9, 17) * inertia(memory='decay:1h')", "width": "7d", "hours": "Mon-Sat"}

    updates = watch_until_end(events, MonitorConfig(replay_batch_events=100), **settings)
    estimates = pa.concat_tables(update.estimates for update in updates)

    assert set(estimates["status"].to_pylist()) == {"ok"}
    assert estimates["estimate"].equals(remwatch.windows(events, **settings).table["estimate"])


def test_change_test_at_midpoint_matches_two_equal_segments(month):
    events, settings = month
    midpoint = datetime.fromtimestamp((BEGIN + END) / 2, UTC).isoformat()
    split_at_midpoint = remwatch.test(events, by=midpoint, **settings).table
    two_segments = remwatch.test(events, k=2, **settings).table
    np.testing.assert_allclose(split_at_midpoint["log_bf"], two_segments["log_bf"], atol=0.003)


@pytest.mark.parametrize(
    "time", ["2024-07-01 12:00:00", "2024-07-01T10:00:00Z", "1 Jul 2024 12:00", datetime(2024, 7, 1, 12)]
)
def test_load_applies_timezone_to_naive_times(time, tmp_path):
    store = tmp_path / "s.duckdb"
    remwatch.load(pa.table({"time": [time], "from": ["a"], "to": ["b"]}), store, timezone="Europe/Paris")
    stored_times = remwatch.query(store, "SELECT time_at FROM events")["time_at"]
    assert stored_times.to_pylist() == [datetime(2024, 7, 1, 10)]


def test_calendar_term_without_datetimes_raises():
    with pytest.raises(remwatch.InputError, match="need times that are dates"):
        remwatch.fit(pa.table({"time": [1, 2], "from": ["a", "b"], "to": ["b", "a"]}), "weekday()")


@pytest.mark.slow
def test_raw_workplace_clock_with_observed_periods_matches_prepared_times(workplace):
    events, settings = workplace
    settings = settings | {"model": "same('department') + inertia(scaling='std')", "begin": None}
    table = csv.read_csv(events)
    clock = table["clock"].cast(pa.int64()).to_numpy()
    # The authors' times omit the nights, so each night is a jump in the difference between the two columns.
    omitted_seconds = np.diff(clock - np.floor(table["time"].to_numpy()))
    is_night = omitted_seconds > 0
    mornings = clock[1:][is_night]
    evenings = mornings - omitted_seconds[is_night]
    periods = pa.table({"begin": [clock[0], *mornings], "end": [*evenings, clock[-1] + 1]})

    actual = remwatch.fit(events, time="clock", ties="spread", observed=periods, **settings).table

    np.testing.assert_allclose(actual["estimate"], remwatch.fit(events, **settings).table["estimate"], rtol=1e-6)


@pytest.mark.slow
def test_segments_with_longest_gap_exclude_idle_time(workplace):
    events, settings = workplace
    settings = settings | {"time": "clock", "begin": None, "ties": "spread", "k": 10}
    assert set(remwatch.test(events, **settings).table["status"].to_pylist()) != {"ok"}  # one segment is the weekend
    assert set(remwatch.test(events, longest_gap="1h", **settings).table["status"].to_pylist()) == {"ok"}
