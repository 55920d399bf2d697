"""Maximum likelihood fits of one period, and the statuses of fits that fail."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.engine.data.period import Period
from remwatch.engine.inference.fit import fit_period
from remwatch.engine.inference.fit_status import FitStatus
from remwatch.engine.inference.likelihood import build_likelihood
from remwatch.engine.summation.config import SizeThreshold, SpellSubsampling, SummationConfig

import reference
from histories import build_full_likelihood, build_history, fit_history
from support import build_case_settings, build_table_from_events, generate_basic_case, generate_events, list_seeds

NEVER_SUBSAMPLED = SummationConfig(subsampling_thresholds=())
ALWAYS_SUBSAMPLED = SummationConfig(
    subsampling_thresholds=(SizeThreshold(min_rows=1, min_row_spells=1),),
    exact_subsampling=SpellSubsampling(max_run_length=32, runs_per_log_spell_count=4),
)


@pytest.fixture(params=[NEVER_SUBSAMPLED, ALWAYS_SUBSAMPLED], ids=["exact", "subsampled"])
def config(request):
    return request.param


def assert_subsampled_as_configured(likelihood, config):
    """Assert that under `ALWAYS_SUBSAMPLED` at most half of the risk sets are summed, and otherwise all."""
    subsampled = likelihood.subsample_spells()
    if config is ALWAYS_SUBSAMPLED:
        assert np.count_nonzero(subsampled.spell_weights["weight"]) <= (len(likelihood.spells) + 1) // 2
    else:
        assert subsampled is None


@pytest.mark.parametrize("seed", list_seeds(16))
def test_fit_matches_reference(seed, config):
    case = generate_basic_case(seed, actor_count=7, event_count=150, term_count=4)
    estimates, covariance, loglik = reference.fit_spells(case.likelihood, case.compute_spells())
    standard_errors = np.sqrt(covariance.diagonal())
    history = build_history(case, config=config)

    fit = fit_history(history)

    assert_subsampled_as_configured(build_full_likelihood(history), config)
    np.testing.assert_allclose((fit.estimates - estimates) / standard_errors, 0, atol=1e-5)
    np.testing.assert_allclose(fit.standard_errors, standard_errors, rtol=5e-5)  # about MAX_LOG_BF_ERROR / events
    assert fit.loglik == pytest.approx(loglik, abs=1e-5)


# With seed 34, one long step passes the point where the gradient vanishes.
@pytest.mark.parametrize("seed", [*list_seeds(16), 34])
def test_short_window_has_estimate_if_and_only_if_maximum_exists(seed, config):
    rng = np.random.default_rng(seed)
    case = generate_basic_case(seed, event_count=90, term_count=3)
    timeline = build_history(case, config=config).timeline
    outcomes = set()
    last_successful_fit = None
    for first_index in range(20, 80, 3):
        begin = case.events[first_index][0] - 0.1
        end = case.events[first_index + rng.choice([2, 3, 5, 9])][0] + 0.1
        spells = case.compute_spells(begin, end)
        if sum(len(observed) for _, _, observed, *_ in spells) < 2:
            continue
        assert_subsampled_as_configured(build_likelihood(timeline, Period(begin, end)), config)
        cold_fit = fit_period(timeline, Period(begin, end))
        assert cold_fit.is_ok == reference.has_maximum(case.likelihood, spells), (begin, end, cold_fit)
        assert cold_fit.status_code is not FitStatus.NO_CONVERGENCE
        last_successful_fit = cold_fit if cold_fit.is_ok else last_successful_fit
        if last_successful_fit:
            distant_start = replace(
                last_successful_fit, estimates=last_successful_fit.estimates * rng.choice([-30, 1, 30])
            )
            warm_fit = fit_period(timeline, Period(begin, end), distant_start)
            assert warm_fit.is_ok == cold_fit.is_ok
            np.testing.assert_allclose(warm_fit.estimates, cold_fit.estimates, rtol=1e-4, atol=1e-4)
        outcomes.add(cold_fit.is_ok)
    assert True in outcomes


def build_team_settings(pairs):
    events = build_table_from_events([(float(time), *pair) for time, pair in enumerate(pairs, 1)])
    actors = pa.table({"actor": list("abcd"), "team": list("xxyy"), "site": list("ssss"), "z": [1, 2, 4, 8]})
    return {"events": events, "actors": actors, "begin": 0}


@pytest.mark.parametrize("likelihood", ["interval", "ordinal"])
@pytest.mark.parametrize(
    ("pairs", "model", "reason"),
    [
        (["ab"], "inertia()", "too few events"),
        (["ab", "ac", "db", "ab"], "send('z') + same('site')", r"constant term: same\('site'\)\."),
        (
            ["ab", "ac", "db", "ab", "cd"],
            "inertia() + same('team') + inertia",
            r"collinear terms: inertia\(\), inertia\.",
        ),
        (["ab", "ba", "cd", "ab", "dc"], "send('z') + same('team')", r"separation: same\('team'\)\."),
        (["ac", "bc", "cb", "da", "bd"], "same('team') + send('z')", r"separation: same\('team'\)\."),
    ],
)
def test_failed_fit_reports_reason_and_term(pairs, model, reason, likelihood):
    with pytest.raises(remwatch.InputError, match=reason):
        remwatch.fit(model=model, likelihood=likelihood, **build_team_settings(pairs))


@pytest.mark.parametrize(
    ("status", "detail", "expected"),
    [
        (FitStatus.OK, "", "ok"),
        (FitStatus.NO_EXPOSURE, "", "no time at risk"),
        (FitStatus.NOT_FINITE, "", "no time at risk, or statistics too large to compute with"),
        (FitStatus.NO_CONVERGENCE, "inertia()", "no convergence: inertia()"),
        (
            FitStatus.NO_TESTABLE_WIDTH,
            "segment 1: too few events",
            "no width can be tested (segment 1: too few events)",
        ),
    ],
)
def test_status_is_formatted_as_stored_text(status, detail, expected):
    assert status.format_with_detail(detail) == expected


def test_baseline_without_terms_is_log_event_rate():
    fit_table = remwatch.fit(model="1", **build_team_settings(["ab", "ac", "db", "ab"])).table
    assert fit_table["estimate"].to_pylist() == pytest.approx([np.log(4 / (4 * 12))])
    assert fit_table["se"].to_pylist() == pytest.approx([0.5])


def test_coefficients_are_invariant_to_large_shifts_of_attributes_and_times():
    case = generate_basic_case(3, event_count=200)
    case.terms = [("send", "age", "none"), ("recency", None, "none")]
    original = remwatch.fit(**build_case_settings(case)).table
    case.events = [(time + 1.7e9, *pair) for time, *pair in case.events]
    case.actors = {name: {**row, "age": row["age"] + 1e9} for name, row in case.actors.items()}
    shifted = remwatch.fit(**build_case_settings(case)).table
    np.testing.assert_allclose(shifted["estimate"][1:], original["estimate"][1:], rtol=1e-5)
    np.testing.assert_allclose(shifted["se"][1:], original["se"][1:], rtol=1e-5)


def test_recency_effect_on_pure_noise_is_zero_unless_as_published():
    def compute_recency_z(seed, as_published):
        rng = np.random.default_rng(seed)
        senders = rng.integers(10, size=5000)
        receivers = (senders + rng.integers(1, 10, size=5000)) % 10
        events = pa.table({"time": rng.exponential(12.5, 5000).cumsum(), "sender": senders, "receiver": receivers})
        row = remwatch.fit(events, "recency()", as_published=as_published).table.to_pylist()[1]
        return row["estimate"] / row["se"]

    z_scores = np.array([compute_recency_z(seed, False) for seed in range(20)])
    # The mean of 20 standard normal values has standard deviation 0.22.
    assert abs(z_scores.mean()) < 0.7
    assert np.abs(z_scores).max() < 3.5
    assert compute_recency_z(0, True) > 8


@pytest.mark.parametrize("analysis", [remwatch.fit, remwatch.test, remwatch.windows])
@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.slow
def test_results_do_not_depend_on_row_order(analysis, undirected):
    rng = np.random.default_rng(0)
    events = generate_events(rng, list("abcdefghijklmnopqrst"), 2000, tie_probability=0.6)
    shuffled = [events[index] for index in rng.permutation(len(events))]
    if undirected:
        shuffled = [(time, *rng.permutation(pair).tolist()) for time, *pair in shuffled]
    model = "inertia(scaling='std') + transitivity(scaling='std') + recency()"
    expected = analysis(build_table_from_events(events), model, undirected=undirected).table
    assert analysis(build_table_from_events(shuffled), model, undirected=undirected).table.equals(expected)
