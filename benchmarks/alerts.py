"""The detector's false alarms and detection rates through `watch`, as Markdown tables.

Usage: alerts.py [budget] [sampled] [steps] [rivals] [real] [FILE ...]

Each FILE is a further real stream, with lines of `sender receiver ... time`. The seeds and the onsets differ from those
on which the detector was tuned.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import rivals
from detection import (
    MODELS,
    PAPER_MODEL_NAME,
    STEP_EVENT,
    TRAINING_EVENTS,
    StepCase,
    Stream,
    compute_delay,
    find_firing_alerts,
    format_delays,
    list_step_cases,
    map_in_parallel,
    simulate_step,
    simulate_stream,
)
from measure import DATA_DIRECTORY, SHARED_DIRECTORY, print_table_header, print_table_row

from remwatch.engine.simulation import scenarios

sys.dont_write_bytecode = True
sys.path.append(str(SHARED_DIRECTORY / "tools"))
import plant  # noqa: E402

FIRST_SEED = 100_000
CONSTANT_HISTORY_EVENTS = 44_000
HISTORIES_PER_MODEL = 13
BUDGETS_EVENTS = (100_000, 10_000)
STEP_RUN_COUNT = 40
GRADUAL_RUN_COUNT = 40
CALIBRATION_RUN_COUNT = 100
CALIBRATION_HISTORY_EVENTS = 14_000  # A little longer than a history with a step.

REAL_STREAMS = {
    "EU e-mail": DATA_DIRECTORY / "eu_email" / "email-Eu-core-temporal.txt.gz",
    "EU e-mail, department 1": DATA_DIRECTORY / "eu_email" / "email-Eu-core-temporal-Dept1.txt",
    "Manufacturing": DATA_DIRECTORY / "manufacturing" / "out.radoslaw_email_email",
    "CollegeMsg": DATA_DIRECTORY / "collegemsg" / "CollegeMsg.txt",
}
PLANTED_CHANGE_TYPES = ("scatter", "reply", "hub", "repeat")
PLANTED_ONSETS = (11_000, 16_000, 21_000, 30_000, 38_000)
PLANTED_PROPORTION = 0.25
PLANTED_HORIZON_EVENTS = 2000
SAME_ALERT_DISTANCE_EVENTS = 100


class StepOutcome(NamedTuple):
    """The detection of a simulated step. A `delay` of None is a miss."""

    delay: int | None
    names_correct_effect: bool = False
    onset_error: int = 0


class PlantedChange(NamedTuple):
    """A change of `change_type` that starts after `onset` events."""

    change_type: str
    onset: int


def benchmark_false_alarms(model_names: Iterable[str] = MODELS, **settings: Any) -> None:
    """Count the false alarms on constant histories of each model, under each budget."""

    def count_false_alarms(model_name: str, seed: int) -> list[int]:
        stream = simulate_stream(model_name, CONSTANT_HISTORY_EVENTS, seed)
        return [len(find_firing_alerts(stream, false_alarms_every=budget, **settings)) for budget in BUDGETS_EVENTS]

    print_table_header("Model", "Armed events", "False alarms at 100,000", "Budget", "At 10,000", "Budget")
    seeds = range(FIRST_SEED, FIRST_SEED + HISTORIES_PER_MODEL)
    counts_by_model = {name: map_in_parallel(partial(count_false_alarms, name), seeds) for name in model_names}
    counts_by_model["all"] = list(chain.from_iterable(counts_by_model.values()))
    for name, history_counts in counts_by_model.items():
        armed_event_count = len(history_counts) * (CONSTANT_HISTORY_EVENTS - TRAINING_EVENTS)
        cells = []
        for budget_index, budget in enumerate(BUDGETS_EVENTS):
            cells.append(str(sum(counts[budget_index] for counts in history_counts)))
            cells.append(f"{armed_event_count / budget:.0f}")
        print_table_row(name, f"{armed_event_count:,}", *cells)


def benchmark_sampled_false_alarms() -> None:
    """Count the false alarms of the models whose risk sets can be sampled."""
    model_names = [name for name, case in MODELS.items() if case.settings.get("likelihood") != "choice"]
    benchmark_false_alarms(model_names, sums="sampled")


def benchmark_steps() -> None:
    """Measure the detection of steps in each effect, and of the paper's gradual change."""
    cases = list_step_cases(STEP_RUN_COUNT, FIRST_SEED)
    effects = ["baseline", *scenarios.FORMULA.split(" + ")]
    outcomes_by_step = defaultdict(list)
    all_outcomes = map_in_parallel(_detect_step, cases)
    for case, outcome in zip(cases, all_outcomes, strict=True):
        outcomes_by_step[f"`{effects[case.term]}` {case.size:+}"].append(outcome)
    outcomes_by_step["all"] = all_outcomes
    print_table_header("Step", "Caught", "Median delay", "Right effect", "Median error of the onset")
    for name, outcomes in outcomes_by_step.items():
        detected = [outcome for outcome in outcomes if outcome.delay]
        print_table_row(
            name,
            *format_delays([outcome.delay for outcome in outcomes]),
            f"{statistics.mean(outcome.names_correct_effect for outcome in detected):.0%}",
            f"{statistics.median(outcome.onset_error for outcome in detected):.0f}",
        )
    _report_gradual_change()


def benchmark_rivals() -> None:
    """Compare the detection of steps with that of other detectors, which may use the whole false alarm budget."""
    cases = list_step_cases(STEP_RUN_COUNT, FIRST_SEED)
    seeds = range(2 * FIRST_SEED, 2 * FIRST_SEED + CALIBRATION_RUN_COUNT)
    simulate_constant = partial(simulate_stream, PAPER_MODEL_NAME, CALIBRATION_HISTORY_EVENTS)
    max_false_alarms = CALIBRATION_RUN_COUNT * (CALIBRATION_HISTORY_EVENTS - TRAINING_EVENTS) / 100_000
    print_table_header("Detector", f"False alarms, of {max_false_alarms:.0f} allowed", "Caught", "Median delay")

    false_alarm_count = sum(map_in_parallel(lambda seed: len(find_firing_alerts(simulate_constant(seed))), seeds))
    delays = [outcome.delay for outcome in map_in_parallel(_detect_step, cases)]
    print_table_row("remwatch", false_alarm_count, *format_delays(delays))

    constant_signals = map_in_parallel(lambda seed: rivals.extract_signals(simulate_constant(seed)), seeds)
    step_signals = map_in_parallel(lambda case: rivals.extract_signals(simulate_step(case)), cases)
    for name in rivals.RIVALS:
        strictness, false_alarm_count = rivals.calibrate_strictness(name, constant_signals, max_false_alarms)
        incident_events = map_in_parallel(partial(rivals.find_incident_events, name, strictness), step_signals)
        delays = [compute_delay(events) for events in incident_events]
        print_table_row(name, false_alarm_count, *format_delays(delays))


def benchmark_real_streams(paths_by_name: Mapping[str, Path] = REAL_STREAMS) -> None:
    """Count the incidents in real streams, and measure the detection of changes planted in them."""
    print_table_header("Stream", "Events", "Incidents", "Per 100,000", *PLANTED_CHANGE_TYPES, "Caught", "Median delay")
    all_delays = []
    incident_lines = []
    for name, path in paths_by_name.items():
        event_count = len(plant.read(path))
        onsets = [onset for onset in PLANTED_ONSETS if onset + PLANTED_HORIZON_EVENTS <= event_count]
        changes = [PlantedChange(change_type, onset) for change_type in PLANTED_CHANGE_TYPES for onset in onsets]
        no_change = PlantedChange("none", event_count)
        original_alerts, *planted_alerts = map_in_parallel(partial(_watch_planted, path), [no_change, *changes])

        delays = {}
        for change, alerts in zip(changes, planted_alerts, strict=True):
            new_events = [alert["event"] for alert in alerts if not _is_raised_anyway(alert, original_alerts)]
            delays[change] = compute_delay(new_events, change.onset + 1, PLANTED_HORIZON_EVENTS)
        cells = [f"{event_count:,}", len(original_alerts), f"{len(original_alerts) / event_count * 100_000:.1f}"]
        for change_type in PLANTED_CHANGE_TYPES:
            detected_count = sum(delays[PlantedChange(change_type, onset)] is not None for onset in onsets)
            cells.append(f"{detected_count} of {len(onsets)}")
        print_table_row(name, *cells, *format_delays(list(delays.values()) or [None]))
        all_delays += delays.values()
        incident_lines += [f"- {name}, event {alert['event']:,}: {alert['message']}" for alert in original_alerts]
    print_table_row("all", "", "", "", *("" for _ in PLANTED_CHANGE_TYPES), *format_delays(all_delays or [None]))
    print("", *incident_lines, sep="\n")


def _detect_step(case: StepCase) -> StepOutcome:
    alerts = [alert for alert in find_firing_alerts(simulate_step(case)) if alert["event"] >= STEP_EVENT]
    delay = compute_delay(alert["event"] for alert in alerts)
    if delay is None:
        return StepOutcome(None)
    first_alert = alerts[0]
    expected_direction = "up" if case.size > 0 else "down"
    is_correct = first_alert["term"] == case.term and first_alert["direction"] == expected_direction
    return StepOutcome(delay, is_correct, abs(first_alert["onset_event"] - STEP_EVENT))


def _report_gradual_change() -> None:
    def watch_gradual_change(seed: int) -> list[dict[str, Any]]:
        return find_firing_alerts(simulate_stream(PAPER_MODEL_NAME, 10_000, seed, scenario="gradual"))

    seeds = range(FIRST_SEED, FIRST_SEED + GRADUAL_RUN_COUNT)
    detected_runs = [alerts for alerts in map_in_parallel(watch_gradual_change, seeds) if alerts]
    median_time = statistics.median(alerts[0]["time"] for alerts in detected_runs)
    median_event = statistics.median(alerts[0]["event"] for alerts in detected_runs)
    mean_incident_count = statistics.mean(map(len, detected_runs))
    print(
        f"\nGradual: {len(detected_runs)} of {GRADUAL_RUN_COUNT} caught, at time {median_time:,.0f} "
        f"(event {median_event:,.0f}) in the median,\n"
        f"as {mean_incident_count:.2f} incidents each. The change is half done at time 12,500."
    )


def _watch_planted(path: Path, change: PlantedChange) -> list[dict[str, Any]]:
    events = plant.read(path)[: change.onset + PLANTED_HORIZON_EVENTS + SAME_ALERT_DISTANCE_EVENTS]
    onset = min(change.onset, len(events))
    rows = plant.plant(events, change.change_type, onset, PLANTED_PROPORTION, seed=change.onset)
    table = pa.table(list(zip(*rows, strict=True)), ["time", "sender", "receiver"])
    return find_firing_alerts(Stream(table))


def _is_raised_anyway(alert: Mapping[str, Any], original_alerts: Iterable[Mapping[str, Any]]) -> bool:
    """Return whether the stream without the planted change raises an alert at about the same event."""
    return any(abs(alert["event"] - original["event"]) <= SAME_ALERT_DISTANCE_EVENTS for original in original_alerts)


def main() -> None:
    """Run the benchmarks and the files that the arguments name, or all benchmarks."""
    benchmarks = {
        "budget": benchmark_false_alarms,
        "sampled": benchmark_sampled_false_alarms,
        "steps": benchmark_steps,
        "rivals": benchmark_rivals,
        "real": benchmark_real_streams,
    }
    arguments = sys.argv[1:] or list(benchmarks)
    paths_by_name = {Path(argument).stem: Path(argument) for argument in arguments if argument not in benchmarks}
    if paths_by_name:
        benchmark_real_streams(paths_by_name)
    for name in arguments:
        if name in benchmarks:
            benchmarks[name]()
            print()


if __name__ == "__main__":
    main()
