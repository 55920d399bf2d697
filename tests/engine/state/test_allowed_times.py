"""A dyad in the list of allowed dyads is at risk from its `time` on."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.engine.inference.likelihood import build_likelihood

import reference
from histories import build_history
from support import build_table_from_events, generate_full_case, list_seeds, lowercase_if_string, watch_until_end

EVENTS = build_table_from_events([(1, "a", "b"), (2, "b", "c"), (3, "a", "b"), (4, "c", "a")])


@dataclass
class TimedCase(reference.Case):
    start_times: dict = field(default_factory=dict)

    def compute_statistics(self, past_groups, time, sender=None, just_before=False):
        allowed = [
            dyad for dyad, start in self.start_times.items() if start < time or (start == time and not just_before)
        ]
        return reference.Case.compute_statistics(replace(self, allowed=allowed), past_groups, time, sender, just_before)


def create_allowed_table(rows):
    return pa.Table.from_pylist([{"sender": sender, "receiver": to, "time": time} for sender, to, time in rows])


@pytest.mark.parametrize("seed", list_seeds(30))
def test_likelihood_with_start_times_matches_reference(seed):
    rng = np.random.default_rng(seed)
    case = TimedCase(**vars(generate_full_case(2000 + seed, term_count=5)))
    case.joins_by_event |= not case.actors
    for index, (_, sender, receiver, *_) in enumerate(case.events):
        start_time = float(case.events[rng.integers(index + 1)][0]) if index else -math.inf
        case.start_times.setdefault((sender, receiver), start_time)
    allowed = create_allowed_table(
        (lowercase_if_string(sender), lowercase_if_string(receiver), time if time > -math.inf else None)
        for (sender, receiver), time in case.start_times.items()
    )
    history = build_history(case, batch_starts=np.sort(rng.integers(0, len(case.events), 6)), allowed=allowed)
    likelihood = build_likelihood(history.timeline, history.get_observation_period())

    coefficients = rng.normal(0, 0.002, len(case.terms))
    actual = likelihood.evaluate(coefficients)
    parameters, _ = likelihood.compute_estimates(actual, np.zeros_like(coefficients), np.eye(len(coefficients)))
    loglik, gradient, _ = reference.evaluate_likelihood(case.likelihood, case.compute_spells(), parameters)
    assert actual.loglik == pytest.approx(loglik, rel=1e-9)
    np.testing.assert_allclose(actual.gradient, gradient[-len(coefficients) :], rtol=1e-6, atol=1e-6)


def test_exposure_counts_each_dyad_from_its_earliest_time():
    allowed = create_allowed_table([("a", "b", None), ("b", "c", 1.5), ("c", "a", 4), ("c", "a", 3.75)])
    [baseline] = remwatch.fit(EVENTS, "1", begin=0, allowed=allowed).table["estimate"].to_pylist()
    assert baseline == pytest.approx(math.log(4 / (4 + 2.5 + 0.25)))


def test_event_before_start_time_is_outside_risk_set(tmp_path):
    allowed = create_allowed_table([("a", "b", 2), ("b", "c", 2), ("c", "a", 0)])
    with pytest.raises(remwatch.InputError, match=r"from 'a' to 'b' at 1 .* not allowed"):
        remwatch.fit(EVENTS, "1", allowed=allowed)
    watch_until_end(EVENTS, store=tmp_path / "store.duckdb", allowed=allowed)
    excluded = remwatch.query(tmp_path / "store.duckdb", "SELECT time FROM events WHERE excluded IS NOT NULL")
    assert excluded["time"].to_pylist() == [1]


def test_simulated_dyad_has_no_event_before_start_time():
    allowed = create_allowed_table([("1", "2", None), ("2", "1", 20)])
    events = remwatch.simulate(model="inertia()", parameters=[0, 0], actors=2, allowed=allowed, events=100).events
    reply_times = [event["time"] for event in events.to_pylist() if event["sender"] == "2"]
    assert 20 < min(reply_times) < 30
