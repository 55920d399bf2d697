"""Write app/settings/_generated_keywords.py, the TypedDicts with which type checkers check the API's keywords."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from remwatch.settings.analyses import (
    AnalysisSettings,
    CheckSettings,
    FitSettings,
    StatsSettings,
    TestSettings,
    WindowSettings,
)
from remwatch.settings.base import Settings, is_repeatable
from remwatch.settings.monitor import WatchSettings
from remwatch.settings.simulation import SimulationSettings

OUTPUT_PATH = Path(__file__).parents[1] / "app" / "settings" / "_generated_keywords.py"

API_SETTINGS = (
    StatsSettings,
    FitSettings,
    TestSettings,
    CheckSettings,
    WindowSettings,
    AnalysisSettings,
    SimulationSettings,
    WatchSettings,
)
TYPES_BY_METAVAR = {
    "COLUMN": "str | int",
    "DURATION": "DurationLike",
    "PROPORTION": "str | float | Fraction",
    "TIME": "TimeLike",
}
TYPES_BY_ANNOTATION = {bool: "bool", int: "int", float: "float", str: "str", Path: "str | PathLike[str]"}
HEADER = '''"""The settings as type checkers see them. Do not edit: tools/generate_keywords.py writes this file."""

from collections.abc import Sequence
from datetime import date, timedelta
from fractions import Fraction
from os import PathLike
from typing import Any, Literal, TypedDict

type DurationLike = str | float | Fraction | timedelta
type TimeLike = str | float | date
'''


def generate_content() -> str:
    """Return the source of the module, with a TypedDict for each of `API_SETTINGS` and for each of their bases."""
    classes: list[type[Settings]] = []
    for settings in API_SETTINGS:
        for base in reversed(settings.mro()):
            if issubclass(base, Settings) and base is not Settings and base not in classes:
                classes.append(base)
    return "\n\n".join([HEADER, *map(_format_class, classes)])


def _format_class(settings: type[Settings]) -> str:
    # A function's explicit parameters cannot also be keys of its TypedDict.
    omitted_names = {"scenario"} if settings is SimulationSettings else {"model", "at"}
    base_names = []
    for base in settings.__bases__:
        omitted_names.update(base.model_fields)
        base_names.append(_get_class_name(base))
    lines = [f"class {_get_class_name(settings)}({', '.join(base_names)}, total=False):"]
    body = [
        f"    {name}: {_format_keyword_type(field)}"
        for name, field in settings.model_fields.items()
        if name not in omitted_names
    ]
    lines += body or ["    pass"]
    return "\n".join(lines) + "\n"


def _get_class_name(settings: type[Settings]) -> str:
    if settings is Settings:
        return "TypedDict"
    return settings.__name__.removesuffix("Settings") + "Keywords"


def _format_keyword_type(field: FieldInfo) -> str:
    value_type = TYPES_BY_METAVAR.get(field.title) or _format_input_type(field.annotation)
    if value_type == "Any":
        return value_type
    if is_repeatable(field):
        return f"{value_type} | Sequence[{value_type}] | None"
    return f"{value_type} | None"


def _format_input_type(annotation: Any) -> str:
    """Return the type that callers may pass for `annotation`, or "Any" if its validator accepts several types."""
    if get_origin(annotation) in (Annotated, Union):
        return _format_input_type(get_args(annotation)[0])
    if get_origin(annotation) is Literal:
        return f"Literal{json.dumps(get_args(annotation))}"
    return TYPES_BY_ANNOTATION.get(annotation, "Any")


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_content(), "utf-8")
