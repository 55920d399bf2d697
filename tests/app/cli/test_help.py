"""The output of --help."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

from remwatch.cli.commands import main


def get_help(command_name):
    return CliRunner().invoke(main, [command_name, "--help"]).stdout


def test_help_lists_each_option_once_with_specific_ones_first():
    option_list = get_help("watch").partition("Options:")[2].partition("Example:")[0]
    actual = re.findall(r"^  (?:-h, )?(\S+)", option_list, re.MULTILINE)
    expected = [option.opts[0] for option in main.commands["watch"].params if isinstance(option, click.Option)]
    assert sorted(actual) == sorted(["--help", *expected])
    assert actual.index("--store") < actual.index("--model") < actual.index("--webhook") < actual.index("--time")


@pytest.mark.parametrize("command_name", main.commands)
def test_help_example_is_accepted_by_its_command(command_name):
    example = get_help(command_name).partition("Example:")[2]
    unwrapped_example = re.sub(r"(?<=\w-)\n +", "", example)
    program, name, *arguments = shlex.split(unwrapped_example)
    assert (program, name) == ("remwatch", command_name)
    context = main.commands[command_name].make_context(command_name, [*arguments, "--verbose"])
    assert context.params["verbose"]


@pytest.mark.parametrize("command_name", main.commands)
def test_help_has_no_python_keyword_references(command_name):
    assert "`" not in get_help(command_name)
