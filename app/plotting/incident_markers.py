"""The shading and numbered badges that mark incidents on a chart over time."""

from collections.abc import Sequence
from textwrap import wrap

from remwatch.formatting.incident_summary import Incident
from remwatch.plotting.traces import (
    ALERT_COLOR,
    FigureSpec,
    Interval,
    TimeAxis,
    Trace,
    create_polygon,
    create_scatter,
    escape_label,
)

MAX_NUMBERED_INCIDENTS = 12  # With more, the badges have no numbers and the shading has no outline.
MAX_HOVER_CONTRIBUTORS = 3


def add_incident_markers(figure: FigureSpec, incidents: Sequence[Incident], axis: TimeAxis) -> None:
    """Shade `figure` from the onset of each of `incidents` to its firing time, and add a badge there.

    The markers are two traces, because hundreds of Plotly shapes render slowly. Traces use data coordinates, so this
    fixes the figure's y range.
    """
    if not incidents:
        return
    y_axis = figure["layout"]["yaxis"]
    if "range" not in y_axis:
        y_axis["range"] = list(_compute_y_range(figure))
    y_range = Interval(*y_axis["range"])
    is_numbered = len(incidents) <= MAX_NUMBERED_INCIDENTS
    figure["data"].append(_create_shading(incidents, axis, y_range, is_numbered))
    figure["data"].append(_create_badges(incidents, axis, y_range.high, is_numbered))
    figure["layout"]["legend"]["y"] = 1.07


def _create_shading(incidents: Sequence[Incident], axis: TimeAxis, y_range: Interval, has_outline: bool) -> Trace:
    outline_x: list[float | str | None] = []
    outline_y: list[float | None] = []
    for incident in incidents:
        left = axis.to_coordinate(incident.onset_time)
        right = axis.to_coordinate(incident.firing_time)
        outline_x += [left, left, right, right, None]
        outline_y += [y_range.low, y_range.high, y_range.high, y_range.low, None]
    style = {"fillcolor": f"{ALERT_COLOR}1c", "line": {"color": f"{ALERT_COLOR}33", "width": int(has_outline)}}
    return create_polygon(outline_x, outline_y, "incidents", ALERT_COLOR) | style


def _create_badges(incidents: Sequence[Incident], axis: TimeAxis, y: float, is_numbered: bool) -> Trace:
    x = [axis.to_coordinate(incident.firing_time) for incident in incidents]
    if is_numbered:
        labels = [str(incident.ordinal or "!") for incident in incidents]
        marker = {"color": ALERT_COLOR, "size": 20, "line": {"color": "white", "width": 1}}
    else:
        labels = [""] * len(incidents)
        marker = {"color": ALERT_COLOR, "size": 7, "line": {"color": "white", "width": 0}}
    return create_scatter(x, [y] * len(incidents), "incidents", ALERT_COLOR, "markers+text") | {
        "marker": marker,
        "text": labels,
        "textfont": {"color": "white", "size": 10, "weight": 700},
        "customdata": [incident.ordinal for incident in incidents],
        "hovertext": [_format_hover_text(incident) for incident in incidents],
        "hoverinfo": "text",
        "cliponaxis": False,
        "showlegend": False,
    }


def _compute_y_range(figure: FigureSpec) -> Interval:
    """Return a range that contains zero and all points and reference lines of `figure`."""
    values = [y for trace in figure["data"] for y in trace["y"] if y is not None]
    values.append(0)
    values += [shape["y0"] for shape in figure["layout"].get("shapes", ())]
    low = min(values)
    high = max(values)
    margin = 0.1 * (high - low) or 1
    if low < 0:
        low -= margin
    return Interval(low, high + margin)


def _format_hover_text(incident: Incident) -> str:
    paragraphs = [incident.latest_alert["message"]]
    for heading, contributors in incident.group_contributors().items():
        entries = [f"{name} {percentage}" for name, percentage in contributors[:MAX_HOVER_CONTRIBUTORS]]
        paragraphs.append(f"{heading}: {', '.join(entries)}")
    lines = [line for paragraph in paragraphs for line in wrap(paragraph, 40, max_lines=10)]
    return "<br>".join(map(escape_label, lines))
