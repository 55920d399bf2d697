"""Other change detectors, each calibrated to the false alarm budget on the same constant histories."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from detection import TRAINING_EVENTS, Stream, map_in_parallel
from river import drift

import remwatch
from remwatch.batch.dataset import ModelDataset
from remwatch.settings.analyses import ModelSettings

STANDARDIZATION_EVENTS = slice(1000, TRAINING_EVENTS)
INCIDENT_LENGTH_EVENTS = 3000  # Alarms within this many events count as one incident.
BISECTION_STEP_COUNT = 7


class Signals(NamedTuple):
    """The inputs of the other detectors. The arrays have one row per event, and are standardized before arming."""

    waiting_times: np.ndarray
    statistics: np.ndarray
    window_tests: list[tuple[int, float]]  # Each window's last event, and its joint log Bayes factor.


def extract_signals(stream: Stream) -> Signals:
    """Compute the waiting times, the observed statistics and the window tests of `stream`."""
    times = stream.events["time"].to_numpy()
    dataset = ModelDataset.load(stream.events, ModelSettings.from_keywords(**stream.settings), "seen")
    columns = np.column_stack([np.diff(times, prepend=0), dataset.history.timeline.observed[:]])
    reference_rows = columns[STANDARDIZATION_EVENTS]
    columns = (columns - reference_rows.mean(axis=0)) / reference_rows.std(axis=0)

    updates = remwatch.watch(stream.events, rule="plain", **stream.settings)
    tests = pa.concat_tables(update.tests for update in updates if not update.provisional)
    window_tests = []
    for row in tests.to_pylist():
        if row["term"] is None:
            window_tests.append((int(times.searchsorted(row["end"])), row["log_bf"] or 0.0))
    return Signals(columns[:, :1], columns[:, 1:], window_tests)


def _run_plain_rule(signals: Signals, strictness: float) -> list[int]:
    return [event for event, log_bf in signals.window_tests if log_bf < 40 - 60 * strictness]


def _run_river_detector(
    create_detector: Callable[[float], Any], signal_name: str, signals: Signals, strictness: float
) -> list[int]:
    alarm_events = []
    for column in getattr(signals, signal_name)[STANDARDIZATION_EVENTS.start :].T:
        detector = create_detector(strictness)
        for event, value in enumerate(column.tolist(), STANDARDIZATION_EVENTS.start + 1):
            detector.update(value)
            if detector.drift_detected:
                alarm_events.append(event)
    return alarm_events


def _create_adwin(strictness: float) -> Any:
    return drift.ADWIN(delta=10 ** (-12 * strictness**2))


def _create_page_hinkley(strictness: float) -> Any:
    """Create a detector whose drift allowance is half of a typical step of 0.2 standard deviations."""
    return drift.PageHinkley(delta=0.1, threshold=20 * 20**strictness)


# Each maps signals and a strictness between 0 and 1 to the events at which it raises an alarm.
RIVALS: dict[str, Callable[[Signals, float], list[int]]] = {
    "Plain rule": _run_plain_rule,
    "ADWIN on the rate": partial(_run_river_detector, _create_adwin, "waiting_times"),
    "ADWIN on the statistics": partial(_run_river_detector, _create_adwin, "statistics"),
    "Page-Hinkley on the rate": partial(_run_river_detector, _create_page_hinkley, "waiting_times"),
    "Page-Hinkley on the statistics": partial(_run_river_detector, _create_page_hinkley, "statistics"),
}


def find_incident_events(name: str, strictness: float, signals: Signals) -> list[int]:
    """Return the event of the first alarm of each incident that the detector `name` raises once armed."""
    incident_events: list[int] = []
    for event in sorted(RIVALS[name](signals, strictness)):
        is_new_incident = not incident_events or event > incident_events[-1] + INCIDENT_LENGTH_EVENTS
        if event >= TRAINING_EVENTS and is_new_incident:
            incident_events.append(event)
    return incident_events


def calibrate_strictness(name: str, constant_signals: Sequence[Signals], max_false_alarms: float) -> tuple[float, int]:
    """Return the lowest strictness with at most `max_false_alarms` on `constant_signals`, and their number."""

    def count_false_alarms(strictness: float) -> int:
        return sum(map(len, map_in_parallel(partial(find_incident_events, name, strictness), constant_signals)))

    low = 0.0
    high = 1.0
    count_at_high = None
    for _ in range(BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        count = count_false_alarms(middle)
        if count <= max_false_alarms:
            high = middle
            count_at_high = count
        else:
            low = middle
    if count_at_high is None:
        count_at_high = count_false_alarms(high)
    return high, count_at_high
