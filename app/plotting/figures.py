"""Result tables as Plotly `Figure` objects, for notebooks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from remwatch.engine.data.period import Period
from remwatch.engine.errors import InputError, SettingsError, suggest_name
from remwatch.engine.result_tables import JOINT_EFFECT_LABEL
from remwatch.formatting.incident_summary import Incident
from remwatch.plotting import charts
from remwatch.plotting.traces import FigureSpec, TimeAxis, escape_label
from remwatch.sql.database import Row

PANEL_HEIGHT_PIXELS = 210
MARGIN_PIXELS = 120
MIN_HEIGHT_PIXELS = 380


def plot_table(table: pa.Table, period: Period | None, effect: str | None) -> Figure:
    """Plot one `effect` of a result's `table`, or all if it is None. The table's columns determine the chart."""
    columns = set(table.column_names)
    if "effect" not in columns or not columns & {"estimate", "k"}:
        raise InputError("This result has no plot. Take its table with to_pandas() or to_polars().")
    if "k" in columns:
        return stack_charts(_plot_tests(_filter_by_effect(table, effect)))
    if period:
        axis = TimeAxis(period, has_datetimes="begin_at" in columns)
        return stack_charts(plot_effects_over_time({"estimate": table}, axis, effect))
    if "group" in columns:
        rows_by_effect = _group_rows_by_effect(table, effect)
        return stack_charts({name: charts.plot_effect_by_group(rows) for name, rows in rows_by_effect.items()})
    rows = _filter_by_effect(table, effect).to_pylist()
    term_rows = [row for row in rows if row["term"]]  # The baseline is on a different scale.
    return stack_charts({"Estimates with their 95% intervals": charts.plot_estimates(term_rows or rows)})


def plot_effects_over_time(
    tables_by_series: Mapping[str, pa.Table],
    axis: TimeAxis,
    effect: str | None,
    overall_estimates: Mapping[str, float] | None = None,
    alerts: Sequence[Row] = (),
) -> dict[str, FigureSpec]:
    """Return a chart over time for `effect`, or for each effect if it is None, with its firing `alerts` marked."""
    rows_by_series = {series: _group_rows_by_effect(table, effect) for series, table in tables_by_series.items()}
    effect_names = list(next(iter(rows_by_series.values())))
    figures = {}
    for name in effect_names:
        effect_rows = {series: rows.get(name, []) for series, rows in rows_by_series.items()}
        overall_estimate = overall_estimates.get(name) if overall_estimates else None
        incidents = [Incident(None, [alert]) for alert in alerts if alert["effect"] == name]
        figures[name] = charts.plot_effect_over_time(effect_rows, axis, overall_estimate, incidents)
    return figures


def stack_charts(charts_by_title: Mapping[str, FigureSpec]) -> Figure:
    """Combine the charts into one figure, one above the other, with a shared legend."""
    chart_count = len(charts_by_title)
    titles = [escape_label(title) for title in charts_by_title]
    figure = make_subplots(chart_count, subplot_titles=titles, vertical_spacing=0.4 / chart_count)
    legend_names = set()
    for row, chart in enumerate(charts_by_title.values(), 1):
        layout = chart["layout"]
        for trace in chart["data"]:
            has_legend_entry = bool(layout.get("showlegend")) and trace.get("showlegend", True)
            is_new_entry = has_legend_entry and trace["name"] not in legend_names
            if is_new_entry:
                legend_names.add(trace["name"])
            figure.add_trace(trace | {"showlegend": is_new_entry}, row=row, col=1)
        for shape in layout.get("shapes", ()):
            figure.add_shape(_move_shape_to_subplot(shape, row))
        figure.update_xaxes(layout["xaxis"], row=row, col=1)
        figure.update_yaxes(layout["yaxis"], row=row, col=1)
    figure.update_layout(
        template="plotly_white",
        height=max(PANEL_HEIGHT_PIXELS * chart_count + MARGIN_PIXELS, MIN_HEIGHT_PIXELS),
        margin={"t": 50, "b": 50},
        showlegend=len(legend_names) > 1,
    )
    return figure.update_annotations(font_size=13, yshift=10)


def select_effects(effect_names: list[str], effect: str | None) -> list[str]:
    """Return `effect`, which must be among `effect_names`, or all of those if it is None."""
    if effect is None:
        return effect_names
    if effect not in effect_names:
        raise SettingsError(f"The result has no effect {effect!r}. {suggest_name(effect, effect_names)}")
    return [effect]


def _plot_tests(tests: pa.Table) -> dict[str, FigureSpec]:
    effect_names = set(tests["effect"].to_pylist())
    figures = {}
    if JOINT_EFFECT_LABEL in effect_names:
        figures["All effects together"] = charts.plot_bayes_factors_by_segments(tests, is_joint=True)
    if effect_names - {JOINT_EFFECT_LABEL}:
        figures["Each effect alone"] = charts.plot_bayes_factors_by_segments(tests, is_joint=False)
    return figures


def _move_shape_to_subplot(reference_line: dict[str, Any], row: int) -> dict[str, Any]:
    axis_suffix = "" if row == 1 else str(row)  # Plotly names the axes x, x2, x3 and so on.
    return reference_line | {"xref": f"x{axis_suffix} domain", "yref": f"y{axis_suffix}"}


def _filter_by_effect(table: pa.Table, effect: str | None) -> pa.Table:
    effect_names = select_effects(pc.unique(table["effect"]).to_pylist(), effect)
    return table.filter(pc.field("effect").isin(effect_names))


def _group_rows_by_effect(table: pa.Table, effect: str | None) -> dict[str, list[Row]]:
    rows_by_effect = defaultdict(list)
    for row in _filter_by_effect(table, effect).to_pylist():
        rows_by_effect[row["effect"]].append(row)
    return rows_by_effect
