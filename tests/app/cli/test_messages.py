"""The command line spells settings as options, and all other code spells them as Python keywords."""

import ast
import re

import pytest

import remwatch
from remwatch.cli.messages import format_option_name, spell_settings_as_options
from remwatch.settings.references import SETTING_NAMES

from support import REPOSITORY_ROOT

_OPTION_NAMES = [format_option_name(name) for name in (*SETTING_NAMES, "config", "format", "verbose")]
OPTION = re.compile(rf"(?<![\w-])(?:{'|'.join(_OPTION_NAMES)})(?![\w-])")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Raise `min_width` or `k`.", "Raise --min-width or -k."),
        ("Pass `risk_set='all'` or `undirected=True`.", "Pass --risk-set all or --undirected."),
        ("Pass `begin=0`.", "Pass --begin 0."),
        ("Pass `time_format='%d/%m %H'`.", "Pass --time-format '%d/%m %H'."),
        ("""Pass `sender="o'`b`"`.""", """Pass --sender 'o'"'"'`b`'."""),
        (r"Pass `receiver_separator='\n'`.", r"Pass --receiver-separator $'\n'."),
        ("The events' `time_format` isn't the actors' one.", "The events' --time-format isn't the actors' one."),
        ("The value 'truncat is bad; `weight='none'` skips it.", "The value 'truncat is bad; --weight none skips it."),
        ("`width` cannot be '`time`'.", "--width cannot be '`time`'."),
    ],
)
def test_reference_becomes_option(message, expected):
    assert spell_settings_as_options(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "The id `nobody` is unknown.",
        "There is no column '`time`'.",
        'The actor "o\'b `end`" is unknown.',
        r"The file `time='\x'` is empty.",
    ],
)
def test_data_that_resembles_a_reference_is_unchanged(message):
    assert spell_settings_as_options(message) == message


def test_reference_in_user_input_is_unchanged():
    actual = spell_settings_as_options("`where` is invalid: `time` > 3", user_input="`time` > 3")
    assert actual == "--where is invalid: `time` > 3"


def test_python_error_names_the_keyword():
    with pytest.raises(remwatch.SettingsError, match=r"^`min_width` cannot be 0"):
        remwatch.windows("events.csv", min_width=0)


def test_python_help_names_the_keyword():
    assert "all_dyads: With `at`, export" in remwatch.stats.__doc__


def read_strings(path):
    """Yield the string literals of a Python file, or the lines of a template or an SQL file."""
    text = path.read_text("utf-8")
    if path.suffix != ".py":
        yield from text.splitlines()
        return
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_source_outside_cli_spells_no_option():
    # Released schema scripts are frozen.
    excluded_directories = {REPOSITORY_ROOT / "app" / "cli", REPOSITORY_ROOT / "sql" / "schema" / "001"}
    violations = []
    for package in ("app", "connectors", "engine", "sql"):
        for path in (REPOSITORY_ROOT / package).rglob("*"):
            if path.suffix not in (".py", ".sql", ".html") or path.parent in excluded_directories:
                continue
            for string in read_strings(path):
                is_option_prefix = string == "--"  # As in f"--{name}".
                if OPTION.search(string) or is_option_prefix:
                    violations.append(f"{path.relative_to(REPOSITORY_ROOT)}: {string}")
    assert violations == []
