"""The checks of the data and of a fitted model."""

import math

import pyarrow as pa
import pytest

import remwatch

from support import build_case_settings, build_table_from_events, generate_full_case, list_seeds

MODEL = "send('z') + inertia(scaling='log', memory='decay:100') + immediate_return()"
MAX_CASE_ATTEMPTS = 10


def get_rows_by_name(checks, section):
    return {row["name"]: row for row in checks.table.to_pylist() if row["section"] == section}


def list_failed_checks(checks, section):
    rows = get_rows_by_name(checks, section)
    return [name for name, row in rows.items() if not row["low"] <= row["value"] <= row["high"]]


def generate_estimable_settings(seed):
    """Return the settings of a random model that has an estimate. Some have none, as when a term is constant."""
    for attempt in range(MAX_CASE_ATTEMPTS):
        settings = build_case_settings(generate_full_case(3000 + seed + 840 * attempt, event_count=200, term_count=2))
        try:
            remwatch.fit(**settings)
        except remwatch.EstimationError:
            continue
        return settings
    pytest.fail(f"None of {MAX_CASE_ATTEMPTS} random models has an estimate.")


@pytest.fixture(scope="module")
def simulation():
    return remwatch.simulate(model=MODEL, parameters=[-6, 0.5, 0.5, 3], actors=15, events=3000)


def test_data_checks_count_anomalies_without_raising():
    rows = [(3, "a", "b"), (1, "b", "a"), (3, "a", "b"), (4, "c", "c"), (5, "b", "a"), (6, "x", "a")]
    actors = pa.table({"actor": list("abcd"), "z": [1] * 4})
    checks = remwatch.check(build_table_from_events(rows), "send('z')", actors=actors)
    expected = {
        "rows out of time order": 1,
        "tied events": 1,
        "duplicates": 1,
        "self-events": 1,
        "unknown actors": 1,
        "actors without events": 1,
        "immediate returns": 3,
        "longest gap": 2,
    }
    data_checks = get_rows_by_name(checks, "data")
    assert {name: data_checks[name]["value"] for name in expected} == expected
    assert [section.name for section in checks.sections] == ["data", "model"]
    assert "cannot be fitted: constant term" in repr(checks)


@pytest.mark.slow
def test_checks_pass_for_true_model(simulation):
    checks = remwatch.check(simulation.events, MODEL, actors=simulation.actors, simulations=40)
    score = get_rows_by_name(checks, "prediction")["log score"]
    assert score["value"] > score["expected"]
    failed_checks = list_failed_checks(checks, "residuals") + list_failed_checks(checks, "simulation")
    assert len(failed_checks) <= 2  # of 15, each with a probability of 5%


@pytest.mark.slow
def test_checks_detect_omitted_terms(simulation):
    checks = remwatch.check(simulation.events, "inertia(scaling='log', memory='decay:100')", actors=simulation.actors)
    assert get_rows_by_name(checks, "simulation")["immediate returns"]["remark"] == "the model makes too few"
    most_active_sender = simulation.actors.sort_by([("z", "descending")])["actor"][0].as_py()
    actor_rows = [row for row in checks.table.to_pylist() if row["section"] == "actors"]
    assert any(row["name"] == most_active_sender and row["value"] > row["expected"] for row in actor_rows)


@pytest.mark.slow
def test_residuals_detect_step_change():
    simulation = remwatch.simulate("step", step_term=2, step_size=-0.6, events=4000)
    checks = remwatch.check(simulation.events, simulation.model, actors=simulation.actors, simulations=0)
    assert "difference('z')" in list_failed_checks(checks, "residuals")


def test_prediction_fit_excludes_held_out_events():
    """An effect that reverses where the held-out events start must predict them worse than chance."""
    simulation = remwatch.simulate(
        "step", model="send('z')", parameters=[-5, 1], step_size=-2, step_at=1601, actors=30, events=2000
    )
    checks = remwatch.check(simulation.events, simulation.model, actors=simulation.actors, simulations=0)
    uniform_log_score = -math.log(30 * 29)
    score = get_rows_by_name(checks, "prediction")["log score"]
    assert score["remark"] == f"{uniform_log_score:.2f} by chance"
    assert score["value"] < uniform_log_score - 0.5


@pytest.mark.parametrize("seed", list_seeds(20))
def test_checks_of_random_model_are_complete_and_finite(seed):
    checks = remwatch.check(simulations=2, **generate_estimable_settings(seed))
    assert [section.name for section in checks.sections] == ["data", "prediction", "residuals", "simulation", "actors"]
    for section in checks.sections[1:]:
        assert section.checks, section.explanation
        for check in section.checks:
            assert math.isfinite(check.value), check
            assert math.isfinite(check.expected), check
