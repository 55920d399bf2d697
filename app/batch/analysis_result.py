"""The result of `analyze`."""

from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import pyarrow as pa

from remwatch.batch.check_results import Checks
from remwatch.batch.dataset import ModelDataset
from remwatch.batch.persistence import format_adaptive_series_name, format_moving_series_name
from remwatch.batch.summary import summarize_results
from remwatch.formatting.tables import escape_control_characters, format_html
from remwatch.plotting.traces import TimeAxis
from remwatch.results import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, repr=False)
class Analysis:
    """The results of all analyses that `analyze` runs.

    Attributes:
        dataset: The events and the model.
        fit: The fit to the whole period.
        tests: The change tests.
        windows: The moving windows, by width.
        min_width: The smallest width of the data-driven windows.
        adaptive: The data-driven windows.
        checks: The checks of the data and of `fit`.
        change_points: The detector's alerts, with the columns of the view `alerts`.
    """

    dataset: ModelDataset
    fit: Result
    tests: Result
    windows: dict[Fraction, Result]
    min_width: Fraction
    adaptive: Result
    checks: Checks
    change_points: Result

    @property
    def series(self) -> dict[str, pa.Table]:
        """The estimates over time, by the name of the series of windows."""
        series = {
            format_moving_series_name(self.dataset, width): result.table for width, result in self.windows.items()
        }
        series[format_adaptive_series_name(self.dataset, self.min_width)] = self.adaptive.table
        return series

    def plot(self, effect: str | None = None) -> Figure:
        """Return a Plotly figure of `effect` over time, or of all effects."""
        from remwatch.plotting.figures import plot_effects_over_time, stack_charts  # Plotly is slow to import.

        axis = TimeAxis(self.dataset.observation_period, self.dataset.has_datetimes)
        overall_estimates = {row["effect"]: row["estimate"] for row in self.fit.table.to_pylist()}
        return stack_charts(plot_effects_over_time(self.series, axis, effect, overall_estimates))

    def summarize(self) -> list[str]:
        """Return sentences on the change tests, the change points and the clearest effects."""
        return summarize_results(self.dataset, self.fit, self.tests, self.windows, self.change_points)

    def __repr__(self) -> str:
        return "\n".join([*map(escape_control_characters, self.summarize()), "", repr(self.fit)])

    def _repr_html_(self) -> str:
        return format_html(*self.summarize()) + self.fit._repr_html_()
