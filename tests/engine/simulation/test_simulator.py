"""The simulator, checked by fitting its events and against the paper's stored results."""

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.engine.simulation import scenarios

from support import parse_csv_rows

# A bound on the largest of up to 16 standard normal scores
MAX_Z_SCORE = 3.5


def fit_simulation(simulation, **settings):
    """Return the estimates and standard errors of the model that generated `simulation`."""
    settings = {"begin": 0} | settings
    table = remwatch.fit(simulation.events, simulation.model, actors=simulation.actors, **settings).table
    return table["estimate"].to_numpy(), table["se"].to_numpy()


def test_seed_determines_events():
    events = remwatch.simulate(events=200, seed=1).events
    assert events.equals(remwatch.simulate(events=200, seed=1).events)
    assert not events.equals(remwatch.simulate(events=200, seed=2).events)


def test_fit_recovers_parameters_before_and_after_step():
    simulation = remwatch.simulate("step", events=8000, step_at=4001, step_term=2, step_size=0.4, seed=3)
    step_time = simulation.events["time"][4000].as_py()
    parameters_after_step = scenarios.CONSTANT_PARAMETERS.copy()
    parameters_after_step[2] += 0.4

    for period, expected in (
        ({"end": step_time}, scenarios.CONSTANT_PARAMETERS),
        ({"begin": step_time}, parameters_after_step),
    ):
        estimates, standard_errors = fit_simulation(simulation, **period)
        assert np.abs((estimates - expected) / standard_errors).max() < MAX_Z_SCORE


def test_exploding_rates_raise():
    with pytest.raises(remwatch.InputError, match="explode"):
        remwatch.simulate("step", events=500, step_term=4, step_size=50)


@pytest.mark.parametrize("scenario", scenarios.PAPER_SCENARIOS)
@pytest.mark.slow
def test_scenario_matches_published_static_fits(shared, scenario):
    directory = shared / "reference" / "simulation"
    expected_rows = [
        row for row in parse_csv_rows((directory / "static_fits.csv").read_text()) if row["scenario"] == scenario
    ]
    run_count = 4

    all_estimates = []
    for seed in range(run_count):
        simulation = remwatch.simulate(scenario, seed=seed, as_published=True, actors=directory / "actors.csv")
        estimates, _ = fit_simulation(simulation)
        all_estimates.append(estimates)

    for mean, row in zip(np.mean(all_estimates, axis=0), expected_rows, strict=True):
        assert mean == pytest.approx(float(row["mean"]), abs=MAX_Z_SCORE * float(row["sd"]) / np.sqrt(run_count))


@pytest.mark.parametrize(
    ("model", "parameters", "settings"),
    [
        ("inertia(scaling='log', memory='window:50') + psABBA() + receive('z')", [-6, 0.5, 2, 0.3], {}),
        ("sp(scaling='log', memory='decay:30') + difference('z')", [-5, 0.3, -0.4], {"undirected": True}),
        ("hour(9, 17) + weekday('Sat-Sun'):send('z')", [-11, 1.5, 0.5], {"begin": "2024-01-01"}),
        ("recency() + send('z') + offset(receive('z'))", [2, 0.5], {"likelihood": "ordinal"}),
        ("rrankSend() + receive('z')", [1.5, 0.3], {"likelihood": "choice"}),
        ("psABB() + send('z')", [1, 0.3], {"likelihood": "rate"}),
    ],
)
@pytest.mark.slow
def test_fit_recovers_parameters_of_custom_model(model, parameters, settings):
    simulation = remwatch.simulate(model=model, parameters=parameters, actors=12, events=3000, **settings)
    estimates, standard_errors = fit_simulation(simulation, **settings)
    assert np.abs((estimates - parameters) / standard_errors).max() < MAX_Z_SCORE


def test_simulation_with_entering_and_leaving_actors_recovers_baseline():
    actors = pa.table({"id": list("aabc"), "mode": [1, 2, 2, 1], "joined": [10, 0, 0, 0], "left": [None, None, 50, 5]})
    simulation = remwatch.simulate(model="1", parameters=0, actors=actors, two_mode=True, events=2000)
    (baseline,), _ = fit_simulation(simulation, two_mode=True)
    assert baseline == pytest.approx(0, abs=0.08)  # 3.5 standard errors


def test_parameter_table_and_function_give_same_events():
    table = pa.table({"begin": [0, 0, 500], "effect": ["baseline", "send('z')", "send('z')"], "estimate": [-6, 0, 1]})

    def get_parameters(time, event_number):
        return [-6, 1 if time >= 500 else 0]

    from_table = remwatch.simulate(model="send('z')", parameters=table, events=2500)
    from_function = remwatch.simulate(model="send('z')", parameters=get_parameters, events=2500)

    assert from_table.events.equals(from_function.events)
    (_, coefficient), _ = fit_simulation(from_table, begin=510)
    assert coefficient == pytest.approx(1, abs=0.1)


def test_wrong_parameter_count_raises():
    with pytest.raises(remwatch.InputError, match=r"one number for each of 'baseline', \"send\('z'\)\""):
        remwatch.simulate(model="send('z')", parameters="1,2,3")
