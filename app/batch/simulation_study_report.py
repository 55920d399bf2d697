"""The HTML report of the simulation study, with the paper's Figures 3 to 7."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from remwatch.batch.simulation_study import SimulationStudyResult
from remwatch.engine.runtime.arrays import Floats
from remwatch.engine.simulation.study import DATA_DRIVEN, SEGMENT_COUNTS, STATIC, WINDOW_WIDTHS, MethodSummary
from remwatch.plotting.charts import plot_curves
from remwatch.plotting.html_report import ReportSection, write_report
from remwatch.plotting.rendering import Chart
from remwatch.plotting.traces import FigureSpec

TRANSITIVITY_INDEX = -1  # Transitivity is the last effect of the study's model.


def write_study_report(study: SimulationStudyResult, path: Path) -> None:
    """Write the report of `study` to `path`."""
    band_note = "The line is the mean over the histories, and the band holds 95% of them."
    sections = [
        ReportSection(
            "Figure 3: the test",
            [f"{band_note} Above zero, the test favours constant effects."],
            _build_test_charts(study),
            chart_column_count=2,
        ),
        ReportSection(
            "Figure 4: the effect of transitivity",
            [f"{band_note} The dashed line is the truth."],
            _build_estimate_charts(study),
            chart_column_count=4,
        ),
        ReportSection(
            "Figure 5: its bias",
            charts=_build_method_charts(study, "Bias", lambda summary: summary.bias),
            chart_column_count=2,
        ),
        ReportSection(
            "Figure 6: its average standard error",
            charts=_build_method_charts(study, "Standard error", lambda summary: summary.rms_standard_error),
            chart_column_count=2,
        ),
        ReportSection(
            "Figure 7: the widths that the data chose",
            ["The dashed lines are the fixed widths."],
            _build_width_charts(study),
            chart_column_count=2,
        ),
    ]
    write_report("The simulation study", [*_summarize_tests(study), *study.notes], sections, path)


def _plot_mean_with_band(x: Floats, samples: Floats, x_title: str, y_title: str, reference: Floats) -> FigureSpec:
    """Plot the mean and the central 95% of `samples`, which has the shape (histories, len(x))."""
    band = np.nanquantile(samples, [0.025, 0.975], axis=0)
    return plot_curves({"mean": (x, np.nanmean(samples, axis=0))}, x_title, y_title, band, [reference])


def _build_test_charts(study: SimulationStudyResult) -> list[Chart]:
    segment_counts = np.array(SEGMENT_COUNTS, float)
    zeros = np.zeros_like(segment_counts)
    charts = []
    for scenario, log_bfs in study.log_bfs.items():
        figure = _plot_mean_with_band(segment_counts, log_bfs, "Segments (K)", "log Bayes factor", zeros)
        charts.append(Chart(scenario, "", figure))
    return charts


def _build_estimate_charts(study: SimulationStudyResult) -> list[Chart]:
    charts = []
    for method in (STATIC, *WINDOW_WIDTHS, DATA_DRIVEN):
        for scenario, summaries in study.methods.items():
            summary: MethodSummary = summaries[method]
            estimates = summary.estimates[..., TRANSITIVITY_INDEX]
            true_values = summary.true_parameters[:, TRANSITIVITY_INDEX]
            figure = _plot_mean_with_band(summary.centers, estimates, "Time", "Estimate", true_values)
            charts.append(Chart(f"{scenario}, {method}", "", figure))
    return charts


def _build_method_charts(
    study: SimulationStudyResult, y_title: str, get_measure: Callable[[MethodSummary], Floats]
) -> list[Chart]:
    """Build a chart for each scenario, with a curve of `get_measure` for each window method."""
    charts = []
    for scenario, summaries in study.methods.items():
        points_by_method = {}
        for method, summary in summaries.items():
            if method != STATIC:
                points_by_method[method] = (summary.centers, get_measure(summary)[:, TRANSITIVITY_INDEX])
        charts.append(Chart(scenario, "", plot_curves(points_by_method, "Time", y_title)))
    return charts


def _build_width_charts(study: SimulationStudyResult) -> list[Chart]:
    charts = []
    for scenario, summaries in study.methods.items():
        summary = summaries[DATA_DRIVEN]
        mean_widths = np.nanmean(summary.widths, axis=0)
        fixed_widths = [np.full_like(summary.centers, width) for width in WINDOW_WIDTHS.values()]
        figure = plot_curves({"mean": (summary.centers, mean_widths)}, "Time", "Width", reference_curves=fixed_widths)
        charts.append(Chart(scenario, "", figure))
    return charts


def _summarize_tests(study: SimulationStudyResult) -> list[str]:
    constant = study.log_bfs["constant"]
    changing = np.concatenate([log_bfs for scenario, log_bfs in study.log_bfs.items() if scenario != "constant"])
    return [
        f"Where the effects change, {np.sum(changing < 0):,} of {changing.size:,} tests say so.",
        f"Where they are constant, {np.sum(constant > 0):,} of {constant.size:,} tests say so.",
    ]
