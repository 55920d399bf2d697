"""Moving windows of a fixed width, and data-driven window widths."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.batch.dataset import ModelDataset
from remwatch.engine.errors import LimitExceededError
from remwatch.engine.inference.adaptive_windows import fit_adaptive_windows
from remwatch.settings.analyses import WindowSettings

import reference
from support import build_case_settings, build_table_from_events, generate_basic_case, generate_events, list_seeds


def fit_baseline_windows(times, **settings):
    events = build_table_from_events([(time, "a", "b") for time in times])
    return remwatch.windows(events, "1", actors=pa.table({"actor": ["a", "b"]}), **settings).table.to_pylist()


def test_last_window_is_first_to_reach_end_and_includes_it():
    rows = fit_baseline_windows(np.arange(13.0), begin=0, width=6, overlap="1/2")
    assert [(row["begin"], row["end"], row["events"]) for row in rows] == [(0, 6, 6), (3, 9, 6), (6, 12, 7)]


def test_exposure_stops_at_end_of_observation():
    last = fit_baseline_windows(np.arange(9.0), begin=0, width=6, overlap=0)[-1]
    assert (last["begin"], last["end"], last["events"]) == (6, 12, 3)
    assert last["estimate"] == pytest.approx(np.log(3 / (2 * 2)))  # two dyads at risk from 6 to 8


def test_decimal_window_bounds_are_exact():
    rows = fit_baseline_windows([number / 10 for number in range(100)], begin=0, width=0.3)
    assert {row["events"] for row in rows[:-1]} == {3}


def test_failed_window_does_not_stop_later_windows():
    rows = fit_baseline_windows([0, 1, 2, 3, 20, 21, 22, 23], width=5, overlap=0)
    assert [row["status"] for row in rows] == ["ok", *["too few events"] * 3, "ok"]
    assert rows[1]["estimate"] is None


def test_window_count_above_limit_raises():
    with pytest.raises(LimitExceededError, match="the limit is 1,000,000"):
        fit_baseline_windows([0, 1, 2, 1e12], width=1)


@pytest.mark.parametrize("seed", list_seeds(16))
def test_windows_match_reference(seed):
    case = generate_basic_case(seed, event_count=160, term_count=2)
    rows = remwatch.windows(width=120, overlap=0.5, **build_case_settings(case)).table.to_pylist()
    for index in range(rows[-1]["window_index"] + 1):
        window_rows = [row for row in rows if row["window_index"] == index]
        spells = case.compute_spells(
            window_rows[0]["begin"] if index else None, min(window_rows[0]["end"], case.events[-1][0])
        )
        assert [row["estimate"] for row in window_rows] == pytest.approx(
            reference.fit_spells(case.likelihood, spells)[0], abs=1e-5
        )


def test_adaptive_windows_are_wide_at_constant_rate_and_narrow_at_change():
    rng = np.random.default_rng(1)
    slow_events = generate_events(rng, list("abcde"), 1500, tie_probability=0)
    change_time = slow_events[-1][0]
    fast_events = [
        (change_time + (time + 6) / 3, *pair)
        for time, *pair in generate_events(rng, list("abcde"), 4500, tie_probability=0)
    ]
    rows = remwatch.windows(build_table_from_events(slow_events + fast_events), "1", min_width=600).table.to_pylist()

    def find_nearest_window(time):
        return min(rows, key=lambda row: abs(row["centre"] - time))

    assert find_nearest_window(change_time / 2)["end"] - find_nearest_window(change_time / 2)["begin"] > 1500
    assert find_nearest_window(change_time)["end"] - find_nearest_window(change_time)["begin"] == pytest.approx(600)
    assert find_nearest_window(change_time)["log_bf"] < np.log(0.1)


@pytest.mark.parametrize(
    ("scenario", "idle_settings"), [("constant", {}), ("gradual", {}), ("mixed", {"longest_gap": 10})]
)
@pytest.mark.slow
def test_approximate_tests_do_not_change_selected_windows(scenario, idle_settings):
    simulation = remwatch.simulate(scenario, events=5000, actors=20, seed=5)
    settings = WindowSettings.from_keywords(
        model=simulation.model, actors=simulation.actors, min_width=4000, **idle_settings
    )
    dataset = ModelDataset.load(simulation.events, settings, "seen")
    arguments = dataset.history.timeline, dataset.observation_period, Fraction(4000)
    approximated = list(fit_adaptive_windows(*arguments))
    exact = list(fit_adaptive_windows(*arguments, allow_approximation=False))

    assert any(0 < candidate.error_bound < 0.2 for window in approximated for candidate in window.candidates)
    assert not any(candidate.error_bound for window in exact for candidate in window.candidates)
    for actual, expected in zip(approximated, exact, strict=True):
        assert (actual.selected.period, actual.fit.status) == (expected.selected.period, expected.fit.status)
        assert actual.selected.log_bf == pytest.approx(expected.selected.log_bf, abs=0.01, nan_ok=True)
