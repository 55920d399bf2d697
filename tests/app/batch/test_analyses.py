"""The incident ids of `analyze`, and the errors of the batch analyses."""

import numpy as np
import pytest

import remwatch
from remwatch.engine.detection.scan_detector import TRAINING_EVENTS

from support import build_table_from_events, generate_events

EVENTS = build_table_from_events(generate_events(np.random.default_rng(1), list("abcd"), 50))


@pytest.mark.slow
def test_incident_ids_depend_on_run_key_and_not_on_later_events():
    simulation = remwatch.simulate(
        "step",
        model="send('z')",
        parameters=[-3, 0.3],
        actors=5,
        step_term=0,
        step_size=1.5,
        step_at=TRAINING_EVENTS + 300,
        events=TRAINING_EVENTS + 900,
    )
    events = simulation.events
    settings = {"actors": simulation.actors, "width": 2000, "min_width": 2000, "k": 2, "simulations": 0}

    def get_first_alert(source, **changed_settings):
        analysis = remwatch.analyze(source, simulation.model, **settings, **changed_settings)
        return analysis.change_points.table.to_pylist()[0]

    alert = get_first_alert(events)
    assert get_first_alert(events[: len(events) - 100])["id"] == alert["id"]
    alert_of_other_run = get_first_alert(events, where="time >= 0")
    assert alert_of_other_run["event"] == alert["event"]
    assert alert_of_other_run["id"] != alert["id"]


@pytest.mark.parametrize(
    ("analysis", "settings", "error_type", "message"),
    [
        (remwatch.test, {"k": 2, "by": "10"}, remwatch.SettingsError, "either `k` or `by`"),
        (remwatch.windows, {"width": 5, "min_width": 5}, remwatch.SettingsError, "either `width` or `min_width`"),
        (remwatch.fit, {"by": "hour"}, remwatch.SettingsError, "`by='hour'` needs times that are dates"),
        (remwatch.fit, {"by": "1e9"}, remwatch.EstimationError, "Fewer than two groups"),
        (remwatch.fit, {"begin": "soon"}, remwatch.SettingsError, "In `begin`, the time 'soon'"),
        (remwatch.stats, {"at": -1}, remwatch.SettingsError, "`at` is -1, before the first event"),
    ],
)
def test_invalid_settings_raise_error_with_python_names(analysis, settings, error_type, message):
    with pytest.raises(error_type, match=message):
        analysis(EVENTS, "inertia()", **settings)
