"""The charts of reports, the dashboard and notebooks, as Plotly figures in plain dictionaries."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from remwatch.engine.data.column_values import parse_finite_number
from remwatch.engine.data.period import Period
from remwatch.engine.inference.bayes_factor import LOG_BF_CHANGE_THRESHOLD
from remwatch.engine.inference.fit import Z_95
from remwatch.engine.result_tables import JOINT_EFFECT_LABEL
from remwatch.engine.runtime.arrays import Floats
from remwatch.formatting.incident_summary import Incident
from remwatch.plotting.incident_markers import add_incident_markers
from remwatch.plotting.traces import (
    ALERT_COLOR,
    BACKGROUND_TRACE,
    BAR_COLOR,
    DASHED_LINE,
    SERIES_COLORS,
    TEXT_COLOR,
    FigureSpec,
    Interval,
    TimeAxis,
    Trace,
    create_band,
    create_figure,
    create_polygon,
    create_reference_line,
    create_scatter,
    create_time_series,
    escape_label,
    get_series_color,
)
from remwatch.sql.database import Row

MAX_CATEGORY_BARS = 40
VOLUME_BIN_COUNT = 120
OUTLIER_SE_RATIO = 4  # A window whose standard error exceeds this multiple of the median does not affect the y range.

_EXTREME_COLUMNS = ("lowest", "highest")  # Present in a row that aggregates several windows.


def plot_event_volume(times: pa.ChunkedArray, axis: TimeAxis, incidents: Sequence[Incident] = ()) -> FigureSpec:
    """Plot a histogram of the event `times`."""
    counts, edges = np.histogram(times.to_numpy(), VOLUME_BIN_COUNT, (axis.period.begin, axis.period.end))
    counts_by_start = dict(zip(edges[:-1].tolist(), counts.tolist(), strict=True))
    return plot_event_counts(counts_by_start, edges[1] - edges[0], axis, incidents)


def plot_event_counts(
    counts_by_start: Mapping[float, int], bin_width: float, axis: TimeAxis, incidents: Sequence[Incident] = ()
) -> FigureSpec:
    """Plot the event counts of bins of `bin_width`, which are keyed by their start times."""
    bar_width = bin_width * 1000 if axis.has_datetimes else bin_width  # A date axis counts milliseconds.
    bars = {
        "type": "bar",
        "x": [axis.to_coordinate(float(start + bin_width / 2)) for start in counts_by_start],
        "y": list(counts_by_start.values()),
        "marker": {"color": BAR_COLOR, "line": {"color": BAR_COLOR, "width": 0.5}},  # The line closes hairline gaps.
        "width": float(bar_width),
        "hovertemplate": "%{x}: %{y:,}<extra></extra>",
        "name": "events",
    }
    figure = create_figure([bars], axis.build_layout(), "Events")
    add_incident_markers(figure, incidents, axis)
    return figure


def plot_actor_counts(values: Iterable[Any], is_numeric: bool) -> FigureSpec:
    """Plot the distribution of an actor attribute's `values`."""
    trace: Trace
    if is_numeric:
        trace = {"type": "histogram", "x": [parse_finite_number(value) for value in values]}
        x_axis = {}
    else:
        names, counts = zip(*Counter(values).most_common(MAX_CATEGORY_BARS), strict=True)
        trace = {"type": "bar", "x": [escape_label(name) for name in names], "y": counts}
        x_axis = {"type": "category"}
    trace |= {"marker": {"color": BAR_COLOR}, "name": "actors"}
    return create_figure([trace], x_axis, "Actors", bargap=0.1)


def plot_bayes_factors_by_segments(tests: pa.Table, is_joint: bool) -> FigureSpec:
    """Plot the log Bayes factor against the segment count, of the joint test or of each effect's own."""
    rows = [row for row in tests.to_pylist() if (row["effect"] == JOINT_EFFECT_LABEL) == is_joint]
    rows.sort(key=lambda row: row["k"])
    traces = []
    for index, effect in enumerate(dict.fromkeys(row["effect"] for row in rows)):
        segment_counts = [row["k"] for row in rows if row["effect"] == effect]
        log_bfs = [row["log_bf"] for row in rows if row["effect"] == effect]
        color = TEXT_COLOR if is_joint else get_series_color(index)
        traces.append(create_scatter(segment_counts, log_bfs, effect, color, "lines+markers"))
    x_axis = {"title": {"text": "Segments (K)"}, "tickvals": sorted({row["k"] for row in rows})}
    shapes = [create_reference_line(LOG_BF_CHANGE_THRESHOLD)]
    return create_figure(traces, x_axis, "log Bayes factor", shapes=shapes, showlegend=not is_joint)


def plot_bayes_factors_over_time(tests: pa.Table, axis: TimeAxis, incidents: Sequence[Incident]) -> FigureSpec:
    """Plot the joint log Bayes factor of a monitor's `tests` at the end of each window."""
    rows = [row for row in tests.to_pylist() if row["effect"] == JOINT_EFFECT_LABEL]
    x = [axis.to_coordinate(row["end"]) for row in rows]
    line = create_time_series(x, [row["log_bf"] for row in rows], "joint", TEXT_COLOR)
    line["hovertemplate"] = "%{x}: %{y:,.1f}<extra></extra>"
    shapes = [create_reference_line(LOG_BF_CHANGE_THRESHOLD)]
    figure = create_figure([line], axis.build_layout(), "log Bayes factor", shapes=shapes)
    add_incident_markers(figure, incidents, axis)
    return figure


def plot_effect_over_time(
    rows_by_series: Mapping[str, Sequence[Row]],
    axis: TimeAxis,
    overall_estimate: float | None,
    incidents: Sequence[Incident] = (),
) -> FigureSpec:
    """Plot one effect's estimates with their 95% intervals, one line for each series of windows."""
    traces: list[Trace] = []
    for index, (name, rows) in enumerate(rows_by_series.items()):
        # Plotly draws later traces on top, where the first series belongs.
        traces = _create_estimate_traces(rows, axis, name, get_series_color(index)) + traces
    shapes = [] if overall_estimate is None else [create_reference_line(overall_estimate)]
    figure = create_figure(traces, axis.build_layout(), "Estimate", shapes=shapes, showlegend=len(rows_by_series) > 1)
    figure["layout"]["legend"]["traceorder"] = "reversed"
    y_ranges = list(filter(None, map(_compute_robust_y_range, rows_by_series.values())))
    if y_ranges:
        lows, highs = zip(*y_ranges, strict=True)
        figure["layout"]["yaxis"]["range"] = [min(lows), max(highs)]
    add_incident_markers(figure, incidents, axis)
    return figure


def plot_effect_by_group(rows: Sequence[Row]) -> FigureSpec:
    """Plot one effect's estimate in each group, with its 95% interval."""
    color = get_series_color(0)
    groups = [escape_label(row["group"]) for row in rows]
    points = create_scatter(groups, [row["estimate"] for row in rows], "", color, "markers")
    points["error_y"] = {"array": [_compute_half_width(row) for row in rows], "color": color, "width": 0}
    return create_figure([points], {"type": "category"}, "Estimate")


def plot_estimates(rows: Sequence[Row]) -> FigureSpec:
    """Plot each effect's estimate with its 95% interval. The effects are on the y axis, as their names are long."""
    points = {
        "type": "scatter",
        "mode": "markers",
        "name": "estimate",
        "marker": {"color": get_series_color(0)},
        "y": [escape_label(row["effect"]) for row in rows],
        "x": [row["estimate"] for row in rows],
        "error_x": {"array": [_compute_half_width(row) for row in rows], "thickness": 1.5},
    }
    layout = {
        "yaxis": {"type": "category", "automargin": True, "autorange": "reversed"},
        "xaxis": {"title": {"text": "Estimate"}, "rangemode": "tozero"},
    }
    return {"data": [points], "layout": layout}


def plot_selected_widths(windows: pa.Table, axis: TimeAxis) -> FigureSpec:
    """Plot the width of each of the data-driven `windows` at its centre."""
    rows_by_center = {row["centre"]: row for row in windows.to_pylist() if row["status"] == "ok"}
    time_unit = 3600 if axis.has_datetimes else 1

    def create_points(is_changing: bool, name: str, color: str) -> Trace:
        rows = [row for row in rows_by_center.values() if (row["log_bf"] < LOG_BF_CHANGE_THRESHOLD) == is_changing]
        centers = [axis.to_coordinate(row["centre"]) for row in rows]
        widths = [(row["end"] - row["begin"]) / time_unit for row in rows]
        return create_scatter(centers, widths, name, color, "markers")

    traces = [
        create_points(False, "stable", get_series_color(0)),
        create_points(True, "still changing (BF < 1/10)", ALERT_COLOR),
    ]
    y_title = "Width in hours" if axis.has_datetimes else "Width"
    figure = create_figure(traces, axis.build_layout(), y_title, showlegend=True)
    figure["layout"]["yaxis"]["rangemode"] = "tozero"
    return figure


def plot_residuals(
    bounds: Floats, z_scores: Floats, effects: Sequence[str], z_limit: float, axis: TimeAxis
) -> FigureSpec:
    """Plot `z_scores`, of shape (segments, effects), for the segments between consecutive `bounds`."""
    midpoints = (bounds[:-1] + bounds[1:]) / 2
    x = [axis.to_coordinate(time) for time in midpoints.tolist()]
    traces = []
    for index, effect in enumerate(effects):
        traces.append(create_scatter(x, z_scores[:, index].tolist(), effect, get_series_color(index), "lines+markers"))
    shapes = [create_reference_line(-z_limit), create_reference_line(z_limit)]
    return create_figure(traces, axis.build_layout(), "Standard errors", shapes=shapes, showlegend=True)


def plot_curves(
    points_by_name: Mapping[str, tuple[Floats, Floats]],
    x_title: str,
    y_title: str,
    band: Floats | None = None,
    reference_curves: Sequence[Floats] = (),
) -> FigureSpec:
    """Plot named curves, each given as (x, y).

    `band`, of shape (2, points), and the dashed `reference_curves` use the x values of the first curve.
    """
    traces = []
    for (name, (x, y)), color in zip(points_by_name.items(), SERIES_COLORS, strict=False):
        traces.append(create_scatter(x.tolist(), y.tolist(), name, color, "lines"))
    shared_x = traces[0]["x"]
    for y in reference_curves:
        traces.append(create_scatter(shared_x, y.tolist(), "", TEXT_COLOR, "lines") | {"line": DASHED_LINE})
    if band is not None:
        lows, highs = band.tolist()
        outline_x = [*shared_x, *reversed(shared_x)]
        traces.insert(0, create_polygon(outline_x, [*lows, *reversed(highs)], "", get_series_color(0)))
    return create_figure(traces, {"title": {"text": x_title}}, y_title, showlegend=len(points_by_name) > 1)


def _create_estimate_traces(rows: Sequence[Row], axis: TimeAxis, name: str, color: str) -> list[Trace]:
    x = [axis.to_coordinate(_get_window_center(row, axis.period)) for row in rows]
    intervals = [_compute_confidence_interval(row) for row in rows]
    line = create_time_series(x, [row["estimate"] for row in rows], name, color)
    line["customdata"] = [
        interval.high - row["estimate"] if interval else None for row, interval in zip(rows, intervals, strict=True)
    ]
    line["hovertemplate"] = "%{x}: %{y:.4~g} \u00b1 %{customdata:.2~g}<extra></extra>"
    traces = [create_band(x, intervals, name, color), line]
    if any(row.get("windows", 1) > 1 for row in rows):
        translucent_color = f"{color}66"
        for column in _EXTREME_COLUMNS:
            extremes = create_scatter(x, [row[column] for row in rows], name, translucent_color, "lines")
            extremes["line"]["width"] = 1
            traces.append(extremes | BACKGROUND_TRACE)
    return traces


def _get_window_center(row: Row, period: Period) -> float:
    midpoint = (row["begin"] + min(row["end"], period.end)) / 2
    return float(row.get("centre", midpoint))


def _compute_robust_y_range(rows: Sequence[Row]) -> Interval | None:
    """Return a range that contains the intervals of `rows`, apart from those with an outlying standard error."""
    intervals = [_compute_confidence_interval(row) for row in rows]
    fitted = [(row["se"], interval) for row, interval in zip(rows, intervals, strict=True) if interval]
    if not fitted:
        return None
    max_standard_error = OUTLIER_SE_RATIO * float(np.median([standard_error for standard_error, _ in fitted]))
    values: list[float] = []
    for standard_error, interval in fitted:
        if standard_error <= max_standard_error:
            values += interval
    for column in _EXTREME_COLUMNS:
        values += [row[column] for row in rows if row.get(column) is not None]
    margin = 0.1 * (max(values) - min(values))
    return Interval(min(values) - margin, max(values) + margin)


def _compute_half_width(row: Row) -> float | None:
    return None if row["se"] is None else Z_95 * float(row["se"])


def _compute_confidence_interval(row: Row) -> Interval | None:
    half_width = _compute_half_width(row)
    if row["status"] != "ok" or half_width is None:
        return None
    return Interval(row["estimate"] - half_width, row["estimate"] + half_width)
