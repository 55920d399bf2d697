"""Errors and log lines as the command line prints them, with options in place of Python keywords."""

import ast
import logging
import shlex
import sys
from typing import override

import click

from remwatch.settings.references import SettingReference, split_at_references

# Pass this as `extra` to log a message that contains unquoted data, such as actor ids, and names no setting.
VERBATIM = {"is_verbatim": True}

_VERBOSE_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class CommandError(click.ClickException):
    """An error in the input or the settings, which click prints without a traceback."""

    exit_code = 2


def format_option_name(setting_name: str) -> str:
    """Return the option for `setting_name`, such as --min-width or -k."""
    prefix = "-" if len(setting_name) == 1 else "--"
    return prefix + setting_name.replace("_", "-")


def spell_settings_as_options(message: str, user_input: str = "") -> str:
    """Rewrite the references to settings in `message` as options: `risk_set='all'` becomes --risk-set all.

    Quoted data is left unchanged. So is a reference that occurs in `user_input`, the command's arguments, because a
    message may repeat those without quotes, as DuckDB does with a query.
    """
    parts = []
    for part in split_at_references(message):
        if isinstance(part, str):
            parts.append(part)
        elif part.text in user_input:
            parts.append(part.text)
        else:
            parts.append(_format_as_option(part))
    return "".join(parts)


def configure_logging(is_verbose: bool, user_input: str) -> None:
    """Send the records of all remwatch loggers to stderr. If `is_verbose`, add DEBUG records, times and logger names.

    `user_input` is as in `spell_settings_as_options`.
    """
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OptionFormatter(_VERBOSE_LOG_FORMAT if is_verbose else None, user_input))
    package_logger = logging.getLogger("remwatch")
    package_logger.handlers = [handler]
    package_logger.setLevel(logging.DEBUG if is_verbose else logging.INFO)


class _OptionFormatter(logging.Formatter):
    def __init__(self, log_format: str | None, user_input: str) -> None:
        super().__init__(log_format)
        self._user_input = user_input

    @override
    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        if getattr(record, "is_verbatim", False):
            return line
        return spell_settings_as_options(line, self._user_input)


def _format_as_option(reference: SettingReference) -> str:
    """Return the option and the value of `reference`, quoted for a shell."""
    option = format_option_name(reference.name)
    if reference.value is None or reference.value == "True":
        return option
    if not reference.value.startswith(("'", '"')):
        return f"{option} {reference.value}"
    try:
        value = ast.literal_eval(reference.value)
    except SyntaxError, ValueError:  # Unquoted data that only resembles a reference.
        return reference.text
    if value.isprintable():
        return f"{option} {shlex.quote(value)}"
    escaped_value = value.encode("unicode_escape").decode().replace("'", r"\'")
    return f"{option} $'{escaped_value}'"
