"""Which changes the monitor reports as alerts, and what the alerts contain."""

import json
import re
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import remwatch
from remwatch.engine.data.interval_sets import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_WEEK
from remwatch.engine.simulation import scenarios
from remwatch.monitoring.config import MonitorConfig

from support import (
    DEFAULT_CONFIG,
    build_case_settings,
    build_table_from_events,
    generate_full_case,
    run_command,
    watch_until_end,
)

MONDAY = 1_704_067_200


class Change(NamedTuple):
    """A step of `size` in the effect at `position`, from `first_event` through `last_event`."""

    position: int
    size: float
    first_event: int
    last_event: int


def collect_alerts(events, config=DEFAULT_CONFIG, **settings):
    return [alert for update in watch_until_end(events, config, **settings) for alert in update.alerts.to_pylist()]


def list_transitions(alerts):
    return [(alert["state"], alert["term"], alert["direction"]) for alert in alerts if alert["state"] != "updated"]


def simulate_changes(event_count, *changes):
    """Return events of the constant scenario with `changes`, and the settings with which to monitor them."""

    def get_parameters(_time, event):
        parameters = np.array(scenarios.CONSTANT_PARAMETERS)
        for change in changes:
            if change.first_event <= event <= change.last_event:
                parameters[change.position] += change.size
        return parameters

    simulation = remwatch.simulate(parameters=get_parameters, events=event_count, seed=0)
    return simulation.events, {"model": simulation.model, "actors": simulation.actors, "width": 10_000}


def simulate_office_email(weeks, seed=0, get_hourly_rate=lambda time: 60, get_reply_probability=lambda time: 0.2):
    """Return e-mail events in office hours, some with several receivers. Each actor has a few frequent contacts."""
    actor_count = 40
    rng = np.random.default_rng(seed)
    rows = []
    last_sender_to = {}
    time = 0.0
    while True:
        time += rng.exponential(SECONDS_PER_HOUR / get_hourly_rate(time))
        if time >= weeks * SECONDS_PER_WEEK:
            return rows
        is_office_hour = (
            9 * SECONDS_PER_HOUR < time % SECONDS_PER_DAY < 17 * SECONDS_PER_HOUR
            and time % SECONDS_PER_WEEK < 5 * SECONDS_PER_DAY
        )
        if not is_office_hour:
            continue
        sender = int(rng.integers(actor_count))
        receiver_count = rng.geometric(0.7)
        receivers = set(((sender + rng.geometric(0.2, receiver_count)) % actor_count).tolist())
        if sender in last_sender_to and rng.random() < get_reply_probability(time):
            receivers = {last_sender_to[sender]}
        last_sender_to |= dict.fromkeys(receivers - {sender}, sender)
        rows += [(float(MONDAY + round(time)), f"p{sender}", f"p{receiver}") for receiver in sorted(receivers)]


@pytest.fixture(scope="module")
def temporary_change():
    return simulate_changes(9500, Change(5, 0.6, 5001, 5600))


@pytest.fixture(scope="module")
def temporary_change_alerts(temporary_change):
    events, settings = temporary_change
    return collect_alerts(events, **settings)


def test_temporary_change_is_one_incident_that_resolves_as_reverted(temporary_change_alerts):
    alerts = temporary_change_alerts
    assert list_transitions(alerts) == [("firing", 5, "up"), ("resolved", 5, "up")]
    assert "back to normal" in alerts[-1]["message"]
    assert 5600 < alerts[-1]["event"] < 7200
    assert [alert["number"] for alert in alerts] == list(range(len(alerts)))


@pytest.mark.slow
def test_unrelated_changes_are_separate_incidents():
    events, settings = simulate_changes(8000, Change(1, -0.6, 5001, 8000), Change(5, -0.8, 6501, 8000))
    alerts = [alert for alert in collect_alerts(events, **settings) if alert["state"] == "firing"]
    assert list_transitions(alerts) == [("firing", 1, "down"), ("firing", 5, "down")]
    assert alerts[0]["id"] != alerts[1]["id"]


@pytest.mark.slow
def test_simultaneous_changes_of_several_effects_are_one_incident():
    events, settings = simulate_changes(9500, *(Change(position, -0.3, 5001, 9500) for position in range(6)))
    alerts = collect_alerts(events, **settings)
    assert [state for state, *_ in list_transitions(alerts)] == ["firing", "resolved"]
    assert len({alert["id"] for alert in alerts}) == 1


@pytest.mark.slow
def test_gradual_change_during_warm_up_is_one_incident():
    simulation = remwatch.simulate("gradual", events=9000, seed=1)
    alerts = collect_alerts(simulation.events, model=simulation.model, actors=simulation.actors, width=10_000)
    assert [(state, direction) for state, _, direction in list_transitions(alerts)] == [
        ("firing", "up"),
        ("resolved", "up"),
    ]
    assert 8000 < alerts[0]["onset_time"] < 15_000  # the midpoint of the change is 12,500


@pytest.mark.slow
def test_baseline_step_is_reported_as_message_count():
    events, settings = simulate_changes(6500, Change(0, 0.5, 5001, 6500))
    firing, updated = collect_alerts(events, **settings)
    assert (firing["effect"], firing["term"], firing["direction"]) == ("baseline", 0, "up")
    assert updated["observed"] == updated["event"] - updated["onset_event"] + 1
    assert np.log(updated["observed"] / updated["expected"]) == pytest.approx(0.5, abs=0.1)  # three standard errors
    assert (updated["before"], updated["after"]) == pytest.approx((-8, -7.5), abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "is_reported"),
    [
        *[({"effects": name}, True) for name in ("transitivity", "otp", 5, "1, 5", ["transitivity(scaling='std')"])],
        ({"effects": ["inertia", "send"]}, False),
        ({"min_change": "10%"}, True),
        ({"min_change": "500%"}, False),
        ({"false_alarms_every": "30d"}, True),
    ],
)
def test_alert_settings_select_reported_changes(temporary_change, settings, is_reported):
    events, model_settings = temporary_change
    transitions = list_transitions(collect_alerts(events[:6000], **model_settings, **settings))
    assert transitions[:1] == ([("firing", 5, "up")] if is_reported else [])


@pytest.mark.slow
def test_change_in_quiet_period_raises_no_alert(temporary_change):
    events, settings = temporary_change
    begin, end = (events["time"][event].as_py() for event in (4990, 5610))
    assert not collect_alerts(events, **settings, quiet=f"{begin}..{end}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"effects": "inertai"}, "no effect 'inertai'"),
        ({"false_alarms_every": 30}, "at least 1000 events, or a duration"),
        ({"min_change": 20}, "such as 20%"),
        ({"quiet": "9..3"}, "must end after it begins"),
        ({"quiet": "Sat-Sun"}, "need times that are dates"),
        ({"rule": "plain", "min_change": 0.2}, "`min_change` is not supported with `rule='plain'`"),
    ],
)
def test_invalid_alert_setting_raises_with_cause(settings, message):
    with pytest.raises(remwatch.InputError, match=message):
        watch_until_end(build_table_from_events([(1.0, "a", "b"), (2.0, "b", "a")]), **settings)


@pytest.mark.slow
def test_monitor_logs_learning_until_armed_at_event_4000(temporary_change, caplog):
    events, settings = temporary_change
    for count, is_armed in ((3000, False), (4001, True)):
        with caplog.at_level("INFO"):
            watch_until_end(events[:count], **settings)
        assert "still learning" in caplog.text
        assert ("one false alarm in 100,000 events: at this rate" in caplog.text) == is_armed


@pytest.mark.slow
def test_restart_with_enough_stored_events_does_not_log_learning(temporary_change, tmp_path, caplog):
    events, settings = temporary_change
    config = MonitorConfig(min_unsaved_seconds_at_shutdown=1000)  # no snapshot, so the restart replays the store
    watch_until_end(events[:5000], config, store=tmp_path / "s.duckdb", **settings)
    with caplog.at_level("INFO"):
        watch_until_end(events[:5000], config, store=tmp_path / "s.duckdb", **settings)
    assert "is armed" in caplog.text
    assert "still learning" not in caplog.text


@pytest.fixture(scope="module")
def reply_increase():
    return simulate_office_email(4, get_reply_probability=lambda time: 0.5 if time > 3 * SECONDS_PER_WEEK else 0.2)


@pytest.mark.slow
def test_default_model_reports_reply_increase_with_true_proportions(reply_increase):
    reply_positions = (3, 5)
    assert list_transitions(collect_alerts(build_table_from_events(reply_increase))) in [
        [("firing", position, "up")] for position in reply_positions
    ]
    firing, updated = collect_alerts(build_table_from_events(reply_increase), effects="rank_received")
    assert re.match(
        r"Direct replies are up since 2024-01-(19|22) \d\d:\d\d UTC: \d+% of messages go to", firing["message"]
    )
    chance_probability = 0.04  # the probability that a randomly drawn contact is the last sender
    assert (updated["observed"], updated["expected"]) == pytest.approx(
        (0.5 + chance_probability, 0.2 + chance_probability), abs=0.05
    )
    assert firing["log_bf"] < 0 < firing["after"] - firing["before"]


@pytest.mark.slow
def test_alerts_do_not_depend_on_batches_or_restarts(reply_increase, tmp_path):
    events = build_table_from_events(reply_increase)
    store = tmp_path / "s.duckdb"
    expected = collect_alerts(events)
    config = MonitorConfig(replay_batch_events=97, min_unsaved_seconds_at_shutdown=0)
    times = events["time"].to_numpy()
    firing_event = expected[0]["event"]
    stop_indices = times.searchsorted(times[[500, 3000, firing_event - 20, firing_event + 300]])  # between timestamps
    actual = []
    for stop_index in (*stop_indices, len(events)):
        actual += collect_alerts(events[:stop_index], config, store=store)
    assert actual == expected


@pytest.mark.slow
def test_nights_broadcast_long_gap_and_new_actors_raise_no_alert():
    rows = simulate_office_email(5, seed=1)
    time = rows[9000][0] + 0.5
    rows += [(time, "p0", f"p{index}") for index in range(1, 40)]
    rows += [(row[0] + 1, f"new{index}", row[1]) for index, row in enumerate(rows[5000:17_000:100])]
    rows += [(time + 44 * SECONDS_PER_WEEK, *pair) for time, *pair in simulate_office_email(2, seed=2)]
    assert not collect_alerts(build_table_from_events(rows))


@pytest.mark.slow
def test_volume_is_tested_against_seasonality_only_after_two_weeks():
    def simulate_surge(onset_week):
        rows = simulate_office_email(
            onset_week + 0.5, get_hourly_rate=lambda time: 180 if time > onset_week * SECONDS_PER_WEEK else 60
        )
        return build_table_from_events(rows)

    firing = collect_alerts(simulate_surge(3))[0]
    assert (firing["effect"], firing["direction"]) == ("baseline", "up")
    assert 0 < firing["time"] - (MONDAY + 3 * SECONDS_PER_WEEK + 9 * SECONDS_PER_HOUR) < 8 * SECONDS_PER_HOUR
    assert not collect_alerts(simulate_surge(1.3))


@pytest.mark.slow
def test_contributing_actor_is_named_as_literal_text(tmp_path):
    name = "<b>\x1b[31m{0}%s"
    rng = np.random.default_rng(0)
    rows = [(MONDAY - 1.0, name, "p1")]
    for index, (time, sender, receiver) in enumerate(simulate_office_email(3)):
        is_redirected = index > 7000 and rng.random() < 0.3
        rows.append((time, sender, name if is_redirected else receiver))
    path = tmp_path / "mail.csv"
    pa.csv.write_csv(build_table_from_events(rows), path)
    firing = json.loads(run_command("watch", path, "--format", "json").stdout.splitlines()[0])
    assert (firing["actors"][0]["actor"], firing["actors"][0]["role"]) == (name, "receiver")
    assert firing["dyads"][0]["receiver"] == name
    assert f"receiver {name} (" in firing["message"]
    assert "\x1b" not in run_command("watch", path).stdout


@pytest.mark.slow
def test_budget_in_time_is_shared_by_streams():
    events, settings = simulate_changes(6000, Change(5, 0.25, 4501, 6000))

    def get_alert_events(alerts):
        return sorted({alert["event"] for alert in alerts})

    keyed_events = pa.concat_tables(events.append_column("k", [[key] * len(events)]) for key in "abcd")
    shared = get_alert_events(collect_alerts(keyed_events, key="k", false_alarms_every="2h", **settings))
    assert shared == get_alert_events(collect_alerts(events, false_alarms_every="8h", **settings))
    assert shared != get_alert_events(collect_alerts(events, false_alarms_every="2h", **settings))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_model_gives_finite_alerts_independent_of_batch_size(seed):
    # Two random histories are concatenated, so that there is a change.
    case = generate_full_case(3000 + seed, event_count=4200, term_count=3)
    last_time, *_ = case.events[-1]
    later_events = generate_full_case(4000 + seed, event_count=900).events
    case.events += [(last_time + 10 + time, *fields) for time, *fields in later_events]
    case.periods = None
    settings = build_case_settings(case) | {"width": 5000, "false_alarms_every": 1000}
    alerts = collect_alerts(**settings)
    for alert in alerts:
        assert np.isfinite([alert[name] for name in ("before", "after", "log_bf", "observed", "expected")]).all()
        assert alert["onset_event"] <= alert["event"]
    assert collect_alerts(config=MonitorConfig(replay_batch_events=700), **settings) == alerts


@pytest.mark.slow
@pytest.mark.parametrize("change_type", ["none", "scatter", "hub"])
def test_real_email_raises_alert_only_after_injected_change(shared, change_type, tmp_path):
    source = shared / "data" / "eu_email" / "email-Eu-core-temporal-Dept1.txt"
    command = [sys.executable, "-B", shared / "tools" / "plant.py", source, "--kind", change_type, "--at", "12000"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    path = tmp_path / "mail.csv"
    if change_type != "none":
        lines = lines[:14_001]
    path.write_text("\n".join(lines))
    firing_events = [alert["event"] for alert in collect_alerts(path) if alert["state"] == "firing"]
    if change_type == "none":
        assert len(firing_events) <= 3
    else:
        [firing_event] = firing_events
        assert firing_event > 12_000


@pytest.mark.slow
def test_analyze_returns_and_stores_same_change_points_as_watch(temporary_change, temporary_change_alerts, tmp_path):
    events, settings = temporary_change
    store = tmp_path / "s.duckdb"
    remwatch.load(events, store, actors=settings["actors"])
    change_points = remwatch.analyze(store, settings["model"], k=2, min_width=15_000, simulations=0).change_points.table
    expected = [alert | {"id": ""} for alert in temporary_change_alerts]
    assert [alert | {"id": ""} for alert in change_points.to_pylist()] == expected
    assert remwatch.query(store, "SELECT message FROM alerts ORDER BY number")["message"] == change_points["message"]


def test_monitor_returns_no_estimates_while_first_events_are_queued():
    with remwatch.Monitor() as monitor:
        assert not len(monitor.feed({"time": [1], "sender": ["a"], "receiver": ["b"]}).estimates)


@pytest.mark.slow
def test_sampled_risk_set_gives_same_incident_for_any_batch_size(temporary_change, caplog):
    events, model_settings = temporary_change
    settings = model_settings | {"sums": "sampled"}
    with caplog.at_level("INFO"):
        alerts = collect_alerts(events, **settings)
    assert "The risk set was sampled" in caplog.text
    assert list_transitions(alerts) == [("firing", 5, "up"), ("resolved", 5, "up")]
    small_batch_alerts = collect_alerts(events, MonitorConfig(replay_batch_events=700), **settings)
    assert [alert["message"] for alert in small_batch_alerts] == [alert["message"] for alert in alerts]


@pytest.mark.slow
def test_batch_commands_report_sampling_and_depend_on_seed(temporary_change):
    all_events, model_settings = temporary_change
    events = all_events[:5000]
    settings = {"model": model_settings["model"], "actors": model_settings["actors"], "sums": "sampled"}
    analysis = remwatch.analyze(events, **settings, k=2)
    assert any("was sampled" in note for note in analysis.fit.notes)
    assert remwatch.fit(events, **settings).table["estimate"] == analysis.fit.table["estimate"]
    assert remwatch.fit(events, **settings, seed=1).table["estimate"] != analysis.fit.table["estimate"]
    with pytest.raises(remwatch.InputError, match="cannot be sampled with the choice likelihood"):
        remwatch.fit(events, "inertia()", likelihood="choice", sums="sampled")
