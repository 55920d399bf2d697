"""The batch analyses. Their keyword arguments are the command line's options, as in `min_width="1h"`."""

from typing import Unpack, overload

import pyarrow as pa

from remwatch.batch.analyses import run_analysis, run_check, run_fit, run_test, run_windows
from remwatch.batch.analysis_result import Analysis
from remwatch.batch.check_results import Checks
from remwatch.batch.statistic_export import export_statistics
from remwatch.connectors.formats.table_reader import TableSource
from remwatch.results import Result
from remwatch.settings._generated_keywords import (
    AnalysisKeywords,
    CheckKeywords,
    FitKeywords,
    StatsKeywords,
    TestKeywords,
    TimeLike,
    WindowKeywords,
)
from remwatch.settings.analyses import (
    AnalysisSettings,
    CheckSettings,
    FitSettings,
    StatsSettings,
    TestSettings,
    WindowSettings,
)
from remwatch.settings.base import document_settings


@document_settings(FitSettings)
def fit(events: TableSource, model: str | None = None, **settings: Unpack[FitKeywords]) -> Result:
    """Fit `model` to the whole observation period of `events`, or to each group of `by`.

    Args:
        events: A file, a store, or a table in memory. A store also saves the result.
        model: The formula. The default depends on the type of network.
        **settings: The settings listed below.

    Returns:
        One row per effect, or per group and effect, with its estimate and standard error.

    Raises:
        EstimationError: If the whole period has no estimate, or fewer than two groups have one.

    Example:
        >>> import remwatch
        >>> simulation = remwatch.simulate(events=500, seed=1)
        >>> result = remwatch.fit(simulation, "send('z') + inertia()", actors=simulation.actors)
        >>> result.table["effect"].to_pylist()
        ['baseline', "send('z')", 'inertia()']
    """
    return run_fit(events, FitSettings.from_keywords(model=model, **settings))


@document_settings(TestSettings)
def test(events: TableSource, model: str | None = None, **settings: Unpack[TestKeywords]) -> Result:
    """Test constant against changing effects of `model` in `events`, jointly and for each effect.

    Args:
        events: A file, a store, or a table in memory. A store also saves the result.
        model: The formula. The default depends on the type of network.
        **settings: The settings listed below.

    Returns:
        For each number of segments `k`, one row for the joint test and one per effect. A negative `log_bf` favours
        change.

    Example:
        >>> import remwatch
        >>> simulation = remwatch.simulate("step", step_term=0, step_size=1.0, events=1000, seed=1)
        >>> result = remwatch.test(simulation, simulation.model, actors=simulation.actors, k=2)
        >>> result.table["log_bf"][0].as_py() < 0
        True
    """
    return run_test(events, TestSettings.from_keywords(model=model, **settings))


@document_settings(WindowSettings)
def windows(events: TableSource, model: str | None = None, **settings: Unpack[WindowKeywords]) -> Result:
    """Fit `model` to moving windows of `events` of one `width`, or to data-driven windows of at least `min_width`.

    Args:
        events: A file, a store, or a table in memory. A store also saves the result.
        model: The formula. The default depends on the type of network.
        **settings: The settings listed below.

    Returns:
        One row per window and effect. The column `status` says why a window has no estimate.

    Example:
        >>> import remwatch
        >>> simulation = remwatch.simulate(events=1000, seed=1)
        >>> result = remwatch.windows(simulation, "inertia()", width=1000, overlap=0, begin=0, end=2000)
        >>> result.table.select(["begin", "end", "effect"]).to_pylist()[1]
        {'begin': 0.0, 'end': 1000.0, 'effect': 'inertia()'}
    """
    return run_windows(events, WindowSettings.from_keywords(model=model, **settings))


@document_settings(AnalysisSettings)
def analyze(events: TableSource, model: str | None = None, **settings: Unpack[AnalysisKeywords]) -> Analysis:
    """Run all analyses of `model` on `events`. With `out`, also write an HTML report.

    Args:
        events: A file, a store, or a table in memory. A store also saves the results.
        model: The formula. The default depends on the type of network.
        **settings: The settings listed below.

    Returns:
        The fit, its checks, the change tests, the moving and data-driven windows, and the change points.

    Raises:
        EstimationError: If the whole period has no estimate.

    Example:
        >>> import remwatch
        >>> simulation = remwatch.simulate(events=1000, seed=1)
        >>> analysis = remwatch.analyze(simulation, "inertia()", width=1000, min_width=1000, k=2, simulations=0)
        >>> list(analysis.series)
        ['width 1000', 'data-driven from 1000']
    """
    return run_analysis(events, AnalysisSettings.from_keywords(model=model, **settings))


@document_settings(CheckSettings)
def check(events: TableSource, model: str | None = None, **settings: Unpack[CheckKeywords]) -> Checks:
    """Check `events`, and how well `model` predicts and reproduces them. With `out`, also write an HTML report.

    Args:
        events: A file, a store, or a table in memory.
        model: The formula. The default depends on the type of network.
        **settings: The settings listed below.

    Returns:
        One row per check. If the model cannot be fitted, only the data are checked.

    Example:
        >>> import remwatch
        >>> checks = remwatch.check(remwatch.simulate(events=500, seed=1), "inertia()", simulations=2)
        >>> checks.table["section"].unique().to_pylist()
        ['data', 'prediction', 'residuals', 'simulation', 'actors']
    """
    return run_check(events, CheckSettings.from_keywords(model=model, **settings))


@overload
def stats(
    events: TableSource, model: str | None = None, *, at: TimeLike, **settings: Unpack[StatsKeywords]
) -> Result: ...
@overload
def stats(events: TableSource, model: str | None = None, **settings: Unpack[StatsKeywords]) -> pa.RecordBatchReader: ...
@document_settings(StatsSettings)
def stats(
    events: TableSource, model: str | None = None, *, at: TimeLike | None = None, **settings: Unpack[StatsKeywords]
) -> Result | pa.RecordBatchReader:
    """Compute the statistics of `model` from `events`, at the time `at` or at every event.

    Args:
        events: A file, a store, or a table in memory. A store also saves the statistics at a time.
        model: The formula. The default depends on the type of network.
        at: The time. Only earlier events count.
        **settings: The settings listed below.

    Returns:
        With `at`, one row per dyad whose actors have interacted. Without it, a reader that yields one row per event
        and dyad at risk.

    Example:
        >>> import remwatch
        >>> simulation = remwatch.simulate(events=100, seed=1)
        >>> result = remwatch.stats(simulation, "inertia()", at=1_000_000)
        >>> sum(result.table["inertia()"].to_pylist())
        100.0
    """
    return export_statistics(events, StatsSettings.from_keywords(model=model, at=at, **settings))
