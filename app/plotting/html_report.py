"""Self-contained HTML reports: their sections, and writing them to a file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from plotly.offline import get_plotlyjs

from remwatch.engine.errors import SettingsError
from remwatch.engine.model.specification import Model
from remwatch.formatting.incident_summary import Incident
from remwatch.plotting import charts
from remwatch.plotting.rendering import Chart, create_effect_chart, render_template
from remwatch.plotting.traces import TimeAxis
from remwatch.sql.database import Row
from remwatch.version import __version__


@dataclass(frozen=True)
class ReportSection:
    """A titled part of a report. The template report.html reads these fields."""

    title: str
    paragraphs: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    estimates: Sequence[Row] = ()
    table: Sequence[Sequence[str]] = ()  # The header, and then the rows.
    chart_column_count: int = 1
    incidents: Sequence[Incident] = ()
    has_datetimes: bool = False  # Whether the incidents' times are dates.


def check_writable(path: Path) -> None:
    """Raise `SettingsError` unless a report may be written to `path`. Call it before a long analysis."""
    existing_path = path if path.exists() else path.absolute().parent
    if path.is_dir() or not os.access(existing_path, os.W_OK):
        raise SettingsError(f"Cannot write the report to {path}. Does its directory exist?")
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"{path} would be overwritten by the report. Give a name that ends in .html.")


def write_report(title: str, findings: Sequence[str], sections: Sequence[ReportSection], path: Path) -> None:
    """Write a report to `path` that opens with the sentences `findings`."""
    page = render_template(
        "report.html", title=title, findings=findings, sections=sections, plotly=get_plotlyjs(), version=__version__
    )
    try:
        path.write_text(page, "utf-8")
    except OSError as error:
        raise SettingsError(f"Cannot write the report to {path}: {error.strerror}.") from None


def build_incident_sections(title: str, incidents: Sequence[Incident], has_datetimes: bool) -> list[ReportSection]:
    """Return a section that lists `incidents`, or no section if there are none."""
    if not incidents:
        return []
    legend = "The charts mark each with its number, and with shading from its estimated onset to when it fired."
    return [ReportSection(title, [legend], incidents=incidents, has_datetimes=has_datetimes)]


def build_effect_charts(
    model: Model,
    tables_by_series: Mapping[str, pa.Table],
    axis: TimeAxis,
    overall_estimates: Sequence[float] = (),
    incidents: Sequence[Incident] = (),
) -> list[Chart]:
    """Build a chart over time for each effect of `model`. `overall_estimates` are in the order of its effects."""
    rows_by_series = {series: table.to_pylist() for series, table in tables_by_series.items()}
    built_charts = []
    for index, (effect, term, meaning) in enumerate(zip(model.effects, model.positions, model.meanings, strict=True)):
        effect_rows = {series: [row for row in rows if row["term"] == term] for series, rows in rows_by_series.items()}
        overall_estimate = overall_estimates[index] if overall_estimates else None
        effect_incidents = [incident for incident in incidents if incident.concerns_term(term)]
        figure = charts.plot_effect_over_time(effect_rows, axis, overall_estimate, effect_incidents)
        built_charts.append(create_effect_chart(effect, term, meaning, figure))
    return built_charts
