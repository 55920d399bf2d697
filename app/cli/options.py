"""Command-line options that are generated from settings, and the sections in which the help lists them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, override

import click
from pydantic.fields import FieldInfo

from remwatch.cli.config_file import read_config_file
from remwatch.cli.messages import format_option_name, spell_settings_as_options
from remwatch.settings.alerts import AlertSettings
from remwatch.settings.analyses import ModelSettings
from remwatch.settings.base import Settings, describe_setting, is_repeatable
from remwatch.settings.server import ServingSettings
from remwatch.settings.sinks import SinkSettings
from remwatch.settings.sources import IngestionSettings, TopicSettings

type Callback = Callable[..., None]

_MAX_OPTIONS_WITHOUT_SECTIONS = 30
_INGESTION_NAMES = set(IngestionSettings.model_fields)
_SETTING_NAMES_BY_SECTION = {
    "Model": set(ModelSettings.model_fields) - _INGESTION_NAMES,
    "Alerts": set(AlertSettings.model_fields),
    "Alert sinks": set(SinkSettings.model_fields),
    "Dashboard and metrics": set(ServingSettings.model_fields),
    "Reading events": _INGESTION_NAMES,
    "Kafka": set(TopicSettings.model_fields) - _INGESTION_NAMES,
}

add_format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
    help="The format of the results on standard output.",
)


class SettingOption(click.Option):
    """The option for the setting `field`. Its value is None, False or () if it is not given."""

    def __init__(self, declarations: list[str], field: FieldInfo, **attributes: Any) -> None:
        self.field = field
        attributes["help"] = spell_settings_as_options(describe_setting(field))
        if field.annotation is bool:
            attributes["is_flag"] = True
        else:
            attributes["type"] = click.UNPROCESSED  # The settings class validates the value.
            attributes["metavar"] = field.title or "|".join(_get_choices(field))
            attributes["multiple"] = is_repeatable(field)
            attributes["required"] = field.is_required()
        super().__init__(declarations, **attributes)


class SectionedCommand(click.Command):
    """A command whose help lists its specific options first, and then the shared ones under headings."""

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records_by_name = {}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and isinstance(parameter, click.Option):
                records_by_name[parameter.name] = record
        shared_sections = _SETTING_NAMES_BY_SECTION if len(records_by_name) > _MAX_OPTIONS_WITHOUT_SECTIONS else {}
        specific_names = set(records_by_name).difference(*shared_sections.values())
        for heading, names in {"Options": specific_names, **shared_sections}.items():
            records = [record for name, record in records_by_name.items() if name in names]
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def add_setting_options(settings: type[Settings]) -> Callable[[Callback], Callback]:
    """Return a decorator that gives a command an option for each field of `settings`, and --config."""

    def apply_config_file(context: click.Context, _parameter: click.Parameter, path: Path | None) -> None:
        if path:
            context.default_map = read_config_file(path, settings)

    add_config_option = click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        is_eager=True,
        expose_value=False,
        callback=apply_config_file,
        help="Read settings from this TOML file, whose keys are the options' names. The command line overrides it.",
    )

    def add_options(callback: Callback) -> Callback:
        callback = add_config_option(callback)
        # Click lists options in the reverse order of their decorators.
        for name, field in reversed(settings.model_fields.items()):
            callback = click.option(format_option_name(name), name, cls=SettingOption, field=field)(callback)
        return callback

    return add_options


def _get_choices(field: FieldInfo) -> list[str]:
    """Return the values of the `Literal` type of `field`, which may be optional."""
    for annotation in (field.annotation, *get_args(field.annotation)):
        if get_origin(annotation) is Literal:
            return list(get_args(annotation))
    return []
