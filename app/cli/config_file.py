"""The TOML file that --config names."""

import tomllib
from pathlib import Path
from typing import Any

from remwatch.cli.messages import CommandError
from remwatch.engine.errors import suggest_name
from remwatch.settings.base import Settings, as_list, is_repeatable
from remwatch.settings.references import SETTING_NAMES

# The keys that are not settings, with the names of their click parameters.
_PARAMETER_NAMES_BY_KEY = {"format": "output_format", "verbose": "verbose"}


def read_config_file(path: Path, settings: type[Settings]) -> dict[str, Any]:
    """Return the values in the file `path` by click parameter name, for a command that takes `settings`.

    The settings of other commands are ignored, so that one file can serve all commands.
    """
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise CommandError(f"{path} is not TOML in UTF-8: {error}") from None
    values = {}
    for key, value in document.items():
        name = key.replace("-", "_")
        if name in _PARAMETER_NAMES_BY_KEY:
            values[_PARAMETER_NAMES_BY_KEY[name]] = value
        elif name in settings.model_fields:
            values[name] = as_list(value) if is_repeatable(settings.model_fields[name]) else value
        elif name not in SETTING_NAMES:
            known_names = sorted([*SETTING_NAMES, *_PARAMETER_NAMES_BY_KEY])
            raise CommandError(f"{path} has an unknown setting {name!r}. {suggest_name(name, known_names)}")
    return values
