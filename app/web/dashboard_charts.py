"""The dashboard's charts of one run, read from the store at the resolution of the visible period."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from remwatch.engine.data.durations import Memory
from remwatch.formatting.effect_descriptions import describe_effect
from remwatch.formatting.incident_summary import Incident
from remwatch.formatting.values import format_duration
from remwatch.plotting import charts
from remwatch.plotting.rendering import TEST_CAPTION, Chart, create_effect_chart
from remwatch.plotting.traces import TimeAxis
from remwatch.sql import dashboard_queries
from remwatch.sql.database import QueryRunner, Row
from remwatch.sql.runs import GROUPS_SERIES

MIN_POINTS_PER_LINE = 50
MAX_POINTS_PER_LINE = 600
MAX_POINTS_PER_PAGE = 15_000
MAX_VOLUME_BARS = 150

_DAY_SECONDS = 86_400
_BIN_WIDTHS_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200, _DAY_SECONDS)


@dataclass(frozen=True)
class RunCharts:
    """Builds the charts of the run `run_id` for the period of `axis`, with `incidents` marked."""

    store: QueryRunner
    run_id: int
    memory: Memory
    axis: TimeAxis
    incidents: list[Incident]

    def build_volume_chart(self, stream_id: int) -> Chart:
        """Build the chart of the number of events of the stream `stream_id` over time."""
        period = self.axis.period
        bin_width = _round_bin_width((period.end - period.begin) / MAX_VOLUME_BARS, self.axis.has_datetimes)
        counts = dashboard_queries.count_events_by_bin(self.store, stream_id, period, bin_width)
        bin_text = format_duration(Fraction(bin_width), self.axis.has_datetimes)
        if not self.axis.has_datetimes:
            bin_text += " time units"
        figure = charts.plot_event_counts(counts, bin_width, self.axis, self.incidents)
        return Chart("Event volume", f"Events per {bin_text}.", figure)

    def build_window_test_charts(self) -> Iterator[Chart]:
        """Yield the chart of a monitor's joint tests, if there are any."""
        tests = dashboard_queries.fetch_window_tests(self.store, self.run_id, self.axis.period, MAX_POINTS_PER_LINE)
        if not len(tests):
            return
        caption = TEST_CAPTION
        tests_per_point = max(tests["tests"].to_pylist())
        if tests_per_point > 1:
            caption += f" Each point is the lowest of {tests_per_point:,} tests."
        yield Chart(
            "Evidence of change", caption, charts.plot_bayes_factors_over_time(tests, self.axis, self.incidents)
        )

    def build_period_test_charts(self) -> Iterator[Chart]:
        """Yield the charts of a batch command's tests, if there are any."""
        tests = dashboard_queries.fetch_period_tests(self.store, self.run_id)
        if not len(tests):
            return
        for title, is_joint in (("all effects together", True), ("each effect alone", False)):
            yield Chart(
                f"Evidence of change, {title}", TEST_CAPTION, charts.plot_bayes_factors_by_segments(tests, is_joint)
            )

    def build_effect_charts(self, series: Sequence[Row], overall_by_term: Mapping[int, float]) -> Iterator[Chart]:
        """Yield a chart over time for each effect, with a line for each of the window `series`."""
        if not series:
            return
        for (term, effect), rows_by_series in self._read_windows(series).items():
            incidents = [incident for incident in self.incidents if incident.concerns_term(term)]
            figure = charts.plot_effect_over_time(rows_by_series, self.axis, overall_by_term.get(term), incidents)
            chart = create_effect_chart(effect, term, describe_effect(effect, self.memory), figure)
            windows_per_point = max((row["windows"] for rows in rows_by_series.values() for row in rows), default=1)
            if windows_per_point > 1:
                note = f"Medians of {windows_per_point:,} windows, between their extremes; zoom in for more."
                chart = replace(chart, caption=f"{chart.caption} {note}")
            yield chart

    def build_group_charts(self) -> Iterator[Chart]:
        """Yield a chart for each effect of a fit by groups."""
        rows_by_effect = defaultdict(list)
        for row in dashboard_queries.fetch_estimates(self.store, self.run_id, GROUPS_SERIES):
            rows_by_effect[row["term"], row["effect"]].append(row)
        for (term, effect), rows in rows_by_effect.items():
            yield create_effect_chart(
                effect, term, describe_effect(effect, self.memory), charts.plot_effect_by_group(rows)
            )

    def _read_windows(self, series: Sequence[Row]) -> dict[tuple[int, str], dict[str, list[Row]]]:
        """Return the visible windows by (term, effect), and then by the name of their series."""
        line_count = max(sum(row["effects"] for row in series), 1)
        point_count = min(MAX_POINTS_PER_LINE, max(MIN_POINTS_PER_LINE, MAX_POINTS_PER_PAGE // line_count))
        series_names = [row["series"] for row in series]
        windows: dict[tuple[int, str], dict[str, list[Row]]] = {}
        for term, effect in dashboard_queries.fetch_effects(self.store, self.run_id):
            windows[term, effect] = {name: [] for name in series_names}
        for name in series_names:
            for row in dashboard_queries.fetch_window_estimates(
                self.store, self.run_id, name, self.axis.period, point_count, charts.OUTLIER_SE_RATIO
            ):
                windows[row["term"], row["effect"]][name].append(row)
        return windows


def _round_bin_width(min_width: float, has_datetimes: bool) -> float:
    """Round `min_width` up to a common duration, or to 1, 2 or 5 times a power of ten."""
    if has_datetimes and 1 <= min_width <= _DAY_SECONDS:
        return next(width for width in _BIN_WIDTHS_SECONDS if width >= min_width)
    unit = _DAY_SECONDS if has_datetimes and min_width > 1 else 1
    magnitude = unit * 10.0 ** math.floor(math.log10(max(min_width / unit, 1e-12)))
    for factor in (1, 2, 5):
        if magnitude * factor >= min_width:
            return magnitude * factor
    return magnitude * 10
