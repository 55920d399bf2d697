"""The result of `check`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, override

import pyarrow as pa

from remwatch.batch.data_checks import Check
from remwatch.engine.errors import EstimationError
from remwatch.engine.runtime.arrays import Floats
from remwatch.formatting.tables import escape_control_characters, format_html, format_text_table
from remwatch.plotting.traces import TimeAxis
from remwatch.results import TextResult

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

CHECK_SCHEMA = pa.schema(
    {
        "section": pa.string(),
        "name": pa.string(),
        "value": pa.float64(),
        "expected": pa.float64(),
        "low": pa.float64(),
        "high": pa.float64(),
        "remark": pa.string(),
    }
)


class SegmentResiduals(NamedTuple):
    """The score residuals of a fit, summed over consecutive segments of the history."""

    bounds: Floats  # (segments + 1,)
    z_scores: Floats  # (segments, effects)


@dataclass(frozen=True)
class CheckSection:
    """A named group of `checks`. If it has none, `explanation` gives the reason."""

    name: str
    explanation: str
    checks: list[Check]

    @property
    def table(self) -> pa.Table:
        """One row per check, with null in place of NaN."""
        rows = [{"section": self.name, **check._asdict()} for check in self.checks]
        columns = [pa.array([row[field.name] for row in rows], field.type, from_pandas=True) for field in CHECK_SCHEMA]
        return pa.table(columns, schema=CHECK_SCHEMA)

    def to_display_table(self) -> pa.Table:
        """Return `table` without the section's name and without empty columns."""
        table = self.table.drop_columns("section")
        empty_columns = [name for name in table.column_names if set(table[name].to_pylist()) <= {None, ""}]
        return table.drop_columns(empty_columns)


@dataclass(frozen=True, repr=False)
class Checks(TextResult):
    """The checks of the data and of a fitted model.

    Attributes:
        sections: The rows of `table` by section, with explanations.
        residuals: The residuals over time, or None if the model could not be fitted.
        has_datetimes: Whether the times are Unix times.
    """

    sections: tuple[CheckSection, ...] = ()
    residuals: SegmentResiduals | None = None
    has_datetimes: bool = False

    @override
    def plot(self, effect: str | None = None) -> Figure:
        """Return a Plotly figure of the residuals over time, of `effect` or of all effects."""
        from remwatch.plotting.charts import plot_residuals
        from remwatch.plotting.figures import select_effects, stack_charts  # Plotly is slow to import.

        if not (self.residuals and self.period):
            raise EstimationError("The model could not be fitted, so it has no residuals to plot.")
        checks = next(section.checks for section in self.sections if section.name == "residuals")
        effects = [check.name for check in checks]
        selected_effects = select_effects(effects, effect)
        z_scores = self.residuals.z_scores[:, [effects.index(name) for name in selected_effects]]
        axis = TimeAxis(self.period, self.has_datetimes)
        chart = plot_residuals(self.residuals.bounds, z_scores, selected_effects, checks[0].high, axis)
        return stack_charts({"Residuals over time": chart})

    @override
    def text(self) -> str:
        blocks = []
        for section in self.sections:
            heading = f"{section.name.upper()}  {escape_control_characters(section.explanation)}"
            blocks.append(f"{heading}\n{format_text_table(section.to_display_table())}".strip())
        return "\n\n".join(blocks)

    @override
    def _repr_html_(self) -> str:
        blocks = [format_html(*self.notes)]
        for section in self.sections:
            if section.checks:
                blocks.append(format_html(f"{section.name.upper()}: {section.explanation}", section.to_display_table()))
        return "".join(blocks)
