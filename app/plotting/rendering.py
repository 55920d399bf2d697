"""HTML rendering that reports and the dashboard share."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from remwatch.engine.inference.fit import Z_95
from remwatch.formatting.tables import format_html_note
from remwatch.formatting.values import format_as_clause, format_page_timestamp
from remwatch.plotting.traces import FigureSpec

TEST_CAPTION = "Below the dashed line, change is favoured by over ten to one."


@dataclass(frozen=True)
class Chart:
    """A figure with the text above it. The dashboard's script reads these fields from JSON."""

    title: str
    caption: str
    figure: FigureSpec


def create_effect_chart(effect: str, term: int, meaning: str, figure: FigureSpec) -> Chart:
    """Caption the `figure` of `effect` with the `meaning` of a positive estimate. `term` is 0 for the baseline."""
    caption = f"Above zero: {format_as_clause(meaning)}." if term else meaning
    return Chart(effect, caption, figure)


def render_template(template: str, **values: Any) -> str:
    """Render the file `template` with `values`."""
    return _get_environment().get_template(template).render(values)


def render_macro(macro_name: str, *arguments: object) -> str:
    """Render the macro `macro_name` of parts.html with `arguments`."""
    macro = getattr(_get_environment().get_template("parts.html").module, macro_name)
    return str(macro(*arguments)).strip()


def _read_static_file(name: str) -> str:
    return (files("remwatch") / "static" / name).read_text("utf-8")


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("remwatch"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(format_timestamp=format_page_timestamp, read_static_file=_read_static_file, Z_95=Z_95)
    environment.filters["format_note"] = format_html_note
    return environment
