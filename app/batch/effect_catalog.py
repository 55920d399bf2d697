"""The catalog of effects as a searchable table."""

from itertools import groupby
from typing import override

import pyarrow as pa

from remwatch.engine.errors import SettingsError, suggest_name
from remwatch.engine.model.effects import CATALOG, Effect, get_goldfish_arguments, get_relevent_arguments
from remwatch.formatting.tables import format_html
from remwatch.results import TextResult

DEFINITION_COLUMNS = ("term", "formula", "meaning", "networks")
PACKAGE_COLUMNS = ("remstats", "relevent", "goldfish")  # the effect's name in each of these R packages


class EffectCatalog(TextResult):
    """A table of effects, which is displayed as one paragraph per effect, or in HTML as one table per family."""

    @override
    def text(self) -> str:
        paragraphs = []
        for row in self.table.to_pylist():
            lines = [f"{row['term']}: {row['meaning']}", f"{row['formula']}  [{row['networks']}]"]
            equivalents = [f"{package}: {row[package]}" for package in PACKAGE_COLUMNS if row[package]]
            if equivalents:
                lines.append("; ".join(equivalents))
            paragraphs.append("\n    ".join(lines))
        return "\n".join(paragraphs)

    @override
    def _repr_html_(self) -> str:
        blocks = []
        for family, rows in groupby(self.table.to_pylist(), lambda row: row["family"]):
            table = pa.Table.from_pylist(list(rows)).select([*DEFINITION_COLUMNS, "remstats"])
            blocks.append(format_html(family, table))
        return "".join(blocks)


def search_effects(text: str) -> EffectCatalog:
    """Return the effects that have `text` in any column, in any case. Raise `SettingsError` if none has."""
    rows = [row for row in map(build_effect_row, CATALOG) if text.casefold() in " ".join(row.values()).casefold()]
    if not rows:
        raise SettingsError(f"No term mentions {text!r}. {suggest_name(text, [effect.name for effect in CATALOG])}")
    return EffectCatalog(pa.Table.from_pylist(rows))


def build_effect_row(effect: Effect) -> dict[str, str]:
    """Return the catalog's row for `effect`."""
    return {
        "term": effect.name,
        "formula": effect.formula,
        "meaning": effect.meaning,
        "networks": ", ".join(effect.networks),
        "remstats": effect.remstats,
        "relevent": _format_equivalent(effect.relevent, get_relevent_arguments(effect)),
        "goldfish": _format_equivalent(effect.goldfish, get_goldfish_arguments(effect)),
        "family": effect.family.value,
    }


def _format_equivalent(name: str, arguments: str) -> str:
    return f"{name}, with {arguments}" if name and arguments else name
