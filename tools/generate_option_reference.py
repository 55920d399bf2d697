"""Write docs/options.md, the reference of all options, from the commands and their settings."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import click
from pydantic.fields import FieldInfo

from remwatch.cli.commands import main
from remwatch.cli.messages import spell_settings_as_options
from remwatch.cli.options import SettingOption
from remwatch.settings.alerts import AlertSettings
from remwatch.settings.analyses import (
    AnalysisSettings,
    CheckSettings,
    ModelSettings,
    StatsSettings,
    TestSettings,
    WindowSettings,
)
from remwatch.settings.base import describe_default, is_repeatable
from remwatch.settings.monitor import WatchSettings
from remwatch.settings.references import split_at_references
from remwatch.settings.server import ServingSettings
from remwatch.settings.simulation import SimulationSettings, SimulationStudySettings
from remwatch.settings.sinks import SinkSettings
from remwatch.settings.sources import IngestionSettings, LoadSettings, ReplaySettings, TopicSettings

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "options.md"

# A setting is listed in the first section that has a class with its definition.
SETTINGS_BY_SECTION = {
    "Reading events": [IngestionSettings],
    "Model": [ModelSettings],
    "Analyses and windows": [StatsSettings, TestSettings, WindowSettings, CheckSettings],
    "Alerts": [AlertSettings],
    "Full analysis": [AnalysisSettings],
    "Alert sinks": [SinkSettings],
    "Dashboard and metrics": [ServingSettings],
    "Kafka": [TopicSettings, ReplaySettings],
    "Store and monitor": [LoadSettings, WatchSettings],
    "Simulation": [SimulationSettings, SimulationStudySettings],
}
COMMAND_LINE_SECTION = "Command line only"
INTRODUCTION = """# Options

<!-- Do not edit: tools/generate_option_reference.py writes this file. -->

Each setting is an option of the command line, a keyword of the Python function with the command's name, and a key of
the `--config` file. `sql` is the function `query`, `demo` and `serve` have no function, and `Monitor` takes the
keywords of `watch`. An option that differs between commands has a row for each meaning.

| Value | Meaning |
|---|---|
| flag | The option takes no value. In Python and in the `--config` file, it is a boolean |
| repeatable | The option may be repeated. In Python and in the `--config` file, it takes one value or a list |
| `DURATION`, `D` | A number in the unit of the event times, or with the unit `s`, `m`, `h`, `d` or `w`, as in `6h` |
| `TIME` | A timestamp in any [format that events may have](input.md) |
"""
TABLE_HEADER = """| Option | Python keyword | Value | Default | Commands | Description |
|---|---|---|---|---|---|
"""


@dataclass(frozen=True)
class OptionRow:
    """One meaning of an option. All fields but `section` are Markdown."""

    section: str
    option: str
    keyword: str
    value: str
    default: str
    description: str


def generate_content() -> str:
    """Return the page, with a table for each section."""
    commands_by_row = defaultdict(list)
    for command_name, command in main.commands.items():
        for parameter in command.params:
            if isinstance(parameter, click.Option):
                row = _build_row(parameter, click.Context(command))
                commands_by_row[row].append(command_name)
    blocks = [INTRODUCTION]
    for section in (*SETTINGS_BY_SECTION, COMMAND_LINE_SECTION):
        lines = [_format_row(row, commands) for row, commands in commands_by_row.items() if row.section == section]
        blocks.append(f"## {section}\n\n{TABLE_HEADER}{''.join(lines)}")
    return "\n".join(blocks)


def _build_row(option: click.Option, context: click.Context) -> OptionRow:
    option_name = f"`{option.opts[0]}`"
    value = _format_value(option, context)
    if not isinstance(option, SettingOption):
        default = str(option.default) if option.show_default else ""
        return OptionRow(COMMAND_LINE_SECTION, option_name, "", value, default, str(option.help))
    field = option.field
    default = "required" if field.is_required() else describe_default(field)
    section = _find_section(str(option.name), field)
    return OptionRow(section, option_name, f"`{option.name}`", value, default or "", _format_description(field))


def _find_section(name: str, field: FieldInfo) -> str:
    for section, classes in SETTINGS_BY_SECTION.items():
        for settings in classes:
            if name in settings.model_fields and settings.model_fields[name].description == field.description:
                return section
    raise LookupError(f"No class in SETTINGS_BY_SECTION defines the setting {name!r}.")


def _format_value(option: click.Option, context: click.Context) -> str:
    if option.is_flag:
        return "flag"
    metavar = option.make_metavar(context)
    if isinstance(option.type, click.Choice):
        metavar = metavar.strip("[]")
    value = ", ".join(f"`{alternative}`" for alternative in metavar.split("|"))
    if isinstance(option, SettingOption) and is_repeatable(option.field):
        value += ", repeatable"
    return value


def _format_description(field: FieldInfo) -> str:
    parts = []
    for part in split_at_references(str(field.description)):
        parts.append(part if isinstance(part, str) else f"`{spell_settings_as_options(part.text)}`")
    return "".join(parts)


def _format_row(row: OptionRow, command_names: list[str]) -> str:
    commands = "all" if len(command_names) == len(main.commands) else ", ".join(command_names)
    cells = [row.option, row.keyword, row.value, row.default, commands, row.description]
    return f"| {' | '.join(cells)} |\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_content(), "utf-8")
