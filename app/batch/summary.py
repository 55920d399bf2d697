"""Sentences that summarize an analysis and its model checks."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from remwatch.batch.check_results import Checks
from remwatch.batch.data_checks import Check
from remwatch.batch.dataset import ModelDataset
from remwatch.engine.detection.scan_detector import TRAINING_EVENTS
from remwatch.engine.inference.bayes_factor import LOG_BF_CHANGE_THRESHOLD
from remwatch.engine.inference.fit import Z_95
from remwatch.engine.result_tables import JOINT_EFFECT_LABEL
from remwatch.formatting.incident_summary import group_incidents
from remwatch.formatting.values import format_as_clause, format_page_timestamp, pluralize_count
from remwatch.results import Result
from remwatch.sql.database import Row

MAX_DESCRIBED_CHANGE_POINTS = 5
MAX_DESCRIBED_EFFECTS = 3  # The number of effects that get a sentence each.


def summarize_results(
    dataset: ModelDataset, fit: Result, tests: Result, windows: Mapping[Fraction, Result], change_points: Result
) -> list[str]:
    """Describe the change `tests`, the `change_points` and the clearest effects in `fit`.

    The range of a changing effect is taken from the moving `windows`, which are keyed by width.
    """
    return [
        *_describe_tests(dataset, tests, windows),
        *_describe_change_points(dataset, change_points),
        *_describe_clearest_effects(dataset, fit),
    ]


def summarize_checks(checks: Checks) -> list[str]:
    """Describe the outcome of each section of `checks`."""
    sentences = []
    for section in checks.sections:
        if not section.checks:
            sentences.append(f"{section.name.capitalize()}: {section.explanation}")
    checks_by_section = {section.name: section.checks for section in checks.sections}
    if checks_by_section.get("prediction"):
        log_score = checks_by_section["prediction"][0]
        comparison = "better" if log_score.value > log_score.expected else "no better"
        sentences.append(f"The model predicts who interacts {comparison} than past frequency alone.")
    if checks_by_section.get("residuals"):
        failed_names = _join_failed_checks(checks_by_section["residuals"])
        if failed_names:
            sentences.append(f"In part of the period, it misses the effect of {failed_names}.")
        else:
            sentences.append("Its effects hold throughout the period.")
    if checks_by_section.get("simulation"):
        failed_names = _join_failed_checks(checks_by_section["simulation"])
        if failed_names:
            sentences.append(f"It does not reproduce these patterns: {failed_names}.")
        else:
            sentences.append("It reproduces each pattern that was checked.")
    return sentences


def _join_failed_checks(checks: Sequence[Check]) -> str:
    return ", ".join(check.name for check in checks if check.value < check.low or check.value > check.high)


def _describe_change_points(dataset: ModelDataset, change_points: Result) -> Iterator[str]:
    incidents = group_incidents(change_points.table.to_pylist())
    if not incidents:
        if len(dataset.events) > TRAINING_EVENTS:
            yield f"The detector finds no change point after the first {TRAINING_EVENTS:,} events."
        return
    by_evidence = sorted(incidents, key=lambda incident: incident.latest_alert["log_bf"])
    clearest_ordinals = {incident.ordinal for incident in by_evidence[:MAX_DESCRIBED_CHANGE_POINTS]}
    introduction = f"The history has {pluralize_count(len(incidents), 'change point')}"
    if len(clearest_ordinals) < len(incidents):
        introduction += f", of which the clearest {len(clearest_ordinals)} are"
    yield f"{introduction}:"
    for incident in incidents:
        if incident.ordinal in clearest_ordinals:
            yield incident.latest_alert["message"]


def _describe_clearest_effects(dataset: ModelDataset, fit: Result) -> Iterator[str]:
    """Describe the effects whose 95% intervals exclude zero, in order of decreasing |z|."""
    term_rows = []
    for row, meaning in zip(fit.table.to_pylist(), dataset.model.meanings, strict=True):
        if row["term"]:
            term_rows.append(row | {"meaning": meaning})
    significant_rows = [row for row in term_rows if abs(row["z"] or 0) > Z_95]
    significant_rows.sort(key=lambda row: -abs(row["z"]))
    for row in significant_rows[:MAX_DESCRIBED_EFFECTS]:
        if row["z"] > 0:
            claim = row["meaning"].removesuffix(".")
        else:
            claim = f'The reverse of "{format_as_clause(row["meaning"])}" holds'
        yield f"{claim}: over the whole period, {row['effect']} is {row['estimate']:.3g}."
    other_effects = [row["effect"] for row in significant_rows[MAX_DESCRIBED_EFFECTS:]]
    if other_effects:
        yield f"Also clearly not zero: {', '.join(other_effects)}."
    if term_rows and not significant_rows:
        yield "Over the whole period, no effect differs clearly from zero."


def _describe_effect_range(dataset: ModelDataset, windows: Mapping[Fraction, Result], effect: str) -> Iterator[str]:
    """Describe the extremes of `effect` in the widest windows, ranked by confidence bound to skip imprecise ones."""
    if not windows:
        return
    widest_windows = windows[max(windows)]
    rows = [row for row in widest_windows.table.to_pylist() if row["effect"] == effect and row["status"] == "ok"]
    if not rows:
        return

    def describe_window(row: Row) -> str:
        midpoint = (row["begin"] + row["end"]) / 2
        return f"{row['estimate']:.3g} (around {format_page_timestamp(midpoint, dataset.has_datetimes)})"

    highest = max(rows, key=lambda row: row["estimate"] - Z_95 * row["se"])
    lowest = min(rows, key=lambda row: row["estimate"] + Z_95 * row["se"])
    if lowest["estimate"] < highest["estimate"]:
        yield f"{effect} ranges from {describe_window(lowest)} to {describe_window(highest)}."


def _describe_tests(dataset: ModelDataset, tests: Result, windows: Mapping[Fraction, Result]) -> Iterator[str]:
    rows = [row for row in tests.table.to_pylist() if row["log_bf"] is not None]
    joint_rows = [row for row in rows if row["effect"] == JOINT_EFFECT_LABEL]
    if not joint_rows:
        yield "Whether the effects change could not be tested: some segment of every test has no estimate."
        return
    strongest = min(joint_rows, key=lambda row: row["log_bf"])
    evidence = f"the lowest log Bayes factor is {strongest['log_bf']:,.1f}, with {strongest['k']} segments"
    changing_test_count = sum(row["log_bf"] < LOG_BF_CHANGE_THRESHOLD for row in joint_rows)
    if changing_test_count:
        yield f"The effects change over time, by {changing_test_count} of {len(joint_rows)} tests: {evidence}."
    elif strongest["log_bf"] > -LOG_BF_CHANGE_THRESHOLD:
        yield f"The effects look constant: {evidence}."
    else:
        yield f"The data do not settle whether the effects change: {evidence}."

    changing_rows = [
        row for row in rows if row["effect"] != JOINT_EFFECT_LABEL and row["log_bf"] < LOG_BF_CHANGE_THRESHOLD
    ]
    changing_rows.sort(key=lambda row: row["log_bf"])
    changing_effects = list(dict.fromkeys(row["effect"] for row in changing_rows))
    if not changing_effects:
        return
    if changing_test_count:
        introduction = "Tested one by one, these change"
    else:
        introduction = "Tested alone, these may change all the same"
    yield f"{introduction}, the clearest first: {', '.join(changing_effects)}."
    for effect in changing_effects[:MAX_DESCRIBED_EFFECTS]:
        yield from _describe_effect_range(dataset, windows, effect)
