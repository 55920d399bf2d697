"""What a monitor reports: `News` for one batch of one stream, and `Bulletin` for any number of them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine import result_tables
from remwatch.engine.data.period import Period
from remwatch.engine.errors import EstimationError
from remwatch.engine.model.specification import Model
from remwatch.formatting.datetime_columns import add_datetime_columns
from remwatch.formatting.tables import escape_control_characters, format_html, format_text_table, truncate_table
from remwatch.formatting.values import pluralize_count
from remwatch.results import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MAX_TABLE_CHUNKS = 100  # a table that is concatenated from more is made contiguous


@dataclass(frozen=True)
class News:
    """The windows that one batch finished in one stream, and the alerts that it raised.

    The tables are Arrow tables with the columns of the SQL views of the same names.

    Attributes:
        stream: The name of the stream.
        estimates: One row per window and effect.
        tests: The tests for change that end with these windows.
        alerts: One row per change of an incident's state.
        provisional: Whether the stream stopped inside these windows, so that further events would change them.
        has_datetimes: Whether the times are Unix seconds.
        has_multiple_streams: Whether the monitor has a key or several streams.

    Example:
        for update in remwatch.watch("mail.csv"):
            print(update.stream, update.estimates.num_rows, update.alerts["message"].to_pylist())
    """

    stream: str
    estimates: pa.Table
    tests: pa.Table
    alerts: pa.Table
    provisional: bool
    has_datetimes: bool
    has_multiple_streams: bool

    def plot(self, effect: str | None = None) -> Figure:
        """Return a Plotly figure of `effect` over time, or by default of all effects."""
        return Bulletin.from_news(self).plot(effect)

    def _repr_html_(self) -> str:
        return Bulletin.from_news(self)._repr_html_()


@dataclass(frozen=True, repr=False)
class Bulletin:
    """The results of any number of batches and streams. It is false if it is empty, and `+` concatenates two.

    The attributes `estimates`, `tests` and `alerts` are Arrow tables with the columns of the SQL views.

    Example:
        bulletin = monitor.feed(first_batch) + monitor.feed(second_batch)
        if bulletin:
            print(bulletin.estimates.to_pandas())
    """

    estimates: pa.Table
    tests: pa.Table
    alerts: pa.Table

    @classmethod
    def from_news(cls, update: News) -> Bulletin:
        """Return the tables of `update`, with columns for its stream, for `provisional` and for datetimes."""

        def add_columns(table: pa.Table, **constants: object) -> pa.Table:
            for name, value in {"stream": update.stream, **constants}.items():
                table = table.append_column(name, pa.repeat(value, len(table)))
            return add_datetime_columns(table, update.has_datetimes)

        return cls(
            estimates=add_columns(update.estimates, provisional=update.provisional),
            tests=add_columns(update.tests, provisional=update.provisional),
            alerts=add_columns(update.alerts),
        )

    def plot(self, effect: str | None = None) -> Figure:
        """Return a Plotly figure of `effect` over time, or by default of all effects.

        The shading runs from an alert's onset to the time at which it fired.
        """
        from remwatch.plotting.figures import plot_effects_over_time, stack_charts
        from remwatch.plotting.traces import TimeAxis

        estimates = self.estimates
        if not len(estimates):
            raise EstimationError("No window has ended yet, so there is nothing to plot.")
        period = Period(pc.min(estimates["begin"]).as_py(), pc.max(estimates["end"]).as_py())
        axis = TimeAxis(period, "begin_at" in estimates.column_names)
        stream_names = pc.unique(estimates["stream"]).to_pylist()
        estimates_by_stream = {name: estimates.filter(pc.field("stream") == name) for name in stream_names}
        firing_alerts = self.alerts.filter(pc.field("state") == "firing").to_pylist()
        return stack_charts(plot_effects_over_time(estimates_by_stream, axis, effect, alerts=firing_alerts))

    def __add__(self, other: Bulletin) -> Bulletin:
        return Bulletin(
            estimates=_concatenate_tables(self.estimates, other.estimates),
            tests=_concatenate_tables(self.tests, other.tests),
            alerts=_concatenate_tables(self.alerts, other.alerts),
        )

    def __bool__(self) -> bool:
        return any(len(table) for table in (self.estimates, self.tests, self.alerts))

    def __repr__(self) -> str:
        lines = [escape_control_characters(line) for line in self._format_headlines()]
        visible_rows, truncation_notes = truncate_table(self._build_display_table())
        if len(visible_rows):
            lines.append(format_text_table(visible_rows))
        return "\n".join([*lines, *truncation_notes])

    def _repr_html_(self) -> str:
        tables = [self._build_display_table()] if len(self.estimates) else []
        return format_html(*self._format_headlines(), *tables)

    def _format_headlines(self) -> list[str]:
        window_count = len(self.estimates.group_by(["stream", "window_index"]).aggregate([]))
        summary = f"{pluralize_count(window_count, 'window')}, {pluralize_count(len(self.alerts), 'alert event')}."
        visible_alerts, truncation_notes = truncate_table(self.alerts)
        alerts = [f"{row['state'].upper()} in {row['stream']}: {row['message']}" for row in visible_alerts.to_pylist()]
        return [summary, *alerts, *truncation_notes]

    def _build_display_table(self) -> pa.Table:
        return Result(self.estimates, summary_columns=("loglik",)).to_display_table()


def create_empty_bulletin(model: Model) -> Bulletin:
    """Return a bulletin that has the columns of `model` and no rows."""
    update = News(
        stream="",
        estimates=result_tables.build_window_table(model, []),
        tests=result_tables.build_window_test_table(model, []),
        alerts=result_tables.build_table(result_tables.ALERT_SCHEMA, []),
        provisional=False,
        has_datetimes=False,
        has_multiple_streams=False,
    )
    return Bulletin.from_news(update)


def _concatenate_tables(first: pa.Table, second: pa.Table) -> pa.Table:
    table = pa.concat_tables([first, second], promote_options="default")
    return table.combine_chunks() if table.column(0).num_chunks > MAX_TABLE_CHUNKS else table
