"""The Bayes factor test of static against dynamic effects, compared with the reference implementation."""

import numpy as np
import pytest

import remwatch
from remwatch.engine.inference.bayes_factor import ChangeTest
from remwatch.engine.inference.fit import Fit

import reference
from support import build_case_settings, build_table_from_events, generate_basic_case, list_seeds


@pytest.mark.parametrize(("segments", "effects"), [(2, 1), (3, 4), (10, 6)])
def test_log_bayes_factors_match_formula(segments, effects):
    rng = np.random.default_rng(segments)
    estimates = rng.normal(size=(segments, effects))
    events = rng.integers(10, 1000, segments)
    factors = rng.normal(size=(segments, effects, effects + 3))
    covariances = factors @ factors.transpose(0, 2, 1) / 50
    test = ChangeTest([Fit(*fields, loglik=0.0) for fields in zip(events, estimates, covariances, strict=True)])
    assert test.compute_joint_log_bf() == pytest.approx(
        reference.compute_log_bayes_factor(estimates, covariances, events)
    )
    expected_per_effect = [
        reference.compute_log_bayes_factor(estimates[:, [index]], covariances[:, [index]][:, :, [index]], events)
        for index in range(effects)
    ]
    assert test.compute_log_bf_per_effect() == pytest.approx(expected_per_effect)


@pytest.mark.parametrize("seed", list_seeds(8))
def test_change_test_of_events_matches_reference(seed):
    case = generate_basic_case(seed, event_count=240, term_count=2)
    bounds = np.linspace(case.events[0][0], case.events[-1][0], 4)
    segments = [case.compute_spells(begin, end) for begin, end in zip([None, *bounds[1:3]], bounds[1:], strict=True)]
    estimates, covariances, _ = zip(
        *(reference.fit_spells(case.likelihood, spells) for spells in segments), strict=True
    )
    events = [sum(len(observed) for _, _, observed, *_ in spells) for spells in segments]
    joint = remwatch.test(k=3, **build_case_settings(case)).table.to_pylist()[0]
    assert (joint["k"], joint["effect"]) == (3, "all")
    assert joint["log_bf"] == pytest.approx(
        reference.compute_log_bayes_factor(estimates, covariances, events), abs=1e-3
    )


def test_failed_segment_invalidates_only_its_own_test():
    case = generate_basic_case(1, event_count=200)
    events_after_gap = [(time + 300, *pair) for time, *pair in case.events[100:]]
    events = [*case.events[:100], *events_after_gap]
    rows = remwatch.test(build_table_from_events(events), "inertia()", k=[2, 5]).table.to_pylist()
    assert [(row["k"], row["status"], row["log_bf"] is None) for row in rows if row["effect"] == "all"] == [
        (2, "ok", False),
        (5, "segment 3: too few events", True),
    ]
