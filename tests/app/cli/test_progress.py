"""Progress bars appear only on a terminal and only for slow work, and they leave other output intact."""

import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress
from textwrap import dedent

import pytest

import remwatch

pytestmark = pytest.mark.slow

RUN_COMMAND = "from remwatch.cli.commands import main; main()"
CURSOR_VISIBILITY = re.compile(r"\x1b\[\?25[hl]")
COLOR = re.compile(r"\x1b\[[\d;]*m")
ERASE_LINE = "\r\x1b[2K"


@pytest.fixture(scope="module")
def events_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("progress") / "events.csv"
    remwatch.simulate(events=3000, actors=4, out=path)
    return path


def build_command(code, arguments, delay_seconds):
    setup = f"from remwatch.progress.terminal import display; display.delay_seconds = {delay_seconds}\n"
    return [sys.executable, "-c", setup + dedent(code), *map(str, arguments)]


def run_on_terminal(code, *arguments, delay_seconds=0, expected_status=0):
    """Run Python `code` with stdout and stderr on one terminal, and return what it wrote, without colors."""
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = build_command(code, arguments, delay_seconds)
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    chunks = []
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with suppress(OSError):  # Linux reports EIO once the process has closed the terminal.
            while chunk := os.read(controller, 65_536):
                chunks.append(chunk)
    os.close(controller)
    output = COLOR.sub("", b"".join(chunks).decode())
    assert process.returncode == expected_status, output
    return output


def render_screen(output):
    """Return the text that remains on a terminal after `output`."""
    lines = CURSOR_VISIBILITY.sub("", output).split("\r\n")
    return "\n".join(line.split(ERASE_LINE).pop() for line in lines)


@pytest.mark.parametrize(
    ("arguments", "bar_text"),
    [
        (["fit"], "Fitting 0:00:"),
        (["stats", "--format", "json"], "Replaying the events 0:00:"),
        (["watch", "--format", "csv"], "/3,000 "),
    ],
)
def test_command_on_terminal_shows_bar_and_keeps_its_results(events_path, arguments, bar_text):
    command = build_command(RUN_COMMAND, [*arguments, events_path], delay_seconds=0)
    piped = subprocess.run(command, capture_output=True, check=True)
    assert b"\r" not in piped.stderr
    assert b"\x1b" not in piped.stderr

    output = run_on_terminal(RUN_COMMAND, *arguments, events_path)
    assert bar_text in output
    assert sorted(render_screen(output).splitlines()) == sorted((piped.stdout + piped.stderr).decode().splitlines())


def test_stats_with_redirected_stdout_shows_bar(events_path):
    code = f"import io, sys; sys.stdout = io.StringIO(); {RUN_COMMAND}"
    assert "/2,999 " in run_on_terminal(code, "stats", events_path, "--format", "csv")


def test_fast_work_draws_nothing():
    code = """
        from remwatch.progress import show_progress
        print("Result:", end=" ", flush=True)
        with show_progress("Working", 10) as advance:
            advance(10)
        print("done")
    """
    assert CURSOR_VISIBILITY.sub("", run_on_terminal(code, delay_seconds=3600)) == "Result: done\r\n"


@pytest.mark.parametrize(
    "logging_setup",
    [
        "pass",
        "logging.basicConfig(format='%(message)s')",
        "logging.getLogger('remwatch').addHandler(logging.StreamHandler())",
    ],
)
def test_module_logger_erases_bar_before_its_line(logging_setup):
    code = f"""
        import logging
        from remwatch.progress import show_progress
        {logging_setup}
        with show_progress("[bold]Working[/oops] :smile:", 10):
            logging.getLogger("remwatch.sql.database").warning("[red]first[/]")
    """
    output = run_on_terminal(code)
    assert "[bold]Working[/oops] :smile:" in output
    assert render_screen(output) == "[red]first[/]\n"


def test_hidden_block_prints_cleanly_and_shows_its_own_bars():
    code = """
        from remwatch.progress import hide_progress, show_progress
        with show_progress("Outer"), hide_progress():
            print("first")
            with show_progress("Inner"):
                pass
            print("second")
    """
    output = run_on_terminal(code)
    assert "Outer" in output
    assert "Inner" in output
    assert render_screen(output) == "first\nsecond\n"


def test_cleared_progress_erases_bar_of_suspended_generator():
    code = """
        from remwatch.progress import clear_progress, track_progress
        items = track_progress(range(10), "Working", 10)
        next(items)
        clear_progress()
        print("Error")
    """
    output = run_on_terminal(code)
    assert "Working" in output
    assert render_screen(output) == "Error\n"


def test_terminated_process_leaves_cursor_visible():
    code = """
        import signal
        from remwatch.progress import show_progress
        with show_progress("Working"):
            signal.raise_signal(signal.SIGTERM)
    """
    output = run_on_terminal(code, expected_status=-15)
    assert CURSOR_VISIBILITY.findall(output).pop() == "\x1b[?25h"
