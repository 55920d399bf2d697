"""The Python, SQL and shell examples of the documentation run, and its links and source paths are valid."""

import logging
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd
import pytest
from click.testing import CliRunner

import remwatch
from remwatch.cli.commands import main

from support import REPOSITORY_ROOT, watch_until_end

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])

CODE_BLOCK_PATTERN = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```", re.MULTILINE | re.DOTALL)
HEADING_PATTERN = re.compile(r"^#+ (.*)", re.MULTILINE)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!http)(?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")
SOURCE_PATH_PATTERN = re.compile(r"(?<![\w/.-])(?:app|connectors|docs|engine|sql|tests|tools)/[\w/.-]*[\w/]")
# Examples that match would connect to another program, never exit, or take minutes. They are only parsed.
PARSE_ONLY_PATTERN = re.compile(r"://|\bserve\b|simulation-study")
SHELL_OPERATORS = {"|", "<", ">"}
# CONTRIBUTING.md tells the reader to create these files.
EXAMPLE_SOURCE_PATHS = {"connectors/sinks/collector.py"}

MODEL = "inertia(scaling='log') + reciprocity(scaling='log')"
EVENT_COUNT = 7000
CHANGE_EVENT_INDEX = 6000
FILE_EVENT_COUNT = 3000
SNAP_FILE_EVENT_COUNT = 1000
EVENT_SPACING = 8  # in the unit of the bare times
SECONDS_PER_TIME_UNIT = 11


class Example(NamedTuple):
    language: str
    code: str


def read_examples(page):
    """Return the Python, SQL and shell code blocks of `page`, except those that are indented in a list."""
    blocks = [Example(**match.groupdict()) for match in CODE_BLOCK_PATTERN.finditer(page.read_text())]
    return [block for block in blocks if block.language in ("python", "sql", "sh")]


def read_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    prose = CODE_BLOCK_PATTERN.sub("", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in HEADING_PATTERN.findall(prose)}


def get_page_id(page):
    return page.name


def simulate_sample_tables():
    """Return events and their actor table. From `CHANGE_EVENT_INDEX` on, every second event is a direct reply."""
    simulation = remwatch.simulate(model=MODEL, parameters=[-3, 0.1, 0.1], actors=12, events=EVENT_COUNT)
    actors = simulation.actors.to_pandas().assign(department=["sales", "support"] * 6)
    events = simulation.to_pandas()
    events["time"] = (events.index + 1) * EVENT_SPACING
    reply_indices = events.index[CHANGE_EVENT_INDEX::2]
    reversed_dyads = events.loc[reply_indices - 1, ["receiver", "sender"]].to_numpy()
    events.loc[reply_indices, ["sender", "receiver"]] = reversed_dyads
    return events, actors


def write_user_database(path, calls):
    """Write `calls` to a DuckDB file that is not a store, with senders and receivers in separate tables."""
    with duckdb.connect(path) as connection:
        relation = connection.from_df(calls.reset_index())
        relation.select("index AS id, time AS sent, sender AS author").create("mail")
        relation.select("index AS id, receiver AS reader").create("inbox")


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    """Return a directory with the files that the examples name. Its stores of monitors contain an alert."""
    directory = tmp_path_factory.mktemp("samples")
    events, actors = simulate_sample_tables()
    elapsed_times = pd.to_timedelta(events["time"] * SECONDS_PER_TIME_UNIT, "s")
    dated_events = events.assign(time=pd.Timestamp("2024-03-01") + elapsed_times)
    calls = dated_events[:FILE_EVENT_COUNT].assign(type="call", duration=lambda frame: frame.index % 60)

    tables = {"events": events[:FILE_EVENT_COUNT], "calls": calls, "contacts": calls, "actors": actors, "z": actors}
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)
    snap_events = events[["sender", "receiver", "time"]][:SNAP_FILE_EVENT_COUNT]
    snap_events.to_csv(directory / "email-Eu-core-temporal.txt.gz", sep=" ", header=False, index=False)

    write_user_database(directory / "own.duckdb", calls)
    remwatch.load(calls, directory / "mail.duckdb")
    store = directory / "events.duckdb"
    watch_until_end(dated_events, model=f"{MODEL} + immediate_return()", actors=actors, width="6h", store=store)
    remwatch.fit(store, MODEL)
    shutil.copy(store, directory / "live.duckdb")
    return directory


@pytest.fixture
def working_directory(sample_directory, tmp_path, monkeypatch):
    """Change to a copy of `sample_directory`, and keep in-process commands from changing the state of the process."""
    monkeypatch.chdir(shutil.copytree(sample_directory, tmp_path / "work"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("remwatch.cli.compilation.announce_compilation", lambda: None)
    package_logger = logging.getLogger("remwatch")
    monkeypatch.setattr(package_logger, "handlers", [])
    original_level = package_logger.level
    yield
    package_logger.setLevel(original_level)


def run_python_example(code, page, namespace):
    compiled_code = compile(code, page.name, "exec")
    if not PARSE_ONLY_PATTERN.search(code):
        exec(compiled_code, namespace)
    Path("mine.py").write_text(code)  # for a following command with `--terms mine.py`


def run_sql_example(code, must_return_rows):
    for statement in duckdb.extract_statements(code):
        rows = remwatch.query("events.duckdb", statement.query)
        if must_return_rows:
            assert len(rows) > 0, statement.query


def run_shell_example(code):
    for command_line in code.replace("\\\n", " ").splitlines():
        run_command_line(command_line)


def run_command_line(command_line):
    """Run `command_line` if it invokes remwatch. It runs in this process unless it needs a shell."""
    words = shlex.split(command_line.removesuffix(" &"), comments=True)
    if "remwatch" not in words or words[0] == "docker":
        return
    command_name, *arguments = words[words.index("remwatch") + 1 :]
    if PARSE_ONLY_PATTERN.search(command_line):
        main.commands[command_name].make_context(command_name, arguments)
    elif words[0] != "remwatch" or SHELL_OPERATORS.intersection(words):
        subprocess.run(["bash", "-o", "pipefail", "-c", command_line], check=True)
    else:
        result = CliRunner().invoke(main, [command_name, *arguments], catch_exceptions=False)
        assert result.exit_code == 0, f"{command_line}\n{result.output}"


@pytest.mark.slow
@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("page", [page for page in PAGES if read_examples(page)], ids=get_page_id)
def test_page_examples_run_without_error(page):
    namespace = {}
    for example in read_examples(page):
        if example.language == "python":
            run_python_example(example.code, page, namespace)
        elif example.language == "sql":
            run_sql_example(example.code, must_return_rows=page.name == "sql.md")
        else:
            run_shell_example(example.code)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_point_to_existing_files_and_headings(page):
    for link in RELATIVE_LINK_PATTERN.finditer(page.read_text()):
        target = page.parent / link["path"] if link["path"] else page
        assert target.exists(), link.group()
        if link["anchor"]:
            assert link["anchor"] in read_anchors(target), link.group()


@pytest.mark.parametrize("page_path", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_source_paths_in_developer_pages_exist(page_path):
    paths = set(SOURCE_PATH_PATTERN.findall((REPOSITORY_ROOT / page_path).read_text()))
    missing_paths = {path for path in paths if not (REPOSITORY_ROOT / path).exists()}
    assert len(paths) > 0
    assert missing_paths - EXAMPLE_SOURCE_PATHS == set()
