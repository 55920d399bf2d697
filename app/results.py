"""The tabular results that the analyses return."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from remwatch.engine.data.period import Period
from remwatch.formatting.datetime_columns import DATETIME_COLUMN_NAMES
from remwatch.formatting.tables import escape_control_characters, format_html, format_text_table, truncate_table

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_INDEX_COLUMNS = ("term", "window_index")


class Tabular:
    """A base class for objects that remwatch, DuckDB, polars and pandas accept in place of an Arrow table."""

    def to_arrow(self) -> pa.Table:
        """Return the data as a `pyarrow.Table`."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """Return the data as a `pandas.DataFrame`."""
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        """Return the data as a `polars.DataFrame`."""
        import polars  # Not a dependency.

        return polars.DataFrame(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


@dataclass(frozen=True, repr=False)
class Result(Tabular):
    """The table that an analysis returns, with notes on how it was computed.

    Attributes:
        table: The rows, with the columns that the command prints as CSV.
        notes: Sentences on the events, the model and the risk set.
        summary: Lines that are displayed below the table.
        summary_columns: The columns that `summary` describes, which the displayed table omits.
        period: The observation period, if the result has estimates over time.
        run: The number of the run under which a store saved the result.

    Example:
        >>> result = remwatch.fit(remwatch.simulate(events=500, seed=1), "inertia()")
        >>> result.table["effect"].to_pylist()
        ['baseline', 'inertia()']
    """

    table: pa.Table
    notes: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    summary_columns: tuple[str, ...] = ()
    _: KW_ONLY
    period: Period | None = None
    run: int | None = None

    def to_arrow(self) -> pa.Table:
        """Return `table`."""
        return self.table

    def plot(self, effect: str | None = None) -> Figure:
        """Return a Plotly figure of `effect`, or of all effects."""
        from remwatch.plotting.figures import plot_table

        return plot_table(self.table, self.period, effect)

    def text(self) -> str:
        """Return all rows and the summary as text, without the notes."""
        return "\n".join([format_text_table(self.to_display_table()), *map(escape_control_characters, self.summary)])

    def to_display_table(self) -> pa.Table:
        """Return the table with datetimes in place of Unix times, and without index and summary columns."""
        table = self.table
        for time_column, datetime_column in DATETIME_COLUMN_NAMES.items():
            if datetime_column in table.column_names:
                index = table.column_names.index(time_column)
                table = table.set_column(index, time_column, table[datetime_column]).drop_columns(datetime_column)
        hidden_columns = [name for name in (*_INDEX_COLUMNS, *self.summary_columns) if name in table.column_names]
        return table.drop_columns(hidden_columns)

    def __repr__(self) -> str:
        table, truncation_notes = truncate_table(self.to_display_table())
        header = map(escape_control_characters, self.notes)
        footer = map(escape_control_characters, truncation_notes + self.summary)
        return "\n".join([*header, format_text_table(table), *footer])

    def _repr_html_(self) -> str:
        return format_html(*self.notes, self.to_display_table(), *self.summary)


class TextResult(Result):
    """A result that displays its own `text()` in full, in place of a truncated table."""

    def __repr__(self) -> str:
        return "\n".join([*map(escape_control_characters, self.notes), self.text()])
