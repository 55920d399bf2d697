"""The batch analyses: each loads a dataset, computes its result, and saves it if the source is a store."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import pyarrow as pa

from remwatch.batch.analysis_result import Analysis
from remwatch.batch.check_results import Checks
from remwatch.batch.dataset import ModelDataset
from remwatch.batch.grouped_fits import GroupResults, fit_groups
from remwatch.batch.model_checks import run_checks
from remwatch.batch.persistence import (
    build_batch_key,
    build_change_test_rows,
    build_estimate_rows,
    format_adaptive_series_name,
    format_moving_series_name,
    save_result,
)
from remwatch.connectors.formats.table_reader import TableSource
from remwatch.distributed.job_partitioning import PartitioningExecutor, open_executor
from remwatch.engine import result_tables
from remwatch.engine.detection.base import AlertPolicy, StreamUpdate
from remwatch.engine.detection.scan_detector import ScanDetector
from remwatch.engine.errors import DataError, EstimationError, SettingsError
from remwatch.engine.inference.adaptive_windows import fit_adaptive_windows, list_window_centers
from remwatch.engine.inference.bayes_factor import run_change_tests
from remwatch.engine.inference.fit import Fit
from remwatch.engine.inference.jobs import Executor, run_on_threads
from remwatch.engine.inference.likelihood import build_likelihood
from remwatch.engine.inference.moving_windows import (
    MovingWindowFitter,
    check_window_limit,
    choose_default_width,
    round_width,
)
from remwatch.formatting.datetime_columns import add_datetime_columns
from remwatch.formatting.values import format_duration, pluralize_count
from remwatch.modeling.alert_policy import build_alert_policy, build_alert_table, get_alert_conditions
from remwatch.modeling.validation import require_datetimes
from remwatch.progress import show_progress, track_progress
from remwatch.results import Result
from remwatch.settings.analyses import AnalysisSettings, CheckSettings, FitSettings, TestSettings, WindowSettings
from remwatch.sql.runs import GROUPS_SERIES, WHOLE_PERIOD_SERIES

if TYPE_CHECKING:
    from remwatch.distributed.dask_executor import DaskExecutor

# The default widths of `analyze` are the length of the observation period divided by these numbers.
MOVING_WIDTH_DIVISORS = (10, 30)
MIN_WIDTH_DIVISOR = 15


def run_fit(source: TableSource, settings: FitSettings) -> Result:
    """Fit the model of `settings` to the events of `source`, as a whole or in groups."""
    dataset = ModelDataset.load(source, settings, "all", needs_rows=False, has_many_windows=bool(settings.by))
    if settings.by:
        groups = fit_groups(dataset, settings.by, run_on_threads)
        return _save_groups(groups.fits, dataset, "fit", settings.by, groups)
    result = _build_fit_result(dataset, _fit_whole_period(dataset))
    estimates = build_estimate_rows(dataset, WHOLE_PERIOD_SERIES, result.table)
    return save_result(result, dataset, "fit", {}, estimates=[estimates])


def run_test(source: TableSource, settings: TestSettings) -> Result:
    """Test whether the effects differ between the segments or the groups of `source` that `settings` define."""
    if settings.by and "k" in settings.model_fields_set:
        raise SettingsError("Give either `k` or `by`, not both.")
    with open_executor(settings.scheduler) as cluster:  # before loading, so that a wrong address fails at once
        dataset = ModelDataset.load(source, settings, "seen", needs_rows=False, has_many_windows=bool(settings.by))
        executor = create_job_executor(dataset, cluster)
        if settings.by:
            groups = fit_groups(dataset, settings.by, executor)
            return _save_groups(groups.tests, dataset, "test", settings.by, groups)
        result = compute_change_tests(dataset, settings.k, executor)
    tests = build_change_test_rows(dataset, result.table)
    return save_result(result, dataset, "test", {"k": settings.k}, tests=[tests])


def run_windows(source: TableSource, settings: WindowSettings) -> Result:
    """Fit the moving or data-driven windows of `settings` to the events of `source`."""
    if settings.width and settings.min_width:
        raise SettingsError("Give either `width` or `min_width`, not both.")
    with open_executor(settings.scheduler) as cluster:
        dataset = ModelDataset.load(source, settings, "seen", needs_rows=False, has_many_windows=True)
        executor = create_job_executor(dataset, cluster)
        if settings.min_width:
            result = compute_adaptive_windows(dataset, settings.min_width, executor)
            series = format_adaptive_series_name(dataset, settings.min_width)
            options = {"min_width": str(settings.min_width)}
        else:
            width = settings.width or choose_default_width(dataset.history)
            if not width:
                raise DataError("The period has no length, so it has no windows.")
            result = compute_moving_windows(dataset, width, settings.overlap, executor)
            series = format_moving_series_name(dataset, width)
            options = {"width": str(width), "overlap": str(settings.overlap)}
    estimates = build_estimate_rows(dataset, series, result.table)
    return save_result(result, dataset, "windows", options, estimates=[estimates])


def run_check(source: TableSource, settings: CheckSettings) -> Checks:
    """Check the events of `source` and the model of `settings`, and write the report if `out` is set."""
    from remwatch.batch.analysis_report import write_check_report  # Plotly is slow to import.
    from remwatch.plotting.html_report import check_writable

    if settings.out:
        check_writable(settings.out)
    dataset = ModelDataset.load(source, settings, "all", strict=False)
    checks = run_checks(dataset, dataset.fit_model(), settings.simulations, settings.seed)
    if settings.out:
        write_check_report(dataset, checks, settings.out)
    return checks


def run_analysis(source: TableSource, settings: AnalysisSettings) -> Analysis:
    """Run all analyses on `source` with `settings`, and write the report if `out` is set."""
    from remwatch.batch.analysis_report import write_analysis_report  # Plotly is slow to import.
    from remwatch.plotting.html_report import check_writable

    if settings.out:
        check_writable(settings.out)
    with open_executor(settings.scheduler) as cluster:
        dataset = ModelDataset.load(source, settings, "seen")
        executor = create_job_executor(dataset, cluster)
        policy = build_alert_policy(settings, dataset.inputs, dataset.model)
        require_datetimes(dataset.model, dataset.has_datetimes, policy.quiet_intervals)
        fit = _fit_whole_period(dataset)
        period_length = float(dataset.observation_period.length)
        min_width = settings.min_width or round_width(period_length / MIN_WIDTH_DIVISOR)
        adaptive = compute_adaptive_windows(dataset, min_width, executor)
        widths = settings.width or [round_width(period_length / divisor) for divisor in MOVING_WIDTH_DIVISORS]
        windows = {
            width: compute_moving_windows(dataset, width, settings.overlap, executor)
            for width in sorted(widths, reverse=True)
        }
        tests = compute_change_tests(dataset, settings.k, executor)
    checks = run_checks(dataset, fit, settings.simulations, settings.seed)
    alert_conditions = get_alert_conditions(settings, policy)
    analysis = Analysis(
        dataset=dataset,
        fit=_build_fit_result(dataset, fit),
        tests=tests,
        windows=windows,
        min_width=min_width,
        adaptive=adaptive,
        checks=checks,
        change_points=_detect_change_points(dataset, policy, alert_conditions),
    )
    if settings.out:
        write_analysis_report(analysis, settings.out)
    return _save_analysis(analysis, settings, alert_conditions)


def create_job_executor(dataset: ModelDataset, cluster: DaskExecutor | None) -> Executor:
    """Return an executor for jobs on the history of `dataset`, which runs them on `cluster` or on local threads."""
    if cluster is None:
        return run_on_threads
    return PartitioningExecutor(cluster, dataset.events, dataset.population, dataset.inputs.begin, dataset.inputs.end)


def compute_change_tests(dataset: ModelDataset, segment_counts: Sequence[int], executor: Executor) -> Result:
    """Run one change test on `dataset` for each of the `segment_counts`."""
    tests = run_change_tests(dataset.history.timeline, dataset.observation_period, segment_counts, executor)
    finished_tests = list(track_progress(tests, "Testing", len(segment_counts)))
    return Result(result_tables.build_change_test_table(dataset.model, finished_tests), dataset.build_notes())


def compute_moving_windows(dataset: ModelDataset, width: Fraction, overlap: Fraction, executor: Executor) -> Result:
    """Fit windows of `width` to `dataset`, of which each shares the proportion `overlap` with the next."""
    period = dataset.observation_period
    fitter = MovingWindowFitter(dataset.history.timeline, period.begin, width, overlap)
    window_count = fitter.count_windows_covering(period)
    check_window_limit(window_count)
    windows = fitter.fit_windows(window_count, period, executor)
    fitted_windows = list(track_progress(windows, "Fitting windows", window_count))
    note = f"Windows of {format_duration(width, dataset.has_datetimes)}, each sharing {overlap} with the next."
    return _build_series_result(dataset, result_tables.build_window_table(dataset.model, fitted_windows), note)


def compute_adaptive_windows(dataset: ModelDataset, min_width: Fraction, executor: Executor) -> Result:
    """Fit data-driven windows of at least `min_width` to `dataset`."""
    period = dataset.observation_period
    window_count = len(list_window_centers(period, min_width))
    windows = fit_adaptive_windows(dataset.history.timeline, period, min_width, executor)
    fitted_windows = list(track_progress(windows, "Choosing widths", window_count))
    estimated_windows = [window for window in fitted_windows if window.fit.is_ok]
    unstable_count = sum(window.is_unstable for window in estimated_windows)
    note = (
        f"Data-driven widths from {format_duration(min_width, dataset.has_datetimes)}. In {unstable_count:,} "
        f"of the {len(estimated_windows):,} windows with an estimate, the effects still change (BF < 1/10)."
    )
    return _build_series_result(dataset, result_tables.build_adaptive_window_table(dataset.model, fitted_windows), note)


def _build_series_result(dataset: ModelDataset, table: pa.Table, note: str) -> Result:
    notes = [*dataset.build_notes(), note]
    return Result(add_datetime_columns(table, dataset.has_datetimes), notes, period=dataset.observation_period)


def _fit_whole_period(dataset: ModelDataset) -> Fit:
    fit = dataset.fit_model()
    if not fit.is_ok:
        raise EstimationError(f"The model cannot be fitted: {fit.status}. {fit.advice}")
    return fit


def _build_fit_result(dataset: ModelDataset, fit: Fit) -> Result:
    model = dataset.model
    null_loglik = build_likelihood(dataset.history.timeline, dataset.observation_period).compute_null_loglik()
    table = result_tables.build_fit_table(model, fit, null_loglik)
    null_deviance, deviance, aic, aicc, bic = (
        table[name][0].as_py() or math.nan for name in result_tables.FIT_CRITERION_COLUMNS
    )
    summary = [
        f"Log-likelihood {fit.loglik:.3f}, on {pluralize_count(fit.event_count, 'event')}",
        f"Null deviance {null_deviance:.3f} on {fit.event_count - model.has_baseline} degrees of freedom",
        f"Residual deviance {deviance:.3f} on {fit.event_count - len(model.effects)} degrees of freedom",
        f"AIC {aic:.3f}  AICc {aicc:.3f}  BIC {bic:.3f}",
    ]
    return Result(table, dataset.build_notes(), summary, ("loglik", "events", *result_tables.FIT_CRITERION_COLUMNS))


def _detect_change_points(dataset: ModelDataset, policy: AlertPolicy, alert_conditions: dict[str, object]) -> Result:
    with show_progress("Looking for change points"):
        detector = ScanDetector(dataset.history, policy)
        alerts = detector.process_update(StreamUpdate(has_datetimes=dataset.has_datetimes))
    stream_id = dataset.origin.stream_id if dataset.origin else None
    run_key = stream_id, dataset.model.formula, build_batch_key(dataset) | alert_conditions
    table = build_alert_table(alerts, dataset.has_datetimes, dataset.inputs.settings.timezone, run_key)
    return Result(add_datetime_columns(table, dataset.has_datetimes), dataset.build_notes())


def _save_groups(
    result: Result, dataset: ModelDataset, command: str, by: Sequence[str], groups: GroupResults
) -> Result:
    """Save both the fits and the test in `groups`, and return `result`, which is one of the two, with its run."""
    estimates = build_estimate_rows(dataset, GROUPS_SERIES, groups.fits.table)
    tests = build_change_test_rows(dataset, groups.tests.table)
    return save_result(result, dataset, command, {"by": by}, estimates=[estimates], tests=[tests])


def _save_analysis(analysis: Analysis, settings: AnalysisSettings, alert_conditions: dict[str, object]) -> Analysis:
    dataset = analysis.dataset
    # The key omits default widths, so that a rerun on a longer log replaces this run although they have grown.
    options = {
        "k": settings.k,
        "width": [str(width) for width in sorted(set(settings.width))],
        "overlap": str(settings.overlap),
        "min_width": str(settings.min_width) if settings.min_width else None,
        **alert_conditions,
    }
    series = {WHOLE_PERIOD_SERIES: analysis.fit.table} | analysis.series
    saved_fit = save_result(
        analysis.fit,
        dataset,
        "analyze",
        options,
        estimates=[build_estimate_rows(dataset, name, table) for name, table in series.items()],
        tests=[build_change_test_rows(dataset, analysis.tests.table)],
        alerts=[analysis.change_points.table.select(result_tables.ALERT_SCHEMA.names)],
    )
    return replace(analysis, fit=saved_fit)
