"""Generate the tables at the end of docs/effects.md from the catalog of effects."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from remwatch.batch.effect_catalog import DEFINITION_COLUMNS, PACKAGE_COLUMNS, build_effect_row
from remwatch.engine.model.effects import CATALOG

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "effects.md"


def format_effect_tables() -> str:
    """Return a Markdown heading and table for each family of effects."""
    header = [*map(str.capitalize, DEFINITION_COLUMNS), *PACKAGE_COLUMNS]
    sections = []
    for family, effects in groupby(CATALOG, lambda effect: effect.family):
        lines = [f"## {family.value}", "", _format_row(header), "|---" * len(header) + "|"]
        for effect in effects:
            row = build_effect_row(effect)
            row["term"] = f"`{effect.name}`"
            lines.append(_format_row(row[column] for column in DEFINITION_COLUMNS + PACKAGE_COLUMNS))
        sections.append("\n".join(lines) + "\n")
    return "\n".join(sections)


def generate_content() -> str:
    """Return the page with the current tables in place of everything from the first family's heading on."""
    page = OUTPUT_PATH.read_text("utf-8")
    first_heading = f"## {CATALOG[0].family.value}\n"
    return page[: page.index(first_heading)] + format_effect_tables()


def _format_row(values: Iterable[str]) -> str:
    return f"| {' | '.join(values)} |"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_content(), "utf-8")
