"""The simulated streams on which detectors are compared, and the scoring of their alarms."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from joblib import Memory, Parallel, delayed

import remwatch

STEP_EVENT = 6001
HORIZON_EVENTS = 3000  # A change counts as detected if an alarm follows within this many events.
TRAINING_EVENTS = 4000
STEP_SIZES = (0.3, 0.2, 0.2, 0.1, 0.1, 0.2)  # For each effect of the paper's model, the baseline first.
PAPER_MODEL_NAME = "the simulation model, 30 actors"


class ModelCase(NamedTuple):
    """A model's settings for both the simulator and the monitor, and further ones for the simulator alone."""

    settings: dict[str, Any]
    simulation_settings: dict[str, Any]


class StepCase(NamedTuple):
    """A step of `size` in the effect at position `term` of the paper's model."""

    term: int
    size: float
    seed: int


@dataclass(frozen=True)
class Stream:
    """Events, and the settings with which to monitor them."""

    events: pa.Table
    settings: dict[str, Any] = field(default_factory=dict)


_LOG_COUNTS = "inertia(scaling='log') + reciprocity(scaling='log')"
MODELS = {
    PAPER_MODEL_NAME: ModelCase({}, {}),
    "the simulation model, 10 actors": ModelCase({}, {"actors": 10}),
    "decaying counts, 100 actors": ModelCase(
        {"model": f"{_LOG_COUNTS} + indegree_receiver(scaling='log')", "memory": "decay:200"},
        {"actors": 100, "parameters": [-10, 0.8, 0.8, 0.2]},
    ),
    "rare shifts, ordinal, 60 actors": ModelCase(
        {"model": "immediate_return() + immediate_repeat() + sender_moves_on() + send('z')", "likelihood": "ordinal"},
        {"actors": 60, "parameters": [3, 1, 1, 0.3]},
    ),
    "ranks, choice, 200 actors": ModelCase(
        {"model": f"rank_sent() + rank_received() + {_LOG_COUNTS}", "likelihood": "choice", "memory": "window:3000"},
        {"actors": 200, "parameters": [1.5, 2.5, 0.5, 0.5]},
    ),
    "undirected, recency, 20 actors": ModelCase(
        {"model": "recency() + average('z') + shared_partners(scaling='std')", "undirected": True},
        {"actors": 20, "parameters": [-6, 2, 0.3, 0.1]},
    ),
}

_cache_on_disk = Memory(Path(__file__).parents[1] / "build" / "benchmark-cache", verbose=0).cache


@_cache_on_disk
def simulate_stream(model_name: str, event_count: int, seed: int, **scenario: Any) -> Stream:
    """Simulate the model `model_name`, with the settings `scenario` if it is to change."""
    settings, simulation_settings = MODELS[model_name]
    simulation = remwatch.simulate(events=event_count, seed=seed, **settings, **simulation_settings, **scenario)
    return Stream(simulation.events, settings | {"model": simulation.model, "actors": simulation.actors})


def simulate_step(case: StepCase) -> Stream:
    """Simulate the paper's model with the step of `case` at `STEP_EVENT`."""
    scenario = {"scenario": "step", "step_at": STEP_EVENT, "step_term": case.term, "step_size": case.size}
    return simulate_stream(PAPER_MODEL_NAME, STEP_EVENT + HORIZON_EVENTS, case.seed, **scenario)


def list_step_cases(run_count: int, first_seed: int) -> list[StepCase]:
    """Return `run_count` cases for each effect and direction, with consecutive seeds."""
    cases: list[StepCase] = []
    for term, size in enumerate(STEP_SIZES):
        for sign in (1, -1):
            for _ in range(run_count):
                cases.append(StepCase(term, sign * size, first_seed + len(cases)))
    return cases


def find_firing_alerts(stream: Stream, **settings: Any) -> list[dict[str, Any]]:
    """Monitor `stream`, and return the first alert of each incident."""
    updates = remwatch.watch(stream.events, **stream.settings, **settings)
    alerts = pa.concat_tables(update.alerts for update in updates)
    return [alert for alert in alerts.to_pylist() if alert["state"] == "firing"]


def compute_delay(alarm_events: Iterable[int], onset: int = STEP_EVENT, horizon: int = HORIZON_EVENTS) -> int | None:
    """Return the number of events from `onset` to the first alarm within `horizon`, or None if there is none."""
    for event in alarm_events:
        if onset <= event < onset + horizon:
            return event - onset + 1
    return None


def format_delays(delays: Sequence[int | None]) -> tuple[str, str]:
    """Format the proportion detected and the median delay, in which a miss counts as infinitely late."""
    detected_proportion = sum(delay is not None for delay in delays) / len(delays)
    median = statistics.median(math.inf if delay is None else delay for delay in delays)
    return f"{detected_proportion:.0%}", "none" if math.isinf(median) else f"{median:,.0f}"


def map_in_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to `items` on all cores."""
    return list(Parallel(n_jobs=-1)(delayed(function)(item) for item in items))
