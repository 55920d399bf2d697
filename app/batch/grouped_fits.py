"""Separate fits by weekday, by hour or between given times, and the change test across them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from remwatch.batch.dataset import ModelDataset
from remwatch.engine import result_tables
from remwatch.engine.data.interval_sets import (
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    WEEKDAY_NAMES,
    IntervalSet,
    WeeklySchedule,
)
from remwatch.engine.data.period import Period
from remwatch.engine.errors import EstimationError, LimitExceededError, SettingsError, format_names
from remwatch.engine.inference.bayes_factor import MAX_SEGMENTS, ChangeTest
from remwatch.engine.inference.fit import fit_period
from remwatch.engine.inference.jobs import Executor, Job
from remwatch.formatting.values import format_timestamp, pluralize_count
from remwatch.modeling.model_inputs import parse_time
from remwatch.progress import track_progress
from remwatch.results import Result

HOURS_PER_DAY = 24


@dataclass(frozen=True)
class GroupResults:
    """The fits of all groups, and the change test across the groups that have an estimate."""

    fits: Result
    tests: Result


@dataclass(frozen=True)
class _Group:
    """The times in `period` that are also in all `interval_sets`."""

    period: Period
    interval_sets: Sequence[IntervalSet] = ()


def fit_groups(dataset: ModelDataset, by: Sequence[str], executor: Executor) -> GroupResults:
    """Fit `dataset` in each of the groups that the setting `by` defines, and test whether the effects differ."""
    groups = _build_groups(dataset, by)
    jobs = []
    for group in groups.values():
        function = partial(fit_period, period=group.period, interval_sets=group.interval_sets)
        jobs.append(Job(group.period.begin, group.period.end, function))
    job_results = track_progress(executor(dataset.history.timeline, jobs), "Fitting groups", len(groups))
    fits = dict(zip(groups, job_results, strict=True))
    successful_fits = {name: fit for name, fit in fits.items() if fit.is_ok}
    failures = [f"{name} ({fit.status})" for name, fit in fits.items() if not fit.is_ok]
    if len(successful_fits) < 2:
        raise EstimationError(f"Fewer than two groups can be fitted. These cannot: {format_names(failures)}.")
    test = ChangeTest(list(successful_fits.values()))

    notes = dataset.build_notes()
    notes.append(f"Tested across {pluralize_count(len(successful_fits), 'group')}: {', '.join(successful_fits)}.")
    if failures:
        notes.append(f"Without an estimate: {', '.join(failures)}.")
    summary = [f"Log Bayes factor of equal against different effects: {test.compute_joint_log_bf():.2f}"]
    table = result_tables.build_group_table(dataset.model, fits)
    periods = [groups[name].period for name in table["group"].to_pylist()]
    table = table.append_column("begin", [[period.begin for period in periods]])
    table = table.append_column("end", [[period.end for period in periods]])
    return GroupResults(
        fits=Result(table, notes, summary, ("begin", "end")),
        tests=Result(result_tables.build_change_test_table(dataset.model, [test]), notes),
    )


def _build_groups(dataset: ModelDataset, by: Sequence[str]) -> dict[str, _Group]:
    """Return the groups of `by`, which is a calendar unit or a list of breakpoints, by name."""
    unit = ",".join(by).lower()
    if unit not in ("weekday", "hour"):
        return _split_at_breakpoints(dataset, by)
    if not dataset.has_datetimes:
        raise SettingsError(f"`by={unit!r}` needs times that are dates, and these times are bare numbers.")
    timezone = dataset.inputs.settings.timezone
    schedules = {}
    if unit == "weekday":
        for day, name in enumerate(WEEKDAY_NAMES):
            schedules[name] = WeeklySchedule.from_weekdays([day], 0, SECONDS_PER_DAY, timezone)
    else:
        all_days = range(len(WEEKDAY_NAMES))
        for hour in range(HOURS_PER_DAY):
            start = hour * SECONDS_PER_HOUR
            schedules[f"{hour:02}:00"] = WeeklySchedule.from_weekdays(
                all_days, start, start + SECONDS_PER_HOUR, timezone
            )
    return {name: _Group(dataset.observation_period, [schedule]) for name, schedule in schedules.items()}


def _split_at_breakpoints(dataset: ModelDataset, texts: Sequence[str]) -> dict[str, _Group]:
    setting_description = "`by`, which takes weekday, hour or times"
    breakpoints = sorted({parse_time(dataset.inputs, text, setting_description) for text in texts})
    if len(breakpoints) >= MAX_SEGMENTS:
        raise LimitExceededError(f"`by` makes {len(breakpoints) + 1:,} groups; the limit is {MAX_SEGMENTS}.")
    period = dataset.observation_period
    inner_breakpoints = [time for time in breakpoints if period.begin < time < period.end]
    groups = {}
    for begin, end in pairwise([period.begin, *inner_breakpoints, period.end]):
        name = f"{format_timestamp(begin, dataset.has_datetimes)} to {format_timestamp(end, dataset.has_datetimes)}"
        groups[name] = _Group(period.get_subperiod(begin, end))
    return groups
