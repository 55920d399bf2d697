"""The building blocks of charts: Plotly traces, shapes and layouts as plain dictionaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from remwatch.engine.data.period import Period

type FigureSpec = dict[str, Any]
type Trace = dict[str, Any]
type Coordinates = Sequence[float | str | None]

# Okabe and Ito's palette, whose colours people with colour blindness can distinguish.
SERIES_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999")
TEXT_COLOR = "#26323d"
MUTED_COLOR = "#66737f"
GRID_COLOR = "#e9edf1"
BAR_COLOR = "#7db7d8"
ALERT_COLOR = "#D55E00"
DASHED_LINE = {"color": MUTED_COLOR, "width": 1, "dash": "dash"}
BACKGROUND_TRACE = {"hoverinfo": "skip", "showlegend": False}

_MAX_POINTS_WITH_MARKERS = 60
# The years 5 to 9892, about the range of Plotly's date axes.
_MIN_DATE_SECONDS = -6.2e10
_MAX_DATE_SECONDS = 2.5e11


class Interval(NamedTuple):
    """A range of values on the y axis."""

    low: float
    high: float


@dataclass(frozen=True)
class TimeAxis:
    """An x axis that shows `period` as dates or as numbers."""

    period: Period
    has_datetimes: bool

    def to_coordinate(self, time: float) -> float | str:
        """Convert `time` for Plotly. A date becomes text, because a number would show in the browser's time zone."""
        if not self.has_datetimes:
            return time
        seconds = min(max(time, _MIN_DATE_SECONDS), _MAX_DATE_SECONDS)
        return str(np.datetime64(round(seconds * 1000), "ms"))

    def build_layout(self) -> dict[str, Any]:
        """Return the `xaxis` entry of a Plotly layout."""
        axis_range = [self.to_coordinate(self.period.begin), self.to_coordinate(self.period.end)]
        if self.has_datetimes:
            return {"range": axis_range, "type": "date", "title": {"text": "Time (UTC)"}}
        return {"range": axis_range, "type": "linear", "title": {"text": "Time"}, "hoverformat": ",.10~r"}


def get_series_color(series_index: int) -> str:
    """Return the palette's colour for `series_index`, repeating the palette as needed."""
    return SERIES_COLORS[series_index % len(SERIES_COLORS)]


def escape_label(text: str) -> str:
    """Escape `text`, because Plotly interprets HTML tags in labels."""
    return escape(text, quote=False)


def create_scatter(x: Coordinates, y: Sequence[float | None], name: str, color: str, mode: str) -> Trace:
    """Create a trace of the points `x`, `y`. `mode` is Plotly's, such as "lines+markers"."""
    return {
        "type": "scatter",
        "x": x,
        "y": y,
        "mode": mode,
        "name": escape_label(name),
        "legendgroup": name,
        "line": {"color": color, "width": 1.6},
        "marker": {"color": color, "size": 5},
    }


def create_time_series(x: Coordinates, y: Sequence[float | None], name: str, color: str) -> Trace:
    """Create a line with a gap wherever `y` is None. A long line has markers only at points between two gaps."""
    trace = create_scatter(x, y, name, color, "lines+markers")
    if len(y) <= _MAX_POINTS_WITH_MARKERS:
        return trace
    marker_sizes = []
    has_isolated_point = False
    for previous, value, following in zip([None, *y[:-1]], y, [*y[1:], None], strict=True):
        is_between_gaps = previous is None and following is None
        marker_sizes.append(4 if is_between_gaps else 0)
        has_isolated_point |= is_between_gaps and value is not None
    trace["marker"] |= {"size": marker_sizes, "opacity": 1, "line": {"width": 0}}
    if not has_isolated_point:
        trace["mode"] = "lines"
    return trace


def create_polygon(x: Coordinates, y: Sequence[float | None], name: str, color: str) -> Trace:
    """Create translucent polygons, separated by None in `x` and `y`. The outline keeps one of no width visible."""
    style = {"fill": "toself", "fillcolor": f"{color}26", "line": {"color": f"{color}33", "width": 1}}
    return create_scatter(x, y, name, color, "lines") | style | BACKGROUND_TRACE


def create_band(x: Coordinates, intervals: Sequence[Interval | None], name: str, color: str) -> Trace:
    """Create a polygon around each run of consecutive `intervals` that are not None."""
    outline_x: list[float | str | None] = []
    outline_y: list[float | None] = []
    for is_gap, run in groupby(range(len(intervals)), lambda index: intervals[index] is None):
        if is_gap:
            continue
        indices = list(run)
        run_x = [x[index] for index in indices]
        run_intervals = list(filter(None, (intervals[index] for index in indices)))
        outline_x += [*run_x, *reversed(run_x), None]
        outline_y += [interval.low for interval in run_intervals]
        outline_y += [interval.high for interval in reversed(run_intervals)]
        outline_y.append(None)
    return create_polygon(outline_x, outline_y, name, color)


def create_reference_line(y: float) -> dict[str, Any]:
    """Create the shape of a dashed horizontal line at `y`."""
    return {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y, "line": DASHED_LINE}


def create_figure(traces: list[Trace], x_axis: dict[str, Any], y_title: str, **layout: Any) -> FigureSpec:
    """Create a figure of `traces` in the common style. `layout` overrides top-level entries of its layout."""
    grid = {"gridcolor": GRID_COLOR, "zeroline": False, "automargin": True}
    x_title = x_axis.get("title", {}) | {"standoff": 6}
    default_layout = {
        "height": 240,
        "margin": {"l": 56, "r": 16, "t": 18, "b": 40},
        "font": {"family": "Inter, system-ui, sans-serif", "color": MUTED_COLOR, "size": 11},
        "hoverlabel": {
            "bgcolor": "white",
            "bordercolor": "#c5ced6",
            "font": {"color": TEXT_COLOR, "size": 12},
            "align": "left",
        },
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "maxheight": 400},
        "showlegend": False,
        "xaxis": grid | x_axis | {"title": x_title},
        "yaxis": grid | {"title": {"text": y_title, "standoff": 8}, "ticklabelstandoff": 4},
    }
    return {"data": traces, "layout": default_layout | layout}
