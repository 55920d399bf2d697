"""The phone call data set, compared with the results of relevent, goldfish and remstimate."""

import numpy as np
import pytest

import remwatch

from support import parse_csv_rows, run_command

pytestmark = pytest.mark.slow

REFERENCE_CASES = ("relevent_terms", "goldfish_terms", "choice", "rate", "ordinal", "interval", "interval_decay")
GOLDFISH_CASES = ("goldfish_terms", "choice", "rate")
TUTORIAL_MODEL = "totaldegreeReceiver(scaling='prop') + rrankReceive() + rrankSend() + psABBA()"
ACTOR_COUNT = 84


@pytest.fixture(scope="module")
def events_path(shared):
    return shared / "data" / "calls" / "events.csv"


@pytest.fixture(scope="module")
def actors_path(shared):
    return shared / "data" / "calls" / "actors.csv"


def read_column(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.mark.parametrize("case", REFERENCE_CASES)
def test_fit_matches_r_packages(shared, events_path, actors_path, case):
    rows = [
        row for row in parse_csv_rows((shared / "reference" / "calls" / "fits.csv").read_text()) if row["case"] == case
    ]
    formula = " + ".join(row["term"] for row in rows if row["term"] != "baseline")
    settings = {name: rows[0][name] for name in ("likelihood", "memory")}

    table = remwatch.fit(
        events_path, formula, actors=actors_path, begin=1220733469, as_published=True, **settings
    ).table

    expected_errors = read_column(rows, "se")
    standardized_differences = (table["estimate"].to_numpy() - read_column(rows, "estimate")) / expected_errors
    tolerance = 0.01 if case in GOLDFISH_CASES else 0.001  # goldfish has a looser convergence criterion
    assert table["effect"].to_pylist() == [row["term"] for row in rows]
    np.testing.assert_allclose(standardized_differences, 0, atol=tolerance)
    np.testing.assert_allclose(table["se"], expected_errors, rtol=0.001)
    np.testing.assert_allclose(table["loglik"], read_column(rows, "loglik"), atol=0.001)


def test_fit_summary_matches_tutorial(events_path, actors_path):
    options = ["--actors", actors_path, "--model", TUTORIAL_MODEL, "--likelihood", "ordinal"]
    output = run_command("fit", events_path, *options).stdout
    assert "Null deviance 7769.999 on 439 degrees" in output
    assert "Residual deviance 3525.881 on 435 degrees" in output
    assert "AIC 3533.881  AICc 3533.973  BIC 3550.219" in output


def test_missing_attribute_error_names_actors_and_column(events_path, actors_path):
    with pytest.raises(remwatch.InputError, match=r"no 'grade' for ('Actor \d+'[,.] ?){11}$"):
        remwatch.fit(events_path, "send('grade')", actors=actors_path)


def test_check_reports_known_counts(events_path, actors_path):
    process = run_command("check", events_path, "--actors", actors_path, "--model", TUTORIAL_MODEL, "--format", "csv")
    rows = {(row["section"], row["name"]): row for row in parse_csv_rows(process.stdout)}

    expected = {"events": 439, "tied events": 0, "immediate returns": 153, "median gap of immediate returns": 20}
    assert {name: float(rows["data", name]["value"]) for name in expected} == expected
    log_score = rows["prediction", "log score"]
    assert float(log_score["value"]) > float(log_score["expected"])
    assert rows["simulation", "immediate returns"]["value"] == "153.0"


def test_time_varying_covariate_estimate_solves_score_equation(events_path, actors_path):
    dyads_path = events_path.with_name("friendship.csv")
    result = remwatch.fit(events_path, "tie('friends')", actors=actors_path, dyads=dyads_path, likelihood="ordinal")
    (estimate_row,) = result.table.to_pylist()

    # With one binary term, the score is the number of calls between friends minus its expectation.
    friendships = parse_csv_rows(dyads_path.read_text())
    score = 0.0
    for call in parse_csv_rows(events_path.read_text()):
        friend_dyads = {
            (row["sender"], row["receiver"]) for row in friendships if int(row["time"]) <= int(call["time"])
        }
        other_dyad_count = ACTOR_COUNT * (ACTOR_COUNT - 1) - len(friend_dyads)
        odds = len(friend_dyads) * np.exp(estimate_row["estimate"]) / other_dyad_count
        is_between_friends = (call["sender"], call["receiver"]) in friend_dyads
        score += int(is_between_friends) - odds / (1 + odds)
    assert score == pytest.approx(0, abs=1e-5)
    assert estimate_row["z"] > 10
