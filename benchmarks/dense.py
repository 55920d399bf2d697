"""The baseline: one likelihood evaluation in NumPy, over every dyad at every event."""

import csv
from pathlib import Path

import numpy as np
from cases import Case
from measure import measure_seconds

PUBLISHED_ESTIMATES = np.array([-13.86036272, 2.57340767, 8.41876721, 0.05368744, 0.09952379])
PUBLISHED_LOGLIK = -417120.7005

# The workplace model's effects, as rows of the matrix of statistics. Row 0 is the baseline.
_SAME_DEPARTMENT = 1
_RECENCY = 2
_INERTIA = 3
_SHARED_PARTNERS = 4


def estimate_dense_pass_seconds(case: Case) -> float:
    """Extrapolate the time of a pass from some timestamps. It omits updating the statistics, which favours NumPy."""
    if case.settings.get("likelihood") in ("choice", "rate"):
        risk_set_size = case.actor_count
    else:
        risk_set_size = case.actor_count * (case.actor_count - 1)
    if case.settings.get("undirected"):
        risk_set_size //= 2
    effect_count = len(case.model.split("+")) + 1
    statistics = np.random.default_rng(0).normal(size=(effect_count, risk_set_size))
    coefficients = np.full(effect_count, 0.1)
    timestamp_count = case.event_count // case.events_per_timestamp

    def evaluate_timestamp() -> None:
        _compute_moments(statistics, np.exp(coefficients @ statistics))

    run_count = min(timestamp_count, 5 + 20_000_000 // statistics.size)
    return timestamp_count * measure_seconds(evaluate_timestamp, run_count)


def evaluate_workplace_likelihood(directory: Path, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the log-likelihood, gradient and information of the paper's workplace model, as published."""
    actors = _read_rows(directory / "actors.csv")
    events = _read_rows(directory / "events.csv")
    actor_indices = {row["actor"]: index for index, row in enumerate(actors)}
    departments = np.array([row["department"] for row in actors])
    first_actors, second_actors = np.triu_indices(len(actors), 1)
    dyad_count = len(first_actors)
    dyad_indices = np.full((len(actors), len(actors)), dyad_count)  # The diagonal points at an unused last entry.
    dyad_indices[first_actors, second_actors] = np.arange(dyad_count)
    dyad_indices[second_actors, first_actors] = np.arange(dyad_count)
    event_counts = np.zeros(dyad_count + 1)
    shared_partners = np.zeros(dyad_count + 1)
    last_times = np.full(dyad_count, -np.inf)

    effect_count = len(coefficients)
    statistics = np.ones((effect_count, dyad_count))
    statistics[_SAME_DEPARTMENT] = departments[first_actors] == departments[second_actors]
    loglik = 0.0
    gradient = np.zeros(effect_count)
    information = np.zeros((effect_count, effect_count))
    previous_time = 0.0
    for event in events:
        time = float(event["time"])
        first_actor = actor_indices[event["actor1"]]
        second_actor = actor_indices[event["actor2"]]
        dyad = dyad_indices[first_actor, second_actor]
        statistics[_RECENCY] = 1 / (time - last_times + 1)
        statistics[_INERTIA] = _standardize(event_counts[:dyad_count])
        statistics[_SHARED_PARTNERS] = _standardize(shared_partners[:dyad_count])
        s0, s1, s2 = _compute_moments(statistics, (time - previous_time) * np.exp(coefficients @ statistics))
        loglik += coefficients @ statistics[:, dyad] - s0
        gradient += statistics[:, dyad] - s1
        information += s2

        shared_partners[dyad_indices[first_actor]] += event_counts[dyad_indices[second_actor]] > event_counts[dyad]
        shared_partners[dyad_indices[second_actor]] += event_counts[dyad_indices[first_actor]] > event_counts[dyad]
        event_counts[dyad] += 1
        last_times[dyad] = time
        previous_time = time
    return loglik, gradient, information


def _read_rows(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std(ddof=1) or 1)


def _compute_moments(statistics: np.ndarray, rates: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    return rates.sum(), statistics @ rates, (statistics * rates) @ statistics.T
