"""The workplace application of Meijerink-Bosman, Leenders and Mulder (2022), compared with their stored results.

Tolerances: 0.001 standard errors for estimates, 0.1% for standard errors, and 0.01 for log Bayes factors.
"""

import math
from fractions import Fraction

import numpy as np
import pytest

import remwatch
from remwatch.batch.dataset import ModelDataset
from remwatch.engine.data.period import to_decimal_fraction
from remwatch.engine.inference.adaptive_windows import fit_adaptive_windows
from remwatch.engine.inference.bayes_factor import run_change_tests
from remwatch.engine.inference.fit import fit_period
from remwatch.settings.analyses import ModelSettings

from support import parse_csv_rows

pytestmark = pytest.mark.slow

EFFECTS = ["baseline", "same_department", "recency", "inertia", "shared_partners"]
# The last third of the window at this center has only same-department events, so that coefficient diverges. The
# authors kept the value at which their optimizer stopped; remwatch reports separation.
SEPARATED_CENTER = 412_200


@pytest.fixture(scope="module")
def dataset(workplace):
    events, settings = workplace
    return ModelDataset.load(events, ModelSettings.from_keywords(as_published=True, **settings), "all")


@pytest.fixture(scope="module")
def read_reference(shared):
    """A function that returns the rows of one of the authors' result files."""
    return lambda file_name: parse_csv_rows((shared / "reference" / "workplace" / file_name).read_text())


def assert_fit_matches(fit, row):
    estimates = np.array([float(row[effect]) for effect in EFFECTS])
    standard_errors = np.array([float(row[f"se_{effect}"]) for effect in EFFECTS])
    assert fit.status == "ok", row
    assert fit.event_count == int(row["events"]), row
    np.testing.assert_allclose((fit.estimates - estimates) / standard_errors, 0, atol=0.001, err_msg=str(row))
    np.testing.assert_allclose(fit.standard_errors, standard_errors, rtol=0.001, err_msg=str(row))
    assert fit.loglik == pytest.approx(float(row["loglik"]), abs=0.001)


def assert_bounds_match(period, row):
    assert (period.begin, period.end) == (float(row["begin"]), float(row["end"]))


def test_static_fit_matches_reference_under_both_conventions(workplace):
    events, settings = workplace
    published = remwatch.fit(events, as_published=True, **settings).table
    expected = [-13.86036272, 2.57340767, 8.41876721, 0.05368744, 0.09952379]
    assert published["estimate"].to_pylist() == pytest.approx(expected, abs=1e-7)
    assert published["loglik"][0].as_py() == pytest.approx(-417120.7005, abs=1e-3)

    default = remwatch.fit(events, **settings).table
    assert default["estimate"][EFFECTS.index("recency")].as_py() == pytest.approx(3.24, abs=0.005)
    assert default["loglik"][0].as_py() == pytest.approx(-416893.39, abs=0.005)


def test_bayes_factors_and_segment_fits_match_reference(dataset, read_reference):
    tests = list(run_change_tests(dataset.history.timeline, dataset.observation_period, range(2, 11)))

    expected = [float(row["log_bf"]) for row in read_reference("bayes_factors.csv")]
    assert [test.compute_joint_log_bf() for test in tests] == pytest.approx(expected, abs=0.01)
    fits = [fit for test in tests for fit in test.fits]
    for fit, row in zip(fits, read_reference("segments.csv"), strict=True):
        assert_fit_matches(fit, row)


def test_windows_with_published_bounds_match_reference(dataset, read_reference):
    """The published bounds have rounding errors, as in 2400.0000000000005, which reassign the events on a bound."""
    failure_statuses = []
    for row in read_reference("windows.csv"):
        period = dataset.observation_period.get_subperiod(
            to_decimal_fraction(float(row["begin"])), to_decimal_fraction(float(row["end"]))
        )
        fit = fit_period(dataset.history.timeline, period)
        if row["baseline"]:
            assert_fit_matches(fit, row)
        else:
            failure_statuses.append(fit.status)
    assert failure_statuses == ["separation: same('department')"]


@pytest.mark.parametrize("width_hours", [2, 6, 12])
def test_windows_with_exact_bounds_are_close_to_reference(workplace, read_reference, width_hours):
    events, settings = workplace
    rows = remwatch.windows(events, width=f"{width_hours}h", as_published=True, **settings).table.to_pylist()

    expected_rows = [row for row in read_reference("windows.csv") if int(row["width"]) == 3600 * width_hours]
    begins = [row["begin"] for row in rows[:: len(EFFECTS)]]
    assert begins == pytest.approx([float(row["begin"]) for row in expected_rows])
    for row in rows:
        expected = expected_rows[row["window_index"]]
        effect = EFFECTS[row["term"]]
        if expected[effect]:
            # Events on a bound shift an estimate by up to 0.36 standard errors.
            tolerance = 0.37 * float(expected[f"se_{effect}"])
            assert row["estimate"] == pytest.approx(float(expected[effect]), abs=tolerance)
        else:
            assert row["estimate"] is None


def test_adaptive_windows_and_candidates_match_reference(dataset, read_reference):
    all_windows = fit_adaptive_windows(dataset.history.timeline, dataset.observation_period, Fraction(3600))
    windows = {window.center: window for window in all_windows}

    candidates = [
        (center, candidate)
        for center, window in windows.items()
        if center < SEPARATED_CENTER
        for candidate in window.candidates
    ]
    candidate_rows = [
        row for row in read_reference("adaptive_candidates.csv") if float(row["centre"]) != SEPARATED_CENTER
    ]
    for (center, candidate), row in zip(candidates, candidate_rows, strict=True):
        assert center == float(row["centre"])
        assert_bounds_match(candidate.period, row)
        assert candidate.log_bf == pytest.approx(float(row["log_bf"] or math.nan), abs=0.01, nan_ok=True)

    window_rows = [row for row in read_reference("adaptive_windows.csv") if float(row["centre"]) != SEPARATED_CENTER]
    fitted_centers = [center for center, window in windows.items() if window.fit.is_ok]
    assert fitted_centers == [float(row["centre"]) for row in window_rows]
    assert len(window_rows) == 342
    for row in window_rows:
        window = windows[float(row["centre"])]
        assert_bounds_match(window.selected.period, row)
        assert_fit_matches(window.fit, row)
    assert "separation: same('department')" in windows[SEPARATED_CENTER].fit.status
