"""The HTML reports of `analyze` and `check`."""

from collections.abc import Iterator
from pathlib import Path

from remwatch.batch.analysis_result import Analysis
from remwatch.batch.check_results import Checks
from remwatch.batch.dataset import ModelDataset
from remwatch.batch.summary import summarize_checks
from remwatch.engine.state.actor_classes import get_attribute_factors
from remwatch.formatting.incident_summary import group_incidents
from remwatch.formatting.tables import format_value
from remwatch.plotting import charts
from remwatch.plotting.html_report import ReportSection, build_effect_charts, build_incident_sections, write_report
from remwatch.plotting.rendering import Chart
from remwatch.plotting.traces import TimeAxis
from remwatch.results import Result


def write_analysis_report(analysis: Analysis, path: Path) -> None:
    """Write the report of `analysis` to `path`."""
    dataset = analysis.dataset
    axis = TimeAxis(dataset.observation_period, dataset.has_datetimes)
    incidents = group_incidents(analysis.change_points.table.to_pylist())
    fit_rows = analysis.fit.table.to_pylist()
    volume_chart = Chart("Events over time", "", charts.plot_event_volume(dataset.events["time"], axis, incidents))
    sections = [
        *build_incident_sections("Change points", incidents, dataset.has_datetimes),
        ReportSection("The data", dataset.build_notes(), [volume_chart, *_build_attribute_charts(dataset)]),
        ReportSection(
            "One model for the whole period",
            [f"{line}." for line in analysis.fit.summary],
            estimates=[row | {"meaning": text} for row, text in zip(fit_rows, dataset.model.meanings, strict=True)],
        ),
        _build_test_section(analysis.tests),
        ReportSection(
            "The effects over time",
            [
                "Each line follows one kind of window, with its 95% interval; the dashed line is the estimate for the "
                "whole period. A gap is a window without an estimate. A very uncertain one may leave the frame: "
                "double-click a chart to see it."
            ],
            build_effect_charts(dataset.model, analysis.series, axis, [row["estimate"] for row in fit_rows], incidents),
        ),
        ReportSection(
            "The widths that the data chose",
            [analysis.adaptive.notes[-1], "The estimate of such a window averages over a change."],
            [Chart("Width around each time", "", charts.plot_selected_widths(analysis.adaptive.table, axis))],
        ),
        *_build_check_sections(dataset, analysis.checks, axis),
    ]
    write_report("How the effects behave over time", analysis.summarize(), sections, path)


def write_check_report(dataset: ModelDataset, checks: Checks, path: Path) -> None:
    """Write the report of the `checks` of `dataset` to `path`."""
    axis = TimeAxis(dataset.observation_period, dataset.has_datetimes)
    sections = [
        ReportSection("The data and the model", dataset.build_notes()),
        *_build_check_sections(dataset, checks, axis),
    ]
    write_report("Checks of the data and the model", summarize_checks(checks), sections, path)


def _build_test_section(tests: Result) -> ReportSection:
    paragraphs = [
        "The period is cut into K segments of equal length. Above zero, the data favour constant effects; "
        "below the dashed line, they favour change by more than ten to one."
    ]
    failures = {row["k"]: row["status"] for row in tests.table.to_pylist() if row["status"] != "ok"}
    for segment_count, status in failures.items():
        paragraphs.append(f"K = {segment_count} could not be tested ({status}).")
    test_charts = [
        Chart("All effects together", "", charts.plot_bayes_factors_by_segments(tests.table, is_joint=True)),
        Chart("Each effect alone", "", charts.plot_bayes_factors_by_segments(tests.table, is_joint=False)),
    ]
    return ReportSection("Do the effects change?", paragraphs, test_charts, chart_column_count=2)


def _build_check_sections(dataset: ModelDataset, checks: Checks, axis: TimeAxis) -> Iterator[ReportSection]:
    for section in checks.sections:
        section_charts = []
        if section.name == "residuals" and checks.residuals:
            bounds, z_scores = checks.residuals
            figure = charts.plot_residuals(bounds, z_scores, dataset.model.effects, section.checks[0].high, axis)
            caption = "Between the dashed lines, a part fits the model."
            section_charts.append(Chart("Residuals over time", caption, figure))
        table_rows = []
        if section.checks:
            table = section.to_display_table()
            table_rows.append(table.column_names)
            for row in table.to_pylist():
                table_rows.append([format_value(value) for value in row.values()])
        yield ReportSection(f"Check: {section.name}", [section.explanation], section_charts, table=table_rows)


def _build_attribute_charts(dataset: ModelDataset) -> list[Chart]:
    """Build a chart of the distribution of each actor attribute that the model uses."""
    charts_by_variable = {}
    for factor, attribute in get_attribute_factors(dataset.model):
        if factor.variable:
            values = dataset.population.get_values(factor.variable, attribute.roles, factor.variable)
            figure = charts.plot_actor_counts(values, is_numeric=attribute.is_numeric and factor.level is None)
            charts_by_variable[factor.variable] = Chart(f"Actors by {factor.variable}", "", figure)
    return list(charts_by_variable.values())
